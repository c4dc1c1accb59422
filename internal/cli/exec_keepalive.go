package cli

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// A named lease that is in use is renewed for keepAliveTTL once less than keepAliveThreshold remains,
// so its deadline stays at least ten minutes in the future.
const (
	keepAliveTTL       = 12 * time.Minute
	keepAliveThreshold = 10*time.Minute + 30*time.Second
	keepAliveInterval  = 5 * time.Second
	// keepAliveRetryDelay is the delay after a renewal, which may have failed or been limited by the backend.
	keepAliveRetryDelay = time.Minute
)

// useTarget is withTarget for a command that renews the lease while it runs.
func (s *session) useTarget(ctx context.Context, reference string, login backend.Login, callback func(*target) error) error {
	return s.withTarget(ctx, reference, login, func(t *target) error {
		t.keepAlive, t.released = true, make(chan struct{})
		ctx, cancel := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		defer watcher.Wait()
		defer cancel()
		watcher.Go(func() { t.watchLease(ctx) })
		return callback(t)
	})
}

// watchLease reads the ledger on each poll, because another run may change the deadline. It never renews
// an expired lease, which could start a stopped machine.
func (t *target) watchLease(ctx context.Context) {
	for delay := keepAliveInterval; t.app.Engine.Clock.Sleep(ctx, delay) == nil; {
		delay = keepAliveInterval
		l, err := t.app.Ledger.Get(ctx, t.id)
		if err != nil {
			continue
		}
		if l.Phase == lease.Released || l.Phase == lease.Releasing {
			t.releaseErr = newReleasedError(l, l.Status(time.Now()))
			close(t.released)
			return
		}
		if now, err := t.app.Ledger.Now(ctx); err == nil && isKeepAliveDue(l, now) && !l.IsOverdue(now) {
			t.warnIfNotRenewed(ctx, l, t.renewLease(ctx, keepAliveRetryDelay))
			delay = keepAliveRetryDelay
		}
	}
}

func isKeepAliveDue(l lease.Lease, now time.Time) bool {
	return l.Name != "" && l.Phase == lease.Acquired && l.IsOverdue(now.Add(keepAliveThreshold))
}

// renewBeforeUse renews a lease whose machine is running, and returns the updated lease. A
// failure is an error only if the lease has expired.
func (t *target) renewBeforeUse(ctx context.Context, l engine.Result) (engine.Result, error) {
	if !isKeepAliveDue(l.Lease, l.Now) || l.Problem != nil || l.Machine == nil || l.Machine.Stopped {
		return l, nil //nolint:nilerr // the caller reports l.Problem
	}
	err := t.renewLease(ctx, minAttemptTimeout)
	switch {
	case l.Status != lease.StatusExpired:
		t.warnIfNotRenewed(ctx, l.Lease, err)
		return l, nil
	case err != nil:
		return l, err
	}
	return t.app.Engine.Inspect(ctx, t.id)
}

func (t *target) renewLease(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	s := *t.session // withApp writes to the session, which other goroutines read
	s.reason = "in use by a connection"
	if !s.verbose {
		s.build.Log = hclog.NewNullLogger() // standard error is reserved for the remote command
	}
	_, err := withApp(&s, readWrite, func(a *app.App) (engine.Result, error) {
		l, err := a.Engine.Update(ctx, t.id, reconcile.Update{Renew: true, KeepAlive: true, TTL: keepAliveTTL})
		for _, warning := range a.EnsureReaper(l) {
			writeLine(s.progress, "Warning: %s", warning.Message)
		}
		return l, err
	})
	return err
}

func (t *target) warnIfNotRenewed(ctx context.Context, l lease.Lease, err error) {
	if err != nil && ctx.Err() == nil {
		t.renewalWarned.Do(func() {
			writeLine(t.session.progress, "Warning: %s could not be renewed, and expires at %s: %v", l.ID, timestamp(l.Deadline), err)
		})
	}
}
