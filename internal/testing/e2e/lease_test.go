//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestFixedLease_Lifecycle(t *testing.T) {
	runOnProxmoxWithBothCLIs(t, func(f leaseFixture) {
		delete(f.Env, "CRABBOX_LEDGER")
		vm := f.applyVM(`ttl = "2h"`, `labels = { team = "build" }`)
		stateLease := f.ReadState()["a"]
		if stateLease.NativeID != strconv.Itoa(vm.VMID) || stateLease.Node != "pve1" || stateLease.Identity["vmgenid"] != vm.Config["vmgenid"] ||
			stateLease.Name != vm.Config["name"] || stateLease.IPAddress == "" || stateLease.ExpiresAt == "" {
			f.Errorf("state has %+v for %+v", stateLease, vm)
		}
		if paths, _ := filepath.Glob(f.Home + "/*/*/terraform-provider-crabbox/ledger.db"); len(paths) != 1 {
			f.Errorf("the default ledger is not under %s", f.Home)
		}

		f.assertNoWrites(func() {
			f.AssertCleanPlan()
			f.Must(f.DeleteState())
			f.Apply().AssertOK().AssertOmits("lease_adopted")
			f.assertAcquiredAndRunning("a")
		})

		f.Destroy().AssertOK("1 destroyed")
		f.assertVMCounts(1, 0)
		f.assertNoWrites(func() {
			f.RunCLI("plan").AssertOK("Warning: lease_id_conflict (retired)")
			f.Apply().AssertFails("Error: lease_id_conflict (retired)", idA)
			f.AssertState()
			f.Destroy().AssertOK("0 destroyed")
		})
	})
}

func TestFixedLease_CreatesTwentyLeasesConcurrently(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.pve.AddGuest(proxmoxsim.Guest{VMID: 205, Config: proxmoxsim.Config{"name": "crabbox-cbx-000000000005"}})
		f.Configure(FormatFixedLease("a", `format("cbx_%012x", count.index)`, "count = 20",
			`proxmox_vm = { node = "pve1", template_id = 9000, vmid_range = { min = 200, max = 220 } }`))
		f.Apply("-parallelism=10").AssertOK("20 added")
		f.assertVMCounts(20, 20)
		f.Destroy().AssertOK("20 destroyed")
		f.assertVMCounts(20, 0)
	})
}

func TestCreate_RejectedIDIsReusable(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.Configure(FormatFixedLease("a", idA, `proxmox_vm = { node = "pve1", template_id = 9000, storage = "nowhere" }`))
		f.Apply().AssertFails("Error: lease_rejected", "nowhere")
		f.AssertState()
		f.Configure(FormatFixedLease("a", idA, plainVM))
		f.Apply().AssertOK()
		if created := f.pve.ListCreatedGuests(); len(created) != 1 {
			f.Errorf("created guests = %v, expected 1", created)
		}
	})
}

func TestCreate_ResumesAfterTimeout(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		gate := f.pve.PauseAt(proxmoxsim.CloneStub)
		f.Env["TF_LOG_PROVIDER"] = "info"
		f.Configure(FormatFixedLease("a", idA, plainVM, shortCreateTimeout))
		f.Apply().AssertFails("Error: lease_not_ready", "[INFO]", "lease_id="+idA)
		delete(f.Env, "TF_LOG_PROVIDER")

		// The clone is still locked when the second apply first observes it.
		f.pve.InjectFault(proxmoxsim.Fault{Method: "GET", Path: "/nodes/*/tasks/*/status", Nth: 4, After: func(proxmoxsim.Request) { gate.Open() }})
		f.Configure(FormatFixedLease("a", idA, plainVM))
		f.Apply().AssertOK()
		f.assertAcquiredAndRunning("a")
	})
}

func TestCreate_LostRequestRemainsUncertain(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.pve.InjectFault(proxmoxsim.Fault{Path: clonePath, Effect: proxmoxsim.DropRequest()})
		f.Configure(`provider "crabbox" { settle_time = "3s" }`, FormatFixedLease("a", idA, plainVM))
		for range 2 {
			f.Apply().AssertFails("Error: lease_uncertain")
			f.AssertState("a")
			f.assertVMCounts(1, 0)
		}
		f.Destroy().AssertOK()
		f.Apply().AssertFails("lease_id_conflict (retired)", "never_observed")
		f.assertVMCounts(1, 0)
	})
}

func TestRefresh_UpdatesNodeOfMigratedVM(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		vm := f.applyVM()
		f.pve.MigrateGuest(vm.VMID, proxmoxsim.Node2)
		f.pve.EditConfig(vm.VMID, proxmoxsim.Config{"description": vm.Config["description"] + "\n\nContact the build team.", "tags": "crabbox;audited"})
		f.AssertCleanPlan()
		f.Apply().AssertOK("0 added, 0 changed")
		if node := f.ReadState()["a"].Node; node != proxmoxsim.Node2 {
			f.Errorf("node = %q, expected %q", node, proxmoxsim.Node2)
		}
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}

func TestRefresh_IgnoresForeignMachine(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		vm := f.applyVM()
		f.pve.RemoveGuest(vm.VMID)
		f.pve.AddGuest(proxmoxsim.Guest{VMID: vm.VMID, Running: true, Config: proxmoxsim.Config{"name": vm.Config["name"]}})
		f.assertNoWrites(func() {
			ledgerPath := f.NewLedger()
			f.AssertCleanPlan().AssertOK("lease_released")
			f.Env["CRABBOX_LEDGER"] = ledgerPath
			f.Destroy("-refresh=false").AssertOK()
		})
	})
}

