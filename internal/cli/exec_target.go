package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/remote"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	defaultConnectTimeout = 5 * time.Minute
	// minAttemptTimeout is the minimum timeout of an attempt, even one that starts just before --timeout expires.
	minAttemptTimeout                    = 15 * time.Second
	initialConnectDelay, maxConnectDelay = 250 * time.Millisecond, 4 * time.Second
)

var sshOptionPattern = regexp.MustCompile(`^\s*[A-Za-z0-9]+[ \t=]+\S[^\r\n]*$`)

func addLoginFlags(cmd *cobra.Command) *backend.Login {
	var login backend.Login
	cmd.Flags().StringVarP(&login.User, "user", "u", "", "log in as this `USER` (Proxmox and Docker)")
	cmd.Flags().StringArrayVar(&login.SSHOptions, "ssh-option", nil, "pass `NAME=VALUE` to ssh with -o; may be repeated (Proxmox and Daytona)")
	return &login
}

// trapHangup prevents a closed pipe or terminal from killing this process before it has cleaned up.
func trapHangup(ctx context.Context) (_ context.Context, stop func()) {
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	stopHangup := func() {}
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, stopHangup = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	return ctx, func() {
		stopHangup()
		signal.Stop(brokenPipes)
	}
}

// A target is a lease whose machine a command connects to.
type target struct {
	session *session
	// app is read-only, so that a user who cannot write to the ledger can still connect.
	app   *app.App
	id    lease.ID
	login backend.Login

	// keepAlive is set while the lease is in use. If the lease then ends, releaseErr is set and released is closed.
	keepAlive     bool
	released      chan struct{}
	releaseErr    error
	renewalWarned sync.Once
}

// A machine is a target's machine, immediately after its identity was verified.
type machine struct {
	remote.Machine
	connection backend.Connection
}

// withTarget resolves reference, and calls callback with its target.
func (s *session) withTarget(ctx context.Context, reference string, login backend.Login, callback func(*target) error) error {
	for _, option := range login.SSHOptions {
		if !sshOptionPattern.MatchString(option) {
			return usagef("--ssh-option requires an argument of ssh's -o, as in Port=2222 or IdentityFile=key")
		}
	}
	_, err := withApp(s, readOnly, func(a *app.App) (none struct{}, _ error) {
		id, err := s.resolveReference(ctx, a, reference)
		if err != nil {
			return none, err
		}
		if err := callback(&target{session: s, app: a, id: id, login: login}); err != nil {
			return none, diagnostic.WithCode(id, diagnostic.CodeExecFailed, err)
		}
		return none, nil
	})
	return err
}

// retryConnect calls attempt until it succeeds, fails permanently, or --timeout has passed. It verifies
// the machine before each attempt: between attempts, the lease may end and its address be reassigned to another machine.
func retryConnect[T any](ctx context.Context, t *target, attempt func(m machine, timeout time.Duration) (T, error)) (T, error) {
	deadline := time.Now().Add(t.session.timeout)
	delays := engine.NewPollBackoff(maxConnectDelay)
	delays.InitialInterval = initialConnectDelay
	var notified sync.Once
	notify := func(err error, _ time.Duration) {
		notified.Do(func() { writeLine(t.session.progress, "Waiting for %s: %v", t.id, err) })
	}
	return backoff.Retry(ctx, func() (result T, _ error) {
		timeout := max(time.Until(deadline), minAttemptTimeout)
		m, err := t.verifyMachine(ctx, timeout)
		if err != nil {
			return result, backoff.Permanent(err)
		}
		switch result, err = attempt(m, timeout); {
		case !isRetryableStart(err):
			return result, backoff.Permanent(err)
		case time.Now().After(deadline):
			return result, backoff.Permanent(fmt.Errorf("could not connect within %s (--timeout): %w", lease.FormatDuration(t.session.timeout), err))
		}
		return result, err
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0), backoff.WithNotify(notify))
}

func isRetryableStart(err error) bool {
	_, notStarted := errors.AsType[*remote.NotStartedError](err)
	return notStarted && backend.IsTemporary(err)
}

// verifyMachine accepts only an acquired lease whose machine the backend currently reports.
func (t *target) verifyMachine(ctx context.Context, timeout time.Duration) (machine, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	l, err := t.app.Engine.Inspect(ctx, t.id)
	if err == nil && t.keepAlive {
		l, err = t.renewBeforeUse(ctx, l)
	}
	if err != nil {
		return machine{}, err
	}
	if failure := t.checkUsable(l); failure != nil {
		failure.Name = l.Name
		return machine{}, failure
	}
	login := t.login
	login.Lease = l
	connection, err := t.app.Connection(l.Kind)
	return machine{Machine: remote.Machine{Executor: connection, Login: login}, connection: connection}, err
}

func (t *target) checkUsable(l engine.Result) *diagnostic.Error {
	switch {
	case l.Problem != nil:
		return l.Problem
	case l.Status == lease.StatusReleased || l.Status == lease.StatusReleasing:
		return newReleasedError(l.Lease, l.Status)
	case l.IsIdle():
		return diagnostic.WithCode(l.ID, diagnostic.CodeExecFailed,
			fmt.Errorf("the machine is idle in the pool %s, and the next lease must receive it unused. Claim one with from_pool", l.Pool))
	case l.Status == lease.StatusExpired && l.StopsAtDeadline() && l.Machine != nil:
		return diagnostic.WithCode(l.ID, diagnostic.CodeExecFailed, fmt.Errorf("the lease expired at %s. To renew it and start its machine, run: %s",
			timestamp(l.Deadline), t.app.FormatCommand("extend", string(l.ID), "--ttl", "1h")))
	case l.Status == lease.StatusExpired:
		return diagnostic.NewConflictError(l.ID, diagnostic.PastDeadline, "", "the lease's deadline passed at %s, so nothing was run", timestamp(l.Deadline))
	case l.Phase == lease.Rejected:
		return diagnostic.WithCode(l.ID, diagnostic.CodeRejected, errors.New("the lease's create was rejected, so nothing was run"))
	case l.Status != lease.StatusAcquired:
		return diagnostic.WithCode(l.ID, diagnostic.CodeNotReady, errors.New("the lease is unfinished, so nothing was run"))
	case l.Machine == nil:
		return diagnostic.WithCode(l.ID, diagnostic.CodeBackend, errors.New("the backend does not report the machine, so nothing was run"))
	}
	return nil
}

func newReleasedError(l lease.Lease, status lease.Status) *diagnostic.Error {
	failure := diagnostic.NewConflictError(l.ID, diagnostic.Retired, "", "the lease is %s (%s)", status, l.Reason)
	failure.Name = l.Name
	return failure
}

// addErrorCode adds the command's code to err, or else reports the interruption that caused it.
func (t *target) addErrorCode(ctx context.Context, code diagnostic.Code, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return &diagnostic.Error{Code: diagnostic.CodeInterrupted, LeaseID: t.id, Err: errors.New("the run was interrupted")}
	}
	return diagnostic.WithCode(t.id, code, err)
}
