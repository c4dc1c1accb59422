//go:build unix

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const destroyCommand = "destroy -refresh=false"

func TestReplace_SameIDFailsPlan(t *testing.T) {
	runOnProxmoxWithCLIs(t, slices.Concat(CLIs, OldestCLIs), func(f leaseFixture) {
		trigger := `resource "terraform_data" "trigger" { input = %d }`
		leaseBlock := FormatFixedLease("a", idA, plainVM, "lifecycle { replace_triggered_by = [terraform_data.trigger] }")
		f.Configure(fmt.Sprintf(trigger, 1), leaseBlock)
		f.Apply().AssertOK()
		f.assertNoWrites(func() {
			f.Apply("-replace="+addressA).AssertFails("lease_id_conflict (retired): "+idA, destroyCommand)
			f.Apply("-replace="+addressA, "-refresh=false").AssertFails("lease_id_conflict (retired): " + idA)
			f.Configure(fmt.Sprintf(trigger, 2), leaseBlock)
			f.Apply().AssertFails("lease_id_conflict (retired): " + idA)
		})
		f.Destroy("-refresh=false").AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestReplace_RequiresNewID(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		firstVM := f.applyVM()
		f.Configure(FormatFixedLease("a", idA, largerVM, `ttl = "1h"`))
		f.assertNoWrites(func() {
			f.RunCLI("plan").AssertFails("Error: lease_id_conflict (intent_changed)", "proxmox_vm.cores, ttl", destroyCommand)
			f.Must(f.DeleteState())
			f.Apply().AssertFails("Error: lease_id_conflict (intent_changed)", "proxmox_vm.cores, ttl")
			f.AssertState()
		})
		f.applyVM()
		f.Configure(FormatFixedLease("a", idB, largerVM))
		f.Apply().AssertOK("1 added, 0 changed, 1 destroyed")
		if f.assertVMCounts(2, 1)[0].VMID == firstVM.VMID {
			f.Error("the first VM still exists")
		}
	})
}

func TestPlan_RejectsUnknownIDAndDefersIntentCheck(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		block, value := formatUnknownValue(`{ id = "` + idA + `", cores = 4, run = 1 }`)
		vmSpec := `proxmox_vm = { node = "pve1", template_id = 9000, cores = ` + value + `.cores }`
		f.Configure(block, FormatFixedLease("a", value+".id", vmSpec))
		f.Apply().AssertOK()
		f.assertAcquiredAndRunning("a")

		f.assertNoWrites(func() {
			block = strings.Replace(block, "run = 1", "run = 2", 1)
			f.Configure(block, FormatFixedLease("a", value+".id", vmSpec))
			f.Apply().AssertFails("lease_id_conflict (intent_changed): "+idA, destroyCommand)

			f.Configure(block, FormatFixedLease("a", idA, vmSpec))
			f.Apply().AssertOK()

			f.Configure(strings.Replace(block, "cores = 4", "cores = 8", 1), FormatFixedLease("a", idA, vmSpec))
			f.Apply().AssertFails("lease_id_conflict (intent_changed)", "proxmox_vm.cores")
		})
		f.assertAcquiredAndRunning("a")
	})
}

func TestPlan_UnknownProviderConfigurationRetainsState(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		ledgerPath := f.Env["CRABBOX_LEDGER"]
		f.Env["CRABBOX_LEDGER"] = "/dev/null/never-opened"
		writeConfiguration := func(run int) {
			block, value := formatUnknownValue(fmt.Sprintf(`{ ledger = %q, run = %d }`, ledgerPath, run))
			f.Configure(block, `provider "crabbox" { ledger = `+value+`.ledger }`, FormatFixedLease("a", idA, plainVM))
		}
		writeConfiguration(1)
		f.Apply().AssertOK()
		writeConfiguration(2)
		requestCount := len(f.pve.Requests())
		f.RunCLI("plan").AssertOK("0 to add, 1 to change, 0 to destroy")
		if len(f.pve.Requests()) != requestCount {
			f.Error("an unconfigured provider sent requests")
		}
		f.Apply().AssertOK()
		f.assertAcquiredAndRunning("a")
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestRename_RequiresMovedBlock(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyVM()
		f.assertNoWrites(func() {
			f.Configure(FormatFixedLease("b", idA, plainVM))
			f.Apply().AssertFails("lease_id_conflict (retired): "+idA, "moved", destroyCommand)
			f.Apply("-refresh=false").AssertFails("lease_id_conflict (retired): " + idA)
			block, id := formatUnknownValue(`"` + idA + `"`)
			f.Configure(block, FormatFixedLease("b", id, plainVM))
			f.Apply().AssertFails("lease_id_conflict (retired): "+idA, "moved")
			f.Configure(FormatFixedLease("b", idA, plainVM), "moved {\n from = crabbox_fixed_lease.a\n to = crabbox_fixed_lease.b\n}")
			f.Apply().AssertOK()
			f.assertAcquiredAndRunning("b")
			lifecycleBlock := "lifecycle { destroy = false }"
			if f.tool == "oldest-tofu" { // its removed block never destroys, and has no such setting
				lifecycleBlock = ""
			}
			f.Configure("removed {\n from = crabbox_fixed_lease.b\n " + lifecycleBlock + "\n}")
			f.Apply().AssertOK()
			f.AssertState()
		})
	})
}

