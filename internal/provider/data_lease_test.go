package provider

import (
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/namedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Only experimental builds of Terraform defer, so this test sends protocol requests directly.
func TestDataSources_DeferWhileSettingsAreUnknown(t *testing.T) {
	c := newFixture(t).connectClient(values{attrLedger: tftypes.UnknownValue})
	for typeName, config := range map[string]values{
		fixedlease.TypeName: {model.AttrLeaseID: idA},
		namedlease.TypeName: {"name": leaseName},
		leasesTypeName:      {},
	} {
		for _, allowed := range []bool{true, false} {
			response, err := c.server.ReadDataSource(t.Context(), &tfprotov6.ReadDataSourceRequest{
				TypeName: typeName, Config: c.encodeValues(c.schemas.DataSourceSchemas[typeName], config),
				ClientCapabilities: &tfprotov6.ReadDataSourceClientCapabilities{DeferralAllowed: allowed},
			})
			env.Check(t, err)
			if deferred, failed := response.Deferred != nil, len(response.Diagnostics) > 0; deferred != allowed || failed == allowed {
				t.Errorf("%s, deferral allowed %t: deferred %t, with %v", typeName, allowed, deferred, response.Diagnostics)
			}
		}
	}
}
