//go:build bench && linux

package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

const applyCPU metric = "CPU time of an apply"

// readChildCPUMilliseconds returns the CPU time of the descendants that have exited.
func readChildCPUMilliseconds(t *testing.T) float64 {
	t.Helper()
	var usage syscall.Rusage
	env.Must(t, syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage))
	return toMilliseconds(time.Duration(usage.Utime.Nano() + usage.Stime.Nano()))
}

func TestQuota_ApplyTime(t *testing.T) {
	leaseCount := getSize(t, "BENCH_QUOTA_LEASES", 100)
	setUpTofu(t)
	// Both variants apply a policy first, so both start with a ledger. Only one policy is for the leases' project.
	newVariant := func(name, project string) *variant {
		return &variant{name: name, run: func(t *testing.T) sample {
			sim := proxmoxsimtest.Start(t, proxmoxsim.Options{})
			stack, _ := newLeases(t, sim.Env(), leaseCount, fmt.Sprintf("proxmox_vm = { node = %q, template_id = %d }", proxmoxsim.Node1, proxmoxsim.VMTemplate))
			platform := stack.NewSibling()
			platform.Configure(fmt.Sprintf("resource \"crabbox_project\" \"p\" {\n name = %q\n max_leases = %d\n}", project, leaseCount))
			platform.Apply().AssertOK()
			cpuBefore := readChildCPUMilliseconds(t)
			elapsed := measureMilliseconds(func() { stack.Apply(fmt.Sprint("-parallelism=", parallelism)).AssertOK() })
			assertVMs(t, sim, leaseCount)
			return sample{apply: elapsed, applyCPU: readChildCPUMilliseconds(t) - cpuBefore}
		}}
	}
	limited, unlimited := newVariant("max_leases", "default"), newVariant("no limit", "other")
	measureVariants(t, defaultRounds, limited, unlimited)
	results.addComparison(fmt.Sprintf("%d Proxmox leases under `max_leases`: apply", leaseCount), apply, inMilliseconds, limited, unlimited, newRatioTarget(1.05))
	results.addComparison(fmt.Sprintf("%d Proxmox leases under `max_leases`: %s", leaseCount, applyCPU), applyCPU, inMilliseconds, limited, unlimited, newRatioTarget(1.05))
}
