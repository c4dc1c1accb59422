package reaper

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/ledgertest"
)

func newPoolFixture(t *testing.T) (*fixture, lease.Pool) {
	f := newFixture(t)
	f.reaper.Engine.ParseSpec = func(_ lease.Kind, spec json.RawMessage) (lease.Spec, error) { return f.pve.Driver().ParseSpec(spec) }
	return f, f.SavePool("web", 2)
}

func TestRun_RefillsPoolUntilItIsDeleted(t *testing.T) {
	f, pool := newPoolFixture(t)
	waitForExit := f.startReaper()
	f.AwaitPool(pool)
	claimed := f.MustClaim(pool, "job")
	f.AwaitPool(pool)

	idle := f.ListIdleLeases(pool)
	_, err := f.Ledger.UpdatePool(t.Context(), pool.Project, pool.Name, func(p *lease.Pool) error { p.Deleted, p.Size = true, 0; return nil })
	env.Must(t, err)
	waitForExit()
	for _, l := range idle {
		f.AssertMachines(l.ID, 0)
	}
	f.AssertMachines(claimed.ID, 1)
}

func TestRun_IgnoresPoolOfOtherScope(t *testing.T) {
	f, pool := newPoolFixture(t)
	f.reaper.Scope = "other"
	if f.startReaper()(); len(f.ListIdleLeases(pool)) > 0 {
		t.Error("the pool was filled")
	}
}

func TestPoll_DelaysRetryOfRejectedWork(t *testing.T) {
	f, pool := newPoolFixture(t)
	policy := lease.Policy{Project: pool.Project, Manager: lease.Manager{Owner: pool.Owner}, MaxLeases: new(0)}
	ledgertest.SavePolicy(t, f.Ledger, policy)
	refiller := &Refiller{Open: f.reaper.openEngine, Select: f.reaper.coversPool, Report: f.reaper.logOutcome}
	countRequests := func(sinceLastRound time.Duration) int {
		if task := refiller.tasks[pool.String()]; task != nil {
			task.startedAt, task.checkedAt = time.Now().Add(-sinceLastRound), time.Now()
		}
		initialCount := len(f.pve.Proxy().Requests())
		_, err := refiller.Poll(t.Context())
		refiller.Wait()
		env.Must(t, errors.Join(err, refiller.getError()))
		return len(f.pve.Proxy().Requests()) - initialCount
	}
	if firstCount, secondCount, delayedCount := countRequests(0), countRequests(0), countRequests(repeatDelay); firstCount == 0 || secondCount > 0 || delayedCount == 0 {
		t.Errorf("requests = %d, %d and %d; expected nonzero, zero and nonzero", firstCount, secondCount, delayedCount)
	}
}

func TestPoll_ReplacesStoppedMachineAfterCheckDelay(t *testing.T) {
	f, pool := newPoolFixture(t)
	refiller := &Refiller{Open: f.reaper.openEngine, Select: f.reaper.coversPool, Report: f.reaper.logOutcome}
	pollAndWait := func() {
		_, err := refiller.Poll(t.Context())
		refiller.Wait()
		env.Must(t, errors.Join(err, refiller.getError()))
	}
	pollAndWait()
	poweredOffID := f.ListIdleLeases(pool)[0].ID
	f.pve.PowerOff(t, poweredOffID)
	refiller.tasks[pool.String()].checkedAt = time.Now().Add(-checkDelay)
	pollAndWait()
	f.AssertMachines(poweredOffID, 0)
	f.AwaitPool(pool)
}
