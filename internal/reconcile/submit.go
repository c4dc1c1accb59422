package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxCreates bounds the creates of one operation while each fails for a retryable cause.
const maxCreates = 10

// submitAttempt begins an attempt, for a lease ID that has no open attempt.
func (g Acquire) submitAttempt(s step) Action {
	observed, failure, failedCount := s.observed, s.progress.Create.Failure, s.progress.FailedCreateCount
	ttl, ttlErr := s.progress.Policy.ResolveTTL(g.TTL)
	if g.isRefill() { // the deadline is set by the claim
		ttl, ttlErr = 0, nil
	}
	switch {
	case g.Pool.Name != "" && !g.Pool.Exists():
		return s.fail(diagnostic.NewPoolNotFoundError(g.Pool))
	case ttlErr != nil:
		return s.failWithCode(diagnostic.CodeInvalid, ttlErr)
	case failure != nil && (!failure.Retryable || failedCount+1 >= maxCreates):
		return s.fail(failure)
	case failure != nil:
		return Action{Kind: Wait, Cause: failure, MinDelay: max(failure.RetryAfter, 50*time.Millisecond<<failedCount)}
	case observed.Depth != Preflight:
		target := g.newLease(lease.Attempt{Kind: g.Kind, Location: g.Location})
		target.ID = s.ID
		return Action{Kind: Observe, Depth: Preflight, Target: target}
	}
	if action, blocked := g.deleteOrphansOfName(s); blocked {
		return action
	}
	attempt := lease.Attempt{
		Kind: g.Kind, Location: cmp.Or(observed.Location, g.Location), Intent: g.Intent, Fingerprint: g.Fingerprint,
		Scope: observed.Installation.Scope, ScopeDetails: observed.Installation.Details,
		Address: observed.FreeAddress, Nonce: s.progress.Create.Nonce, SettleTime: g.SettleTime,
	}
	switch {
	case g.Pool.Name != "" && attempt.Scope != g.Pool.Scope:
		return s.fail(diagnostic.NewPoolInOtherScopeError(g.Pool, attempt.Scope))
	case len(observed.Orphans) > 0:
		return g.resumeAttempt(s, observed.Orphans[0])
	case len(observed.Duplicates) > 0:
		return s.fail(newUnrecordedMachineError(s.ID, observed.Duplicates))
	case attempt.Address == "":
		if previous := s.FindPreviousAddress(attempt.Scope); !slices.Contains(s.progress.ConflictingAddresses, previous) {
			attempt.Address = previous
		}
		return Action{Kind: SelectAddress, Target: lease.Lease{ID: s.ID, Attempt: attempt}}
	}
	return newCommitAction(lease.EventSubmit, func(l *lease.Lease, commitTime time.Time) {
		attempt.SubmittedAt, attempt.Deadline = commitTime, computeDeadline(commitTime, ttl)
		g.beginAttempt(l, attempt, commitTime)
	}, "submitted for %s %s in %s, nonce %s", attempt.Kind, attempt.Address, attempt.Scope, attempt.Nonce)
}

func (g Acquire) beginAttempt(l *lease.Lease, attempt lease.Attempt, commitTime time.Time) {
	if l.ReplaceAttempt(g.newLease(attempt)); !g.isRefill() {
		l.IssueHolder(g.Caller, commitTime)
	}
}

// newLease returns the caller's lease for an attempt.
func (g Acquire) newLease(attempt lease.Attempt) lease.Lease {
	l := lease.Lease{Project: g.Project, Attempt: attempt}
	l.Owner, l.DeadlineRevision = g.Owner, 1
	l.Pool, l.ProbePending = g.Pool.Name, !g.Pool.WaitFor.IsZero()
	if g.Name != "" { // a fixed lease has its labels and ttl in its intent
		l.Name, l.Settings, l.TTL = g.Name, g.Settings, g.TTL
	}
	return l
}

// resumeAttempt resumes a rejected attempt that has created a machine, rather than create another.
func (g Acquire) resumeAttempt(s step, machine lease.Machine) Action {
	rejected, _ := s.FindRejected(machine.Labels.Marker().Nonce)
	if rejected.Fingerprint != g.Fingerprint || rejected.IsIdentified() {
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.UnrecordedMachine, diagnostic.RemedyRelease,
			"an earlier create of this lease was refused, but created %s; deleting that machine leaves the ID usable", lease.DescribeMachines(machine)))
	}
	attempt := rejected.Attempt
	attempt.Intent, attempt.Location, attempt.ScopeDetails = g.Intent, machine.Location, s.observed.Installation.Details
	return newCommitAction(lease.EventResumeAttempt, func(l *lease.Lease, commitTime time.Time) {
		g.beginAttempt(l, attempt, commitTime)
	}, "the rejected create with the nonce %s has created %s", attempt.Nonce, lease.DescribeMachines(machine))
}

// deleteOrphansOfName delegates deleting the orphans of the name's earlier leases, so that the name does
// not have a second machine. blocked is false once none remains.
func (g Acquire) deleteOrphansOfName(s step) (action Action, blocked bool) {
	for _, match := range s.observed.NameMatches {
		earlier := match.Lease
		class, rejectedNonce := ClassifyMachine(earlier, match.Machine)
		deletion := Prerequisite{LeaseID: earlier.ID, Goal: DeleteOrphan{Rejected: rejectedNonce}}
		inspection := Prerequisite{LeaseID: earlier.ID, Goal: Inspect{}}
		_, inspected := s.progress.Prerequisites[inspection]
		switch result, finished := s.progress.Prerequisites[deletion]; {
		case earlier.IsIdle() && !inspected: // the ledger lacks its claim
			return Action{Kind: Delegate, Prerequisite: inspection}, true
		case earlier.Name != g.Name || earlier.Project != g.Project: // a lease of another name or project: skip it
		case earlier.Phase.IsOpen():
			return s.fail(&lease.ConstraintError{Constraint: lease.UniqueName, Value: string(g.Name), Other: earlier}), true
		case class != Orphan, earlier.Reason == lease.Forgotten: // not an orphan, or one that only an operator may delete: skip it
		case !finished:
			return Action{Kind: Delegate, Prerequisite: deletion}, true
		case result.Err != nil:
			return s.fail(result.Err), true
		case result.MachineExists:
			return s.fail(diagnostic.NewConflictError(earlier.ID, diagnostic.UnrecordedMachine, diagnostic.RemedyRelease,
				"the name's last lease is recorded as vanished, but %s exists", earlier.Describe())), true
		}
	}
	return Action{}, false
}

// newUnrecordedMachineError refuses an ID or name that is on a machine already, as after the loss of a ledger.
func newUnrecordedMachineError(id lease.ID, machines []lease.Machine) *diagnostic.Error {
	subject := "lease ID"
	if marked, err := lease.ParseID(string(machines[0].Labels.Marker().ID)); err == nil && marked != id {
		subject, id = "name", marked
	}
	refusal := diagnostic.NewConflictError(id, diagnostic.UnrecordedMachine, "",
		"%s carries this %s, and the ledger has no record of it", lease.DescribeMachines(machines...), subject)
	if err := checkMarker(machines); err != nil {
		refusal.Err = fmt.Errorf("%w; it cannot be imported, because %w", refusal.Err, err)
		return refusal
	}
	ref := lease.Ref{ID: id, Site: lease.Site{Kind: machines[0].Kind, Location: machines[0].Location}}
	refusal.Remedy, refusal.ImportID = diagnostic.RemedyImport, ref.String()
	return refusal
}
