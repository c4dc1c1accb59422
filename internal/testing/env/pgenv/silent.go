package pgenv

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// An UnresponsiveProxy accepts connections and never responds, until Resume.
type UnresponsiveProxy struct {
	relay   *CommitProxy
	resumed atomic.Bool
}

// NewUnresponsiveProxy runs a proxy until the test ends.
func (s *Server) NewUnresponsiveProxy(tb testing.TB) *UnresponsiveProxy {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	env.Check(tb, err)
	tb.Cleanup(func() { _ = listener.Close() })
	p := &UnresponsiveProxy{relay: &CommitProxy{upstream: s.Addr(), listener: listener}}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if p.resumed.Load() {
				go p.relay.relay(tb.Context(), client)
				continue
			}
			go func() {
				_, _ = io.Copy(io.Discard, client)
				_ = client.Close()
			}()
		}
	}()
	return p
}

// URL converts the URL of one of the server's databases into one that connects through the proxy.
func (p *UnresponsiveProxy) URL(databaseURL string) string { return p.relay.URL(databaseURL) }

// Resume forwards later connections to the server.
func (p *UnresponsiveProxy) Resume() { p.resumed.Store(true) }
