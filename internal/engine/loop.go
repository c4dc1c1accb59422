package engine

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// An operation is the work on one lease during one call of the engine.
type operation struct {
	*Engine
	log    hclog.Logger
	waiter *waiter
	cause  lease.Cause
	// intent and slotKey are set for an acquisition.
	intent  lease.Intent
	slotKey lease.SlotKey
	// hasPolicy means that progress.Policy has been read.
	hasPolicy bool
	// skipReadiness is set while the goal is a release.
	skipReadiness bool
	// observeUntil, if set, is when the backend counts as unreachable.
	observeUntil time.Time

	// lease, now, observed and observation belong to the current step.
	lease    lease.Lease
	now      time.Time
	observed reconcile.ObservedState
	// observation is the backend response that observed was derived from.
	observation Observation

	progress reconcile.Progress
	create   pendingCreate
	// lastChange is the latest create, change or delete that was sent, or empty.
	lastChange reconcile.ActionKind
	// renewedAt is the ledger's time at the operation's renewal.
	renewedAt time.Time
	warnings  []lease.Warning
	dryRun    dryRunState
}

func (e *Engine) newOperation(id lease.ID, cause lease.Cause) *operation {
	log := e.Log.With("lease_id", id)
	return &operation{Engine: e, log: log, waiter: e.newWaiter(log), cause: cause, lease: lease.Lease{ID: id}}
}

// executeGoal reaches a goal, and returns the action that ended the operation. The loop returns whenever it
// needs work on another lease, and is resumed afterwards, so it is never re-entered.
func (op *operation) executeGoal(ctx context.Context, goal reconcile.Goal) reconcile.Action {
	for {
		last := op.runLoop(ctx, goal)
		if last.Kind != reconcile.Delegate {
			return last
		}
		other := op.newOperation(last.Prerequisite.LeaseID, op.cause)
		result, err := other.buildResult(other.runLoop(ctx, last.Prerequisite.Goal))
		if op.progress.Prerequisites == nil {
			op.progress.Prerequisites = map[reconcile.Prerequisite]reconcile.PrerequisiteResult{}
		}
		op.progress.Prerequisites[last.Prerequisite] = reconcile.PrerequisiteResult{Phase: result.Phase, MachineExists: result.Machine != nil, Err: err}
	}
}

// runGoal calls executeGoal, and returns the operation's result.
func (op *operation) runGoal(ctx context.Context, goal reconcile.Goal) (Result, error) {
	return op.buildResult(op.executeGoal(ctx, goal))
}

// runLoop is the reconciliation loop. It executes the decisions of [reconcile.Decide], and returns the action that ended it.
func (op *operation) runLoop(ctx context.Context, goal reconcile.Goal) reconcile.Action {
	ctx = hclog.WithContext(ctx, op.log)
	_, op.skipReadiness = goal.(reconcile.Release)
	op.beginStep(ctx, goal)
	for {
		action := op.decideAction(goal)
		if op.DryRun && op.isSimulated(action) {
			if op.simulateAction(action) {
				return action
			}
			continue
		}
		retainObserved := false
		switch action.Kind {
		case reconcile.Done, reconcile.Delegate:
			return action
		case reconcile.Fail:
			if !op.hasRevisionChanged(ctx) {
				return op.withExitLog(ctx, action)
			}
		case reconcile.Observe, reconcile.SelectAddress, reconcile.ProveAbsent:
			op.recordBackendError(ctx, op.executeObservation(ctx, action))
			retainObserved = true
		case reconcile.Commit:
			committed := op.commitEvent(ctx, action)
			if committed && action.IsFinal {
				return action
			}
			retainObserved = committed && !slices.Contains(invalidatingEvents, action.Event.Kind) || op.observed.Abort != nil
		case reconcile.Send:
			op.sendCreate(ctx)
		case reconcile.Configure, reconcile.Start, reconcile.Stop, reconcile.MoveDeadline, reconcile.Delete, reconcile.DeleteUploads:
			deleted, err := op.changeMachine(ctx, action.Kind)
			op.recordBackendError(ctx, err)
			retainObserved = deleted || err != nil
		case reconcile.MarkClaim:
			op.lastChange = action.Kind
			valid, err := op.markClaim(ctx)
			op.recordBackendError(ctx, err)
			if retainObserved = valid || err != nil; err == nil {
				op.progress.ChangeCount++
			}
		case reconcile.Wait:
			waitCtx, cancel := op.withObservationDeadline(ctx)
			op.waiter.wait(waitCtx, op.redactError(action.Cause), action.MinDelay)
			cancel()
			op.clearFailedCreate()
		}
		if !retainObserved {
			op.beginStep(ctx, goal)
		}
	}
}

