package proxmox_test

import (
	"net/http"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestRewordedErrors_FallBackToOtherEvidence(t *testing.T) {
	expectRetryAfterConflict := func(node string) func(*fixture) {
		return func(f *fixture) {
			f.injectCreateFault(proxmoxsim.Fault{Before: func(r proxmoxsim.Request) { f.sim.AddGuest(proxmoxsim.Guest{VMID: r.VMID, Node: node}) }})
			f.acquireGuest(nil)
			f.assertCreateCount(2)
		}
	}
	runCases(t, vm, proxmoxsim.Options{RewordErrors: true}, map[string]func(*fixture){
		"a VMID conflict in the response is retried": expectRetryAfterConflict(proxmoxsim.Node1),
		"a VMID conflict in the task is retried":     expectRetryAfterConflict(proxmoxsim.Node2),
		"a stale digest is retried": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Path: guestURL + "/config", Before: func(r proxmoxsim.Request) {
				f.sim.EditConfig(r.VMID, proxmoxsim.Config{"cores": "3"})
			}})
			f.acquireGuest(nil)
		},
		"a concurrent start is tolerated": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Run: func(vmid int) { f.sim.SetRunning(vmid, true) }})
			f.acquireGuest(nil)
		},
		"a tag that the policy rejects is omitted": func(f *fixture) {
			f.sim.RegisterTags("crabbox")
			assertEqual(f, "tags", f.acquireGuest(attrs{"tags": []string{"ci"}}).Config["tags"], "ci")
		},
		"a task that was removed from the history is ignored": func(f *fixture) {
			f.injectCreateFault(proxmoxsim.Fault{After: func(proxmoxsim.Request) { f.sim.WaitUntilIdle(); f.sim.ClearTaskHistory() }})
			f.acquireGuest(nil)
		},
		"a disk that was not removed is a leftover": func(f *fixture) {
			f.acquireGuest(nil)
			f.sim.SetStorageOnline(proxmoxsim.LocalStorage, false)
			f.MustRelease(f.id)
			assertEqual(f, "cleanup verified", f.GetLease(f.id).IsCleanupVerified(), false)
		},
		"a killed worker's disk is a leftover": func(f *fixture) {
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.DiskHalfWritten, Kill: true})
			assertErrorContains(f, f.tryAcquireWithRetryLimit(nil), "qm unlock")
			f.sim.Unlock(f.getGuest().VMID)
			f.MustRelease(f.id)
			assertEqual(f, "cleanup verified", f.GetLease(f.id).IsCleanupVerified(), false)
		},
		"a removed node is a permanent error": func(f *fixture) {
			f.acquireGuestOnNode2()
			f.sim.RemoveNode(proxmoxsim.Node2)
			f.assertAbsenceUnproven(diagnostic.CodeBackendError, "forget")
		},
		"a removed node does not block other leases": func(f *fixture) {
			f.sim.AddGuest(proxmoxsim.Guest{VMID: 300, Node: proxmoxsim.Node2})
			f.sim.RemoveNode(proxmoxsim.Node2)
			f.acquireGuest(nil)
		},
	})
}

func TestStart_TimeoutOfQEMUIsPermanent(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Times: proxmoxsim.Always, Fail: "start failed: command '/usr/bin/kvm' failed: got timeout"})
	f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady)
	assertEqual(f, "starts", len(f.listRequests(http.MethodPost, "/start")), 1)
}
