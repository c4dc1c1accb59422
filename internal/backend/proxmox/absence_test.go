package proxmox_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// acquireGuestOnNode2 returns a guest that the ledger records on the node that is not the endpoint.
func (f *fixture) acquireGuestOnNode2() proxmoxsim.Guest {
	f.Helper()
	f.sim.MigrateGuest(f.acquireGuest(nil).VMID, proxmoxsim.Node2)
	f.MustInspect(f.id)
	return f.getGuest()
}

func TestProveAbsent_RejectsStaleView(t *testing.T) {
	runCases(t, vm, proxmoxsim.Options{PoolScoped: true}, map[string]func(*fixture){
		"the view lacks the guest": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.sim.RemoveGuest(g.VMID)
			f.sim.StopCorosync()
			f.sim.Restore(g, g.VMID, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "no quorum")
		},
		"the view contains the VMID's previous guest": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.replaceWithForeignGuest(g.VMID, proxmoxsim.QEMU)
			f.sim.SetPool(g.VMID, proxmoxsim.Pool)
			f.sim.StopCorosync()
			f.sim.Restore(g, g.VMID, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "no quorum")
		},
		"the view is synchronized just before the quorum is checked": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.replaceWithForeignGuest(g.VMID, proxmoxsim.QEMU)
			f.sim.SetPool(g.VMID, proxmoxsim.Pool)
			f.sim.StopCorosync()
			f.sim.RemoveGuest(g.VMID)
			f.sim.AddGuest(g)
			f.sim.InjectFault(proxmoxsim.Fault{Path: "/cluster/ha/status/current", Before: func(proxmoxsim.Request) { f.sim.SetQuorum(true) }})
			assertEqual(f, "status", f.MustInspect(f.id).Status, lease.StatusAcquired)
		},
		"the view lacks the guest that a duplicate of a failed create created": func(f *fixture) {
			f.injectCreateFault(proxmoxsim.Fault{Before: func(proxmoxsim.Request) { f.sim.StopCorosync() }})
			assertErrorContains(f, f.tryAcquireWithRetryLimit(nil), "no quorum")
			f.AssertPhase(f.id, lease.Submitted)
			f.sim.SetQuorum(true)
			f.acquireGuest(nil)
		},
		"the view blocks a create before it is sent": func(f *fixture) {
			f.sim.StopCorosync()
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeRejected, "no quorum")
			f.assertCreateCount(0)
		},
	})
}

func TestProveAbsent_RequiresResponseFromGuestNode(t *testing.T) {
	destroyLaterGuest := func(f *fixture, vmid int) {
		f.sim.RemoveGuest(vmid)
		otherLedger, otherID := backendtest.NewFixture(f.T, f.Sys), backendtest.NewID()
		_, err := otherLedger.Acquire(otherLedger.NewRequest(otherID, f.Sys.BuildSpec(attrs{"vmid": vmid})))
		env.Must(f, err)
		_, err = otherLedger.Release(otherID)
		env.Must(f, err)
		f.sim.SetNodeOnline(proxmoxsim.Node2, false)
		f.assertAbsenceUnproven(diagnostic.CodeBackend, "595")
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"the VMID is free": func(f *fixture) {
			f.sim.RemoveGuest(f.acquireGuestOnNode2().VMID)
			f.sim.SetNodeOnline(proxmoxsim.Node2, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "595")
			f.sim.SetNodeOnline(proxmoxsim.Node2, true)
			f.MustRelease(f.id)
		},
		"another guest has the VMID": func(f *fixture) {
			f.replaceWithForeignGuest(f.acquireGuestOnNode2().VMID, proxmoxsim.QEMU)
			f.sim.SetNodeOnline(proxmoxsim.Node2, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "595")
		},
		"the node was removed from the cluster": func(f *fixture) {
			f.sim.RemoveGuest(f.acquireGuestOnNode2().VMID)
			f.sim.RemoveNode(proxmoxsim.Node2)
			f.assertAbsenceUnproven(diagnostic.CodeBackendError, "forget")
		},
		"the node was removed from the cluster, and its configs remain": func(f *fixture) {
			f.acquireGuestOnNode2()
			f.sim.RemoveNode(proxmoxsim.Node2)
			f.assertAbsenceUnproven(diagnostic.CodeBackendError, "forget")
		},
		"a later guest with the VMID was destroyed on another node": func(f *fixture) {
			destroyLaterGuest(f, f.acquireGuestOnNode2().VMID)
		},
		"a later guest with the VMID was destroyed after the release had begun": func(f *fixture) {
			vmid := f.acquireGuestOnNode2().VMID
			f.sim.SetNodeOnline(proxmoxsim.Node2, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "595")
			destroyLaterGuest(f, vmid)
		},
		"the node is down and still has the config": func(f *fixture) {
			f.acquireGuestOnNode2()
			f.sim.SetNodeOnline(proxmoxsim.Node2, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "forget")
		},
	})
}

