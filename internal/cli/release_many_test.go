package cli

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func (f *fixture) acquireLeaseForRun(run string) lease.ID {
	f.t.Helper()
	request := f.NewRequest(backendtest.NewID(), nil)
	request.Labels = lease.Labels{"run": run}
	_, err := f.Acquire(request)
	env.Must(f.t, err)
	return request.ID
}

func (f *fixture) denyDelete(id lease.ID) (allowDelete func()) {
	return f.pve.Proxy().AddRule(faultproxy.Rule{
		Match: faultproxy.MatchRoute(http.MethodDelete, "/"+string(f.GetLease(id).Address)), Times: faultproxy.Always,
		Response: &faultproxy.Response{Status: http.StatusForbidden},
	}).Remove
}

// requireConcurrentDeletes blocks each delete until deleteCount are in flight, and fails the test if they never are.
func (f *fixture) requireConcurrentDeletes(deleteCount int) {
	var pendingDeletes sync.WaitGroup
	pendingDeletes.Add(deleteCount)
	allInFlight := make(chan struct{})
	go func() { pendingDeletes.Wait(); close(allInFlight) }()
	f.pve.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(http.MethodDelete, ".*"), Times: deleteCount, Before: func(faultproxy.Request) {
		pendingDeletes.Done()
		select {
		case <-allInFlight:
		case <-time.After(20 * time.Second):
			f.t.Errorf("%d deletes were never in flight concurrently", deleteCount)
		}
	}})
}

func TestReleaseSelected_ReleasesOnlyConfirmedLeases(t *testing.T) {
	f := newFixture(t)
	firstID, secondID, otherID := f.acquireLeaseForRun("1"), f.acquireNamedLease("web", 0, lease.Labels{"run": "1"}).ID, f.acquireLeaseForRun("11")
	expected := resultsByLease{firstID: {"released"}, secondID: {"released"}}
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(1, "release", "--label", "run=1").err, string(firstID), string(secondID), "not_confirmed")
		f.runCommand(0, "release", "--label", "run=1", "--dry-run", "--json").assertResults(expected)
		f.runCommand(0, "release", "--label", "run=", "--yes", "--json").assertJSON(`{"dry_run": false, "outcomes": []}`)
		f.runCommand(0, "release", "--label", "run=1", "--backend", "proxmox_lxc", "--yes", "--json").assertResults(resultsByLease{})
	})

	var laterID lease.ID
	f.requireConcurrentDeletes(2)
	f.runWithConfirmation(func() { laterID = f.acquireLeaseForRun("1") }, 0, "release", "--label", "run=1", "--json").assertResults(expected)
	for id, machineCount := range map[lease.ID]int{firstID: 0, secondID: 0, otherID: 1, laterID: 1} {
		f.AssertMachines(id, machineCount)
	}
}

func TestLabelSelector_RejectsExtraSeparators(t *testing.T) {
	f := newFixture(t)
	wellFormedID := f.acquireNamedLease("clean", 0, lease.Labels{"team": "web", "pr": "3", "run": "7"}).ID
	f.assertNoWrites(func() {
		for _, label := range []string{"team = web", "team= web", "team=web , pr=3", "run=7,", ",run=7", "run=7,,pr=3"} {
			f.runCommand(2, "release", "--label", label, "--yes", "--json").assertError("usage", "")
			assertText(t, f.runCommand(2, "list", "--label", "pr=3", "--label", label).err, "--label")
		}
		f.runCommand(0, "release", "--label", "run = 8,", "--yes", "--json").assertResults(resultsByLease{})
	})
	for label, labels := range map[string]lease.Labels{"team= web": {"team": " web"}, "run=7,": {"run": "7,"}} {
		exactID := f.acquireNamedLease("exact", 0, labels).ID
		f.runCommand(0, "release", "--label", label, "--yes", "--json").assertResults(resultsByLease{exactID: {"released"}})
		f.runCommand(2, "release", "--label", label, "--yes", "--json").assertError("usage", "")
	}
	f.AssertMachines(wellFormedID, 1)
}

