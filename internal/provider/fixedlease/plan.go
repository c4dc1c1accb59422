package fixedlease

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

func (r *fixedLeaseResource) ModifyPlan(
	ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse,
) {
	session.ModifyPlan(ctx, r.Session, r, req, resp)
}

// The plan refuses changes that would orphan a machine or retire an ID unintentionally.
//
// A plan error also blocks destroy, so errors are reserved for values that the user has edited or requested in this run.
// A condition that arises without an edit, such as expiry, is a warning. A saved plan may be stale, so Create and Delete
// check again.

func (*fixedLeaseResource) PlanCreate(ctx context.Context, p session.PlanCall, create session.PlannedChange) {
	if create.ID != "" && p.Previous.ID == create.ID {
		p.RefusePlan(diagnostic.RefuseSameID(create.ID))
		return
	}
	p.TrackCreate()
	existing := p.LookupLease(ctx, create.ID)
	if !existing.Phase.IsOpen() { // an adoption does not change the deadline
		p.CheckTTL(ctx, lease.Lease{})
	}
	if create.ID == "" || p.Diags.HasError() {
		return
	}
	if create.Intent != nil {
		p.Plan.SetText(model.AttrID, string(create.ID))
		p.Plan.SetText(model.AttrFingerprint, string(create.Fingerprint))
		if existing.Phase == lease.Unrecorded || existing.Phase == lease.Rejected {
			p.ReportError(p.Diags, p.Config.CheckCreate())
		}
	}
	if p.App == nil || p.Diags.HasError() {
		return
	}
	if p.Previous.ID != "" {
		p.RefuseCreate(p.CheckReplacement(ctx, p.LookupLease(ctx, p.Previous.ID).Lease, p.Previous.Holder, create, false))
	} else if err := checkAdmission(p, create, existing); err != nil || !p.IsHeld(existing.Lease) {
		p.ReportAdmission(existing.Lease, err)
	} else {
		session.AddWarning(p.Diags, diagnostic.NewWillResumeWarning(create.ID))
		p.TransferHeldLease(ctx, existing)
	}
}

// checkAdmission returns the error that Create will return for the existing lease, or nil.
func checkAdmission(p session.PlanCall, create session.PlannedChange, existing engine.Result) error {
	if admissionErr := p.NewGoal(create, existing.Lease).Admit(existing.Lease, existing.Now); admissionErr != nil {
		return admissionErr
	}
	return nil
}

func (*fixedLeaseResource) PlanDestroy(ctx context.Context, p session.PlanCall) { p.TrackDestroy(ctx) }

func (*fixedLeaseResource) PlanUpdate(ctx context.Context, p session.PlanCall) path.Paths {
	id := p.State.ID
	if p.Plan.ID != id {
		planReplacement(ctx, p)
		return path.Paths{path.Root(model.AttrLeaseID)}
	}
	p.TrackRetain()
	if fields := p.GetIntentFields(); fields != nil && fields.Fingerprint() != p.State.Fingerprint {
		p.RefusePlan(diagnostic.RefuseChangedIntent(reconcile.NewIntentChangedError(id, findRecordedIntent(ctx, p), fields)))
	}

	p.RetainOutputs()
	p.Plan.SuppressEquivalentDiffs(p.State)

	p.CheckHolderOnce(ctx)
	switch p.State.Status {
	case lease.StatusReleased:
		session.AddWarning(p.Diags, diagnostic.NewReleasedWarning(id, p.State.Text(model.AttrReleaseReason)))
	case lease.StatusExpired:
		session.AddWarning(p.Diags, diagnostic.NewExpiredWarning(id, p.State.Text(model.AttrExpiresAt)))
	case lease.StatusReleasing:
		session.AddWarning(p.Diags, diagnostic.NewReleasingWarning(id))
	default:
	}
	return nil
}

// planReplacement plans the first phase of a change of lease_id. A create call follows.
func planReplacement(ctx context.Context, p session.PlanCall) {
	p.SetOutputsUnknown()
	if !p.Plan.IsKnown(model.AttrLeaseID) && p.State.IsLive() {
		p.RefusePlan(diagnostic.RefuseUnknownID(p.State.ID))
		return
	}
	deletesMachine := p.TrackDestroy(ctx)
	if p.Plan.ID == "" {
		return
	}
	// Terraform discards the warnings of the create call, so they are reported here.
	if p.LookupLease(ctx, p.Plan.ID).Phase.IsOpen() {
		session.AddWarning(p.Diags, diagnostic.NewReplacementWillAdoptWarning(p.Plan.ID))
	} else if deletesMachine && !p.Plan.IsIntentKnown() {
		session.AddWarning(p.Diags, diagnostic.NewReplacementUncheckedWarning(p.State.ID))
	}
}

// findRecordedIntent returns the intent of the lease in state, or nil if neither state nor ledger has it.
func findRecordedIntent(ctx context.Context, p session.PlanCall) lease.Fields {
	if stored, err := p.State.ToRecord(lease.PrivateState{}); err == nil && stored.Intent != nil {
		return stored.Intent
	}
	return p.LookupLease(ctx, p.State.ID).Intent
}
