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

func TestRelease(t *testing.T) {
	for name, tc := range map[string]struct {
		setUp          func(*fixture)
		reason         lease.ReleaseReason
		remainingCount int
		err            string
	}{
		"a machine":                  {func(f *fixture) { f.acquireLease() }, lease.Destroyed, 0, ""},
		"a vanished machine":         {func(f *fixture) { f.acquireLease(); f.getFirstMachine().deleted = true }, lease.Vanished, 0, ""},
		"a create in flight":         {func(f *fixture) { f.createPendingLease(outcome{delay: settleTime - time.Millisecond}) }, lease.Destroyed, 0, ""},
		"a lost create":              {func(f *fixture) { f.createPendingLease(lost) }, lease.NeverObserved, 0, ""},
		"an unprovable absence":      {func(f *fixture) { f.createPendingLease(lost); f.platform.unprovable = true }, lease.Destroyed, 0, "lease_uncertain"},
		"a restored machine":         {func(f *fixture) { f.acquireLease(); f.platform.restoreMachine(f.getFirstMachine()) }, "", 1, "(identity_mismatch)"},
		"a machine with a duplicate": {func(f *fixture) { f.acquireLease(); f.platform.addMachine("7", f.getFirstMachine().labels) }, "", 2, "also on"},
		"an unrecorded lease":        {func(*fixture) {}, "", 0, "lease_not_found"},
		"a create whose task fails":  {func(f *fixture) { f.createPendingLease(failedTask); f.advanceClock(settleTime) }, "", 0, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			tc.setUp(f)
			for range 2 {
				if err := f.releaseLease(f.getRecord().Holder); tc.err == "" {
					env.Must(t, err)
				} else {
					requireErrorContains(t, err, tc.err)
				}
			}
			assertEqual(t, "open", f.getRecord().Phase.IsOpen(), tc.err != "" && tc.err != "lease_not_found")
			assertEqual(t, "reason", f.getRecord().Reason, tc.reason)
			f.assertMachineCount(tc.remainingCount)
		})
	}
}

func TestRebind(t *testing.T) {
	for name, tc := range map[string]struct {
		event func(*fixture)
		err   string
	}{
		"unchanged identity and scope": {func(*fixture) {}, ""},
		"a new identity":               {func(f *fixture) { f.platform.restoreMachine(f.getFirstMachine()) }, ""},
		"a new scope":                  {func(f *fixture) { f.platform.scope = "new" }, ""},
		"no machine":                   {func(f *fixture) { f.getFirstMachine().deleted = true }, "no machine at 100"},
		"another nonce":                {func(f *fixture) { f.getFirstMachine().labels[lease.LabelNonce] = "x" }, "tf_nonce"},
		"a locked machine":             {func(f *fixture) { f.getFirstMachine().lock = "rollback" }, "not settled"},
		"a tombstone":                  {func(f *fixture) { env.Must(f.t, f.releaseLease("")) }, "(retired)"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			result := f.acquireLease()
			tc.event(f)
			previous := f.getRecord()
			if _, _, err := f.newProcessWithRole(repairing).Rebind(f.ctx, id); tc.err == "" {
				env.Must(t, err)
				assertReleased(f, result.Holder)
			} else {
				requireErrorContains(t, err, tc.err)
				assertEqual(t, "record", f.getRecord(), previous)
			}
		})
	}
}

// blockingClock is a clock whose delays exceed any timeout.
type blockingClock struct{ engine.Clock }

