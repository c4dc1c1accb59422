package cli

import (
	"context"
	"slices"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reaper"
)

func (run reapRun) coversKind(kind lease.Kind) bool {
	return len(run.kinds) == 0 || slices.Contains(run.kinds, kind)
}

// maintainPools runs a round on each pool that was confirmed, and waits for its machines. It returns the pools that it changed.
func (run reapRun) maintainPools(ctx context.Context, a *app.App, confirmed *confirmation, report func(engine.Outcome)) (changed map[string]bool, _ error) {
	pools, err := a.Ledger.ListPools(ctx)
	if err != nil {
		return nil, wrapLedgerError("", err)
	}
	var (
		rounds sync.WaitGroup
		mutex  sync.Mutex
	)
	changed = map[string]bool{}
	for _, pool := range pools {
		if !run.coversKind(pool.Kind) || confirmed != nil && !confirmed.pools[pool.String()] {
			continue
		}
		options := engine.PoolOptions{CheckMachines: true, Report: func(o engine.Outcome) {
			mutex.Lock()
			defer mutex.Unlock()
			changed[pool.String()] = changed[pool.String()] || isChange(o.Result)
			report(o)
		}}
		rounds.Go(func() { _ = reaper.MaintainPool(ctx, a.Engine, pool, options) }) // MaintainPool passes its error to options.Report
	}
	rounds.Wait()
	return changed, ctx.Err()
}

// A refillQueue buffers the outcomes of continuous refills, until a round reports them.
type refillQueue struct {
	mutex    sync.Mutex
	outcomes []engine.Outcome
}

// add omits a skip that is queued already, since each poll may repeat it.
func (q *refillQueue) add(o engine.Outcome) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	isRepeated := func(queued engine.Outcome) bool { return queued.Detail == o.Detail }
	if o.Result != engine.ReapSkipped || !slices.ContainsFunc(q.outcomes, isRepeated) {
		q.outcomes = append(q.outcomes, o)
	}
}

func (q *refillQueue) drain(report func(engine.Outcome)) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for _, o := range q.outcomes {
		report(o)
	}
	q.outcomes = nil
}

// refillContinuously refills the pools between rounds, until ctx ends.
func (run reapRun) refillContinuously(ctx context.Context) {
	refiller := reaper.Refiller{
		Open: func() (*engine.Engine, *ledger.Ledger, func(), error) {
			a, err := run.openApp(readWrite)
			if err != nil {
				return nil, nil, nil, err
			}
			return a.Engine, a.Ledger, func() { _ = a.Close() }, nil // every commit is durable already
		},
		Select: func(pool lease.Pool) bool { return run.coversKind(pool.Kind) },
		Report: run.refills.add,
	}
	defer refiller.Wait()
	for ctx.Err() == nil {
		if _, err := refiller.Poll(ctx); err != nil {
			run.build.Log.Debug("polling the pools", "error", err) // the next round reports an unreadable ledger
		}
		select {
		case <-ctx.Done():
		case <-time.After(reaper.RefillPollDelay):
		}
	}
}
