package engine_test

import (
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func assertReleaseSkipped(f *fixture, h lease.Holder) {
	f.t.Helper()
	if err := f.releaseLease(h); !errors.Is(err, lease.ErrSuperseded) {
		f.t.Errorf("release by a superseded holder = %v", err)
	}
	f.assertMachineCount(1)
}

func assertReleased(f *fixture, h lease.Holder) {
	f.t.Helper()
	env.Must(f.t, f.releaseLease(h))
	f.assertMachineCount(0)
}

func TestRelease_RequiresCurrentHolder(t *testing.T) {
	for name, run := range map[string]func(f *fixture, first engine.Result){
		"adoption supersedes": func(f *fixture, first engine.Result) {
			next := f.acquireLease()
			assertReleaseSkipped(f, first.Holder)
			assertReleased(f, next.Holder)
		},
		"resuming retains the holder": func(f *fixture, first engine.Result) {
			f.req.Holder = first.Holder
			assertEqual(f.t, "holder", f.acquireLease().Holder, first.Holder)
			assertReleased(f, first.Holder)
		},
		"resuming does not reclaim the lease": func(f *fixture, first engine.Result) {
			f.acquireLease()
			f.req.Holder = first.Holder
			assertReleaseSkipped(f, f.acquireLease().Holder)
		},
		"a refused adoption supersedes no holder": func(f *fixture, first engine.Result) {
			f.req.Slug = "other"
			_, err := f.newProcess().Acquire(f.ctx, f.req)
			requireErrorContains(f.t, err, "intent_changed")
			assertReleased(f, first.Holder)
		},
		"an adoption just before the commit blocks the release": func(f *fixture, first engine.Result) {
			p := f.newProcess()
			p.injectAtCall("Commit", 1, func() error { f.acquireLease(); return nil })
			_, err := p.Release(f.ctx, id, reconcile.Release{Holder: first.Holder})
			requireErrorContains(f.t, err, lease.ErrSuperseded.Error())
			f.assertMachineCount(1)
		},
		"an operator releases any holder's lease": func(f *fixture, _ engine.Result) {
			f.acquireLease()
			assertReleased(f, "")
		},
		"a later foreign holder supersedes, although its clock is behind": func(f *fixture, first engine.Result) {
			other := f.withEmptyLedger()
			env.Must(f.t, other.mergeResult(first))
			f.now = f.now.Add(-time.Hour)
			next := other.acquireLease()
			env.Must(f.t, f.mergeResult(next))
			assertReleaseSkipped(f, first.Holder)
			assertReleased(f, next.Holder)
		},
		"an earlier foreign holder is superseded": func(f *fixture, first engine.Result) {
			next, other := f.acquireLease(), f.withEmptyLedger()
			env.Must(f.t, other.mergeResult(next))
			env.Must(f.t, other.mergeResult(first))
			assertReleaseSkipped(other, first.Holder)
			assertReleased(other, next.Holder)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, named)
			run(f, f.acquireLease())
		})
	}
}

