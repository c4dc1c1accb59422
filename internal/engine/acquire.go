package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

const (
	// maxLeasesPerName bounds the creates that one acquisition sends if every request is lost.
	maxLeasesPerName = 3
	// maxNameAttempts bounds how often one acquisition restarts because of concurrent runs.
	maxNameAttempts = 12
	// reservationTTL is how long the slot of a name's released lease is retained for the name's next lease.
	reservationTTL = 30 * time.Minute
)

// A Request is the argument of [Engine.Acquire].
type Request struct {
	lease.Intent
	// GracePeriod is for a named lease.
	GracePeriod time.Duration
	// WaitForReady continues until the machine is ready, not merely started.
	WaitForReady bool
	Owner        lease.Owner
	// Holder is set to resume on behalf of an object that has the lease already. If it is empty,
	// the lease passes to a new holder.
	Holder   lease.Holder
	IfExists reconcile.IfExists
	// Replaces is the holder of the tainted object that the caller replaces.
	Replaces lease.Holder
	// KeepRunning starts a named lease's machine if it is adopted while stopped.
	KeepRunning bool
	// Verify, if set, is the caller's own check of the acquired machine, and returns the latest result.
	// It runs before a named lease passes to the caller.
	Verify func(context.Context, Result) (Result, error)
	// SlotKey is set if [Engine.ReserveSlot] was called before the name or ID was known.
	SlotKey lease.SlotKey

	// pool is the definition of the intent's Pool.
	pool lease.Pool
}

func (r Request) getSlotKey() lease.SlotKey { return cmp.Or(r.SlotKey, lease.NewSlotKey(r.ID, r.Name)) }

// NewGoal returns the goal of a request. With no Spec, as in a plan whose values are not known yet,
// the goal is only for [reconcile.Acquire.Admit] and [reconcile.DecideName].
func (e *Engine) NewGoal(request Request) reconcile.Acquire {
	goal := reconcile.Acquire{
		Project: e.Project, Name: request.Name, Settings: lease.Settings{Labels: request.Labels, GracePeriod: request.GracePeriod},
		TTL: request.TTL, SettleTime: e.SettleTime, WaitForReady: request.WaitForReady,
		Owner: request.Owner, IfExists: request.IfExists, Replaces: request.Replaces,
		Caller: lease.Caller{Holder: request.Holder, Token: lease.NewNonce()},
	}
	goal.Pool = request.pool
	if goal.Pool.Name = request.Pool; request.Spec != nil {
		goal.Kind, goal.Location, goal.Intent = request.Spec.Kind(), request.Spec.Location(), request.Fields()
		goal.Fingerprint = goal.Intent.Fingerprint()
	}
	return goal
}

// Acquire creates the request's machine, or adopts and finishes the one that the ID has. A request
// with a name and no ID acquires the name's open lease, or else a new one.
//
// On an error the lease is still returned if the caller has become responsible for a machine that
// may exist; otherwise it is [lease.Unrecorded].
func (e *Engine) Acquire(ctx context.Context, request Request) (Result, error) {
	if e.DryRun {
		return Result{}, diagnostic.WithCode(request.ID, diagnostic.CodeInvalid, errors.New("a dry run cannot acquire"))
	}
	if err := request.Validate(); err != nil {
		return Result{}, diagnostic.WithCode(request.ID, diagnostic.CodeInvalid, err)
	}
	request.Project = e.Project
	var result Result
	err := e.retryAtQuota(ctx, request, func() error {
		request, err := e.resolvePool(ctx, request)
		if err != nil {
			return err
		}
		if request.ID == "" {
			return withName(request.Name, e.acquireName(ctx, request, &result))
		}
		result, err = e.newOperation(request.ID, lease.CauseApply).acquireLease(ctx, request)
		return err
	})
	e.cancelSlotRequest(ctx, request.getSlotKey())
	return result, err
}

