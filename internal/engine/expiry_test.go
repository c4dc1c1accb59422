package engine_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func newExpiredFixture(t *testing.T) (*fixture, engine.Result) {
	f := newNamedFixture(t, numbered)
	f.req.GracePeriod = 24 * time.Hour
	first := f.acquireLease()
	f.advanceClock(2 * time.Hour)
	return f, first
}

func TestReap_StopsAtDeadlineAndDeletesAfterGracePeriod(t *testing.T) {
	f, first := newExpiredFixture(t)
	dryRun := f.newProcess()
	dryRun.DryRun = true
	assertEqual(t, "dry run", f.reapLeases(dryRun, nil), []engine.ReapResult{engine.ReapStopped})
	assertEqual(t, "stopped by the dry run", f.getFirstMachine().stopped, false)

	assertEqual(t, "at the deadline", f.reapLeases(f.newProcess(), nil), []engine.ReapResult{engine.ReapStopped})
	assertEqual(t, "stopped", f.getFirstMachine().stopped, true)
	assertEqual(t, "in the grace period", f.reapLeases(f.newProcess(), nil), nil)
	f.assertMachineCount(1)

	f.advanceClock(24 * time.Hour)
	assertEqual(t, "after the grace period", f.reapLeases(f.newProcess(), nil), []engine.ReapResult{engine.ReapReleased})
	assertEqual(t, "reason", f.testLedger.getLatest(first.ID).Reason, lease.Expired)
	f.assertMachineCount(0)
}

func TestReap_AppliesFullGracePeriodToRunningMachine(t *testing.T) {
	for stopped, expected := range map[bool][]engine.ReapResult{
		false: {engine.ReapStopped, engine.ReapReleased},
		true:  {engine.ReapReleased},
	} {
		t.Run(fmt.Sprint("stopped before: ", stopped), func(t *testing.T) {
			f, _ := newExpiredFixture(t)
			f.getFirstMachine().stopped = stopped
			f.advanceClock(72 * time.Hour)
			results := f.reapLeases(f.newProcess(), nil)
			f.advanceClock(23 * time.Hour)
			assertEqual(t, "results an hour before the end", f.reapLeases(f.newProcess(), nil), nil)
			f.advanceClock(time.Hour)
			assertEqual(t, "results", append(results, f.reapLeases(f.newProcess(), nil)...), expected)
			f.assertMachineCount(0)
		})
	}
}

func TestImport_SetsDefaultGracePeriod(t *testing.T) {
	f := newNamedFixture(t, numbered)
	id, recovered := f.acquireLease().ID, f.withEmptyLedger()
	imported, err := recovered.newProcessWithRole(inspecting).Import(f.ctx, id, []lease.Site{{Kind: kind}})
	env.Must(t, err)
	assertEqual(t, "grace period", imported.GracePeriod, lease.DefaultGracePeriod)
}

func TestUpdate_ResumesExpiredLease(t *testing.T) {
	for name, resume := range map[string]func(*fixture, lease.ID){
		"by extend": func(f *fixture, id lease.ID) { _, err := f.updateLease(id, renewal); env.Must(f.t, err) },
		"by adoption, after the grace period": func(f *fixture, _ lease.ID) {
			f.advanceClock(48 * time.Hour)
			f.req.KeepRunning = false
			f.acquireLease()
		},
		"by reap, after extend failed before the start": func(f *fixture, id lease.ID) {
			p := f.newProcess()
			p.injectAtCall("Observe", 2, func() error { return errors.New("killed") })
			_, err := p.Update(f.ctx, id, renewal)
			f.requireCode(err, diagnostic.CodeBackendError)
			f.reapLeases(f.newProcess(), nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, first := newExpiredFixture(t)
			f.reapLeases(f.newProcess(), nil)
			resume(f, first.ID)
			assertEqual(t, "status", f.testLedger.getLatest(first.ID).Status(f.now), lease.StatusAcquired)
			assertEqual(t, "stopped or deleted", f.getFirstMachine().stopped || f.getFirstMachine().deleted, false)
		})
	}
}

func TestUpdate_RenewsAlthoughPendingStopIsDenied(t *testing.T) {
	f, first := newExpiredFixture(t)
	denyStop := func() *process {
		p := f.newProcess()
		p.failAt("Stop")
		return p
	}
	assertEqual(t, "results", f.reapLeases(denyStop(), nil), []engine.ReapResult{engine.ReapFailed})
	renewed, err := denyStop().Update(f.ctx, first.ID, renewal)
	env.Must(t, err)
	assertEqual(t, "ready", renewed.IsReady(), true)
}

func TestUpdate_KeepAliveOnlyExtendsNearDeadline(t *testing.T) {
	f := newNamedFixture(t, numbered)
	first, keepAlive := f.acquireLease(), reconcile.Update{Renew: true, KeepAlive: true, TTL: 10 * time.Minute}
	updated, err := f.updateLease(first.ID, keepAlive)
	env.Must(t, err)
	assertEqual(t, "revision while the remaining time exceeds the ttl", updated.Revision, first.Revision)
	f.advanceClock(55 * time.Minute)
	updated, err = f.updateLease(first.ID, keepAlive)
	env.Must(t, err)
	assertEqual(t, "remaining time and ttl", []time.Duration{updated.Deadline.Sub(f.now).Truncate(time.Minute), updated.TTL}, []time.Duration{10 * time.Minute, time.Hour})
}
