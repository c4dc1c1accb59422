//go:build bench && linux

package bench

import (
	"fmt"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

const daytonaRequests metric = "requests"

const (
	daytonaForeignCount = 1000
	daytonaLeaseCount   = 30
	daytonaRounds       = 3
)

func TestDaytona_RequestCount(t *testing.T) {
	setUpTofu(t)
	noSetup := func(*daytonasim.Sim) {}
	isolated := newDaytonaVariant("an empty organization", 1, noSetup)
	unrelated := newDaytonaVariant(fmt.Sprint(daytonaForeignCount, " unrelated sandboxes"), 1, func(sim *daytonasim.Sim) {
		sim.AddUnrelatedSandboxes(daytonaForeignCount)
	})
	leased := newDaytonaVariant(fmt.Sprint(daytonaForeignCount, " other leases"), 1, func(sim *daytonasim.Sim) {
		addForeignSandboxes(sim)
	})
	manyLeases := newDaytonaVariant(fmt.Sprint(daytonaLeaseCount, " leases"), daytonaLeaseCount, noSetup)
	measureVariants(t, daytonaRounds, isolated, unrelated, leased, manyLeases)

	for _, populated := range []*variant{unrelated, leased} {
		workload := "One Daytona lease with " + populated.name + ": requests to apply, plan and destroy"
		results.addComparison(workload, daytonaRequests, asNumber, populated, isolated, newRatioTarget(1.1))
	}
	results.addRow(row{
		workload: fmt.Sprintf("%d Daytona leases: requests to destroy", daytonaLeaseCount),
		unit:     asNumber, measured: manyLeases.samples[destroy+daytonaRequests], target: newExclusiveTarget(250, asNumber),
	})
}

// TestDaytona_AppliesDuringDeletions deletes another lease's sandbox before every request.
func TestDaytona_AppliesDuringDeletions(t *testing.T) {
	setUpTofu(t)
	const applyCount = 5
	sys := daytonatest.New(t)
	foreignIDs := addForeignSandboxes(sys.Sim)
	var deletedCount atomic.Int64
	sys.Sim.InjectFault(daytonasim.Fault{Times: daytonasim.Always, Before: func(daytonasim.Request) {
		sys.Sim.DeleteSandbox(foreignIDs[deletedCount.Add(1)])
	}})
	var requestsPerApply series
	for range applyCount {
		requestCountBefore := len(sys.Sim.Requests())
		stack, ids := newLeases(t, sys.Env(), 1, e2e.FormatPlainSpec(sys))
		stack.Apply().AssertOK()
		assertMachines(t, sys, ids, 1)
		requestsPerApply = append(requestsPerApply, float64(len(sys.Sim.Requests())-requestCountBefore))
	}
	results.addRow(row{
		workload: fmt.Sprintf("One Daytona lease with %d sandboxes that are being deleted: requests to apply", daytonaForeignCount),
		unit:     asNumber, measured: requestsPerApply,
	})
}

// addForeignSandboxes adds other leases' sandboxes, and returns their UUIDs.
func addForeignSandboxes(sim *daytonasim.Sim) (uuids []string) {
	for range daytonaForeignCount {
		id := backendtest.NewID()
		record := lease.Lease{ID: id, Attempt: lease.Attempt{Address: lease.Address(id.MachineName()), Nonce: lease.NewNonce()}}
		uuids = append(uuids, sim.AddSandbox(daytonasim.Sandbox{Name: id.MachineName(), Labels: record.CreateMetadata("").Labels}))
	}
	return uuids
}

// newDaytonaVariant measures the lifecycle of leaseCount sandboxes in an organization that populate has filled.
func newDaytonaVariant(name string, leaseCount int, populate func(*daytonasim.Sim)) *variant {
	return &variant{name: name, run: func(t *testing.T) sample {
		sys := daytonatest.New(t)
		populate(sys.Sim)
		foreignCount := len(sys.Sim.ListUndestroyedSandboxes())
		stack, _ := newLeases(t, sys.Env(), leaseCount, fmt.Sprintf("daytona = { snapshot = %q }", daytonasim.DefaultSnapshot))
		actual := sample{}
		measureLifecycle(t, stack, leaseCount, func(command metric, expected int) {
			if liveCount := len(sys.Sim.ListUndestroyedSandboxes()); liveCount != foreignCount+expected {
				t.Fatalf("after %s there are %d sandboxes, expected %d", command, liveCount, foreignCount+expected)
			}
			requestCount := float64(len(sys.Sim.Requests()))
			actual[command+daytonaRequests], actual[daytonaRequests] = requestCount-actual[daytonaRequests], requestCount
		})
		return actual
	}}
}
