//go:build chaos && unix

package chaos

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
)

// changeBackend deletes machines and adds foreign machines. It acts between commands and after delayed
// writes, because Proxmox has no write that is conditional on the guest that it reaches.
func (f *fixture) changeBackend() {
	f.foreignMachines = append(f.foreignMachines, f.platform.addForeignMachine(selectRandom(f, f.ids...), len(f.foreignMachines)))
	f.addCount(injected, "foreign machines beside a lease", 1)
	if pve, ok := f.platform.(proxmoxSim); ok {
		f.foreignMachines = append(f.foreignMachines, pve.addUnreadableGuest(len(f.foreignMachines), selectRandom(f, 500, 596)))
		f.addCount(injected, "unreadable foreign machines", 1)
	}
	// Otherwise the next command starts immediately, and may race a delayed request.
	if !f.drawBool(0.5) {
		return
	}
	f.waitForPendingWrites()
	ids := slices.Clone(f.configured)
	for _, n := range f.configuredNames {
		if !n.pooled { // the system finds a machine by its first name
			ids = append(ids, f.listIDsWithMachines(n.name)...)
		}
	}
	for _, id := range ids {
		if !f.drawBool(0.06) || f.releasing[id] || !f.hasMachine(id) {
			continue
		}
		f.removed[id] = true
		if f.drawBool(0.5) {
			f.sys.DeleteMachine(f.t, id)
			f.logEvent("deleted the machine of %s out of band", id)
			f.addCount(injected, "machines vanished", 1)
		} else {
			f.foreignMachines = append(f.foreignMachines, f.sys.ReplaceWithUnlabeled(f.t, id))
			f.logEvent("a foreign machine replaced the machine of %s", id)
			f.addCount(injected, "foreign machines at a lease's address", 1)
		}
	}
}

func (f *fixture) discardLedger() {
	if f.drawBool(0.4) && !f.hasPool && f.stateContainsAllLeases() { // state does not contain a pool's idle leases
		f.resetLedger()
		f.logEvent("discarded the ledger")
		f.addCount(injected, "ledgers lost", 1)
	}
}

// changeState may delete the state or taint a lease. The caller must then run an apply.
func (f *fixture) changeState() {
	state := f.ReadState()
	switch keys := slices.Sorted(maps.Keys(state)); {
	case len(keys) == 0:
	// After the ledger is discarded, only state contains the leases until a command has merged it.
	case f.drawBool(0.2) && f.ledgerContains(state):
		f.Must(f.DeleteState())
		f.logEvent("deleted the state")
		f.addCount(injected, "states lost", 1)
	case f.drawBool(0.6):
		key := selectRandom(f, keys...)
		resource := "crabbox_lease."
		if strings.HasPrefix(key, "batch") {
			resource = "crabbox_fixed_lease."
		}
		f.RunCLI("taint", resource+key).AssertOK()
		f.logEvent("tainted %s", key)
		f.addCount(injected, "leases tainted", 1)
	}
}

func (f *fixture) ledgerContains(state map[string]workspace.Lease) bool {
	records := f.loadRecords()
	for _, existing := range state {
		if records[lease.ID(existing.LeaseID)].Phase == lease.Unrecorded {
			return false
		}
	}
	return true
}

// stateContainsAllLeases reports whether state has the latest attempt, holder and deadline of every open
// lease, and every tombstone whose ID the configuration would otherwise request again.
func (f *fixture) stateContainsAllLeases() bool {
	byID, text := map[lease.ID]workspace.Lease{}, f.readStateFile()
	for _, existing := range f.ReadState() {
		byID[lease.ID(existing.LeaseID)] = existing
	}
	for id, record := range f.loadRecords() {
		if record.Phase == lease.Rejected || record.Name != "" && !record.Phase.IsOpen() {
			continue
		}
		expires, _ := time.Parse(time.RFC3339, byID[id].ExpiresAt) // an empty value yields the zero time
		if byID[id].Holder != string(record.Holder) || !bytes.Contains(text, []byte(record.Nonce)) || expires.Unix() != record.Deadline.Unix() {
			return false
		}
	}
	return true
}

// applyOnStaleQuorum runs an apply against a Proxmox node whose cluster state stopped updating while it lacked a guest.
func (f *fixture) applyOnStaleQuorum() {
	sys, isProxmox := f.sys.(*proxmoxtest.System)
	if !isProxmox || !f.drawBool(0.5) {
		return
	}
	i := slices.IndexFunc(f.configured, f.hasMachine)
	if i < 0 {
		return
	}
	f.waitForPendingWrites()
	sys.Sim.StopCorosync(sys.GetGuest(f.t, f.configured[i]).VMID)
	f.runAndCheckInvariants("apply")
	sys.Sim.SetQuorum(true)
	f.addCount(injected, "applies on stale quorum", 1)
}
