package lease

import "time"

// A Lease is the ledger's record of one lease ID.
type Lease struct {
	ID ID
	// Revision counts the commits. It is 0 before the first.
	Revision int64
	Phase    Phase
	Project  Project

	// Attempt is the latest attempt to create the machine.
	Attempt
	// RejectedAttempts were sent and created nothing, oldest first.
	RejectedAttempts []Attempt

	NameBinding
	PoolMembership
	Settings
	// SettingsRevision counts the changes to Settings, so that a merge can order them.
	SettingsRevision int64
	Renewal
	Ownership

	AcquiredAt time.Time
	// Imported means that the lease was rebuilt from its machine's marker.
	Imported bool
	Outcome
}

// A NameBinding binds a name to a lease. Its zero value is that of a fixed lease.
type NameBinding struct {
	Name Name
	// Displaced means that another open lease had the name when this one was merged or imported.
	Displaced bool
}

// Settings are the parts of a named lease's configuration that change in place. A fixed lease has
// its labels in its intent.
type Settings struct {
	Labels Labels
	// GracePeriod is how long a machine that was stopped at its deadline is retained.
	GracePeriod time.Duration
}

// DefaultGracePeriod applies to a named lease that sets none.
const DefaultGracePeriod = 24 * time.Hour

// A Renewal is the state of a lease's deadline, which only a named lease can move.
type Renewal struct {
	TTL time.Duration
	// RenewedAt never decreases, even if the clock does.
	RenewedAt time.Time
	// DeadlineRevision is 1 after the create, and increases whenever the deadline moves. It is 0 for
	// an imported lease, one merged from another user's state, and one whose deadline was last set in ledger format 1 or 2.
	DeadlineRevision int64
	// RenewalPending means that the deadline has moved, and the machine may not reflect that yet:
	// its backend's deadline has yet to move, or it has yet to be started after its expiry.
	RenewalPending bool
	// StopPending means that the stop of an expired machine is recorded and may be in flight.
	StopPending bool
	// StoppedAt is when expiry first recorded a stop for the current deadline.
	StoppedAt time.Time
}

// Ownership describes which owner created a lease, and which Terraform object may release it.
type Ownership struct {
	Owner Owner
	// Holder is empty for an imported lease that no Terraform object has adopted yet.
	Holder     Holder
	Superseded []Holder
}

// An Outcome describes the end of a lease.
type Outcome struct {
	// Reason is set from the releasing phase on.
	Reason     ReleaseReason
	ReleasedAt time.Time
	// UnprovableReason is why the machine's absence can never be proved, such as a deletion that failed.
	UnprovableReason string
	// Leftovers identify the objects that remained when the machine was deleted.
	Leftovers []string
}

// A ReleaseReason explains why a lease ended.
type ReleaseReason string

// The reasons.
const (
	Destroyed     ReleaseReason = "destroyed"
	Expired       ReleaseReason = "expired"
	Vanished      ReleaseReason = "vanished"
	NeverObserved ReleaseReason = "never_observed"
	// Forgotten is the one reason that is recorded with no proof of absence.
	Forgotten ReleaseReason = "forgotten"
)

// UserLabels are the labels that the lease has now.
func (l Lease) UserLabels() Labels {
	if l.Name != "" {
		return l.Labels
	}
	return l.Intent.Labels()
}

// IsCleanupVerified reports whether the machine was proved absent, with no leftovers.
func (l Lease) IsCleanupVerified() bool {
	return l.Phase == Released && l.Reason != Forgotten && len(l.Leftovers) == 0
}

// WasAcquired reports whether the machine was ever acquired or imported, and so may contain a user's data.
func (l Lease) WasAcquired() bool { return l.Imported || !l.AcquiredAt.IsZero() }

// IsOverdue reports whether the lease has a deadline that has passed.
func (l Lease) IsOverdue(now time.Time) bool { return !l.Deadline.IsZero() && !now.Before(l.Deadline) }

// StopsAtDeadline reports whether expiry first stops the machine, so that a renewal can resume the lease.
func (l Lease) StopsAtDeadline() bool { return l.Name != "" && l.Phase == Acquired && !l.NativeExpiry }

// DeletionTime is when expiry deletes the machine, or zero if the lease has no deadline. A machine
// that was stopped late, as on a host that was suspended, still has its full grace period.
func (l Lease) DeletionTime() time.Time {
	switch {
	case !l.StopsAtDeadline() || l.Deadline.IsZero():
		return l.Deadline
	case l.StoppedAt.After(l.Deadline):
		return l.StoppedAt.Add(l.GracePeriod)
	}
	return l.Deadline.Add(l.GracePeriod)
}

// IsDue reports whether a release has begun, or [Lease.DeletionTime] has passed.
func (l Lease) IsDue(now time.Time) bool {
	return l.Phase == Releasing || l.IsOverdue(now) && !now.Before(l.DeletionTime())
}

// A Status is a lease's condition as reported to users.
type Status string

// The statuses.
const (
	StatusPending   Status = "pending"
	StatusAcquired  Status = "acquired"
	StatusExpired   Status = "expired"
	StatusConflict  Status = "conflict"
	StatusReleasing Status = "releasing"
	StatusReleased  Status = "released"
)

// Status is derived from the ledger alone, so it is never [StatusConflict].
func (l Lease) Status(now time.Time) Status {
	switch {
	case l.Phase == Released:
		return StatusReleased
	case l.Phase == Releasing:
		return StatusReleasing
	case l.Phase.IsOpen() && l.IsOverdue(now):
		return StatusExpired
	case l.Phase == Acquired:
		return StatusAcquired
	}
	return StatusPending
}
