package ssh

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// openFailureTimeout limits the wait for ssh's log line about a connection that it has closed.
const openFailureTimeout = 100 * time.Millisecond

// A tunnel is one ssh process that forwards a loopback port, so that all connections share a login.
type tunnel struct {
	local backend.DirectTunnel
	// openFailures receives the reasons for which the server could not connect to the target.
	openFailures chan string
	cancel       context.CancelFunc
	exited       chan struct{}
}

// OpenTunnel logs in and forwards to target, a host:port relative to the server.
func (h Host) OpenTunnel(ctx context.Context, target string) (backend.Tunnel, error) {
	local, err := findFreeAddress(ctx)
	if err != nil {
		return nil, err
	}
	processCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	t := &tunnel{local: backend.DirectTunnel(local), openFailures: make(chan string, 16), cancel: cancel, exited: make(chan struct{})}
	h.Options = slices.Concat(h.Options, []string{
		"LocalForward=" + local + " " + target, "ExitOnForwardFailure=yes", "ClearAllForwardings=no", "LogLevel=INFO",
	})

	// ssh starts the command once it listens. The command exits at EOF on its input, and therefore when this process exits.
	const readyReport = "\x01"
	ready := make(chan struct{})
	setReady := sync.OnceFunc(func() { close(ready) })
	input, inputWriter := io.Pipe()
	p := backend.Process{Args: []string{"sh", "-c", `printf '\001'; read -r _`}, In: input, Err: io.Discard}
	p.Out = backend.WriterFunc(func(data []byte) (int, error) {
		if bytes.Contains(data, []byte(readyReport)) {
			setReady()
		}
		return len(data), nil
	})
	var code int
	go func() {
		defer close(t.exited)
		code, err = h.runWithLog(processCtx, p, backend.WriterFunc(t.recordOpenFailures))
		_ = inputWriter.Close()
	}()
	select {
	case <-ready:
		return t, nil
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), t.Close())
	case <-t.exited:
	}
	cancel()
	if code == ExitFailed {
		return nil, engine.MarkTransient(fmt.Errorf("%s closed the connection", h.Address))
	}
	return nil, cmp.Or(err, fmt.Errorf("the login to %s ended with code %d", h.Address, code))
}

func findFreeAddress(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func (t *tunnel) recordOpenFailures(log []byte) (int, error) {
	for line := range strings.Lines(string(log)) {
		if _, reason, found := strings.Cut(line, "open failed: "); found {
			select {
			case t.openFailures <- reason:
			default:
			}
		}
	}
	return len(log), nil
}

func (t *tunnel) Dial(ctx context.Context) (backend.Conn, error) {
	select {
	case <-t.exited: // another process may have bound the port since
		return nil, errors.New("the SSH connection has ended")
	default:
	}
	conn, err := t.local.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return &forwardedConn{Conn: conn, openFailures: t.openFailures}, nil
}

func (t *tunnel) Close() error {
	t.cancel()
	<-t.exited
	return nil
}

// A forwardedConn reports the cause for a connection that ssh closed because the server could not open it.
type forwardedConn struct {
	backend.Conn
	openFailures <-chan string
	hasData      bool
}

func (c *forwardedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.hasData = c.hasData || n > 0; c.hasData || err == nil {
		return n, err
	}
	select {
	case reason := <-c.openFailures:
		return 0, errors.New(backend.Quote(reason))
	case <-time.After(openFailureTimeout):
		return 0, err
	}
}
