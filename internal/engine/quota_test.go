package engine_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// spawnAcquire starts the acquisition of a name, whose error is stored when it ends.
func (f *fixture) spawnAcquire(name lease.Name, image string, outcomes ...outcome) (*actor, *error) {
	p, request, err := f.newProcess(outcomes...), newPreviewRequest(image, reconcile.IfExistsReplace), errors.New("the acquisition has not returned")
	request.Name, request.TTL = name, 0
	a := spawnActor(p, string(name), func(ctx context.Context) error { _, err = p.Acquire(ctx, request); return err })
	f.t.Cleanup(a.kill)
	return a, &err
}

func (f *fixture) lookupName(name lease.Name) engine.Result {
	result, err := f.newProcess().LookupName(f.ctx, name)
	env.Must(f.t, err)
	return result
}

func (f *fixture) releaseName(name lease.Name) {
	_, err := f.newProcess().Release(f.ctx, f.lookupName(name).ID, reconcile.Release{})
	env.Must(f.t, err)
}

func (f *fixture) acquireName(name lease.Name) {
	a, err := f.spawnAcquire(name, "a")
	a.run(100)
	env.Must(f.t, *err)
}

func TestQuota_TimeoutRetiresNoID(t *testing.T) {
	f := newFixture(t, named)
	f.setPolicy(f.testLedger, lease.Policy{MaxLeases: new(1)})
	f.acquireName("first")

	ctx, cancel := context.WithCancelCause(f.ctx)
	p := f.newProcess()
	p.injectAtCall("Sleep", 3, func() error { cancel(context.DeadlineExceeded); return nil })
	_, err := p.Acquire(ctx, f.req)
	assertEqual(t, "has the code quota_exceeded", diagnostic.HasCode(err, diagnostic.CodeQuota), true)
	assertEqual(t, "phase", f.getRecord().Phase, lease.Unrecorded)
	assertEqual(t, "create requests", len(f.platform.requests), 1)

	f.releaseName("first")
	f.acquireName("second") // the run that timed out is no longer queued
	f.releaseName("second")
	f.acquireLease()
}

func TestQuota_ServesWaitersInOrder(t *testing.T) {
	f := newFixture(t, named)
	f.setPolicy(f.testLedger, lease.Policy{MaxLeases: new(1)})
	f.acquireName("first")
	earlier, earlierErr := f.spawnAcquire("z-earlier", "a")
	earlier.runTo(20, matchCall("Sleep"))
	later, _ := f.spawnAcquire("a-later", "a")
	later.runTo(20, matchCall("Sleep"))

	f.releaseName("first")
	later.run(30)
	f.assertMachineCount(0)
	earlier.run(60)
	env.Must(t, *earlierErr)
	f.assertMachineCount(1)
}

func TestQuota_KilledWaiterIsDequeued(t *testing.T) {
	f := newFixture(t, named)
	f.setPolicy(f.testLedger, lease.Policy{MaxLeases: new(1)})
	f.acquireName("first")
	killed, _ := f.spawnAcquire("killed", "a")
	killed.runTo(20, matchCall("Sleep"))
	killed.kill()
	f.releaseName("first")
	f.advanceClock(time.Minute)
	f.acquireName("second")
}

func TestQuota_ReplacementRetainsSlot(t *testing.T) {
	for name, limit := range map[string]int{"at the limit": 1, "over a lowered limit": 0} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.acquireName("replaced")
			f.setPolicy(f.testLedger, lease.Policy{MaxLeases: &limit})

			// Another run tries to create between any two calls of the replacement, whose first create is rejected.
			replacement, err := f.spawnAcquire("replaced", "b", outcome{createFailure: &lease.CreateFailure{Err: errors.New("locked"), Retryable: true}})
			for stepCount := 0; stepCount < 200 && replacement.nextCall != "" && f.lookupName("waiter").Phase == lease.Unrecorded; stepCount++ {
				concurrentRun, _ := f.spawnAcquire("waiter", "a")
				concurrentRun.runTo(20, matchCall("Sleep"))
				concurrentRun.kill()
				replacement.step(nil)
			}
			env.Must(t, *err)
			assertEqual(t, "the waiter's phase", f.lookupName("waiter").Phase, lease.Unrecorded)
			f.assertMachineCount(1)
		})
	}
}

