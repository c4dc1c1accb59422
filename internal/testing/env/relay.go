package env

import (
	"io"
	"net"
)

// RelayConnections connects each client of listener to a connection from dial, until listener is closed.
func RelayConnections(listener net.Listener, dial func() (net.Conn, error)) {
	for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
		go func() {
			defer func() { _ = client.Close() }()
			if server, err := dial(); err == nil {
				SpliceConnection(client, server)
			}
		}()
	}
}

// SpliceConnection copies in both directions until the server's output ends, and then closes server.
func SpliceConnection(client io.ReadWriter, server net.Conn) {
	defer func() { _ = server.Close() }()
	go func() {
		_, _ = io.Copy(server, client)
		if halfCloser, ok := server.(interface{ CloseWrite() error }); ok {
			_ = halfCloser.CloseWrite()
		}
	}()
	_, _ = io.Copy(client, server)
}
