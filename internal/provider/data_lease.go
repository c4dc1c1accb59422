package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/namedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
)

type (
	// leaseDataSource reads one lease, of either kind.
	leaseDataSource      struct{ session *session.Session }
	fixedLeaseDataSource struct{ leaseDataSource }
	namedLeaseDataSource struct{ leaseDataSource }
)

func (fixedLeaseDataSource) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = fixedlease.TypeName
}

func (namedLeaseDataSource) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = namedlease.TypeName
}

func (fixedLeaseDataSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	attributes := buildDataAttributes(model.FixedOutputs())
	attributes[model.AttrLeaseID] = schema.StringAttribute{
		Required:            true,
		Validators:          []validator.String{model.NewParserValidator(model.ParseLeaseID)},
		MarkdownDescription: "The lease to look up. It must exist in the ledger.",
	}
	_, attributes[lease.FieldSlug] = backendschema.Output{Kind: backendschema.StringOutput, Description: "The lease's slug, if it has one."}.BuildAttributes()
	resp.Schema = schema.Schema{
		MarkdownDescription: "Looks up a lease in the ledger and inspects its machine. It never allocates, adopts or changes one.",
		Attributes:          attributes,
	}
}

func (namedLeaseDataSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	attributes := buildDataAttributes(model.NamedOutputs())
	_, attributes[lease.FieldPool] = backendschema.Output{Kind: backendschema.StringOutput, Description: "The pool that the machine was claimed from, if any."}.BuildAttributes()
	attributes[lease.FieldName] = schema.StringAttribute{
		Required:            true,
		Validators:          []validator.String{model.NewParserValidator(lease.ParseName)},
		MarkdownDescription: "The name to look up. The ledger must have had a lease for it.",
	}
	resp.Schema = schema.Schema{
		MarkdownDescription: "Looks up a name's open lease, or else its latest, and inspects its machine. " +
			"It never allocates, adopts, renews or starts one.",
		Attributes: attributes,
	}
}

func buildDataAttributes(outputs map[string]backendschema.Output) map[string]schema.Attribute {
	attributes := map[string]schema.Attribute{}
	_, attributes[lease.FieldLabels] = backendschema.Output{Kind: backendschema.StringMapOutput, Description: "The lease's labels."}.BuildAttributes()
	_, attributes[lease.FieldTTL] = backendschema.Output{Kind: backendschema.StringOutput, Description: "The lease's duration, if it has a deadline."}.BuildAttributes()
	for name, output := range outputs {
		_, attributes[name] = output.BuildAttributes()
	}
	delete(attributes, model.AttrHolder) // reading a lease grants no permission to release it
	return attributes
}

func (d leaseDataSource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	s, config := d.session, model.New(req.Config.Raw)
	if s.DeferRead(req, resp) {
		return
	}
	eng, err := s.Engine()
	if s.ReportError(&resp.Diagnostics, err) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, model.DefaultReadTimeout)
	defer cancel()
	result, err := inspectLease(ctx, eng, config)
	if s.ReportError(&resp.Diagnostics, err) {
		return
	}
	session.AddLeaseWarnings(&resp.Diagnostics, result.ID, result.Warnings)
	session.AddFaultWarning(&resp.Diagnostics, result)
	if result.Phase == lease.Rejected {
		result.Status = fleet.StatusRejected
	}
	if result.Problem != nil {
		s.AddErrorAsWarning(&resp.Diagnostics, result.Problem, diagnostic.NeedsAttention)
	}
	if !s.ReportError(&resp.Diagnostics, config.SetComputedAttributes(result)) && !s.ReportError(&resp.Diagnostics, config.SetIntent(result.Lease)) {
		resp.State.Raw = config.Value()
	}
}

func inspectLease(ctx context.Context, eng *engine.Engine, config *model.Lease) (engine.Result, error) {
	if !config.IsNamed {
		return eng.Inspect(ctx, config.ID)
	}
	current, err := eng.LookupName(ctx, config.Name)
	switch {
	case err != nil:
		return current, err
	case current.Phase == lease.Unrecorded:
		return current, &diagnostic.Error{Code: diagnostic.CodeNotFound, Name: config.Name, Err: lease.ErrNoRecord}
	}
	return eng.Inspect(ctx, current.ID)
}
