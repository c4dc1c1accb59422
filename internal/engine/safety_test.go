package engine_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestMerge_RetainsOpenAttempt(t *testing.T) {
	for name, tc := range map[string]struct {
		outcome  outcome
		wait     time.Duration
		setUp    func(*fixture)
		replaced bool
	}{
		"a clone that is running":           {outcome: outcome{taskTime: time.Hour}, wait: 2 * settleTime},
		"a machine that was never bound":    {outcome: outcome{}, wait: 2 * settleTime},
		"a create that may be in flight":    {outcome: outcome{delay: settleTime / 2}},
		"a lost create with no proof":       {outcome: lost, wait: 2 * settleTime, setUp: func(f *fixture) { f.platform.unprovable = true }},
		"a lost create in another scope":    {outcome: lost, wait: 2 * settleTime, setUp: func(f *fixture) { f.platform.scope = "new" }},
		"a lost create that is proved lost": {outcome: lost, wait: 2 * settleTime, replaced: true},
		"a task that failed":                {outcome: failedTask, wait: failedTask.taskTime, replaced: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			env.Must(t, f.releaseLease(f.acquireLease().Holder))
			tombstone, other := f.inspectLease(), f.withEmptyLedger()
			open := other.createPendingLease(tc.outcome)
			if f.advanceClock(tc.wait); tc.setUp != nil {
				tc.setUp(f)
			}
			err := other.mergeResult(tombstone)
			if tc.replaced {
				env.Must(t, err)
				assertEqual(t, "nonce", other.getRecord().Nonce, tombstone.Nonce)
				return
			}
			requireErrorContains(t, err, "lease_id_conflict (identity_mismatch)")
			assertEqual(t, "nonce", other.getRecord().Nonce, open.Nonce)

			f.platform.unprovable, f.platform.scope = false, "main"
			f.advanceClock(time.Hour)
			assertReleased(other, open.Holder)
		})
	}
}

// withMachineHidden causes the platform to report the machine as absent while callback runs.
func (f *fixture) withMachineHidden(callback func()) {
	f.getFirstMachine().deleted = true
	callback()
	f.getFirstMachine().deleted = false
}

func TestReap_HandlesIncorrectTombstone(t *testing.T) {
	createVanishedLease := func(f *fixture) { f.acquireLease(); f.withMachineHidden(func() { f.inspectLease() }) }
	for name, tc := range map[string]struct {
		setUp  func(*fixture)
		result engine.ReapResult
		// countAfterReap and countAfterRelease count the remaining machines.
		countAfterReap, countAfterRelease int
	}{
		"vanished":          {createVanishedLease, engine.ReapRetained, 1, 0},
		"past its deadline": {func(f *fixture) { createVanishedLease(f); f.advanceClock(2 * time.Hour) }, engine.ReapRemoved, 0, 0},
		"destroyed": {func(f *fixture) {
			f.acquireLease()
			p := f.newProcess()
			p.failAt("Delete")
			_, err := p.Release(f.ctx, id, reconcile.Release{})
			requireErrorContains(f.t, err, "lease_not_released")
			f.withMachineHidden(func() { env.Must(f.t, f.releaseLease("")) })
		}, engine.ReapRemoved, 0, 0},
		"forgotten": {func(f *fixture) {
			f.acquireLease()
			f.withMachineHidden(func() { _, _, err := f.newProcessWithRole(repairing).Forget(f.ctx, id); env.Must(f.t, err) })
		}, engine.ReapRetained, 1, 0},
		"restored since": {func(f *fixture) {
			createVanishedLease(f)
			f.platform.restoreMachine(f.getFirstMachine())
			f.advanceClock(2 * time.Hour)
		}, engine.ReapRetained, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.req.TTL = time.Hour
			tc.setUp(f)
			assertEqual(t, "phase", f.getRecord().Phase, lease.Released)
			assertEqual(t, "results", f.reapLeases(f.newProcess(), nil), []engine.ReapResult{tc.result})
			f.assertMachineCount(tc.countAfterReap)
			env.Must(t, f.releaseLease(""))
			f.assertMachineCount(tc.countAfterRelease)
			_, err := f.newProcess().Acquire(f.ctx, f.req)
			requireErrorContains(t, err, "(retired)")
		})
	}
}

func TestRelease_DeletesOrphan(t *testing.T) {
	f := newFixture(t, named)
	createOrphan(f)
	f.getFirstMachine().address = "renamed"
	assertReleased(f, "")
}

func TestRelease_OfTombstoneSucceedsWithoutBackend(t *testing.T) {
	f := newFixture(t, named)
	env.Must(t, f.releaseLease(f.acquireLease().Holder))
	p := f.newProcess()
	p.Backends = func(lease.Kind) (engine.Backend, error) { return nil, engine.ErrNotConfigured }
	result, err := p.Release(f.ctx, id, reconcile.Release{})
	env.Must(t, err)
	assertEqual(t, "warnings", len(result.Warnings), 1)
}

