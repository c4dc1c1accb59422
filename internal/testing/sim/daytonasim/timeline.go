package daytonasim

import (
	"cmp"
	"slices"
	"time"
)

const day = 24 * time.Hour

// An event is a state change of a sandbox that no request causes.
type event int

const (
	noEvent event = iota
	transition
	transitionTimeout
	expire
	autoStop
	autoArchive
	purge
)

// stateTimeouts contains the timeout of each blocked transition. The server waits on a
// teardown indefinitely.
var stateTimeouts = map[State]time.Duration{
	Creating: 15 * time.Minute, Starting: 5 * time.Minute, Restoring: 30 * time.Minute,
	PendingBuild: time.Hour, BuildingSnapshot: time.Hour,
}

// runDueEvents applies a row's events up to now, each at the time it became due.
func (s *Sim) runDueEvents(r *row, now time.Time) {
	for !r.purged {
		nextEvent, eventTime := s.findNextEvent(r)
		if eventTime.After(now) {
			return
		}
		switch nextEvent {
		case noEvent:
			return
		case transition:
			s.advanceState(r, eventTime)
		case transitionTimeout:
			r.fail("Timeout while "+string(r.indexState())+" sandbox", eventTime)
		case expire:
			r.destroy(eventTime)
		case autoStop:
			r.stop(eventTime)
		case autoArchive:
			r.setState(Stopped, Archived, eventTime)
		case purge:
			r.purged = true
		}
	}
}

// findNextEvent returns a row's earliest event.
func (s *Sim) findNextEvent(r *row) (event, time.Time) {
	var nextEvent event
	var eventTime time.Time
	addCandidate := func(e event, applies bool, from time.Time, delay time.Duration) {
		if !applies {
			return
		}
		if due := maxTime(from.Add(delay), r.UpdatedAt); nextEvent == noEvent || due.Before(eventTime) {
			nextEvent, eventTime = e, due
		}
	}
	switch {
	case r.State == Destroyed:
		addCandidate(purge, true, r.UpdatedAt, day)
	case r.State == BuildFailed && r.Desired == Destroyed:
		addCandidate(purge, true, r.UpdatedAt, day)
	case r.hasFailed():
		addCandidate(purge, r.State == BuildFailed || r.Desired == Destroyed, r.UpdatedAt, 7*day)
	case s.isHeld(r):
		limit, limited := stateTimeouts[r.indexState()]
		addCandidate(transitionTimeout, limited, r.UpdatedAt, limit)
	case r.State != r.Desired:
		addCandidate(transition, true, maxTime(r.UpdatedAt, r.resumedAt), cmp.Or(s.opts.Transition, 3*time.Millisecond))
	case r.State == Started:
		addCandidate(autoStop, r.AutoStop > 0, r.UpdatedAt, minutesToDuration(r.AutoStop))
	case r.State == Stopped:
		addCandidate(expire, r.AutoDelete >= 0, r.UpdatedAt, minutesToDuration(r.AutoDelete))
		addCandidate(autoArchive, r.AutoArchive > 0, r.UpdatedAt, minutesToDuration(r.AutoArchive))
	}
	addCandidate(expire, !r.AutoDestroyAt.IsZero() && r.Desired != Destroyed, r.AutoDestroyAt, s.opts.TTLDelay)
	return nextEvent, eventTime
}

// advanceState advances a row one step towards its desired state.
func (s *Sim) advanceState(r *row, eventTime time.Time) {
	switch {
	case r.Desired == Destroyed && s.opts.FailTeardown:
		r.fail("Failed to destroy sandbox", eventTime)
	case r.Desired == Started && r.State == PendingBuild:
		r.setState(BuildingSnapshot, Started, eventTime)
	case r.Desired == Started && s.opts.FailStart != "":
		r.fail(s.opts.FailStart, eventTime)
	default:
		r.setState(r.Desired, r.Desired, eventTime)
	}
}

type hold struct {
	state State
	ids   []string
}

// HoldState blocks sandboxes in a transitional state, such as Creating, Starting or
// Destroying, until release is called or the server times them out. With no
// IDs it blocks every sandbox, including future ones. A blocked create or start
// responds immediately, as it would after the 30-second timeout.
func (s *Sim) HoldState(state State, ids ...string) (release func()) {
	defer s.lock()()
	h := &hold{state, ids}
	s.holds = append(s.holds, h)
	return func() {
		defer s.lock()()
		for _, r := range s.rows {
			if s.isHeld(r) {
				r.resumedAt = s.now()
			}
		}
		s.holds = slices.DeleteFunc(s.holds, func(other *hold) bool { return other == h })
	}
}

func (s *Sim) isHeld(r *row) bool {
	return r.State != r.Desired && slices.ContainsFunc(s.holds, func(h *hold) bool {
		inState := h.state == r.indexState() || h.state == Destroying && r.Desired == Destroyed
		return inState && (len(h.ids) == 0 || slices.Contains(h.ids, r.ID))
	})
}

func minutesToDuration(minutes int) time.Duration { return time.Duration(minutes) * time.Minute }

func maxTime(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
