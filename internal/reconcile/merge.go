package reconcile

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Merge adds the data in Terraform's state to the ledger, which may be missing or stale: state is often
// shared, and ledgers often are not. It never undoes a tombstone, and never leads to a create.
type Merge struct {
	// State has the run's owner if it recorded none.
	State lease.Lease
}

func (g Merge) decide(s step) Action {
	state := g.State
	// A holder remains the same when it retries, which it may have done on another ledger.
	isLater := state.IsIdentified() || state.SubmittedAt.After(s.SubmittedAt)
	_, isRejectedInLedger := s.FindRejected(state.Nonce)
	switch {
	case s.Nonce == state.Nonce:
		return g.mergeSameAttempt(s)
	case s.Supersedes(state.Holder), state.Holder == s.Holder && !isLater, isRejectedInLedger && state.Phase == lease.Submitted:
		return newDoneAction() // state has an earlier attempt of this ledger
	case s.Phase == lease.Unrecorded, s.Phase == lease.Rejected:
		return g.restoreAttempt(s)
	case s.Phase.IsOpen() && !s.IsIdentified():
		return g.replaceOpenAttempt(s)
	case s.Phase == lease.Released && state.Phase == lease.Released:
		return newDoneAction()
	}
	return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.IdentityMismatch, "",
		"state has the machine at %s (nonce %s), but this ledger assigned the ID to another, at %s (nonce %s); "+
			"use the ledger that the state was created with or, if that is lost, set CRABBOX_LEDGER to a new file, "+
			"which is rebuilt from state", state.Address, state.Nonce, s.Address, s.Nonce))
}

func (Merge) fail(s step, err error) Action {
	if violation, ok := errors.AsType[*lease.ConstraintError](err); ok {
		err = diagnostic.NewConflictError(s.ID, diagnostic.IdentityMismatch, "", "%w; release that lease first", violation)
	}
	return s.failWithCode(diagnostic.CodeBackend, err)
}

func (g Merge) restoreAttempt(s step) Action {
	return newCommitAction(lease.EventRestore, func(l *lease.Lease, _ time.Time) {
		if l.Phase.IsOpen() {
			l.ArchiveAttempt()
		}
		l.ReplaceAttempt(g.State)
		l.SetHolder(g.State.Holder)
		l.Displaced = s.isDisplaced()
	}, "rebuilt from Terraform's state").withPhase(g.State.Phase).markFinal()
}

// replaceOpenAttempt discards the ledger's attempt only on proof that it created nothing.
func (g Merge) replaceOpenAttempt(s step) Action {
	s.observed.Duplicates = nil
	if machine := s.observed.PartialMatch; machine != nil && g.State.Owns(*machine) {
		s.observed.PartialMatch = nil // the two attempts have one address
	}
	observed, cause := s.observed, errors.New("it may have created a machine")
	switch {
	case observed.Retryable:
		return s.handleBackendError()
	case observed.Err != nil:
		cause = observed.Err
	case s.needsDepth(AtAddress), observed.IsAddressEmpty() && s.needsDepth(ByLeaseID):
		return s.observeDeeper()
	case s.findConflict() != nil:
		cause = s.findConflict().Err
	case observed.CreateFailure != nil, observed.Proof != nil:
		return g.restoreAttempt(s)
	case observed.IsAddressEmpty() && (s.hasErrorResponse() || s.isSettled()):
		return s.proveAbsent()
	}
	return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.IdentityMismatch, "",
		"state has the machine at %s (nonce %s), but this ledger has another attempt open, at %s (nonce %s): %s",
		g.State.Address, g.State.Nonce, s.Address, s.Nonce, cause.Error()))
}

// mergeSameAttempt merges two versions of one attempt, whose phase only advances.
func (g Merge) mergeSameAttempt(s step) Action {
	state, phase := g.State, g.State.Phase
	if state.Reason == lease.NeverObserved && s.IsIdentified() {
		// The machine appeared after state had ended the lease, so it has yet to be deleted.
		phase, state.Reason, state.ReleasedAt = lease.Releasing, lease.Destroyed, s.ReleasedAt
	}
	merged := s.Lease
	if s.Phase.Before(phase) {
		merged.Reason, merged.ReleasedAt, merged.AcquiredAt = state.Reason, state.ReleasedAt, cmp.Or(s.AcquiredAt, state.AcquiredAt)
	} else {
		phase = s.Phase
	}
	if state.IsIdentified() && !s.IsIdentified() {
		merged.Identity, merged.Location, merged.NativeExpiry = state.Identity, state.Location, state.NativeExpiry
	}
	if state.Name != "" && s.Name == "" { // the ledger lacks the claim
		merged.Name, merged.PoolMembership = state.Name, state.PoolMembership
	}
	if isDeadlineNewer(state, s.Lease) {
		merged.Deadline, merged.TTL, merged.StopPending, merged.StoppedAt = state.Deadline, state.TTL, false, time.Time{}
		merged.RenewedAt = slices.MaxFunc([]time.Time{s.RenewedAt, state.RenewedAt}, time.Time.Compare)
		merged.DeadlineRevision = max(s.DeadlineRevision, state.DeadlineRevision)
	}
	if merged.MergeHolder(state.Holder); merged.Holder == state.Holder {
		merged.Owner = cmp.Or(s.Owner, state.Owner)
		// Settings come from the holder's configuration, so only a stale copy of its state is ignored.
		isCurrent := state.SettingsRevision >= s.SettingsRevision || s.Holder != state.Holder
		if isCurrent && !equalSettings(state.Settings, s.Settings) {
			merged.Settings, merged.SettingsRevision = state.Settings, max(s.SettingsRevision, state.SettingsRevision)
		}
	}
	if s.Phase == lease.Released || phase == s.Phase && reflect.DeepEqual(merged, s.Lease) {
		return newDoneAction()
	}
	merged.Displaced = merged.Displaced || s.isDisplaced()
	return newCommitAction(lease.EventCatchUp, func(l *lease.Lease, _ time.Time) { *l = merged }, "caught up with Terraform's state").withPhase(phase).markFinal()
}

// isDeadlineNewer reports whether the state's deadline should replace the ledger's.
//
// DeadlineRevision and RenewedAt both increase along one history, regardless of the clocks. If they
// disagree on the order, the histories have diverged, and the later deadline is retained.
func isDeadlineNewer(state, ledger lease.Lease) bool {
	byTime := state.RenewedAt.Compare(ledger.RenewedAt)
	byRevision := cmp.Compare(state.DeadlineRevision, ledger.DeadlineRevision)
	if state.DeadlineRevision == 0 {
		byRevision = byTime // the state of an earlier release has no revision
	}
	// An import cannot recover a deadline that only the lost ledger had.
	isUnknown := func(l lease.Lease) bool { return l.Deadline.IsZero() && l.RenewedAt.IsZero() }
	switch {
	case isUnknown(state):
		return false
	case isUnknown(ledger):
		return true
	case byRevision < 0 && byTime <= 0:
		return false
	case byRevision > 0 && byTime >= 0 && (!ledger.Imported || ledger.DeadlineRevision != 0):
		return true
	}
	return isLaterDeadline(state.Deadline, ledger.Deadline) || state.Deadline.Equal(ledger.Deadline) && byRevision > 0
}
