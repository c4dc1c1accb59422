package common

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// v0's gateway does not forward standard error, and ssh would mix it with messages that quote the token. So
// it is sent through a named pipe, $1, to a second connection.
// Each side prints loginSignal and waits for a line, so that neither does anything unless both logins succeeded.
const (
	loginSignal  = "\x01"
	waitForPeer  = `printf '\001'; read -r _ || exit; `
	stderrToPipe = waitForPeer + `pipe=$1; shift; mkfifo -m 600 "$pipe" 2>/dev/null; ` +
		`[ -p "$pipe" ] && exec "$@" 2>"$pipe"; echo "cannot create $pipe"`
	pipeToStdout = waitForPeer + `mkfifo -m 600 "$1" 2>/dev/null; exec <"$1"; rm -f "$1"; exec cat`
)

// ErrLoginRefused means that nothing was run, and that no input was read.
var ErrLoginRefused = errors.New("the gateway did not accept the login")

func runWithStderr(ctx context.Context, gateway ssh.Host, p backend.Process) (code int, _ error) {
	pipe := "/tmp/crabbox-" + rand.Text()
	p.Args = append([]string{"sh", "-c", stderrToPipe, "sh", pipe}, p.Args...)
	stderr := backend.Process{Args: []string{"sh", "-c", pipeToStdout, "sh", pipe}, In: strings.NewReader(""), Out: p.Err, Err: io.Discard}

	commandSession, stderrSession := newSession(p), newSession(stderr)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		code, err = commandSession.run(ctx, gateway, stderrSession)
		return err
	})
	group.Go(func() error {
		_, err := stderrSession.run(ctx, gateway, commandSession)
		return err
	})
	err := group.Wait()
	return code, err
}

// A session is one of the two connections.
type session struct {
	process backend.Process
	// authenticated is closed, and isAuthenticated set, once loginSignal is received.
	authenticated   chan struct{}
	isAuthenticated bool
}

func newSession(p backend.Process) *session {
	return &session{process: p, authenticated: make(chan struct{})}
}

func (s *session) run(ctx context.Context, gateway ssh.Host, peer *session) (int, error) {
	p := s.process
	p.In, p.Out = io.MultiReader(barrierReader{s.authenticated, ctx.Done()}, barrierReader{peer.authenticated, ctx.Done()}, strings.NewReader("\n"), p.In), s
	code, err := gateway.Run(ctx, p)
	_, dropped := errors.AsType[*engine.TransientError](err)
	switch {
	case s.isAuthenticated:
		return code, err
	case dropped:
		return 0, fmt.Errorf("%w: %w", ErrLoginRefused, err)
	case code == ssh.ExitFailed: // the gateway disconnects after a revoked token, and ssh may print no error
		return 0, engine.MarkTransient(ErrLoginRefused)
	}
	return 0, cmp.Or(err, fmt.Errorf("the login ended with code %d before the command started", code))
}

// Write forwards the output without loginSignal.
func (s *session) Write(p []byte) (int, error) {
	text := p
	if !s.isAuthenticated && bytes.Contains(p, []byte(loginSignal)) {
		text, s.isAuthenticated = bytes.Replace(p, []byte(loginSignal), nil, 1), true
		close(s.authenticated)
	}
	_, err := s.process.Out.Write(text)
	return len(p), err
}

// A barrierReader is an empty reader that blocks the subsequent readers of an io.MultiReader until open is closed.
type barrierReader struct{ open, cancelled <-chan struct{} }

func (r barrierReader) Read([]byte) (int, error) {
	select {
	case <-r.open:
		return 0, io.EOF
	case <-r.cancelled:
		return 0, context.Canceled
	}
}
