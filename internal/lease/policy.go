package lease

import (
	"cmp"
	"fmt"
	"time"
)

// A Policy contains a project's limits. A project without limits has a policy with only its Project set.
type Policy struct {
	Project Project
	Manager
	// MaxLeases is nil for no limit.
	MaxLeases          *int
	DefaultTTL, MaxTTL time.Duration
}

// IsDefined reports whether the ledger has the policy.
func (p Policy) IsDefined() bool { return !p.Owner.IsZero() }

// ResolveTTL returns the lifetime of a lease with a configured ttl, or why the policy refuses it.
// Zero is no deadline.
func (p Policy) ResolveTTL(configured time.Duration) (time.Duration, error) {
	switch ttl := cmp.Or(configured, p.DefaultTTL); {
	case p.MaxTTL > 0 && ttl == 0:
		return 0, NewAttributeError(FieldTTL, "is required, because the project %q has a max_ttl of %s and no default_ttl", p.Project, FormatDuration(p.MaxTTL))
	case p.MaxTTL > 0 && ttl > p.MaxTTL:
		return 0, NewAttributeError(FieldTTL, "is %s, and the project %q has a max_ttl of %s", FormatDuration(ttl), p.Project, FormatDuration(p.MaxTTL))
	default:
		return ttl, nil
	}
}

// ResolveRenewalTTL is [Policy.ResolveTTL] for an existing lease. A lease that has neither a ttl nor a
// deadline predates the policy, and remains without a deadline.
func (p Policy) ResolveRenewalTTL(configured time.Duration, deadline time.Time) (time.Duration, error) {
	if configured == 0 && deadline.IsZero() {
		return 0, nil
	}
	return p.ResolveTTL(configured)
}

// A SlotKey is the name or the fixed lease ID that a slot is for. No name has the form of an ID.
type SlotKey string

// NewSlotKey returns the key of a named lease, or else of a fixed one.
func NewSlotKey(id ID, name Name) SlotKey { return SlotKey(cmp.Or(string(name), string(id))) }

// A SlotRequest is a create's position in the queue for a project's max_leases. It expires, so a
// killed run blocks a slot for a limited time.
type SlotRequest struct {
	Project                Project
	Key                    SlotKey
	RequestedAt, ExpiresAt time.Time
	// Replaces, if set, is the lease whose slot passes to this request when it ends.
	Replaces ID
}

// A Quota is a project's policy and its usage.
type Quota struct {
	Policy
	OpenCount int
	// Requests are those that have not expired, and that no open lease has fulfilled.
	Requests []SlotRequest
}

// A QuotaError refuses a create because its project is at max_leases.
type QuotaError struct {
	Project Project
	// QueuedCount counts the slot requests that precede the create's own.
	MaxLeases, OpenCount, QueuedCount int
}

func (e *QuotaError) Error() string {
	return fmt.Sprintf("the project %q has max_leases = %d, with %d open leases and %d creates queued before this one",
		e.Project, e.MaxLeases, e.OpenCount, e.QueuedCount)
}
