package provider

import (
	"cmp"
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/list"
	"github.com/hashicorp/terraform-plugin-framework/list/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/namedlease"
)

// A leaseList serves `terraform query` for one resource. It lists only open leases, since an ended lease cannot be imported.
type leaseList struct {
	provider *Provider
	typeName string
}

func (l leaseList) isNamed() bool { return l.typeName == namedlease.TypeName }

func (l leaseList) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = l.typeName
}

func (l leaseList) ListResourceConfigSchema(
	_ context.Context, _ list.ListResourceSchemaRequest, resp *list.ListResourceSchemaResponse,
) {
	newFilterAttribute := func(description string, filterValidator validator.String) schema.Attribute {
		return schema.StringAttribute{Optional: true, MarkdownDescription: description, Validators: []validator.String{filterValidator}}
	}
	attributes := map[string]schema.Attribute{
		lease.FieldLabels: schema.MapAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: labelsFilter},
		model.AttrBackend: newFilterAttribute(backendFilter, model.NewChoiceValidator(l.provider.session.Build.ListKinds()...)),
		model.AttrStatus:  newFilterAttribute(describeStatusFilter(fleet.ListOpenStatuses()), model.NewChoiceValidator(fleet.ListOpenStatuses()...)),
	}
	if l.isNamed() {
		attributes[lease.FieldName] = newFilterAttribute(nameFilter, model.NewParserValidator(fleet.ParseNamePattern))
	}
	resp.Schema = schema.Schema{
		MarkdownDescription: "Lists the ledger's open leases that can be imported as a `" + l.typeName + "`, oldest first. " +
			"It queries a backend only if the query includes each resource or generates configuration, and changes no machine.",
		Attributes: attributes,
	}
}

func (l leaseList) List(ctx context.Context, req list.ListRequest, stream *list.ListResultsStream) {
	var diags diag.Diagnostics
	var entries []fleet.Entry
	err := visitLeases(ctx, &l.provider.session, model.New(req.Config.Raw), func(entry fleet.Entry) { entries = append(entries, entry) })
	if l.provider.session.ReportError(&diags, err) {
		stream.Results = list.ListResultsStreamDiagnostics(diags)
		return
	}
	stream.Results = func(push func(list.ListResult) bool) {
		var resultCount int64
		for _, entry := range entries {
			if named := entry.Name != ""; named != l.isNamed() {
				continue
			}
			result, isOpen := l.buildResult(ctx, req, entry)
			if !isOpen {
				continue
			}
			if resultCount++; !push(result) || resultCount == req.Limit {
				return
			}
		}
	}
}

// buildResult also reports whether the lease is still open, which inspecting its machine may disprove.
func (l leaseList) buildResult(ctx context.Context, req list.ListRequest, entry fleet.Entry) (_ list.ListResult, isOpen bool) {
	s, result := &l.provider.session, req.NewListResult(ctx)
	result.DisplayName = cmp.Or(string(entry.Name), string(entry.ID))
	current := engine.Result{Lease: entry.Lease, Status: entry.Status}
	if req.IncludeResource {
		ctx, cancel := context.WithTimeout(ctx, model.DefaultReadTimeout)
		defer cancel()
		if inspected, err := s.App.Engine.Inspect(ctx, entry.ID); err != nil {
			s.AddErrorAsWarning(&result.Diagnostics, err, diagnostic.ListedFromLedger)
		} else {
			current = inspected
		}
	}

	state := model.New(result.Resource.Raw)
	s.ReportError(&result.Diagnostics, state.SetImportedLease(current))
	state.SetNull(model.AttrHolder) // listing a lease grants no permission to release it
	model.SetIdentity(ctx, result.Identity, state, &result.Diagnostics)
	if req.IncludeResource {
		result.Resource.Raw = state.Value()
	}
	return result, current.Phase.IsOpen()
}
