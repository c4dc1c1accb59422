package lease

import (
	"errors"
	"fmt"
	"time"
)

// Sentinel errors.
var (
	// ErrNoRecord means that the ledger was read, and does not have the lease.
	ErrNoRecord = errors.New("the ledger has no such lease")
	// ErrSuperseded refuses a change by a holder that has been superseded.
	ErrSuperseded = errors.New("the lease has been transferred to another holder")
	// ErrNotDue refuses a conditional stop or release, because the lease has been renewed or changed since.
	ErrNotDue = errors.New("the lease is no longer past its deadline")
	// ErrNotClaimable refuses the claim of a lease that is no longer idle, or whose machine is not usable.
	ErrNotClaimable = errors.New("the pool's machine cannot be claimed")
	// ErrPoolFull refuses an idle lease because its pool is at its size, or has a different definition.
	ErrPoolFull = errors.New("the pool is full, or its definition has changed")
	// ErrPoolChanged refuses to finish a claimed machine, since its pool no longer has its definition.
	ErrPoolChanged = errors.New("the pool's definition changed before the machine was ready")
	// ErrUnprovable is wrapped by a backend that can never prove a machine absent.
	ErrUnprovable = errors.New("absence cannot be proved")
	// ErrCannotRenew is wrapped by a backend that has no request to move a machine's own deadline.
	ErrCannotRenew = errors.New("the backend cannot move the machine's deadline")
)

// A CreateErrorResponse is an error response to a create: any 4xx but 408 and 499, or a 500 that is
// recognizably the backend's own. It may respond to a second copy of the request, or follow the
// machine's creation, so it becomes a [CreateFailure] only once the backend proves absence.
type CreateErrorResponse CreateFailure

func (e *CreateErrorResponse) Error() string { return e.Err.Error() }
func (e *CreateErrorResponse) Unwrap() error { return e.Err }

// A CreateFailure is a create that is known to have allocated nothing: it never reached the backend,
// its task failed, or it received an error response and its machine is proved absent.
type CreateFailure struct {
	Err error
	// Retryable marks a cause that may be resolved by the next attempt, such as a race condition.
	Retryable bool
	// RetryAfter is the delay that the backend requested, if any.
	RetryAfter time.Duration
	// Collided means that the address or the template was in use, possibly by a gateway's first copy.
	Collided bool
}

func (e *CreateFailure) Error() string { return e.Err.Error() }
func (e *CreateFailure) Unwrap() error { return e.Err }

// A Constraint is an attribute whose value no two open leases may share. errors.Is matches it against a
// [ConstraintError] with the same Constraint.
type Constraint string

// The constraints.
const (
	// UniqueAddress and UniqueReservation apply within a scope, and UniqueName within a project.
	UniqueAddress     Constraint = "address"
	UniqueReservation Constraint = "reservation"
	UniqueName        Constraint = "name"
)

func (c Constraint) Error() string { return string(c) }

// A ConstraintError refuses a commit because of another open lease. Nothing was written.
type ConstraintError struct {
	Constraint Constraint
	// Value is the address, the reservation or the name.
	Value string
	Other Lease
}

func (e *ConstraintError) Error() string {
	return fmt.Sprintf("another open lease has the %s %q: %s", e.Constraint, e.Value, e.Other.ID)
}

func (e *ConstraintError) Unwrap() error { return e.Constraint }

// An OwnerMismatchError reports that a lease was created by another owner.
type OwnerMismatchError struct {
	// Recorded is the lease's owner. It is zero if the lease has none and Caller is a test.
	Recorded, Caller Owner
}

func (e *OwnerMismatchError) Error() string {
	if e.Recorded.IsZero() {
		return fmt.Sprintf("the lease has no recorded owner, and a test never adopts such a lease; this run's owner is %s", e.Caller)
	}
	return fmt.Sprintf("the lease is owned by %s, and this run's owner is %s", e.Recorded, e.Caller)
}

// An AttributeError reports an invalid attribute of a configuration.
type AttributeError struct {
	Attribute string
	Err       error
}

func (e *AttributeError) Error() string { return e.Attribute + " " + e.Err.Error() }
func (e *AttributeError) Unwrap() error { return e.Err }

// NewAttributeError returns an [AttributeError] whose message is the attribute's name followed by the formatted text.
func NewAttributeError(attribute, format string, args ...any) error {
	return &AttributeError{Attribute: attribute, Err: fmt.Errorf(format, args...)}
}
