package reconcile

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Rebind accepts the identity and scope that the lease's machine now has, after a rollback, a
// restore or a new CA. The machine must still be at its address and carry its complete marker.
type Rebind struct{ backendGoal }

func (Rebind) decide(s step) Action {
	observed, machine, installation := s.observed, s.observed.Owned, s.observed.Installation
	switch {
	case s.Phase == lease.Unrecorded:
		return s.failNotFound()
	case !s.Phase.IsOpen():
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.Retired, "", "the lease is %s and has no machine to rebind", s.Phase))
	case observed.Err != nil:
		return s.handleBackendError()
	case observed.Depth != ByMarker:
		return Action{Kind: Observe, Depth: ByMarker, Target: s.Lease}
	case observed.PartialMatch != nil:
		mismatch := newMismatchError(s.WithoutIdentity(), *observed.PartialMatch)
		mismatch.Remedy = ""
		return s.fail(mismatch)
	case machine == nil:
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.IdentityMismatch, diagnostic.RemedyForget,
			"no machine at %s carries the lease's marker", s.Address))
	case machine.Lock != "" || len(machine.Identity) == 0:
		return s.fail(fmt.Errorf("the machine's identity is not settled: %s", machine.Lock))
	case installation.Scope == s.Scope && s.checkScopeDetails() == nil && (!s.IsIdentified() || maps.Equal(machine.Identity, s.Identity)):
		return newDoneAction()
	}
	return newCommitAction(lease.EventRebind, func(l *lease.Lease, _ time.Time) {
		l.Scope, l.ScopeDetails, l.Location = installation.Scope, installation.Details, machine.Location
		if l.IsIdentified() { // a first identity is recorded by bind or locate
			l.Identity = machine.Identity
		}
	}, "rebound from %s in %s to %s in %s", s.Identity, s.Scope, machine.Identity, installation.Scope).markFinal()
}

// Forget retires an ID with no proof that its machine is absent. It fails while the machine can be
// observed. The Cause of its commit describes the evidence that is recorded in place of a proof.
type Forget struct{ backendGoal }

func (Forget) decide(s step) Action {
	s.observed.Duplicates = nil
	observed, conflict := s.observed, s.findConflict()
	evidence := "the machine was not visible"
	switch {
	case s.Phase == lease.Unrecorded:
		return s.failNotFound()
	case s.Phase == lease.Released:
		return newDoneAction()
	case s.Phase == lease.Rejected:
		evidence = "its create had been rejected"
	case observed.Owned != nil:
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.StillVisible, diagnostic.RemedyRelease, "%s still exists", lease.DescribeMachines(*observed.Owned)))
	case observed.Retryable: // one failed request does not make a backend unreachable
		return s.handleBackendError()
	case observed.Err == nil && s.needsDepth(s.getSearchDepth()):
		return s.observeDeeper()
	case conflict != nil && conflict.Remedy != diagnostic.RemedyForget:
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.StillVisible, conflict.Remedy, "the machine may still exist: %w", conflict.Err))
	case conflict != nil:
		evidence = conflict.Err.Error()
	case observed.Err != nil:
		evidence = "the backend request failed: " + observed.Err.Error()
	case observed.Busy != "":
		evidence += ", and " + observed.Busy
	}
	action := newCommitAction(lease.EventForget, func(l *lease.Lease, commitTime time.Time) { l.Reason, l.ReleasedAt = lease.Forgotten, commitTime },
		"forgotten, clean-up is unverified: was %s as %s in %s, nonce %s; %s", s.Phase, s.Describe(), s.Scope, s.Nonce, evidence)
	action.Cause = errors.New(evidence)
	return action.markFinal()
}
