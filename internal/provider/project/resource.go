// Package project implements the resource and the data source crabbox_project.
package project

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// TypeName is the type of the resource and of the data source.
const TypeName = "crabbox_project"

const objectType = "project"

type resourceModel struct {
	policyModel
	Holder types.String `tfsdk:"holder"`
}

type projectResource struct{ *session.Session }

// NewResource returns the resource.
func NewResource(s *session.Session) resource.Resource { return projectResource{s} }

var (
	_ resource.ResourceWithValidateConfig = projectResource{}
	_ resource.ResourceWithModifyPlan     = projectResource{}
	_ resource.ResourceWithImportState    = projectResource{}
)

func (projectResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = TypeName
}

func (projectResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	durationValidators := []validator.String{model.NewParserValidator(lease.ParseDuration)}
	resp.Schema = schema.Schema{
		MarkdownDescription: "A project's limits, stored in the ledger. Creating, changing or deleting them changes no lease.",
		Attributes: map[string]schema.Attribute{
			attrName: schema.StringAttribute{
				Required: true, Validators: []validator.String{model.NewParserValidator(lease.ParseProject)},
				MarkdownDescription: "The project: up to 63 letters, digits and inner `-` or `_`. `default` is the project of a provider that sets none.",
			},
			model.AttrHolder: session.NewHolderAttribute(),
			attrMaxLeases:    schema.Int64Attribute{Optional: true, MarkdownDescription: maxLeasesDescription},
			attrDefaultTTL:   schema.StringAttribute{Optional: true, Validators: durationValidators, MarkdownDescription: defaultTTLDescription},
			attrMaxTTL:       schema.StringAttribute{Optional: true, Validators: durationValidators, MarkdownDescription: maxTTLDescription},
		},
	}
}

func (r projectResource) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	var config resourceModel
	resp.Diagnostics.Append(req.Config.Get(ctx, &config)...)
	r.ReportError(&resp.Diagnostics, config.validatePolicy())
}

// ModifyPlan replaces the policy of another project. It also allows the leases that depend on this
// resource to be planned against its new limits.
func (r projectResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	var state, plan *resourceModel
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	if plan == nil {
		return
	}
	if state != nil && (plan.Name.IsUnknown() || plan.getProject() != state.getProject()) {
		resp.RequiresReplace.Append(path.Root(attrName))
	}
	if !plan.Name.IsUnknown() {
		r.RecordPlannedPolicy(plan.toPolicy())
	}
}

func (r projectResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	r.savePolicy(ctx, req.Plan, &resp.State, &resp.Diagnostics)
}

func (r projectResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	r.savePolicy(ctx, req.Plan, &resp.State, &resp.Diagnostics)
}

func (r projectResource) savePolicy(ctx context.Context, planned tfsdk.Plan, state *tfsdk.State, diags *diag.Diagnostics) {
	var plan resourceModel
	diags.Append(planned.Get(ctx, &plan)...)
	if _, err := r.Engine(); r.ReportError(diags, err) || diags.HasError() {
		return
	}
	policy, caller := plan.toPolicy(), lease.Manager{Owner: r.App.Owner(), Holder: lease.Holder(plan.Holder.ValueString())}
	saved, err := r.App.Ledger.UpdatePolicy(ctx, policy.Project, func(stored *lease.Policy) (err error) {
		policy.Manager, err = reconcile.SelectManager(stored.Manager, caller, objectType, policy.Project.String(), time.Now())
		*stored = policy
		return err
	})
	if !r.ReportLedgerError(diags, err) {
		plan.Holder = types.StringValue(string(cmp.Or(caller.Holder, saved.Holder)))
		diags.Append(state.Set(ctx, plan)...)
	}
}

func (r projectResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state resourceModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); r.App == nil || resp.Diagnostics.HasError() {
		return
	}
	switch policy, err := r.App.Engine.GetPolicy(ctx, state.getProject()); {
	case r.ReportError(&resp.Diagnostics, err):
	case policy.IsDefined():
		state.setPolicy(policy)
		resp.Diagnostics.Append(resp.State.Set(ctx, state)...)
	default:
		resp.State.RemoveResource(ctx)
	}
}

func (r projectResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var state resourceModel
	diags := &resp.Diagnostics
	diags.Append(req.State.Get(ctx, &state)...)
	if _, err := r.Engine(); r.ReportError(diags, err) || diags.HasError() {
		return
	}
	_, err := r.App.Ledger.UpdatePolicy(ctx, state.getProject(), func(stored *lease.Policy) error {
		manager := stored.Manager
		stored.Manager = lease.Manager{}
		return reconcile.CheckMayDelete(manager, lease.Holder(state.Holder.ValueString()))
	})
	r.ReportDeletionError(diags, err, objectType, state.getProject().String())
}

// ImportState accepts the project's name. The importing stack becomes the policy's owner.
func (r projectResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	diags := &resp.Diagnostics
	project, err := lease.ParseProject(req.ID)
	if _, engineErr := r.Engine(); r.ReportError(diags, cmp.Or(err, engineErr)) {
		return
	}
	policy, err := r.App.Ledger.UpdatePolicy(ctx, project, func(stored *lease.Policy) error {
		if !stored.IsDefined() {
			return diagnostic.WithCode("", diagnostic.CodeInvalid, fmt.Errorf("the ledger has no policy for the project %q", project))
		}
		stored.Owner = r.App.Owner() // the holder is shared, since a plan runs an import that may never be applied
		return nil
	})
	if !r.ReportLedgerError(diags, err) { // the CLI calls Read next
		diags.Append(resp.State.Set(ctx, resourceModel{
			policyModel: policyModel{Name: types.StringValue(project.String())}, Holder: types.StringValue(string(policy.Holder)),
		})...)
	}
}
