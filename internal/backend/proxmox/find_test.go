package proxmox_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func (f *fixture) newQuery(age cache.Age, assigned map[lease.Address]lease.ID) engine.Query {
	return engine.Query{ID: f.id, Age: age, Assigned: func(context.Context) (map[lease.Address]lease.ID, error) {
		return assigned, nil
	}}
}

func (f *fixture) injectConfigReadError(vmid, status int) {
	f.sim.InjectFault(proxmoxsim.Fault{
		Path: guestURL + "/config", VMID: vmid, Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(status, ""),
	})
}

func TestAcquire_RequestCountIsIndependentOfGuestCount(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.AddUnrelatedGuests(10_000, 200)
	// With every task ended before its first poll, the count does not depend on speed.
	f.waitForTasksAfterEachWrite()
	f.acquireGuest(nil)
	f.MustInspect(f.id)
	f.MustRelease(f.id)
	if requests := f.sim.Requests(); len(requests) > 70 {
		t.Errorf("%d requests, expected at most 70:\n%v", len(requests), requests[:min(len(requests), 90)])
	}
}

func TestInspect_LostCreatesShareGuestList(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.AddUnrelatedGuests(10_000, 200)
	f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RejectRequest(http.StatusBadGateway, "")})
	f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeUncertain)
	f.AdvancePastSettleTime()
	requestCount := len(f.sim.Requests())
	f.MustInspect(f.id)
	if requests := f.sim.Requests()[requestCount:]; len(requests) >= 25 {
		t.Errorf("%d requests, expected under 25", len(requests))
	}
}

func TestFind_RefreshesCachedGuestList(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	ctx, longRunningEngine := f.NewEngine()
	_, err := longRunningEngine.Acquire(ctx, f.NewRequest(backendtest.NewID(), nil))
	env.Must(f, err)
	otherLedger := backendtest.NewFixture(t, f.Sys)
	_, err = otherLedger.Acquire(otherLedger.NewRequest(f.id, nil))
	env.Must(f, err)
	time.Sleep(engine.MaxCacheAge)
	_, err = longRunningEngine.Acquire(ctx, f.newSpecRequest(nil))
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	f.AssertMachines(f.id, 1)
}

func TestFind_ReadsOnlyCandidates(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	otherID, marker := backendtest.NewID(), "lease="+string(f.id)
	for vmid, config := range map[int]proxmoxsim.Config{
		700: {"name": f.id.MachineName(), "description": marker},
		701: {"name": "renamed", "tags": "ci;crabbox", "description": marker},
		702: {"name": "earlier-guest", "lock": "clone", "description": marker},
		703: {"name": otherID.MachineName(), "description": marker}, // the earlier guest's name
		704: {"name": f.id.MachineName(), "description": "lease=" + string(otherID)},
		710: {"name": "foreign", "tags": "crabbox-like"},
		711: {"name": otherID.MachineName(), "tags": "crabbox"},
		712: {"name": "assigned", "tags": "crabbox"},
		713: {},
	} {
		f.sim.AddGuest(proxmoxsim.Guest{VMID: vmid, Config: config})
	}
	connection, err := f.Connect()
	env.Must(f, err)
	findAddresses := func(age cache.Age) (addresses []lease.Address) {
		machines, err := connection.Find(t.Context(), f.newQuery(age, map[lease.Address]lease.ID{"700": otherID, "703": f.id, "712": otherID}))
		env.Must(f, err)
		for _, m := range machines {
			addresses = append(addresses, m.Address)
		}
		return addresses
	}
	assertEqual(f, "found", findAddresses(cache.Cached), []lease.Address{"700", "701", "702", "703"})
	var readVMIDs []int
	for _, r := range f.listRequests(http.MethodGet, "/config") {
		readVMIDs = append(readVMIDs, r.VMID)
	}
	assertEqual(f, "read", slices.Sorted(slices.Values(readVMIDs)), []int{700, 701, 702, 703, 704})

	f.sim.RemoveGuest(700)
	f.sim.AddGuest(proxmoxsim.Guest{VMID: 705, Config: proxmoxsim.Config{"name": f.id.MachineName(), "description": marker}})
	assertEqual(f, "found without the cache", findAddresses(cache.Fresh), []lease.Address{"701", "702", "703", "705"})
}

func TestFind_IncludesUnnamedGuest(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.EditConfig(f.acquireGuest(nil).VMID, proxmoxsim.Config{"tags": ""})
	emptyLedger := backendtest.NewFixture(t, f.Sys)
	_, err := emptyLedger.Acquire(emptyLedger.NewRequest(f.id, nil))
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	f.assertCreateCount(1)
}

func TestFind_UnreadableGuest(t *testing.T) {
	table := map[string]func(*fixture){}
	for _, status := range []int{http.StatusInternalServerError, proxmoxsim.StatusTimeout} {
		table[fmt.Sprint("blocks nothing if it is a foreign guest: ", status)] = func(f *fixture) {
			f.sim.AddUnrelatedGuests(300, 1)
			f.injectConfigReadError(300, status)
			f.acquireGuest(nil)
			connection, err := f.Connect()
			env.Must(f, err)
			machines, err := connection.List(f.Context(), "")
			env.Must(f, err)
			assertEqual(f, "listed", len(machines), 1)
			f.MustRelease(f.id)
		}
		table[fmt.Sprint("blocks the lease in its name, and a list: ", status)] = func(f *fixture) {
			f.sim.AddGuest(proxmoxsim.Guest{VMID: 300, Config: proxmoxsim.Config{"name": f.id.MachineName()}})
			f.injectConfigReadError(300, status)
			assertErrorContains(f, f.tryAcquireWithRetryLimit(nil), "VM 300")
			f.assertCreateCount(0)
			connection, err := f.Connect()
			env.Must(f, err)
			_, err = connection.List(f.Context(), "")
			assertErrorContains(f, err, "VM 300")
			f.id = backendtest.NewID()
			f.acquireGuest(nil)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, table)
}

func TestFind_NonMemberNodeIsOffline(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.acquireGuestOnNode2()
	f.sim.PushStats()
	f.sim.SetNodeMember(proxmoxsim.Node2, false)
	assertNoWrites := f.expectNoWrites()
	f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeBackend, "offline")
	f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, "offline")
	assertNoWrites()
	f.sim.SetNodeMember(proxmoxsim.Node2, true)
	f.MustRelease(f.id)
}

func TestFind_SkipsRemovedNode(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.AddGuest(proxmoxsim.Guest{VMID: 300, Node: proxmoxsim.Node2})
	f.sim.RemoveNode(proxmoxsim.Node2)
	f.acquireGuest(nil)
	connection, err := f.Connect()
	env.Must(f, err)
	machines, err := connection.List(t.Context(), "")
	env.Must(f, err)
	assertEqual(f, "listed", len(machines), 1)
	f.MustRelease(f.id)
}

func TestAPI_RetriesReadAfter500(t *testing.T) {
	table := map[string]func(*fixture){}
	for _, path := range []string{guestURL + "/status/current", "/cluster/resources", "/cluster/nextid", "/nodes/*/tasks"} {
		table[strings.ReplaceAll(path, "/", " ")] = func(f *fixture) {
			fault := f.sim.InjectFault(proxmoxsim.Fault{Path: path, Effect: proxmoxsim.RejectRequest(500, proxmoxsim.StatusReadInterrupted)})
			f.acquireGuest(nil)
			f.MustRelease(f.id)
			assertEqual(f, "failed reads", fault.HitCount(), 1)
		}
	}
	runCases(t, ct, proxmoxsim.Options{}, table)
}
