package proxmox_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestRelease_SkipsReplacedGuest(t *testing.T) {
	t.Parallel()
	for _, flavor := range flavors[:2] {
		for _, kind := range []proxmoxsim.Kind{proxmoxsim.QEMU, proxmoxsim.LXC} {
			for write, nthConfigRead := range map[string]int{"stop": 2, "delete": 3} {
				t.Run(fmt.Sprint(flavor, "/", kind, "/", write), func(t *testing.T) {
					f := newFixture(t, flavor, proxmoxsim.Options{})
					g, foreign := f.acquireGuest(nil), make(chan proxmoxsim.Guest, 1)
					// The engine has classified the guest by now, and only the last check remains.
					f.sim.InjectFault(proxmoxsim.Fault{Path: guestURL + "/config", Nth: nthConfigRead, Before: func(proxmoxsim.Request) { foreign <- f.replaceWithForeignGuest(g.VMID, kind) }})
					f.MustRelease(f.id)
					f.assertGuestUnchanged(<-foreign)
				})
			}
		}
	}
}

func TestRelease_FollowsMigration(t *testing.T) {
	t.Parallel()
	for path, requestCount := range map[string]int{
		guestURL + "/config": 4, guestURL + "/status/*": 2, "/nodes/*/*/[0-9]*": 1, "/nodes/*/tasks": 1, "/cluster/resources": 1,
	} {
		for nth := 1; nth <= requestCount; nth++ {
			t.Run(fmt.Sprint(path, nth), func(t *testing.T) {
				f := newFixture(t, flavors[nth%2], proxmoxsim.Options{})
				g := f.acquireGuest(nil)
				fault := f.sim.InjectFault(proxmoxsim.Fault{Path: path, Nth: nth, Before: func(proxmoxsim.Request) { f.sim.MigrateGuest(g.VMID, proxmoxsim.Node2) }})
				f.MustRelease(f.id)
				assertEqual(f, "migrations", fault.HitCount(), 1)
				assertEqual(f, "reason", f.GetLease(f.id).Reason, lease.Destroyed)
			})
		}
	}
}

func TestInspect_FollowsMigration(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{Dialect: proxmoxsim.PVE8}, func(f *fixture) {
		g := f.acquireGuest(nil)
		f.sim.MigrateGuest(g.VMID, proxmoxsim.Node2)
		staleResponse := fmt.Sprintf(`{"data":[{"type":%q,"node":"pve1","vmid":%d}]}`, g.Kind, g.VMID)
		f.Sys.Proxy().AddRule(faultproxy.Rule{
			Match: faultproxy.MatchRoute("", "/cluster/resources"), Times: 2, Response: &faultproxy.Response{Status: http.StatusOK, Body: staleResponse},
		})
		l := f.MustInspect(f.id)
		assertEqual(f, "status and node", fmt.Sprint(l.Status, string(l.Machine.Outputs["node"])), `acquired"pve2"`)
		f.MustRelease(f.id)
		assertEqual(f, "the delete", f.listRequests(http.MethodDelete, "")[0].Path, fmt.Sprintf("/nodes/pve2/%s/%d", g.Kind, g.VMID))
	})
}

