package cli

import (
	"context"
	"io"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestRelease_PromptsAndRecordsProof(t *testing.T) {
	f := newFixture(t)
	l, unrelated := f.MustAcquire(), f.MustAcquire()
	id := string(l.ID)
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(0, "release", id, "--dry-run", "--yes").out, "proxmox_vm "+string(l.Address))
		assertText(t, f.runCommand(1, "release", id).err, string(l.Address), "[y/N]", "not_confirmed", "--yes")
		for _, response := range []string{"n\n", "\n", "yesterday\n", strings.Repeat("y", 1<<20)} {
			f.runWithInput(t.Context(), strings.NewReader(response), 1, "release", id, "--json").assertError("not_confirmed", "")
		}
		ctx, interrupt := context.WithCancel(t.Context())
		f.runWithInput(ctx, readerFunc(func([]byte) (int, error) {
			interrupt()
			<-t.Context().Done()
			return 0, io.EOF
		}), 1, "release", id, "--json").assertError("interrupted", "")
	})

	r := f.runWithInput(t.Context(), strings.NewReader(" Y\r\n"), 0, "--json", "release", id)
	if assertText(t, r.err, "[y/N]", id+": "); !decodeField[bool](r, "changed") {
		t.Errorf("release reports no change: %s", r.out)
	}
	assertText(t, r.out, `"status": "released"`)
	f.AssertMachines(l.ID, 0)
	f.AssertMachines(unrelated.ID, 1)

	f.pve.Proxy().Close()
	f.assertNoWrites(func() {
		f.runCommand(0, "release", id, "--json").assertChanged(false)
		assertText(t, f.runCommand(0, "show", id).out, l.Identity.String(), "destroyed: proxmox_vm "+string(l.Address))
		if !decodeField[bool](f.runCommand(0, "show", id, "--json"), "cleanup_verified") {
			t.Error("a destroyed lease's clean-up is not reported as verified")
		}
	})
}

func TestConfirmation_ExcludesLaterAttempt(t *testing.T) {
	f := newFixture(t)
	id, _ := f.delayCreate(f.pve)
	f.runWithConfirmation(func() {
		l := f.GetLease(id)
		l.Phase = lease.Rejected
		env.Must(t, f.Ledger.Commit(t.Context(), engine.Change{Lease: l, Annotation: engine.Annotation{Note: "the create failed"}}))
		_, err := f.Acquire(f.NewRequest(id, nil))
		env.Must(t, err)
	}, 4, "release", string(id), "--json").assertError("lease_id_conflict", "changed_meanwhile")
	f.AssertPhase(id, lease.Acquired)
	f.AssertMachines(id, 1)
}

func TestRebind_AcceptsConfirmedRollback(t *testing.T) {
	f := newFixture(t)
	l := f.MustAcquire()
	id, vmid := string(l.ID), f.pve.GetGuest(t, l.ID).VMID
	f.assertNoWrites(func() { f.runCommand(0, "rebind", id, "--json").assertChanged(false) })
	f.pve.Sim.Snapshot(vmid)
	f.pve.Sim.Rollback(vmid)
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(4, "release", id, "--yes").err, "identity_mismatch", " rebind "+id)
		assertText(t, f.runCommand(0, "rebind", id, "--dry-run").out, l.Identity.String())
		f.runWithConfirmation(func() { f.pve.Sim.Rollback(vmid) }, 4, "rebind", id, "--json").assertError("lease_id_conflict", "changed_meanwhile")
	})
	f.assertNoBackendWrites(func() { assertText(t, f.runWithConfirmation(func() {}, 0, "rebind", id).out, id) })
	if maps.Equal(f.GetLease(l.ID).Identity, l.Identity) {
		t.Error("the ledger still has the old identity")
	}
	f.runCommand(0, "release", id, "-y")
	f.AssertMachines(l.ID, 0)
}

func TestRebind_RejectsDifferentNonce(t *testing.T) {
	f := newFixture(t)
	l := f.MustAcquire()
	f.pve.ReplaceNonce(t, l.ID)
	f.assertNoWrites(func() {
		f.runCommand(4, "rebind", string(l.ID), "--yes", "--json").assertError("lease_id_conflict", "identity_mismatch")
	})
}