// acquireName executes the decisions of [reconcile.DecideName]. result accumulates warnings and replaced leases.
func (e *Engine) acquireName(ctx context.Context, request Request, result *Result) error {
	goal, createCount := e.NewGoal(request), 0
	var unclaimable []lease.ID
	// A lost race for an idle machine does not count as an attempt.
	for attemptCount := 0; attemptCount-len(unclaimable) < maxNameAttempts; attemptCount++ {
		state, now, err := e.readNameState(ctx, request, unclaimable)
		if err != nil {
			return wrapLedgerError("", err)
		}
		// The acquisition runs for every decision: it ends a lease whose machine is deleted, which frees the name.
		request.ID = cmp.Or(reconcile.DecideName(goal, state, now).LeaseID, lease.NewRandomID())
		op := e.newOperation(request.ID, lease.CauseApply)
		op.warnings = result.Warnings
		acquired, err := op.acquireLease(ctx, request)
		acquired.Replaced = result.Replaced
		if *result = acquired; err == nil {
			return nil
		}

		if errors.Is(err, lease.ErrNotClaimable) {
			unclaimable = append(unclaimable, request.ID)
		}
		decision := reconcile.DecideName(goal, reconcile.NameState{
			Current: op.lease, Err: err, CreatedByCaller: op.lease.Nonce == op.progress.Create.Nonce,
			MachineFailed: op.observed.Owned != nil && op.observed.Owned.Terminal && op.observed.Abort == nil,
		}, op.now)
		if decision.Action == reconcile.NameFail {
			return decision.Err
		}
		if decision.Action == reconcile.NameReplace {
			if err := op.releaseForReplacement(ctx, request, decision.Release, result); err != nil {
				return err
			}
		}
		*result = Result{Warnings: result.Warnings, Replaced: result.Replaced}
		if op.progress.Create.Sent {
			createCount++
		}
		if createCount == maxLeasesPerName {
			return diagnostic.WithCode(request.ID, diagnostic.CodeRejected,
				fmt.Errorf("%d leases were created for the name, and each was lost or ended before it was ready", createCount))
		}
	}
	return diagnostic.NewConflictError(request.ID, diagnostic.NameInUse, "",
		"could not acquire name %q after %d attempts: concurrent modification", request.Name, maxNameAttempts)
}

func (e *Engine) readNameState(ctx context.Context, request Request, unclaimable []lease.ID) (state reconcile.NameState, now time.Time, err error) {
	err = e.retryRead(ctx, func() error {
		current, err := e.LookupName(ctx, request.Name)
		if state.Current, now = current.Lease, current.Now; err != nil || !request.pool.Exists() || current.Phase.IsOpen() {
			return err
		}
		if state.Unclaimed, err = e.listCandidates(ctx, request.Pool, unclaimable); err == nil {
			now, err = e.Ledger.Now(ctx)
		}
		return err
	})
	return state, now, err
}

// releaseForReplacement releases the operation's lease, unless the create that follows is known to fail.
func (op *operation) releaseForReplacement(ctx context.Context, request Request, goal reconcile.Release, result *Result) (err error) {
	current := op.lease
	if request.TTL, err = op.progress.Policy.ResolveTTL(request.TTL); err != nil {
		return diagnostic.WithCode(current.ID, diagnostic.CodeInvalid, err)
	}
	if !goal.IfDue {
		if err := op.Precheck(ctx, PrecheckRequest{Intent: request.Intent, Replaces: current, Download: true}); err != nil {
			return err
		}
	}
	if err := op.ReserveSlot(ctx, current, op.slotKey, reservationTTL); err != nil {
		return err
	}
	released, err := op.Release(ctx, current.ID, goal)
	if result.Warnings = append(result.Warnings, released.Warnings...); err == nil && !goal.IfDue {
		result.Replaced = append(result.Replaced, current.ID)
	}
	if errors.Is(err, lease.ErrNotDue) {
		return nil
	}
	return err
}