func TestRelease_HandlesGuestStates(t *testing.T) {
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"finishes although the VMID is reused immediately": func(f *fixture) {
			laterGuest := make(chan proxmoxsim.Guest, 1)
			g := f.acquireGuest(nil)
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodDelete, After: func(proxmoxsim.Request) {
				f.sim.WaitUntilIdle()
				laterGuest <- f.sim.AddGuest(proxmoxsim.Guest{VMID: g.VMID})
			}})
			f.MustRelease(f.id)
			f.assertGuestUnchanged(<-laterGuest)
		},
		"does not delete a guest that reused the VMID after the last check": func(f *fixture) {
			g, otherLedger, otherLeaseID := f.acquireGuest(nil), backendtest.NewFixture(f, f.Sys), backendtest.NewID()
			req := otherLedger.NewRequest(otherLeaseID, f.Sys.BuildSpec(attrs{"vmid": g.VMID}))
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodDelete, Before: func(proxmoxsim.Request) {
				f.sim.RemoveGuest(g.VMID)
				if _, err := otherLedger.Acquire(req); err != nil {
					f.Error(err)
				}
				f.sim.SetRunning(g.VMID, false)
			}})
			f.MustRelease(f.id)
			f.AssertMachines(otherLeaseID, 1)
		},
		"does not remove the protection of a later guest": func(f *fixture) {
			g, laterGuests := f.acquireGuest(nil), make(chan proxmoxsim.Guest, 1)
			otherLedger := backendtest.NewFixture(f, f.Sys)
			req := otherLedger.NewRequest(backendtest.NewID(), f.Sys.BuildSpec(attrs{"vmid": g.VMID}))
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Before: func(proxmoxsim.Request) {
				f.sim.RemoveGuest(g.VMID)
				_, _ = otherLedger.Acquire(req)
				laterGuest, _ := f.sim.Guest(g.VMID)
				laterGuests <- laterGuest
			}})
			f.MustRelease(f.id)
			laterGuest := <-laterGuests
			f.assertConfig(laterGuest, proxmoxsim.Config{"protection": "1"})
			f.assertGuestUnchanged(laterGuest)
		},
		"stops a guest that was started again, and removes a new protection": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodDelete, Before: func(proxmoxsim.Request) { f.sim.SetRunning(g.VMID, true) }})
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodDelete, Nth: 2, Before: func(proxmoxsim.Request) { f.sim.EditConfig(g.VMID, proxmoxsim.Config{"protection": "1"}) }})
			f.MustRelease(f.id)
			assertEqual(f, "deletes", len(f.listRequests(http.MethodDelete, "")), 3)
		},
		"stops a guest under HA once": func(f *fixture) {
			f.sim.SetHA(f.acquireGuest(nil).VMID, true)
			f.MustRelease(f.id)
			assertEqual(f, "stops", len(f.listRequests(http.MethodPost, "/stop")), 1)
		},
		"waits for a backup, a snapshot or a migration": func(f *fixture) {
			g := f.acquireGuest(nil)
			assertNoWrites := f.expectNoWrites()
			for _, lock := range []string{"backup", "snapshot", "migrate"} {
				f.sim.Lock(g.VMID, lock)
				assertEqual(f, "ready", f.MustInspect(f.id).Machine.Ready, true)
				f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, "locked ("+lock+")")
			}
			assertNoWrites()
			f.sim.Unlock(g.VMID)
			f.MustRelease(f.id)
		},
		"reports the remedy for a killed destroy task": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.DestroyWiped, Kill: true})
			f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, "locked (destroyed)", fmt.Sprint("qm destroy ", g.VMID))
			f.sim.RemoveGuest(g.VMID)
			f.MustRelease(f.id)
		},
		"skips a guest that was converted to a template": func(f *fixture) {
			f.sim.EditConfig(f.acquireGuest(nil).VMID, proxmoxsim.Config{"template": "1"})
			defer f.expectNoWrites()()
			f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, "template")
		},
	})
}

func TestRelease_SendsDestroyOnce(t *testing.T) {
	t.Parallel()
	for _, step := range []proxmoxsim.Step{proxmoxsim.DestroyForked, proxmoxsim.DestroyWiped, proxmoxsim.DestroyUnlinked} {
		for _, flavor := range flavors[:2] {
			t.Run(fmt.Sprint(flavor, "/", step), func(t *testing.T) {
				f := newFixture(t, flavor, proxmoxsim.Options{PoolScoped: flavor == vm})
				f.acquireGuest(nil)
				gate := f.sim.PauseAt(step)
				f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodDelete, Effect: proxmoxsim.DropResponse(), After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle() }})
				f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased)
				gate.Open()
				f.sim.WaitUntilIdle()
				f.MustRelease(f.id)
				assertEqual(f, "deletes", len(f.listRequests(http.MethodDelete, "")), 1)
			})
		}
	}
}

// assertAbsenceUnproven requires that neither a refresh nor a release writes a tombstone.
func (f *fixture) assertAbsenceUnproven(code diagnostic.Code, text string) {
	f.Helper()
	defer f.expectNoWrites()()
	_, err := f.WithRetryLimit(2).Inspect(f.id)
	f.assertError(err, code, text)
	f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, text)
	f.AssertPhase(f.id, lease.Releasing)
}

func TestProveAbsent_NeedsEvidence(t *testing.T) {
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"a hidden guest": func(f *fixture) {
			f.sim.HideGuest(f.acquireGuest(nil).VMID)
			f.assertAbsenceUnproven(diagnostic.CodeBackendError, "VM.Audit")
		},
		"a revoked token": func(f *fixture) {
			f.acquireGuest(nil)
			f.sim.RevokeToken(proxmoxsim.TokenID)
			f.assertAbsenceUnproven(diagnostic.CodeBackendError, "401")
		},
		"an offline node": func(f *fixture) {
			f.sim.MigrateGuest(f.acquireGuest(nil).VMID, proxmoxsim.Node2)
			f.MustInspect(f.id)
			f.sim.SetNodeOnline(proxmoxsim.Node2, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "595")
			f.sim.SetNodeOnline(proxmoxsim.Node2, true)
			f.MustRelease(f.id)
		},
		"a stale view without quorum": func(f *fixture) {
			g := f.acquireGuest(nil)
			f.sim.RemoveGuest(g.VMID)
			f.sim.SetQuorum(false)
			f.sim.Restore(g, g.VMID, false)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "no quorum")
		},
		"a lost guest list and a migration": func(f *fixture) {
			f.sim.MigrateGuest(f.acquireGuest(nil).VMID, proxmoxsim.Node2)
			f.sim.SetGuestListLost(true)
			f.assertAbsenceUnproven(diagnostic.CodeBackend, "pve-cluster")
		},
		"a guest list lost after it was read": func(f *fixture) {
			g := f.acquireGuest(nil)
			ctx, eng := f.NewEngine()
			_, err := eng.Acquire(ctx, f.newSpecRequest(nil))
			env.Must(f, err)
			f.sim.HideGuest(g.VMID)
			f.sim.SetGuestListLost(true)
			_, err = eng.Inspect(ctx, f.id)
			f.assertError(err, diagnostic.CodeBackend, "pve-cluster")
		},
	})
}

