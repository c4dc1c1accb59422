package daytonasim

import (
	"cmp"
	"time"
)

// The methods here simulate changes by other users and the platform, concurrent with a
// client. They take effect immediately, are not recorded as requests, and panic on an
// ID that the simulator never issued.

// AddSandbox inserts a sandbox into the database and returns its ID. By default it is
// started, in Sim.Organization, and never stops or expires.
func (s *Sim) AddSandbox(sandbox Sandbox) string {
	defer s.lock()()
	return s.insertWithDefaults(sandbox).ID
}

// AddUnrelatedSandboxes adds count sandboxes as AddSandbox does, each named by its ID and with no labels.
// It returns their IDs.
func (s *Sim) AddUnrelatedSandboxes(count int) []string {
	defer s.lock()()
	ids := make([]string, count)
	for i := range ids {
		ids[i] = s.insertWithDefaults(Sandbox{}).ID
	}
	return ids
}

// ForkSandbox creates a started copy of a sandbox, with its labels, and returns the copy's ID, which is
// also its name. The API rejects the parent's deletion until the fork has been deleted.
func (s *Sim) ForkSandbox(id string) string {
	defer s.lock()()
	parent := s.mustFindRow(id)
	sandbox := parent.Sandbox
	sandbox.ID, sandbox.Name, sandbox.State, sandbox.Desired = "", "", Started, Started
	sandbox.DomainAllowList, sandbox.AutoDestroyAt = "", time.Time{}
	fork := s.insertSandbox(&sandbox)
	fork.parent = parent
	return fork.ID
}

func (s *Sim) insertWithDefaults(sandbox Sandbox) *row {
	sandbox.Organization = cmp.Or(sandbox.Organization, s.organization)
	sandbox.Snapshot = cmp.Or(sandbox.Snapshot, DefaultSnapshot)
	sandbox.Target = cmp.Or(sandbox.Target, RegionID)
	sandbox.Resources = cmp.Or(sandbox.Resources, defaultResources)
	sandbox.AutoDelete = cmp.Or(sandbox.AutoDelete, -1)
	sandbox.State = cmp.Or(sandbox.State, Started)
	if sandbox.hasFailed() {
		sandbox.Desired = cmp.Or(sandbox.Desired, Started)
	}
	sandbox.Desired = cmp.Or(sandbox.Desired, sandbox.State)
	return s.insertSandbox(&sandbox)
}

// DeleteSandbox deletes a sandbox and finishes its teardown, unless Hold blocks it or it
// fails. As in Daytona, a failed sandbox is never destroyed.
func (s *Sim) DeleteSandbox(id string) { s.updateRow(id, s.withoutDelay((*row).destroy)) }

// StopSandbox stops a sandbox, which deletes it if it is ephemeral.
func (s *Sim) StopSandbox(id string) { s.updateRow(id, s.withoutDelay((*row).stop)) }

// FailSandbox transitions a sandbox to the error state.
func (s *Sim) FailSandbox(id, reason string) {
	s.updateRow(id, func(r *row, now time.Time) { r.fail(reason, now) })
}

// SpotEvict destroys a sandbox but leaves it readable by ID for a day.
func (s *Sim) SpotEvict(id string) {
	s.updateRow(id, func(r *row, now time.Time) {
		r.SpotEvictedAt = now
		r.destroy(now)
		r.setState(Destroyed, Destroyed, now)
	})
}

// SetLabels replaces a sandbox's labels.
func (s *Sim) SetLabels(id string, labels map[string]string) {
	s.updateRow(id, func(r *row, _ time.Time) { r.Labels = cloneMap(labels) })
}

// SetTTL restarts a sandbox's TTL from now. Zero disables it.
func (s *Sim) SetTTL(id string, ttl time.Duration) {
	s.updateRow(id, func(r *row, _ time.Time) { r.AutoDestroyAt = s.computeDeadline(ttl) })
}

// EditSandbox applies any other change, such as a new name. A State other than Desired
// transitions immediately unless Hold blocks it. The change function must not call the Sim.
func (s *Sim) EditSandbox(id string, change func(*Sandbox)) {
	s.updateRow(id, func(r *row, _ time.Time) {
		r.Sandbox = r.cloneSandbox()
		change(&r.Sandbox)
	})
}

func (s *Sim) updateRow(id string, change func(*row, time.Time)) {
	defer s.lock()()
	r, now := s.mustFindRow(id), s.now()
	change(r, now)
	r.saveVersion(now)
}

func (s *Sim) withoutDelay(begin func(*row, time.Time)) func(*row, time.Time) {
	return func(r *row, now time.Time) {
		if r.Desired != Destroyed {
			begin(r, now)
		}
		if r.isPending() && !s.isHeld(r) {
			s.advanceState(r, now)
		}
	}
}

func (s *Sim) mustFindRow(id string) *row {
	r := s.findRow(id)
	if r == nil {
		panic("the Daytona simulator never created a sandbox with ID " + id)
	}
	return r
}
