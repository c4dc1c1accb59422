//go:build unix

package e2e

import (
	"fmt"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// recoverDestroy requires that destroy fails, and succeeds after the command that its error printed.
func (f leaseFixture) recoverDestroy(command string, expectedTexts ...string) {
	f.Helper()
	printed := f.Destroy().AssertFails(expectedTexts...).FindPrintedCommand("terraform-provider-crabbox " + command)
	f.AssertState("a")
	f.RunShell("echo y | " + printed).AssertOK()
	f.Destroy().AssertOK("1 destroyed")
}

func (f leaseFixture) assertCleanupUnverified() {
	f.Helper()
	f.RunCommand("show", string(f.fixedID)).AssertOK("forgotten", "unverified")
}

func TestRecovery_RebindsAfterSnapshotRollback(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := proxmoxtest.NewVM(t)
		f := newFixedLeaseFixture(t, cli, sys)
		// The ledger path is set only in the configuration, so the printed command must include it.
		f.Must(f.Write("provider.tf", fmt.Sprintf(`provider "crabbox" { ledger = "%s/a ledger's name.db" }`, t.TempDir())))
		f.Apply().AssertOK()
		sys.Sim.Rollback(f.ReadState()["a"].VMID)
		f.recoverDestroy("rebind", "lease_id_conflict (identity_mismatch)")
		f.assertOneCreate(0)
	})
}

func TestRecovery_RebindsAfterRootCAChange(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := proxmoxtest.NewVM(t)
		f := newFixedLeaseFixture(t, cli, sys)
		f.Apply().AssertOK()
		sys.Sim.ReplaceRootCA()
		f.recoverDestroy("rebind", "lease_id_conflict (scope_changed)")
		f.assertOneCreate(0)
	})
}

func TestRecovery_ReleasesOriginalOfCopiedVM(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newFixedLeaseFixture(t, cli, proxmoxtest.NewVM(t))
		f.Apply().AssertOK()
		copied := f.sys.CopyMachine(t, f.fixedID)
		f.recoverDestroy("release", "lease_id_conflict (identity_mismatch)", string(copied.Address))
		if f.assertOneCreate(1); !f.sys.Exists(t, copied) {
			t.Error("the copy was deleted")
		}
	})
}

func TestRecovery_ForgetsLeaseOfRecreatedNamespace(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := agentsandboxtest.New(t)
		f := newFixedLeaseFixture(t, cli, sys)
		f.Apply().AssertOK()
		f.Must(sys.Namespace.Recreate())
		f.recoverDestroy("forget", "lease_id_conflict (scope_changed)")
		f.assertCleanupUnverified()
	})
}

func TestRecovery_ForgetsLeaseOfUnreachableCluster(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newFixedLeaseFixture(t, cli, agentsandboxtest.New(t))
		f.Apply().AssertOK()
		f.sys.Proxy().AddRule(faultproxy.Rule{Times: faultproxy.Always, Fault: faultproxy.DropRequest})
		f.recoverDestroy("forget", "backend_unavailable")
		f.assertCleanupUnverified()
		f.assertOneCreate(1)
	})
}

func TestRecovery_ForgetsLeaseAfterFailedDaytonaDeletion(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := daytonatest.New(t)
		f := newFixedLeaseFixture(t, cli, sys)
		f.Apply().AssertOK()
		sys.Sim.UpdateOptions(func(o *daytonasim.Options) { o.FailTeardown = true })
		f.Destroy().AssertFails("lease_uncertain")
		f.recoverDestroy("forget", "lease_uncertain")
		f.assertCleanupUnverified()
	})
}

func TestRecovery_ReleasesLeaseOfLostCreate(t *testing.T) {
	t.Parallel()
	for _, kind := range []lease.Kind{"proxmox_vm", "daytona"} {
		t.Run(string(kind), func(t *testing.T) {
			forEachCLI(t, func(t *testing.T, cli string) {
				f := newFixedLeaseFixture(t, cli, Systems[kind](t))
				f.Env["CRABBOX_SETTLE_TIME"] = "3s"
				f.sys.Proxy().AddRule(faultproxy.Rule{Match: f.sys.IsCreate, Fault: faultproxy.DropRequest})
				f.RunShell("echo y | " + f.Apply().AssertFails("lease_uncertain").FindPrintedCommand("terraform-provider-crabbox release")).AssertOK()
				f.Destroy().AssertOK("1 destroyed")
				f.assertOneCreate(0)
			})
		})
	}
}

func TestRecovery_DestroysAfterGuestUnlock(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.pve.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMarked, Kill: true})
		f.Configure(FormatFixedLease("a", idA, plainVM))
		failed := f.Apply()
		vmid := f.assertVMCounts(1, 1)[0].VMID
		unlock := fmt.Sprint("qm unlock ", vmid)
		failed.AssertFails(unlock)
		f.assertNoWrites(func() { f.Destroy().AssertFails(unlock) })
		f.pve.Unlock(vmid)
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}
