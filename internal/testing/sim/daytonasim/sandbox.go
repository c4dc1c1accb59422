package daytonasim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
)

// A State is a sandbox's stored, desired or reported state.
type State string

// The states that the simulator reaches automatically.
const (
	Unknown          State = "unknown"
	Creating         State = "creating"
	PendingBuild     State = "pending_build"
	BuildingSnapshot State = "building_snapshot"
	Starting         State = "starting"
	Started          State = "started"
	Stopping         State = "stopping"
	Stopped          State = "stopped"
	Archiving        State = "archiving"
	Archived         State = "archived"
	Restoring        State = "restoring"
	Destroying       State = "destroying"
	Destroyed        State = "destroyed"
	Errored          State = "error"
	BuildFailed      State = "build_failed"
)

// A Sandbox is a row of the database.
type Sandbox struct {
	ID, Organization, Name string
	Snapshot, User, Target string
	Labels, Env            map[string]string
	Resources              Resources

	Public, NetworkBlockAll           bool
	NetworkAllowList, DomainAllowList string
	// The intervals are in minutes, with the semantics of the API fields.
	AutoStop, AutoArchive, AutoDelete int

	// State is the stored state. Clients receive ReportedState.
	State, Desired State
	ErrorReason    string

	// UpdatedAt is the last change of state, from which idle time is measured.
	CreatedAt, UpdatedAt         time.Time
	AutoDestroyAt, SpotEvictedAt time.Time
}

// ReportedState returns the state in a GET response.
func (sandbox *Sandbox) ReportedState() State {
	switch [2]State{sandbox.State, sandbox.Desired} {
	case [2]State{Unknown, Started}:
		return Creating
	case [2]State{Started, Stopped}:
		return Stopping
	case [2]State{Stopped, Started}:
		return Starting
	case [2]State{Stopped, Archived}:
		return Archiving
	case [2]State{Started, Destroyed}, [2]State{Stopped, Destroyed}:
		return Destroying
	}
	return sandbox.State
}

// indexState is ReportedState, except that it distinguishes a restore from an archived sandbox.
func (sandbox *Sandbox) indexState() State {
	if sandbox.State == Archived && sandbox.Desired == Started {
		return Restoring
	}
	return sandbox.ReportedState()
}

func (sandbox *Sandbox) hasFailed() bool {
	return sandbox.State == Errored || sandbox.State == BuildFailed
}

func (sandbox *Sandbox) isPending() bool {
	return sandbox.State != sandbox.Desired && !sandbox.hasFailed() && sandbox.Desired != Archived
}

// isErroredDeleted reports a failed deletion, which is returned only with includeErroredDeleted, and by the hosted service's GET.
func (sandbox *Sandbox) isErroredDeleted() bool {
	return sandbox.hasFailed() && sandbox.Desired == Destroyed
}

// A row is a sandbox and its earlier versions. Its maps are replaced, never edited, so
// versions may share them.
type row struct {
	Sandbox
	versions  []version
	resumedAt time.Time // when a hold was last released
	purged    bool
	parent    *row // the source row, if this row is a fork
}

type version struct {
	Sandbox
	changedAt time.Time
}

func (s *Sim) insertSandbox(sandbox *Sandbox) *row {
	r := &row{Sandbox: *sandbox}
	r.ID = cmp.Or(r.ID, uuid.NewString())
	r.Name = cmp.Or(r.Name, r.ID)
	r.User = cmp.Or(r.User, "daytona")
	r.Labels, r.Env = cloneMap(r.Labels), cloneMap(r.Env)
	r.CreatedAt = s.now()
	r.setState(r.State, r.Desired, r.CreatedAt)
	s.rows = append(s.rows, r)
	return r
}

// saveVersion records the row's current state as the version at changedAt.
func (r *row) saveVersion(changedAt time.Time) {
	r.versions = append(r.versions, version{r.Sandbox, changedAt})
}

func (r *row) setState(state, desired State, changedAt time.Time) {
	r.State, r.Desired, r.UpdatedAt = state, desired, changedAt
	r.saveVersion(changedAt)
}

// destroy accepts a deletion, which frees the name immediately.
func (r *row) destroy(changedAt time.Time) {
	if r.Desired != Destroyed {
		r.Name = fmt.Sprintf("DESTROYED_%s_%d", r.Name, changedAt.UnixMilli())
		r.setState(r.State, Destroyed, changedAt)
	}
}

func (r *row) stop(changedAt time.Time) {
	if r.AutoDelete == 0 {
		r.destroy(changedAt)
		return
	}
	r.setState(r.State, Stopped, changedAt)
}

func (r *row) fail(reason string, changedAt time.Time) {
	state := Errored
	if r.State == BuildingSnapshot {
		state = BuildFailed
	}
	r.ErrorReason = reason
	r.setState(state, r.Desired, changedAt)
}

// listVersions returns an organization's rows, each in its last version that the filter accepts.
func (s *Sim) listVersions(organization string, isVisible func(*version) bool) []*Sandbox {
	var sandboxes []*Sandbox
	for _, r := range s.rows {
		if r.purged || r.Organization != organization {
			continue
		}
		for i := len(r.versions) - 1; i >= 0; i-- {
			if isVisible(&r.versions[i]) {
				sandboxes = append(sandboxes, &r.versions[i].Sandbox)
				break
			}
		}
	}
	return sandboxes
}

// newLagFilter accepts the versions that a reader delayed by lag has observed.
func (s *Sim) newLagFilter(lag time.Duration) func(*version) bool {
	cutoff := s.now().Add(-lag)
	return func(v *version) bool { return !v.changedAt.After(cutoff) || v.changedAt.Before(s.lagFrom) }
}

func (s *Sim) findRow(id string) *row {
	if i := slices.IndexFunc(s.rows, func(r *row) bool { return r.ID == id }); i >= 0 {
		return s.rows[i]
	}
	return nil
}

// cloneMap never returns nil, which would be encoded as null.
func cloneMap(m map[string]string) map[string]string {
	clone := make(map[string]string, len(m))
	maps.Copy(clone, m)
	return clone
}
