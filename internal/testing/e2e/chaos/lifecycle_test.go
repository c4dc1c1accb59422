//go:build chaos && unix

package chaos

import (
	"fmt"
	"maps"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// batchCount is the number of applies that add leases, so that every apply under faults has creates to inject faults in.
	batchCount         = 4
	faultyDestroyCount = 3
)

// runLifecycle creates and then destroys all of the stack's leases.
func (f *fixture) runLifecycle() {
	defer f.auditStack()
	f.addCount(workload, "fixed leases", len(f.ids))
	f.addCount(workload, "named leases", len(f.names))
	f.addCount(workload, "leases on "+string(f.ledger), len(f.ids)+len(f.names))
	f.addCount(workload, "leases under "+f.cli, len(f.ids)+len(f.names))
	if _, isProxmox := f.platform.(proxmoxSim); isProxmox && f.oldGateway && !f.hasUserData {
		f.addCount(injected, "leases whose reason phrases are replaced", len(f.ids)+len(f.names))
	}

	for label, applies := range map[string]bool{
		"leases under max_leases": f.hasLimit, "leases beside a pool": f.hasPool, "leases with user data": f.hasUserData, "leases with reworded errors": f.rewordsErrors,
	} {
		if applies {
			f.addCount(workload, label, len(f.ids)+len(f.names))
		}
	}

	for batch := 1; batch <= batchCount; batch++ {
		// Every name is added one batch early, so that each is checked after a fault-free apply.
		if batch == batchCount {
			f.applyWithoutFaults()
			f.applyAsOtherOwner()
			f.applyOnStaleQuorum()
		}
		previousCount, editedCount := len(f.configured)+len(f.configuredNames), f.editNames()
		f.poolChanged = f.poolChanged != f.drawBool(0.4)
		f.writeConfiguration(computeBatchSize(len(f.ids), batch, batchCount), computeBatchSize(len(f.names), batch, batchCount-1))
		f.runWithFaults("apply", len(f.configured)+len(f.configuredNames)-previousCount+editedCount)
		f.changeBackend()
		f.expireNames()
		f.discardLedger()
		f.changeState()
	}
	// Destroy affects only the leases in state. If state contains every lease, it may find unfinished leases.
	if !f.stateContainsAllLeases() || f.drawBool(0.5) {
		f.applyWithoutFaults()
	}
	for range faultyDestroyCount {
		f.changeBackend()
		f.discardLedger()
		f.runWithFaults("destroy", len(f.ReadState()))
		if len(f.ReadState()) == 0 {
			break
		}
	}
	f.destroyWithoutFaults()
}

// computeBatchSize returns how many of leaseCount leases are configured after step of stepCount steps.
func computeBatchSize(leaseCount, step, stepCount int) int {
	return min(leaseCount, (leaseCount*step+stepCount-1)/stepCount)
}

// applyWithoutFaults requires that one fault-free apply finishes every existing machine, and fails only on the
// leases that cannot have a machine.
func (f *fixture) applyWithoutFaults() {
	f.waitForPendingWrites()
	result := f.runAndCheckInvariants("apply")
	failed, state := parseFailures(result), f.ReadState()
	if len(failed) == 0 {
		result.AssertOK()
	}
	var invalid []string
	for _, id := range f.configured {
		stored, code := state[formatStateKey(id)], failed[id]
		var valid bool
		switch {
		case f.hasMachine(id):
			valid = code == "" && stored.Status == string(lease.StatusAcquired) && !stored.Tainted
		case code == string(diagnostic.CodeUncertain):
			valid = stored.Status == string(lease.StatusPending)
		case f.removed[id]:
			valid = stored.Status == string(lease.StatusReleased) || code == fmt.Sprintf("%s (%s)", diagnostic.CodeConflict, diagnostic.Retired)
		}
		if delete(failed, id); !valid {
			invalid = append(invalid, fmt.Sprintf("%s: error %q, state %+v", id, code, stored))
		}
	}
	if len(invalid) > 0 || len(failed) > 0 {
		f.t.Errorf("a fault-free apply did not finish %q, and failed on %q:\n%s", invalid, failed, result.Output)
	}
	f.checkNames()
}

// checkNames requires that each name has exactly one machine, and that state contains it.
func (f *fixture) checkNames() {
	state := f.ReadState()
	for _, n := range f.configuredNames {
		stored, ids := state[n.key], f.listIDsWithMachines(n.name)
		if !slices.Equal(ids, []lease.ID{lease.ID(stored.LeaseID)}) || stored.Status != string(lease.StatusAcquired) || stored.Tainted {
			f.reportViolation(namesWithoutMachine, "%s has machines for %q, and state has %+v", n.name, ids, stored)
		}
	}
}

// destroyWithoutFaults requires that one fault-free destroy releases every lease.
func (f *fixture) destroyWithoutFaults() {
	f.waitForPendingWrites()
	result := f.runAndCheckInvariants("destroy")
	failed := parseFailures(result)
	for _, id := range slices.Sorted(maps.Keys(failed)) {
		f.reportViolation(operatorRequired, "%s fails with %s", id, failed[id])
	}
	result.AssertOK()
	f.AssertState()
	for id, record := range f.loadRecords() {
		if record.Phase.IsOpen() {
			f.t.Errorf("%s is still %s after destroy", id, record.Phase)
		}
	}
}