func (blockingClock) Sleep(ctx context.Context, _ time.Duration) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestForget_DoesNotSleepPastTimeout(t *testing.T) {
	f := newFixture(t, numbered)
	f.acquireLease()
	p := f.newProcessWithRole(repairing)
	p.Clock = blockingClock{p.Clock}
	p.beforeCall = func(call string) error {
		if call == "Observe" {
			return errNoResponse
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(f.ctx, 4*time.Second)
	defer cancel()
	_, _, err := p.Forget(ctx, id)
	env.Must(t, err)
	assertEqual(t, "reason", f.getRecord().Reason, lease.Forgotten)
}

func TestForget(t *testing.T) {
	for name, tc := range map[string]struct {
		event func(*fixture, *process)
		// expectedRemedy is the remedy that a refusal reports.
		expectedRemedy diagnostic.Remedy
	}{
		"a visible machine":            {func(*fixture, *process) {}, diagnostic.RemedyRelease},
		"a machine in a renamed scope": {func(f *fixture, _ *process) { f.platform.scope = "new"; f.platform.restoreMachine(f.getFirstMachine()) }, diagnostic.RemedyRebind},
		"a machine after a lost response": {func(_ *fixture, p *process) {
			faults := []error{errNoResponse}
			p.beforeCall = func(call string) (fault error) {
				if call == "Observe" && len(faults) > 0 {
					fault, faults = faults[0], nil
				}
				return fault
			}
		}, diagnostic.RemedyRelease},
		"a deleted machine":      {func(f *fixture, _ *process) { f.getFirstMachine().deleted = true }, ""},
		"a partial match":        {func(f *fixture, _ *process) { f.platform.restoreMachine(f.getFirstMachine()) }, ""},
		"another installation":   {func(_ *fixture, p *process) { p.targetPlatform = &platform{scope: "other"} }, ""},
		"an unreachable backend": {func(_ *fixture, p *process) { p.failAt("Observe") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.acquireLease()
			p := f.newProcessWithRole(repairing)
			tc.event(f, p)
			_, evidence, err := p.Forget(f.ctx, id)
			assertEqual(t, "remedy", getRemedy(err), tc.expectedRemedy)
			if tc.expectedRemedy != "" {
				requireErrorContains(t, err, "(still_visible)")
				assertEqual(t, "phase", f.getRecord().Phase, lease.Acquired)
				return
			}
			env.Must(t, err)
			assertEqual(t, "has evidence", evidence != "", true)
			_, err = f.newProcess().Acquire(f.ctx, f.req)
			requireErrorContains(t, err, "(retired)", "forgotten")
		})
	}
}

func (f *fixture) reapLeases(p *process, allow func(lease.ID, engine.ReapResult) bool) (results []engine.ReapResult) {
	f.t.Helper()
	p.role = reaping
	env.Must(f.t, p.Reap(f.ctx, engine.ReapOptions{
		Sites: []lease.Site{{Kind: kind}}, Timeout: time.Hour, Allow: allow,
		Report: func(o engine.Outcome) { results = append(results, o.Result) },
	}))
	return results
}

func createOverdueLease(f *fixture) { f.acquireLease(); f.advanceClock(2 * time.Hour) }

func createOrphan(f *fixture) {
	env.Must(f.t, f.releaseLease(f.createPendingLease(delayedOutcome).Holder))
	f.advanceClock(delayedOutcome.delay)
}

func TestReap(t *testing.T) {
	released, retained := engine.ReapReleased, engine.ReapRetained
	for name, tc := range map[string]struct {
		setUp          func(*fixture)
		expected       []engine.ReapResult
		remainingCount int
	}{
		"a lease that is not due": {func(f *fixture) { f.acquireLease() }, nil, 1},
		"an overdue lease":        {createOverdueLease, []engine.ReapResult{released}, 0},
		"an orphan":               {createOrphan, []engine.ReapResult{engine.ReapRemoved}, 0},
		"a stalled release": {func(f *fixture) {
			f.acquireLease()
			p := f.newProcess()
			p.failAt("Delete")
			_, err := p.Release(f.ctx, id, reconcile.Release{})
			requireErrorContains(f.t, err, "lease_not_released")
		}, []engine.ReapResult{released}, 0},
		"a machine with no record":  {func(f *fixture) { createOverdueLease(f.withEmptyLedger()) }, []engine.ReapResult{retained}, 1},
		"a machine of the CLI":      {func(f *fixture) { f.platform.addMachine("7", lease.Labels{lease.LabelLease: string(id)}) }, nil, 1},
		"an overdue lease's copy":   {func(f *fixture) { createOverdueLease(f); f.platform.addMachine("7", f.getFirstMachine().labels) }, []engine.ReapResult{released, retained}, 1},
		"an orphan's copy":          {func(f *fixture) { createOrphan(f); f.platform.addMachine("7", f.getFirstMachine().labels) }, []engine.ReapResult{engine.ReapRemoved, retained}, 1},
		"a restored, overdue lease": {func(f *fixture) { createOverdueLease(f); f.platform.restoreMachine(f.getFirstMachine()) }, []engine.ReapResult{engine.ReapFailed, retained}, 1},
		"a lease in another scope":  {func(f *fixture) { createOverdueLease(f); f.platform.scope = "new" }, []engine.ReapResult{engine.ReapSkipped, retained}, 1},
		"a forgotten lease": {func(f *fixture) {
			f.createPendingLease(delayedOutcome)
			_, _, err := f.newProcessWithRole(repairing).Forget(f.ctx, id)
			env.Must(f.t, err)
			f.advanceClock(2 * time.Hour)
		}, []engine.ReapResult{retained}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.req.TTL = time.Hour
			tc.setUp(f)
			assertEqual(t, "results", f.reapLeases(f.newProcess(), nil), tc.expected)
			f.assertMachineCount(tc.remainingCount)
		})
	}
}

func TestReap_SkipsAttemptNewerThanList(t *testing.T) {
	f := newFixture(t, numbered)
	f.req.TTL = time.Hour
	f.createPendingLease(failedTask)
	f.advanceClock(2 * time.Hour)
	results := f.reapLeases(f.newProcess(), func(lease.ID, engine.ReapResult) bool {
		f.inspectLease() // finds that the overdue attempt created nothing
		f.acquireLease()
		return true
	})
	assertEqual(t, "results", results, []engine.ReapResult{engine.ReapSkipped})
	f.assertMachineCount(1)
}

func TestReap_SkipsUnconfiguredBackend(t *testing.T) {
	f := newFixture(t, numbered)
	f.req.TTL = time.Hour
	createOverdueLease(f)
	p := f.newProcess()
	p.Backends = func(lease.Kind) (engine.Backend, error) { return nil, engine.ErrNotConfigured }
	assertEqual(t, "results", f.reapLeases(p, nil), []engine.ReapResult{engine.ReapSkipped})
	assertEqual(t, "phase", f.getRecord().Phase, lease.Acquired)
}

func TestDryRun_WritesNothing(t *testing.T) {
	createVanishedLease := func(f *fixture) { f.acquireLease(); f.getFirstMachine().deleted = true }
	newReapCheck := func(isDryRun bool, expected ...engine.ReapResult) func(*fixture, *process) error {
		return func(f *fixture, p *process) error {
			p.DryRun = isDryRun
			assertEqual(f.t, "results", f.reapLeases(p, func(lease.ID, engine.ReapResult) bool { return isDryRun }), expected)
			return nil
		}
	}
	for name, tc := range map[string]struct {
		setUp func(*fixture)
		run   func(*fixture, *process) error
	}{
		"reap":              {createOverdueLease, newReapCheck(true, engine.ReapReleased)},
		"reap of an orphan": {createOrphan, newReapCheck(true, engine.ReapRemoved)},
		"a refused reap":    {createOverdueLease, newReapCheck(false)},
		"a refused removal": {createOrphan, newReapCheck(false)},
		"release": {createOverdueLease, func(f *fixture, p *process) error {
			result, err := p.Release(f.ctx, id, reconcile.Release{})
			assertEqual(f.t, "returns the machine", result.Machine != nil, true)
			return err
		}},
		"inspect": {createVanishedLease, func(f *fixture, p *process) error {
			result, err := p.Inspect(f.ctx, id)
			assertEqual(f.t, "status", result.Status, lease.StatusReleased)
			return err
		}},
		"forget": {createVanishedLease, func(f *fixture, p *process) error {
			forgotten, _, err := p.Forget(f.ctx, id)
			assertEqual(f.t, "reason", forgotten.Reason, lease.Forgotten)
			return err
		}},
		"rebind": {func(f *fixture) { f.acquireLease(); f.platform.scope = "new" }, func(f *fixture, p *process) error {
			after, _, err := p.Rebind(f.ctx, id)
			assertEqual(f.t, "scope", after.Scope, "new")
			return err
		}},
		"acquire": {func(*fixture) {}, func(f *fixture, p *process) error {
			_, err := p.Acquire(f.ctx, f.req)
			requireErrorContains(f.t, err, "a dry run cannot acquire")
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, numbered)
			f.req.TTL = time.Hour
			tc.setUp(f)
			p := f.newProcess()
			p.DryRun = true
			p.beforeCall = func(call string) error {
				if isWriteCall(call) && call != "ProveAbsent" {
					t.Errorf("the dry run called %s", call)
					return errors.New("refused")
				}
				return nil
			}
			env.Must(t, tc.run(f, p))
		})
	}
}

func TestReap_SearchesUnusedSiteForSevenDays(t *testing.T) {
	for age, remainingCount := range map[time.Duration]int{6 * 24 * time.Hour: 0, 8 * 24 * time.Hour: 1} {
		t.Run(age.String(), func(t *testing.T) {
			f := newFixture(t, numbered)
			createOrphan(f)
			f.advanceClock(age)
			env.Must(t, f.newProcessWithRole(reaping).Reap(f.ctx, engine.ReapOptions{Timeout: time.Hour, Report: func(engine.Outcome) {}}))
			f.assertMachineCount(remainingCount)
		})
	}
}
