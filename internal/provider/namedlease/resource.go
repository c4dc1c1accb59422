package namedlease

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// A condition is the status of a named lease that a plan requires in addition to its attributes.
type condition struct {
	Stopped        bool `json:"stopped,omitempty"`
	RenewalPending bool `json:"renewal_pending,omitempty"`
	// StartUnfinished means that an apply failed while it started the machine or waited for it.
	StartUnfinished bool `json:"start_unfinished,omitempty"`
	// ReplacementReason is the fault of a machine that only a replacement resolves.
	ReplacementReason string `json:"replacement_reason,omitempty"`
}

const conditionKey model.PrivateKey[condition] = "condition"

func newCondition(result engine.Result, startUnfinished bool) condition {
	c := condition{RenewalPending: result.RenewalPending, StartUnfinished: startUnfinished}
	if machine := result.Machine; machine != nil {
		if c.Stopped = machine.Stopped; machine.NeedsReplacement && machine.Fault != nil {
			c.ReplacementReason = machine.Fault.Message
		}
	}
	return c
}

// Create returns state along with any error once a machine may exist, so that destroy deletes it.
func (r *namedLeaseResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	plan, diags := model.New(req.Plan.Raw), &resp.Diagnostics
	ctx, cancel := context.WithTimeout(ctx, plan.Timeouts.Create)
	defer cancel()
	result, held := r.AcquireLease(ctx, plan, model.New(req.Config.Raw), engine.Request{}, resp.Private, diags)
	if !held {
		return
	}
	resp.State.Raw = plan.Value()
	model.SetIdentity(ctx, resp.Identity, plan, diags)
	conditionKey.Write(ctx, resp.Private, newCondition(result, diags.HasError()), diags)
	session.PlannedChangeKey.Delete(ctx, resp.Private, diags)
}

func (r *namedLeaseResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	session.Read(ctx, r.Session, r, req, resp)
}

// RefreshState removes a lease that has ended, so that the plan creates the name's next lease. If that lease
// already exists, the object is retained, because destroy would otherwise send no request that could report it.
func (r *namedLeaseResource) RefreshState(ctx context.Context, state *model.Lease, private model.PrivateState, diags *diag.Diagnostics) bool {
	result, ok := r.RefreshLease(ctx, state, private, diags)
	if !ok {
		return true
	}
	conditionKey.Write(ctx, private, newCondition(result, conditionKey.Read(ctx, private, diags).StartUnfinished), diags)
	if state.IsLive() || r.lookupName(ctx, state.Name, diags).Phase.IsOpen() {
		return true
	}
	session.PlannedChangeKey.Delete(ctx, private, diags) // the create call receives the private state
	return false
}

// lookupName returns the name's current lease, or the zero lease if the lookup is not possible.
func (r *namedLeaseResource) lookupName(ctx context.Context, name lease.Name, diags *diag.Diagnostics) engine.Result {
	if r.App == nil || name == "" {
		return engine.Result{}
	}
	result, err := r.App.Engine.LookupName(ctx, name)
	if err != nil {
		r.AddErrorAsWarning(diags, err, diagnostic.LedgerNotCompared)
	}
	return result
}

// Update resumes, changes settings, renews and starts, as planned. After a failure, state retains the previous
// ttl and renew_on, so that the next apply renews again.
func (r *namedLeaseResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	state, plan, diags := model.New(req.State.Raw), model.New(req.Plan.Raw), &resp.Diagnostics
	model.SetIdentity(ctx, resp.Identity, state, diags)
	ctx, cancel := context.WithTimeout(ctx, plan.Timeouts.Update)
	defer cancel()
	stored, err := r.MergeState(ctx, state, req.Private, diags)
	if r.ReportError(diags, err) {
		return
	}

	if state.Status == lease.StatusPending {
		r.AcquireLease(ctx, plan.Clone(), model.New(req.Config.Raw), engine.Request{Holder: stored.Holder}, model.PrivateData{}, diags)
	}
	if diags.HasError() {
		return
	}
	goal := newUpdateGoal(state, plan)
	result, err := r.updateLease(ctx, stored.ID, plan, goal, diags)
	if r.ReportError(diags, err) {
		if result.Phase.IsOpen() && plan.HasSettings(result.Settings) {
			state = state.WithAttribute(lease.FieldLabels, plan.Attributes[lease.FieldLabels]).WithAttribute(model.AttrGracePeriod, plan.Attributes[model.AttrGracePeriod])
			resp.State.Raw = state.Value()
			state.SaveRecord(ctx, result.Lease, resp.Private, diags)
		}
		conditionKey.Write(ctx, resp.Private, newCondition(result, goal.Start), diags)
		return
	}
	if r.ReportError(diags, state.SetComputedAttributes(result)) {
		return
	}
	plan.FillUnknownFrom(state.Object)
	resp.State.Raw = plan.Value()
	plan.SaveRecord(ctx, result.Lease, resp.Private, diags)
	if result.Machine != nil {
		conditionKey.Write(ctx, resp.Private, newCondition(result, false), diags)
	}
}

