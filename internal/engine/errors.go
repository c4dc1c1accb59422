package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// ErrNotConfigured is wrapped when no settings indicate how to reach a backend.
var ErrNotConfigured = errors.New("not configured")

// A TransientError is a failure that may be temporary, and is retried for a limited time.
type TransientError struct {
	Err error
	// RetryAfter is the delay that the server requested, if any.
	RetryAfter time.Duration
}

func (e *TransientError) Error() string { return e.Err.Error() }
func (e *TransientError) Unwrap() error { return e.Err }

// Is matches [diagnostic.ErrTemporary].
func (*TransientError) Is(target error) bool { return target == diagnostic.ErrTemporary }

// MarkTransient marks err as retryable.
func MarkTransient(err error) error { return &TransientError{Err: err} }

func isTransient(err error) bool {
	_, transient := errors.AsType[*TransientError](err)
	return transient
}

// A BusyError is work in progress. The engine polls until it ends or the operation times out.
type BusyError struct{ Reason string }

func (e *BusyError) Error() string { return e.Reason }

// Is matches [diagnostic.ErrTemporary].
func (*BusyError) Is(target error) bool { return target == diagnostic.ErrTemporary }

// NewBusyError returns a [BusyError] whose message describes the work: "VM 100 is stopping".
func NewBusyError(format string, args ...any) error {
	return &BusyError{Reason: fmt.Sprintf(format, args...)}
}

func isBusy(err error) bool {
	_, busy := errors.AsType[*BusyError](err)
	return busy
}

// MarkDenied marks err as one that only another credential or permission can resolve.
func MarkDenied(err error) error { return &DeniedError{Err: err} }

// A DeniedError reports an invalid credential, or a permission that it lacks.
type DeniedError struct{ Err error }

func (e *DeniedError) Error() string   { return e.Err.Error() }
func (e *DeniedError) Unwrap() []error { return []error{e.Err, diagnostic.ErrDenied} }

// MarkUnreachable marks err as a request that received no response, which is retryable.
func MarkUnreachable(err error) error {
	return MarkTransient(&wrappedError{err.Error(), []error{err, diagnostic.ErrUnreachable}})
}

// A wrappedError has a message of its own, and still matches its causes.
type wrappedError struct {
	message string
	causes  []error
}

func (e *wrappedError) Error() string   { return e.message }
func (e *wrappedError) Unwrap() []error { return e.causes }

// newContextError returns the error of an operation whose context has ended. awaited may be nil.
func newContextError(ctx context.Context, awaited error) error {
	err := diagnostic.ErrInterrupted
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		err = &wrappedError{"timed out", []error{diagnostic.ErrTemporary}}
	}
	if awaited == nil {
		return err
	}
	return fmt.Errorf("%w while waiting: %w", err, awaited)
}

// wrapLedgerError wraps err with [diagnostic.CodeLedger], unless it has a code.
func wrapLedgerError(id lease.ID, err error) error {
	if err == nil {
		return nil
	}
	return diagnostic.WithCode(id, diagnostic.CodeLedger, err)
}

// withName sets the Name of a [diagnostic.Error] in err.
func withName(name lease.Name, err error) error {
	if failure, ok := errors.AsType[*diagnostic.Error](err); ok {
		failure.Name = name
	}
	return err
}
