package reconcile

import (
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// claimLease binds the goal's name to an idle lease, once its machine has been observed to be unclaimed.
func (g Acquire) claimLease(s step) Action {
	observed, inspection := s.observed, Prerequisite{LeaseID: s.ID, Goal: Inspect{}}
	ttl, ttlErr := s.progress.Policy.ResolveTTL(g.TTL)
	_, inspected := s.progress.Prerequisites[inspection]
	switch {
	case ttlErr != nil:
		return s.failWithCode(diagnostic.CodeInvalid, ttlErr)
	case observed.Err != nil && observed.Depth == Unobserved && !observed.Retryable:
		return s.fail(fmt.Errorf("%w: %w", lease.ErrNotClaimable, observed.Err)) // another machine may be on a node that responds
	case observed.Err != nil:
		return s.handleBackendError()
	case s.needsObservation():
		return s.observeDeeper()
	case s.hasUnrecordedClaim() && !inspected:
		return Action{Kind: Delegate, Prerequisite: inspection}
	case observed.Depth >= InScope && observed.Installation.Scope != s.Scope:
		return s.fail(s.findConflict())
	case s.hasUnrecordedClaim(), !s.isMachineClaimable():
		return s.fail(lease.ErrNotClaimable)
	case !observed.NameSearched:
		target := g.newLease(lease.Attempt{Kind: s.Kind, Scope: s.Scope, Location: s.Location})
		target.ID = s.ID
		return Action{Kind: Observe, Depth: ByName, Target: target}
	case len(observed.Duplicates) > 0:
		return s.fail(newUnrecordedMachineError(s.ID, observed.Duplicates))
	}
	if action, blocked := g.deleteOrphansOfName(s); blocked {
		return action
	}
	return newCommitAction(lease.EventClaim, func(l *lease.Lease, commitTime time.Time) {
		l.Name, l.Settings, l.TTL, l.Owner = g.Name, g.Settings, g.TTL, g.Owner
		l.IssueHolder(g.Caller, commitTime)
		setDeadline(l, computeDeadline(commitTime, ttl), commitTime)
	}, "claimed from the pool %s for %q", s.Pool, g.Name)
}

// isMachineClaimable reports whether the observed machine is ready, or may still become so.
func (s step) isMachineClaimable() bool {
	machine := s.observed.Owned
	switch {
	case s.findConflict() != nil, s.observed.Abandoned:
		return false
	case s.Phase == lease.Acquired:
		return machine != nil && machine.Ready && s.observed.Busy == ""
	}
	return machine != nil && !machine.Terminal || machine == nil && s.observed.Busy != ""
}

// hasUnrecordedClaim detects a claim that is on the machine and not in this ledger, as after a restore.
func (s step) hasUnrecordedClaim() bool {
	return s.IsIdle() && s.observed.Owned != nil && s.HasClaimMark(*s.observed.Owned)
}

// recoverClaim records the claim that is marked on the machine. If the mark has no name, the lease is only removed from its pool.
func (s step) recoverClaim() Action {
	name, displaced := s.observed.Owned.Labels.ToLease().Name, s.isDisplaced()
	return newCommitAction(lease.EventRecoverClaim, func(l *lease.Lease, _ time.Time) {
		l.Name, l.Displaced, l.GracePeriod, l.Imported = name, displaced, lease.DefaultGracePeriod, true
		if l.ProbePending = false; name == "" {
			l.Pool = ""
		}
	}, "the machine is marked as claimed, so it is no longer idle in the pool %s", s.Pool)
}

// needsClaimMark reports whether a claim has yet to be written to the machine.
func (s step) needsClaimMark(machine lease.Machine) bool {
	return s.Pool != "" && s.Name != "" && s.IsIdentified() && !s.HasClaimMark(machine)
}

// ConfirmProbe records that a machine has met its pool's wait_for. It sends no backend request.
type ConfirmProbe struct{ backendGoal }

func (ConfirmProbe) decide(s step) Action {
	if !s.ProbePending || s.Phase != lease.Acquired {
		return newDoneAction()
	}
	return newCommitAction(lease.EventProbe, func(l *lease.Lease, _ time.Time) { l.ProbePending = false }, "the pool's wait_for is met").markFinal()
}
