package reconcile

import (
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A MachineClass is a machine's relation to a lease.
type MachineClass string

// The classes.
const (
	// Owned is the machine of an open lease.
	Owned MachineClass = "owned"
	// Orphan is the machine of an attempt that has ended: a rejected one, or that of a tombstone.
	Orphan MachineClass = "orphan"
	// Duplicate carries the lease's ID, and is not what any attempt recorded: a copy, or a restored machine.
	Duplicate MachineClass = "duplicate"
	// Foreign has no relation to the lease, or the ledger has no attempt to compare it with.
	Foreign MachineClass = "foreign"
)

// ClassifyMachine relates a machine to a lease. rejected is set for the orphan of a rejected attempt.
func ClassifyMachine(l lease.Lease, machine lease.Machine) (class MachineClass, rejected lease.Nonce) {
	marker := machine.Labels.Marker()
	switch attempt, found := l.FindRejected(marker.Nonce); {
	case found && attempt.Owns(machine):
		return Orphan, attempt.Nonce
	case l.Phase == lease.Unrecorded, l.Phase == lease.Rejected, marker.ID != l.ID:
		return Foreign, ""
	case !l.Owns(machine):
		return Duplicate, ""
	case l.Phase == lease.Released:
		return Orphan, ""
	}
	return Owned, ""
}

// DeleteOrphan deletes an orphan of the lease if [MayDeleteOrphan] allows it, and otherwise only observes it.
type DeleteOrphan struct {
	releaseGoal
	// Rejected is the nonce of the rejected attempt, or empty for the tombstone's own machine.
	Rejected lease.Nonce
	// ByOperator means that an operator has requested the release of this lease.
	ByOperator bool
	// FindOnly stops once the machine has been observed.
	FindOnly bool
}

// MayDeleteOrphan reports whether an orphan may be deleted. Only an operator deletes one that may be
// in use: its lease was forgotten, or was recorded as vanished and has not expired.
func MayDeleteOrphan(l lease.Lease, goal DeleteOrphan, now time.Time) bool {
	mayBeInUse := l.Reason == lease.Forgotten || goal.Rejected == "" && l.Reason == lease.Vanished && !l.IsOverdue(now)
	return !goal.FindOnly && (goal.ByOperator || !mayBeInUse)
}

func (g DeleteOrphan) decide(s step) Action {
	observed, deleting := s.observed, s.progress.ChangeCount > 0
	allowed, ended := MayDeleteOrphan(s.Lease, g, s.now), s.Phase == lease.Released
	if g.Rejected != "" {
		s.Lease, ended = s.FindRejected(g.Rejected)
	}
	switch {
	case !ended:
		return newDoneAction()
	case observed.Err != nil:
		return s.handleBackendError()
	case s.needsDepth(s.getSearchDepth()):
		return s.observeDeeper()
	case observed.Installation.Scope != s.Scope && observed.Owned != nil:
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.ScopeChanged, "",
			"%s matches the ended lease, but is in %s and not in %s; if you own it, delete it on the backend",
			lease.DescribeMachines(*observed.Owned), observed.Installation.Scope, s.Scope))
	case observed.Installation.Scope != s.Scope || observed.Owned == nil && !deleting, !allowed:
		return newDoneAction()
	case observed.PartialMatch != nil:
		return s.fail(s.findConflict())
	case observed.Busy != "":
		return s.waitWhileBusy()
	case observed.Owned != nil && g.Rejected != "" && !s.IsIdentified() && len(observed.Owned.Identity) > 0:
		return g.recordOrphan(*observed.Owned)
	case observed.Owned != nil:
		return s.deleteMachine(*observed.Owned)
	case observed.Proof == nil:
		return s.proveAbsent()
	}
	return newCommitAction(lease.EventOrphanDeleted, func(l *lease.Lease, _ time.Time) { l.Leftovers = slices.Concat(l.Leftovers, observed.Proof.Leftovers) },
		"deleted the orphan %s: %s", s.Describe(), observed.Proof.Evidence).markFinal()
}

// recordOrphan stores the identity of a rejected attempt's machine, which prevents its adoption.
func (g DeleteOrphan) recordOrphan(machine lease.Machine) Action {
	return newCommitAction(lease.EventOrphanFound, func(l *lease.Lease, _ time.Time) {
		l.RejectedAttempts = slices.Clone(l.RejectedAttempts)
		index := slices.IndexFunc(l.RejectedAttempts, func(attempt lease.Attempt) bool { return attempt.Nonce == g.Rejected })
		l.RejectedAttempts[index].Identity, l.RejectedAttempts[index].Location = machine.Identity, machine.Location
	}, "a rejected create has created %s", lease.DescribeMachines(machine))
}