// decideAction returns the next action, and records what its observed state has verified.
func (op *operation) decideAction(goal reconcile.Goal) reconcile.Action {
	op.progress.Create.Age = op.create.getAge(op.Clock.Now())
	op.observed.Progress = op.progress
	action := reconcile.Decide(goal, op.lease, op.observed, op.now)
	isEffective := action.Kind != reconcile.Observe && action.Kind != reconcile.Fail
	if isEffective && op.observed.Err == nil && op.observed.Depth >= reconcile.InScope && op.lease.Phase.IsOpen() {
		op.progress.VerifiedAttempt = op.lease.Nonce
	}
	return action
}

// beginStep discards the observed state, and reads the lease and then the ledger's clock.
func (op *operation) beginStep(ctx context.Context, goal reconcile.Goal) {
	op.observed, op.observation = reconcile.ObservedState{}, Observation{}
	for op.observed.Abort == nil {
		if ctx.Err() != nil {
			op.handleLedgerError(ctx, ctx.Err())
			return
		}
		l, err := op.readLease(ctx, op.lease.ID)
		now := op.now
		if err == nil {
			err = op.readPolicy(ctx, goal, l)
		}
		if err == nil && needsClock(goal, l) {
			now, err = op.Ledger.Now(ctx)
		}
		if err == nil {
			if op.now = now; op.dryRun.planned == nil {
				op.setLease(l)
			}
			return
		}
		op.handleLedgerError(ctx, err)
	}
}

// needsClock lets a refresh skip reading the ledger's clock where no decision depends on it.
func needsClock(goal reconcile.Goal, l lease.Lease) bool {
	switch goal := goal.(type) {
	case reconcile.Inspect:
		return !l.Deadline.IsZero() || !l.RenewedAt.IsZero()
	case reconcile.Merge:
		return l.Phase.IsOpen() && l.Nonce != goal.State.Nonce
	}
	return true
}

// handleLedgerError sleeps before a retry, or else aborts the operation.
func (op *operation) handleLedgerError(ctx context.Context, err error) {
	err = wrapLedgerError(op.lease.ID, err)
	switch {
	case ctx.Err() != nil && op.now.IsZero() && op.waiter.cause == nil && op.lease.Phase == lease.Unrecorded:
		// Nothing has been read, so the error must state nothing about the lease.
		op.observed.Abort = wrapLedgerError(op.lease.ID, newContextError(ctx, nil))
	case ctx.Err() != nil:
		op.observed.Abort = newContextError(ctx, op.waiter.cause)
	case op.waiter.isRetryable(err, op.outages.getRetryLimit(ledgerSource)):
		op.waiter.wait(ctx, err, 0)
	default:
		op.observed.Abort = err
	}
}

// recordBackendError adds the error of a backend call to the observed state.
func (op *operation) recordBackendError(ctx context.Context, err error) {
	switch {
	case err == nil:
	case ctx.Err() != nil:
		if isBusy(err) {
			op.waiter.cause = op.redactError(err)
		}
		op.observed.Abort = newContextError(ctx, op.waiter.cause)
	default:
		kind := op.lease.Kind
		if op.intent.Spec != nil && !op.lease.Phase.IsOpen() {
			kind = op.intent.Spec.Kind()
		}
		isBeforeDeadline := op.observeUntil.IsZero() || time.Now().Before(op.observeUntil)
		op.observed.Err, op.observed.InProgress = err, isBusy(err)
		op.observed.Retryable = isBeforeDeadline && op.waiter.isRetryable(err, op.outages.getRetryLimit(kind))
	}
}

// hasRevisionChanged reports whether another process has submitted the lease since a preflight began.
// The conflicting machine or address is then the lease's own.
func (op *operation) hasRevisionChanged(ctx context.Context) bool {
	if op.observed.Depth != reconcile.Preflight || op.observed.Abort != nil {
		return false
	}
	latest, err := op.readLease(ctx, op.lease.ID)
	return err == nil && latest.Revision != op.lease.Revision
}
