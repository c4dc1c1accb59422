package cli

import (
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func (f *fixture) acquireOwnedLease(name lease.Name, principal lease.Principal) lease.Lease {
	f.t.Helper()
	request := f.NewRequest("", nil)
	request.Name, request.TTL, request.Labels = name, 48*time.Hour, lease.Labels{"env": "staging"}
	if principal != "" {
		request.Owner = lease.Owner{Principal: principal, Directory: "/stack", Workspace: "blue"}
	}
	acquired, err := f.Acquire(request)
	env.Must(f.t, err)
	return acquired.Lease
}

func TestReleaseSelected_SkipsOtherPrincipals(t *testing.T) {
	f := newFixture(t)
	f.env["CRABBOX_OWNER"] = "web"
	ownedID, unownedID, otherID := f.acquireOwnedLease("a", "web").ID, f.acquireOwnedLease("b", "").ID, f.acquireOwnedLease("c", "db").ID
	expected := resultsByLease{ownedID: {"released"}, unownedID: {"released"}, otherID: {"skipped"}}
	f.runCommand(4, "release", "--label", "env=staging", "--dry-run", "--json").assertResults(expected)
	r := f.runCommand(4, "release", "--label", "env=staging", "--yes", "--json")
	r.assertResults(expected)
	assertText(t, r.out, `"reason": "owner_mismatch"`, "--all-owners")
	f.AssertMachines(ownedID, 0)
	f.AssertMachines(unownedID, 0)
	f.assertNoWrites(func() { f.runCommand(4, "release", "--name", "c", "--yes") })

	f.runCommand(0, "release", "--label", "env=staging", "--all-owners", "--yes", "--json").assertResults(resultsByLease{otherID: {"released"}})
	f.AssertMachines(otherID, 0)
}

func TestReference_RequiresIDOrAllOwnersForOtherPrincipal(t *testing.T) {
	f := newFixture(t)
	f.env["CRABBOX_OWNER"] = "web"
	other := f.acquireOwnedLease("database", "db")
	f.assertNoWrites(func() {
		for _, reference := range []string{"database", string(other.Address)} {
			f.runCommand(4, "release", reference, "--yes", "--json").assertError("lease_id_conflict", "owner_mismatch")
			f.runCommand(4, "extend", reference, "--ttl", "1s", "--json").assertError("lease_id_conflict", "owner_mismatch")
		}
		assertText(t, f.runCommand(0, "show", "database").out, other.Owner.String())
		assertText(t, f.runCommand(0, "list").out, other.Owner.String())
	})
	f.runCommand(0, "extend", "database", "--ttl", "1h", "--all-owners")
	f.runCommand(0, "extend", string(other.ID), "--ttl", "2h")
	if actual := f.GetLease(other.ID).Owner; actual != other.Owner {
		t.Errorf("owner = %s after extend, expected %s", actual, other.Owner)
	}
	f.runCommand(0, "release", string(other.ID), "--yes")
	f.AssertMachines(other.ID, 0)
}
