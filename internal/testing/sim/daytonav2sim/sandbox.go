package daytonav2sim

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"
)

// A Status is a sandbox's state.
type Status string

// The statuses that the simulator supports.
const (
	Queued   Status = "queued"
	Assigned Status = "assigned"
	Running  Status = "running"
	Paused   Status = "paused"
	Stopped  Status = "stopped"
	Deleting Status = "deleting"
	Deleted  Status = "deleted"
	Failed   Status = "failed"
	Lost     Status = "lost"
)

// A Sandbox is the server's record of a sandbox.
type Sandbox struct {
	CreateRequest
	ID, Project string
	Status      Status
	Error       string
	Version     int64
	// TimeoutAt is zero while the timer is not armed.
	CreatedAt, UpdatedAt, TimeoutAt time.Time
	// BootCount counts the cold boots, excluding resumes.
	BootCount int
}

type row struct {
	Sandbox
	// history contains every version, oldest first.
	history []Sandbox
	// key is the idempotency key, and body the body of its create request.
	key, body string
	// next is the status that the sandbox enters at nextAt, or empty.
	next      Status
	nextAt    time.Time
	staleRead *Sandbox
}

func (s *Sim) insertSandbox(sandbox Sandbox) *row {
	r := &row{Sandbox: sandbox}
	r.ID, r.CreatedAt = "sbx_"+strings.ToLower(rand.Text()), s.now()
	s.rows = append(s.rows, r)
	return r
}

func (r *row) recordVersion(eventTime time.Time) {
	r.Version++
	r.UpdatedAt = eventTime
	r.history = append(r.history, r.Sandbox)
}

func (s *Sim) setStatus(r *row, status Status, eventTime time.Time) {
	switch status {
	case Running:
		r.TimeoutAt = eventTime.Add(r.Lifecycle.getTimeout())
	case Stopped, Paused:
		if s.opts.SuspendTimer {
			r.TimeoutAt = time.Time{}
		}
	case Deleting, Deleted, Failed, Lost:
		r.TimeoutAt = time.Time{}
	case Queued, Assigned:
	}
	r.Status, r.next = status, ""
	r.recordVersion(eventTime)
}

func (s *Sim) runDueEvents(r *row) {
	now := s.now()
	if r.next != "" && !now.Before(r.nextAt) {
		s.setStatus(r, r.next, r.nextAt)
	}
	if eventTime := r.TimeoutAt; !eventTime.IsZero() && !now.Before(eventTime) {
		r.TimeoutAt = time.Time{}
		s.setStatus(r, map[string]Status{"delete": Deleted, "stop": Stopped, "pause": Paused}[r.Lifecycle.OnTimeout], eventTime)
	}
}

// enqueueBoot schedules the transition to Running, or to afterTimeout if QueueTime exceeds timeout.
func (s *Sim) enqueueBoot(r *row, status Status, timeout time.Duration, afterTimeout Status) {
	s.setStatus(r, status, s.now())
	r.next, r.nextAt = Running, s.now().Add(s.opts.QueueTime)
	if s.opts.QueueTime > timeout {
		r.next, r.nextAt, r.Error = afterTimeout, s.now().Add(timeout), "queue_timed_out"
	}
}

func (s *Sim) findRow(id string) *row {
	if index := slices.IndexFunc(s.rows, func(r *row) bool { return r.ID == id }); index >= 0 {
		return s.rows[index]
	}
	return nil
}

func (s *Sim) formatSandbox(sandbox Sandbox) object {
	formatted := object{
		"id": sandbox.ID, "name": sandbox.Name, "status": sandbox.Status, "class": "linux", "labels": sandbox.Labels, "version": sandbox.Version,
		"cpu": cmp.Or(sandbox.CPU, 0.5), "cores_max": cmp.Or(sandbox.CoresMax, 16), "memory_mib": cmp.Or(sandbox.MemoryMiB, 1024), "disk_mib": cmp.Or(sandbox.DiskMiB, 512),
		"port_map": []object{}, "region_id": cmp.Or(sandbox.Region, "us-east-iad-1"), "persistent": sandbox.Persistent, "start_pending": sandbox.Status == Assigned,
		"image": object{"id": "img_1", "name": cmp.Or(sandbox.Image, PlatformImage)}, "lifecycle_policy": formatLifecycle(sandbox),
		"created_at": sandbox.CreatedAt.UTC(), "updated_at": sandbox.UpdatedAt.UTC(), "error": nil, "ssh_gateway_host": "127.0.0.1", "ssh_gateway_port": 1,
	}
	if sandbox.Status == Failed {
		formatted["error"] = sandbox.Error
	}
	if s.gateway != nil {
		formatted["ssh_gateway_port"] = s.gateway.Port
	}
	return formatted
}

func formatLifecycle(sandbox Sandbox) object {
	formatted := object{
		"timeout_seconds": sandbox.Lifecycle.TimeoutSeconds, "on_timeout": sandbox.Lifecycle.OnTimeout, "timeout_at": nil,
		"wake_on_request": sandbox.Lifecycle.WakeOnRequest != nil && *sandbox.Lifecycle.WakeOnRequest,
	}
	if !sandbox.TimeoutAt.IsZero() {
		formatted["timeout_at"] = sandbox.TimeoutAt.UTC()
	}
	return formatted
}

// Sandboxes returns every sandbox that was ever created, oldest first.
func (s *Sim) Sandboxes() (all []Sandbox) {
	defer s.lock()()
	for _, r := range s.rows {
		sandbox := r.Sandbox
		sandbox.Labels = maps.Clone(r.Labels)
		all = append(all, sandbox)
	}
	return all
}

// The remaining methods change state out of band, and update the search index immediately.

// AddSandbox adds a running sandbox to the first project, and returns its ID.
func (s *Sim) AddSandbox(name, image string, labels map[string]string) string {
	defer s.lock()()
	lifecycle := Lifecycle{TimeoutSeconds: int64(s.maxTimeout().Seconds()), OnTimeout: "delete"}
	r := s.insertSandbox(Sandbox{Project: s.project, CreateRequest: CreateRequest{Name: name, Image: image, Labels: labels, Lifecycle: lifecycle}})
	s.setStatus(r, Running, s.now())
	s.indexedAt = s.now()
	return r.ID
}

// SetStatus sets a sandbox's status.
func (s *Sim) SetStatus(id string, status Status) {
	defer s.lock()()
	s.setStatus(s.findRow(id), status, s.now())
	s.indexedAt = s.now()
}

// SetLabels replaces a sandbox's labels.
func (s *Sim) SetLabels(id string, labels map[string]string) {
	defer s.lock()()
	r := s.findRow(id)
	r.Labels = labels
	r.recordVersion(s.now())
	s.indexedAt = s.now()
}
