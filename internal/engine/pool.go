package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// poolConcurrency bounds a round's work on a pool. Most tasks wait for machines to boot.
const poolConcurrency = 32

// PoolOptions configure [Engine.MaintainPool].
type PoolOptions struct {
	// CheckMachines observes each warm machine, and replaces those that have failed.
	CheckMachines bool
	// Active, if set, is shared by rounds that overlap, so that one lease is in only one of them.
	Active *sync.Map
	// Serial runs the tasks sequentially, on the caller's goroutine.
	Serial bool
	// Report, if set, receives each outcome, one at a time.
	Report func(Outcome)

	// mustFill is for a caller that needs the pool filled: it ignores the backoff, and finishes other runs' machines.
	mustFill bool
}

// PlanPool reads a pool's unclaimed leases, and returns the work that the pool needs.
func (e *Engine) PlanPool(ctx context.Context, pool lease.Pool) (plan reconcile.PoolPlan, now time.Time, err error) {
	err = e.retryRead(ctx, func() error {
		unclaimed, err := e.Ledger.ListUnclaimed(ctx, pool.Project, pool.Name)
		if err == nil {
			now, err = e.Ledger.Now(ctx)
			plan = reconcile.PlanPool(pool, unclaimed, now)
		}
		return err
	})
	return plan, now, wrapLedgerError("", err)
}

// MaintainPool runs one round: it deletes the idle machines that are outdated, failed or in excess, finishes
// those that their creator has abandoned, and creates the missing ones. Any number of rounds may run concurrently.
// It returns the first failure. A project at max_leases is not a failure.
func (e *Engine) MaintainPool(ctx context.Context, pool lease.Pool, options PoolOptions) error {
	round := e.runPoolRound(ctx, pool, options)
	return round.failure
}

// FillPool runs rounds until the count of warm machines has reached the pool's size, and no other machine is idle.
func (e *Engine) FillPool(ctx context.Context, pool lease.Pool, options PoolOptions) error {
	options.mustFill = true
	waiter := e.newWaiter(e.Log.With("pool", pool.Name))
	for {
		round := e.runPoolRound(ctx, pool, options)
		if round.failure != nil || round.refusal == nil {
			return round.failure
		}
		if waiter.wait(ctx, round.refusal, minSlotPollDelay); ctx.Err() != nil {
			return newContextError(ctx, round.refusal)
		}
	}
}

// A poolRound is one round of work on a pool. Its engine has the pool's project.
type poolRound struct {
	*Engine
	PoolOptions
	pool lease.Pool

	mutex sync.Mutex
	// failure is the first error, and refusal why the ledger refused a create.
	failure, refusal error
	// createFailure is the first error of a create, and hasCreated whether one has succeeded.
	createFailure error
	hasCreated    bool
}

func (e *Engine) runPoolRound(ctx context.Context, pool lease.Pool, options PoolOptions) *poolRound {
	config := e.Config
	config.Project, options.Active = pool.Project, cmp.Or(options.Active, new(sync.Map))
	r := &poolRound{Engine: New(config), PoolOptions: options}
	r.pool, r.failure = e.GetPool(ctx, pool.Project, pool.Name)
	if r.failure == nil && !r.pool.Owner.IsZero() {
		err := r.runTasks(ctx)
		r.failure = cmp.Or(r.failure, err, r.recordHealth(ctx))
	}
	return r
}

func (r *poolRound) runTasks(ctx context.Context) error {
	pool := r.pool
	if r.mustFill {
		pool.PoolHealth = lease.PoolHealth{}
	}
	plan, now, err := r.PlanPool(ctx, pool)
	if err != nil {
		return err
	}
	var tasks errgroup.Group
	tasks.SetLimit(poolConcurrency)
	startTask := func(id lease.ID, task func()) {
		if _, active := r.Active.LoadOrStore(id, true); active {
			return
		}
		run := func() error { defer r.Active.Delete(id); task(); return nil }
		if r.Serial {
			_ = run()
		} else {
			tasks.Go(run)
		}
	}
	for _, l := range plan.Retire {
		startTask(l.ID, func() { r.retireLease(ctx, l, "it is outdated, too old or in excess") })
	}
	for _, l := range plan.Warm {
		if r.CheckMachines {
			startTask(l.ID, func() { r.checkMachine(ctx, l) })
		}
	}
	// A retired lease counts against the size until its machine is deleted.
	if _ = tasks.Wait(); !r.DryRun && (len(plan.Retire) > 0 || r.CheckMachines) {
		if plan, now, err = r.PlanPool(ctx, pool); err != nil {
			return err
		}
	}
	for _, l := range plan.Unfinished {
		if r.mustFill || !now.Before(l.SettledAt()) { // until then its creator is presumed to be running
			startTask(l.ID, func() { r.createMachine(ctx, l, pool.Timeout-now.Sub(l.SubmittedAt)) })
		}
	}
	for range plan.CreateCount {
		id := lease.NewRandomID()
		startTask(id, func() { r.createMachine(ctx, lease.Lease{ID: id}, pool.Timeout) })
	}
	return tasks.Wait()
}

