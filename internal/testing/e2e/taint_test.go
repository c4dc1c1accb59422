//go:build unix

package e2e

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// formatUnknownValue returns an expression that is unknown until apply, and then evaluates to value.
func formatUnknownValue(value string) (block, expression string) {
	return `resource "terraform_data" "later" { input = ` + value + ` }`, "terraform_data.later.output"
}

func TestFailedCreate_ResumedByApply(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyFailingVM()
		f.applyFailingVM()
		f.Apply("-refresh=false").AssertOK().AssertOmits("lease_adopted")
		f.assertAcquiredAndRunning("a")
	})
}

func TestFailedCreate_DeletedByDestroy(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyFailingVM()
		f.Destroy().AssertOK("1 destroyed")
		f.assertVMCounts(1, 0)
	})
}

func TestFailedCreate_ResumedInPlaceAfterUntaint(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyFailingVM()
		f.RunCLI("untaint", addressA).AssertOK()
		f.Apply().AssertOK("1 changed")
		f.assertAcquiredAndRunning("a")
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestTaint_RetainsMachine(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		vm := f.applyVM()
		f.RunCLI("taint", addressA).AssertOK()
		f.assertNoWrites(func() {
			f.Apply().AssertOK("Warning: lease_resumed: " + idA)
			f.assertAcquiredAndRunning("a")

			f.pve.SetRunning(vm.VMID, false)
			f.RunCLI("taint", addressA).AssertOK()
			f.Apply().AssertOK()
			if stateLease := f.ReadState()["a"]; stateLease.Status != "acquired" || stateLease.Ready {
				f.Errorf("a stopped VM was adopted as %+v", stateLease)
			}
		})
	})
}

func TestResume_FailureRetainsState(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyFailingVM()
		outage := f.pve.InjectFault(proxmoxsim.Fault{Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(401, "")})
		f.Apply("-refresh=false").AssertFails("backend_error", "401")
		outage.Remove()
		f.AssertState("a")
		f.Destroy().AssertOK("1 destroyed")
		f.assertVMCounts(1, 0)
	})
}

func TestTaint_ChangedIntentFailsDelete(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyVM()
		f.RunCLI("taint", addressA).AssertOK()
		f.Configure(FormatFixedLease("a", idA, largerVM))
		f.assertNoWrites(func() {
			f.RunCLI("plan").AssertOK("Warning: lease_id_conflict (intent_changed)", "proxmox_vm.cores")
			f.Apply().AssertFails("Error: lease_id_conflict (intent_changed)")
			f.AssertState("a")
		})
		// The failed Delete has stored a create's marker, which must not retain the machine now.
		f.Configure(FormatFixedLease("a", idA, plainVM))
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestTaint_UnknownIntentFailsDelete(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyVM()
		f.RunCLI("taint", addressA).AssertOK()
		f.assertNoWrites(func() {
			block, id := formatUnknownValue(`"` + idA + `"`)
			f.Configure(block, FormatFixedLease("a", id, plainVM))
			f.Apply().AssertFails("Error: lease_id_conflict (intent_changed): " + idA)
			f.AssertState("a")

			block, node := formatUnknownValue(`"pve1"`)
			f.Configure(block, FormatFixedLease("a", idA, `proxmox_vm = { template_id = 9000, node = `+node+` }`))
			f.Apply().AssertFails("Error: lease_id_conflict (intent_changed): " + idA)
			f.AssertState("a")
		})
		f.assertVMCounts(1, 1)
	})
}

func TestTaint_NewIDReplacesMachine(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyFailingVM()
		f.Configure(FormatFixedLease("a", idB, largerVM))
		f.Apply().AssertOK()
		if vm := f.assertVMCounts(2, 1)[0]; vm.Config["cores"] != "4" {
			f.Errorf("the remaining VM is %+v", vm)
		}
	})
}

func TestResume_SkippedCreateReportsRetainedLease(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyFailingVM()
		failing := "resource \"terraform_data\" \"failing\" {\n provisioner \"local-exec\" { command = \"false\" }\n}"
		f.Configure(failing, FormatFixedLease("a", idA, plainVM, "depends_on = [terraform_data.failing]"))
		printed := f.Apply().AssertFails("Warning: lease_kept").FindPrintedCommand("terraform-provider-crabbox release")
		f.assertVMCounts(1, 1)
		f.RunShell(printed + " --yes").AssertOK()
		f.assertVMCounts(1, 0)
	})
}
