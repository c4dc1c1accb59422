package pgenv

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// commitCompleteMessage is the CommandComplete message that the server sends once it has applied a COMMIT.
var commitCompleteMessage = []byte("C\x00\x00\x00\x0bCOMMIT\x00")

// A CommitProxy relays connections to a Server, and can disconnect instead of acknowledging a
// COMMIT. It reads the server's messages, so clients must use sslmode=disable.
type CommitProxy struct {
	upstream string
	listener net.Listener
	cancel   context.CancelFunc

	mu                                   sync.Mutex
	commitCount, dropIndex, droppedCount int
}

// NewCommitProxy runs a proxy until the test ends.
func (s *Server) NewCommitProxy(tb testing.TB) *CommitProxy {
	tb.Helper()
	p, err := s.StartCommitProxy()
	env.Check(tb, err)
	tb.Cleanup(p.Close)
	return p
}

// StartCommitProxy runs a proxy until Close.
func (s *Server) StartCommitProxy() (*CommitProxy, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &CommitProxy{upstream: s.Addr(), listener: listener, cancel: cancel}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.relay(ctx, client)
		}
	}()
	return p, nil
}

// Close stops listening and closes every connection.
func (p *CommitProxy) Close() {
	_ = p.listener.Close()
	p.cancel()
}

// URL converts the URL of one of the server's databases into one that connects through the proxy.
func (p *CommitProxy) URL(databaseURL string) string {
	return strings.Replace(databaseURL, p.upstream, p.listener.Addr().String(), 1)
}

// DropAck drops the acknowledgement of the nth COMMIT from now, counting from 1 over all
// connections. A statement outside a transaction block has no COMMIT and is not counted.
func (p *CommitProxy) DropAck(nth int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropIndex = p.commitCount + nth
}

// CountCommits returns the number of COMMITs that the server has applied, and of those that were not acknowledged.
func (p *CommitProxy) CountCommits() (commitCount, droppedCount int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.commitCount, p.droppedCount
}

func (p *CommitProxy) shouldDropAck() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.commitCount++; p.commitCount != p.dropIndex {
		return false
	}
	p.droppedCount++
	return true
}

func (p *CommitProxy) relay(ctx context.Context, client net.Conn) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.upstream)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		_, _ = io.Copy(server, client)
		disconnect()
	}()
	for responses := bufio.NewReader(server); ; {
		message, err := readMessage(responses)
		if err != nil || bytes.Equal(message, commitCompleteMessage) && p.shouldDropAck() {
			return
		}
		if _, err := client.Write(message); err != nil {
			return
		}
	}
}

// readMessage reads a type byte, a length that includes itself, and the rest.
func readMessage(r *bufio.Reader) ([]byte, error) {
	header, err := r.Peek(5)
	if err != nil {
		return nil, err
	}
	message := make([]byte, 1+binary.BigEndian.Uint32(header[1:]))
	_, err = io.ReadFull(r, message)
	return message, err
}
