package reconcile

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Update changes a named lease in place. With no field set, it finishes a pending renewal.
type Update struct {
	backendGoal
	// Holder is the Terraform object that requests it, or empty for an operator.
	Holder lease.Holder
	// Renew sets the deadline to now plus TTL, where zero is the project's default_ttl or else none. If the lease has expired
	// and [lease.Lease.StopsAtDeadline], its machine is started again.
	Renew bool
	TTL   time.Duration
	// KeepAlive limits Renew to a deadline that is less than TTL away, and does not change the lease's ttl.
	KeepAlive bool
	// Settings, if set, replace those in the ledger. The machine retains the labels that it was created with.
	Settings *lease.Settings
	// Start starts the machine if it is stopped. It implies Renew if the lease has expired.
	Start        bool
	WaitForReady bool
}

func (g Update) decide(s step) Action {
	if limit := s.progress.Policy.MaxTTL; g.KeepAlive && limit > 0 {
		g.TTL = min(g.TTL, limit)
	}
	observed, renewalDue := s.observed, g.isRenewalDue(s)
	_, ttlErr := s.progress.Policy.ResolveRenewalTTL(g.TTL, s.Deadline)
	settingsDue := g.Settings != nil && !equalSettings(*g.Settings, s.Settings) && !s.progress.Renewed
	failedPermanently := observed.Err != nil && !observed.Retryable && observed.Owned != nil
	switch endedErr := CheckNotEnded(s.Lease, s.now); {
	case s.Phase == lease.Unrecorded:
		return s.failNotFound()
	case s.Name == "":
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.IntentChanged, "", "it is a fixed lease, whose deadline is part of its intent and never moves"))
	case s.Phase == lease.Rejected:
		return s.failWithCode(diagnostic.CodeNotFound, errors.New("its create was rejected, so it has no machine"))
	case endedErr != nil && (endedErr.Reason == diagnostic.Retired || g.Renew || g.Start):
		return s.fail(endedErr)
	case s.Supersedes(g.Holder) && (renewalDue || settingsDue):
		return s.fail(diagnostic.NewConflictError(s.ID, diagnostic.NameInUse, "", "%w, so its deadline and labels are unchanged", lease.ErrSuperseded))
	case renewalDue && ttlErr != nil:
		return s.failWithCode(diagnostic.CodeInvalid, ttlErr)
	case settingsDue:
		return newCommitAction(lease.EventUpdate, func(l *lease.Lease, _ time.Time) { setSettings(l, *g.Settings) }, "labels or grace period changed")
	case !renewalDue && !s.RenewalPending && !s.progress.Renewed && !g.Start && observed.Err == nil:
		return newDoneAction()
	case failedPermanently && s.StopPending:
		return endStop("the machine was not stopped: " + observed.Err.Error()) // a failed stop must not block a renewal
	case failedPermanently && s.RenewalPending && s.mayAbortRenewal():
		return s.endRenewal(*observed.Owned, observed.Err)
	case errors.Is(observed.Err, lease.ErrCannotRenew) && observed.Owned != nil && observed.Owned.Deadline.IsZero():
		return g.startMachine(s, *observed.Owned) // the machine has no deadline of its own, and reap enforces the new one
	case observed.Err != nil:
		return s.handleBackendError()
	case s.needsObservation():
		return s.observeDeeper()
	case s.findConflict() != nil:
		return s.fail(s.findConflict())
	case observed.IsAddressEmpty() && s.IsIdentified():
		return s.writeTombstone()
	case observed.Owned == nil || !s.IsIdentified():
		return s.failWithCode(diagnostic.CodeNotReady, errors.New("its machine has not been created yet"))
	}
	return g.renewDeadline(s, *observed.Owned)
}

func (g Update) isRenewalDue(s step) bool {
	deadlineExceedsTTL := g.KeepAlive && !s.IsOverdue(s.now.Add(g.TTL))
	return (g.Renew && !deadlineExceedsTTL || g.Start && s.IsOverdue(s.now)) && !s.progress.Renewed
}

// renewDeadline commits the new deadline, and then applies it to a machine that has just been observed.
func (g Update) renewDeadline(s step, machine lease.Machine) Action {
	renewalDue := g.isRenewalDue(s)
	switch {
	case !machine.Deadline.IsZero() && !s.now.Before(machine.Deadline) && (s.RenewalPending || renewalDue):
		// Moving an expired machine's deadline would create a new, empty one.
		return s.endRenewal(machine, errors.New("the machine's own deadline has passed"))
	case renewalDue && s.StopPending:
		return s.finishStop(machine) // otherwise a stop in flight would take effect after the renewal
	case renewalDue:
		return g.commitRenewal(s, machine)
	case (s.RenewalPending || s.progress.Renewed) && !s.matchesBackendDeadline(machine) && !s.progress.DeadlineSentFor.Equal(s.RenewedAt):
		return s.changeMachine(MoveDeadline)
	case s.RenewalPending && s.StopsAtDeadline() && !s.IsOverdue(s.now) && machine.Stopped && !s.progress.Started:
		return Update{Start: true}.startMachine(s, machine)
	case s.RenewalPending:
		return s.endRenewal(machine, nil)
	}
	return g.startMachine(s, machine)
}

func (g Update) commitRenewal(s step, machine lease.Machine) Action {
	ttl, _ := s.progress.Policy.ResolveRenewalTTL(g.TTL, s.Deadline) // decide has checked the error
	resumes, period := s.IsOverdue(s.now), "no limit"
	if ttl > 0 {
		period = lease.FormatDuration(ttl)
	}
	action := newCommitAction(lease.EventRenew, func(l *lease.Lease, commitTime time.Time) {
		setDeadline(l, computeDeadline(commitTime, ttl), commitTime)
		if l.RenewalPending = l.RenewalPending || machine.NativeExpiry || resumes; !g.KeepAlive {
			l.TTL = g.TTL
		}
	}, "renewed for %s", period)
	if !resumes {
		action.ValidUntil = s.Deadline
	}
	return action
}

// startMachine starts a machine once. A machine that stops again spontaneously is not started again.
func (g Update) startMachine(s step, machine lease.Machine) Action {
	started := s.progress.Started
	switch {
	case g.Start && machine.Stopped && !started && s.observed.Busy != "":
		return s.waitWhileBusy()
	case g.Start && machine.Stopped && !started:
		return s.changeMachine(Start)
	case !started || !g.WaitForReady || machine.Ready:
		return newDoneAction()
	case machine.Terminal || machine.Stopped:
		return s.failWithCode(diagnostic.CodeNotReady, fmt.Errorf("the machine was started, and will not become ready: %s", machine.NotReadyReason))
	}
	return newWaitAction("the machine is not ready: %s", machine.NotReadyReason)
}

// mayAbortRenewal allows another run the settle time to finish its renewal: it may have more permissions.
func (s step) mayAbortRenewal() bool {
	return s.progress.Renewed || errors.Is(s.observed.Err, lease.ErrCannotRenew) || s.isRenewalSettled()
}

func equalSettings(a, b lease.Settings) bool {
	return a.GracePeriod == b.GracePeriod && maps.Equal(a.Labels, b.Labels)
}

func setSettings(l *lease.Lease, settings lease.Settings) {
	if !equalSettings(l.Settings, settings) {
		l.Settings = settings
		l.SettingsRevision++
	}
}
