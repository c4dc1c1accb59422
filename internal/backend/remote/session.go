package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// A session is the connection that runs one command.
type session struct {
	traits         backend.ExecTraits
	stdout, stderr *reportFilter
	// loginOutput is the output from before the command started.
	loginOutput backend.Tail
	// started is closed when the command may start.
	started chan struct{}
	cancel  context.CancelFunc
	// queue and closeInput are set with traits.DropsOutputAtExit.
	queue      *backend.OutputQueue
	closeInput func()

	// done is closed once the output has been written, and code and err, which the backend returns, are set.
	done chan struct{}
	code int
	err  error
}

// openSession starts the launcher. The connection continues after ctx ends, so that an interrupted command can still print.
func (m Machine) openSession(ctx context.Context, p backend.Process, abort context.CancelCauseFunc) *session {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s := &session{traits: m.Executor.ExecTraits(), started: make(chan struct{}), done: make(chan struct{}), cancel: cancel}
	stdin := gateInput(ctx, s.started, io.MultiReader(strings.NewReader("\n"), guardInput(ctx, p.In, abort)))
	stdout, stderr := guardOutput(p.Out, abort), guardOutput(p.Err, abort)
	if s.traits.DropsOutputAtExit {
		s.queue = backend.NewOutputQueue()
		stdout, stderr = s.queue.Wrap(stdout), s.queue.Wrap(stderr)
		stdin, s.closeInput = newClosableReader(ctx, stdin)
	}
	routeStderr := backend.WriterFunc(func(text []byte) (int, error) {
		if isClosed(s.started) {
			return stderr.Write(text)
		}
		return s.loginOutput.Write(text)
	})
	tag := "~crabbox-" + rand.Text() + ":"
	s.stdout, s.stderr = newReportFilter(tag, &s.loginOutput, stdout), newReportFilter(tag, routeStderr, routeStderr)

	shell := backend.Process{Args: append([]string{"sh", "-c", buildLauncher(tag, "$$"), "sh"}, p.Args...), In: stdin, Out: s.stdout, Err: routeStderr}
	if !s.traits.ReportsExitCode {
		shell.Args, shell.Err = []string{"sh"}, s.stderr
		shell.In = io.MultiReader(strings.NewReader(buildSupervisor(tag, p.Args, s.traits)), stdin)
	}
	go func() {
		defer close(s.done)
		if s.code, s.err = m.Executor.Exec(ctx, m.Login, shell); ctx.Err() == nil {
			s.stdout.flush()
			s.stderr.flush()
		}
		if s.queue != nil {
			s.queue.Close()
		}
	}()
	return s
}

// waitForLauncher returns the command's process ID and process group.
func (s *session) waitForLauncher(ctx context.Context, timeout time.Duration) (pid, group int, _ error) {
	select {
	case <-s.stdout.reported:
		// For kill(2), -1 means every process.
		if _, err := fmt.Sscanf(s.stdout.report, "%d %d", &pid, &group); err != nil || pid <= 1 || group <= 1 {
			return 0, 0, fmt.Errorf("the machine's sh reported %.40q as its process IDs", s.stdout.report)
		}
		return pid, group, context.Cause(ctx)
	case <-ctx.Done():
		return 0, 0, context.Cause(ctx)
	case <-time.After(timeout):
		return 0, 0, engine.NewBusyError("the machine does not respond")
	case <-s.done:
	}
	switch {
	case s.err != nil:
		return 0, 0, s.err
	case (s.code == exitNotExecutable || s.code == exitNotFound) && strings.Contains(s.loginOutput.String(), "not found"):
		return 0, 0, errNoShell
	}
	return 0, 0, fmt.Errorf("the login ended with code %d before the command started: %s", s.code, backend.Quote(s.loginOutput.String()))
}

// getExitCode requires that the session is done.
func (s *session) getExitCode() (int, error) {
	var code uint8
	switch _, scanErr := fmt.Sscanf(s.stderr.report, "%d", &code); {
	case s.err != nil:
		return 0, fmt.Errorf("the connection failed after the command had started, so its outcome is unknown: %w", s.err)
	case s.traits.ReportsExitCode:
		return s.code, nil
	case scanErr != nil:
		return 0, errors.New("the command's session ended with no exit code: the machine may have stopped, or the connection was lost")
	case s.traits.DropsOutputAtExit && s.code != drainedExitCode:
		return 0, fmt.Errorf("the command exited with code %d, but the connection was lost before the end of its output", code)
	}
	return int(code), nil
}

func (s *session) waitUntilDone(timeout time.Duration) {
	select {
	case <-s.done:
	case <-time.After(timeout): // a write to the operator's pipe can block indefinitely
	}
}

func (s *session) close() {
	s.cancel()
	s.waitUntilDone(closeTimeout)
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
