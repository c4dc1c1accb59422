package cli

import (
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestDryRun_ReportsFirstWrite(t *testing.T) {
	f := newFixture(t)
	id := string(f.MustAcquire().ID)
	f.assertNoWrites(func() {
		action := decodeField[string](f.runCommand(0, "release", id, "--dry-run", "--json"), "action")
		if !strings.HasPrefix(action, string(reconcile.Commit)) {
			t.Errorf("action = %q, expected a commit", action)
		}
		assertText(t, f.runCommand(0, "release", id, "--dry-run").out, action)
	})
	if out := f.runCommand(0, "release", id, "--yes", "--json").out; strings.Contains(out, `"action"`) {
		t.Errorf("a real run has a next action: %s", out)
	}
}

func TestRelease_DeletesOrphanOfTombstone(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]func(*fixture, string) result{
		"--yes": func(f *fixture, id string) result { return f.runCommand(0, "release", id, "--yes", "--json") },
		"confirmed": func(f *fixture, id string) result {
			return f.runWithConfirmation(func() {}, 0, "release", id, "--json")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			id, deliver := f.delayCreate(f.pve)
			f.runCommand(0, "release", string(id), "--yes")
			deliver()
			f.AssertMachines(id, 1)
			f.assertNoWrites(func() {
				f.runCommand(1, "release", string(id), "--json").assertError("not_confirmed", "")
				f.runCommand(0, "release", string(id), "--dry-run", "--json").assertChanged(true)
			})

			release(f, string(id)).assertChanged(true)
			f.AssertMachines(id, 0)
			f.AssertPhase(id, lease.Released)
			f.assertNoWrites(func() { release(f, string(id)).assertChanged(false) })
		})
	}
}

func TestShow_ReportsLeftoversAsUnverified(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.runCommand(0, "release", string(id), "--yes")
	record := f.GetLease(id)
	record.Leftovers = []string{"local-lvm:vm-100-disk-0"}
	env.Must(t, f.Ledger.Commit(t.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{Note: "a disk was not deleted"}}))

	r := f.runCommand(0, "show", string(id), "--json")
	verified := decodeField[*bool](r, "cleanup_verified")
	if verified == nil || *verified || !slices.Equal(decodeField[[]string](r, "leftovers"), record.Leftovers) {
		t.Errorf("expected cleanup_verified false and the leftovers:\n%s", r.out)
	}
	assertText(t, f.runCommand(0, "show", string(id)).out, record.Leftovers[0])
}

func TestMissingCredential_ErrorMentionsOnlyEnvironmentVariables(t *testing.T) {
	f := newFixture(t)
	id := string(f.MustAcquire().ID)
	for _, variable := range []string{"CRABBOX_PROXMOX_TOKEN_ID", "CRABBOX_PROXMOX_API_URL"} {
		delete(f.env, variable)
		delete(f.env, "CRABBOX_PROXMOX_TOKEN_SECRET")
		if r := f.runCommand(3, "release", id, "--yes"); !strings.Contains(r.err, variable) || strings.Contains(r.err, "proxmox.") {
			t.Errorf("without %s:\n%s", variable, r.err)
		}
	}
}
