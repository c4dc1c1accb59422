package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Ledger stores leases durably, for any number of concurrent processes. An error that may be temporary,
// such as a dropped connection, is a [*TransientError]. Any other is not retried.
type Ledger interface {
	// Now reads the clock that all users of the ledger share.
	Now(ctx context.Context) (time.Time, error)
	// Get returns [lease.ErrNoRecord] only if the ledger was read and does not have the ID.
	Get(ctx context.Context, id lease.ID) (lease.Lease, error)
	// Commit stores the change's lease with its revision incremented, and a history entry, in one
	// transaction. It returns [ErrStale] unless the stored revision is the lease's, and otherwise
	// checks each [lease.Constraint] and returns a [*lease.ConstraintError]. After any other error,
	// the transaction may have committed.
	Commit(ctx context.Context, change Change) error
	// IsAddressUsed reports whether any lease, open or released, has had the address, or a rejected one
	// may still create a machine at it.
	IsAddressUsed(ctx context.Context, scope lease.Scope, address lease.Address) (bool, error)
	// GetAddressReleaseTime returns when an address's last lease was released. It is zero unless the
	// address has been used, and every lease that used it was released with its clean-up verified.
	GetAddressReleaseTime(ctx context.Context, scope lease.Scope, address lease.Address) (time.Time, error)
	// GetByName returns the open lease that is bound to a name, or else a displaced one, or else the
	// name's latest lease. It returns [lease.ErrNoRecord] if the name has had none.
	GetByName(ctx context.Context, project lease.Project, name lease.Name) (lease.Lease, error)
	// ListAssignedAddresses returns the addresses of a scope's open leases.
	ListAssignedAddresses(ctx context.Context, scope lease.Scope) (map[lease.Address]lease.ID, error)
	// ListSitesWithPossibleOrphans returns where a machine may exist although its lease has closed since
	// a time: the lease vanished, its machine was never observed, or it has a rejected attempt.
	ListSitesWithPossibleOrphans(ctx context.Context, since time.Time) ([]lease.Site, error)
	// List returns the selected leases, oldest first.
	List(ctx context.Context, selection Selection) ([]lease.Lease, error)

	// GetPolicy returns a policy with no limits if the project has none.
	GetPolicy(ctx context.Context, project lease.Project) (lease.Policy, error)
	GetQuota(ctx context.Context, project lease.Project) (lease.Quota, error)
	// RequestSlot stores a request in place of its key's earlier one. One that replaces a lease is
	// stored only while that lease is open, and cancels any other that replaces it.
	RequestSlot(ctx context.Context, request lease.SlotRequest) error
	CancelSlotRequest(ctx context.Context, project lease.Project, key lease.SlotKey) error

	// GetPool returns a pool with only its project and name if the ledger has never had it.
	GetPool(ctx context.Context, project lease.Project, name lease.PoolName) (lease.Pool, error)
	// ListUnclaimed returns a pool's open leases that have no name, oldest first.
	ListUnclaimed(ctx context.Context, project lease.Project, name lease.PoolName) ([]lease.Lease, error)
	// SetPoolHealth does nothing if the pool has been redefined since it was read.
	SetPoolHealth(ctx context.Context, pool lease.Pool, health lease.PoolHealth) error
}

// ErrStale refuses a commit whose lease is not at the stored revision.
var ErrStale = errors.New("the lease has changed since it was read")

// A Change is the argument of [Ledger.Commit].
type Change struct {
	// Lease is the new value, with the revision that was read.
	Lease lease.Lease
	Annotation
	// CheckReservations, if set, is called in the transaction for every other open lease of the scope, while
	// no other change that sets it can commit in that scope. Commit returns its error, and writes nothing.
	CheckReservations func(other lease.Lease) error
	// CheckQuota, if set, is called likewise with the usage of the lease's project, if that has max_leases.
	// The lease then fulfills the request with SlotKey.
	CheckQuota func(lease.Quota) error
	SlotKey    lease.SlotKey
	// CheckPool, if set, is called likewise with the lease's pool and the number of its other unclaimed leases.
	CheckPool func(pool lease.Pool, unclaimedCount int) error
}

// An Annotation describes what a change was, its cause and its actor.
type Annotation struct {
	// Event and Cause are empty in entries from ledger formats 1 and 2.
	Event lease.EventKind
	Cause lease.Cause
	Note  string
	// Comment is the reason that an operator specified.
	Comment string
	Actor   Actor
}

// A Selection filters leases. Only the cost of Tombstones and AllLeases grows with the tombstone count.
type Selection int

// The selections.
const (
	// OpenLeases may have a machine.
	OpenLeases Selection = iota
	// RejectedLeases created nothing and can be retried.
	RejectedLeases
	Tombstones
	AllLeases
)

// A HistoryEntry is one change in a lease's history.
type HistoryEntry struct {
	Revision int64
	At       time.Time
	Phase    lease.Phase
	// Owner is the lease's owner after the change.
	Owner lease.Owner
	Annotation
}

// An Actor identifies the user who committed a change.
type Actor struct {
	User string
	Host string
	// RunURL is the CI run, if there was one.
	RunURL string
	// CIUser is the user who started that run.
	CIUser string
}

// Person is the user that a change is attributed to: the CI user, or else the user of the process.
func (a Actor) Person() string { return cmp.Or(a.CIUser, a.User) }
