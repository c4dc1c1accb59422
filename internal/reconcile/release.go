package reconcile

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Release deletes the lease's machine, proves it absent and writes a tombstone.
type Release struct {
	releaseGoal
	// Holder is the Terraform object that requests it. If it is empty, any holder's lease is
	// released, also while a duplicate of the machine exists. The duplicate is retained.
	Holder lease.Holder
	// IfDue releases only a lease for which [lease.Lease.IsDue] is true.
	IfDue bool
	// IfRevision, if set, releases only a lease that has not changed since a decision about it.
	IfRevision int64
	// IfIdle releases only a pool's lease that neither the ledger nor its machine records as claimed.
	IfIdle bool
	// IfReachable records no release while the backend cannot be observed.
	IfReachable bool
	// Cause is for the history. By default it is expiry, destroy or release, depending on IfDue and Holder.
	Cause lease.Cause
}

// IsByOperator reports whether an operator has requested the release, and not a Terraform run or expiry.
func (g Release) IsByOperator() bool {
	return g.Holder == "" && !g.IfDue && !g.IfIdle && g.IfRevision == 0
}

func (g Release) decide(s step) Action {
	observed, depth := s.observed, s.getRequiredDepth()
	// Duplicates block only a holder, and only in its first step.
	if g.Holder == "" || s.isAttemptVerified() {
		s.observed.Duplicates = nil
		if s.IsIdentified() {
			depth = min(depth, InScope)
		}
	}
	_, misconfigured := errors.AsType[*diagnostic.Error](observed.Err)
	isReleasing := s.Phase == lease.Releasing
	switch {
	case s.Phase == lease.Unrecorded:
		return s.failNotFound()
	case !s.Phase.IsOpen():
		return newDoneAction()
	case s.Supersedes(g.Holder):
		return s.fail(lease.ErrSuperseded)
	case g.IfDue && !s.IsDue(s.now), g.IfIdle && !s.IsUnclaimed(), g.IfRevision != 0 && g.IfRevision != s.Revision && !isReleasing:
		return s.fail(lease.ErrNotDue)
	case observed.Err != nil && !isReleasing && !g.IfReachable && !misconfigured:
		return g.beginRelease(s) // reap finishes a recorded release
	case observed.Err != nil:
		return s.handleBackendError()
	case s.needsDepth(depth):
		return s.observeDeeper()
	case s.findConflict() != nil:
		return s.fail(s.findConflict())
	case g.IfIdle && s.hasUnrecordedClaim():
		return s.recoverClaim()
	case s.isCreateFailureLikely():
		return s.confirmCreateFailure()
	case g.IfDue && s.hasLostRenewal():
		return s.recoverRenewal()
	case !isReleasing:
		return g.beginRelease(s)
	case observed.Busy != "":
		return s.waitWhileBusy()
	case s.hasMachineMoved():
		return s.recordLocation() // absence is proved at the recorded location
	case observed.Owned != nil:
		return s.deleteMachine(*observed.Owned)
	case !s.IsIdentified() && !s.isSettled():
		return newWaitAction("a create may be in flight until %s (settle_time)", formatTime(s.SettledAt()))
	}
	return s.writeTombstone()
}

func (g Release) beginRelease(s step) Action {
	reason := lease.Destroyed
	switch {
	case s.observed.Err == nil && s.observed.IsAddressEmpty() && s.IsIdentified():
		reason = s.getMissingMachineReason()
	case g.IfDue:
		reason = lease.Expired
	}
	return newCommitAction(lease.EventRelease, func(l *lease.Lease, _ time.Time) { l.Reason = reason }, "release requested")
}

// getMissingMachineReason is the reason of a lease whose machine was deleted externally.
func (s step) getMissingMachineReason() lease.ReleaseReason {
	if s.IsOverdue(s.now) {
		return lease.Expired
	}
	return lease.Vanished
}

// deleteMachine records the machine's identity and location, and only then deletes it.
func (s step) deleteMachine(machine lease.Machine) Action {
	installation := s.observed.Installation
	locate := func(l *lease.Lease, _ time.Time) {
		l.Identity, l.Location = machine.Identity, machine.Location
		if installation.Scope != "" && l.ScopeDetails != nil {
			l.ScopeDetails = installation.Details
		}
	}
	switch {
	case len(machine.Identity) == 0:
		return s.fail(newMissingIdentityError(machine))
	case !s.IsIdentified():
		return newCommitAction(lease.EventLocate, locate, "found by its nonce as %s", machine.Identity)
	case s.observed.Depth >= InScope && s.checkScopeDetails() != nil:
		return newCommitAction(lease.EventLocate, locate, "the machine exists, so the installation's new details are accepted")
	}
	return s.changeMachine(Delete)
}

// writeTombstone runs after an observation at full depth has found no machine. Every tombstone but a forgotten or
// a merged one is written here.
func (s step) writeTombstone() Action {
	proof, reason := s.observed.Proof, s.Reason
	switch {
	case s.UnprovableReason != "":
		return s.fail(fmt.Errorf("%w: %s", lease.ErrUnprovable, s.UnprovableReason))
	case proof == nil:
		return s.proveAbsent()
	case len(proof.Uploads) > 0:
		return s.changeMachine(DeleteUploads)
	case !s.IsIdentified():
		reason = lease.NeverObserved
	case s.Phase != lease.Releasing:
		reason = s.getMissingMachineReason()
	}
	return newCommitAction(lease.EventAbsent, func(l *lease.Lease, commitTime time.Time) {
		l.Reason, l.ReleasedAt, l.Leftovers = reason, commitTime, slices.Concat(l.Leftovers, proof.Leftovers)
	}, "%s: %s is absent: %s", reason, s.Describe(), proof.Evidence)
}
