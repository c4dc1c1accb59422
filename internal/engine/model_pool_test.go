package engine_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const (
	poolName lease.PoolName = "ci"

	claimedOnce       invariant = "a machine is claimed once"
	claimedIsRetained invariant = "a claimed machine is not deleted as idle"
	withinSize        invariant = "a pool has at most its size"
)

// A poolModel races claims, refills and changes of definition. Its runs have no state.
type poolModel struct {
	*model
	// claimedNames has the name that each machine was returned for, and released the names whose release has begun.
	claimedNames map[*machine]lease.Name
	released     map[lease.Name]bool
	size         int
	// auditedCount is how many commits have been audited.
	auditedCount int
}

func newPoolModel(ledgers *ledgerPool, numbered bool) *poolModel {
	m := &poolModel{model: newModel(ledgers, numbered), claimedNames: map[*machine]lease.Name{}, released: map[lease.Name]bool{}}
	m.definePool("a", 2)
	return m
}

func newPool(image string, size int) lease.Pool {
	object, _ := json.Marshal(spec{Image: image})
	return lease.Pool{
		Name: poolName, Manager: lease.Manager{Owner: firstOwner}, Size: size, Kind: kind, Spec: object, Scope: "main", MaxAge: time.Hour, Timeout: time.Hour,
		Fingerprint: lease.Intent{Pool: poolName, Spec: spec{Image: image}}.Fields().Fingerprint(), WaitFor: lease.Probe{Port: 22},
	}
}

func (s *simulation) savePool(l *testLedger, pool lease.Pool) {
	_, err := l.UpdatePool(context.Background(), pool.Project, pool.Name, func(stored *lease.Pool) error { *stored = pool; return nil })
	env.Must(s.ledgerPool.t, err)
}

func (m *poolModel) definePool(image string, size int) {
	m.addTrace("the pool is defined as %d of %s", size, image)
	m.size = size
	m.savePool(m.ledgers[0], newPool(image, size))
}

func newClaim(name lease.Name) engine.Request {
	return engine.Request{Intent: lease.Intent{Name: name, Pool: poolName}, WaitForReady: true}
}

func maintainPool(ctx context.Context, p *process) error {
	return p.MaintainPool(ctx, lease.Pool{Name: poolName}, engine.PoolOptions{CheckMachines: true, Serial: true})
}

func (m *poolModel) claimMachine(ctx context.Context, p *process, name lease.Name) error {
	claimed, err := p.Acquire(ctx, newClaim(name))
	if target := m.platform.findByLease(claimed.Lease); err == nil && target != nil {
		earlier, isClaimed := m.claimedNames[target]
		m.requireInvariant(claimed.Name == name && (!isClaimed || earlier == name), claimedOnce, "%s received the machine of %s%s", name, earlier, claimed.Name)
		m.claimedNames[target] = name
	}
	return err
}

func (m *poolModel) startRun(verb string, name lease.Name, outcomes ...outcome) *actor {
	p := m.startProcess(m.ledgers[0])
	p.outcomes = outcomes
	m.launchCount++
	a := spawnActor(p, fmt.Sprintf("%s %s#%d", verb, name, m.launchCount), func(ctx context.Context) error {
		switch verb {
		case "claim":
			return m.claimMachine(ctx, p, name)
		case "release":
			m.released[name] = true
			return m.releaseName(ctx, p, name)
		}
		return maintainPool(ctx, p)
	})
	m.actors = append(m.actors, a)
	return a
}

// auditPool runs after each step, so the pool's size is the one at the step's commits.
func (m *poolModel) auditPool() {
	for target, name := range m.claimedNames {
		m.requireInvariant(!target.deleted && target.setUpStepCount == 2 || m.released[name], claimedIsRetained, "the machine of %s was deleted", name)
	}
	latest := map[lease.ID]lease.Lease{}
	for index, l := range m.ledgers[0].committed {
		previous := latest[l.ID]
		if latest[l.ID] = l; index < m.auditedCount {
			continue
		}
		m.requireInvariant(previous.Name == "" || !previous.Phase.IsOpen() || previous.Name == l.Name, claimedOnce, "the lease of %s passed to %q", previous.Name, l.Name)
		unclaimedCount := 0
		for _, other := range latest {
			if other.Phase.IsOpen() && other.Name == "" && other.Pool != "" {
				unclaimedCount++
			}
		}
		m.requireInvariant(previous.Phase.IsOpen() || !l.IsIdle() || unclaimedCount <= m.size, withinSize, "%d unclaimed leases for a size of %d", unclaimedCount, m.size)
	}
	m.auditedCount = len(m.ledgers[0].committed)
}

