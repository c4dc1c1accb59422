//go:build bench && linux

package bench

import (
	"fmt"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	// pollTolerance is the allowed ratio of request counts, as readiness depends on timing.
	pollTolerance = 1.25
	// extraDestroyCount is the difference in lease count between the two destroys.
	extraDestroyCount = 20
)

// TestForeignMachines_RequestCount measures one lease in isolation, and again with many other leases and as many unrelated
// machines. Daytona has a separate benchmark.
func TestForeignMachines_RequestCount(t *testing.T) {
	leaseCount := getSize(t, "BENCH_LEASES", 1000)
	setUpTofu(t)
	measureBackend := func(t *testing.T, sys backendtest.System, listsAll bool, addMachinePair func(id lease.ID, foreignName string)) {
		isolated, populated := newSingleLeaseVariant(sys, "in isolation"), newSingleLeaseVariant(sys, fmt.Sprint("with ", 2*leaseCount, " foreign machines"))
		measureVariants(t, scaleRounds, isolated)
		for i := range leaseCount {
			addMachinePair(backendtest.NewID(), fmt.Sprint("unrelated-", i))
		}
		measureVariants(t, scaleRounds, populated)
		workload := fmt.Sprintf("One %s lease with %d other leases and %[2]d unrelated machines: apply, plan and destroy", sys.Driver().Kind, leaseCount)
		results.addComparison(workload+string(requestsPerLease), requestsPerLease, asNumber, populated, isolated, newRatioTarget(pollTolerance))
		if !listsAll {
			results.addComparison(workload+string(responseBytesPerLease), responseBytesPerLease, inBytes, populated, isolated, newRatioTarget(pollTolerance))
		}
	}
	t.Run("docker", func(t *testing.T) {
		sys := dockertest.NewOnEngine(t, dockerenv.New(t))
		measureBackend(t, sys, false, func(id lease.ID, foreignName string) {
			sys.CreateContainer(t, id.MachineName(), map[string]string{lease.LabelLease: string(id)})
			sys.CreateContainer(t, foreignName, nil)
		})
	})
	t.Run("proxmox_vm", func(t *testing.T) {
		sys, vmid := newCluster(t, 0), firstUnrelatedVMID
		measureBackend(t, sys, true, func(id lease.ID, foreignName string) {
			leased := proxmoxsim.Config{"name": id.MachineName(), "tags": "crabbox", "description": "crabbox labels\nlease=" + string(id)}
			sys.Sim.AddGuest(proxmoxsim.Guest{VMID: vmid, Config: leased})
			sys.Sim.AddGuest(proxmoxsim.Guest{VMID: vmid + 1, Config: proxmoxsim.Config{"name": foreignName}})
			vmid += 2
		})
	})
	t.Run("agent_sandbox", func(t *testing.T) {
		// A dedicated cluster, so that the claims slow down no later test.
		sys := agentsandboxtest.NewInNamespace(t, kubeenv.New(t, kubeenv.Complete).NewNamespace(t, 0))
		measureBackend(t, sys, false, func(id lease.ID, foreignName string) {
			sys.AddIdleClaim(t, id.MachineName(), map[string]string{"crabbox.dev/lease-id": string(id)})
			sys.AddIdleClaim(t, foreignName, nil)
		})
	})
}

func newSingleLeaseVariant(sys backendtest.System, name string) *variant {
	return &variant{name: name, run: func(t *testing.T) sample {
		stack, ids := newLeases(t, sys.Env(), 1, e2e.FormatPlainSpec(sys))
		sys.Proxy().ClearRequests()
		measureLifecycle(t, stack, 1, func(_ metric, expected int) { assertMachines(t, sys, ids, expected) })
		actual := sample{}
		for _, request := range sys.Proxy().Requests() {
			actual[requestsPerLease]++
			actual[responseBytesPerLease] += float64(request.ResponseBytes)
		}
		return actual
	}}
}

func assertMachines(t *testing.T, sys backendtest.System, ids []lease.ID, expectedCount int) {
	t.Helper()
	for _, id := range ids {
		if existing := sys.ListMachines(t, id); len(existing) != expectedCount {
			t.Fatalf("machines labelled %s: %v, expected %d", id, existing, expectedCount)
		}
	}
}

// TestDocker_DestroyRequestCount includes the refresh's requests.
func TestDocker_DestroyRequestCount(t *testing.T) {
	setUpTofu(t)
	sys := dockertest.New(t)
	newDestroyVariant := func(leaseCount int) *variant {
		return &variant{name: fmt.Sprint("destroy of ", leaseCount), run: func(t *testing.T) sample {
			stack, ids := newLeases(t, sys.Env(), leaseCount, e2e.FormatPlainSpec(sys))
			stack.Apply().AssertOK()
			sys.Proxy().ClearRequests()
			stack.Destroy().AssertOK()
			assertMachines(t, sys, ids, 0)
			return sample{requests: float64(len(sys.Proxy().Requests()))}
		}}
	}
	singleLease, manyLeases := newDestroyVariant(1), newDestroyVariant(1+extraDestroyCount)
	measureVariants(t, scaleRounds, singleLease, manyLeases)
	var marginal series
	for round, baselineCount := range singleLease.samples[requests] {
		marginal = append(marginal, (manyLeases.samples[requests][round]-baselineCount)/extraDestroyCount)
	}
	results.addRow(row{workload: "Destroy, docker: requests per additional lease", unit: asNumber, measured: marginal, target: newInclusiveTarget(6)})
	results.addRow(row{workload: "Destroy, docker: requests for one lease", unit: asNumber, measured: singleLease.samples[requests]})
}