func TestReleaseSelected_RejectsEmptySelectors(t *testing.T) {
	f := newFixture(t)
	id := string(f.acquireNamedLease("web", 0, nil).ID)
	f.assertNoWrites(func() {
		for _, args := range [][]string{
			{}, {"--backend", "proxmox_vm"}, {"--no-ttl=false"}, {"--name", ""}, {"--name", "*"}, {"--user", " "}, {"--label", ""},
			{"--no-ttl", "--backend", ""}, {"--no-ttl", ""}, {"--no-ttl", id}, {"--backend", "proxmox_lxc", id}, {"--all"},
			{"--no-ttl", "--expires-within", "1h"}, {"--no-ttl", "--parallelism", "0"},
		} {
			f.runCommand(2, append(args, "release", "--yes", "--json")...).assertError("usage", "")
		}
	})
}

func TestReleaseSelected_SkipsLeaseChangedDuringPrompt(t *testing.T) {
	f := newFixture(t)
	adoptedID := f.acquireNamedLease("web", 25*time.Hour, lease.Labels{"run": "1"}).ID
	f.runWithConfirmation(func() { f.acquireNamedLease("web", 25*time.Hour, lease.Labels{"run": "2"}) }, 0, "release", "--label", "run=1", "--json").
		assertResults(resultsByLease{adoptedID: {"skipped"}})
	f.runWithConfirmation(func() { f.runCommand(0, "extend", "web", "--ttl", "8h") }, 0, "release", "--expires-within", "2h", "--json").
		assertResults(resultsByLease{adoptedID: {"skipped"}})
	f.AssertPhase(adoptedID, lease.Acquired)
	f.AssertMachines(adoptedID, 1)
}

func TestReleaseSelected_ContinuesAfterFailure(t *testing.T) {
	f := newFixture(t)
	undeletableID, nextID := f.acquireLeaseForRun("1"), f.acquireLeaseForRun("1")
	allowDelete := f.denyDelete(undeletableID)
	r := f.runCommand(1, "release", "--label", "run=1", "--yes", "--json", "--parallelism", "1")
	r.assertResults(resultsByLease{undeletableID: {"failed"}, nextID: {"released"}})
	assertText(t, r.out, `"code": "lease_not_released"`)
	f.AssertMachines(nextID, 0)

	allowDelete()
	f.runCommand(0, "release", "--label", "run=1", "--yes", "--json").assertResults(resultsByLease{undeletableID: {"released"}})
	f.AssertMachines(undeletableID, 0)
}

func TestReleaseSelected_ProbesUnavailableBackendOnce(t *testing.T) {
	f := newFixture(t)
	firstID, secondID := f.acquireLeaseForRun("1"), f.acquireLeaseForRun("1")
	f.pve.Proxy().ClearRequests()
	resume := f.blockResponses()
	f.runCommand(1, "release", "--label", "run=1", "--yes", "--json", "--timeout=2s").assertResults(resultsByLease{firstID: {"failed"}, secondID: {"failed"}})
	if requests := f.pve.Proxy().Requests(); len(requests) > 1 {
		t.Errorf("an unresponsive backend was sent %d requests, expected one", len(requests))
	}
	resume()
	f.runCommand(0, "reap", "--yes", "--json").assertResults(resultsByLease{firstID: {"released"}, secondID: {"released"}})
	f.AssertMachines(firstID, 0)
}

func TestSelectors_MatchDecomposedUnicode(t *testing.T) {
	f := newFixture(t)
	const composed, decomposed = "caf\u00e9", "cafe\u0301"
	id := f.acquireNamedLease(composed, 0, lease.Labels{"site": composed}).ID
	for _, selector := range [][]string{
		{"--name", decomposed}, {"--name", decomposed + "*"}, {"--label", "site=" + decomposed},
		{"--label", "site=" + decomposed, "--label", "site=" + composed},
	} {
		f.runCommand(0, append(selector, "release", "--dry-run", "--json")...).assertResults(resultsByLease{id: {"released"}})
	}
	f.runCommand(0, "release", decomposed, "--dry-run", "--json").assertChanged(true)
}
