package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// GetPool reads a pool. See [lease.Pool.Exists].
func (e *Engine) GetPool(ctx context.Context, project lease.Project, name lease.PoolName) (pool lease.Pool, err error) {
	err = e.retryRead(ctx, func() (err error) { pool, err = e.Ledger.GetPool(ctx, project, name); return err })
	return pool, wrapLedgerError("", err)
}

// resolvePool adds its pool's definition to a request, if it specifies one that exists.
func (e *Engine) resolvePool(ctx context.Context, request Request) (_ Request, err error) {
	if request.Pool == "" {
		return request, nil
	}
	if request.pool, err = e.GetPool(ctx, e.Project, request.Pool); err == nil && request.pool.Exists() {
		request.Spec, err = e.parsePoolSpec(request.pool)
	}
	return request, err
}

func (e *Engine) parsePoolSpec(pool lease.Pool) (lease.Spec, error) {
	spec, err := e.ParseSpec(pool.Kind, pool.Spec)
	if err != nil {
		return nil, diagnostic.WithCode("", diagnostic.CodeInvalid, err)
	}
	return spec, nil
}

// listCandidates returns the unclaimed leases of a pool that a claim has not tried. Their order is
// random, so that concurrent claims rarely select the same one.
func (e *Engine) listCandidates(ctx context.Context, pool lease.PoolName, tried []lease.ID) ([]lease.Lease, error) {
	unclaimed, err := e.Ledger.ListUnclaimed(ctx, e.Project, pool)
	if !e.NoJitter {
		rand.Shuffle(len(unclaimed), func(i, j int) { unclaimed[i], unclaimed[j] = unclaimed[j], unclaimed[i] })
	}
	return slices.DeleteFunc(unclaimed, func(l lease.Lease) bool { return slices.Contains(tried, l.ID) }), err
}

// markClaim writes the lease's name to its machine. It reports whether the observed state is still valid,
// which avoids a second observation.
func (op *operation) markClaim(ctx context.Context) (valid bool, _ error) {
	recorder, ok := op.observation.Handle.(ClaimRecorder)
	if !ok {
		return false, errors.ErrUnsupported
	}
	if err := recorder.RecordClaim(ctx, op.lease.Project, op.lease.Name, op.observed.Owned); err != nil {
		return false, err
	}
	latest, err := op.readLease(ctx, op.lease.ID)
	return err == nil && op.lease.Phase == lease.Acquired && latest.Revision == op.lease.Revision && latest.Holder == op.lease.Holder, nil
}

// waitForPoolProbe waits for the pool's wait_for, unless the lease's machine has met it.
func (e *Engine) waitForPoolProbe(ctx context.Context, pool lease.Pool, cause lease.Cause, result Result) (_ Result, err error) {
	if !result.ProbePending {
		return result, nil
	}
	if result, err = e.WaitFor(ctx, pool.WaitFor, result); err != nil {
		return result, err
	}
	confirmed, err := e.newOperation(result.ID, cause).runGoal(ctx, reconcile.ConfirmProbe{})
	if err == nil {
		result.Lease = confirmed.Lease
	}
	return result, err
}