func TestScopeDetails_ApplyOnlyToMissingMachine(t *testing.T) {
	originalDetails, changedDetails := lease.ScopeDetails{"driver": "a"}, lease.ScopeDetails{"driver": "b"}
	for name, run := range map[string]func(*fixture, engine.Result){
		"a missing machine is not treated as deleted if the details differ": func(f *fixture, result engine.Result) {
			f.getFirstMachine().deleted = true
			assertEqual(f.t, "status", f.inspectLease().Status, lease.StatusConflict)
			requireErrorContains(f.t, f.releaseLease(result.Holder), "(scope_changed)")
			assertEqual(f.t, "phase", f.getRecord().Phase, lease.Acquired)
		},
		"an existing machine can be released": func(f *fixture, result engine.Result) {
			assertEqual(f.t, "status", f.inspectLease().Status, lease.StatusAcquired)
			assertReleased(f, result.Holder)
			assertEqual(f.t, "phase", f.getRecord().Phase, lease.Released)
		},
		"rebind accepts the new details": func(f *fixture, _ engine.Result) {
			_, _, err := f.newProcessWithRole(repairing).Rebind(f.ctx, id)
			env.Must(f.t, err)
			assertEqual(f.t, "details", f.getRecord().ScopeDetails, changedDetails)
		},
		"import records the details": func(f *fixture, _ engine.Result) {
			result, err := f.withEmptyLedger().newProcessWithRole(inspecting).Import(f.ctx, id, []lease.Site{{Kind: kind}})
			env.Must(f.t, err)
			assertEqual(f.t, "details", result.ScopeDetails, changedDetails)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, named)
			f.platform.details = originalDetails
			result := f.acquireLease()
			f.platform.details = changedDetails
			run(f, result)
		})
	}
	t.Run("a lease without details skips the comparison", func(t *testing.T) {
		f := newFixture(t, named)
		f.acquireLease()
		f.platform.details, f.getFirstMachine().deleted = changedDetails, true
		assertEqual(t, "reason", f.inspectLease().Reason, lease.Vanished)
	})
}

func TestRelease_ReportsLeftoversAsUnverified(t *testing.T) {
	f := newFixture(t, numbered)
	f.acquireLease()
	f.platform.leftovers = []string{"nfs:100/disk-0"}
	result, err := f.newProcess().Release(f.ctx, id, reconcile.Release{})
	env.Must(t, err)
	assertEqual(t, "leftovers", f.getRecord().Leftovers, f.platform.leftovers)
	assertEqual(t, "verified", f.getRecord().IsCleanupVerified(), false)
	requireErrorContains(t, errors.New(diagnostic.AppendWarnings("", result.Warnings)), "nfs:100/disk-0")
}

func TestAcquire_SendsOnlyAfterAcknowledgedCommit(t *testing.T) {
	f := newFixture(t, named)
	p := f.newProcess()
	var calls []string
	p.beforeCall = func(call string) error {
		if call != "Commit" && call != "Send" {
			return nil
		}
		if calls = append(calls, call); len(calls) == 1 {
			return errNoResponse
		}
		return nil
	}
	_, err := p.Acquire(f.ctx, f.req)
	env.Must(t, err)
	assertEqual(t, "commits before the create", slices.Index(calls, "Send"), 2)
	assertEqual(t, "requests", len(f.platform.requests), 1)
}

func TestAcquire_FollowsIfExistsForFixedLease(t *testing.T) {
	for name, tc := range map[string]struct {
		policy            reconcile.IfExists
		finished, tainted bool
		err               string
		adopted           bool
	}{
		"adopt supersedes the holder":             {policy: reconcile.IfExistsAdopt, finished: true, adopted: true},
		"the default is adopt":                    {finished: true, adopted: true},
		"fail refuses":                            {policy: reconcile.IfExistsFail, finished: true, err: "(id_in_use)"},
		"fail resumes an unfinished lease":        {policy: reconcile.IfExistsFail, adopted: true},
		"fail resumes the caller's tainted lease": {policy: reconcile.IfExistsFail, finished: true, tainted: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			var first engine.Result
			if tc.finished {
				first = f.acquireLease()
			} else {
				first = f.createPendingLease(outcome{})
			}
			assertEqual(t, "the first run adopted", first.Adopted, false)
			if f.req.IfExists = tc.policy; tc.tainted {
				f.req.Replaces = first.Holder
			}
			result, err := f.newProcess().Acquire(f.ctx, f.req)
			assertEqual(t, "adopted", result.Adopted, tc.adopted)
			if tc.err == "" {
				env.Must(t, err)
				assertReleaseSkipped(f, first.Holder)
				return
			}
			requireErrorContains(t, err, tc.err)
			assertEqual(t, "phase returned to the caller", result.Phase, "")
			assertReleased(f, first.Holder)
		})
	}
}

func TestInterrupt_ReturnsInterruptedCode(t *testing.T) {
	for _, call := range []string{"Get", "Observe"} {
		t.Run(call, func(t *testing.T) {
			f := newFixture(t, named)
			f.acquireLease()
			for _, run := range []func(context.Context, *process) error{
				func(ctx context.Context, p *process) error { _, err := p.Inspect(ctx, id); return err },
				func(ctx context.Context, p *process) error { _, err := p.Acquire(ctx, f.req); return err },
			} {
				ctx, interrupt := context.WithCancel(f.ctx)
				p := f.newProcess()
				p.injectAtCall(call, 1, func() error { interrupt(); return errors.New("the connection was closed") })
				requireErrorContains(t, run(ctx, p), "interrupted: "+string(id))
				interrupt()
			}
		})
	}
}

func TestRelease_ReportsWhetherMachineChanged(t *testing.T) {
	for callNumber, changed := range map[int]bool{1: false, 3: true} {
		t.Run("", func(t *testing.T) {
			f := newFixture(t, numbered)
			f.acquireLease()
			p := f.newProcess()
			p.injectAtCall("Observe", callNumber, func() error { f.platform.restoreMachine(f.getFirstMachine()); return nil })
			_, err := p.Release(f.ctx, id, reconcile.Release{})
			failure, _ := errors.AsType[*diagnostic.Error](err)
			assertEqual(t, "reason", failure.Reason, diagnostic.IdentityMismatch)
			assertEqual(t, "writes", f.getFirstMachine().writeCount > 2, changed)
			assertEqual(t, "changed", failure.Changed, changed)
		})
	}
}
