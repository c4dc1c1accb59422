//go:build bench && linux

package bench

import (
	"fmt"
	"net/http"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const firstUnrelatedVMID = 10_000

// newCluster returns a cluster with unrelated guests. Each task has ended by its first poll, so that
// the number of requests does not depend on the load.
func newCluster(t *testing.T, unrelatedCount int) *proxmoxtest.System {
	sys := proxmoxtest.NewVM(t)
	sys.Sim.AddUnrelatedGuests(firstUnrelatedVMID, unrelatedCount)
	sys.Sim.InjectFault(proxmoxsim.Fault{
		Method: proxmoxsim.AnyWrite, Times: proxmoxsim.Always, After: func(proxmoxsim.Request) { sys.Sim.WaitUntilIdle() },
	})
	return sys
}

func TestProxmox_RequestCountByClusterSize(t *testing.T) {
	setUpTofu(t)
	var variants []*variant
	for _, unrelatedCount := range []int{0, 10, 1000, 5000} {
		name := fmt.Sprintf("with %d guests", unrelatedCount)
		variants = append(variants, &variant{name: name, run: func(t *testing.T) sample {
			return newSingleLeaseVariant(newCluster(t, unrelatedCount), name).run(t)
		}})
	}
	measureVariants(t, scaleRounds, variants...)
	const workload = "One Proxmox lease: apply, plan and destroy, requests"
	for _, v := range variants {
		results.addRow(row{workload: workload + " " + v.name, unit: asNumber, measured: v.samples[requestsPerLease], target: newInclusiveTarget(45)})
	}
	for _, v := range variants[1:] {
		results.addComparison(workload+" "+v.name+" and with none", requestsPerLease, asNumber, v, variants[0], newRatioTarget(1.1))
	}
}

func TestProxmox_RequestCountAfterLostCreates(t *testing.T) {
	const lostCount = 4
	setUpTofu(t)
	planning := &variant{name: "plan", run: func(t *testing.T) sample {
		sys := newCluster(t, 1000)
		sys.Sim.InjectFault(proxmoxsim.Fault{
			Method: http.MethodPost, Path: "/nodes/*/qemu/*/clone", Times: lostCount, Effect: proxmoxsim.RejectRequest(http.StatusBadGateway, ""),
		})
		env := sys.Env()
		env["CRABBOX_SETTLE_TIME"] = "4s"
		stack, _ := newLeases(t, env, lostCount, e2e.FormatPlainSpec(sys))
		stack.Apply().AssertFails("lease_uncertain")
		if stateCount := len(stack.ReadState()); stateCount != lostCount {
			t.Fatalf("the state has %d leases, expected %d", stateCount, lostCount)
		}
		sys.Proxy().ClearRequests()
		stack.RunCLI("plan").AssertOK()
		return sample{requests: float64(len(sys.Proxy().Requests()))}
	}}
	measureVariants(t, scaleRounds, planning)
	results.addRow(row{
		workload: "Four lost Proxmox creates with 1000 guests: plan, requests", unit: asNumber,
		measured: planning.samples[requests], target: newExclusiveTarget(100, asNumber),
	})
}
