package diagnostic

// The codes that only an operator command can return.
const (
	// CodeUsage: the command line is invalid, and nothing was done.
	CodeUsage Code = "usage"
	// CodeNotConfirmed: the response to the command's prompt was not yes.
	CodeNotConfirmed Code = "not_confirmed"
	// CodeOutputFailed: the command's result could not be written.
	CodeOutputFailed Code = "output_failed"
)

// RemedyAllOwners resolves an [OwnerMismatch] of an operator command.
const RemedyAllOwners Remedy = "all_owners"

// The reasons that only an operator command can return.
const (
	// ConcurrentModification refuses a change that is no longer the one that the operator confirmed.
	ConcurrentModification Reason = "changed_meanwhile"
	// AmbiguousReference refuses a name or a VMID that matches several leases.
	AmbiguousReference Reason = "ambiguous_reference"
)
