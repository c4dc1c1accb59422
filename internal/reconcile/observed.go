package reconcile

import (
	"cmp"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Depth describes how much of a backend has been observed. Up to [ByLeaseID], each includes the previous one.
type Depth int

// The depths.
const (
	// Unobserved: only the ledger has been read.
	Unobserved Depth = iota
	// AtAddress: the machine at the lease's address.
	AtAddress
	// InScope: which installation responded.
	InScope
	// ByLeaseID: which other machines carry the lease ID.
	ByLeaseID
	// Preflight: the backend's checks for a create, the installation, and the machines that carry the
	// lease ID or name.
	Preflight
	// ByMarker: the installation, and whether it has the lease's marker at the lease's address,
	// whatever the machine's identity.
	ByMarker
	// ByName: the machines that carry a name. It adds to the observed state, and does not change its Depth.
	ByName
)

// An ObservedState is what one step of an operation has read, beyond the lease's record.
type ObservedState struct {
	Depth Depth

	// Owned is the lease's machine, and PartialMatch one at its address that matches only in part.
	// With neither, the address is free or a foreign machine has it.
	Owned, PartialMatch *lease.Machine
	// SpecMismatch is why Owned does not satisfy the intent.
	SpecMismatch error
	// Busy describes work in progress, during which the observation is not final.
	Busy string
	// Abandoned means that the worker crashed, so Busy will not end.
	Abandoned bool
	// CreateFailure is set if the create is known to have ended without allocating anything.
	CreateFailure *lease.CreateFailure

	Installation lease.Installation
	// Rebindable means that the installation differs, and has a machine with the complete marker.
	Rebindable bool
	// Orphans are the machines of rejected attempts. Duplicates carry the lease ID or name, and no
	// recorded attempt created them.
	Orphans, Duplicates []lease.Machine
	// NameMatches carry the name, and the ID of another recorded lease.
	NameMatches []NameMatch
	// NameSearched means that a search [ByName] has populated Orphans, Duplicates and NameMatches.
	NameSearched bool
	// FreeAddress is empty until SelectAddress has run, unless the backend derives it from the lease ID.
	FreeAddress lease.Address
	// Location is the location of the create, if the backend selected it.
	Location lease.Location
	// Proof is set once the backend has proved the machine absent.
	Proof *lease.Proof

	// Err is the error of the latest backend call. If Retryable, the retry limit has not been reached.
	// If InProgress, it is not a failure: the backend is still working.
	Err                   error
	Retryable, InProgress bool
	// Abort is why the operation cannot continue: the ledger has failed, or the context has ended.
	Abort error

	Progress Progress
}

// A NameMatch is a machine, and the lease whose ID it carries.
type NameMatch struct {
	Machine lease.Machine
	Lease   lease.Lease
}

// IsAddressEmpty reports whether nothing of the lease was observed at its address, which is not yet proof.
func (o ObservedState) IsAddressEmpty() bool {
	return o.Depth > Unobserved && o.Owned == nil && o.PartialMatch == nil && o.Busy == "" && o.CreateFailure == nil
}

// Progress is what an operation retains from one step to the next.
type Progress struct {
	// Policy is that of the lease's project, for the goals that set a deadline.
	Policy lease.Policy
	// VerifiedAttempt is the attempt whose scope and duplicates have been checked.
	VerifiedAttempt lease.Nonce
	// CreateInProgress is whether the backend last reported a machine or a task, or accepted the create.
	CreateInProgress bool
	// ChangeCount counts the changes that the backend has accepted.
	ChangeCount int
	// Renewed and Claimed are whether the operation has committed a renewal, and a claim.
	Renewed, Claimed bool
	// Started and StopSent are whether it has started the machine, and sent a request to stop it.
	Started, StopSent bool
	// DeadlineSentFor is the RenewedAt of the renewal whose deadline the backend has been sent.
	DeadlineSentFor time.Time

	// FailedCreateCount counts the operation's earlier creates, which all allocated nothing.
	FailedCreateCount int
	// Create is the operation's latest create. Its zero value is none.
	Create CreateProgress

	// Violation is the constraint that refused the latest commit.
	Violation *lease.ConstraintError
	// ConflictingAddresses has the address of each violation of [lease.UniqueAddress].
	ConflictingAddresses []lease.Address
	// CanSelectAddress means that the backend selects addresses, so that another may be free.
	CanSelectAddress bool
	// Prerequisites has the results of the goals that were delegated since the latest violation.
	Prerequisites map[Prerequisite]PrerequisiteResult
}

// A PrerequisiteResult is the outcome of a [Prerequisite].
type PrerequisiteResult struct {
	Phase lease.Phase
	// MachineExists means that the last observation returned the other lease's machine.
	MachineExists bool
	Err           error
}

// A CreateProgress is the sender's local state of a create request.
type CreateProgress struct {
	// Nonce identifies the sender's attempt in the ledger, whether or not the commit was acknowledged.
	Nonce lease.Nonce
	// Durable means that the ledger has acknowledged a write of the attempt.
	Durable bool
	// Age is the time since the attempt was assigned its submit time, by the sender's own clock.
	Age  time.Duration
	Sent bool

	// The outcome is one of: accepted, possibly with an ID; an error response; a failure; unknown (Err).
	OperationID   lease.OperationID
	ErrorResponse *lease.CreateErrorResponse
	Failure       *lease.CreateFailure
	Err           error
}

// NewObservedState interprets what a backend reported at a lease's address.
func NewObservedState(l lease.Lease, observation lease.Observation) ObservedState {
	observed, machine := ObservedState{Depth: AtAddress, Busy: observation.Creating}, observation.Machine
	switch {
	case machine != nil && l.Owns(*machine):
		observed.Owned = machine
	case machine != nil && l.PartiallyMatches(*machine) && !isFromOtherAttempt(l, *machine):
		return ObservedState{Depth: AtAddress, PartialMatch: machine}
	case observation.Failure != nil && l.Phase == lease.Submitted:
		return ObservedState{Depth: AtAddress, CreateFailure: observation.Failure}
	}
	if machine != nil && machine.Lock != "" {
		// A locked guest has no marker during clone and destroy, so its ownership is unknown.
		observed.Busy, observed.Abandoned = cmp.Or(observed.Busy, machine.Lock), observation.Abandoned
	}
	return observed
}

// isFromOtherAttempt reports whether a machine with the lease ID is known not to come from the
// current attempt. Such a machine is the cause of that attempt's error response.
func isFromOtherAttempt(l lease.Lease, machine lease.Machine) bool {
	class, _ := ClassifyMachine(l, machine)
	return class == Orphan || l.Phase == lease.Submitted && l.ErrorResponse != "" && machine.Labels.Marker().Nonce != l.Nonce
}
