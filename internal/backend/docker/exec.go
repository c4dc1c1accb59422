package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v5"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// Exec implements [backend.Executor]. It identifies the container by its full ID.
func (c *connection) Exec(ctx context.Context, login backend.Login, p backend.Process) (int, error) {
	if len(login.SSHOptions) > 0 {
		return 0, errors.New("--ssh-option does not apply to Docker, whose API runs the command")
	}
	if slices.ContainsFunc(p.Args, func(arg string) bool { return !utf8.ValidString(arg) }) {
		return 0, errors.New("an argument is not valid UTF-8, and Docker's API would change it: pass it on standard input")
	}
	options := client.ExecCreateOptions{Cmd: p.ContainerArgs(), User: login.User, AttachStdin: true, AttachStdout: true, AttachStderr: true}
	if p.Terminal != nil {
		// The default keys begin with Ctrl-P, which the shell needs.
		options.TTY, options.DetachKeys = true, "ctrl-],ctrl-],ctrl-]"
	}
	id := login.Lease.Machine.Identity[identityKey]
	var created client.ExecCreateResult
	err := c.call(ctx, request{operation: "entering the container " + id}, func(ctx context.Context) (err error) {
		created, err = c.api.ExecCreate(ctx, id, options)
		return err
	})
	if err == nil {
		err = c.streamProcess(ctx, created.ID, p)
	}
	if err != nil {
		return 0, cmp.Or(c.checkNotRestarting(ctx, id, login.Lease.Now), err)
	}
	return c.waitForExitCode(ctx, created.ID)
}

// ExecTraits implements [backend.Executor].
func (*connection) ExecTraits() backend.ExecTraits { return backend.ExecTraits{ReportsExitCode: true} }

func (c *connection) inspectForAccess(ctx context.Context, id string) (container.InspectResponse, error) {
	var inspected client.ContainerInspectResult
	err := c.call(ctx, request{operation: "inspecting the container " + id}, func(ctx context.Context) (err error) {
		inspected, err = c.api.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
		return err
	})
	if err == nil && (inspected.Container.State == nil || inspected.Container.Config == nil || inspected.Container.HostConfig == nil) {
		err = fmt.Errorf("the engine's description of the container %s is incomplete", id)
	}
	return inspected.Container, err
}

// checkNotRestarting returns an [engine.BusyError] if the container's restart policy is about to start it, or has just done so.
func (c *connection) checkNotRestarting(ctx context.Context, id string, since time.Time) error {
	inspected, err := c.inspectForAccess(ctx, id)
	if err != nil {
		return nil //nolint:nilerr // the caller has the original error
	}
	if startedAt, _ := time.Parse(time.RFC3339Nano, inspected.State.StartedAt); inspected.State.Restarting || inspected.State.Running && startedAt.After(since) {
		return engine.NewBusyError("the container is restarting after it exited with code %d", inspected.State.ExitCode)
	}
	return nil
}

// streamProcess starts the process, and copies its streams until its output ends.
func (c *connection) streamProcess(ctx context.Context, execID string, p backend.Process) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	api, err := c.newStreamingClient()
	if err != nil {
		return err
	}
	attached, err := api.ExecAttach(ctx, execID, client.ExecAttachOptions{TTY: p.Terminal != nil})
	if err != nil {
		return fmt.Errorf("attaching to the command: %w", err)
	}
	context.AfterFunc(ctx, attached.Close)
	go func() {
		_, _ = io.Copy(attached.Conn, p.In) // a command need not read all of its input
		_ = attached.CloseWrite()
	}()
	if p.Terminal != nil {
		return c.streamTerminal(ctx, execID, attached.Reader, p)
	}
	queue := backend.NewOutputQueue()
	defer queue.Close()
	go c.drainAfterExit(ctx, execID, queue)
	if _, err = stdcopy.StdCopy(queue.Wrap(p.Out), queue.Wrap(p.Err), attached.Reader); errors.Is(err, syscall.ECONNRESET) {
		return nil // the command has exited without reading all of its input
	}
	return err
}

// drainAfterExit polls the process while the reader is slow, because the engine discards unread
// output two seconds after the exit. Some engines block the request for that time, so a timeout counts as an exit.
func (c *connection) drainAfterExit(ctx context.Context, execID string, queue *backend.OutputQueue) {
	const pollInterval, pollTimeout = 250 * time.Millisecond, 500 * time.Millisecond
	for exited := false; (engine.SystemClock{}).Sleep(ctx, pollInterval) == nil; {
		if exited || queue.IsFull() {
			pollCtx, cancel := context.WithTimeout(ctx, pollTimeout)
			state, err := c.api.ExecInspect(pollCtx, execID, client.ExecInspectOptions{})
			cancel()
			exited = err != nil || !state.Running
			queue.SetDraining(exited)
		}
	}
}

// newStreamingClient uses an unwrapped transport. With the wrapped one, the client would find no TLS settings or ssh dialer
// for a raw stream, and open it in plain TCP.
func (c *connection) newStreamingClient() (*client.Client, error) {
	host, transport, err := newTransport(c.endpoint)
	if err != nil {
		return nil, err
	}
	transport.ReadBufferSize = archiveBufferBytes
	return client.New(client.WithHost(host), client.WithHTTPClient(&http.Client{Transport: transport}),
		client.WithAPIVersion(c.api.ClientVersion()))
}

func (c *connection) streamTerminal(ctx context.Context, execID string, output io.Reader, p backend.Process) error {
	restore, err := p.Terminal.MakeRaw()
	if err != nil {
		return err
	}
	defer restore()
	go func() {
		for size := range p.Terminal.WatchSize(ctx) {
			// The shell still works if the resize fails.
			_, _ = c.api.ExecResize(ctx, execID, client.ExecResizeOptions{Width: uint(size.Width), Height: uint(size.Height)})
		}
	}()
	_, err = io.Copy(p.Out, output)
	return err
}

// waitForExitCode allows the engine two seconds to record the exit after it has closed the streams.
func (c *connection) waitForExitCode(ctx context.Context, execID string) (int, error) {
	return backoff.Retry(ctx, func() (int, error) {
		var state client.ExecInspectResult
		err := c.call(ctx, request{operation: "reading the command's exit code"}, func(ctx context.Context) (err error) {
			state, err = c.api.ExecInspect(ctx, execID, client.ExecInspectOptions{})
			return err
		})
		if err == nil && state.Running {
			return 0, errors.New("the engine closed the streams of a command that is still running")
		}
		return state.ExitCode, backoff.Permanent(err)
	}, backoff.WithBackOff(engine.NewPollBackoff(time.Second)), backoff.WithMaxElapsedTime(2*time.Second))
}
