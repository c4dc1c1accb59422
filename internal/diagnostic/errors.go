// Package diagnostic defines the error codes, and formats errors, warnings and advice for users. It does no I/O.
package diagnostic

import (
	"errors"
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Code is the stable prefix of an error or a warning. Scripts match on it.
type Code string

// The codes of errors.
const (
	// CodeConflict: the ID identifies something other than what was requested or found.
	CodeConflict Code = "lease_id_conflict"
	// CodeUncertain: no machine can be proved present or absent.
	CodeUncertain Code = "lease_uncertain"
	// CodeRejected: nothing was allocated.
	CodeRejected Code = "lease_rejected"
	// CodeNotReady: the machine exists or is being created, and another run resumes.
	CodeNotReady Code = "lease_not_ready"
	// CodeNotReleased: the machine may still exist, and another run resumes.
	CodeNotReleased Code = "lease_not_released"
	CodeNotFound    Code = "lease_not_found"
	// CodeBackend: the backend did not respond, or failed in a way that may be temporary.
	CodeBackend Code = "backend_unavailable"
	// CodeBackendError: the backend responded with an error that a retry will not resolve.
	CodeBackendError Code = "backend_error"
	CodeLedger       Code = "ledger_unavailable"
	CodeInvalid      Code = "invalid_configuration"
	// CodeInterrupted: the run was cancelled before it had begun to create or delete a machine.
	CodeInterrupted Code = "interrupted"
)

// A Reason refines [CodeConflict].
type Reason string

// The reasons.
const (
	IntentChanged     Reason = "intent_changed"
	ScopeChanged      Reason = "scope_changed"
	IdentityMismatch  Reason = "identity_mismatch"
	UnrecordedMachine Reason = "unrecorded_machine"
	Retired           Reason = "retired"
	PastDeadline      Reason = "expired"
	// DuplicateID refuses a configuration that has one ID twice.
	DuplicateID Reason = "duplicate_id"
	// IDInUse refuses to adopt another holder's lease when if_exists is "fail".
	IDInUse Reason = "id_in_use"
	// NameInUse refuses a name whose open lease cannot be adopted.
	NameInUse Reason = "name_in_use"
	// OwnerMismatch refuses to adopt or replace another owner's lease.
	OwnerMismatch Reason = "owner_mismatch"
	// StillVisible refuses to forget a lease whose machine is observed.
	StillVisible Reason = "still_visible"
)

// A Remedy is the operator command that resolves an error.
type Remedy string

// The remedies. The empty value means that no command applies.
const (
	RemedyRebind  Remedy = "rebind"
	RemedyRelease Remedy = "release"
	RemedyForget  Remedy = "forget"
	RemedyImport  Remedy = "import"
)

// Causes that determine the advice, or the code.
var (
	// ErrTemporary is matched by a failure that may be transient, and by a timeout.
	ErrTemporary = errors.New("temporary failure")
	// ErrDenied is matched by an invalid credential, or one that lacks a permission.
	ErrDenied = errors.New("permission denied")
	// ErrUnreachable is matched by the error of a request that received no response.
	ErrUnreachable = errors.New("no response")
	// ErrInterrupted is matched by the error of a call that was cancelled.
	ErrInterrupted = errors.New("interrupted")
)

// An Error describes why an operation on a lease failed.
type Error struct {
	Code   Code
	Reason Reason
	// LeaseID is empty if the error does not concern a specific lease.
	LeaseID lease.ID
	// Name is set if the error is about a named lease.
	Name   lease.Name
	Err    error
	Remedy Remedy
	// ImportID is the argument for import, if that resolves the error.
	ImportID string
	// EnvChanged means that env is among the attributes that differ from the lease's.
	EnvChanged bool
	// Changed means that the operation had sent a create, a change or a delete before it failed.
	Changed bool
	// AdoptionFailed means that an acquired machine was retained, and its lease still has its earlier holder.
	AdoptionFailed bool
	// StartFailed means that the backend could not start a stopped machine.
	StartFailed bool
	// Exited means that the machine's command ended before it was ready. LogTail has its last lines.
	Exited  bool
	LogTail string
}

// Summary is the code, the reason and the lease.
func (e *Error) Summary() string {
	summary := string(e.Code)
	if e.Reason != "" {
		summary += " (" + string(e.Reason) + ")"
	}
	switch {
	case e.Name != "" && e.LeaseID != "":
		summary += fmt.Sprintf(": %s (%s)", e.Name, e.LeaseID)
	case e.Name != "" || e.LeaseID != "":
		summary += fmt.Sprintf(": %s%s", e.Name, e.LeaseID)
	}
	return summary
}

func (e *Error) Error() string { return e.Summary() + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// NewConflictError returns a [CodeConflict] error.
func NewConflictError(id lease.ID, reason Reason, remedy Remedy, format string, args ...any) *Error {
	return &Error{Code: CodeConflict, Reason: reason, LeaseID: id, Remedy: remedy, Err: fmt.Errorf(format, args...)}
}

// NewWaitForNotMetError is the error of a wait_for that was not met. name is empty for a fixed lease.
func NewWaitForNotMetError(id lease.ID, name lease.Name, cause error) *Error {
	return &Error{Code: CodeNotReady, LeaseID: id, Name: name, Err: fmt.Errorf("wait_for: %w", cause)}
}

// WithCode returns err as an [Error], with code unless it has one. A cancelled call is attributed to
// neither the ledger nor the backend, and only a temporary failure counts as an outage of the backend.
func WithCode(id lease.ID, code Code, err error) *Error {
	coded := Error{Code: code, LeaseID: id, Err: err}
	if existing, ok := errors.AsType[*Error](err); ok {
		coded = *existing
	}
	if errors.Is(err, ErrInterrupted) && (coded.Code == CodeLedger || coded.Code == CodeBackend) {
		return &Error{Code: CodeInterrupted, LeaseID: id, Err: errors.New("the run was interrupted")}
	}
	if coded.Code == CodeBackend && !errors.Is(err, ErrTemporary) {
		coded.Code = CodeBackendError
	}
	return &coded
}

// HasCode reports whether err is an [Error] with the code.
func HasCode(err error, code Code) bool {
	coded, ok := errors.AsType[*Error](err)
	return ok && coded.Code == code
}

// IsConflict reports whether err is a [CodeConflict] error, and returns it.
func IsConflict(err error) (*Error, bool) {
	coded, ok := errors.AsType[*Error](err)
	return coded, ok && coded.Code == CodeConflict
}

// GetConflictReason returns the reason of a [CodeConflict] error, and otherwise "".
func GetConflictReason(err error) Reason {
	if conflict, ok := IsConflict(err); ok {
		return conflict.Reason
	}
	return ""
}
