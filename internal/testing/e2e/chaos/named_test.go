//go:build chaos && unix

package chaos

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// A namedLease is the configuration of one crabbox_lease.
type namedLease struct {
	key  string
	name lease.Name
	// replaceable leases have if_exists = "replace", and are the only ones whose machine is edited.
	replaceable bool
	// pooled leases are claimed from the stack's pool.
	pooled bool
	// gracePeriod determines whether expiry deletes the machine, or stops it where the backend has no expiry.
	gracePeriod  string
	changed      bool
	renewalCount int
	relabelCount int
}

func (n *namedLease) formatBlock(sys backendtest.System) string {
	ifExists, spec := reconcile.IfExistsAdopt, sys.Specs().Plain
	if n.replaceable {
		ifExists = reconcile.IfExistsReplace
	}
	if n.changed {
		spec = sys.Specs().Changed
	}
	machine := fmt.Sprintf("%s = %s", sys.Driver().Kind, spec)
	if n.pooled {
		machine = "from_pool = crabbox_pool.p.name"
	}
	return fmt.Sprintf(`resource "crabbox_lease" %q {
  name      = %q
  ttl       = "2h"
  grace_period = %q
  renew_on  = "%d"
  labels    = { edit = "%d" }
  if_exists = %q
  %s
  %s
}
`, n.key, n.name, n.gracePeriod, n.renewalCount, n.relabelCount, ifExists, machine, timeouts)
}

// editNames changes the configuration of some named leases, and returns their count.
func (f *fixture) editNames() (editedCount int) {
	for _, n := range f.configuredNames {
		switch {
		case n.replaceable && !n.pooled && f.drawBool(0.2):
			n.changed = !n.changed
			f.addCount(workload, "named leases: machine edited", 1)
		case f.drawBool(0.2):
			n.renewalCount++
			f.addCount(workload, "named leases: renew_on edited", 1)
		case f.drawBool(0.15):
			n.relabelCount++
			f.addCount(workload, "named leases: labels edited", 1)
		default:
			continue
		}
		editedCount++
	}
	return editedCount
}

// expireNames expires some named leases, and may reap them.
func (f *fixture) expireNames() {
	expiredCount := 0
	for _, n := range f.configuredNames {
		// extend fails for a name with no usable lease.
		if f.drawBool(0.08) && f.RunCommand("extend", string(n.name), "--ttl", "1s").ExitCode == 0 {
			f.logEvent("%s expired", n.name)
			expiredCount++
		}
	}
	if f.addCount(workload, "named leases: expired", expiredCount); expiredCount == 0 {
		return
	}
	time.Sleep(2 * time.Second)
	if f.drawBool(0.5) {
		f.reapAfterKill()
		f.checkInvariants()
	}
}

// listLeaseIDs returns the leases whose creates contained the name, whichever ledger they were in.
func (f *fixture) listLeaseIDs(name lease.Name) []lease.ID {
	if slices.ContainsFunc(f.names, func(n *namedLease) bool { return n.name == name && n.pooled }) {
		return f.listPooledIDs(name)
	}
	var ids []lease.ID
	digest := []byte(name.Digest(lease.DefaultProject))
	for _, r := range f.sys.Proxy().FilterRequests(f.sys.IsCreate) {
		if id := lease.ID(leaseIDPattern.Find(r.Body)); bytes.Contains(r.Body, digest) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// listIDsWithMachines returns the leases of the name that have a machine now.
func (f *fixture) listIDsWithMachines(name lease.Name) []lease.ID {
	return slices.DeleteFunc(f.listLeaseIDs(name), func(id lease.ID) bool { return !f.hasMachine(id) })
}

// addOverlapCheck checks, as each create arrives, that its name has no remaining machine. Rules that were
// added earlier match their requests first.
func (f *fixture) addOverlapCheck() *faultproxy.ActiveRule {
	return f.sys.Proxy().AddRule(faultproxy.Rule{Match: f.sys.IsCreate, Times: faultproxy.Always, Before: func(r faultproxy.Request) {
		id := lease.ID(leaseIDPattern.Find(r.Body))
		for _, n := range f.names {
			if n.pooled || !bytes.Contains(r.Body, []byte(n.name.Digest(lease.DefaultProject))) {
				continue
			}
			if slices.ContainsFunc(f.listIDsWithMachines(n.name), func(other lease.ID) bool { return other != id }) {
				f.totals.reportViolation(overlaps, f.kind, fmt.Sprintf("%s: %s", f.t.Name(), n.name))
			}
		}
	}})
}
