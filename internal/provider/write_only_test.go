package provider

import (
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestValidate_RequiresWriteOnlySupportOnlyForEnvWO(t *testing.T) {
	server := newFixture(t).server()
	for _, testCase := range []struct {
		daytona          string
		allowed, refused bool
	}{
		{`{"env": {"A": "sentinel"}}`, false, false},
		{`{"env_wo": {"A": "sentinel"}}`, false, true},
		{`{"env_wo": {"A": "sentinel", "B": ?}}`, true, false},
		{`{"env_wo": {"A=sentinel": "1"}}`, true, true},
		{`{"env_wo": {"A": "sentinel"}, "env": {"A": "1"}}`, true, true},
	} {
		value := parseLeaseValue(t, `"lease_id": "`+idA+`", "daytona": `+testCase.daytona)
		config, err := tfprotov6.NewDynamicValue(value.Type(), value)
		env.Check(t, err)
		response, err := server.ValidateResourceConfig(t.Context(), &tfprotov6.ValidateResourceConfigRequest{
			TypeName: fixedlease.TypeName, Config: &config,
			ClientCapabilities: &tfprotov6.ValidateResourceConfigClientCapabilities{WriteOnlyAttributesAllowed: testCase.allowed},
		})
		env.Check(t, err)
		if refused := len(response.Diagnostics) > 0; refused != testCase.refused || refused && strings.Contains(response.Diagnostics[0].Detail, "sentinel") {
			t.Errorf("%s: refused = %t, diagnostics = %v", testCase.daytona, refused, response.Diagnostics)
		}
	}
}
