package proxmox_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

var uniqueVMIDs = proxmoxsim.NextID{Enforce: true, Unique: true}

func TestRelease_FinishesUnderEveryNextIDPolicy(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]proxmoxsim.Options{
		"default":                {},
		"enforce":                {NextID: proxmoxsim.NextID{Enforce: true, Lower: 500, Upper: 510}},
		"unique":                 {NextID: uniqueVMIDs},
		"unique, pool":           {NextID: uniqueVMIDs, PoolScoped: true},
		"unique, pool, reworded": {NextID: uniqueVMIDs, PoolScoped: true, RewordErrors: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, vm, opts)
			f.acquireGuest(nil)
			f.assertCreateCount(1)
			f.MustRelease(f.id)
			assertEqual(f, "cleanup verified", f.GetLease(f.id).IsCleanupVerified(), true)
		})
	}
}

func TestNextID_Enforced(t *testing.T) {
	runCases(t, vm, proxmoxsim.Options{NextID: proxmoxsim.NextID{Enforce: true, Unique: true, Lower: 500, Upper: 502}, RewordErrors: true},
		map[string]func(*fixture){
			"vmid_range is limited to the cluster's": func(f *fixture) {
				assertEqual(f, "VMID", f.acquireGuest(attrs{"vmid_range": attrs{"min": 501, "max": 900_000}}).VMID, 501)
			},
			"a disjoint vmid_range is rejected": func(f *fixture) {
				defer f.expectNoWrites()()
				f.assertError(f.tryAcquire(attrs{"vmid_range": attrs{"min": 600, "max": 700}}), diagnostic.CodeRejected, "500", "501")
			},
			"a pinned vmid outside the range is rejected": func(f *fixture) {
				defer f.expectNoWrites()()
				f.assertError(f.tryAcquire(attrs{"vmid": 600}), diagnostic.CodeRejected, "502")
			},
			"a failed clone is retried at another VMID": func(f *fixture) {
				f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneStub, Fail: "no space"})
				f.assertError(f.tryAcquire(nil), diagnostic.CodeRejected)
				assertEqual(f, "VMID", f.acquireGuest(nil).VMID, 1001-f.sim.Writes()[0].VMID)
			},
		})
}

func TestRelease_GuestOutsideEnforcedRange(t *testing.T) {
	t.Parallel()
	for name, poolScoped := range map[string]bool{"/vms": false, "pool": true} {
		opts := proxmoxsim.Options{PoolScoped: poolScoped, RewordErrors: true}
		t.Run(name+"/is released", func(t *testing.T) {
			f := newFixture(t, vm, opts)
			f.acquireGuest(nil)
			f.sim.SetNextID(uniqueVMIDs)
			f.MustRelease(f.id)
		})
		t.Run(name+"/is not absent while hidden", func(t *testing.T) {
			f := newFixture(t, vm, opts)
			f.sim.HideGuest(f.acquireGuest(nil).VMID)
			f.sim.SetNextID(uniqueVMIDs)
			f.assertAbsenceUnproven(diagnostic.CodeBackendError, "VM.Audit")
		})
		t.Run(name+"/is not absent while the guest list is lost", func(t *testing.T) {
			f := newFixture(t, vm, opts)
			f.sim.MigrateGuest(f.acquireGuest(nil).VMID, proxmoxsim.Node2)
			f.sim.SetNextID(uniqueVMIDs)
			f.sim.SetGuestListLost(true)
			f.assertError(f.tryReleaseWithRetryLimit(), diagnostic.CodeNotReleased)
			f.AssertPhase(f.id, lease.Releasing)
		})
	}
}

func TestRelease_FinishesWithNoOtherVisibleGuest(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]proxmoxsim.Options{
		"reworded":         {RewordErrors: true},
		"reworded, unique": {RewordErrors: true, NextID: uniqueVMIDs},
		"pool, unique":     {PoolScoped: true, NextID: uniqueVMIDs},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, ct, opts)
			f.sim.RemoveGuest(proxmoxsim.VMTemplate)
			f.sim.RemoveGuest(proxmoxsim.CTTemplate)
			f.acquireGuest(nil)
			f.MustRelease(f.id)
		})
	}
}
