package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// maxOutage is how long calls may fail consecutively: enough for an API or a database to restart.
	maxOutage = 90 * time.Second
	// maxFirstOutage applies until the server has responded once, since a wrong address is then more likely.
	maxFirstOutage = 15 * time.Second
	// outageRetryInterval is how long the error of a request that received no response is cached.
	outageRetryInterval = 3 * time.Second
)

// ledgerSource identifies the ledger among the backends' kinds.
const ledgerSource lease.Kind = "ledger"

// An outageTracker lets the operations of a run share what is known of the ledger's and each backend's
// availability, so that they wait for an outage once in total, not once per operation.
type outageTracker struct{ sources sync.Map }

type sourceState struct {
	responded atomic.Bool
	// probed is whether a batch has probed the source since the last failed operation.
	probed  atomic.Bool
	probing sync.Mutex
	outage  atomic.Pointer[outage]
}

// An outage is a series of failed requests. Until retryAt, or indefinitely if that is zero, callers receive
// err without a request.
type outage struct {
	err                error
	startedAt, retryAt time.Time
}

func (t *outageTracker) getState(source lease.Kind) *sourceState {
	stored, _ := t.sources.LoadOrStore(source, new(sourceState))
	state, _ := stored.(*sourceState)
	return state
}

// getRetryLimit returns how long a source's transient errors are retried.
func (t *outageTracker) getRetryLimit(source lease.Kind) time.Duration {
	if t.getState(source).responded.Load() {
		return maxOutage
	}
	return maxFirstOutage
}

// getError returns the error of a source's current outage, or nil if a request may be sent.
func (t *outageTracker) getError(source lease.Kind, now time.Time) error {
	if current := t.getState(source).outage.Load(); current != nil && (current.retryAt.IsZero() || now.Before(current.retryAt)) {
		return current.err
	}
	return nil
}

// recordResult starts, continues or ends an outage. Only a request that received no response counts.
func (t *outageTracker) recordResult(source lease.Kind, now time.Time, err error) {
	state := t.getState(source)
	if err == nil {
		state.responded.Store(true)
		state.outage.Store(nil)
	}
	if !errors.Is(err, diagnostic.ErrUnreachable) {
		return
	}
	next := outage{err: err, startedAt: now, retryAt: now.Add(outageRetryInterval)}
	if previous := state.outage.Load(); previous != nil {
		next.startedAt = previous.startedAt
	}
	if now.Sub(next.startedAt) >= t.getRetryLimit(source) {
		next.err = newUnavailableError(source, err)
	}
	state.outage.Store(&next)
}

// probeSource waits for a source once, on behalf of all callers. A permanent error is reported by each lease's operation.
func (t *outageTracker) probeSource(source lease.Kind, request func() error) {
	state := t.getState(source)
	state.probing.Lock()
	defer state.probing.Unlock()
	if state.outage.Load() != nil || state.probed.Swap(true) {
		return
	}
	if err := request(); errors.Is(err, diagnostic.ErrTemporary) {
		state.outage.Store(&outage{err: newUnavailableError(source, err)})
	}
}

// newUnavailableError is not a [TransientError], so that no further operation retries.
func newUnavailableError(source lease.Kind, err error) error {
	unavailable := &wrappedError{fmt.Sprintf("%s is unavailable: %v", source, err), []error{diagnostic.ErrTemporary}}
	if errors.Is(err, diagnostic.ErrUnreachable) {
		unavailable.causes = append(unavailable.causes, diagnostic.ErrUnreachable)
	}
	return unavailable
}
