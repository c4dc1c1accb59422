// Package remote runs one command on a machine at most once, returns its exit code, and stops it when
// it is interrupted.
//
// Every backend leaves a command running when its connection drops, so a shell first reports the
// process ID and then replaces itself with the command. Only Docker reports exit codes reliably: ssh
// returns 255 both for its own failures and for a command's, Kubernetes reports success for a stream
// that is truncated, and Daytona's gateway loses them. On those backends a parent shell, the supervisor, reports the code.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

const (
	// stopTimeout covers a second connection and the wait in stopScript.
	stopTimeout = 20 * time.Second
	// drainTimeout limits the wait for a stopped command's remaining output.
	drainTimeout = time.Second
	// closeTimeout limits a backend's clean-up after a connection.
	closeTimeout = 15 * time.Second
)

// The exit codes of a program that could not be started.
const exitNotExecutable, exitNotFound = 126, 127

// ErrMayBeRunning is wrapped if an interrupted command could not be stopped.
var ErrMayBeRunning = errors.New("the command may still be running on the machine")

// A NotStartedError means that the command did not run, and that none of its input was read.
type NotStartedError struct{ Err error }

func (e *NotStartedError) Error() string { return e.Err.Error() }
func (e *NotStartedError) Unwrap() error { return e.Err }

var errNoShell = errors.New("the machine has no sh")

// A Machine runs commands on one machine.
type Machine struct {
	Executor backend.Executor
	Login    backend.Login
}

// Run runs a command or a shell, and returns its exit code. It fails if the process has not started
// within connectTimeout. If ctx ends, it stops the command and returns the cause.
func (m Machine) Run(ctx context.Context, p backend.Process, connectTimeout time.Duration) (int, error) {
	if p.Terminal != nil {
		// A terminal forwards signals itself and cannot transmit reports, so a no-op checks the connection.
		if _, err := m.launchProcess(ctx, NewSilentProcess("true"), connectTimeout); err != nil && !errors.Is(err, errNoShell) {
			return 0, err
		}
		code, err := m.Executor.Exec(ctx, m.Login, p)
		return code, cmp.Or(context.Cause(ctx), err)
	}
	code, err := m.launchProcess(ctx, p, connectTimeout)
	if errors.Is(err, errNoShell) {
		return m.runWithoutShell(ctx, p)
	}
	return code, err
}

// NewSilentProcess returns a process that has no input, and whose output is discarded.
func NewSilentProcess(args ...string) backend.Process {
	return backend.Process{Args: args, In: strings.NewReader(""), Out: io.Discard, Err: io.Discard}
}

// runWithoutShell runs p directly, for an image that has no sh.
func (m Machine) runWithoutShell(ctx context.Context, p backend.Process) (int, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	p.In, p.Out, p.Err = guardInput(ctx, p.In, abort), guardOutput(p.Out, abort), guardOutput(p.Err, abort)
	code, err := m.Executor.Exec(ctx, m.Login, p)
	if ctx.Err() != nil {
		return 0, newStopError(ctx, errNoShell)
	}
	return code, err
}

func (m Machine) launchProcess(ctx context.Context, p backend.Process, connectTimeout time.Duration) (int, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	s := m.openSession(ctx, p, abort)
	defer s.close()

	pid, group, err := s.waitForLauncher(ctx, connectTimeout)
	if err != nil {
		return 0, &NotStartedError{Err: err}
	}
	close(s.started)
	select {
	case <-s.stderr.reported:
	case <-s.done:
	case <-ctx.Done():
	}
	// The process ID of a command that has ended may already belong to another process.
	if ctx.Err() == nil || isClosed(s.stderr.reported) {
		return m.waitForExitCode(ctx, s)
	}
	if err := m.stopProcess(ctx, pid, group); err != nil {
		return 0, newStopError(ctx, err)
	}
	s.waitUntilDone(drainTimeout)
	return 0, context.Cause(ctx)
}

// waitForExitCode returns the exit code of a command that has ended, once all of its output has been written.
func (m Machine) waitForExitCode(ctx context.Context, s *session) (int, error) {
	if s.traits.DropsOutputAtExit && !isClosed(s.done) {
		if err := m.releaseSupervisor(ctx, s); err != nil {
			return 0, fmt.Errorf("the command has ended, but its output may be incomplete: %w", err)
		}
	}
	select {
	case <-s.done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	return s.getExitCode()
}

// releaseSupervisor terminates a waiting supervisor. Its report followed most of the output, and the queue buffers the rest.
func (m Machine) releaseSupervisor(ctx context.Context, s *session) error {
	s.queue.SetDraining(true)
	s.closeInput()
	var code, pid int
	if _, err := fmt.Sscanf(s.stderr.report, "%d %d", &code, &pid); err != nil || pid <= 1 {
		return fmt.Errorf("the machine's sh reported %.40q as the exit code and process ID", s.stderr.report)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	_, err := m.Executor.Exec(ctx, m.Login, NewSilentProcess("sh", "-c", "kill -KILL "+strconv.Itoa(pid)))
	return err
}

func (m Machine) stopProcess(ctx context.Context, pid, group int) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	var output backend.Tail
	p := NewSilentProcess("sh", "-c", stopScript, "sh", strconv.Itoa(pid), strconv.Itoa(group))
	p.Out = &output
	_, err := m.Executor.Exec(ctx, m.Login, p)
	if strings.Contains(output.String(), stoppedReport) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("process %d or one of its children did not end; it may be another user's, as under sudo", pid))
}

// newStopError does not wrap the causes, so that it is never treated as a plain interruption.
func newStopError(ctx context.Context, cause error) error {
	return fmt.Errorf("%s; %w: %s", context.Cause(ctx).Error(), ErrMayBeRunning, cause.Error())
}
