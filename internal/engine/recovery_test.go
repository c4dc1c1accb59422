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

// backUpLedger returns the fixture with a ledger that contains a copy of the lease in result.
func (f *fixture) backUpLedger(result engine.Result) *fixture {
	f.t.Helper()
	backup := f.withEmptyLedger()
	env.Must(f.t, backup.mergeResult(result))
	return backup
}

func TestAcquire_RetainsImportedMachineThatFailsReadinessCheck(t *testing.T) {
	f := newNamedFixture(t, numbered)
	first, recovered := f.acquireLease(), f.withEmptyLedger()
	f.getFirstMachine().setUpStepCount = 0 // powered off, so the import cannot detect that set-up had finished
	_, err := recovered.newProcessWithRole(inspecting).Import(f.ctx, first.ID, []lease.Site{{Kind: kind}})
	env.Must(t, err)

	f.getFirstMachine().stopped = true // every readiness check fails from this point
	for range 2 {
		result, err := recovered.newProcess().Acquire(f.ctx, f.req)
		assertEqual(t, "the imported machine is deleted", f.getFirstMachine().deleted, false)
		f.requireCode(err, diagnostic.CodeNotReady)
		assertEqual(t, "phase returned for state, where the lease would be tainted", result.Phase, lease.Unrecorded)
	}
}

func TestAcquire_FailedAdoptionRetainsEarlierHolder(t *testing.T) {
	for name, injectFault := range map[string]func(*process, context.CancelFunc){
		"start fails": func(p *process, _ context.CancelFunc) { p.failAt("Start") },
		"interrupted": func(p *process, cancel context.CancelFunc) {
			p.injectAtCall("Start", 1, func() error { cancel(); return nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newNamedFixture(t, numbered)
			first, p := f.acquireLease(), f.newProcess()
			ctx, cancel := context.WithCancel(f.ctx)
			defer cancel()
			injectFault(p, cancel)
			f.getFirstMachine().stopped, f.req.Labels = true, lease.Labels{"commit": "2"}
			if _, err := p.Acquire(ctx, f.req); err == nil {
				t.Fatal("the adoption succeeded")
			}
			assertEqual(t, "labels", f.testLedger.getLatest(first.ID).Labels, first.Labels)
			_, err := f.newProcess().Release(f.ctx, first.ID, reconcile.Release{Holder: first.Holder})
			env.Must(t, err)
			f.assertMachineCount(0)
		})
	}
}

func TestMerge_RestoresDeadlineLabelsAndHolderAfterImport(t *testing.T) {
	f := newNamedFixture(t, numbered)
	first, recovered := f.acquireLease(), f.withEmptyLedger()
	f.advanceClock(time.Minute)
	_, err := recovered.newProcessWithRole(inspecting).Import(f.ctx, first.ID, []lease.Site{{Kind: kind}})
	env.Must(t, errors.Join(err, recovered.mergeResult(first)))
	merged := recovered.testLedger.getLatest(first.ID)
	assertEqual(t, "deadline", merged.Deadline, first.Deadline)
	assertEqual(t, "labels", merged.Labels, first.Labels)
	assertEqual(t, "holder", merged.Holder, first.Holder)
}

func TestMerge_UpdatesLabelsInRestoredLedger(t *testing.T) {
	f := newNamedFixture(t, numbered)
	first := f.acquireLease()
	backup, labels := f.backUpLedger(first), lease.Labels{"env": "prod"}
	relabelled, err := f.updateLease(first.ID, reconcile.Update{Settings: &lease.Settings{Labels: labels}})
	env.Must(t, errors.Join(err, backup.mergeResult(relabelled)))
	assertEqual(t, "labels", backup.testLedger.getLatest(first.ID).Labels, labels)
	env.Must(t, backup.mergeResult(first))
	assertEqual(t, "labels after a stale state is merged", backup.testLedger.getLatest(first.ID).Labels, labels)
}

func TestMerge_OrdersRenewalsByRevision(t *testing.T) {
	for _, ttl := range []time.Duration{100 * time.Hour, 10 * time.Minute} {
		t.Run(ttl.String(), func(t *testing.T) {
			f := newNamedFixture(t, numbered)
			id := f.acquireLease().ID
			f.now = f.now.Add(30 * time.Minute) // a clock that is ahead
			state, err := f.updateLease(id, renewal)
			env.Must(t, err)
			f.now = f.now.Add(-30 * time.Minute)
			extended, err := f.updateLease(id, reconcile.Update{Renew: true, TTL: ttl})
			env.Must(t, errors.Join(err, f.mergeResult(state)))
			assertEqual(t, "deadline", f.testLedger.getLatest(id).Deadline, extended.Deadline)
		})
	}
}

func TestMerge_RetainsLaterDeadlineOfConcurrentRenewals(t *testing.T) {
	f := newNamedFixture(t, numbered)
	first := f.acquireLease()
	backup := f.backUpLedger(first)
	extended, err := backup.updateLease(first.ID, reconcile.Update{Renew: true, TTL: 100 * time.Hour})
	env.Must(t, err)
	f.advanceClock(time.Minute)
	state, err := f.updateLease(first.ID, renewal)
	env.Must(t, errors.Join(err, backup.mergeResult(state)))
	assertEqual(t, "deadline", backup.testLedger.getLatest(first.ID).Deadline, extended.Deadline)
}

func TestReap_RetainsMachineWhoseBackendDeadlineIsLater(t *testing.T) {
	f := newNamedFixture(t, named)
	first := f.acquireLease()
	backup := f.backUpLedger(first)
	extended, err := f.updateLease(first.ID, reconcile.Update{Renew: true, TTL: 10 * time.Hour})
	env.Must(t, err)
	f.advanceClock(2 * time.Hour)
	backup.reapLeases(backup.newProcess(), nil)
	f.assertMachineCount(1)
	assertEqual(t, "deadline", backup.testLedger.getLatest(first.ID).Deadline, extended.Deadline)
}

func TestReap_SkipsMachinesOfOtherBackendKinds(t *testing.T) {
	f := newFixture(t, numbered)
	createOrphan(f)
	// One cluster's inventory lists the machines of both of its kinds.
	options := engine.ReapOptions{Kinds: []lease.Kind{"sibling"}, Timeout: time.Hour, Report: func(engine.Outcome) {}}
	env.Must(t, f.newProcessWithRole(reaping).Reap(f.ctx, options))
	f.assertMachineCount(1)
}

func TestAcquire_DoesNotRetryPermanentLedgerError(t *testing.T) {
	f := newFixture(t, named)
	p, startedAt := f.newProcess(), f.now
	p.beforeCall = func(call string) error {
		if call == "Commit" {
			return errors.New("permission denied for table")
		}
		return nil
	}
	_, err := p.Acquire(f.ctx, f.req)
	f.requireCode(err, diagnostic.CodeLedger)
	assertEqual(t, "retry duration", f.now.Sub(startedAt), 0)
}

func TestInspect_DistinguishesPermanentFailureFromOutage(t *testing.T) {
	for expected, fault := range map[diagnostic.Code]error{
		"backend_error":       errors.New("the network no longer exists"),
		"backend_unavailable": engine.MarkUnreachable(errors.New("connection refused")),
	} {
		t.Run(string(expected), func(t *testing.T) {
			f := newFixture(t, named)
			f.acquireLease()
			p := f.newProcessWithRole(inspecting)
			p.beforeCall = func(call string) error { return map[string]error{"Observe": fault}[call] }
			_, err := p.Inspect(f.ctx, id)
			f.requireCode(err, expected)
		})
	}
}
