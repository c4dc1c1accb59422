//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSavedPlan_AppliesWithEmptyLedger(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		applySavedPlan := func(args ...string) Result {
			f.Helper()
			f.RunCLI(append([]string{"plan", "-out=saved"}, args...)...).AssertOK()
			f.NewLedger()
			return f.RunCLI("apply", "saved")
		}
		f.Configure(FormatFixedLease("a", idA, plainVM))
		applySavedPlan().AssertOK("1 added")
		f.Configure(FormatFixedLease("a", idA, plainVM, "wait_for_ready = false"))
		applySavedPlan().AssertOK("1 changed")
		f.RunCLI("taint", addressA).AssertOK()
		applySavedPlan().AssertOK("1 added")
		f.assertAcquiredAndRunning("a")
		applySavedPlan("-destroy").AssertOK("1 destroyed")
		f.assertVMCounts(1, 0)
		f.Apply().AssertFails("retired")
	})
}

func TestMerge_RetainsMachineAcrossAlternatingLedgers(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		otherLedgerPath := f.NewLedger()
		swapLedgers := func() { otherLedgerPath, f.Env["CRABBOX_LEDGER"] = f.Env["CRABBOX_LEDGER"], otherLedgerPath }
		for range 3 {
			f.RunCLI("taint", addressA).AssertOK()
			f.Apply().AssertOK()
			f.assertAcquiredAndRunning("a")
			swapLedgers()
		}
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
		swapLedgers()
		f.Apply().AssertFails("lease_id_conflict (retired)")
		f.assertVMCounts(1, 0)
	})
}

// The stale ledger has no record of the deposed object's holder, and no refresh records it.
func TestCreateBeforeDestroy_StaleLedgerRetainsMachine(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM(createBeforeDestroy)
		staleLedgerPath := f.NewLedger()
		f.RunCLI("taint", addressA).AssertOK()
		f.Apply().AssertOK()
		f.RunCLI("taint", addressA).AssertOK()
		f.Env["CRABBOX_LEDGER"] = staleLedgerPath
		f.Apply("-refresh=false").AssertOK("lease_kept")
		f.assertAcquiredAndRunning("a")
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestMerge_RestoresFailedCreateAndTombstone(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyFailingVM()
		f.NewLedger()
		f.Apply().AssertOK()
		f.assertAcquiredAndRunning("a")

		f.pve.RemoveGuest(f.ReadState()["a"].VMID)
		f.Apply().AssertOK("lease_released")
		f.NewLedger()
		f.Destroy().AssertOK()
		f.Apply().AssertFails("lease_id_conflict (retired)", "vanished")
		f.assertVMCounts(1, 0)
	})
}

func TestImport_PrintedCommandRecoversLease(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM(`ttl = "1h"`)
		for _, command := range []string{"terraform import", "terraform-provider-crabbox import"} {
			f.Must(f.DeleteState())
			f.NewLedger()
			f.assertNoWrites(func() {
				failed := f.Apply().AssertFails("lease_id_conflict (unrecorded_machine)")
				f.AssertState()
				replacer := strings.NewReplacer("terraform import ADDRESS", f.getCLIName()+" import "+addressA)
				f.RunShell(replacer.Replace(failed.FindPrintedCommand(command))).AssertOK()
				f.Apply().AssertOK()
				f.AssertCleanPlan()
			})
			f.assertAcquiredAndRunning("a")
		}
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestImport_ChecksConfigurationAgainstMarker(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		f.Must(f.DeleteState())
		f.NewLedger()
		f.Configure(FormatFixedLease("a", idA, largerVM))
		f.assertNoWrites(func() {
			f.RunCLI("import", addressA, idB).AssertFails("lease_not_found")
			f.RunCLI("import", addressA, "pve1:"+idA).AssertFails("invalid_configuration", "pve1:"+idA)
			f.RunCLI("import", addressA, strings.ToUpper(idA)).AssertOK()
			f.RunCLI("plan").AssertFails("lease_id_conflict (intent_changed)", "proxmox_vm.cores")
		})
	})
}

func TestImport_GeneratesCleanConfiguration(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.Configure(FormatFixedLease("a", idA, `ttl = "90m"`, `slug = "My Runner"`, `labels = { note = "two\nlines" }`,
			`proxmox_vm = { node = "pve1", template_id = 9000, cores = 4, full_clone = false, tags = ["b", "a"], vmid_range = { min = 500, max = 600 } }`))
		f.Apply().AssertOK()
		for _, withRecord := range []bool{true, false} {
			importer := f.NewSibling()
			if !withRecord {
				importer.NewLedger()
			}
			importer.Configure(fmt.Sprintf("import {\n to = crabbox_fixed_lease.b\n id = %q\n}", idA))
			f.assertNoWrites(func() {
				importer.RunCLI("plan", "-generate-config-out=generated.tf").AssertOK("1 to import, 0 to add, 0 to change, 0 to destroy")
				importer.Apply().AssertOK("1 imported, 0 added, 0 changed")
				importer.AssertCleanPlan()
			})
			generated, err := os.ReadFile(filepath.Join(importer.Dir, "generated.tf"))
			if f.Must(err); !strings.Contains(string(generated), `"1h30m"`) {
				f.Errorf("generated:\n%s", generated)
			}
			if !withRecord {
				importer.Destroy().AssertOK()
			}
		}
		f.assertVMCounts(1, 0)
	})
}

// hasResourceIdentity reports whether the CLI is 1.12 or later, when both CLIs added resource identity.
func hasResourceIdentity(stack *Fixture) bool {
	var version struct {
		Text string `json:"terraform_version"`
	}
	stack.Must(json.Unmarshal([]byte(stack.RunCLI("version", "-json").AssertOK().Stdout), &version))
	var major, minor int
	_, err := fmt.Sscanf(version.Text, "%d.%d", &major, &minor)
	stack.Must(err)
	return major > 1 || minor >= 12
}

func TestImport_AcceptsResourceIdentity(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		f.Must(f.DeleteState())
		f.Configure(FormatFixedLease("a", idA, plainVM), fmt.Sprintf("import {\n to = %s\n identity = { lease_id = %q }\n}", addressA, idA))
		if !hasResourceIdentity(f.Fixture) {
			f.Apply().AssertFails("identity")
			return
		}
		f.Apply().AssertOK("1 imported, 0 added, 0 changed")
		f.assertAcquiredAndRunning("a")
	})
}

func TestMerge_RejectsReusedID(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		f.Destroy().AssertOK()
		firstLedger := f.NewLedger()
		f.Apply().AssertOK()
		f.Env["CRABBOX_LEDGER"] = firstLedger
		f.assertNoWrites(func() { f.Destroy().AssertFails("identity_mismatch", "CRABBOX_LEDGER") })
		f.NewLedger()
		f.Destroy().AssertOK()
		f.assertVMCounts(2, 0)
	})
}
