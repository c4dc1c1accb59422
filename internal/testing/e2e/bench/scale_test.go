//go:build bench && linux

package bench

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

const (
	memory                metric = "the provider's peak resident memory"
	requestsPerLease      metric = ", requests per lease"
	responseBytesPerLease metric = ", response bytes per lease"
	scaleRounds                  = 3
	scaleFactor                  = 10
	// growthTolerance allows for the number of polls, which depends on timing.
	growthTolerance = 1.05
)

func TestScale_GrowsLinearly(t *testing.T) {
	leaseCount := getSize(t, "BENCH_LEASES", 1000)
	if leaseCount%scaleFactor != 0 {
		t.Fatalf("BENCH_LEASES is %d, expected a multiple of %d", leaseCount, scaleFactor)
	}
	setUpTofu(t)
	large, small := newFleetVariant(leaseCount), newFleetVariant(leaseCount/scaleFactor)
	measureVariants(t, scaleRounds, large, small)

	addComparisonRow := func(m metric, u unit, threshold target) {
		results.addComparison(fmt.Sprintf("%d Proxmox leases: %s", leaseCount, m), m, u, large, small, threshold)
	}
	for _, command := range commands {
		addComparisonRow(command, inMilliseconds, newRatioTarget(12))
		addComparisonRow(command+requestsPerLease, asNumber, newRatioTarget(growthTolerance))
		addComparisonRow(command+responseBytesPerLease, inBytes, newRatioTarget(growthTolerance))
	}
	// A median would mask the worst round.
	limit := newExclusiveTarget(150, inMegabytes)
	addComparisonRow(memory, inMegabytes, target{limit.text + " in every round", func(_, ratio float64) bool { return limit.isMet(slices.Max(large.samples[memory]), ratio) }})
}

// newFleetVariant measures the lifecycle of leaseCount VMs on a dedicated cluster.
func newFleetVariant(leaseCount int) *variant {
	return &variant{name: fmt.Sprint(leaseCount, " leases"), run: func(t *testing.T) sample {
		sim := proxmoxsimtest.Start(t, proxmoxsim.Options{})
		stack, _ := newLeases(t, sim.Env(), leaseCount, fmt.Sprintf("proxmox_vm = { node = %q, template_id = %d }", proxmoxsim.Node1, proxmoxsim.VMTemplate))

		actual, requestOffset := sample{}, 0
		checkResources := func(command metric, expected int) {
			assertVMs(t, sim, expected)
			sent := sim.Requests()[requestOffset:]
			requestOffset += len(sent)
			var byteCount int
			for _, request := range sent {
				byteCount += request.ResponseBytes
			}
			actual[command+requestsPerLease], actual[command+responseBytesPerLease] = float64(len(sent))/float64(leaseCount), float64(byteCount)/float64(leaseCount)
		}
		actual[memory] = measurePeakMemory(t, stack, func() { maps.Copy(actual, measureLifecycle(t, stack, leaseCount, checkResources)) })
		if createdCount := sim.Counts().GuestsCreated; createdCount != leaseCount {
			t.Fatalf("%d VMs were created, expected %d", createdCount, leaseCount)
		}
		return actual
	}}
}

// assertVMs requires exactly expectedCount leased guests, all running, and no write to any other.
func assertVMs(t *testing.T, sim *proxmoxsim.Server, expectedCount int) {
	t.Helper()
	sim.WaitUntilIdle()
	created := sim.ListCreatedGuests()
	if len(created) != expectedCount {
		t.Fatalf("the cluster has %d leased guests, expected %d", len(created), expectedCount)
	}
	for _, guest := range created {
		if !guest.Running {
			t.Fatalf("guest %d is not running", guest.VMID)
		}
	}
	if writes := sim.ListForeignWrites(); len(writes) > 0 {
		t.Fatalf("writes were sent to foreign machines: %v", writes)
	}
}