// updateLease returns the lease with its machine if the plan has unknown outputs.
func (r *namedLeaseResource) updateLease(
	ctx context.Context, id lease.ID, plan *model.Lease, goal reconcile.Update, diags *diag.Diagnostics,
) (engine.Result, error) {
	result, err := r.App.Engine.Update(ctx, id, goal)
	session.AddLeaseWarnings(diags, id, result.Warnings)
	r.EnsureReaper(result, diags)
	switch {
	case err != nil:
	case goal.Start:
		return r.WaitFor(ctx, plan, result)
	case result.Machine == nil && !plan.Value().IsFullyKnown():
		return r.App.Engine.Inspect(ctx, id)
	}
	return result, err
}

// newUpdateGoal derives the goal from a plan.
func newUpdateGoal(state, plan *model.Lease) reconcile.Update {
	goal := reconcile.Update{
		Holder: state.Holder, Renew: changesDeadline(state, plan), TTL: plan.TTL,
		Start: plan.KeepRunning && !plan.IsKnown(model.AttrReady), WaitForReady: plan.WaitForReady,
	}
	if settings := plan.Settings(); !state.HasSettings(settings) {
		goal.Settings = &settings
	}
	return goal
}

// changesDeadline reports whether a plan changes the deadline, or may once its values are known.
func changesDeadline(state, plan *model.Lease) bool {
	return state.Status == lease.StatusExpired || !plan.IsKnown(lease.FieldTTL) || plan.TTL != state.TTL ||
		!plan.Attributes[model.AttrRenewOn].Equal(state.Attributes[model.AttrRenewOn])
}

// Delete releases the lease, unless another holder has adopted it.
func (r *namedLeaseResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	state, diags := model.New(req.State.Raw), &resp.Diagnostics
	mergeCtx, cancel := context.WithTimeout(ctx, state.Timeouts.Delete)
	defer cancel()
	next := session.PlannedChangeKey.Read(ctx, req.Private, diags)
	if stored, err := r.MergeState(mergeCtx, state, req.Private, diags); !r.ReportError(diags, err) {
		r.ReleaseLease(ctx, state, stored, next, diags)
	}
}

// ImportState accepts a name, a lease ID alone or after a backend, or a resource identity.
func (r *namedLeaseResource) ImportState(
	ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse,
) {
	state, diags := model.New(resp.State.Raw), &resp.Diagnostics
	ref, name, err := parseIdentity(readImportIdentity(ctx, req, diags))
	if r.ReportError(diags, err) || !r.ImportLease(ctx, ref, name, state, resp.Private, diags) {
		return
	}
	resp.State.Raw = state.Value()
	model.SetIdentity(ctx, resp.Identity, state, diags)
}

func readImportIdentity(ctx context.Context, req resource.ImportStateRequest, diags *diag.Diagnostics) (identity model.NamedIdentity) {
	switch _, parseErr := lease.ParseRef(req.ID); {
	case req.ID == "" && req.Identity != nil && !req.Identity.Raw.IsNull():
		diags.Append(req.Identity.Get(ctx, &identity)...)
	case parseErr == nil:
		identity.LeaseID = &req.ID
	default:
		identity.Name = &req.ID
	}
	return identity
}

func parseIdentity(identity model.NamedIdentity) (ref lease.Ref, name lease.Name, err error) {
	if identity.Name == nil && identity.LeaseID == nil {
		return ref, name, errors.New("the identity to import requires name or lease_id")
	}
	if identity.Name != nil {
		if name, err = lease.ParseName(*identity.Name); err != nil {
			return ref, name, fmt.Errorf("the name to import %w", err)
		}
	}
	if identity.LeaseID != nil {
		ref, err = lease.ParseRef(*identity.LeaseID)
	}
	return ref, name, err
}
