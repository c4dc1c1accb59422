package proxmox_test

import (
	"fmt"
	"net/http"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

var createSteps = map[proxmoxtest.Flavor][]proxmoxsim.Step{
	vm:      {proxmoxsim.CloneForked, proxmoxsim.CloneStub, proxmoxsim.CloneMarked, proxmoxsim.CloneUnlocked, proxmoxsim.CloneMoved},
	ct:      {proxmoxsim.CreateStub, proxmoxsim.CreateMarked, proxmoxsim.CreateJoining},
	ctClone: {proxmoxsim.CloneForked, proxmoxsim.CloneMarked, proxmoxsim.CloneUnlocked, proxmoxsim.CloneMoved},
}

func TestCreate_WaitsAtEveryStep(t *testing.T) {
	t.Parallel()
	for flavor, steps := range createSteps {
		for _, step := range steps {
			for name, testCase := range map[string]struct {
				opts   proxmoxsim.Options
				effect proxmoxsim.Effect
			}{
				"a response":                      {},
				"no response":                     {effect: proxmoxsim.DropResponse()},
				"no response, PVE 8, pool-scoped": {proxmoxsim.Options{Dialect: proxmoxsim.PVE8, PoolScoped: true}, proxmoxsim.FailResponse(proxmoxsim.StatusTimeout, "")},
			} {
				t.Run(fmt.Sprint(flavor, "/", step, "/", name), func(t *testing.T) {
					f := newFixture(t, flavor, testCase.opts)
					gate := f.sim.PauseAt(step)
					f.injectCreateFault(proxmoxsim.Fault{Effect: testCase.effect})
					f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady, "UPID:")
					f.AdvancePastSettleTime()
					assertEqual(f, "status", f.MustInspect(f.id).Status, lease.StatusPending)
					f.AssertPhase(f.id, lease.Submitted)
					assertEqual(f, "writes", len(f.sim.Writes()), 1)
					gate.Open()
					f.acquireGuest(nil)
					f.assertCreateCount(1)
				})
			}
		}
	}
}

func TestRelease_WaitsForCloneTask(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	gate := f.sim.PauseAt(proxmoxsim.CloneForked)
	f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.DropResponse()})
	f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady)
	f.AdvancePastSettleTime()
	f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, "UPID:")
	fault := f.sim.InjectFault(proxmoxsim.Fault{
		Path: "/nodes/*/tasks", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(500, "unable to read the task index"),
	})
	f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased, "unable to read the task index")
	fault.Remove()
	gate.Open()
	f.MustRelease(f.id)
	assertEqual(f, "guests created, and remaining", []int{f.sim.Counts().GuestsCreated, len(f.sim.ListCreatedGuests())}, []int{1, 0})
}

func TestCreate_IgnoresUnrelatedClone(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.PauseAt(proxmoxsim.CloneStub)
	f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady)
	f.id = backendtest.NewID()
	f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.DropResponse()})
	f.acquireGuest(nil)
}

func TestCreate_RetriesAfterVMIDConflict(t *testing.T) {
	t.Parallel()
	for _, flavor := range flavors {
		for name, foreignGuest := range map[string]proxmoxsim.Guest{
			"a VM": {}, "a VM on another node": {Node: proxmoxsim.Node2}, "a container": {Kind: proxmoxsim.LXC}, "a hidden VM": {Node: proxmoxsim.Node2},
			"a marked clone": {Node: proxmoxsim.Node2, Config: proxmoxsim.Config{"lock": "clone", "description": "lease=cbx_0123456789ab"}},
		} {
			t.Run(fmt.Sprint(flavor, "/", name), func(t *testing.T) {
				f := newFixture(t, flavor, proxmoxsim.Options{})
				existing := make(chan proxmoxsim.Guest, 1)
				f.injectCreateFault(proxmoxsim.Fault{Before: func(r proxmoxsim.Request) {
					foreignGuest.VMID = r.VMID
					existing <- f.sim.AddGuest(foreignGuest)
				}, After: func(r proxmoxsim.Request) {
					if name == "a hidden VM" {
						f.sim.HideGuest(r.VMID)
					}
				}})
				f.acquireGuest(nil)
				f.assertCreateCount(2)
				f.MustRelease(f.id)
				f.assertGuestUnchanged(<-existing)
			})
		}
	}
}