// assertLeftovers requires an unverified clean-up whose leftovers include each text.
func (f *fixture) assertLeftovers(texts ...string) {
	f.Helper()
	l := f.GetLease(f.id)
	assertEqual(f, "clean-up verified", l.IsCleanupVerified(), false)
	for _, text := range texts {
		if !strings.Contains(strings.Join(l.Leftovers, "\n"), text) {
			f.Errorf("leftovers = %q, expected %q among them", l.Leftovers, text)
		}
	}
}

func (f *fixture) assertOrphansReported() {
	f.Helper()
	if len(f.sim.ListOrphanedVolumes()) == 0 {
		f.Fatal("no volume was orphaned")
	}
	f.assertLeftovers(f.sim.ListOrphanedVolumes()...)
}

func forEachDialect(t *testing.T, run func(*testing.T, proxmoxsim.Options)) {
	t.Helper()
	t.Parallel()
	for _, dialect := range []proxmoxsim.Dialect{proxmoxsim.PVE8, proxmoxsim.PVE93} {
		t.Run(fmt.Sprint(dialect), func(t *testing.T) {
			run(t, proxmoxsim.Options{Dialect: dialect, PoolScoped: dialect == proxmoxsim.PVE93})
		})
	}
}

func TestRelease_ReportsDisksOnOfflineStorage(t *testing.T) {
	forEachDialect(t, func(t *testing.T, opts proxmoxsim.Options) {
		forEachFlavor(t, opts, func(f *fixture) {
			f.acquireGuest(nil)
			f.sim.SetStorageOnline(proxmoxsim.LocalStorage, false)
			if f.flavor == vm || opts.Dialect == proxmoxsim.PVE93 {
				f.MustRelease(f.id)
				f.assertOrphansReported()
				return
			}
			f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, "unable to activate storage")
			f.sim.SetStorageOnline(proxmoxsim.LocalStorage, true)
			f.MustRelease(f.id)
			assertEqual(f, "clean-up verified", f.GetLease(f.id).IsCleanupVerified(), true)
		})
	})
}

