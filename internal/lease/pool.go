package lease

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// A PoolName identifies a pool within a project.
type PoolName string

// ParsePoolName parses a pool's name, ignoring letter case and surrounding space.
func ParsePoolName(text string) (PoolName, error) {
	if name := strings.ToLower(strings.TrimSpace(text)); labelValuePattern.MatchString(name) {
		return PoolName(name), nil
	}
	return "", fmt.Errorf("%.80q is not a pool name: expected 1 to 63 letters, digits and inner - or _", text)
}

// A Pool maintains ready machines for the leases that claim them.
type Pool struct {
	Project Project
	Name    PoolName
	Manager
	// Deleted means that the pool's idle machines are being deleted, or have been. Size is then 0.
	Deleted bool
	Size    int

	// Kind and Spec are the backend object, as JSON. Fingerprint is that of its machines' intent.
	Kind        Kind
	Spec        json.RawMessage
	Fingerprint Fingerprint
	// Scope is the only installation where its machines are created.
	Scope   Scope
	WaitFor Probe
	// MaxAge limits how long a machine remains idle, and Timeout how long it may take to become ready.
	MaxAge, Timeout time.Duration

	PoolHealth
}

// PoolHealth describes the creates that have failed since the last one that succeeded.
type PoolHealth struct {
	FailureCount int
	LastError    string
	// RetryAt is when the next create is due.
	RetryAt time.Time
}

// Exists reports whether the pool can be claimed from.
func (p Pool) Exists() bool { return !p.Owner.IsZero() && !p.Deleted }

// String is PROJECT/NAME, which identifies the pool in a ledger.
func (p Pool) String() string { return p.Project.String() + "/" + string(p.Name) }

// A Probe is the readiness check of a wait_for attribute. Its zero value means no check.
type Probe struct {
	Port     int      `json:"port,omitempty"`
	HTTPPath string   `json:"http_path,omitempty"`
	Command  []string `json:"command,omitempty"`
}

// IsZero reports whether the probe has neither a port nor a command.
func (p Probe) IsZero() bool { return p.Port == 0 && len(p.Command) == 0 }

// A PoolMembership relates a lease to the pool whose definition created its machine. It persists after a claim.
type PoolMembership struct {
	Pool PoolName
	// ProbePending means that the pool's wait_for has yet to be met.
	ProbePending bool
}

// IsUnclaimed reports whether the lease counts against its pool's size.
func (l Lease) IsUnclaimed() bool { return l.Pool != "" && l.Name == "" && l.Phase.IsOpen() }

// IsIdle reports whether the lease is unclaimed, and no release has begun.
func (l Lease) IsIdle() bool { return l.IsUnclaimed() && l.Phase != Releasing }

// IsWarm reports whether the machine has been set up, and has met its pool's wait_for.
func (l Lease) IsWarm() bool { return l.Phase == Acquired && !l.ProbePending }

// HasClaimMark reports whether the lease's machine is marked as claimed: it carries a
// name, or has been renamed.
func (l Lease) HasClaimMark(m Machine) bool {
	return m.Labels[LabelName] != "" || m.Address != l.Address
}
