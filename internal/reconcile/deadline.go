package reconcile

import (
	"cmp"
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// These functions synchronize a named lease's deadline with the one that its backend enforces.

// deadlineTolerance is how much later than the lease's deadline a machine's own may be: Daytona counts in minutes.
const deadlineTolerance = time.Minute

// computeDeadline rounds up to whole seconds, the precision of a marker. With no ttl it returns zero.
func computeDeadline(from time.Time, ttl time.Duration) time.Time {
	if ttl == 0 {
		return time.Time{}
	}
	return from.Add(ttl + time.Second - 1).Truncate(time.Second)
}

// isLaterDeadline reports whether a is later than b, where zero means never.
func isLaterDeadline(a, b time.Time) bool { return !b.IsZero() && (a.IsZero() || a.After(b)) }

// setDeadline is the only function that changes a deadline. RenewedAt increases even if renewedAt comes from a slower clock.
func setDeadline(l *lease.Lease, deadline, renewedAt time.Time) {
	if !renewedAt.After(l.RenewedAt) {
		renewedAt = l.RenewedAt.Add(time.Microsecond)
	}
	l.Deadline, l.RenewedAt, l.StopPending, l.StoppedAt = deadline, renewedAt, false, time.Time{}
	l.DeadlineRevision++
}

// isRenewalSettled reports whether the last renewal is old enough to appear in any read, even a cached one.
func (s step) isRenewalSettled() bool {
	return s.RenewedAt.IsZero() || !s.now.Before(s.RenewedAt.Add(s.SettleTime))
}

// matchesBackendDeadline reports whether the machine reflects the last renewal, or cannot record one.
func (s step) matchesBackendDeadline(machine lease.Machine) bool {
	if machine.RecordsRenewals {
		return !machine.LastRenewal.RenewedAt.Before(s.RenewedAt)
	}
	if !machine.NativeExpiry || s.Deadline.IsZero() || machine.Deadline.IsZero() {
		return !machine.NativeExpiry || s.Deadline.IsZero() == machine.Deadline.IsZero()
	}
	excess := machine.Deadline.Sub(s.Deadline)
	return excess >= 0 && excess <= deadlineTolerance
}

// getBackendDeadline returns the observed machine's own deadline, or zero unless the lease is a named,
// acquired one with no renewal pending.
func (s step) getBackendDeadline() time.Time {
	if s.observed.Owned == nil || s.Name == "" || s.Phase != lease.Acquired || s.RenewalPending {
		return time.Time{}
	}
	return s.observed.Owned.Deadline
}

// deadlineExceedsBackendExpiry detects a renewal that never reached the machine, which state can
// propagate to another ledger.
func (s step) deadlineExceedsBackendExpiry() bool {
	expiry := s.getBackendDeadline()
	return !expiry.IsZero() && isLaterDeadline(s.Deadline, expiry.Add(deadlineTolerance))
}

// hasLostRenewal detects, once the lease is overdue, a renewal that reached the machine and not this ledger.
func (s step) hasLostRenewal() bool {
	machine := s.observed.Owned
	switch {
	case machine == nil || !s.IsOverdue(s.now):
		return false
	case machine.RecordsRenewals:
		last := machine.LastRenewal
		return s.StopsAtDeadline() && last.RenewedAt.After(s.RenewedAt) && isLaterDeadline(last.Deadline, s.Deadline)
	}
	// The tolerance is doubled to allow for the duration of the create request.
	expiry := s.getBackendDeadline()
	return expiry.After(s.now) && expiry.Sub(s.Deadline) > 2*deadlineTolerance
}

func (s step) recoverRenewal() Action {
	renewal := lease.RenewalRecord{RenewedAt: s.now, Deadline: s.getBackendDeadline()}
	if s.observed.Owned.RecordsRenewals {
		renewal = s.observed.Owned.LastRenewal
	}
	return newCommitAction(lease.EventRenew, func(l *lease.Lease, _ time.Time) { setDeadline(l, renewal.Deadline, renewal.RenewedAt) },
		"recovered a renewal from the machine, which has a later deadline")
}

// endRenewal ends a pending renewal, and limits the lease's deadline to the machine's. cause is nil
// if the backend accepted the renewal.
func (s step) endRenewal(machine lease.Machine, cause error) Action {
	if !isLaterDeadline(s.Deadline, machine.Deadline) {
		note := "the renewal has reached the machine"
		if cause != nil {
			note = "the renewal has not reached the machine: " + cause.Error()
		}
		return newCommitAction(lease.EventEndRenewal, func(l *lease.Lease, _ time.Time) { l.RenewalPending = false }, "%s", note)
	}
	return newCommitAction(lease.EventEndRenewal, func(l *lease.Lease, renewedAt time.Time) {
		setDeadline(l, machine.Deadline, renewedAt)
		l.RenewalPending = false
	}, "the deadline is the machine's own, %s: %v", formatTime(machine.Deadline), cmp.Or(cause, errors.New("the backend limits the machine's lifetime")))
}
