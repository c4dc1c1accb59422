package reconcile_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

func TestClassifyMachine(t *testing.T) {
	type machineChange = func(*lease.Machine)
	var (
		leaveUnchanged   = func(*lease.Machine) {}
		changeIdentity   = func(m *lease.Machine) { m.Identity = lease.Identity{"serial": "2"} }
		changeAddress    = func(m *lease.Machine) { m.Address = "101" }
		renameMachine    = func(m *lease.Machine) { m.Address, m.Renamable = "other", true }
		clearLabels      = func(m *lease.Machine) { m.Labels = nil }
		setUnknownNonce  = func(m *lease.Machine) { m.Labels[lease.LabelNonce] = "unknown" }
		setRejectedNonce = func(m *lease.Machine) { m.Labels[lease.LabelNonce] = "earlier" }
	)
	for name, row := range map[string]struct {
		phase    lease.Phase
		change   machineChange
		class    reconcile.MachineClass
		rejected lease.Nonce
	}{
		"open lease":                   {lease.Acquired, leaveUnchanged, reconcile.Owned, ""},
		"not yet identified":           {lease.Submitted, changeIdentity, reconcile.Owned, ""},
		"being released":               {lease.Releasing, leaveUnchanged, reconcile.Owned, ""},
		"renamed":                      {lease.Acquired, renameMachine, reconcile.Owned, ""},
		"tombstone":                    {lease.Released, leaveUnchanged, reconcile.Orphan, ""},
		"rejected attempt":             {lease.Rejected, setRejectedNonce, reconcile.Orphan, "earlier"},
		"rejected attempt, open lease": {lease.Acquired, setRejectedNonce, reconcile.Orphan, "earlier"},
		"restored":                     {lease.Acquired, changeIdentity, reconcile.Duplicate, ""},
		"restored after its tombstone": {lease.Released, changeIdentity, reconcile.Duplicate, ""},
		"copied":                       {lease.Acquired, changeAddress, reconcile.Duplicate, ""},
		"another ledger's attempt":     {lease.Acquired, setUnknownNonce, reconcile.Duplicate, ""},
		"no marker":                    {lease.Acquired, clearLabels, reconcile.Foreign, ""},
		"no record":                    {lease.Unrecorded, leaveUnchanged, reconcile.Foreign, ""},
		"attempt that was never sent":  {lease.Rejected, leaveUnchanged, reconcile.Foreign, ""},
	} {
		d := newDecision(row.phase, observeMachine)
		earlier := d.Attempt
		earlier.Nonce, earlier.Identity = "earlier", nil
		d.RejectedAttempts = []lease.Attempt{earlier}
		row.change(d.observed.Owned)
		class, rejected := reconcile.ClassifyMachine(d.Lease, *d.observed.Owned)
		assertEqual(t, name, []string{string(class), string(rejected)}, []string{string(row.class), string(row.rejected)})
	}
}

func TestMayDeleteOrphan(t *testing.T) {
	for name, row := range map[string]struct {
		reason            lease.ReleaseReason
		goal              reconcile.DeleteOrphan
		expired, expected bool
	}{
		"destroyed":                   {reason: lease.Destroyed, expected: true},
		"find only":                   {reason: lease.Destroyed, goal: reconcile.DeleteOrphan{FindOnly: true, ByOperator: true}},
		"vanished":                    {reason: lease.Vanished},
		"vanished, and expired":       {reason: lease.Vanished, expired: true, expected: true},
		"vanished, by an operator":    {reason: lease.Vanished, goal: reconcile.DeleteOrphan{ByOperator: true}, expected: true},
		"vanished, rejected attempt":  {reason: lease.Vanished, goal: reconcile.DeleteOrphan{Rejected: "n"}, expected: true},
		"forgotten":                   {reason: lease.Forgotten, expired: true},
		"forgotten, rejected attempt": {reason: lease.Forgotten, goal: reconcile.DeleteOrphan{Rejected: "n"}},
		"forgotten, by an operator":   {reason: lease.Forgotten, goal: reconcile.DeleteOrphan{ByOperator: true}, expected: true},
	} {
		d := newDecision(lease.Released)
		if d.Reason = row.reason; row.expired {
			d.now = d.Deadline
		}
		assertEqual(t, name, reconcile.MayDeleteOrphan(d.Lease, row.goal, d.now), row.expected)
	}
}