// TestModelOfPools has the assumptions of TestModel.
func TestModelOfPools(t *testing.T) {
	t.Parallel()
	t.Run("random scripts", func(t *testing.T) {
		t.Parallel()
		ledgers := newLedgerPool(t)
		rapid.Check(t, func(t *rapid.T) {
			m := newPoolModel(ledgers, rapid.Bool().Draw(t, "numbered"))
			m.runScript(rapid.SliceOfN(stepGenerator, 8, 30).Draw(t, "script"))
			if m.finishRuns(); m.violation != nil {
				t.Log("\n" + strings.Join(m.trace, "\n"))
				t.Fatal(m.violation)
			}
		})
	})
	t.Run("every race", func(t *testing.T) {
		t.Parallel()
		ledgers := newLedgerPool(t)
		for raceIndex := choiceBits(0); ; raceIndex++ {
			choices := raceIndex
			m := newPoolModel(ledgers, numbered)
			m.runRace(&choices)
			if m.finishRuns(); m.violation != nil {
				t.Fatalf("race %d: %v\n%s", raceIndex, m.violation, strings.Join(m.trace, "\n"))
			}
			if choices > 0 {
				t.Logf("%d races", raceIndex)
				return
			}
		}
	})
}

func (m *poolModel) runScript(script []choiceBits) {
	launchActor := func(choices *choiceBits) {
		verb := selectOption(choices, "refill", "refill", "refill", "claim", "claim", "claim", "release")
		advanceActor(m.startRun(verb, selectOption(choices, quotaNames...), selectOption(choices, outcome{}, outcome{}, selectOption(choices, outcomes...))), choices)
	}
	scheduleActor := func(choices *choiceBits) {
		if len(m.actors) > 0 {
			advanceActor(selectOption(choices, m.actors...), choices)
		}
	}
	redefinePool := func(choices *choiceBits) {
		m.definePool(selectOption(choices, "a", "b"), selectOption(choices, 2, 1, 0))
	}
	m.startRun("refill", "").run(selectOption(&script[0], 100, 40, 12))
	m.auditPool()
	for _, choices := range script {
		m.actors = slices.DeleteFunc(m.actors, func(a *actor) bool { return a.nextCall == "" })
		selectOption(&choices, scheduleActor, scheduleActor, scheduleActor, scheduleActor, launchActor, launchActor, launchActor, redefinePool, m.injectFault)(&choices)
		if m.auditPool(); m.violation != nil {
			return
		}
	}
}

// runRace stalls a run before each of its writes in turn, while a concurrent run advances to each of its own.
func (m *poolModel) runRace(choices *choiceBits) {
	m.definePool("a", 1)
	pair := selectOption(choices, [2]string{"claim", "claim"}, [2]string{"claim", "redefine"}, [2]string{"redefine", "claim"},
		[2]string{"refill", "refill"}, [2]string{"refill", "claim"})
	if pair[0] != "refill" {
		m.startRun("refill", "").run(100)
	}
	run := func(verb string, name lease.Name, writeCount int) *actor {
		if m.auditPool(); verb == "redefine" {
			m.definePool("b", 1)
		}
		a := m.startRun(verb, name)
		for range writeCount {
			a.runTo(30, isWriteCall)
		}
		return a
	}
	stalled := run(pair[0], "a", selectOption(choices, 1, 2, 3, 4, 5))
	concurrentRun := run(pair[1], "b", selectOption(choices, 1, 2, 3, 12))
	stalled.run(120)
	concurrentRun.run(120)
}

// finishRuns kills every run. Refills must then reach the pool's size, and a claim must succeed.
func (m *poolModel) finishRuns() {
	for _, a := range slices.Backward(m.actors) {
		a.run(20)
		a.kill()
	}
	if m.auditPool(); m.violation != nil {
		return
	}
	m.definePool("b", 2)
	for range 3 { // a lost create is a failure, after which one create is tried first
		m.advanceClock(11 * time.Minute)
		_ = m.runWithoutFaults(m.ledgers[0], "a reap", func(ctx context.Context, p *process) error { return reapLedger(ctx, p, object{}) })
		_ = m.runWithoutFaults(m.ledgers[0], "a refill", maintainPool)
	}
	unclaimed, err := m.ledgers[0].ListUnclaimed(context.Background(), lease.DefaultProject, poolName)
	plan := reconcile.PlanPool(newPool("b", 2), unclaimed, m.now)
	m.requireInvariant(err == nil && len(plan.Warm) == 2 && len(unclaimed) == 2, rerunConverges, "%d of %d unclaimed leases are warm", len(plan.Warm), len(unclaimed))
	err = m.runWithoutFaults(m.ledgers[0], "the last claim", func(ctx context.Context, p *process) error { return m.claimMachine(ctx, p, "last") })
	m.requireInvariant(err == nil, rerunConverges, "the last claim: %v", err)
	m.auditPool()
}
