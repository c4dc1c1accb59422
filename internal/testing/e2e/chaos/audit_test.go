//go:build chaos && unix

package chaos

import (
	"fmt"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
)

func (f *fixture) reportViolation(reportRow row, format string, args ...any) {
	description := fmt.Sprintf(format, args...)
	f.logEvent("%s: %s", reportRow.name, description)
	f.hasViolation = true
	f.totals.reportViolation(reportRow, f.kind, f.t.Name()+": "+description)
}

// checkInvariants reads the ledger before the backend, so a machine that it finds exists despite
// its tombstone.
func (f *fixture) checkInvariants() {
	for _, n := range f.configuredNames {
		if len(f.listIDsWithMachines(n.name)) > 1 {
			f.reportViolation(overlaps, "%s", n.name)
		}
	}
	records := f.loadRecords()
	f.checkLimits(records)
	for id, record := range records {
		f.releasing[id] = f.releasing[id] || record.Phase == lease.Releasing || record.Phase == lease.Released
		if record.Phase == lease.Released && record.Reason != lease.Forgotten && f.hasMachine(id) {
			f.reportViolation(falseTombstones, "%s is released (%s) and has a machine", id, record.Reason)
		}
	}
}

// auditStack checks a stack that should have no remaining machine.
func (f *fixture) auditStack() {
	f.waitForPendingWrites()
	f.checkInvariants()
	created := f.platform.countCreatedMachines()
	ids := slices.Clone(f.ids)
	for _, n := range f.names {
		ids = append(ids, f.listLeaseIDs(n.name)...)
	}
	if f.hasPool {
		ids = append(ids, f.listPooledIDs("")...)
	}
	for i, id := range ids {
		f.addCount(outcomes, "machines created", created[id])
		switch {
		case created[id] > 1:
			f.reportViolation(duplicates, "%s has had %d machines", id, created[id])
			f.logHistory(id)
		case created[id] == 0 && i >= len(f.ids):
			f.addCount(outcomes, "named lease: create lost or refused", 1)
		case created[id] == 0:
			f.addCount(outcomes, "fixed leases with no machine", 1)
		}
		for _, m := range f.sys.ListMachines(f.t, id) {
			f.reportViolation(leaked, "%s still has %v", id, m)
		}
	}
	if sys, isProxmox := f.sys.(*proxmoxtest.System); isProxmox {
		for _, upload := range sys.ListUploads() {
			f.reportViolation(leakedUploads, "%s", upload)
		}
	}
	for _, m := range f.foreignMachines {
		if !f.sys.Exists(f.t, m) || f.platform.hasChanged(m) {
			f.reportViolation(foreignMachinesChanged, "%v", m)
		}
	}
}

// logHistory writes a lease's creates, and its history in the current ledger, to the journal.
func (f *fixture) logHistory(id lease.ID) {
	for _, r := range f.sys.Proxy().FilterRequests(f.sys.IsCreate) {
		if lease.ID(leaseIDPattern.Find(r.Body)) == id {
			f.logEvent("  a create: forwarded %t, status %d, a gateway's copy %t", r.Forwarded, r.Status, r.Header.Get(copyHeader) != "")
		}
	}
	f.logEvent("%s", f.RunCommand("show", string(id)).Output)
}
