package session

import (
	"context"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// RecordState records that the run's state has an object with the holder. The CLI loads every object, also
// with -refresh=false, but never passes a tainted one to a plan call.
func (s *Session) RecordState(holder lease.Holder) { s.tracker.recordLoad(holder) }

// IsHeld reports whether the lease is open, and an object in the run's state is its holder.
func (s *Session) IsHeld(l lease.Lease) bool {
	return l.Phase.IsOpen() && s.tracker.hasHolder(l.Holder)
}

// TrackCreate records that the object is created, and refuses an ID or name that another object has.
func (p PlanCall) TrackCreate() {
	key := trackedKey{Name: p.Plan.Name}
	if !p.Plan.IsNamed {
		key.ID = p.Plan.ID
	}
	if key != (trackedKey{}) {
		p.trackCall(p.Previous.Holder, key, PlanCounts{CreateCount: 1})
	} else if !p.Plan.IsNamed {
		p.guardUnknownID(true, "")
	}
}

// TrackRetain records that the object retains its lease.
func (p PlanCall) TrackRetain() {
	p.trackCall(p.State.Holder, trackedKey{ID: p.State.ID}, PlanCounts{RetainCount: 1})
	if p.State.IsNamed {
		p.trackCall(p.State.Holder, trackedKey{Name: p.State.Name}, PlanCounts{RetainCount: 1})
	}
}

// TrackDestroy records that the object's lease is released. It reports whether that deletes a machine.
func (p PlanCall) TrackDestroy(ctx context.Context) bool {
	if !p.State.IsLive() {
		return false
	}
	// With no refresh, the state has not been merged yet. If the merge fails, Delete reports it.
	_, _ = p.MergeState(ctx, p.State, p.Private, p.Diags)
	current := p.LookupLease(ctx, p.State.ID)
	p.checkHolder(ctx, p.Diags, p.State, current.Lease)
	if current.Supersedes(p.State.Holder) {
		return false // a superseded object, such as a deposed one, releases nothing
	}
	p.trackCall(p.State.Holder, trackedKey{ID: p.State.ID}, PlanCounts{DestroyCount: 1})
	if !p.State.IsNamed {
		p.guardUnknownID(false, p.State.ID)
	}
	return true
}

func (p PlanCall) trackCall(holder lease.Holder, key trackedKey, counts PlanCounts) {
	switch sum := p.tracker.recordCall(holder, key, counts); {
	case sum.DestroyCount > 0 && sum.CreateCount > 0:
		p.RefusePlan(diagnostic.RefuseMove(key.ID))
	case sum.DestroyCount > 0 && sum.RetainCount > 0:
		p.RefusePlan(diagnostic.RefuseSharedDestroy(key.ID))
	case sum.CreateCount > 0 && sum.CreateCount+sum.RetainCount > 1 && key.Name != "":
		if !p.Build.ReadParentCommand().IsDestroy { // an earlier release allowed duplicate names
			p.RefusePlan(diagnostic.RefuseDuplicateName(key.Name))
		}
	case sum.CreateCount > 0 && sum.CreateCount+sum.RetainCount > 1:
		p.RefusePlan(diagnostic.RefuseDuplicate(key.ID))
	case sum.RetainCount > 1 && key.ID != "":
		AddWarning(p.Diags, diagnostic.NewSharedWarning(key.ID))
	}
}

func (p PlanCall) guardUnknownID(createsUnknown bool, destroyed lease.ID) {
	if id := p.tracker.recordUnknownID(createsUnknown, destroyed); id != "" && !p.Diags.HasError() {
		p.RefusePlan(diagnostic.RefusePossibleMove(id))
	}
}

// RefusePlan fails the plan.
func (p PlanCall) RefusePlan(refusal diagnostic.PlanRefusal) {
	p.Diags.AddError(refusal.Cause.Summary(), refusal.Detail())
}

// RefuseCreate fails the plan with an error, if any, that the apply of its create would return. The destroy
// command first plans the configuration, but never applies that plan, so it is not refused.
func (p PlanCall) RefuseCreate(err error) {
	if err != nil && !p.Build.ReadParentCommand().IsDestroy {
		p.addError(p.Diags, err, diagnostic.DestroyHint)
	}
}

// ReportAdmission reports the action of a create with no state for an existing lease. admissionErr is the
// error that Create will return, or nil. Only another owner's lease fails the plan: any other conflict can
// arise with no edit, and an error would block every unrelated change.
func (p PlanCall) ReportAdmission(existing lease.Lease, admissionErr error) {
	switch {
	case diagnostic.GetConflictReason(admissionErr) == diagnostic.OwnerMismatch:
		p.RefuseCreate(admissionErr)
	case admissionErr != nil:
		p.AddErrorAsWarning(p.Diags, admissionErr, diagnostic.CreateWillFail)
	case existing.Phase.IsOpen() && !p.IsHeld(existing) && existing.Owner != p.App.Owner():
		AddWarning(p.Diags, diagnostic.NewWillAdoptWarning(existing.ID, existing.Owner))
	}
}

// TransferHeldLease transfers to the run's owner a lease that its state holds and that the planned create adopts. Under
// create_before_destroy, Create runs before the provider receives any state, and would refuse another owner's lease.
func (p PlanCall) TransferHeldLease(ctx context.Context, held engine.Result) {
	if owner := p.App.Owner(); !reconcile.MatchesOwner(held.Lease, owner) && !p.Build.ReadParentCommand().IsDestroy && !p.Diags.HasError() {
		if _, err := p.App.Engine.Transfer(ctx, held, owner); err != nil {
			p.AddErrorAsWarning(p.Diags, err, diagnostic.LedgerNotCompared)
		}
	}
}
