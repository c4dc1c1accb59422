package reaper

import (
	"maps"
	"slices"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// A failed lease is retried after a delay equal to the duration of its failure, within these bounds.
	minRetryDelay = 5 * time.Second
	maxRetryDelay = 2 * time.Minute
	// recheckDelay is how often a stopped machine is observed, in case it has been started manually.
	recheckDelay = 10 * time.Minute
)

// A task is the stop or the deletion of one lease's machine for one deadline.
type task struct {
	deadline     time.Time
	deletes      bool
	running      bool
	notBefore    time.Time
	failingSince time.Time
	err          error
}

// A schedule determines when each lease is next reaped. It is safe for concurrent use.
type schedule struct {
	mutex sync.Mutex
	tasks map[lease.ID]*task
}

// claimDueTasks replaces the scheduled leases, and marks those to reap now as running. now is the ledger's time.
// A release or renewal that is unfinished before the deadline is completed by the run that began it.
func (s *schedule) claimDueTasks(leases []lease.Lease, now time.Time) map[lease.ID]*task {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	tasks, due := make(map[lease.ID]*task, len(leases)), map[lease.ID]*task{}
	for _, l := range leases {
		t := s.tasks[l.ID]
		if t == nil || !t.running && (!t.deadline.Equal(l.Deadline) || t.deletes != l.IsDue(now)) {
			t = &task{deadline: l.Deadline, deletes: l.IsDue(now)}
		}
		if tasks[l.ID] = t; l.IsOverdue(now) && !t.running && !time.Now().Before(t.notBefore) {
			t.running, due[l.ID] = true, t
		}
	}
	s.tasks = tasks
	return due
}

func (s *schedule) finishTasks(due map[lease.ID]*task, failures map[lease.ID]error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	now := time.Now()
	for id, t := range due {
		if t.err == nil {
			t.failingSince = now
		}
		t.running, t.err = false, failures[id]
		delay := recheckDelay
		if t.err != nil || t.deletes { // a deleted lease is removed from the schedule, so one that remains is unfinished
			delay = min(max(now.Sub(t.failingSince), minRetryDelay), maxRetryDelay)
		}
		t.notBefore = now.Add(delay)
	}
}

// getError returns the error of the failing lease with the lowest ID, or nil.
func (s *schedule) getError() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.tasks)) {
		if err := s.tasks[id].err; err != nil {
			return err
		}
	}
	return nil
}

func (s *schedule) haveAllFailedFor(duration time.Duration) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, t := range s.tasks {
		if t.err == nil || time.Since(t.failingSince) < duration {
			return false
		}
	}
	return true
}

// getTimeUntilNextEvent returns the time until the next deadline or deletion, at most maxPollDelay.
func getTimeUntilNextEvent(leases []lease.Lease, now time.Time) time.Duration {
	delay := maxPollDelay
	for _, l := range leases {
		for _, event := range []time.Time{l.Deadline, l.DeletionTime()} {
			if event.After(now) {
				delay = min(delay, event.Sub(now))
			}
		}
	}
	return delay
}
