package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/registry"
)

type capabilitiesDataSource struct{}

type capabilitiesModel struct {
	Backends map[string]capabilityModel `tfsdk:"backends"`
}

type capabilityModel struct {
	FixedLeaseID bool     `tfsdk:"fixed_lease_id"`
	Scope        string   `tfsdk:"scope"`
	Address      string   `tfsdk:"address"`
	Identity     []string `tfsdk:"identity"`
	NativeExpiry bool     `tfsdk:"native_expiry"`
}

func (capabilitiesDataSource) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = "crabbox_capabilities"
}

func (capabilitiesDataSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{
		MarkdownDescription: "The capabilities of each backend. Reading it requires no credentials, ledger or network, and allocates nothing.",
		Attributes: map[string]schema.Attribute{"backends": schema.MapNestedAttribute{
			Computed:            true,
			MarkdownDescription: "The backends, by the name of their attribute on a lease resource.",
			NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
				"fixed_lease_id": schema.BoolAttribute{Computed: true, MarkdownDescription: "Whether the backend accepts a caller's lease ID and creates at most one machine for it."},
				"scope":          schema.StringAttribute{Computed: true, MarkdownDescription: "The value that identifies an installation."},
				"address":        schema.StringAttribute{Computed: true, MarkdownDescription: "The key whose uniqueness the backend enforces."},
				"identity":       schema.ListAttribute{Computed: true, ElementType: types.StringType, MarkdownDescription: "The keys of a lease's `identity`."},
				"native_expiry":  schema.BoolAttribute{Computed: true, MarkdownDescription: "Whether the backend enforces `ttl` itself. If not, the reaper does."},
			}},
		}},
	}
}

func (capabilitiesDataSource) Read(ctx context.Context, _ datasource.ReadRequest, resp *datasource.ReadResponse) {
	model := capabilitiesModel{Backends: map[string]capabilityModel{}}
	for _, driver := range registry.Drivers() {
		c := driver.Capabilities
		// Fixed IDs are the contract that every driver implements.
		model.Backends[string(driver.Kind)] = capabilityModel{
			FixedLeaseID: true, Scope: c.Scope, Address: c.Address, Identity: c.Identity, NativeExpiry: c.NativeExpiry,
		}
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
}
