// Package reconcile computes every decision about a lease, as pure functions of the ledger's record,
// the observed state of the backend and the time. Package engine executes them in a loop.
//
// [Decide] returns the next [Action] towards a [Goal]. [DecideName] selects
// the lease for a name, [PlanPool] the work on a pool, and [CheckQuota] which create is assigned a slot.
// [ClassifyMachine] relates a machine to a lease, and [MayDeleteOrphan] decides which orphans may be deleted.
package reconcile

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxChanges bounds the requests to a backend that accepts a change and never reflects it.
const maxChanges = 25

// A Goal is the desired result of an operation on one lease.
type Goal interface {
	// decide is called only while the operation can continue.
	decide(s step) Action
	// fail assigns an error the code that describes the lease's progress.
	fail(s step, err error) Action
}

// Decide returns the next action towards a goal. now is the ledger's time, read before anything was
// observed. In each goal's switch, the first matching case takes precedence.
//
// The observed state remains valid across a commit that does not change the observed attempt, such as
// adopt or release. After any other action, the lease is read and the backend observed again.
func Decide(goal Goal, l lease.Lease, observed ObservedState, now time.Time) Action {
	s := step{Lease: l, goal: goal, observed: observed, progress: observed.Progress, now: now}
	if observed.Abort != nil {
		return s.fail(observed.Abort)
	}
	if action, blocked := s.resolveViolation(); blocked {
		return action
	}
	if failure := observed.CreateFailure; failure != nil && s.isCollisionAmbiguous(failure.Collided) {
		s.observed.CreateFailure = nil
	}
	return goal.decide(s)
}

// A step contains the arguments of one decision.
type step struct {
	lease.Lease
	goal     Goal
	observed ObservedState
	progress Progress
	now      time.Time
}

// getRequiredDepth is how deep to observe before acting. Most polls need only the address. Full depth is
// for the first step on an attempt, and for concluding that the machine is absent.
func (s step) getRequiredDepth() Depth {
	concluding := s.observed.IsAddressEmpty() && (s.IsIdentified() || s.hasErrorResponse() || s.isSettled())
	if !s.isAttemptVerified() || concluding || s.observed.PartialMatch != nil {
		return ByLeaseID
	}
	return AtAddress
}

// getSearchDepth is sufficient to find the lease's machine, which may have been renamed before it was identified.
func (s step) getSearchDepth() Depth {
	if s.IsIdentified() {
		return InScope
	}
	return ByLeaseID
}

// needsDepth reports whether to observe deeper. It is false once a scope or identity conflict is known.
func (s step) needsDepth(depth Depth) bool {
	observed := s.observed
	hasConflict := observed.Depth >= InScope && (observed.Installation.Scope != s.Scope || observed.PartialMatch != nil)
	return observed.Depth < depth && !hasConflict
}

// needsObservation is for goals that expect the machine to exist: one request is sufficient if it matches.
func (s step) needsObservation() bool {
	return s.needsDepth(AtAddress) || s.observed.Owned == nil && s.needsDepth(ByLeaseID)
}

func (s step) observeDeeper() Action {
	return Action{Kind: Observe, Depth: s.observed.Depth + 1, Target: s.Lease}
}

func (s step) proveAbsent() Action { return Action{Kind: ProveAbsent, Target: s.Lease} }

// isAttemptVerified reports whether an earlier step has checked this attempt's scope and duplicates.
func (s step) isAttemptVerified() bool { return s.progress.VerifiedAttempt == s.Nonce }

// isSettled reports whether the attempt's settle time has passed.
func (s step) isSettled() bool { return !s.now.Before(s.SettledAt()) }

func (s step) changeMachine(kind ActionKind) Action {
	if s.progress.ChangeCount >= maxChanges {
		return s.fail(fmt.Errorf("the machine made no progress after %d updates", maxChanges))
	}
	return Action{Kind: kind}
}

func (s step) waitWhileBusy() Action {
	if s.observed.Abandoned {
		return s.fail(fmt.Errorf("the worker that was creating the machine crashed: %s", s.observed.Busy))
	}
	return newWaitAction("%s", s.observed.Busy)
}

// handleBackendError returns the next action after a failed backend call.
func (s step) handleBackendError() Action {
	err, created := s.observed.Err, s.IsIdentified() || s.OperationID != ""
	switch {
	case errors.Is(err, lease.ErrUnprovable) && created && s.Phase.IsOpen() && s.UnprovableReason == "":
		// A backend may purge a failed deletion later, and then appear to prove absence.
		reason := strings.TrimPrefix(err.Error(), lease.ErrUnprovable.Error()+": ")
		return newCommitAction(lease.EventUnprovable, func(l *lease.Lease, _ time.Time) { l.UnprovableReason = reason }, "%v", err)
	case s.observed.Retryable:
		return Action{Kind: Wait, Cause: err}
	}
	return s.fail(err)
}

func (s step) fail(err error) Action { return s.goal.fail(s, err) }

func (s step) failNotFound() Action {
	return s.failWithCode(diagnostic.CodeNotFound, lease.ErrNoRecord)
}

// failWithCode assigns the code to err, unless it has one.
func (s step) failWithCode(code diagnostic.Code, err error) Action {
	if errors.Is(err, lease.ErrUnprovable) {
		return Action{Kind: Fail, Err: &diagnostic.Error{
			Code: diagnostic.CodeUncertain, LeaseID: s.ID, Err: err, Remedy: diagnostic.RemedyForget,
		}}
	}
	return Action{Kind: Fail, Err: diagnostic.WithCode(s.ID, code, err)}
}

// backendGoal and releaseGoal assign the goals that embed them one code for every failure.
type (
	backendGoal struct{}
	releaseGoal struct{}
)

func (backendGoal) fail(s step, err error) Action { return s.failWithCode(diagnostic.CodeBackend, err) }
func (releaseGoal) fail(s step, err error) Action {
	return s.failWithCode(diagnostic.CodeNotReleased, err)
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
