package engine_test

import (
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func (f *fixture) fillPool(size int) {
	f.t.Helper()
	f.savePool(f.testLedger, newPool("a", size))
	env.Must(f.t, maintainPool(f.ctx, f.newProcess()))
}

func (f *fixture) claimMachine(name lease.Name) engine.Result {
	f.t.Helper()
	claimed, err := f.newProcess().Acquire(f.ctx, newClaim(name))
	env.Must(f.t, err)
	return claimed
}

// withBackup returns the fixture with a copy of its ledger in its current state.
func (f *fixture) withBackup(size int) *fixture {
	backup := f.withEmptyLedger()
	f.savePool(backup.testLedger, newPool("a", size))
	leases, err := f.testLedger.List(f.ctx, engine.AllLeases)
	env.Must(f.t, err)
	for _, l := range leases {
		l.Revision = 0
		env.Must(f.t, backup.testLedger.Commit(f.ctx, engine.Change{Lease: l}))
		backup.testLedger.committed = append(backup.testLedger.committed, l)
	}
	return backup
}

func TestClaim_BindsLeaseInOneCommit(t *testing.T) {
	f := newFixture(t, numbered)
	f.setPolicy(f.testLedger, lease.Policy{DefaultTTL: time.Hour, MaxLeases: new(1)})
	f.fillPool(1)
	f.advanceClock(time.Minute)
	commitCount, writeCount := len(f.testLedger.committed), f.getFirstMachine().writeCount
	claimed := f.claimMachine("a")
	assertEqual(t, "commits", len(f.testLedger.committed)-commitCount, 1)
	assertEqual(t, "writes", f.getFirstMachine().writeCount-writeCount, 1)
	assertEqual(t, "deadline", claimed.Deadline, f.now.Add(time.Hour))
	assertEqual(t, "name on the machine", f.getFirstMachine().labels.ToLease().Name, "a")
	assertEqual(t, "create requests", len(f.platform.requests), 1)
}

func TestClaim_SkipsUnusableMachines(t *testing.T) {
	f := newFixture(t, numbered)
	f.fillPool(3)
	f.platform.machines[0].deleted, f.platform.machines[1].stopped = true, true
	f.platform.restoreMachine(f.platform.machines[2])
	claimed := f.claimMachine("a")
	assertEqual(t, "claimed machine", f.platform.findByLease(claimed.Lease) == f.platform.machines[4], true)
}

func TestClaim_RerunWritesClaimMark(t *testing.T) {
	f := newFixture(t, numbered)
	f.fillPool(2)
	p := f.newProcess()
	p.failAt("RecordClaim")
	if _, err := p.Acquire(f.ctx, newClaim("a")); err == nil {
		t.Fatal("the claim succeeded without its mark")
	}
	assertEqual(t, "name on the machine", f.platform.findByLease(f.claimMachine("a").Lease).labels.ToLease().Name, "a")
	assertEqual(t, "create requests", len(f.platform.requests), 2)
}

func TestClaim_RequiresPool(t *testing.T) {
	f := newFixture(t, numbered)
	_, err := f.newProcess().Acquire(f.ctx, newClaim("a"))
	assertEqual(t, "has the code pool_not_found", diagnostic.HasCode(err, diagnostic.CodePoolNotFound), true)
}

func TestPool_RestoredLedgerRetainsClaimedMachine(t *testing.T) {
	for name, run := range map[string]func(restored *fixture, claimed engine.Result){
		"another claim": func(restored *fixture, claimed engine.Result) {
			assertEqual(t, "received the claimed lease", restored.claimMachine("b").ID == claimed.ID, false)
		},
		"the same claim": func(restored *fixture, claimed engine.Result) {
			assertEqual(t, "lease", restored.claimMachine("a").ID, claimed.ID)
		},
		"a smaller pool": func(restored *fixture, _ engine.Result) { restored.fillPool(0) },
		"a merge": func(restored *fixture, claimed engine.Result) {
			state := roundTripState(claimed)
			state.Pool = poolName
			env.Must(t, restored.newProcessWithRole(merging).Merge(restored.ctx, state))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.fillPool(1)
			restored := f.withBackup(1)
			claimed := f.claimMachine("a")
			run(restored, claimed)
			assertEqual(t, "the name's lease", restored.lookupName("a").ID, claimed.ID)
			assertEqual(t, "the machine is running", !f.getFirstMachine().deleted && f.getFirstMachine().setUpStepCount == 2, true)
		})
	}
}

