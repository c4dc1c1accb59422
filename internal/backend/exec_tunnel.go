package backend

import (
	"context"
	"errors"
	"net"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A TunnelOpener connects to the TCP ports of a machine.
type TunnelOpener interface {
	// OpenTunnel does not connect to the port, so nothing need listen on it yet. ctx bounds only the
	// call. The error is an [engine.BusyError] or [engine.TransientError] if the machine may be reachable later.
	OpenTunnel(ctx context.Context, login Login, port uint16) (Tunnel, error)
}

// ErrTunnelDenied is wrapped if the credential may not forward ports.
var ErrTunnelDenied = errors.New("port forwarding is not permitted")

// A PortChecker is a [Connection] on which a machine's spec can make a port unreachable.
type PortChecker interface {
	// CheckPort sends no request, and fails only if no tunnel could ever reach the port.
	CheckPort(spec lease.Spec, port uint16) error
}

// A Tunnel opens connections to one port of one machine. It is safe for concurrent use.
type Tunnel interface {
	// Dial may succeed although nothing listens. The first read then fails, or returns io.EOF. After
	// an error the tunnel may be stale, and a new one may work.
	Dial(ctx context.Context) (Conn, error)
	// Close may close the tunnel's connections.
	Close() error
}

// A Conn is a connection that supports a TCP half-close. It need not support deadlines.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// A DirectTunnel is a host:port that this process can connect to.
type DirectTunnel string

// Dial implements [Tunnel].
func (address DirectTunnel) Dial(ctx context.Context) (Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", string(address))
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil //nolint:forcetypeassert // the network is tcp
}

// Close implements [Tunnel].
func (DirectTunnel) Close() error { return nil }
