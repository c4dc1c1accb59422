package provider

import (
	"context"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
)

const (
	leasesTypeName = "crabbox_leases"
	attrLeases     = "leases"
)

type leasesDataSource struct{ provider *Provider }

func (leasesDataSource) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = leasesTypeName
}

// getListedOutputs returns the attributes of each lease in the list. All are read from the ledger.
func getListedOutputs() map[string]backendschema.Output {
	listed := map[string]backendschema.Output{
		model.AttrLeaseID: {Kind: backendschema.StringOutput, Description: "The lease ID."},
		lease.FieldName:   {Kind: backendschema.StringOutput, Description: "The name of a `crabbox_lease`. Null for a fixed lease."},
		lease.FieldLabels: {Kind: backendschema.StringMapOutput, Description: "The lease's labels."},
		model.AttrStatus:  {Kind: backendschema.StringOutput, Description: "The lease's status in the ledger, which is never `conflict`."},
		"made_by":         {Kind: backendschema.StringOutput, Description: "The lease's creator: the CI user, if there was one, or else the local user."},
	}
	for _, name := range []string{
		model.AttrBackend, model.AttrReleaseReason, model.AttrOwner, "scope", "location", "address",
		model.AttrExpiresAt, "submitted_at", "acquired_at", model.AttrRenewedAt, "released_at",
	} {
		listed[name] = model.NamedOutputs()[name]
	}
	return listed
}

func (d leasesDataSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	newFilterAttribute := func(description string, filterValidator validator.String) schema.Attribute {
		return schema.StringAttribute{Optional: true, MarkdownDescription: description, Validators: []validator.String{filterValidator}}
	}
	leaseAttributes := map[string]schema.Attribute{}
	for name, output := range getListedOutputs() {
		_, leaseAttributes[name] = output.BuildAttributes()
	}
	resp.Schema = schema.Schema{
		MarkdownDescription: "Lists the leases of the provider's project, named and fixed, that match every filter. It omits the idle machines of pools, and sends no backend request.",
		Attributes: map[string]schema.Attribute{
			lease.FieldLabels: schema.MapAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: labelsFilter},
			lease.FieldName:   newFilterAttribute(nameFilter, model.NewParserValidator(fleet.ParseNamePattern)),
			model.AttrBackend: newFilterAttribute(backendFilter, model.NewChoiceValidator(d.provider.session.Build.ListKinds()...)),
			model.AttrStatus:  newFilterAttribute(describeStatusFilter(fleet.ListStatusNames()), model.NewChoiceValidator(fleet.ListStatusNames()...)),
			attrLeases: schema.ListNestedAttribute{
				Computed: true, MarkdownDescription: "The leases, oldest first.",
				NestedObject: schema.NestedAttributeObject{Attributes: leaseAttributes},
			},
		},
	}
}

func (d leasesDataSource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	s, config := &d.provider.session, model.New(req.Config.Raw)
	if s.DeferRead(req, resp) {
		return
	}
	if state, err := readLeases(ctx, s, config); !s.ReportError(&resp.Diagnostics, err) {
		resp.State.Raw = state
	}
}

// ReadDataSource serves crabbox_leases, whose result the framework would convert and compare several times.
func (s directServer) ReadDataSource(ctx context.Context, request *tfprotov6.ReadDataSourceRequest) (*tfprotov6.ReadDataSourceResponse, error) {
	providerSession := &s.provider.session
	if request.TypeName != leasesTypeName || request.Config == nil || providerSession.App == nil {
		return s.frameworkServer.ReadDataSource(ctx, request)
	}
	var schemaResponse datasource.SchemaResponse
	leasesDataSource{s.provider}.Schema(ctx, datasource.SchemaRequest{}, &schemaResponse)
	valueType := schemaResponse.Schema.Type().TerraformType(ctx)
	config, err := request.Config.Unmarshal(valueType)
	if err != nil {
		return s.frameworkServer.ReadDataSource(ctx, request)
	}
	var diags diag.Diagnostics
	state, err := readLeases(ctx, providerSession, model.New(config))
	if providerSession.ReportError(&diags, err) {
		return &tfprotov6.ReadDataSourceResponse{Diagnostics: toProtocolDiagnostics(diags)}, nil
	}
	encoded, err := tfprotov6.NewDynamicValue(valueType, state)
	return &tfprotov6.ReadDataSourceResponse{State: &encoded}, err
}

// readLeases returns the configuration with the leases that it selects.
func readLeases(ctx context.Context, s *session.Session, config *model.Lease) (tftypes.Value, error) {
	listType := config.Attributes[attrLeases].Type().(tftypes.List) //nolint:forcetypeassert // by the schema
	leases := []tftypes.Value{}
	err := visitLeases(ctx, s, config, func(entry fleet.Entry) {
		leases = append(leases, tftypes.NewValue(listType.ElementType, newListedAttributes(entry)))
	})
	config.Attributes[attrLeases] = tftypes.NewValue(listType, leases)
	return config.Value(), err
}

// newListedAttributes returns a value for each of [getListedOutputs].
func newListedAttributes(entry fleet.Entry) map[string]tftypes.Value {
	labels := map[string]tftypes.Value{} // never null, so that lookup() works
	for key, value := range entry.UserLabels() {
		labels[key] = tftypes.NewValue(tftypes.String, value)
	}
	return map[string]tftypes.Value{
		model.AttrLeaseID: newTextOrNull(entry.ID), lease.FieldName: newTextOrNull(entry.Name),
		lease.FieldLabels: tftypes.NewValue(tftypes.Map{ElementType: tftypes.String}, labels),
		model.AttrStatus:  newTextOrNull(entry.Status), model.AttrReleaseReason: newTextOrNull(entry.Reason),
		model.AttrOwner: newTextOrNull(entry.Owner.String()), "made_by": newTextOrNull(entry.Creator.Person()),
		model.AttrBackend: newTextOrNull(entry.Kind), "scope": newTextOrNull(entry.Scope),
		"location": newTextOrNull(entry.Location), "address": newTextOrNull(entry.Address),
		"submitted_at": newTimeOrNull(entry.SubmittedAt), "acquired_at": newTimeOrNull(entry.AcquiredAt),
		model.AttrRenewedAt: newTimeOrNull(entry.RenewedAt), model.AttrExpiresAt: newTimeOrNull(entry.Deadline),
		"released_at": newTimeOrNull(entry.ReleasedAt),
	}
}

func newTextOrNull[T ~string](text T) tftypes.Value {
	if text == "" {
		return tftypes.NewValue(tftypes.String, nil)
	}
	return tftypes.NewValue(tftypes.String, string(text))
}

func newTimeOrNull(timestamp time.Time) tftypes.Value {
	if timestamp.IsZero() {
		return newTextOrNull("")
	}
	return newTextOrNull(timestamp.UTC().Format(time.RFC3339Nano))
}
