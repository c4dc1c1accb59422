package lease

import (
	"fmt"
	"slices"
	"time"
)

// An Attempt is one create request, and the attributes that identify the machine that it created.
type Attempt struct {
	Kind        Kind
	Fingerprint Fingerprint
	// Intent is nil if the attempt was rebuilt from a state or a marker that had only the fingerprint.
	Intent Fields

	Scope Scope
	// ScopeDetails is nil for a backend that has none, and for a lease from ledger format 1.
	ScopeDetails ScopeDetails
	Location     Location
	Address      Address
	Nonce        Nonce

	SubmittedAt time.Time
	// SettleTime bounds how long after SubmittedAt the create request may still be in flight.
	SettleTime time.Duration
	// Deadline is zero for a lease that never expires.
	Deadline time.Time

	OperationID OperationID
	// ErrorResponse is the message of a [CreateErrorResponse], and Collided is its Collided field.
	ErrorResponse string
	Collided      bool

	// Identity is empty until the machine has been observed. A rejected attempt is assigned one only when
	// its machine is about to be deleted, and is then never resumed.
	Identity Identity
	// NativeExpiry is copied from the [Machine], and is recorded with its identity.
	NativeExpiry bool
}

// A Site is a backend, and a location in it.
type Site struct {
	Kind     Kind
	Location Location
}

// A Scope identifies an installation as the installation itself reports it; never a URL or a path.
type Scope string

// ScopeDetails distinguish installations that report the same scope, such as Docker hosts cloned from
// one image. They may change while a machine exists, so they are compared only when the machine is missing.
type ScopeDetails map[string]string

// An Address is the key that is unique within a backend's scope: a VMID or a name.
type Address string

// A Location is a Proxmox node, a Kubernetes namespace, or empty. It can change, and is not part of identity.
type Location string

// An OperationID is a backend's response to a create, such as a task ID. Only that backend reads it.
type OperationID string

// An Identity contains the immutable attributes that a backend assigned to a machine, by name.
type Identity map[string]string

// A Reservation identifies a resource, other than the address, that only one open lease of a scope may
// use. It is displayed to users: "IP address 10.0.0.5 on vmbr0".
type Reservation string

// Site is where the attempt's machine is searched for.
func (a Attempt) Site() Site { return Site{Kind: a.Kind, Location: a.Location} }

// IsIdentified reports whether the machine has been observed, and its identity recorded.
func (a Attempt) IsIdentified() bool { return len(a.Identity) > 0 }

// HasResponse reports whether the create is known to have reached the backend, or a gateway before it.
func (a Attempt) HasResponse() bool { return a.OperationID != "" || a.ErrorResponse != "" }

// SettledAt is when a create that has produced no machine is no longer expected to.
func (a Attempt) SettledAt() time.Time { return a.SubmittedAt.Add(a.SettleTime) }

// Describe formats the attempt's machine for a message.
func (a Attempt) Describe() string {
	if !a.IsIdentified() {
		return fmt.Sprintf("%s %s", a.Kind, a.Address)
	}
	return fmt.Sprintf("%s %s (%s)", a.Kind, a.Address, a.Identity)
}

// maxRejectedAttempts bounds a lease's size. The oldest attempts are dropped, as their requests are the least likely to be in flight.
const maxRejectedAttempts = 32

// ArchiveAttempt adds the current attempt to the rejected ones. A gateway may have repeated its
// request, so a copy can still create a machine; only the fields that identify that machine are retained.
func (l *Lease) ArchiveAttempt() {
	attempts := slices.DeleteFunc(slices.Clone(l.RejectedAttempts), func(a Attempt) bool { return a.Nonce == l.Nonce })
	attempts = append(attempts, Attempt{
		Kind: l.Kind, Scope: l.Scope, Location: l.Location, Address: l.Address, Nonce: l.Nonce,
		Fingerprint: l.Fingerprint, SubmittedAt: l.SubmittedAt, Deadline: l.Deadline,
	})
	l.RejectedAttempts = attempts[max(0, len(attempts)-maxRejectedAttempts):]
}

// ReplaceAttempt copies every field of source except the lease's ID, revision, holders and rejected attempts.
func (l *Lease) ReplaceAttempt(source Lease) {
	source.ID, source.Revision, source.RejectedAttempts = l.ID, l.Revision, l.RejectedAttempts
	source.Holder, source.Superseded = l.Holder, l.Superseded
	*l = source
}

// ListRejected returns each rejected attempt as a lease of its own, with no phase, oldest first.
// An attempt that has since become the current attempt again is omitted.
func (l Lease) ListRejected() (rejected []Lease) {
	for _, attempt := range l.RejectedAttempts {
		if attempt.Nonce != l.Nonce || l.Phase == Rejected || l.Reason == Forgotten {
			attempt.SettleTime = l.SettleTime
			rejected = append(rejected, Lease{ID: l.ID, Project: l.Project, NameBinding: NameBinding{Name: l.Name}, Attempt: attempt})
		}
	}
	return rejected
}

// FindRejected returns the element of [Lease.ListRejected] that has the nonce.
func (l Lease) FindRejected(nonce Nonce) (Lease, bool) {
	for _, rejected := range l.ListRejected() {
		if rejected.Nonce == nonce {
			return rejected, true
		}
	}
	return Lease{}, false
}

// FindPreviousAddress is the address for the next attempt to reuse, so that the backend lets only one of
// the two create a machine. It is empty if no create was sent to the scope.
func (l Lease) FindPreviousAddress(scope Scope) Address {
	for _, attempt := range slices.Backward(l.RejectedAttempts) {
		if attempt.Scope == scope {
			return attempt.Address
		}
	}
	return ""
}
