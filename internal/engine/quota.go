package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

const (
	// slotRequestTTL is how long a killed run retains its position in the queue.
	slotRequestTTL = 30 * time.Second
	// preflightTTL retains a waiting create's slot through its preflight, which may download an image.
	preflightTTL                       = 10 * time.Minute
	minSlotPollDelay, maxSlotPollDelay = 200 * time.Millisecond, 2 * time.Second
)

// GetPolicy reads a project's policy.
func (e *Engine) GetPolicy(ctx context.Context, project lease.Project) (policy lease.Policy, err error) {
	err = e.retryRead(ctx, func() (err error) { policy, err = e.Ledger.GetPolicy(ctx, project); return err })
	return policy, wrapLedgerError("", err)
}

// retryAtQuota repeats an acquisition while its project is at max_leases, until ctx ends. A refused
// attempt reads only the ledger.
func (e *Engine) retryAtQuota(ctx context.Context, request Request, acquire func() error) error {
	slot := lease.SlotRequest{Project: e.Project, Key: request.getSlotKey()}
	waiter := e.newWaiter(e.Log.With("project", e.Project.String(), "lease", slot.Key))
	waiter.polls.MaxInterval = maxSlotPollDelay
	var refusal error
	for {
		err := acquire()
		timedOut := errors.Is(context.Cause(ctx), context.DeadlineExceeded)
		switch recordedNothing := diagnostic.HasCode(err, diagnostic.CodeRejected) || diagnostic.HasCode(err, diagnostic.CodeLedger); {
		case refusal != nil && timedOut && recordedNothing:
			return refusal
		case !diagnostic.HasCode(err, diagnostic.CodeQuota):
			return err
		}
		refusal = err
		err = e.retryRead(ctx, func() error { return e.requestSlot(ctx, &slot, slotRequestTTL) })
		if err == nil {
			waiter.wait(ctx, errors.Unwrap(refusal), minSlotPollDelay)
		}
		switch {
		case errors.Is(context.Cause(ctx), context.Canceled):
			return wrapLedgerError(request.ID, diagnostic.ErrInterrupted)
		case ctx.Err() != nil:
			return refusal
		case err != nil:
			return wrapLedgerError(request.ID, err)
		}
	}
}

// cancelSlotRequest only logs a failure, since the request expires anyway.
func (e *Engine) cancelSlotRequest(ctx context.Context, key lease.SlotKey) {
	if !e.hasLeaseLimit.Load() {
		return
	}
	ctx, stop := withDelayedCancel(ctx, interruptDelay)
	defer stop()
	if err := e.Ledger.CancelSlotRequest(ctx, e.Project, key); err != nil {
		e.Log.Warn("could not cancel the slot request", "error", err.Error())
	}
}

// ReserveSlot precedes the release of a lease that the key's create replaces. For the duration, no
// other create can acquire the slot that the release frees.
func (e *Engine) ReserveSlot(ctx context.Context, replaced lease.Lease, key lease.SlotKey, duration time.Duration) error {
	return wrapLedgerError(replaced.ID, e.retryRead(ctx, func() error {
		quota, err := e.Ledger.GetQuota(ctx, e.Project)
		if err != nil || quota.MaxLeases == nil {
			return err
		}
		request := lease.SlotRequest{Project: e.Project, Key: key, Replaces: replaced.ID}
		if replaced.Project == e.Project {
			return e.requestSlot(ctx, &request, duration)
		}
		// The release frees no slot in this project, so the create joins the queue, and must be first in it.
		request.Replaces = ""
		if err := e.requestSlot(ctx, &request, duration); err != nil {
			return err
		}
		if quota, err = e.Ledger.GetQuota(ctx, e.Project); err != nil {
			return err
		}
		if refusal := reconcile.CheckQuota(quota, key); refusal != nil {
			return cmp.Or(e.Ledger.CancelSlotRequest(ctx, e.Project, key), refusal)
		}
		return nil
	}))
}

// requestSlot stores a request for the duration. A request that is stored again retains its position.
func (e *Engine) requestSlot(ctx context.Context, request *lease.SlotRequest, duration time.Duration) error {
	now, err := e.Ledger.Now(ctx)
	if err != nil {
		return err
	}
	request.RequestedAt, request.ExpiresAt = cmp.Or(request.RequestedAt, now), now.Add(duration)
	return e.Ledger.RequestSlot(ctx, *request)
}

// checkQuota skips the preflight of a create that has no slot. The commit of the attempt checks again.
func (op *operation) checkQuota(ctx context.Context) error {
	if op.progress.Policy.MaxLeases == nil {
		return nil
	}
	quota, err := op.Ledger.GetQuota(ctx, op.Project)
	if err != nil {
		return wrapLedgerError(op.lease.ID, err)
	}
	if err := reconcile.CheckQuota(quota, op.slotKey); err != nil {
		return err
	}
	for _, request := range quota.Requests {
		if request.Key == op.slotKey && request.Replaces == "" {
			return wrapLedgerError(op.lease.ID, op.requestSlot(ctx, &request, preflightTTL))
		}
	}
	return nil
}

// readPolicy reads the policy once, for the goals that set a deadline.
func (op *operation) readPolicy(ctx context.Context, goal reconcile.Goal, l lease.Lease) error {
	project := l.Project
	switch goal := goal.(type) {
	case reconcile.Acquire:
		project = goal.Project
	case reconcile.Update:
	default:
		return nil
	}
	if op.hasPolicy {
		return nil
	}
	policy, err := op.Ledger.GetPolicy(ctx, project)
	op.progress.Policy, op.hasPolicy = policy, err == nil
	if policy.MaxLeases != nil {
		op.hasLeaseLimit.Store(true)
	}
	return err
}
