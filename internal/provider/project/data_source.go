package project

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
)

type dataSource struct{ *session.Session }

// NewDataSource returns the data source.
func NewDataSource(s *session.Session) datasource.DataSource { return dataSource{s} }

type usageModel struct {
	policyModel
	LeaseCount   int `tfsdk:"lease_count"`
	WaitingCount int `tfsdk:"waiting_count"`
}

func (dataSource) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = TypeName
}

func (dataSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{
		MarkdownDescription: "Reads a project's limits and usage from the ledger. A limit that is not set is null.",
		Attributes: map[string]schema.Attribute{
			attrName: schema.StringAttribute{
				Optional: true, Computed: true, Validators: []validator.String{model.NewParserValidator(lease.ParseProject)},
				MarkdownDescription: "The project. Defaults to the provider's.",
			},
			attrMaxLeases:   schema.Int64Attribute{Computed: true, MarkdownDescription: maxLeasesDescription},
			attrDefaultTTL:  schema.StringAttribute{Computed: true, MarkdownDescription: defaultTTLDescription},
			attrMaxTTL:      schema.StringAttribute{Computed: true, MarkdownDescription: maxTTLDescription},
			"lease_count":   schema.Int64Attribute{Computed: true, MarkdownDescription: "The number of open leases in the project."},
			"waiting_count": schema.Int64Attribute{Computed: true, MarkdownDescription: "The number of creates that are queued for a slot."},
		},
	}
}

func (d dataSource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	if d.DeferRead(req, resp) {
		return
	}
	var usage usageModel
	diags := &resp.Diagnostics
	diags.Append(req.Config.GetAttribute(ctx, path.Root(attrName), &usage.Name)...)
	eng, err := d.Engine()
	if d.ReportError(diags, err) {
		return
	}
	if usage.Name.IsNull() {
		usage.Name = types.StringValue(eng.Project.String())
	}
	quota, err := d.App.Ledger.GetQuota(ctx, usage.getProject())
	if !d.ReportLedgerError(diags, err) {
		usage.setPolicy(quota.Policy)
		usage.LeaseCount, usage.WaitingCount = quota.OpenCount, len(quota.Requests)
		diags.Append(resp.State.Set(ctx, usage)...)
	}
}
