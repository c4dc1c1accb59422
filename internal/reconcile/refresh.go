package reconcile

import (
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Inspect compares a lease with its backend. It never waits for a machine or changes one. A conflict
// is a problem to report, not a failure.
type Inspect struct{ backendGoal }

func (Inspect) decide(s step) Action {
	observed := s.observed
	switch {
	case s.Phase == lease.Unrecorded:
		return s.failNotFound()
	case !s.Phase.IsOpen(), observed.InProgress:
		return newDoneAction()
	case observed.Err != nil:
		return s.handleBackendError().asProblem()
	case s.needsDepth(AtAddress), (observed.IsAddressEmpty() || observed.PartialMatch != nil) && s.needsDepth(ByLeaseID):
		return s.observeDeeper() // a machine that matches needs no second request
	case s.findConflict() != nil:
		return s.fail(s.findConflict()).asProblem()
	case s.hasUnrecordedClaim():
		return s.recoverClaim()
	case s.isCreateFailureLikely():
		return s.confirmCreateFailure()
	case s.hasMachineMoved():
		return s.recordLocation()
	case s.deadlineExceedsBackendExpiry() && s.isRenewalSettled():
		return s.endRenewal(*observed.Owned, errors.New("the last renewal has not reached the machine"))
	case s.hasLostRenewal():
		return s.recoverRenewal()
	case observed.Proof != nil && len(observed.Proof.Uploads) > 0:
		return s.recordPendingUploads()
	case observed.IsAddressEmpty() && s.IsIdentified():
		return s.writeTombstone().asProblem()
	}
	return newDoneAction()
}

// recordPendingUploads defers the tombstone to a destroy, a release or reap, which may delete the uploads.
func (s step) recordPendingUploads() Action {
	if s.Phase == lease.Releasing {
		return newDoneAction()
	}
	return Release{}.beginRelease(s).markFinal()
}

func (s step) hasMachineMoved() bool {
	return s.observed.Owned != nil && s.IsIdentified() && s.observed.Owned.Location != s.Location
}

func (s step) recordLocation() Action {
	location := s.observed.Owned.Location
	return newCommitAction(lease.EventLocate, func(l *lease.Lease, _ time.Time) { l.Location = location }, "the machine moved to %s", location)
}

// asProblem converts a conflict, or an absence that cannot be proved, into a finished inspection.
func (a Action) asProblem() Action {
	if a.Kind == Fail && (a.Err.Code == diagnostic.CodeConflict || a.Err.Code == diagnostic.CodeUncertain) {
		a.Kind = Done
	}
	return a
}
