package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/remote"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const portForwardName = "port-forward"

var portForwardCommand = command{
	name: portForwardName, operand: "REF [LOCAL:]REMOTE...",
	summary: "Forward local ports to a lease's machine",
	description: `Listens on 127.0.0.1 and forwards each connection to a TCP port of the machine, until Ctrl-C or the
end of the lease. LOCAL defaults to REMOTE; :REMOTE selects a free port. With --stdio, it connects
standard input and output to one port, as for ssh's ProxyCommand.` + referenceHelp,
	timeout: defaultConnectTimeout,
	setup:   setupPortForward,
}

// A portMapping is one operand, and an entry of the JSON output.
type portMapping struct {
	LocalPort  uint16 `json:"local_port"`
	RemotePort uint16 `json:"remote_port"`
}

type portForwardReport struct {
	LeaseID lease.ID      `json:"lease_id"`
	Ports   []portMapping `json:"ports"`
}

func (r portForwardReport) write(w io.Writer) {
	for _, mapping := range r.Ports {
		writeLine(w, "Forwarding 127.0.0.1:%d to port %d of %s", mapping.LocalPort, mapping.RemotePort, r.LeaseID)
	}
}

func parsePortMapping(text string) (portMapping, error) {
	localText, remoteText, hasLocal := strings.Cut(strings.TrimSuffix(strings.TrimSpace(text), "/tcp"), ":")
	if !hasLocal {
		remoteText = localText
	}
	localPort, localErr := strconv.ParseUint(cmp.Or(localText, "0"), 10, 16)
	remotePort, remoteErr := strconv.ParseUint(remoteText, 10, 16)
	if localErr != nil || remoteErr != nil || remotePort == 0 {
		return portMapping{}, usagef("%s is not [LOCAL:]REMOTE, with TCP ports from 1 to 65535, as in 8080:80", quoteArgument(text))
	}
	return portMapping{LocalPort: uint16(localPort), RemotePort: uint16(remotePort)}, nil
}

func setupPortForward(cmd *cobra.Command) runFunc {
	login := addLoginFlags(cmd)
	stdio := cmd.Flags().Bool("stdio", false, "connect standard input and output to REMOTE, and listen on no port")
	cmd.Args = cobra.ArbitraryArgs
	return func(ctx context.Context, s *session) error {
		if *stdio {
			defer func() { s.Out = s.Err }() // standard output is reserved for the connection, even with --json
		}
		switch {
		case len(s.args) < 2:
			return usagef("port-forward requires a lease and ports, as in: port-forward REF 8080:80")
		case *stdio && (len(s.args) > 2 || strings.Contains(s.args[1], ":")):
			return usagef("--stdio requires exactly one remote port, as in: port-forward --stdio REF 22")
		}
		mappings := make([]portMapping, len(s.args)-1)
		for i, text := range s.args[1:] {
			var err error
			if mappings[i], err = parsePortMapping(text); err != nil {
				return err
			}
		}
		ctx, stop := trapHangup(ctx)
		defer stop()
		return s.useTarget(ctx, s.args[0], *login, func(t *target) error {
			var err error
			if *stdio {
				err = t.forwardStdio(ctx, mappings[0].RemotePort)
			} else {
				err = t.forwardPorts(ctx, mappings)
			}
			if ctx.Err() != nil {
				return nil //nolint:nilerr // a signal is the normal termination
			}
			return t.addErrorCode(ctx, diagnostic.CodeConnectFailed, err)
		})
	}
}

func (m machine) openTunnel(ctx context.Context, port uint16, timeout time.Duration) (backend.Tunnel, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tunnel, err := m.connection.OpenTunnel(ctx, m.Login, port)
	if err != nil {
		return nil, &remote.NotStartedError{Err: err}
	}
	return tunnel, nil
}

// A portDialer connects to one port of the target, and replaces its tunnel when that fails.
type portDialer struct {
	target *target
	port   uint16
	mu     sync.Mutex
	// current is a pointer, so that it can be compared.
	current *backend.Tunnel
}

// getTunnel returns the current tunnel, or opens one if there is none or it equals failedTunnel.
func (d *portDialer) getTunnel(ctx context.Context, failedTunnel *backend.Tunnel) (*backend.Tunnel, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current != nil && d.current != failedTunnel {
		return d.current, nil
	}
	d.close()
	tunnel, err := retryConnect(ctx, d.target, func(m machine, timeout time.Duration) (backend.Tunnel, error) {
		return m.openTunnel(ctx, d.port, timeout)
	})
	if err == nil {
		d.current = &tunnel
	}
	return d.current, err
}

