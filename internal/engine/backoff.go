package engine

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"
)

const (
	// waitLogInterval is how often a long wait is logged again.
	waitLogInterval = 15 * time.Second
	// maxRetryAfter caps a delay that a backend requests.
	maxRetryAfter = time.Minute
	// jitter prevents runs that failed together from retrying together.
	jitter = 0.2
)

// A Clock is this process's time source. Times that are stored come from the [Ledger].
type Clock interface {
	Now() time.Time
	// Sleep returns early, with an error, when ctx ends.
	Sleep(ctx context.Context, d time.Duration) error
}

// SystemClock is the real [Clock].
type SystemClock struct{}

// Now implements [Clock].
func (SystemClock) Now() time.Time { return time.Now() }

// Sleep implements [Clock].
func (SystemClock) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// NewPollBackoff returns delays that start short, so that a fast boot is detected early, and grow to maxDelay.
func NewPollBackoff(maxDelay time.Duration) *backoff.ExponentialBackOff {
	return newBackoff(10*time.Millisecond, 1.3, maxDelay)
}

func newBackoff(initialDelay time.Duration, multiplier float64, maxDelay time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: initialDelay, Multiplier: multiplier, MaxInterval: maxDelay, RandomizationFactor: jitter}
}

// A waiter sleeps between the polls and retries of one operation. It uses the engine's [Clock], which
// backoff.Retry cannot.
type waiter struct {
	clock          Clock
	log            hclog.Logger
	polls, retries *backoff.ExponentialBackOff
	// retryTime sums the delays since a call last succeeded.
	retryTime time.Duration
	// cause is the reason for the latest delay, and loggedAt when that was last logged.
	cause    error
	loggedAt time.Time
}

func (e *Engine) newWaiter(log hclog.Logger) *waiter {
	w := &waiter{clock: e.Clock, log: log, polls: NewPollBackoff(3 * time.Second), retries: newBackoff(100*time.Millisecond, 2, 3*time.Second)}
	if e.NoJitter {
		w.polls.RandomizationFactor, w.retries.RandomizationFactor = 0, 0
	}
	return w
}

func (w *waiter) isRetryable(err error, retryLimit time.Duration) bool {
	return isBusy(err) || isTransient(err) && w.retryTime < retryLimit
}

// reset restores the initial delays after the operation has progressed.
func (w *waiter) reset() {
	w.cause, w.retryTime = nil, 0
	w.polls.Reset()
	w.retries.Reset()
}

// wait sleeps for at least minDelay, or until ctx ends.
func (w *waiter) wait(ctx context.Context, cause error, minDelay time.Duration) {
	var delay time.Duration
	if transient, ok := errors.AsType[*TransientError](cause); ok && !isBusy(cause) {
		w.log.Warn("retrying", "error", cause.Error())
		delay = max(w.retries.NextBackOff(), min(max(minDelay, transient.RetryAfter), maxRetryAfter))
		w.retryTime += delay
	} else {
		if now := w.clock.Now(); w.cause == nil || w.cause.Error() != cause.Error() || now.Sub(w.loggedAt) >= waitLogInterval {
			w.log.Info("waiting", "reason", cause.Error())
			w.loggedAt = now
		}
		w.retryTime, delay = 0, max(w.polls.NextBackOff(), min(minDelay, maxRetryAfter))
		w.retries.Reset()
	}
	w.cause = cause
	_ = w.clock.Sleep(ctx, delay) // the caller checks ctx
}

// retryRead repeats a read that is not part of a lease's step, while its error is retryable.
func (e *Engine) retryRead(ctx context.Context, read func() error) error {
	w := e.newWaiter(e.Log)
	for {
		err := read()
		if w.isRetryable(err, maxFirstOutage) && ctx.Err() == nil {
			w.wait(ctx, err, 0)
		} else if err == nil || ctx.Err() == nil {
			return err
		}
		if ctx.Err() != nil {
			return newContextError(ctx, w.cause)
		}
	}
}

// withDelayedCancel returns a context that ends a delay after ctx does.
func withDelayedCancel(ctx context.Context, delay time.Duration) (context.Context, context.CancelFunc) {
	delayed, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(delay, cancel) })
	return delayed, func() { stop(); cancel() }
}
