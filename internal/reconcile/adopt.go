package reconcile

import (
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Adopt sets the caller of an acquisition as the holder of its lease. It sends no backend request.
type Adopt struct {
	backendGoal
	Acquisition Acquire
}

func (g Adopt) decide(s step) Action {
	if refusal := g.Acquisition.Admit(s.Lease, s.now); refusal != nil {
		return s.fail(refusal)
	}
	if g.Acquisition.Caller.FindHolder(s.Ownership) != "" {
		return newDoneAction()
	}
	return g.Acquisition.adoptLease().markFinal()
}

func (g Acquire) adoptLease() Action {
	return newCommitAction(lease.EventAdopt, func(l *lease.Lease, commitTime time.Time) {
		l.IssueHolder(g.Caller, commitTime)
		if l.Displaced = false; l.Fingerprint == g.Fingerprint {
			l.Intent = g.Intent // a merged or imported lease may lack the intent
		}
		if g.Replaces == "" || l.Owner.IsZero() {
			l.Owner = g.Owner
		}
		if l.Name != "" {
			setSettings(l, g.Settings)
		}
	}, "adopted by a new holder")
}

// Transfer assigns an open lease to the owner that imports it into state. That state shares the
// current holder, or is issued the first.
type Transfer struct {
	backendGoal
	Owner  lease.Owner
	Caller lease.Caller
}

func (g Transfer) decide(s step) Action {
	switch {
	case s.Phase == lease.Unrecorded:
		return s.failNotFound()
	case s.IsIdle():
		return s.failWithCode(diagnostic.CodeInvalid, fmt.Errorf("it is idle in the pool %q: claim it with from_pool", s.Pool))
	case !s.Phase.IsOpen(), s.Holder != "" && s.Owner == g.Owner:
		return newDoneAction()
	}
	return newCommitAction(lease.EventTransfer, func(l *lease.Lease, commitTime time.Time) {
		if l.Owner = g.Owner; l.Holder == "" {
			l.IssueHolder(g.Caller, commitTime)
		}
	}, "imported into the state of %s", g.Owner).markFinal()
}