func (r *poolRound) retireLease(ctx context.Context, l lease.Lease, reason string) {
	ctx, cancel := context.WithTimeout(ctx, max(r.pool.Timeout, time.Minute))
	defer cancel()
	result, err := r.Release(ctx, l.ID, reconcile.Release{IfIdle: true, IfReachable: true, Cause: lease.CausePool})
	if !errors.Is(err, lease.ErrNotDue) {
		r.reportOutcome(NewOutcome(ReapReleased, l, fmt.Sprintf("idle in the pool %s: %s", l.Pool, reason)).withResult(result, err))
	}
}

func (r *poolRound) checkMachine(ctx context.Context, l lease.Lease) {
	switch result, err := r.Inspect(ctx, l.ID); {
	case err != nil:
		r.reportOutcome(NewOutcome(ReapFailed, l, "").withResult(result, err))
	case result.Problem != nil:
		r.reportOutcome(NewOutcome(ReapFailed, l, "").withResult(result, result.Problem))
	case result.IsIdle() && result.Machine != nil && reconcile.IsUnusable(*result.Machine):
		r.retireLease(ctx, l, result.Machine.NotReadyReason)
	}
}

// createMachine creates or finishes an idle machine. A machine that does not become ready is deleted.
func (r *poolRound) createMachine(ctx context.Context, l lease.Lease, timeout time.Duration) {
	outcome := Outcome{Result: ReapRefilled, ID: l.ID, Kind: r.pool.Kind, Detail: "for the pool " + string(r.pool.Name)}
	if r.DryRun {
		r.reportOutcome(outcome)
		return
	}
	createCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := r.acquireIdle(createCtx, l.ID)
	outcome.Address, outcome.SubmittedAt = result.Address, result.SubmittedAt

	isRefused := errors.Is(err, lease.ErrPoolFull) || diagnostic.HasCode(err, diagnostic.CodeQuota)
	// A round with another definition has released it, or its creator was killed before it sent the create.
	isRetired := result.Reason == lease.Destroyed || result.Reason == lease.NeverObserved && l.Phase.IsOpen()
	r.mutex.Lock()
	switch {
	case isRefused, isRetired:
		r.refusal = cmp.Or(r.refusal, err)
	case err == nil:
		r.hasCreated = r.hasCreated || result.IsWarm()
	case ctx.Err() == nil:
		r.createFailure = cmp.Or(r.createFailure, err)
	}
	r.mutex.Unlock()
	if !isRefused && !isRetired {
		r.reportOutcome(outcome.withResult(Result{}, err))
	}
	if err != nil && ctx.Err() == nil && result.IsIdle() {
		r.retireLease(ctx, result.Lease, "it did not become ready")
	}
}

func (r *poolRound) acquireIdle(ctx context.Context, id lease.ID) (Result, error) {
	spec, err := r.parsePoolSpec(r.pool)
	if err != nil {
		return Result{}, err
	}
	request := Request{Intent: lease.Intent{ID: id, Project: r.Project, Pool: r.pool.Name, Spec: spec}, WaitForReady: true, pool: r.pool}
	op := r.newOperation(id, lease.CausePool)
	result, err := op.buildResult(op.executeAcquisition(ctx, request, r.NewGoal(request)))
	if err != nil || !result.IsIdle() {
		return result, err
	}
	return r.waitForPoolProbe(ctx, r.pool, lease.CausePool, result)
}

func (r *poolRound) reportOutcome(outcome Outcome) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.failure = cmp.Or(r.failure, outcome.Err); r.Report != nil {
		r.Report(outcome)
	}
}

// recordHealth counts a round's failed creates as one failure.
func (r *poolRound) recordHealth(ctx context.Context) error {
	var health lease.PoolHealth
	if r.createFailure == nil && (!r.hasCreated || r.pool.FailureCount == 0) {
		return nil
	}
	if r.createFailure != nil {
		now, err := r.Ledger.Now(ctx)
		if err != nil {
			return wrapLedgerError("", err)
		}
		health = reconcile.RecordFailure(r.pool.PoolHealth, diagnostic.SanitizeText(r.createFailure.Error()), now)
	}
	return wrapLedgerError("", r.Ledger.SetPoolHealth(ctx, r.pool, health))
}
