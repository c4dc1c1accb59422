package engine_test

import (
	"errors"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestAcquire_RetainsMachineIfReplacementFailsPrecheck(t *testing.T) {
	f := newNamedFixture(t, named)
	first, p := f.acquireLease(), f.newProcess()
	f.req.Spec, f.req.IfExists = spec{Image: "missing"}, reconcile.IfExistsReplace
	p.failAt("Precheck")
	_, err := p.Acquire(f.ctx, f.req)
	f.requireCode(err, diagnostic.CodeRejected)
	assertEqual(t, "phase", f.testLedger.getLatest(first.ID).Phase, lease.Acquired)
	f.assertMachineCount(1)
}

func TestAcquire_RetainsMachineThatIsTransferredDuringPrecheck(t *testing.T) {
	f := newNamedFixture(t, named)
	first, p := f.acquireLease(), f.newProcess()
	f.req.Spec, f.req.IfExists = spec{Image: "b"}, reconcile.IfExistsReplace
	p.injectAtCall("Precheck", 1, func() error { _, err := f.newProcess().Transfer(f.ctx, first, secondOwner); return err })
	_, err := p.Acquire(f.ctx, f.req)
	assertEqual(t, "reason", diagnostic.GetConflictReason(err), diagnostic.OwnerMismatch)
	assertEqual(t, "deleted", f.getFirstMachine().deleted, false)
}

func TestAcquire_RefusesReservationOfOpenLease(t *testing.T) {
	f := newFixture(t, numbered)
	f.req.Spec = spec{IP: "10.0.0.5"}
	first := f.acquireLease()
	f.req.ID = secondID
	_, err := f.newProcess().Acquire(f.ctx, f.req)
	assertEqual(t, "create is refused", errors.Is(err, lease.UniqueReservation), true)
	assertEqual(t, "requests", len(f.platform.requests), 1)

	precheck := engine.PrecheckRequest{Intent: f.req.Intent}
	assertEqual(t, "precheck is refused", errors.Is(f.newProcess().Precheck(f.ctx, precheck), lease.UniqueReservation), true)
	precheck.Replaces = first.Lease
	env.Must(t, f.newProcess().Precheck(f.ctx, precheck))

	f.getFirstMachine().deleted = true
	f.acquireLease()
}
