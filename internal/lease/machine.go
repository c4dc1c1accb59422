package lease

import "time"

// A Machine is a snapshot of a machine's state, as its backend reported it.
type Machine struct {
	Kind    Kind
	Address Address
	// Renamable means that the address can change while the machine retains its identity.
	Renamable bool
	Location  Location
	// Labels are as the machine carries them, under the keys of [CreateMetadata].
	Labels   Labels
	Identity Identity
	// Lock, if not empty, describes what has locked the machine and how an operator would unlock it.
	Lock string

	// Started means that set-up has no remaining write to send.
	Started bool
	Ready   bool
	// NotReadyReason explains why the machine is not Ready. Terminal means that it will never become Ready.
	NotReadyReason string
	Terminal       bool
	// ReadinessUnknown means that the probe for Ready and IPAddress timed out or was skipped. It is
	// not a result: Ready is false, and a caller with earlier values retains them.
	ReadinessUnknown bool
	// Fault is set if the machine is unusable and neither waiting nor Start will repair it. A plan
	// reports it, so its message describes how to recover.
	Fault *Warning
	// NeedsReplacement accompanies a Fault whose only recovery is a new machine, as for an evicted pod.
	NeedsReplacement bool

	// Stopped means that the machine has run, is not running, and can be started.
	Stopped bool
	// NativeExpiry means that the backend can delete the machine itself, at Deadline if that is set.
	// It is the same for all machines of a kind.
	NativeExpiry bool
	Deadline     time.Time
	// DeadlineMayLapse means that the backend may stop enforcing Deadline, as when the machine stops.
	DeadlineMayLapse bool

	// RecordsRenewals means that the backend has no NativeExpiry, but can store LastRenewal on the machine.
	RecordsRenewals bool
	LastRenewal     RenewalRecord

	NativeID  string
	Name      string
	IPAddress string
	// Outputs are the backend's own computed attributes.
	Outputs Fields
	// Warnings are for the caller that acquires the machine.
	Warnings []Warning
}

// A RenewalRecord is a copy of a renewal on the machine, for ledgers that lack it: a restored one, or
// that of a user who shares only state. Its zero value is none.
type RenewalRecord struct{ RenewedAt, Deadline time.Time }

// A Warning is reported to the user, and does not stop an operation.
type Warning struct {
	// Code differs between any two conditions, because the CLIs merge warnings that have one summary.
	Code    WarningCode
	Message string
}

// A WarningCode is the stable prefix of a warning, in snake case.
type WarningCode string

// An Observation is the result of one request for an attempt's address.
type Observation struct {
	// Machine is the machine at the address, or nil.
	Machine *Machine
	// Creating, if not empty, is the evidence that the create is still running.
	Creating string
	// Abandoned means that the create's worker crashed, so the machine's lock will never be released.
	Abandoned bool
	// Failure is set once the create is known to have ended without allocating anything.
	Failure *CreateFailure
}

// An Installation is the scope and details that a backend reports.
type Installation struct {
	Scope   Scope
	Details ScopeDetails
}

// A Proof is evidence that a machine does not exist.
type Proof struct {
	// Evidence describes how the backend verified it.
	Evidence string
	// Leftovers identify the machine's objects that remain, or may remain, such as disks.
	Leftovers []string
	// Uploads identify the files that set-up uploaded and that still exist. The lease remains open until they are deleted.
	Uploads []string
}
