package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Import rebuilds a lease from the marker of a listed machine. The lease has no holder and no owner,
// so the state that created it retains its authority.
type Import struct {
	backendGoal
	Listed       lease.Machine
	Installation lease.Installation
	SettleTime   time.Duration
}

func (g Import) decide(s step) Action {
	observed, imported := s.observed, g.Listed.Labels.ToLease()
	imported.Kind, imported.Location, imported.Identity = g.Listed.Kind, g.Listed.Location, g.Listed.Identity
	imported.Scope, imported.ScopeDetails, imported.SettleTime = g.Installation.Scope, g.Installation.Details, g.SettleTime
	imported.SubmittedAt, imported.Imported = cmp.Or(imported.SubmittedAt, s.now), true
	switch {
	case s.Phase.IsOpen():
		return newDoneAction()
	case s.Phase == lease.Released:
		return s.fail(CheckNotEnded(s.Lease, s.now))
	case observed.Err != nil:
		return s.handleBackendError()
	case observed.Depth == Unobserved:
		return Action{Kind: Observe, Depth: AtAddress, Target: imported}
	case observed.PartialMatch != nil:
		return s.fail(newMismatchError(imported, *observed.PartialMatch))
	case observed.Busy != "":
		return s.waitWhileBusy()
	case observed.Owned == nil || !imported.IsIdentified():
		return s.failWithCode(diagnostic.CodeNotFound,
			fmt.Errorf("%s is listed but cannot be read; its deletion may be in progress", lease.DescribeMachines(g.Listed)))
	}
	imported.NativeExpiry, imported.Displaced = observed.Owned.NativeExpiry, s.isDisplaced()
	if imported.Name != "" {
		imported.Deadline = observed.Owned.Deadline // the marker's deadline may have been renewed since
		if !imported.NativeExpiry {
			imported.GracePeriod = lease.DefaultGracePeriod
		}
	}
	phase := lease.Bound
	if observed.Owned.Started {
		phase, imported.AcquiredAt = lease.Acquired, s.now
	}
	return newCommitAction(lease.EventImport, func(l *lease.Lease, _ time.Time) {
		l.ReplaceAttempt(imported)
		l.SetHolder("")
	}, "imported from its marker as %s", imported.Identity).withPhase(phase).markFinal()
}

// CheckImportable returns why a lease cannot be imported from the machines that carry its ID or name, or nil.
func CheckImportable(id lease.ID, machines []lease.Machine) *diagnostic.Error {
	if err := checkMarker(machines); err != nil {
		return diagnostic.NewConflictError(id, diagnostic.UnrecordedMachine, "", "%s cannot be imported, because %w", lease.DescribeMachines(machines...), err)
	}
	return nil
}

var markerValuePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

func checkMarker(machines []lease.Machine) error {
	machine := machines[0]
	marker := machine.Labels.Marker()
	switch {
	case len(machines) > 1:
		return errors.New("more than one machine carries the marker")
	case marker.Nonce == "":
		return errors.New("this provider did not create it")
	case !markerValuePattern.MatchString(string(marker.Nonce)), !markerValuePattern.MatchString(string(marker.Fingerprint)),
		!markerValuePattern.MatchString(string(marker.Address)):
		return errors.New("its marker is corrupt")
	case machine.Labels[lease.LabelName] != "" && machine.Labels.ToLease().Name == "":
		return errors.New("the name in its marker is corrupt")
	case !machine.Renamable && marker.Address != machine.Address:
		return fmt.Errorf("it is a copy of the machine that was created at %s", marker.Address)
	}
	return nil
}
