package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	// callTimeout limits a call's wait for a lock, a connection or a response.
	callTimeout = 30 * time.Second
	// maintenanceTimeout applies to an operation that reads a whole ledger before it responds.
	maintenanceTimeout = 10 * time.Minute
)

var errCallTimeout = errors.New("ledger call timed out")

// callWithRetry runs operation, and retries while the database is busy, until ctx ends or the ledger's timeout expires.
func (l *Ledger) callWithRetry(ctx context.Context, operation func(context.Context) error) error {
	return l.callWithTimeout(ctx, l.timeout, func(ctx context.Context, _ func()) error { return operation(ctx) })
}

// callWithTimeout is callWithRetry with a timeout that restarts whenever operation reports progress.
func (l *Ledger) callWithTimeout(ctx context.Context, timeout time.Duration, operation func(ctx context.Context, reportProgress func()) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(timeout, func() { cancel(errCallTimeout) })
	defer timer.Stop()

	var err, busyErr error
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		if err = operation(ctx, func() { timer.Reset(timeout) }); l.dialect.isBusy(err) {
			busyErr = err
			return struct{}{}, err
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(engine.NewPollBackoff(250*time.Millisecond)), backoff.WithMaxElapsedTime(0))

	switch timedOut := errors.Is(context.Cause(ctx), errCallTimeout); {
	case err == nil || ctx.Err() == nil:
		return err
	case timedOut && busyErr != nil:
		return busyErr
	case timedOut:
		return engine.MarkTransient(fmt.Errorf("ledger %s: no response in %s; another session may have locked it", l.source, timeout))
	case busyErr != nil:
		return fmt.Errorf("%w: %w", busyErr, ctx.Err())
	}
	return err
}
