package engine

import (
	"cmp"
	"context"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// Release deletes the lease's machine, proves it absent and writes a tombstone. It can be repeated.
// For a superseded holder it does nothing, and wraps [lease.ErrSuperseded]. It also deletes the orphans
// of rejected attempts and, for an operator, the orphan of a tombstone.
func (e *Engine) Release(ctx context.Context, id lease.ID, goal reconcile.Release) (Result, error) {
	goal.IfReachable = goal.IfReachable || e.DryRun
	cause := lease.CauseRelease
	if goal.IfDue {
		cause = lease.CauseExpiry
	} else if goal.Holder != "" {
		cause = lease.CauseDestroy
	}
	op := e.newOperation(id, cmp.Or(goal.Cause, cause))
	result, err := op.runGoal(ctx, goal)
	byOperator := goal.IsByOperator()
	switch endedBefore := op.progress.VerifiedAttempt == ""; {
	case err != nil || result.Phase != lease.Released:
	case !endedBefore:
		result.Warnings = diagnostic.NewCleanupWarnings(result.Leftovers)
	case byOperator:
		result, err = e.deleteOrphanOfTombstone(ctx, result)
	}
	if err != nil || goal.IfDue {
		return result, err
	}
	return e.deleteOrphansOfRejected(ctx, result, op.cause, byOperator)
}

// deleteOrphanOfTombstone only warns if the backend cannot be observed, since the lease has ended either way.
func (e *Engine) deleteOrphanOfTombstone(ctx context.Context, tombstone Result) (Result, error) {
	op := e.newOperation(tombstone.ID, lease.CauseRelease)
	op.waiter.retryTime = maxOutage // no retries
	found, err := op.runGoal(ctx, reconcile.DeleteOrphan{FindOnly: true})
	if err != nil {
		tombstone.Warnings = append(tombstone.Warnings, diagnostic.NewOrphansUnverifiedWarning(err))
	} else if found.Machine != nil {
		return e.deleteOrphan(ctx, tombstone.ID, lease.CauseRelease, reconcile.DeleteOrphan{ByOperator: true})
	}
	return tombstone, nil
}

// deleteOrphansOfRejected searches the sites of a closed lease's rejected attempts.
func (e *Engine) deleteOrphansOfRejected(ctx context.Context, result Result, cause lease.Cause, byOperator bool) (Result, error) {
	searchedScopes, searchedSites := map[lease.Scope]bool{}, map[lease.Site]bool{}
	for _, attempt := range result.ListRejected() {
		goal := reconcile.DeleteOrphan{Rejected: attempt.Nonce, ByOperator: byOperator}
		if searchedSites[attempt.Site()] || !reconcile.MayDeleteOrphan(result.Lease, goal, result.Now) {
			continue
		}
		searchedSites[attempt.Site()] = true
		_, machines, err := e.findMarked(ctx, result.ID, "", attempt.Site(), searchedScopes)
		if err != nil {
			result.Warnings = append(result.Warnings, diagnostic.NewOrphansUnverifiedWarning(err))
		}
		for _, machine := range machines {
			if _, goal.Rejected = reconcile.ClassifyMachine(result.Lease, machine); goal.Rejected == "" {
				continue
			}
			deleted, err := e.deleteOrphan(ctx, result.ID, cause, goal)
			result.OrphanFound, result.Planned = result.OrphanFound || deleted.OrphanFound, cmp.Or(result.Planned, deleted.Planned)
			if result.Warnings = append(result.Warnings, deleted.Warnings...); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}

func (e *Engine) deleteOrphan(ctx context.Context, id lease.ID, cause lease.Cause, goal reconcile.DeleteOrphan) (Result, error) {
	op := e.newOperation(id, cause)
	result, err := op.runGoal(ctx, goal)
	result.OrphanFound, result.Warnings = op.lastChange != "" || result.Machine != nil, diagnostic.NewCleanupWarnings(result.Leftovers)
	return result, err
}
