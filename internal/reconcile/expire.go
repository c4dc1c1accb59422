package reconcile

import (
	"cmp"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Expire stops the machine of an expired lease for its grace period. See [lease.Lease.StopsAtDeadline].
//
// The stop is committed before it is sent, so it fails if a renewal was committed first. A later
// renewal completes the stop and then starts the machine. If this operation's own request arrives
// after that, the operation starts the machine again.
type Expire struct{ backendGoal }

func (Expire) decide(s step) Action {
	observed, renewed := s.observed, !s.IsOverdue(s.now)
	switch {
	case s.Phase == lease.Unrecorded:
		return s.failNotFound()
	case !s.StopsAtDeadline() && s.isAttemptVerified(), renewed && s.progress.Renewed && !s.progress.StopSent:
		return newDoneAction() // the machine was missing, a release has begun, or a renewal was recovered
	case !s.StopsAtDeadline(), renewed && !s.progress.StopSent:
		return s.fail(lease.ErrNotDue)
	case observed.Err != nil:
		return s.handleBackendError()
	case s.needsDepth(InScope), s.needsObservation():
		return s.observeDeeper()
	case s.findConflict() != nil:
		return s.fail(s.findConflict())
	case observed.IsAddressEmpty():
		return s.writeTombstone()
	case observed.Owned == nil:
		return s.waitWhileBusy()
	case renewed && observed.Owned.Stopped:
		return Update{Start: true}.startMachine(s, *observed.Owned)
	case renewed:
		return s.fail(lease.ErrNotDue)
	case s.hasLostRenewal():
		return s.recoverRenewal()
	case s.StopPending:
		return s.finishStop(*observed.Owned)
	case observed.Owned.Stopped:
		return newDoneAction()
	}
	return newCommitAction(lease.EventStop, func(l *lease.Lease, commitTime time.Time) {
		l.StopPending, l.StoppedAt = true, cmp.Or(l.StoppedAt, commitTime)
	},
		"stop requested, as the deadline passed at %s", formatTime(s.Deadline))
}

// NeedsStop reports whether the reaper runs [Expire] for a lease, before it considers a release. So the
// reaper never deletes a machine that it finds running, even after an outage or the restore of a ledger.
func NeedsStop(l lease.Lease, now time.Time) bool {
	return l.StopsAtDeadline() && l.IsOverdue(now) && (!l.IsDue(now) || l.GracePeriod > 0 && l.StoppedAt.IsZero())
}

// finishStop returns the next action for a pending stop.
func (s step) finishStop(machine lease.Machine) Action {
	switch {
	case machine.Stopped:
		return endStop("stopped; the machine will be deleted at " + formatTime(s.DeletionTime()))
	case s.observed.Busy != "":
		return s.waitWhileBusy()
	}
	return s.changeMachine(Stop)
}

func endStop(note string) Action {
	return newCommitAction(lease.EventEndStop, func(l *lease.Lease, _ time.Time) { l.StopPending = false }, "%s", note)
}
