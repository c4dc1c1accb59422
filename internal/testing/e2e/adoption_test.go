//go:build unix

package e2e

import "testing"

func TestAdopt_WarnsSupersededHolder(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		secondStack := f.NewSibling()
		secondStack.Configure(FormatFixedLease("a", idA, plainVM))
		secondStack.RunCLI("plan", "-out=saved").AssertOK("Warning: lease_adopted")
		secondStack.RunCLI("apply", "saved").AssertOK()
		secondStack.AssertCleanPlan().AssertOmits("lease_superseded")
		for _, mode := range []string{"-refresh=true", "-refresh=false", "-refresh-only", "-destroy"} {
			f.RunCLI("plan", mode).AssertOK("Warning: lease_superseded: " + idA)
		}
		f.assertVMCounts(1, 1)
	})
}

func TestIfExistsFail_RejectsOtherHoldersLease(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		secondStack := f.NewSibling()
		secondStack.Configure(FormatFixedLease("a", idA, plainVM, ifExistsFail))
		f.assertNoWrites(func() {
			secondStack.Apply().AssertFails("Warning: lease_id_conflict (id_in_use)", "Error: lease_id_conflict (id_in_use)", "terraform import")
			secondStack.AssertState()
			secondStack.Destroy().AssertOK("0 destroyed")

			f.Configure(FormatFixedLease("a", idA, plainVM, ifExistsFail))
			f.Apply().AssertOK("0 added, 1 changed, 0 destroyed").AssertOmits("lease_superseded")
			f.RunCLI("taint", addressA).AssertOK()
			f.Apply().AssertOK()
		})
		f.assertAcquiredAndRunning("a")
	})
}

func TestIfExistsFail_ResumesUnfinishedLease(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyFailingVM(ifExistsFail)
		f.Must(f.DeleteState())
		f.Apply().AssertOK()
		f.assertAcquiredAndRunning("a")
	})
}

func TestTerraformTest_DoesNotModifyOpenLease(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		f.Must(f.Write("lease.tftest.hcl", `run "apply" {}`))
		f.assertNoWrites(func() { f.RunCLI("test").AssertFails("Error: lease_id_conflict (owner_mismatch)") })
		f.AssertCleanPlan().AssertOmits("lease_superseded")
		f.assertAcquiredAndRunning("a")
	})
}