func TestCreate_RetriesAfterFailedTask(t *testing.T) {
	expectRetry := func(step proxmoxsim.Step, cause string) func(*fixture) {
		return func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: step, Fail: cause})
			f.acquireGuest(nil)
			f.assertCreateCount(2)
			assertEqual(f, "guests", len(f.sim.ListCreatedGuests()), 1)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"a storage lock":        expectRetry(proxmoxsim.CloneStub, proxmoxsim.StorageLockTimeout),
		"a shared storage lock": expectRetry(proxmoxsim.CloneMarked, proxmoxsim.SharedStorageLockTimeout),
		"a leftover volume":     expectRetry(proxmoxsim.CloneStub, `lvcreate 'pve/vm-1-cloudinit' error: Logical Volume "vm-1-cloudinit" already exists in volume group "pve"`),
		"the VMID's lock file":  expectRetry(proxmoxsim.CloneForked, "can't lock file '/var/lock/qemu-server/lock-1.conf' - got timeout"),
		"after the guest was observed unlocked": func(f *fixture) {
			gate := f.sim.NewGate()
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneUnlocked, Gate: gate, Fail: proxmoxsim.StorageLockTimeout})
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady)
			gate.Open()
			f.acquireGuest(nil)
			f.assertCreateCount(2)
		},
		"the third of parallel clones": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneStub, Nth: 3, Fail: proxmoxsim.StorageLockTimeout})
			f.acquireLeases(4, 4, nil)
			f.assertCreateCount(5)
			assertEqual(f, "guests", len(f.sim.ListCreatedGuests()), 4)
		},
	})
}

func TestCreate_FailedCloneFreesVMID(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneStub, Fail: "no space left on device"})
	f.assertError(f.tryAcquire(attrs{"vmid": 500}), diagnostic.CodeRejected, "no space left", "UPID:")
	f.assertCreateCount(1)
	failedID := f.id
	f.id = backendtest.NewID()
	nextGuest := f.acquireGuest(attrs{"vmid": 500})
	defer f.expectNoWrites()()
	_, err := f.Release(failedID)
	env.Must(f, err)
	f.assertGuestUnchanged(nextGuest)
}

func TestCreate_NeverStartsGuestOfFailedTask(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{SharedTemplates: true})
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMoved, Fail: "pool was deleted"})
	err := f.tryAcquire(attrs{"target_node": proxmoxsim.Node2})
	f.assertMismatch(err, diagnostic.RemedyRelease)
	assertErrorContains(t, err, "pool was deleted")
	assertEqual(f, "writes", len(f.sim.Writes()), 1)
	f.MustRelease(f.id)
}