func (op *operation) acquireLease(ctx context.Context, request Request) (Result, error) {
	goal := op.NewGoal(request)
	last := op.executeAcquisition(ctx, request, goal)
	result, err := op.buildResult(last)
	adopts := request.Holder == "" && result.Nonce != op.progress.Create.Nonce && !op.progress.Claimed
	keepInState := err == nil || last.KeepInState
	if err == nil {
		result, err = op.finishAcquisition(ctx, request, goal, result, adopts && request.Name != "")
	}
	holder := goal.Caller.FindHolder(op.lease.Ownership)
	if failure, ok := errors.AsType[*diagnostic.Error](err); ok {
		failure.AdoptionFailed = holder == "" && op.lease.Phase.IsOpen() && op.lease.WasAcquired()
	}
	if holder == "" || !keepInState {
		return Result{Warnings: result.Warnings}, err
	}
	result.Adopted = adopts && op.lease.FindPredecessor(holder) != request.Replaces
	result.Holder = holder // the caller's holder, even if it has been superseded since
	return result, err
}

func (op *operation) executeAcquisition(ctx context.Context, request Request, goal reconcile.Acquire) reconcile.Action {
	op.intent, op.slotKey = request.Intent, request.getSlotKey()
	defer op.releaseSlot()
	last := op.executeGoal(ctx, goal)
	if op.observed.Abort != nil && !op.create.submittedAt.IsZero() {
		op.abandonCreate(ctx)
		last = op.decideAction(goal)
	}
	return last
}

// finishAcquisition runs the caller's check. An adoption of a name first renews the lease and starts its
// machine, and transfers the lease from its holder only when all of that has succeeded.
func (op *operation) finishAcquisition(ctx context.Context, request Request, goal reconcile.Acquire, result Result, adoptsName bool) (Result, error) {
	mergeResult := func(latest Result, err error) error {
		if op.addWarnings(latest.Warnings); latest.Phase != lease.Unrecorded {
			latest.Machine = cmp.Or(latest.Machine, result.Machine)
			result, op.lease = latest, latest.Lease
		}
		result.Warnings = op.warnings
		return err
	}
	var err error
	if adoptsName {
		err = mergeResult(op.updateLease(ctx, result.ID, lease.CauseApply,
			reconcile.Update{Holder: goal.Caller.FindHolder(result.Ownership), Renew: true, TTL: request.TTL, WaitForReady: request.WaitForReady}))
		expired := result.Status == lease.StatusExpired || result.StopsAtDeadline()
		switch {
		case errors.Is(err, lease.ErrSuperseded): // the later holder renews it
			err = nil
		case err != nil && !expired && diagnostic.GetConflictReason(err) == "" && !diagnostic.HasCode(err, diagnostic.CodeInvalid) && ctx.Err() == nil:
			// The credential may lack the permission to move the backend's deadline. The machine is usable.
			err = mergeResult(Result{Warnings: []lease.Warning{diagnostic.NewNotRenewedWarning(err)}}, nil)
		}
		if err == nil && request.KeepRunning && result.Machine != nil && result.Machine.Stopped {
			err = mergeResult(op.updateLease(ctx, result.ID, lease.CauseApply, reconcile.Update{Start: true, TTL: request.TTL, WaitForReady: request.WaitForReady}))
		}
	}
	if err == nil && request.WaitForReady {
		err = mergeResult(op.waitForPoolProbe(ctx, request.pool, lease.CauseApply, result))
	}
	if err == nil && request.Verify != nil {
		err = mergeResult(request.Verify(ctx, result))
	}
	if err == nil && adoptsName {
		err = mergeResult(op.newOperation(result.ID, lease.CauseApply).runGoal(ctx, reconcile.Adopt{Acquisition: goal}))
	}
	return result, err
}

// abandonCreate records the outcome of this operation's create, even after ctx has ended.
func (op *operation) abandonCreate(ctx context.Context) {
	ctx, stop := withDelayedCancel(ctx, interruptDelay)
	defer stop()
	observed := op.observed
	op.waiter.reset()
	if last := op.executeGoal(ctx, reconcile.Abandon{}); last.Err != nil {
		op.log.Warn("could not record the outcome of the create", "error", last.Err.Error())
	}
	op.observed = observed
}