func TestRelease_ReportsLeftovers(t *testing.T) {
	const taskLog = "/nodes/*/tasks/*/log"
	runCases(t, vm, proxmoxsim.Options{Dialect: proxmoxsim.PVE8}, map[string]func(*fixture){
		"are found by a later run, on the node that the guest had migrated to": func(f *fixture) {
			f.sim.MigrateGuest(f.acquireGuest(nil).VMID, proxmoxsim.Node2)
			f.sim.SetStorageOnline(proxmoxsim.LocalStorage, false)
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodDelete, Effect: proxmoxsim.DropResponse(), After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle() }})
			fault := f.sim.InjectFault(proxmoxsim.Fault{Path: taskLog, Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusTimeout, "")})
			f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased)
			f.AssertMachines(f.id, 0)
			fault.Remove()
			f.MustRelease(f.id)
			f.assertOrphansReported()
		},
		"are assumed if the log request is denied": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.sim.InjectFault(proxmoxsim.Fault{Path: taskLog, Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(http.StatusForbidden, "Forbidden")})
			f.MustRelease(f.id)
			f.assertLeftovers(fmt.Sprint(g.VMID))
		},
		"are assumed if the task is deleted": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodDelete, After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle(); f.sim.ClearTaskHistory() }})
			f.MustRelease(f.id)
			f.assertLeftovers(fmt.Sprint(g.VMID))
		},
		"are assumed if the task is deleted by the next run": func(f *fixture) {
			g := f.acquireGuest(nil)
			fault := f.sim.InjectFault(proxmoxsim.Fault{Path: taskLog, Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusTimeout, "")})
			f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased)
			f.AssertMachines(f.id, 0)
			fault.Remove()
			f.sim.ClearTaskHistory()
			f.MustRelease(f.id)
			f.assertLeftovers(fmt.Sprint(g.VMID))
		},
		"are empty if an unrelated storage is offline": func(f *fixture) {
			f.acquireGuest(nil)
			f.sim.SetStorageOnline(proxmoxsim.SharedStorage, false)
			f.MustRelease(f.id)
			assertEqual(f, "clean-up verified", f.GetLease(f.id).IsCleanupVerified(), true)
		},
		"of the VMID's previous guest are neither claimed nor deleted": func(f *fixture) {
			f.acquireGuest(attrs{"vmid": 700})
			f.sim.SetStorageOnline(proxmoxsim.LocalStorage, false)
			f.MustRelease(f.id)
			f.sim.SetStorageOnline(proxmoxsim.LocalStorage, true)
			f.id = backendtest.NewID()
			f.acquireGuest(attrs{"vmid": 700, "full_clone": true, "storage": proxmoxsim.SharedStorage})
			f.MustRelease(f.id)
			assertEqual(f, "clean-up verified", f.GetLease(f.id).IsCleanupVerified(), true)
			assertEqual(f, "orphans", len(f.sim.ListOrphanedVolumes()), 2)
		},
	})
}

func TestRelease_ReportsPartialDisk(t *testing.T) {
	forEachDialect(t, func(t *testing.T, opts proxmoxsim.Options) {
		t.Parallel()
		opts.PoolScoped = false // a killed worker's guest never joins the pool
		for _, responseLost := range []bool{false, true} {
			t.Run(fmt.Sprint("response lost ", responseLost), func(t *testing.T) {
				forEachFlavor(t, opts, func(f *fixture) {
					f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.DiskHalfWritten, Kill: true})
					if responseLost {
						f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.DropResponse()})
					}
					assertErrorContains(f, f.tryAcquireWithRetryLimit(attrs{"vmid": 700}), "locked")
					f.AdvancePastSettleTime()
					if f.sim.Unlock(700); f.flavor == ct {
						f.sim.RemoveGuest(700) // it has no marker yet
					}
					f.MustRelease(f.id)
					assertEqual(f, "orphans", len(f.sim.ListOrphanedVolumes()), 1)
					f.assertLeftovers("vm-700-")
				})
			})
		}
	})
}

func TestAPI_InvalidCredentialIsDenied(t *testing.T) {
	assertDenied := func(f *fixture, err error) {
		f.Helper()
		denied := errors.Is(err, diagnostic.ErrDenied)
		if _, transient := errors.AsType[*engine.TransientError](err); !denied || transient {
			f.Errorf("error = %v: denied %t, transient %t", err, denied, transient)
		}
	}
	releaseAfter := func(change func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			f.acquireGuest(nil)
			change(f)
			_, err := f.Release(f.id)
			assertDenied(f, err)
			if loginCount := len(f.listRequests(http.MethodPost, "/access/ticket")); loginCount > 1 {
				f.Errorf("%d logins, expected at most 1", loginCount)
			}
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"a revoked token":                 releaseAfter(func(f *fixture) { f.sim.RevokeToken(proxmoxsim.TokenID) }),
		"an invalid password":             releaseAfter(func(f *fixture) { f.setSettings(attrs{"username": proxmoxsim.RootUser, "password": "wrong"}) }),
		"no privilege to stop":            releaseAfter(func(f *fixture) { f.sim.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.PowerMgmt") }),
		"no privilege to read the quorum": releaseAfter(func(f *fixture) { f.sim.RevokePrivileges(proxmoxsim.TokenID, "/", "Sys.Audit") }),
		"a privilege that the preflight does not check": func(f *fixture) {
			f.sim.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.PowerMgmt")
			assertDenied(f, f.tryAcquire(nil))
		},
	})
}