func TestConflict_BlocksOnlyItsOwnDestroy(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.Configure(FormatFixedLease("a", idA, plainVM), FormatFixedLease("b", idB, plainVM))
		f.Apply().AssertOK()
		f.pve.Rollback(f.ReadState()["a"].VMID)
		f.AssertCleanPlan().AssertOK("Warning: lease_id_conflict (identity_mismatch)", "vmgenid")
		f.Destroy().AssertFails("Error: lease_id_conflict (identity_mismatch): " + idA)
		f.AssertState("a")
		if stateLease := f.ReadState()["a"]; stateLease.Status != "conflict" || stateLease.Ready || f.assertVMCounts(2, 1)[0].VMID != stateLease.VMID {
			f.Errorf("state has %+v", stateLease)
		}
	})
}

func TestUpdate_EquivalentValuesChangeInPlace(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		vm := `proxmox_vm = { node = "pve1", template_id = 9000, %s }`
		f.Configure(FormatFixedLease("a", idA, `ttl = "1h"`, `slug = "My Runner"`, fmt.Sprintf(vm, `tags = ["b", "a"]`)))
		f.Apply().AssertOK()
		holder := f.ReadState()["a"].Holder
		f.assertNoWrites(func() {
			f.Configure(FormatFixedLease("a", idA, `ttl = "60m"`, `slug = "my-runner"`, fmt.Sprintf(vm, `tags = ["A", "b "]`)))
			f.AssertCleanPlan()

			f.Configure(
				fmt.Sprintf(`provider "crabbox" { proxmox = { endpoint = "%s/api2/json/", username = %q, password = %q } }`,
					f.pve.URL(), proxmoxsim.RootUser, proxmoxsim.RootPassword),
				FormatFixedLease("a", idA+"\n", `ttl = "3600s"`, `slug = "my-runner"`, "labels = {}", "wait_for_ready = false",
					`timeouts = { delete = "1m" }`, fmt.Sprintf(vm, `tags = ["A", "b", "a"], full_clone = true`)))
			f.Apply().AssertOK("0 added, 1 changed, 0 destroyed")
			f.AssertCleanPlan()
		})
		if f.assertAcquiredAndRunning("a"); f.ReadState()["a"].Holder != holder {
			f.Error("an update changed the holder")
		}
		if requests := f.pve.Requests(); requests[len(requests)-1].User != proxmoxsim.RootUser {
			f.Error("the provider block's credentials did not override the environment's")
		}
	})
}

func TestValidate_RejectsInvalidInput(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.Configure(
			FormatFixedLease("short", "cbx_123", plainVM),
			FormatFixedLease("upper", "cbx_00000000000A", plainVM),
			FormatFixedLease("none", idA),
			FormatFixedLease("two", idA, plainVM, `docker = { image = "x" }`),
			FormatFixedLease("weeks", idA, plainVM, `ttl = "2w"`),
			FormatFixedLease("forged", idA, plainVM, `labels = { Lease = "x" }`),
			FormatFixedLease("cores", idA, `proxmox_vm = { node = "pve1", template_id = 9000, cores = -1 }`),
			FormatFixedLease("blank", `provider::crabbox::lease_id(" ")`, plainVM),
		)
		validated := f.RunCLI("validate").AssertFails("Error: invalid_configuration", `"cbx_00000000000a"`, `"2w"`, `"Lease"`, "proxmox_vm.cores")
		for _, label := range []string{"short", "upper", "none", "two", "weeks", "forged", "cores"} {
			validated.AssertFails("with crabbox_fixed_lease." + label + ",")
		}
		validated.AssertFails("Error: Invalid function argument")

		f.Configure(`provider "crabbox" { ledger = "ledger.db" }`, FormatFixedLease("a", idA, plainVM))
		f.Apply().AssertFails("invalid_configuration", `"ledger.db"`)
		if _, err := os.Stat(filepath.Join(f.Dir, "ledger.db")); err == nil || len(f.pve.Requests()) > 0 {
			f.Error("an invalid configuration created a ledger or sent a request")
		}
	})
}

func TestProvider_EvaluatesFunctionAndReadsDataSources(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		offline := NewFixture(f.T, f.getCLIName(), nil)
		offline.Configure(`data "crabbox_capabilities" "all" {}`,
			`output "id" { value = provider::crabbox::lease_id("abc\n") }`,
			`output "backends" { value = join(" ", [for name, b in data.crabbox_capabilities.all.backends :
			  "${name}:${b.fixed_lease_id}:${b.native_expiry}:${length(b.identity)}"]) }`)
		offline.Apply().AssertOK(`id = "cbx_ba7816bf8f01"`, // SHA-256 of "abc", from FIPS 180-2
			"agent_sandbox:true:true:1 daytona:true:true:1 daytona_v2:true:true:1 docker:true:false:1 proxmox_lxc:true:false:1 proxmox_vm:true:false:2")
		if _, err := os.Stat(offline.Env["CRABBOX_LEDGER"]); err == nil {
			f.Error("reading capabilities created a ledger")
		}

		vm := f.applyVM(`labels = { team = "build" }`)
		reader := f.NewSibling()
		lookup := `data "crabbox_fixed_lease" "a" { lease_id = %q }
			output "a" { value = "${data.crabbox_fixed_lease.a.status} ${data.crabbox_fixed_lease.a.vmid} ${data.crabbox_fixed_lease.a.labels.team}" }`
		f.assertNoWrites(func() {
			reader.Configure(fmt.Sprintf(lookup, idA))
			reader.Apply().AssertOK(fmt.Sprintf("acquired %d build", vm.VMID))
			reader.Destroy().AssertOK()
			reader.Configure(fmt.Sprintf(lookup, idB))
			reader.Apply().AssertFails("lease_not_found")
		})
		f.Destroy().AssertOK()
		f.assertVMCounts(1, 0)
	})
}
