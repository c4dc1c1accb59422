package lease

import (
	"fmt"
	"slices"
	"time"
)

// A Phase is a lease's state in the state machine. Only this file assigns a phase.
type Phase string

// The phases.
const (
	// Unrecorded: the ledger has no record of the ID.
	Unrecorded Phase = ""
	// Submitted: the create is about to be sent, or has been. The machine may exist, even after an
	// error response, since that may be to a request that a gateway repeated.
	Submitted Phase = "submitted"
	// Rejected: the create is known to have created nothing. The ID is not retired.
	Rejected Phase = "rejected"
	// Bound: the machine's identity is recorded, and it is being set up.
	Bound Phase = "bound"
	// Acquired: the machine is set up.
	Acquired Phase = "acquired"
	// Releasing: the machine is being deleted. This is irreversible.
	Releasing Phase = "releasing"
	// Released: the tombstone.
	Released Phase = "released"
)

// IsOpen reports whether a machine may exist in this phase.
func (p Phase) IsOpen() bool { return slices.Contains(openPhases, p) }

// Before reports whether p precedes other within one attempt.
func (p Phase) Before(other Phase) bool {
	order := phases{Submitted, Rejected, Bound, Acquired, Releasing, Released}
	return slices.Index(order, p) < slices.Index(order, other)
}

// An EventKind identifies a change to a lease, and is stored in its history.
type EventKind string

// The events that change the phase. [Transitions] describes them.
const (
	EventSubmit        EventKind = "submit"
	EventReject        EventKind = "reject"
	EventResumeAttempt EventKind = "resume_attempt"
	EventBind          EventKind = "bind"
	EventFinish        EventKind = "finish"
	EventRelease       EventKind = "release"
	EventAbsent        EventKind = "absent"
	EventRestore       EventKind = "restore"
	EventCatchUp       EventKind = "catch_up"
	EventImport        EventKind = "import"
	EventForget        EventKind = "forget"
)

// The events that only update fields of a recorded lease.
const (
	EventConfirm       EventKind = "confirm"
	EventResponse      EventKind = "response"
	EventAdopt         EventKind = "adopt"
	EventTransfer      EventKind = "transfer"
	EventClaim         EventKind = "claim"
	EventRecoverClaim  EventKind = "recover_claim"
	EventProbe         EventKind = "probe"
	EventLocate        EventKind = "locate"
	EventUpdate        EventKind = "update"
	EventRenew         EventKind = "renew"
	EventEndRenewal    EventKind = "end_renewal"
	EventStop          EventKind = "stop"
	EventEndStop       EventKind = "end_stop"
	EventUnprovable    EventKind = "unprovable"
	EventOrphanFound   EventKind = "orphan_found"
	EventOrphanDeleted EventKind = "orphan_deleted"
	EventRebind        EventKind = "rebind"
)

// A Cause describes which operation committed an event, and is stored in the history with it.
type Cause string

// The causes.
const (
	CauseApply   Cause = "apply"
	CauseRefresh Cause = "refresh"
	CauseMerge   Cause = "merge"
	CauseImport  Cause = "import"
	CauseDestroy Cause = "destroy"
	CauseReplace Cause = "replace"
	CauseRelease Cause = "release"
	CauseExtend  Cause = "extend"
	CauseExpiry  Cause = "expiry"
	CauseReap    Cause = "reap"
	CausePool    Cause = "pool"
	CauseRebind  Cause = "rebind"
	CauseForget  Cause = "forget"
)

// A Transition allows an event in the From phases. If To has several phases, the event specifies one.
type Transition struct {
	Event    EventKind
	From, To []Phase
	Meaning  string
}

type phases = []Phase

var (
	unusedPhases = phases{Unrecorded, Rejected}
	openPhases   = phases{Submitted, Bound, Acquired, Releasing}
)

const catchUpDescription = "Terraform's state has later data of the same attempt"

// Transitions lists every change of phase.
var Transitions = []Transition{
	{EventSubmit, unusedPhases, phases{Submitted}, "The intent is recorded, before the create is sent"},
	{EventReject, phases{Submitted}, phases{Rejected}, "The create allocated nothing"},
	{EventResumeAttempt, phases{Rejected}, phases{Submitted}, "A gateway repeated a rejected create, and the copy created the machine"},
	{EventBind, phases{Submitted}, phases{Bound}, "The machine's identity is recorded"},
	{EventFinish, phases{Bound}, phases{Acquired}, "The machine is set up"},
	{EventRelease, phases{Submitted, Bound, Acquired}, phases{Releasing}, "The release is recorded, before anything is deleted"},
	{EventAbsent, openPhases, phases{Released}, "The machine is proved absent"},

	{EventRestore, phases{Unrecorded, Rejected, Submitted, Releasing}, phases{Submitted, Bound, Acquired, Releasing, Released},
		"The attempt in Terraform's state replaces none, or one that allocated nothing"},
	{EventCatchUp, phases{Submitted}, phases{Submitted, Bound, Acquired, Releasing, Released}, catchUpDescription},
	{EventCatchUp, phases{Rejected}, phases{Rejected, Bound, Acquired, Releasing, Released}, catchUpDescription},
	{EventCatchUp, phases{Bound}, phases{Bound, Acquired, Releasing, Released}, catchUpDescription},
	{EventCatchUp, phases{Acquired}, phases{Acquired, Releasing, Released}, catchUpDescription},
	{EventCatchUp, phases{Releasing}, phases{Releasing, Released}, catchUpDescription},

	{EventImport, unusedPhases, phases{Bound, Acquired}, "The lease is rebuilt from the machine's marker"},
	{EventForget, append(phases{Rejected}, openPhases...), phases{Released}, "An operator retires the ID with no proof"},
}

// An Event is one change to a lease.
type Event struct {
	Kind EventKind
	// Note is stored in the lease's history.
	Note string
	// To is the next phase, if the event's transition has several.
	To Phase
	// Update, if set, changes the lease's fields. commitTime is read from the ledger's clock.
	Update func(l *Lease, commitTime time.Time)
}

// Apply returns the lease after an event, or an error if the event is not allowed in its phase.
func (l Lease) Apply(event Event, commitTime time.Time) (Lease, error) {
	phase, allowed := l.Phase, l.Phase != Unrecorded
	for _, transition := range Transitions {
		if transition.Event != event.Kind {
			continue
		}
		if phase = event.To; len(transition.To) == 1 {
			phase = transition.To[0]
		}
		if allowed = slices.Contains(transition.From, l.Phase) && slices.Contains(transition.To, phase); allowed {
			break
		}
	}
	if !allowed {
		return l, fmt.Errorf("event %s is not allowed from phase %q to phase %q", event.Kind, l.Phase, phase)
	}
	next := l
	if event.Update != nil {
		event.Update(&next, commitTime)
	}
	if next.Phase = phase; phase == Released && l.Phase != Released {
		next.Intent = next.Intent.withoutCommands()
	}
	return next, nil
}

// withImpliedPhase sets the phase of a lease from Terraform's state to the one its fields imply. The status
// alone is insufficient, since expired and conflict mask the phase.
func (l Lease) withImpliedPhase(status Status) Lease {
	switch {
	case status == StatusReleased:
		l.Phase = Released
	case l.Reason != "":
		l.Phase = Releasing
	case !l.AcquiredAt.IsZero():
		l.Phase = Acquired
	case l.IsIdentified():
		l.Phase = Bound
	default:
		l.Phase = Submitted
	}
	return l
}
