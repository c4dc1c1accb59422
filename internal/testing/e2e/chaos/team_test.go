//go:build chaos && unix

package chaos

import (
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/ledgertest"
)

const poolSize = 3

// getMaxLeases leaves no slot unused, so a leaked slot fails an apply.
func (f *fixture) getMaxLeases() int {
	if f.hasPool {
		return len(f.ids) + len(f.names) + poolSize
	}
	return len(f.ids) + len(f.names)
}

func (f *fixture) savePolicy() {
	openedLedger := f.openLedger(false)
	policy := lease.Policy{Manager: lease.Manager{Owner: lease.Owner{Principal: "platform"}}, MaxLeases: new(f.getMaxLeases())}
	ledgertest.SavePolicy(f.t, openedLedger, policy)
	f.Must(openedLedger.Close())
}

func (f *fixture) formatPool() string {
	spec := f.sys.Specs().Plain
	if f.poolChanged {
		spec = f.sys.Specs().Changed
	}
	return fmt.Sprintf("resource \"crabbox_pool\" \"p\" {\n name = \"chaos\"\n size = %d\n %s = %s\n %s\n}\n", poolSize, f.kind, spec, timeouts)
}

// checkLimits compares the ledger with max_leases and the pool's size.
func (f *fixture) checkLimits(records map[lease.ID]lease.Lease) {
	openCount, unclaimedCount := 0, 0
	for _, record := range records {
		if record.Phase.IsOpen() {
			openCount++
		}
		if record.IsUnclaimed() {
			unclaimedCount++
		}
	}
	if f.hasLimit && openCount > f.getMaxLeases() || unclaimedCount > poolSize {
		f.reportViolation(limitsExceeded, "%d open leases, of which %d are unclaimed", openCount, unclaimedCount)
	}
}

// applyAsOtherOwner runs a second stack that tries to adopt or replace each acquired name, and then destroys it.
func (f *fixture) applyAsOtherOwner() {
	f.waitForPendingWrites()
	var blocks []string
	var targets []lease.Lease
	for _, record := range f.loadRecords() {
		// Any owner may release an overdue lease, and adopt one that has no owner.
		if record.Name != "" && record.Phase == lease.Acquired && !record.Owner.IsZero() && !record.Displaced && !record.IsOverdue(time.Now().Add(time.Minute)) && f.hasMachine(record.ID) {
			other := namedLease{key: string(record.ID), name: record.Name, replaceable: f.drawBool(0.5), changed: f.drawBool(0.5), gracePeriod: "0s"}
			targets, blocks = append(targets, record), append(blocks, other.formatBlock(f.sys))
		}
	}
	other := f.NewSibling()
	other.Configure(blocks...)
	other.Apply()
	other.Destroy()
	f.addCount(injected, "names requested by another owner", len(targets))
	records := f.loadRecords()
	for _, before := range targets {
		if after := records[before.ID]; after.Revision != before.Revision || !f.hasMachine(before.ID) {
			f.reportViolation(changedByOtherOwner, "%s is %s, with the owner %s", before.ID, after.Phase, after.Owner)
		}
	}
}

// reapAfterKill may kill a reap at one of its writes. The next reap must leave no overdue machine running.
func (f *fixture) reapAfterKill() {
	if f.drawBool(0.5) {
		killRule := f.sys.Proxy().AddRule(faultproxy.Rule{
			Match: f.sys.IsWrite, Nth: 1 + f.random.IntN(3), Fault: faultproxy.DropResponse, After: func(faultproxy.Request) { f.Kill() },
		})
		f.RunCommand("reap", "--yes")
		killRule.Remove()
		f.addCount(injected, "SIGKILL of reap", killRule.HitCount())
	}
	f.waitForPendingWrites()
	startedAt := time.Now()
	f.logEvent("reap exited with %d", f.RunCommand("reap", "--yes").ExitCode)
	f.addCount(workload, "runs of reap", 1)
	f.checkOverdue(startedAt)
}

func (f *fixture) checkOverdue(now time.Time) {
	for id, record := range f.loadRecords() {
		if record.Phase.IsOpen() && record.IsOverdue(now) && f.hasMachine(id) && f.sys.GetCondition(f.t, id).Running {
			f.reportViolation(overdueRunning, "%s is %s, and its deadline was %s", id, record.Phase, record.Deadline)
		}
	}
}

// listPooledIDs returns the leases of a pool that have the name, which may be empty. The ledger of a stack with a pool is never discarded.
func (f *fixture) listPooledIDs(name lease.Name) (ids []lease.ID) {
	for id, record := range f.loadRecords() {
		if record.Pool != "" && record.Name == name {
			ids = append(ids, id)
		}
	}
	return ids
}
