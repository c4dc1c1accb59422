package session

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
)

// Resource implements the methods that the two resources share.
type Resource struct{ *Session }

// A Lifecycle is a resource whose refresh and plan both the framework and the direct server can run.
type Lifecycle interface {
	resource.ResourceWithIdentity
	// RefreshState updates state in place, and reports whether the lease remains in state.
	RefreshState(ctx context.Context, state *model.Lease, private model.PrivateState, diags *diag.Diagnostics) bool
	// PlanCreate edits and checks the plan of a call with no prior state.
	PlanCreate(ctx context.Context, call PlanCall, create PlannedChange)
	// PlanUpdate edits the call's plan, and returns the attributes that force a replacement.
	PlanUpdate(ctx context.Context, call PlanCall) path.Paths
	PlanDestroy(ctx context.Context, call PlanCall)
}

// Read is the framework's entry point to [Session.RunRefresh].
func Read(ctx context.Context, s *Session, lifecycle Lifecycle, req resource.ReadRequest, resp *resource.ReadResponse) {
	state := model.New(req.State.Raw)
	model.SetIdentity(ctx, resp.Identity, state, &resp.Diagnostics)
	if s.RunRefresh(ctx, lifecycle, state, resp.Private, &resp.Diagnostics) {
		resp.State.Raw = state.Value()
	} else {
		resp.State.RemoveResource(ctx)
	}
}

// ModifyPlan is the framework's entry point to [Session.RunPlan].
func ModifyPlan(
	ctx context.Context, s *Session, lifecycle Lifecycle, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse,
) {
	input := PlanValues{State: req.State.Raw, Plan: req.Plan.Raw, Config: req.Config.Raw}
	resp.Plan.Raw, resp.RequiresReplace = s.RunPlan(ctx, lifecycle, input, resp.Private, &resp.Diagnostics)
}

// ValidateConfig cannot wait for unknown values: in a replace they become known after the prior machine is deleted.
func (r Resource) ValidateConfig(
	_ context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse,
) {
	config := model.New(req.Config.Raw)
	addSpecWarnings(&resp.Diagnostics, config)
	r.ReportError(&resp.Diagnostics, config.ValidateWaitFor())
	r.ReportError(&resp.Diagnostics, config.ValidateKnownValues())
}

// addSpecWarnings reports settings that are valid, and have no effect.
func addSpecWarnings(diags *diag.Diagnostics, config *model.Lease) {
	for _, b := range config.ListConfiguredBackends() {
		kind := b.Driver.Kind
		if config.Attributes[string(kind)].IsKnown() && b.Driver.Capabilities.NativeExpiry && config.Text(model.AttrGracePeriod) != "" && config.GracePeriod > 0 {
			AddWarning(diags, diagnostic.NewGracePeriodIgnoredWarning(kind))
		}
		if b.Driver.SpecWarnings != nil {
			AddLeaseWarnings(diags, kind, b.Driver.SpecWarnings(config.JSON(string(kind))))
		}
	}
}
