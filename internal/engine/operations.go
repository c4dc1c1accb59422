package engine

import (
	"cmp"
	"context"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// Inspect compares a lease with its backend. It never waits for a machine and never changes a
// backend, and it writes to the ledger only what has changed: a tombstone, a failed create, a move
// or a deadline. A conflict is reported in the result, not as an error.
func (e *Engine) Inspect(ctx context.Context, id lease.ID) (Result, error) {
	result, err := e.newOperation(id, lease.CauseRefresh).runGoal(ctx, reconcile.Inspect{})
	result.Warnings = diagnostic.NewCleanupWarnings(result.Leftovers)
	return result, err
}

// WithExitLog adds the last output of the lease's machine to a failure, if the machine has exited.
func (e *Engine) WithExitLog(ctx context.Context, failure *diagnostic.Error) *diagnostic.Error {
	op := e.newOperation(failure.LeaseID, lease.CauseRefresh)
	op.executeGoal(ctx, reconcile.Inspect{})
	return op.withExitLog(ctx, reconcile.Action{Err: failure}).Err
}

// Merge adds the data in Terraform's state to the ledger. If the ledger has assigned the ID to another
// attempt, which may have a machine, it changes nothing and returns a conflict.
func (e *Engine) Merge(ctx context.Context, state lease.Lease) error {
	_, err := e.newOperation(state.ID, lease.CauseMerge).runGoal(ctx, reconcile.Merge{State: state})
	return err
}

// Update renews a named lease, changes its settings or starts its machine. It returns the lease's resulting
// state, also on an error.
func (e *Engine) Update(ctx context.Context, id lease.ID, goal reconcile.Update) (Result, error) {
	if goal.Holder == "" {
		return e.updateLease(ctx, id, lease.CauseExtend, goal)
	}
	return e.updateLease(ctx, id, lease.CauseApply, goal)
}

func (e *Engine) updateLease(ctx context.Context, id lease.ID, cause lease.Cause, goal reconcile.Update) (Result, error) {
	op := e.newOperation(id, cause)
	result, err := op.runGoal(ctx, goal)
	machine, ttl := result.Machine, cmp.Or(goal.TTL, op.progress.Policy.DefaultTTL)
	ttl = min(ttl, cmp.Or(op.progress.Policy.MaxTTL, ttl))
	switch {
	case !op.progress.Renewed || err != nil || machine == nil || !machine.NativeExpiry || result.Deadline.IsZero():
	case machine.Deadline.IsZero():
		result.Warnings = []lease.Warning{diagnostic.NewDeadlineNotEnforcedWarning()}
	case ttl == 0 || result.Deadline.Before(op.renewedAt.Add(ttl-time.Minute)):
		result.Warnings = []lease.Warning{diagnostic.NewDeadlineShortenedWarning(result.Deadline)}
	}
	return result, err
}

// Rebind accepts the identity and scope that the lease's machine now has. It reports whether they
// had changed.
func (e *Engine) Rebind(ctx context.Context, id lease.ID) (result Result, changed bool, err error) {
	op := e.newOperation(id, lease.CauseRebind)
	last := op.executeGoal(ctx, reconcile.Rebind{})
	result, err = op.buildResult(last)
	return result, last.Kind == reconcile.Commit, err
}

// Forget retires an ID with no proof that its machine is absent, and changes no machine. It returns
// the evidence that it recorded, or "" if the lease had been released before.
func (e *Engine) Forget(ctx context.Context, id lease.ID) (result Result, evidence string, err error) {
	op := e.newOperation(id, lease.CauseForget)
	// A backend that hangs must leave time for the commit.
	op.observeUntil = time.Now().Add(time.Minute)
	if deadline, ok := ctx.Deadline(); ok {
		op.observeUntil = time.Now().Add(time.Until(deadline) / 2)
	}
	last := op.executeGoal(ctx, reconcile.Forget{})
	if last.Kind == reconcile.Commit {
		evidence = last.Cause.Error()
	}
	result, err = op.buildResult(last)
	return result, evidence, err
}
