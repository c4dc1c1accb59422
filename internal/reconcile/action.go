package reconcile

import (
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// An ActionKind is a type of action that the engine can execute.
type ActionKind string

// The kinds of action.
const (
	// Observe, SelectAddress and ProveAbsent add to the observed state, and write nothing.
	Observe       ActionKind = "observe"
	SelectAddress ActionKind = "select an address"
	ProveAbsent   ActionKind = "prove absence"
	// Commit applies Event to the lease, if its revision is still the one that was read.
	Commit ActionKind = "commit"
	// Send sends the create request. Configure to Delete apply one change to the observed machine.
	Send         ActionKind = "send the create"
	Configure    ActionKind = "configure"
	Start        ActionKind = "start"
	Stop         ActionKind = "stop"
	MoveDeadline ActionKind = "move the deadline"
	MarkClaim    ActionKind = "mark as claimed"
	Delete       ActionKind = "delete"
	// DeleteUploads deletes the Uploads of the proof of absence.
	DeleteUploads ActionKind = "delete the uploads"
	// Wait sleeps, and discards the observed state.
	Wait ActionKind = "wait"
	// Delegate suspends the operation until Prerequisite has run on another lease.
	Delegate ActionKind = "delegate"
	Done     ActionKind = "done"
	Fail     ActionKind = "fail"
)

// An Action is the next step of an operation. Each kind reads only the fields that are documented for it.
type Action struct {
	Kind ActionKind

	// Depth is for Observe.
	Depth Depth
	// Target is the lease whose machine to search for, for Observe, SelectAddress and ProveAbsent.
	Target lease.Lease

	// Event is for Commit. If IsFinal, the operation is done once the commit has succeeded.
	Event   lease.Event
	IsFinal bool
	// ValidUntil, if set, is the ledger time from which the commit must be decided again.
	ValidUntil time.Time

	// Prerequisite is for Delegate.
	Prerequisite Prerequisite

	// Cause is for Wait: the awaited condition, or the error to retry after. For Commit, it is the failure of a
	// rejected create, or the evidence for [Forget].
	Cause error
	// MinDelay is for Wait.
	MinDelay time.Duration

	// Err is for Fail. For Done, it is a problem with the lease that the caller should report.
	Err *diagnostic.Error
	// KeepInState is for Fail. It means that the caller is responsible for a machine that may exist.
	KeepInState bool
}

// A Prerequisite is a goal for another lease. The goal must be one that never delegates.
type Prerequisite struct {
	LeaseID lease.ID
	Goal    Goal
}

func (a Action) String() string {
	switch a.Kind {
	case Commit:
		return fmt.Sprintf("commit %s (%s)", a.Event.Kind, a.Event.Note)
	case Wait:
		return fmt.Sprintf("wait (%v)", a.Cause)
	case Fail:
		return fmt.Sprintf("fail (%s)", a.Err.Summary())
	default:
		return string(a.Kind)
	}
}

func newCommitAction(kind lease.EventKind, update func(l *lease.Lease, commitTime time.Time), noteFormat string, args ...any) Action {
	return Action{Kind: Commit, Event: lease.Event{Kind: kind, Update: update, Note: fmt.Sprintf(noteFormat, args...)}}
}

// withPhase sets the target phase of an event that has several.
func (a Action) withPhase(phase lease.Phase) Action {
	a.Event.To = phase
	return a
}

func (a Action) markFinal() Action {
	a.IsFinal = true
	return a
}

func newWaitAction(format string, args ...any) Action {
	return Action{Kind: Wait, Cause: fmt.Errorf(format, args...)}
}

func newDoneAction() Action { return Action{Kind: Done} }
