package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

// resultsByLease are reap's results for each lease, in order.
type resultsByLease map[lease.ID][]string

func (r result) assertResults(expected resultsByLease) {
	r.t.Helper()
	actual := resultsByLease{}
	for _, o := range decodeField[[]struct {
		ID     lease.ID `json:"lease_id"`
		Result string   `json:"verdict"`
	}](r, "outcomes") {
		actual[o.ID] = append(actual[o.ID], o.Result)
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		r.t.Errorf("results (-expected +actual):\n%s\n%s", diff, r.err)
	}
}

func TestReap_DeletesOnlyDueLeasesAndOrphans(t *testing.T) {
	t.Parallel()
	for name, startSystem := range map[string]func(*fixture) backendtest.System{
		"proxmox": func(f *fixture) backendtest.System { return f.pve },
		"docker": func(f *fixture) backendtest.System {
			system := dockertest.NewOnEngine(f.t, dockerenv.New(f.t)) // not shared, as reap reports all of its containers
			f.addSystem(system)
			return system
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			system := startSystem(f)
			leases := f.newLeaseFixture(system)
			dueID, copiedID, unexpiredID := f.acquireOverdueLease(leases), f.acquireOverdueLease(leases), leases.MustAcquire().ID
			duplicate := system.CopyMachine(t, copiedID)
			unrecordedID := f.acquireOverdueLease(backendtest.NewFixture(t, system))

			orphanID, deliverOrphan := f.delayCreate(system)
			forgottenID, deliverForgotten := f.delayCreate(system)
			assertText(t, f.runCommand(0, "release", string(orphanID), "--yes").out, "never_observed")
			f.runCommand(0, "forget", string(forgottenID), "--yes")
			deliverOrphan()
			deliverForgotten()
			leases.AssertMachines(orphanID, 1)

			foreignCluster := proxmoxtest.NewVM(t)
			otherScopeLease := f.GetLease(f.acquireOverdueLease(f.newLeaseFixture(foreignCluster)))
			foreignCluster.Proxy().ClearRequests()

			f.assertNoWrites(func() {
				assertText(t, f.runCommand(1, "reap", "--dry-run").out, "would release  "+string(dueID), "would remove   "+string(orphanID),
					"spared         "+string(unrecordedID), "skipped        "+string(otherScopeLease.ID), "Reap: would release 2, would remove 1")
				assertText(t, f.runCommand(1, "reap").err, "would release  "+string(dueID), "--yes")
			})

			expected := resultsByLease{
				dueID: {"released"}, copiedID: {"released", "spared"}, orphanID: {"removed"},
				unrecordedID: {"spared"}, forgottenID: {"spared"}, otherScopeLease.ID: {"skipped"},
			}
			f.runWithConfirmation(func() {}, 1, "reap", "--json").assertResults(expected)
			for id, machineCount := range map[lease.ID]int{dueID: 0, orphanID: 0, copiedID: 1, unexpiredID: 1, unrecordedID: 1, forgottenID: 1} {
				leases.AssertMachines(id, machineCount)
			}
			if !system.Exists(t, duplicate) || f.GetLease(dueID).Reason != lease.Expired {
				t.Errorf("the copy exists: %t; the overdue lease ended as %q", system.Exists(t, duplicate), f.GetLease(dueID).Reason)
			}
			if len(foreignCluster.Proxy().Requests()) > 0 || !cmp.Equal(otherScopeLease, f.GetLease(otherScopeLease.ID)) {
				t.Error("a lease of another scope was accessed or changed")
			}

			f.assertNoWrites(func() {
				f.runCommand(1, "reap", "--yes", "--json").assertResults(resultsByLease{
					copiedID: {"spared"}, unrecordedID: {"spared"}, forgottenID: {"spared"}, otherScopeLease.ID: {"skipped"},
				})
			})
		})
	}
}

func TestReap_ActsOnlyOnConfirmedLeases(t *testing.T) {
	f := newFixture(t)
	confirmedID := f.acquireOverdueLease(f.Fixture)
	var unconfirmedID lease.ID
	f.runWithConfirmation(func() { unconfirmedID = f.acquireOverdueLease(f.Fixture) }, 0, "reap", "--json").assertResults(resultsByLease{confirmedID: {"released"}})
	f.AssertMachines(confirmedID, 0)
	f.AssertMachines(unconfirmedID, 1)
}

func TestReap_ConfirmedRenewalExcludesRelease(t *testing.T) {
	f := newFixture(t)
	id := f.acquireNamedLease("web", 25*time.Hour, nil).ID
	setPendingRenewal := func(deadline time.Time) {
		l := f.GetLease(id)
		l.RenewalPending, l.Deadline = true, deadline
		env.Must(t, f.Ledger.Commit(t.Context(), engine.Change{Lease: l, Annotation: engine.Annotation{Note: "renewing"}}))
	}
	setPendingRenewal(time.Now().Add(time.Hour))
	r := f.runWithConfirmation(func() { setPendingRenewal(time.Now().Add(-time.Minute)) }, 0, "reap", "--json")
	assertText(t, r.err, "would renew")
	r.assertResults(resultsByLease{})
	f.AssertMachines(id, 1)

	setPendingRenewal(time.Now().Add(time.Hour))
	f.runWithConfirmation(func() {}, 0, "reap", "--json").assertResults(resultsByLease{id: {"renewed"}})
}

func TestReap_ContinuesAfterFailureAndResumes(t *testing.T) {
	f := newFixture(t)
	undeletableID, nextID := f.acquireOverdueLease(f.Fixture), f.acquireOverdueLease(f.Fixture)
	allowDelete := f.denyDelete(undeletableID)
	r := f.runCommand(1, "reap", "--yes", "--json", "--parallelism=1")
	r.assertResults(resultsByLease{undeletableID: {"failed"}, nextID: {"released"}})
	assertText(t, r.out, `"code": "lease_not_released"`)
	assertText(t, r.err, "Error: lease_not_released: "+string(undeletableID))
	if strings.Index(r.err, "failed  ") > strings.Index(r.err, string(nextID)+": release requested") {
		t.Errorf("the failure was not reported immediately:\n%s", r.err)
	}
	f.AssertMachines(undeletableID, 1)
	f.AssertMachines(nextID, 0)

	allowDelete()
	f.runCommand(0, "reap", "--yes", "--json").assertJSON(fmt.Sprintf(`{"dry_run": false, "warnings": [], "outcomes": [{"verdict": "released", "lease_id": %q,
		"backend": "proxmox_vm", "address": %q, "detail": "its release had not finished", "error": null}]}`, undeletableID, f.GetLease(undeletableID).Address))
	f.AssertMachines(undeletableID, 0)
}

func TestReap_FailsWhenBackendIsNotConfigured(t *testing.T) {
	f := newFixture(t)
	id := f.acquireOverdueLease(f.Fixture)
	f.env = map[string]string{"CRABBOX_LEDGER": f.LedgerPath}
	f.assertNoWrites(func() { f.runCommand(1, "reap", "--yes", "--json").assertResults(resultsByLease{id: {"skipped"}}) })
}

func TestReap_TimesOutOnUnresponsiveBackend(t *testing.T) {
	f := newFixture(t)
	id := f.acquireOverdueLease(f.Fixture)
	f.blockResponses()
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(1, "reap", "--yes", "--timeout=1s").out, "failed         "+string(id), "timed out")
	})
}
