package engine_test

import (
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestUpdate_RefusesSupersededHolder(t *testing.T) {
	f := newNamedFixture(t, named)
	first, second := f.acquireLease(), f.acquireLease()
	for _, goal := range []reconcile.Update{{Renew: true, TTL: time.Minute}, {Settings: &lease.Settings{}}} {
		goal.Holder = first.Holder
		_, err := f.updateLease(first.ID, goal)
		f.requireCode(err, diagnostic.CodeConflict)
	}
	record := f.testLedger.getLatest(first.ID)
	assertEqual(t, "deadlines", []time.Time{record.Deadline, f.getFirstMachine().deadline}, []time.Time{second.Deadline, second.Deadline})
	assertEqual(t, "labels", record.Labels, second.Labels)
}

func TestAcquire_AdoptsStoppedMachine(t *testing.T) {
	t.Run("fails if the machine does not start", func(t *testing.T) {
		f := newNamedFixture(t, named)
		f.acquireLease()
		f.getFirstMachine().stopped = true
		p := f.newProcess()
		p.failAt("Start")
		_, err := p.Acquire(f.ctx, f.req)
		f.requireCode(err, diagnostic.CodeBackendError)
		f.assertMachineCount(1)
	})
	t.Run("starts the machine although the renewal fails", func(t *testing.T) {
		f := newNamedFixture(t, named)
		f.acquireLease()
		f.advanceClock(30 * time.Minute)
		f.getFirstMachine().stopped = true
		p := f.newProcess()
		p.injectAtCall("MoveDeadline", 1, func() error { return engine.MarkDenied(errors.New("may not patch")) })
		result, err := p.Acquire(f.ctx, f.req)
		env.Must(t, err)
		assertEqual(t, "stopped", f.getFirstMachine().stopped, false)
		assertEqual(t, "warnings", len(result.Warnings), 1)
	})
}

func TestAcquire_ReportsReplacedLeaseAfterFailedCreate(t *testing.T) {
	f := newNamedFixture(t, named)
	first := f.acquireLease()
	f.req.Spec, f.req.IfExists = spec{Image: "b"}, reconcile.IfExistsReplace
	result, err := f.newProcess(refused).Acquire(f.ctx, f.req)
	f.requireCode(err, diagnostic.CodeRejected)
	assertEqual(t, "replaced", result.Replaced, []lease.ID{first.ID})
}

func TestAcquire_ReplacesMachineThatWasNeverReady(t *testing.T) {
	f := newNamedFixture(t, named)
	p := f.newProcess()
	p.beforeCall = func(string) error {
		if len(f.platform.machines) > 0 && f.getFirstMachine().setUpStepCount == 2 {
			f.getFirstMachine().stopped = true
		}
		return nil
	}
	failed, err := p.Acquire(f.ctx, f.req)
	f.requireCode(err, diagnostic.CodeNotReady)

	resume := f.req
	resume.Holder = failed.Holder
	_, err = f.newProcess().Acquire(f.ctx, resume)
	f.requireCode(err, diagnostic.CodeNotReady)
	assertEqual(t, "deleted by a resume", f.getFirstMachine().deleted, false)

	result := f.acquireLease()
	assertEqual(t, "replaced", result.Replaced, []lease.ID{failed.ID})
	assertEqual(t, "ready", result.IsReady(), true)
	f.assertMachineCount(1)
}
