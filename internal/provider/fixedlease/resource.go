package fixedlease

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
)

// Create returns state along with any error once a machine may exist. The object is then tainted:
// destroy deletes the machine, and the next apply's Delete retains it for Create to resume.
func (r *fixedLeaseResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	plan, config := model.New(req.Plan.Raw), model.New(req.Config.Raw)
	var request engine.Request
	priorState, replacing := r.replacements.popState(plan.ID)
	if replacing {
		request.Replaces = priorState.Holder
	}
	session.PlannedChangeKey.Delete(ctx, resp.Private, &resp.Diagnostics)

	ctx, cancel := context.WithTimeout(ctx, plan.Timeouts.Create)
	defer cancel()
	switch _, held := r.AcquireLease(ctx, plan, config, request, resp.Private, &resp.Diagnostics); {
	case held:
		resp.State.Raw = plan.Value()
	case replacing:
		resp.State.Raw = priorState.Value()
	default:
		return
	}
	model.SetIdentity(ctx, resp.Identity, plan, &resp.Diagnostics)
}

func (r *fixedLeaseResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	session.Read(ctx, r.Session, r, req, resp)
}

// RefreshState never removes a lease from state: the next plan would be a create that cannot succeed.
func (r *fixedLeaseResource) RefreshState(ctx context.Context, state *model.Lease, private model.PrivateState, diags *diag.Diagnostics) bool {
	r.RefreshLease(ctx, state, private, diags)
	return true
}

// Update changes no machine. It stores new timeouts, wait settings and equivalent values, and resumes a pending lease.
func (r *fixedLeaseResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	state, plan, config := model.New(req.State.Raw), model.New(req.Plan.Raw), model.New(req.Config.Raw)
	model.SetIdentity(ctx, resp.Identity, state, &resp.Diagnostics)
	ctx, cancel := context.WithTimeout(ctx, plan.Timeouts.Update)
	defer cancel()

	stored, err := r.MergeState(ctx, state, req.Private, &resp.Diagnostics)
	if r.ReportError(&resp.Diagnostics, err) {
		return
	}
	if !plan.IsKnown(model.AttrStatus) {
		if _, held := r.AcquireLease(ctx, plan, config, engine.Request{Holder: stored.Holder}, resp.Private, &resp.Diagnostics); !held {
			return
		}
	}
	resp.State.Raw = plan.Value()
}

// Delete releases the lease, unless it is part of a replace that retains the machine or is known to fail.
func (r *fixedLeaseResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	state := model.New(req.State.Raw)
	mergeCtx, cancel := context.WithTimeout(ctx, state.Timeouts.Delete)
	defer cancel()
	next := session.PlannedChangeKey.Read(ctx, req.Private, &resp.Diagnostics)
	if resp.Diagnostics.HasError() {
		return
	}

	stored, err := r.MergeState(mergeCtx, state, req.Private, &resp.Diagnostics)
	if _, conflict := diagnostic.IsConflict(err); conflict && !state.IsLive() {
		return // this object's machine is deleted, regardless of the ledger's record for its ID
	}
	switch {
	case err != nil:
		r.ReportError(&resp.Diagnostics, err)
	case mayRecreateLease(next, stored.ID):
		r.ReportError(&resp.Diagnostics, r.retainLeaseForReplace(mergeCtx, state, next, &resp.Diagnostics))
	default:
		r.ReleaseLease(ctx, state, stored, next, &resp.Diagnostics)
	}
}

// ImportState accepts a lease ID, alone or after a backend, or a resource identity.
func (r *fixedLeaseResource) ImportState(
	ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse,
) {
	state, diags := model.New(resp.State.Raw), &resp.Diagnostics
	identity := model.FixedIdentity{LeaseID: req.ID}
	if req.ID == "" && req.Identity != nil {
		diags.Append(req.Identity.Get(ctx, &identity)...)
	}
	ref, err := lease.ParseRef(identity.LeaseID)
	if r.ReportError(diags, err) || !r.ImportLease(ctx, ref, "", state, resp.Private, diags) {
		return
	}
	resp.State.Raw = state.Value()
	model.SetIdentity(ctx, resp.Identity, state, diags)
}