func TestPrivileges_PoolScopedToken(t *testing.T) {
	runCases(t, ct, proxmoxsim.Options{PoolScoped: true}, map[string]func(*fixture){
		"releases the only visible guest": func(f *fixture) {
			f.sim.RemoveGuest(proxmoxsim.VMTemplate)
			f.sim.RemoveGuest(proxmoxsim.CTTemplate)
			f.acquireGuest(attrs{"tags": []string{"ci"}})
			f.MustRelease(f.id)
			if history := f.GetHistory(f.id); !strings.Contains(history, "no other guest is visible") {
				f.Errorf("the history does not report the proof's limitation:\n%s", history)
			}
		},
		"writes no tombstone for a guest that was removed from the pool": func(f *fixture) {
			f.sim.SetPool(f.acquireGuest(nil).VMID, "")
			f.assertAbsenceUnproven(diagnostic.CodeBackendError, "VM.Audit")
		},
		"returns an error that suggests setting pool": func(f *fixture) {
			f.assertError(f.tryAcquire(attrs{"pool": ""}), diagnostic.CodeRejected, "set pool")
		},
	})
}

func TestOfflineNode_BlocksOnlyItsLeases(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	offlineLeaseID := f.id
	f.sim.MigrateGuest(f.acquireGuest(nil).VMID, proxmoxsim.Node2)
	f.sim.AddGuest(proxmoxsim.Guest{VMID: 300, Node: proxmoxsim.Node2})
	f.sim.PushStats()

	f.id = backendtest.NewID()
	g := f.acquireGuest(nil)
	f.sim.MigrateGuest(g.VMID, proxmoxsim.Node2)
	f.MustInspect(f.id)
	f.sim.MigrateGuest(g.VMID, proxmoxsim.Node1) // as HA does when the recorded node fails
	f.sim.SetNodeOnline(proxmoxsim.Node2, false)
	f.MustRelease(f.id)

	emptyLedger := backendtest.NewFixture(t, f.Sys)
	_, err := emptyLedger.Acquire(emptyLedger.NewRequest(offlineLeaseID, nil))
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	f.assertCreateCount(2)

	connection, err := f.Connect()
	env.Must(f, err)
	scope, err := connection.Scope(t.Context(), "retired-node")
	env.Must(f, err)
	assertEqual(f, "scope", string(scope.Scope), "proxmox:"+f.sim.Fingerprint())
}

func TestIdentity_MismatchFailsClosed(t *testing.T) {
	expectMismatch := func(remedy diagnostic.Remedy, change func(*proxmoxsim.Server, proxmoxsim.Guest)) func(*fixture) {
		return func(f *fixture) {
			change(f.sim, f.acquireGuest(nil))
			defer f.expectNoWrites()()
			f.assertMismatch(f.tryAcquire(nil), remedy)
			f.assertMismatch(f.tryReleaseWithRetryLimit(), remedy)
			f.AssertPhase(f.id, lease.Acquired)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"a rollback": expectMismatch(diagnostic.RemedyRebind, func(s *proxmoxsim.Server, g proxmoxsim.Guest) { s.Rollback(g.VMID) }),
		"a restore":  expectMismatch(diagnostic.RemedyRebind, func(s *proxmoxsim.Server, g proxmoxsim.Guest) { s.Restore(g, g.VMID, false) }),
		"an overwritten description": expectMismatch("", func(s *proxmoxsim.Server, g proxmoxsim.Guest) {
			s.EditConfig(g.VMID, proxmoxsim.Config{"description": "mine now"})
		}),
		"another VMID": expectMismatch(diagnostic.RemedyRelease, func(s *proxmoxsim.Server, g proxmoxsim.Guest) {
			s.RemoveGuest(g.VMID)
			s.Restore(g, 300, false)
		}),
		"a container with the marker": expectMismatch(diagnostic.RemedyForget, func(s *proxmoxsim.Server, g proxmoxsim.Guest) {
			s.RemoveGuest(g.VMID)
			s.AddGuest(proxmoxsim.Guest{VMID: g.VMID, Kind: proxmoxsim.LXC, Config: proxmoxsim.Config{"description": g.Config["description"]}})
		}),
		"a new root CA": func(f *fixture) {
			f.acquireGuest(nil)
			f.sim.ReplaceRootCA()
			assertNoWrites := f.expectNoWrites()
			backendtest.AssertError(f, f.tryReleaseWithRetryLimit(), diagnostic.CodeConflict, diagnostic.ScopeChanged)
			assertNoWrites()
			ctx, eng := f.NewEngine()
			_, _, err := eng.Rebind(ctx, f.id)
			env.Must(f, err)
			f.MustRelease(f.id)
		},
	})
}
