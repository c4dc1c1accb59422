package proxmox_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// observeMachine returns the lease's machine and its handle, from a new connection.
func (f *fixture) observeMachine() engine.Observation {
	f.Helper()
	connection, err := f.Connect()
	env.Must(f, err)
	observation, err := connection.Observe(f.Context(), engine.NewTarget(f.GetLease(f.id)))
	env.Must(f, err)
	return observation
}

// acquireNamedLease acquires a named lease with a ttl of one hour, and returns its guest.
func (f *fixture) acquireNamedLease(overrides attrs) proxmoxsim.Guest {
	f.Helper()
	request := f.NewRequest("", f.Sys.BuildSpec(overrides))
	request.Name, request.TTL, request.GracePeriod = "dev", time.Hour, 24*time.Hour
	result, err := f.Acquire(request)
	env.Must(f, err)
	f.id = result.ID
	return f.getGuest()
}

// stopMachine calls Handle.Stop until the machine is stopped, as the engine does.
func (f *fixture) stopMachine() {
	f.Helper()
	for range 3 {
		if observation := f.observeMachine(); !observation.Machine.Stopped {
			env.Must(f, observation.Handle.Stop(f.Context()))
		}
	}
	assertEqual(f, "running", f.getGuest().Running, false)
}

func (f *fixture) startMachine() {
	f.Helper()
	ctx, eng := f.NewEngine()
	result, err := eng.Update(ctx, f.id, reconcile.Update{Start: true, WaitForReady: true})
	env.Must(f, err)
	assertEqual(f, "ready", result.IsReady(), true)
	g := f.getGuest()
	assertEqual(f, "running, QMP status and lock", fmt.Sprint(g.Running, g.QMPStatus, g.Config["lock"]), "true")
}

func TestObserve_SuspendedVMIsStopped(t *testing.T) {
	table := map[string]func(*fixture){}
	for name, suspend := range map[string]func(*proxmoxsim.Server, int){
		"paused":     func(s *proxmoxsim.Server, vmid int) { s.SetQMPStatus(vmid, "paused") },
		"hibernated": (*proxmoxsim.Server).HibernateGuest,
	} {
		table[name+", then started"] = func(f *fixture) {
			suspend(f.sim, f.acquireNamedLease(attrs{"ip_address": "192.0.2.9/24"}).VMID)
			machine := f.MustInspect(f.id).Machine
			assertEqual(f, "stopped, ready and lock", fmt.Sprint(machine.Stopped, machine.Ready, machine.Lock), "true false")
			f.startMachine()
		}
		table[name+", then released"] = func(f *fixture) {
			suspend(f.sim, f.acquireGuest(nil).VMID)
			env.Must(f, f.tryReleaseWithRetryLimit())
			f.AssertMachines(f.id, 0)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, table)
}

func TestObserve_CrashedVMHasFault(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.SetQMPStatus(f.acquireGuest(attrs{"ip_address": "192.0.2.9/24"}).VMID, "internal-error")
	machine := f.MustInspect(f.id).Machine
	assertEqual(f, "ready", machine.Ready, false)
	assertEqual(f, "has a fault", machine.Fault != nil, true)
	f.MustRelease(f.id)
}

func TestStop_ShutsDownThenForces(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		before := f.acquireNamedLease(nil)
		f.sim.IgnoreShutdown(before.VMID)
		f.stopMachine()
		assertEqual(f, "shutdowns", len(f.listRequests(http.MethodPost, "/shutdown")), 1)
		assertEqual(f, "hard stops", len(f.listRequests(http.MethodPost, "/stop")), 0)
		f.startMachine()
		f.assertGuestUnchanged(before)
	})
}

func TestStop_DisablesOnBootUntilStart(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		before := f.acquireNamedLease(attrs{"on_boot": true})
		f.stopMachine()
		assertEqual(f, "onboot", f.getGuest().Config["onboot"], "0")
		f.startMachine()
		f.assertGuestUnchanged(before)
	})
}

func TestStop_WaitsForHA(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.SetHA(f.acquireNamedLease(nil).VMID, true)
	f.stopMachine()
	assertEqual(f, "shutdowns", len(f.listRequests(http.MethodPost, "/shutdown")), 1)
}

func TestObserve_AgentFailureIsUnknown(t *testing.T) {
	table := map[string]func(*fixture){}
	for name, effect := range map[string]proxmoxsim.Effect{
		"a ping timeout":     proxmoxsim.RejectRequest(500, "QEMU guest agent is not running"),
		"an unknown message": proxmoxsim.RejectRequest(500, "E42"),
		"a proxy timeout":    proxmoxsim.RejectRequest(proxmoxsim.StatusTimeout, ""),
	} {
		table[name] = func(f *fixture) {
			f.acquireGuest(nil)
			f.sim.InjectFault(proxmoxsim.Fault{Path: guestURL + "/agent/*", Times: proxmoxsim.Always, Effect: effect})
			assertEqual(f, "readiness unknown", f.observeMachine().Machine.ReadinessUnknown, true)
		}
	}
	table["a response with no address determines readiness"] = func(f *fixture) {
		f.acquireGuest(nil)
		f.sim.SetDHCP(false)
		assertEqual(f, "readiness unknown", f.observeMachine().Machine.ReadinessUnknown, false)
	}
	runCases(t, vm, proxmoxsim.Options{}, table)
}

func TestObserve_OnePendingAgentRequestPerNode(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	leases := f.acquireLeases(4, 4, nil)
	f.sim.MigrateGuest(f.Sys.GetGuest(t, leases[3].ID).VMID, proxmoxsim.Node2)
	gate := f.sim.NewGate()
	defer gate.Open()
	fault := f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/pve1/qemu/*/agent/*", Times: proxmoxsim.Always, Effect: proxmoxsim.BlockRequest(gate)})
	connection, err := f.Connect()
	env.Must(f, err)
	readinessUnknown := make([]bool, len(leases))
	var observers errgroup.Group
	for i, l := range leases {
		observers.Go(func() error {
			observation, err := connection.Observe(f.Context(), engine.NewTarget(l.Lease))
			readinessUnknown[i] = err == nil && observation.Machine.ReadinessUnknown
			return err
		})
	}
	env.Must(f, observers.Wait())
	assertEqual(f, "readiness unknown", readinessUnknown, []bool{true, true, true, false})
	assertEqual(f, "agent requests on pve1", fault.HitCount(), 1)
}