func TestPool_LostLedgerRetainsClaimedMachine(t *testing.T) {
	f := newFixture(t, numbered)
	f.fillPool(1)
	claimed, recovered := f.claimMachine("a"), f.withEmptyLedger()
	recovered.fillPool(1)
	_, err := recovered.newProcess().Acquire(f.ctx, newClaim("a"))
	assertEqual(t, "reason", diagnostic.GetConflictReason(err), diagnostic.UnrecordedMachine)
	imported, err := recovered.newProcessWithRole(inspecting).Import(f.ctx, claimed.ID, []lease.Site{{Kind: kind}})
	env.Must(t, err)
	assertEqual(t, "name", imported.Name, "a")
	recovered.fillPool(0)
	f.assertMachineCount(1)
	assertEqual(t, "the claimed machine is deleted", f.getFirstMachine().deleted, false)
}

func TestPool_ReplacesFailedAndOldMachines(t *testing.T) {
	f := newFixture(t, numbered)
	f.fillPool(3)
	f.platform.machines[0].deleted, f.platform.machines[1].stopped = true, true
	f.fillPool(3)
	assertEqual(t, "create requests", len(f.platform.requests), 5)
	f.advanceClock(2 * time.Hour)
	f.fillPool(3)
	assertEqual(t, "create requests", len(f.platform.requests), 8)
	f.assertMachineCount(3)
}

func TestPool_BacksOffAfterFailures(t *testing.T) {
	f := newFixture(t, numbered)
	f.savePool(f.testLedger, newPool("a", 3))
	rejected := outcome{createFailure: &lease.CreateFailure{Err: errors.New("no such image")}}
	for _, step := range []struct {
		delay        time.Duration
		requestCount int
	}{{0, 3}, {9 * time.Second, 3}, {time.Second, 4}, {19 * time.Second, 4}, {time.Second, 5}} {
		f.advanceClock(step.delay)
		_ = maintainPool(f.ctx, f.newProcess(rejected, rejected, rejected))
		assertEqual(t, "create requests", len(f.platform.requests), step.requestCount)
	}
	f.advanceClock(time.Minute)
	env.Must(t, errors.Join(maintainPool(f.ctx, f.newProcess()), maintainPool(f.ctx, f.newProcess())))
	f.assertMachineCount(3)
}

func TestPool_RefillYieldsLastSlotToWaiter(t *testing.T) {
	f := newFixture(t, numbered)
	f.setPolicy(f.testLedger, lease.Policy{MaxLeases: new(1)})
	f.acquireName("first")
	waiter, err := f.spawnAcquire("waiter", "a")
	waiter.runTo(20, matchCall("Sleep"))
	f.releaseName("first")
	f.fillPool(1)
	f.assertMachineCount(0)
	waiter.run(60)
	env.Must(t, *err)
}

func TestClaim_FollowsRejectedCreate(t *testing.T) {
	f := newFixture(t, numbered)
	f.fillPool(0)
	if _, err := f.newProcess(outcome{createFailure: &lease.CreateFailure{Err: errors.New("storage is full")}}).Acquire(f.ctx, newClaim("a")); err == nil {
		t.Fatal("the create was not rejected")
	}
	f.fillPool(1)
	f.claimMachine("a")
	f.assertMachineCount(1)
}

func TestPrecheck_RefusesPoolInOtherScope(t *testing.T) {
	f := newFixture(t, numbered)
	f.fillPool(0)
	f.platform.scope = "other"
	err := f.newProcess().Precheck(f.ctx, engine.PrecheckRequest{Intent: newClaim("a").Intent})
	assertEqual(t, "reason", diagnostic.GetConflictReason(err), diagnostic.ScopeChanged)
}