func (d *portDialer) dial(ctx context.Context) (conn backend.Conn, err error) {
	var tunnel *backend.Tunnel
	for range 2 {
		if tunnel, err = d.getTunnel(ctx, tunnel); err != nil {
			break
		}
		dialCtx, cancel := context.WithTimeout(ctx, minAttemptTimeout)
		conn, err = (*tunnel).Dial(dialCtx)
		if cancel(); err == nil {
			break
		}
	}
	return conn, err
}

func (d *portDialer) close() {
	if d.current != nil {
		_ = (*d.current).Close()
		d.current = nil
	}
}

// forwardStdio returns when the machine has closed the connection.
func (t *target) forwardStdio(ctx context.Context, port uint16) error {
	dialer := &portDialer{target: t, port: port}
	defer dialer.close()
	conn, err := dialer.dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	go copyAndCloseWrite(conn, t.session.In)
	received := make(chan error, 1)
	go func(output io.Writer) {
		_, err := io.Copy(output, conn)
		received <- err
	}(t.session.Out)
	select {
	case err := <-received:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-t.released:
		return t.releaseErr
	}
}

// copyAndCloseWrite ignores a failed write, since the peer may have responded without reading everything.
func copyAndCloseWrite(destination backend.Conn, source io.Reader) {
	_, _ = io.Copy(destination, source)
	_ = destination.CloseWrite()
}

// forwardPorts prints the mappings once every port is ready, and returns when the lease or ctx ends.
func (t *target) forwardPorts(ctx context.Context, mappings []portMapping) error {
	listeners, dialers := make([]*net.TCPListener, len(mappings)), make([]*portDialer, len(mappings))
	for i, mapping := range mappings {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(mapping.LocalPort)})
		if err != nil {
			return fmt.Errorf("%w; select another local port, or a free one with :%d", err, mapping.RemotePort)
		}
		defer func() { _ = listener.Close() }()
		listeners[i], dialers[i] = listener, &portDialer{target: t, port: mapping.RemotePort}
		defer dialers[i].close()
		if _, err := dialers[i].getTunnel(ctx, nil); err != nil {
			return err
		}
		mappings[i].LocalPort = uint16(listener.Addr().(*net.TCPAddr).Port) //nolint:forcetypeassert // it is a TCP listener
	}
	if err := t.session.printReport(portForwardReport{LeaseID: t.id, Ports: mappings}); err != nil {
		return err
	}
	servers, ctx := errgroup.WithContext(ctx)
	for i, listener := range listeners {
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		servers.Go(func() error { return dialers[i].serve(ctx, listener, servers) })
	}
	servers.Go(func() error {
		select {
		case <-t.released:
			return t.releaseErr
		case <-ctx.Done():
			return nil
		}
	})
	return servers.Wait()
}

// serve reports a connection's failure and continues, unless the lease has ended or is in conflict.
func (d *portDialer) serve(ctx context.Context, listener *net.TCPListener, connections *errgroup.Group) error {
	for {
		local, err := listener.AcceptTCP()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the listener has been closed
		}
		if err != nil { // such as too many open files
			writeLine(d.target.session.progress, "Port %d: %v", d.port, err)
			_ = engine.SystemClock{}.Sleep(ctx, time.Second)
			continue
		}
		connections.Go(func() error {
			err := d.forward(ctx, local)
			if failure, ok := errors.AsType[*diagnostic.Error](err); ok && failure.Code == diagnostic.CodeConflict {
				return err
			}
			if err != nil && ctx.Err() == nil {
				writeLine(d.target.session.progress, "Port %d: %v", d.port, err)
			}
			return nil
		})
	}
}

func (d *portDialer) forward(ctx context.Context, local *net.TCPConn) error {
	defer func() { _ = local.Close() }()
	conn, err := d.dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = errors.Join(local.Close(), conn.Close()) })()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		copyAndCloseWrite(conn, local)
	}()
	if _, err := io.Copy(local, conn); err != nil {
		_ = local.SetLinger(0) // a reset, so that the client does not treat the response as complete
		return err
	}
	_ = local.CloseWrite()
	<-sent
	return nil
}