func TestCreate_DetectsFailedTaskAfterPollError(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{SharedTemplates: true})
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMoved, Fail: "pool was deleted"})
	f.injectCreateFault(proxmoxsim.Fault{After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle() }})
	f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/tasks/*/status", Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusTimeout, "")})
	assertErrorContains(t, f.tryAcquire(attrs{"target_node": proxmoxsim.Node2}), "pool was deleted")
	assertEqual(f, "writes", len(f.sim.Writes()), 1)
}

func TestCreate_ReportsKilledWorker(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		flavor proxmoxtest.Flavor
		step   proxmoxsim.Step
		texts  []string
	}{
		"a VM's stub":        {vm, proxmoxsim.CloneStub, []string{"`qm unlock 700` as root on pve1", "`qm destroy 700`"}},
		"a marked VM":        {vm, proxmoxsim.CloneMarked, []string{"`qm unlock 700` as root on pve1"}},
		"a container's stub": {ct, proxmoxsim.CreateStub, []string{"`pct unlock 700` as root on pve1", "`pct destroy 700`"}},
		"a marked container": {ctClone, proxmoxsim.CloneMarked, []string{"`pct unlock 700` as root on pve1"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, testCase.flavor, proxmoxsim.Options{})
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: testCase.step, Kill: true})
			f.assertError(f.tryAcquire(attrs{"vmid": 700}), diagnostic.CodeUncertain, append(testCase.texts, "crashed")...)
			f.AdvancePastSettleTime()
			_, err := f.Release(f.id)
			f.assertError(err, diagnostic.CodeNotReleased, testCase.texts...)
			assertEqual(f, "writes", len(f.sim.Writes()), 1)
			if f.sim.Unlock(700); len(testCase.texts) > 1 {
				f.sim.RemoveGuest(700)
			}
			f.MustRelease(f.id)
			assertEqual(f, "guests", len(f.sim.ListCreatedGuests()), 0)
		})
	}
}

func TestCreate_UnknownOutcome(t *testing.T) {
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"a 595 was not applied, and is retried": func(f *fixture) {
			f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusUnreachable, "")})
			f.acquireGuest(nil)
			assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
		},
		"a 596 runs after the client timed out": func(f *fixture) {
			gate := f.sim.NewGate()
			f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.DelayRequest(gate)})
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeUncertain, "596")
			gate.Open()
			f.acquireGuest(nil)
			f.assertCreateCount(1)
		},
		"a worker that may have forked": func(f *fixture) {
			f.sim.FailNextFork()
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeUncertain, "got no worker upid")
			f.AdvancePastSettleTime()
			f.MustRelease(f.id)
			f.assertCreateCount(1)
		},
		"a task with warnings succeeds": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMarked, Warn: "thin pool is nearly full"})
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.DestroyWiped, Warn: "Could not remove disk"})
			f.acquireGuest(nil)
			f.MustRelease(f.id)
			f.assertCreateCount(1)
		},
		"a worker killed after the unlock, which is indistinguishable from a manual unlock": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneUnlocked, Kill: true})
			f.assertMismatch(f.tryAcquire(nil), diagnostic.RemedyRelease)
			f.MustRelease(f.id)
		},
		"the task history is deleted": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Method: proxmoxsim.AnyWrite, Times: proxmoxsim.Always, After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle(); f.sim.ClearTaskHistory() }})
			f.acquireGuest(nil)
			f.MustRelease(f.id)
			f.assertCreateCount(1)
		},
		"every poll fails": func(f *fixture) {
			pollFault := f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/tasks/*/status", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusTimeout, "")})
			gate := f.sim.PauseAt(proxmoxsim.CloneUnlocked)
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady, "UPID:")
			gate.Open()
			f.sim.WaitUntilIdle()
			assertErrorContains(f, f.tryAcquireWithRetryLimit(nil), "reading the task", "596")
			f.AssertPhase(f.id, lease.Submitted)
			pollFault.Remove()
			f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/tasks/*:qmstart:*/status", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusTimeout, "")})
			f.acquireGuest(nil)
			f.MustRelease(f.id)
			assertEqual(f, "writes", len(f.sim.Writes()), 7)
		},
		"a token of another name cannot read the task": func(f *fixture) {
			gate := f.sim.PauseAt(proxmoxsim.CloneStub)
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady)
			const otherTokenID = "crabbox@pve!rotated"
			f.sim.AddToken(otherTokenID, proxmoxsim.TokenSecret)
			f.sim.GrantPrivileges(otherTokenID, "/vms", "VM.Audit", "VM.Config.Options", "VM.Config.Disk", "VM.Config.Cloudinit", "VM.PowerMgmt", "VM.GuestAgent.Audit")
			f.sim.GrantPrivileges(otherTokenID, "/storage", "Datastore.AllocateSpace")
			f.Env["CRABBOX_PROXMOX_TOKEN_ID"] = otherTokenID
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady, "is locked (clone)")
			gate.Open()
			f.acquireGuest(nil)
			f.assertCreateCount(1)
		},
	})
}

func TestConfigure_Resumes(t *testing.T) {
	const lockTimeout = "can't lock file '/var/lock/qemu-server/lock-1.conf' - got timeout"
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"after lock files time out": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Times: 2, Effect: proxmoxsim.RejectRequest(500, lockTimeout)})
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Fail: lockTimeout})
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.DestroyForked, Fail: lockTimeout})
			assertEqual(f, "running", f.acquireGuest(nil).Running, true)
			f.MustRelease(f.id)
		},
		"after an edit between read and write": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Before: func(r proxmoxsim.Request) { f.sim.EditConfig(r.VMID, proxmoxsim.Config{"tags": "admin"}) }})
			f.assertConfig(f.acquireGuest(nil), proxmoxsim.Config{"tags": "admin;crabbox"})
		},
		"after a volume appears after a delay": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.ResizeForked, Times: 2, Fail: "volume 'nfs:700/vm-700-disk-0.qcow2' does not exist"})
			f.assertConfig(f.acquireGuest(attrs{"vmid": 700}), proxmoxsim.Config{"scsi0": "local-lvm:vm-700-disk-0,size=16G"})
		},
		"after a start fails": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Fail: proxmoxsim.StartFailed})
			f.assertError(f.tryAcquire(nil), diagnostic.CodeNotReady, proxmoxsim.StartFailed)
			assertEqual(f, "running", f.acquireGuest(nil).Running, true)
			f.assertCreateCount(1)
		},
		"after a worker fails to fork": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Path: guestURL + "/status/start", Before: func(proxmoxsim.Request) { f.sim.FailNextFork() }})
			assertEqual(f, "running", f.acquireGuest(nil).Running, true)
		},
	})
}

func TestCreate_NeverStartsGuestOfKilledWorker(t *testing.T) {
	f := newFixture(t, ct, proxmoxsim.Options{})
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CreateMarked, Kill: true})
	f.assertMismatch(f.tryAcquireWithRetryLimit(attrs{"ssh_public_keys": []string{publicKey}}), diagnostic.RemedyRelease)
	assertEqual(f, "running", f.getGuest().Running, false)
	f.MustRelease(f.id)
}
