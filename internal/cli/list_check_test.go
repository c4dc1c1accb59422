package cli

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
)

func (r result) assertPresence(expected map[lease.ID]string) {
	r.t.Helper()
	actual := map[lease.ID]string{}
	for _, l := range decodeField[[]struct {
		ID    lease.ID `json:"lease_id"`
		Check struct{ Result string }
	}](r, "leases") {
		actual[l.ID] = l.Check.Result
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		r.t.Errorf("checks (-expected +actual):\n%s\n%s", diff, r.err)
	}
}

func TestListCheck_ComparesWithoutWrites(t *testing.T) {
	f := newFixture(t)
	intactID, deletedID, modifiedID, endedID := f.acquireLeaseForRun("1"), f.MustAcquire().ID, f.MustAcquire().ID, f.acquireLeaseForRun("1")
	f.runCommand(0, "release", string(endedID), "--yes")
	f.pve.DeleteMachine(t, deletedID)
	f.pve.ReplaceNonce(t, modifiedID)
	f.assertNoWrites(func() {
		f.runCommand(0, "list", "--check", "--all", "--label", "run=1", "--json").assertPresence(map[lease.ID]string{intactID: "present", endedID: ""})
		f.runCommand(1, "list", "--check", "--json").assertPresence(map[lease.ID]string{intactID: "present", deletedID: "missing", modifiedID: "conflict"})
		r := f.runCommand(1, "list", "--check")
		assertText(t, r.out, "CHECK", "missing")
		assertText(t, r.err, string(deletedID), "identity_mismatch")

		f.blockResponses()
		f.runCommand(1, "list", "--check", "--json", "--timeout=1s").
			assertPresence(map[lease.ID]string{intactID: "unknown", deletedID: "unknown", modifiedID: "unknown"})
	})
}

func TestListCheck_ReportsFailedDeletionAsUnknown(t *testing.T) {
	f := newFixture(t)
	daytona := daytonatest.New(t)
	f.addSystem(daytona)
	id := f.newLeaseFixture(daytona).MustAcquire().ID
	sandboxID := daytona.GetSandbox(t, id).ID
	daytona.Sim.FailSandbox(sandboxID, "broken")
	daytona.Sim.DeleteSandbox(sandboxID)
	f.runCommand(1, "list", "--check", "--json").assertPresence(map[lease.ID]string{id: "unknown"})
	f.runCommand(1, "release", string(id), "--dry-run")
	f.runCommand(1, "release", string(id), "--yes")
	f.runCommand(1, "list", "--check", "--json").assertPresence(map[lease.ID]string{id: "unknown"})
}
