package reconcile

import (
	"errors"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Acquire creates the intent's machine, or adopts and finishes the one that the lease ID has.
//
// A named lease whose machine was acquired before retains its holder: [Adopt] changes that, as the last
// step of the caller's work, so that a failed adoption changes neither the lease's holder nor its labels.
type Acquire struct {
	Project lease.Project
	// Name and Settings are for a named lease.
	Name     lease.Name
	Settings lease.Settings

	// Pool has a Name if the machine comes from a pool. With the goal's Name, an idle lease is claimed; without, one is created.
	Pool lease.Pool

	Kind        lease.Kind
	Location    lease.Location
	Intent      lease.Fields
	Fingerprint lease.Fingerprint
	TTL         time.Duration
	SettleTime  time.Duration
	// WaitForReady continues until the machine is ready, not merely started.
	WaitForReady bool

	Owner    lease.Owner
	Caller   lease.Caller
	IfExists IfExists
	// Replaces is the holder of the tainted object that the caller replaces.
	Replaces lease.Holder
}

func (g Acquire) decide(s step) Action {
	create, observed, refusal := s.progress.Create, s.observed, g.Admit(s.Lease, s.now)
	switch {
	case s.isCreateUnsent() && !create.Durable:
		// An unacknowledged commit can be visible, and yet be lost in a failover.
		return newCommitAction(lease.EventConfirm, nil, "submitted again, as the first write was not acknowledged")
	case s.isCreateUnsent() && create.Age > s.SettleTime/4:
		// Sent now, the create could arrive after the settle time.
		return rejectAttempt(&lease.CreateFailure{Err: fmt.Errorf("not sent: this process stalled for %s", create.Age), Retryable: true})
	case s.isCreateUnsent():
		return Action{Kind: Send}
	case s.isResponseUnrecorded():
		return s.recordResponse()
	case g.isRefill() && s.Phase != lease.Unrecorded && (s.Name != "" || s.Pool == ""):
		return newDoneAction() // the run that claimed the lease finishes its set-up
	case g.Name != "" && s.IsIdle():
		return g.claimLease(s)
	case g.Pool.Name != "" && s.Phase != lease.Unrecorded && s.Name != g.Name:
		return s.fail(lease.ErrNotClaimable)
	case refusal == nil && s.Pool != "" && s.Phase.IsOpen() && !s.WasAcquired() && s.Fingerprint != g.Fingerprint:
		return s.fail(lease.ErrPoolChanged)
	case refusal != nil && s.isRefusalFinal(refusal):
		return s.fail(refusal)
	case observed.Err != nil:
		return s.handleBackendError()
	case !s.Phase.IsOpen():
		return g.submitAttempt(s)
	case s.needsDepth(s.getRequiredDepth()):
		return s.observeDeeper()
	case s.findConflict() != nil:
		return s.fail(s.findConflict())
	case s.hasUnrecordedClaim():
		return s.recoverClaim()
	case s.isCreateFailureLikely():
		return s.confirmCreateFailure()
	case observed.IsAddressEmpty() && (s.IsIdentified() || (s.Name != "" || s.Pool != "") && s.isSettled()):
		return s.writeTombstone() // after a lost create, a name or a pool continues with another lease
	case refusal == nil && !g.isRefill() && g.Caller.FindHolder(s.Ownership) == "" && (s.Name == "" || !s.WasAcquired()):
		return g.adoptLease()
	case observed.IsAddressEmpty() && !s.isSettled():
		return newWaitAction("no machine at address %s yet; waiting until %s (settle_time)", s.Address, formatTime(s.SettledAt()))
	case observed.IsAddressEmpty(): // a create is never sent again
		return s.fail(fmt.Errorf("the create for %s %s may have been sent, but no machine appeared within the settle time of %s",
			s.Kind, s.Address, lease.FormatDuration(s.SettleTime)))
	case observed.Busy != "" && (observed.Owned == nil || s.Phase != lease.Acquired):
		return s.waitWhileBusy()
	}
	return g.setUpMachine(s, *observed.Owned)
}

func (g Acquire) isRefill() bool { return g.Pool.Name != "" && g.Name == "" }

// isRefusalFinal is false while observing the backend could still admit the caller: a create with an
// error response may not have retired the ID, and a lease without a machine occupies nothing.
func (s step) isRefusalFinal(refusal *diagnostic.Error) bool {
	switch {
	case s.observed.Owned != nil, refusal.Reason == diagnostic.OwnerMismatch:
		return true
	case refusal.Reason == diagnostic.IDInUse, refusal.Reason == diagnostic.NameInUse:
		return false
	}
	return !s.hasErrorResponse() && (s.Name == "" || refusal.Reason != diagnostic.IntentChanged)
}

// setUpMachine returns the next action for a machine that has just been observed to be the lease's.
func (g Acquire) setUpMachine(s step, machine lease.Machine) Action {
	switch {
	case s.observed.SpecMismatch != nil && s.Fingerprint == g.Fingerprint: // a pool's spec may have changed since a claim
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.IdentityMismatch, diagnostic.RemedyRelease,
			"%s does not match the requested settings: %w", lease.DescribeMachines(machine), s.observed.SpecMismatch))
	case s.needsClaimMark(machine):
		return s.changeMachine(MarkClaim)
	case s.Phase == lease.Acquired:
		return newDoneAction() // a stopped machine was stopped intentionally, so only [Update] starts it
	case len(machine.Identity) == 0:
		return s.fail(newMissingIdentityError(machine))
	case s.Phase == lease.Submitted:
		return newCommitAction(lease.EventBind, func(l *lease.Lease, _ time.Time) {
			l.Identity, l.Location, l.NativeExpiry = machine.Identity, machine.Location, machine.NativeExpiry
			l.ErrorResponse, l.Collided = "", false
		}, "bound to %s", machine.Identity)
	case machine.Terminal && (!machine.Started || g.WaitForReady):
		return s.fail(fmt.Errorf("the machine will not become ready: %s", machine.NotReadyReason))
	case !machine.Started:
		return s.changeMachine(Configure)
	case g.WaitForReady && !machine.Ready:
		return newWaitAction("the machine is not ready: %s", machine.NotReadyReason)
	}
	return newCommitAction(lease.EventFinish, func(l *lease.Lease, commitTime time.Time) { l.AcquiredAt, l.Location = commitTime, machine.Location }, "acquired").markFinal()
}

func (g Acquire) fail(s step, err error) Action {
	code, create := diagnostic.CodeNotReady, s.progress.Create
	switch _, hasCode := errors.AsType[*diagnostic.Error](err); {
	case !s.Phase.IsOpen(), g.Name != "" && s.Pool != "" && s.Name != g.Name:
		code = diagnostic.CodeRejected
	case !s.isAttemptVerified() && s.observed.Depth != ByLeaseID && !errors.Is(err, lease.ErrPoolChanged):
		code = diagnostic.CodeBackend
	case !s.IsIdentified() && !s.progress.CreateInProgress:
		code = diagnostic.CodeUncertain
		if !hasCode && create.Err != nil {
			err = fmt.Errorf("%w (the request ended with: %w)", err, create.Err)
		} else if !hasCode && s.hasErrorResponse() {
			err = fmt.Errorf("the create was refused (%s), but whether it created a machine is not known: %w", s.ErrorResponse, err)
		}
	}
	action := s.failWithCode(code, err)
	action.KeepInState = s.Phase.IsOpen() && g.isHolder(s.Lease)
	return action
}
