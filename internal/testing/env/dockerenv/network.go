package dockerenv

import (
	"context"
	"net"
)

// Listen opens a port on the engine's 127.0.0.1, from which it pulls images over plain HTTP.
// The listener stays open across Restart.
func (e *Engine) Listen() (listener net.Listener, err error) {
	err = e.runInNetworkNamespace(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
		return err
	})
	return listener, err
}

// Dial connects to IP:port in the engine's network: a published port, or a container's address.
func (e *Engine) Dial(ctx context.Context, address string) (conn net.Conn, err error) {
	err = e.runInNetworkNamespace(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
		return err
	})
	return conn, err
}