func TestQuota_ExemptsMergeAndImport(t *testing.T) {
	f := newFixture(t, named)
	acquired := f.acquireLease()
	merging, importing := f.withEmptyLedger(), f.withEmptyLedger()
	f.setPolicy(merging.testLedger, lease.Policy{MaxLeases: new(0)})
	f.setPolicy(importing.testLedger, lease.Policy{MaxLeases: new(0)})
	env.Must(t, merging.mergeResult(acquired))
	_, err := importing.newProcessWithRole(inspecting).Import(f.ctx, id, []lease.Site{{Kind: kind}})
	env.Must(t, err)
	assertEqual(t, "phases", []lease.Phase{merging.getRecord().Phase, importing.getRecord().Phase}, []lease.Phase{lease.Acquired, lease.Acquired})
}

func TestPolicy_DefaultTTLIsExcludedFromFingerprint(t *testing.T) {
	f := newFixture(t, named)
	f.setPolicy(f.testLedger, lease.Policy{DefaultTTL: time.Hour})
	acquired := f.acquireLease()
	assertEqual(t, "deadline", f.getFirstMachine().deadline, acquired.SubmittedAt.Add(time.Hour))
	assertEqual(t, "fingerprint", acquired.Fingerprint, f.req.Fields().Fingerprint())
	f.setPolicy(f.testLedger, lease.Policy{MaxTTL: time.Minute})
	assertEqual(t, "deadline after an adoption", f.acquireLease().Deadline, acquired.Deadline)
}

func TestPolicy_MaxTTLLimitsCreatesAndRenewals(t *testing.T) {
	f := newFixture(t, numbered)
	f.acquireName("unlimited")
	f.setPolicy(f.testLedger, lease.Policy{MaxTTL: time.Minute})
	assertInvalid := func(_ engine.Result, err error) {
		t.Helper()
		assertEqual(t, "has the code invalid_configuration", diagnostic.HasCode(err, diagnostic.CodeInvalid), true)
	}
	assertInvalid(f.newProcess().Acquire(f.ctx, f.req))
	replacement := newPreviewRequest("b", reconcile.IfExistsReplace)
	replacement.Name, replacement.TTL = "unlimited", time.Hour
	assertInvalid(f.newProcess().Acquire(f.ctx, replacement))
	assertEqual(t, "create requests", len(f.platform.requests), 1)
	f.acquireName("unlimited")
	assertEqual(t, "deadline of a lease that predates the policy", f.lookupName("unlimited").Deadline, time.Time{})

	id := f.lookupName("unlimited").ID
	assertInvalid(f.newProcess().Update(f.ctx, id, reconcile.Update{Renew: true, TTL: time.Hour}))
	_, err := f.newProcess().Update(f.ctx, id, reconcile.Update{Renew: true, TTL: time.Second})
	env.Must(t, err)
	assertInvalid(f.newProcess().Update(f.ctx, id, reconcile.Update{Renew: true}))
	inUse, err := f.newProcess().Update(f.ctx, id, reconcile.Update{Renew: true, KeepAlive: true, TTL: time.Hour})
	env.Must(t, err)
	assertEqual(t, "time until the deadline of a lease in use", inUse.Deadline.Sub(f.now).Truncate(time.Second*2), time.Minute)
	f.assertMachineCount(1)
}

func TestQuota_WaiterRetainsSlotThroughSlowPreflight(t *testing.T) {
	f := newFixture(t, numbered)
	f.setPolicy(f.testLedger, lease.Policy{MaxLeases: new(1)})
	f.acquireName("first")
	waiter, err := f.spawnAcquire("waiter", "a")
	waiter.runTo(20, matchCall("Sleep"))
	f.releaseName("first")
	waiter.runTo(20, matchCall("Prepare"))
	f.advanceClock(5 * time.Minute)
	f.fillPool(1)
	waiter.run(60)
	env.Must(t, *err)
}

func TestReserveSlot_InOtherProjectNeedsFreeSlot(t *testing.T) {
	f := newFixture(t, numbered)
	f.setPolicy(f.testLedger, lease.Policy{MaxLeases: new(1)})
	replaced := lease.Lease{ID: id, Project: "other"}
	env.Must(t, f.newProcess().ReserveSlot(f.ctx, replaced, "a", time.Hour))
	err := f.newProcess().ReserveSlot(f.ctx, replaced, "b", time.Hour)
	assertEqual(t, "has the code quota_exceeded", diagnostic.HasCode(err, diagnostic.CodeQuota), true)
	f.acquireName("a")
}