func TestForget_RejectsVisibleMachine(t *testing.T) {
	f := newFixture(t)
	id := string(f.MustAcquire().ID)
	f.assertNoWrites(func() { assertText(t, f.runCommand(4, "forget", id, "--yes").err, "still_visible", " release "+id) })
}

func TestForget_ArchivesOnceWhenScopeIsUnreachable(t *testing.T) {
	t.Parallel()
	for name, injectFault := range map[string]func(*fixture){
		"connection refused": func(f *fixture) { f.pve.Proxy().Close() },
		"no response":        func(f *fixture) { f.blockResponses() },
		"different scope":    func(f *fixture) { f.pve.SwitchScope(f.t) },
		"not configured":     func(f *fixture) { f.env = map[string]string{"CRABBOX_LEDGER": f.LedgerPath} },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			l, otherLease := f.MustAcquire(), f.GetLease(f.MustAcquire().ID)
			id, otherHistory := string(l.ID), f.GetHistory(otherLease.ID)
			injectFault(f)
			f.assertNoWrites(func() {
				assertText(t, f.runCommand(0, "forget", id, "--dry-run", "--timeout=6s").out, id, "unverified")
			})
			f.assertNoBackendWrites(func() { assertText(t, f.runCommand(0, "forget", id, "--yes", "--timeout=6s").out, id, "unverified") })
			f.assertNoWrites(func() {
				f.runCommand(0, "forget", id, "--yes", "--json").assertChanged(false)
				f.runCommand(0, "release", id, "--yes", "--json", "--timeout=2s").assertChanged(false)
			})

			receipt := f.runCommand(0, "show", id).out
			assertText(t, receipt, "forgotten", "unverified", "nonce "+string(l.Nonce))
			if strings.Contains(receipt, "proved absent") || decodeField[bool](f.runCommand(0, "show", id, "--json"), "cleanup_verified") {
				t.Errorf("a forgotten lease is reported as cleaned up:\n%s", receipt)
			}
			if history := f.GetHistory(l.ID); strings.Count(history, "forgotten") != 1 {
				t.Errorf("expected one archive entry:\n%s", history)
			}
			if !cmp.Equal(otherLease, f.GetLease(otherLease.ID)) || otherHistory != f.GetHistory(otherLease.ID) {
				t.Error("another lease was changed")
			}
			f.AssertMachines(l.ID, 1)
		})
	}
}

func TestImport_RebuildsLostRecord(t *testing.T) {
	f := newFixtureWithoutLedger(t)
	otherLedger := backendtest.NewFixture(t, f.pve)
	adopted, obsolete := otherLedger.MustAcquire(), otherLedger.MustAcquire()
	f.assertNoWrites(func() {
		r := f.runCommand(0, "import", string(adopted.ID), "--dry-run", "--json")
		assertText(t, r.out, `"changed": true`, `"lease": null`, `"dry_run": true`)
	})
	if _, err := os.Stat(f.LedgerPath); err == nil {
		t.Error("a dry run created the ledger")
	}
	f.assertNoBackendWrites(func() {
		assertText(t, f.runWithConfirmation(func() {}, 0, "import", string(adopted.ID)).out, string(adopted.Address))
		f.runCommand(0, "import", "PROXMOX_VM/pve1/"+string(obsolete.ID)+"/", "--yes")
		readopted, err := f.Acquire(f.NewRequest(adopted.ID, nil))
		if env.Must(t, err); !maps.Equal(readopted.Identity, adopted.Identity) {
			t.Errorf("apply adopted %s, expected %s", readopted.Identity, adopted.Identity)
		}
	})
	f.assertNoWrites(func() { f.runCommand(0, "import", string(adopted.ID), "--yes", "--json").assertChanged(false) })

	f.runCommand(0, "release", string(obsolete.ID), "--yes")
	f.AssertMachines(obsolete.ID, 0)
	f.runCommand(4, "import", string(obsolete.ID), "--yes", "--json").assertError("lease_id_conflict", "retired")
}