func TestMerge(t *testing.T) {
	for name, run := range map[string]func(f, other *fixture){
		"rebuilds a missing record": func(f, other *fixture) {
			result := f.acquireLease()
			env.Must(f.t, other.mergeResult(result))
			assertEqual(f.t, "record", other.getRecord(), roundTripState(result))
			assertReleased(other, result.Holder)
		},
		"rebuilds a tombstone": func(f, other *fixture) {
			env.Must(f.t, f.releaseLease(f.acquireLease().Holder))
			env.Must(f.t, other.mergeResult(f.inspectLease()))
			_, err := other.newProcess().Acquire(f.ctx, f.req)
			requireErrorContains(f.t, err, "(retired)")
		},
		"writes nothing if the ledger is up to date": func(f, _ *fixture) {
			earlierAttempt := f.createPendingLease(outcome{})
			result := f.acquireLease()
			commitCount := len(f.testLedger.committed)
			env.Must(f.t, errors.Join(f.mergeResult(result), f.mergeResult(earlierAttempt)))
			assertEqual(f.t, "commits", len(f.testLedger.committed), commitCount)
		},
		"a merged record sends no create": func(f, other *fixture) {
			result := f.createPendingLease(lost)
			env.Must(f.t, other.mergeResult(result))
			f.req.Holder = result.Holder
			_, err := other.newProcess().Acquire(f.ctx, f.req)
			requireErrorContains(f.t, err, "lease_uncertain")
			assertEqual(f.t, "requests", len(f.platform.requests), 1)
		},
		"updates the same attempt": func(f, other *fixture) {
			env.Must(f.t, other.mergeResult(f.createPendingLease(outcome{})))
			result := f.acquireLease()
			env.Must(f.t, other.mergeResult(result))
			assertEqual(f.t, "phase", other.getRecord().Phase, lease.Acquired)
			assertEqual(f.t, "identity", other.getRecord().Identity, result.Identity)
		},
		"never undoes a tombstone": func(f, _ *fixture) {
			result := f.acquireLease()
			env.Must(f.t, errors.Join(f.releaseLease(""), f.mergeResult(result)))
			assertEqual(f.t, "phase", f.getRecord().Phase, lease.Released)
		},
		"replaces an attempt that created nothing": func(f, other *fixture) {
			f.platform.addMachine("100", nil) // so that the two attempts have different addresses
			result := f.acquireLease()
			f.getFirstMachine().deleted, f.platform.machines[1].deleted = true, true
			other.createPendingLease(lost)
			f.platform.machines[1].deleted = false
			f.advanceClock(settleTime)
			env.Must(f.t, other.mergeResult(result))
			assertReleased(other, result.Holder)
		},
		"ignores an earlier attempt of this ledger": func(f, _ *fixture) {
			earlierAttempt := f.createPendingLease(failedTask)
			f.req.Holder = earlierAttempt.Holder
			result := f.acquireLease()
			env.Must(f.t, f.mergeResult(earlierAttempt))
			assertEqual(f.t, "nonce", f.getRecord().Nonce, result.Nonce)
		},
		"follows its holder to a later attempt on another ledger": func(f, other *fixture) {
			earlierAttempt := f.createPendingLease(failedTask)
			f.advanceClock(settleTime)
			f.inspectLease()
			env.Must(f.t, other.mergeResult(earlierAttempt))
			f.req.Holder = earlierAttempt.Holder
			result := f.acquireLease()
			env.Must(f.t, other.mergeResult(result))
			assertReleased(other, result.Holder)
		},
		"a rejected record does not mask its holder's later machine": func(f, other *fixture) {
			earlierAttempt := f.createPendingLease(failedTask)
			f.advanceClock(settleTime)
			f.inspectLease()
			other.req.Holder = earlierAttempt.Holder
			result := other.acquireLease()
			env.Must(f.t, f.mergeResult(result))
			assertReleased(f, result.Holder)
		},
		"does not write a tombstone for a machine that arrived after state ended the lease": func(f, other *fixture) {
			result := f.createPendingLease(delayedOutcome)
			env.Must(f.t, errors.Join(other.mergeResult(result), other.releaseLease(result.Holder)))
			f.advanceClock(delayedOutcome.delay)
			adopter := f.acquireLease()
			env.Must(f.t, f.mergeResult(other.inspectLease()))
			assertReleased(f, adopter.Holder)
		},
		"refuses an ID that this ledger assigned to another machine": func(f, other *fixture) {
			result := f.acquireLease()
			f.getFirstMachine().deleted = true
			foreign := other.acquireLease()
			requireErrorContains(f.t, other.mergeResult(result), "(identity_mismatch)", "assigned the ID to another")
			assertEqual(f.t, "nonce", other.getRecord().Nonce, foreign.Nonce)
		},
		"reuses the address of a lease that ended elsewhere": func(f, other *fixture) {
			other.req.ID = secondID
			other.acquireLease()
			f.getFirstMachine().deleted = true
			env.Must(f.t, other.mergeResult(f.acquireLease()))
			assertEqual(f.t, "the earlier lease's reason", other.testLedger.getLatest(secondID).Reason, lease.Vanished)
		},
		"refuses an address that an open lease has": func(f, other *fixture) {
			other.req.ID = secondID
			other.acquireLease()
			f.getFirstMachine().deleted = true
			owned := f.acquireLease()
			f.platform.machines[1].deleted, f.getFirstMachine().deleted = true, false
			requireErrorContains(f.t, other.mergeResult(owned), "another open lease has the address", string(secondID))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			run(f, f.withEmptyLedger())
		})
	}
}
