//go:build unix

package e2e

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestMain(m *testing.M) { Main(m) }

// forEachCLI runs a test under each selected CLI.
func forEachCLI(t *testing.T, run func(t *testing.T, cli string)) {
	runWithCLIs(t, env.SelectCLIs(), run)
}

func runWithCLIs(t *testing.T, clis []string, run func(t *testing.T, cli string)) {
	t.Parallel()
	for _, cli := range clis {
		t.Run(cli, func(t *testing.T) {
			t.Parallel()
			run(t, cli)
		})
	}
}

// runOnProxmox runs a test under each selected CLI. No test may write to a guest that it did not lease.
func runOnProxmox(t *testing.T, run func(leaseFixture)) {
	runOnProxmoxWithCLIs(t, env.SelectCLIs(), run)
}

// runOnProxmoxWithOldestCLIs also runs the test under the oldest CLIs, in the full matrix.
func runOnProxmoxWithOldestCLIs(t *testing.T, run func(leaseFixture)) {
	runOnProxmoxWithCLIs(t, env.SelectVariants(slices.Concat(env.SelectCLIs(), OldestCLIs)...), run)
}

// runOnProxmoxWithBothCLIs runs a smoke test under both CLIs, even outside the full matrix.
func runOnProxmoxWithBothCLIs(t *testing.T, run func(leaseFixture)) {
	runOnProxmoxWithCLIs(t, CLIs, run)
}

func runOnProxmoxWithCLIs(t *testing.T, clis []string, run func(leaseFixture)) {
	runWithCLIs(t, clis, func(t *testing.T, cli string) {
		f := newLeaseFixture(t, cli, proxmoxtest.NewVM(t))
		maps.Copy(f.Env, f.pve.Env()) // these tests inject faults in the simulator, and bypass the proxy
		run(f)
		if writes := f.pve.ListForeignWrites(); len(writes) > 0 {
			t.Errorf("writes were sent to foreign machines: %v", writes)
		}
	})
}

const (
	idA = "cbx_00000000000a"
	idB = "cbx_00000000000b"
	idC = "cbx_00000000000c"

	plainVM             = `proxmox_vm = { node = "pve1", template_id = 9000 }`
	largerVM            = `proxmox_vm = { node = "pve1", template_id = 9000, cores = 4 }`
	shortCreateTimeout  = `timeouts = { create = "5s" }`
	createBeforeDestroy = `lifecycle { create_before_destroy = true }`

	addressA  = "crabbox_fixed_lease.a"
	clonePath = "/nodes/*/qemu/*/clone"
)

// shortenTimeout returns an argument that ends an operation's retries after 10 seconds. In the full
// matrix it returns an empty string, so that the retries run until the engine's outage limit.
func shortenTimeout(operation string) string {
	if env.IsFullMatrix() {
		return ""
	}
	return fmt.Sprintf(`timeouts = { %s = "10s" }`, operation)
}

// applyVM applies one lease, "a", and returns its VM.
func (f leaseFixture) applyVM(lines ...string) proxmoxsim.Guest {
	f.Helper()
	f.Configure(FormatFixedLease("a", idA, append(lines, plainVM)...))
	f.Apply().AssertOK()
	return f.assertVMCounts(1, 1)[0]
}

// applyFailingVM applies "a" with a VM that fails to start, which taints it.
func (f leaseFixture) applyFailingVM(lines ...string) {
	f.Helper()
	fault := f.pve.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Times: proxmoxsim.Always, Fail: proxmoxsim.StartFailed})
	defer fault.Remove()
	f.Configure(FormatFixedLease("a", idA, append(lines, plainVM)...))
	f.Apply().AssertFails("lease_not_ready", proxmoxsim.StartFailed)
	if stateLease := f.ReadState()["a"]; !stateLease.Tainted || stateLease.Status != "pending" {
		f.Fatalf("state has %+v, expected it tainted and pending", stateLease)
	}
	f.assertVMCounts(1, 1)
}

// assertVMCounts requires the simulator's counts of clone requests and of VMs that exist.
func (f leaseFixture) assertVMCounts(cloneCount, vmCount int) []proxmoxsim.Guest {
	f.Helper()
	f.pve.WaitUntilIdle()
	created := f.pve.ListCreatedGuests()
	if actual := f.pve.Counts().ClonesRequested; actual != cloneCount || len(created) != vmCount {
		f.Fatalf("Proxmox had %d clone requests and has %d leased VMs, expected %d and %d", actual, len(created), cloneCount, vmCount)
	}
	return created
}

// assertAcquiredAndRunning requires that state has the running VM, as one untainted object.
func (f leaseFixture) assertAcquiredAndRunning(name string) {
	f.Helper()
	f.AssertState(name)
	actual, vm := f.ReadState()[name], f.assertVMCounts(1, 1)[0]
	if actual.Tainted || actual.Status != "acquired" || !actual.Ready || actual.VMID != vm.VMID || !vm.Running {
		f.Fatalf("state has %+v for %+v, expected it acquired and running", actual, vm)
	}
}

func (f leaseFixture) getCLIName() string { return filepath.Base(f.CLI) }
