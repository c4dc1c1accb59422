package reconcile

import (
	"errors"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A NameAction is an acquisition's action on a name's current lease.
type NameAction string

// The actions.
const (
	// NameCreate creates a machine, as the name has no open lease.
	NameCreate NameAction = "create"
	// NameClaim binds the name to an idle lease of the goal's pool, as the name has no open lease.
	NameClaim NameAction = "claim"
	// NameAdopt adopts the current lease.
	NameAdopt NameAction = "adopt"
	// NameRenew adopts a lease that has expired, and starts its machine again.
	NameRenew NameAction = "renew"
	// NameReplace releases the current lease. The acquisition then decides again.
	NameReplace NameAction = "replace"
	NameFail    NameAction = "fail"
)

// A NameState is the observed state of a name. A plan sets only Current.
type NameState struct {
	// Current is the name's open lease, or else its latest. It is unrecorded if the name has had none.
	Current lease.Lease
	// Unclaimed are the leases of the goal's pool that this run has not tried, in order of preference.
	Unclaimed []lease.Lease
	// Err is why this run has just failed to acquire Current.
	Err error
	// CreatedByCaller means that this run sent the create of Current.
	CreatedByCaller bool
	// MachineFailed means that the machine of Current was observed, and will never become ready.
	MachineFailed bool
}

// A NameDecision is the result of [DecideName].
type NameDecision struct {
	Action NameAction
	// LeaseID is the lease to act on. It is empty if NameCreate needs a new one.
	LeaseID lease.ID
	// Release is for NameReplace, and Err for NameFail.
	Release Release
	Err     error
}

// DecideName selects how an acquisition obtains a machine for its name.
func DecideName(goal Acquire, state NameState, now time.Time) NameDecision {
	current, err := state.Current, state.Err
	if refusal := goal.Admit(current, now); err == nil && refusal != nil {
		err = refusal
	}
	replace := func(release Release) NameDecision {
		return NameDecision{Action: NameReplace, LeaseID: current.ID, Release: release}
	}
	reason := diagnostic.GetConflictReason(err)
	isFree := err == nil && !current.Phase.IsOpen() || reason == diagnostic.Retired && !current.Phase.IsOpen() ||
		errors.Is(err, lease.UniqueName) || errors.Is(err, lease.ErrNotClaimable)
	switch idle, hasIdle := selectIdle(goal.Pool, state.Unclaimed, now); {
	case isFree && hasIdle:
		return NameDecision{Action: NameClaim, LeaseID: idle.ID}
	case err == nil && current.Phase == lease.Rejected:
		return NameDecision{Action: NameCreate, LeaseID: current.ID} // a copy of its create may still arrive
	case isFree:
		return NameDecision{Action: NameCreate}
	case err == nil && current.IsOverdue(now):
		return NameDecision{Action: NameRenew, LeaseID: current.ID}
	case err == nil:
		return NameDecision{Action: NameAdopt, LeaseID: current.ID}
	case reason == diagnostic.Retired, reason == diagnostic.PastDeadline && !state.CreatedByCaller:
		return replace(Release{IfDue: true, IfReachable: true})
	case reason == diagnostic.IntentChanged && goal.IfExists == IfExistsReplace:
		return replace(Release{IfRevision: current.Revision, Cause: lease.CauseReplace})
	case reason == diagnostic.IntentChanged:
		inUse := diagnostic.WithCode(current.ID, diagnostic.CodeConflict, err)
		inUse.Reason, inUse.Name, inUse.ImportID = diagnostic.NameInUse, current.Name, string(current.ID)
		inUse.Err = fmt.Errorf("the name has an open lease, and %w", inUse.Err)
		err = inUse
	case errors.Is(err, lease.ErrPoolChanged) && goal.Caller.Holder == "":
		return replace(Release{IfRevision: current.Revision, Cause: lease.CauseReplace})
	case reason == "" && state.MachineFailed && current.Name != "" && current.Phase == lease.Bound && !current.WasAcquired() &&
		!state.CreatedByCaller && goal.Caller.Holder == "":
		// With its state, the run that created this machine would have replaced it as tainted.
		return replace(Release{IfRevision: current.Revision, Cause: lease.CauseReplace})
	}
	return NameDecision{Action: NameFail, LeaseID: current.ID, Err: err}
}
