package reaper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

const (
	// RefillPollDelay is how often a [Refiller] should be polled.
	RefillPollDelay = minPollDelay
	// repeatDelay is the delay before another round for the same work, which is running, has failed or was rejected.
	repeatDelay = 15 * time.Second
	// checkDelay is how often the warm machines are observed.
	checkDelay   = time.Minute
	scopeTimeout = time.Minute
)

// errOtherScope skips a pool whose scope differs from that of the settings.
var errOtherScope = errors.New("the backend settings select another scope")

// MaintainPool runs one round on a pool, or skips it if the engine's settings select another scope.
// It reports every error that it returns.
func MaintainPool(ctx context.Context, e *engine.Engine, pool lease.Pool, options engine.PoolOptions) error {
	err, isReported := checkScope(ctx, e, pool), false
	report := options.Report
	if err == nil {
		options.Report = func(o engine.Outcome) {
			if isReported = isReported || o.Err != nil; e.DryRun && o.Result == engine.ReapRefilled {
				o.ID = "" // a run without DryRun generates a different ID
			}
			report(o)
		}
		err = e.MaintainPool(ctx, pool, options)
	}
	if err == nil || isReported || ctx.Err() != nil {
		return err
	}
	outcome := engine.Outcome{Result: engine.ReapSkipped, Kind: pool.Kind, Detail: fmt.Sprintf("the pool %s: %v", pool, err)}
	if !errors.Is(err, errOtherScope) && !errors.Is(err, engine.ErrNotConfigured) {
		outcome.Result, outcome.Err = engine.ReapFailed, diagnostic.WithCode("", diagnostic.CodeBackend, err)
	}
	report(outcome)
	return err
}

func checkScope(ctx context.Context, e *engine.Engine, pool lease.Pool) error {
	spec, err := e.ParseSpec(pool.Kind, pool.Spec)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, scopeTimeout)
	defer cancel()
	scope, err := e.GetScope(ctx, lease.Site{Kind: pool.Kind, Location: spec.Location()})
	if err == nil && scope != pool.Scope {
		return errOtherScope
	}
	return err
}

// A Refiller refills pools. Its rounds overlap, so that one machine's boot delays no other machine's create.
type Refiller struct {
	// Open returns an engine on a ledger, for one poll or one round.
	Open   func() (_ *engine.Engine, _ *ledger.Ledger, closeLedger func(), _ error)
	Select func(lease.Pool) bool
	// Report is called concurrently.
	Report func(engine.Outcome)

	rounds sync.WaitGroup
	active sync.Map
	mutex  sync.Mutex
	// tasks contains the pools that need maintenance, by [lease.Pool.String].
	tasks map[string]*poolTask
}

// A poolTask is the schedule of one pool.
type poolTask struct {
	// work describes the plan of the round that started at startedAt.
	work                 string
	startedAt, checkedAt time.Time
	failingSince         time.Time
	err                  error
}

// Poll reads the ledger, and starts a round for each pool that is due. It returns how many pools need maintenance.
func (r *Refiller) Poll(ctx context.Context) (poolCount int, _ error) {
	e, openedLedger, closeLedger, err := r.Open()
	if err != nil {
		return 0, err
	}
	defer closeLedger()
	pools, err := openedLedger.ListPools(ctx)
	if err != nil {
		return 0, err
	}
	pools = slices.DeleteFunc(pools, func(pool lease.Pool) bool { return !r.Select(pool) })
	r.mutex.Lock()
	defer r.mutex.Unlock()
	tasks := map[string]*poolTask{}
	for _, pool := range pools {
		plan, now, err := e.PlanPool(ctx, pool)
		if err != nil {
			return 0, err
		}
		if pool.Size == 0 && len(plan.Retire) == 0 {
			continue
		}
		t := cmp.Or(r.tasks[pool.String()], &poolTask{checkedAt: time.Now()})
		tasks[pool.String()] = t
		work, isCheckDue := describeWork(plan, now), time.Since(t.checkedAt) >= checkDelay
		if !isCheckDue && (work == "" || work == t.work && time.Since(t.startedAt) < repeatDelay) {
			continue
		}
		if t.work, t.startedAt = work, time.Now(); isCheckDue {
			t.checkedAt = t.startedAt
		}
		r.rounds.Go(func() { r.recordResult(t, r.runRound(ctx, pool, isCheckDue)) })
	}
	r.tasks = tasks
	return len(tasks), nil
}

// describeWork returns "" if plan requires no action. Otherwise every claim changes the result.
func describeWork(plan reconcile.PoolPlan, now time.Time) string {
	isAbandoned := func(l lease.Lease) bool { return !now.Before(l.SettledAt()) }
	if len(plan.Retire)+plan.CreateCount == 0 && !slices.ContainsFunc(plan.Unfinished, isAbandoned) {
		return ""
	}
	work := fmt.Sprint(len(plan.Retire), plan.CreateCount)
	for _, l := range plan.Warm {
		work += " " + string(l.ID)
	}
	return work
}

func (r *Refiller) runRound(ctx context.Context, pool lease.Pool, checkMachines bool) error {
	e, _, closeLedger, err := r.Open()
	if err != nil {
		return err
	}
	defer closeLedger()
	return MaintainPool(ctx, e, pool, engine.PoolOptions{CheckMachines: checkMachines, Active: &r.active, Report: r.Report})
}

func (r *Refiller) recordResult(t *poolTask, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if t.err == nil {
		t.failingSince = time.Now()
	}
	t.err = err
}

// Wait returns once every round has ended.
func (r *Refiller) Wait() { r.rounds.Wait() }

// getError returns the error of the first failing pool, or nil.
func (r *Refiller) getError() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, name := range slices.Sorted(maps.Keys(r.tasks)) {
		if err := r.tasks[name].err; err != nil {
			return fmt.Errorf("the pool %s: %w", name, err)
		}
	}
	return nil
}

func (r *Refiller) haveAllFailedFor(duration time.Duration) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, t := range r.tasks {
		if t.err == nil || time.Since(t.failingSince) < duration {
			return false
		}
	}
	return true
}