func TestCount_RemovesOnlyLastLease(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		writeConfiguration := func(ids ...string) {
			list := `["` + strings.Join(ids, `", "`) + `"]`
			f.Configure(FormatFixedLease("a", list+"[count.index]", fmt.Sprint("count = ", len(ids)), plainVM))
		}
		writeConfiguration(idA, idB, idC)
		f.Apply().AssertOK()
		f.assertNoWrites(func() {
			writeConfiguration(idB, idC)
			f.Apply().AssertFails("lease_id_conflict", "for_each")
			writeConfiguration(idB, idA, idC)
			f.Apply().AssertFails("lease_id_conflict", "for_each")
		})
		writeConfiguration(idA, idB)
		f.Apply().AssertOK("1 destroyed")
		f.assertVMCounts(3, 2)
	})
}

func TestPlan_RejectsDuplicateID(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		duplicateBlocks := []string{FormatFixedLease("a", idA, plainVM), FormatFixedLease("b", idA, plainVM)}
		f.Configure(duplicateBlocks...)
		f.Apply().AssertFails("lease_id_conflict (duplicate_id)")
		f.assertVMCounts(0, 0)

		f.applyVM()
		f.Configure(duplicateBlocks...)
		f.Apply().AssertFails("lease_id_conflict (duplicate_id)")

		f.RunCLI("import", "crabbox_fixed_lease.b", idA).AssertOK()
		f.AssertCleanPlan().AssertOK("lease_shared")
		// Both have the holder's token, so removing either would delete the other's machine.
		f.Configure(duplicateBlocks[0])
		f.Apply().AssertFails("lease_id_conflict", "removed")
		f.Configure(duplicateBlocks...)
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestCreateBeforeDestroy_RetainsMachine(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyFailingVM(createBeforeDestroy)
		f.applyFailingVM(createBeforeDestroy)
		f.AssertState("a", "a (deposed)")
		f.Apply().AssertOK("lease_kept")
		f.assertAcquiredAndRunning("a")

		f.Configure(FormatFixedLease("a", idB, plainVM, createBeforeDestroy))
		f.Apply().AssertOK("1 added, 0 changed, 1 destroyed")
		f.assertVMCounts(2, 1)
		f.Destroy().AssertOK()
		f.assertVMCounts(2, 0)
	})
}

func TestAdopt_TransfersHolder(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		secondStack := f.NewSibling()
		secondStack.Configure(FormatFixedLease("a", idA, plainVM))
		f.assertNoWrites(func() {
			secondStack.Apply().AssertOK()
			f.Apply().AssertOK() // a refresh must not copy the new holder's token to the first configuration
			f.Destroy().AssertOK("Warning: lease_kept")
		})
		secondStack.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestRefresh_VanishedLeaseRemainsReleased(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.pve.RemoveGuest(f.applyVM().VMID)
		f.assertNoWrites(func() {
			f.AssertCleanPlan().AssertOK("Warning: lease_released", "vanished")
			f.Configure(FormatFixedLease("a", idA, plainVM), `resource "terraform_data" "unrelated" {}`)
			f.Apply().AssertOK("1 added, 0 changed, 0 destroyed")
			if stateLease := f.ReadState()["a"]; stateLease.Status != "released" || stateLease.ReleaseReason != "vanished" || stateLease.Ready || stateLease.IPAddress != "" {
				f.Errorf("state has %+v", stateLease)
			}
			f.pve.InjectFault(proxmoxsim.Fault{Times: proxmoxsim.Always, Effect: proxmoxsim.DropRequest()})
			f.Destroy().AssertOK("2 destroyed")
		})
	})
}
