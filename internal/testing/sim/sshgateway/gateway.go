// Package sshgateway simulates the SSH gateway of either Daytona API.
package sshgateway

import (
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
)

// A Gateway accepts a token as the user name with no other credential, and relays each session to the
// sandbox's SSH server.
type Gateway struct {
	// RelayExitStatus resolves the race in which v0's gateway usually closes a session before it has
	// relayed the exit status.
	RelayExitStatus atomic.Bool
	// RelayStderr relays standard error, which v0's gateway does not.
	RelayStderr atomic.Bool
	Port        int

	listener net.Listener
	config   *ssh.ServerConfig
	admit    func(token string) (user string, admitted bool)
	login    func(user string) (*ssh.Client, error)
}

// Start listens on loopback. admit returns the user for a valid token, and login connects to the server
// that simulates every sandbox.
func Start(admit func(token string) (user string, admitted bool), login func(user string) (*ssh.Client, error)) (*Gateway, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	hostKey, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, err
	}
	g := &Gateway{admit: admit, login: login, config: &ssh.ServerConfig{NoClientAuth: true}}
	g.config.AddHostKey(hostKey)
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go g.serve(conn)
		}
	}()
	g.listener, g.Port = listener, int(netip.MustParseAddrPort(listener.Addr().String()).Port())
	return g, nil
}

// Close stops accepting connections.
func (g *Gateway) Close() { _ = g.listener.Close() }

// serve checks the token after the handshake, and disconnects if it is invalid.
func (g *Gateway) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	client, channels, requests, err := ssh.NewServerConn(conn, g.config)
	if err != nil {
		return
	}
	user, admitted := g.admit(client.User())
	if !admitted {
		return
	}
	sandbox, err := g.login(user)
	if err != nil {
		return
	}
	defer func() { _ = sandbox.Close() }()
	go ssh.DiscardRequests(requests)
	for channel := range channels {
		go g.relayChannel(channel, sandbox)
	}
}

func (g *Gateway) relayChannel(requested ssh.NewChannel, sandbox *ssh.Client) {
	sandboxChannel, sandboxRequests, err := sandbox.OpenChannel(requested.ChannelType(), requested.ExtraData())
	if err != nil {
		_ = requested.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	clientChannel, clientRequests, err := requested.Accept()
	if err != nil {
		return
	}
	defer func() { _ = clientChannel.Close() }()
	go func() {
		for request := range clientRequests {
			granted, _ := sandboxChannel.SendRequest(request.Type, request.WantReply, request.Payload)
			_ = request.Reply(granted, nil)
		}
	}()
	go func() {
		_, _ = io.Copy(sandboxChannel, clientChannel)
		_ = sandboxChannel.CloseWrite()
	}()
	var output sync.WaitGroup
	output.Go(func() { _, _ = io.Copy(clientChannel, sandboxChannel) })
	if g.RelayStderr.Load() {
		output.Go(func() { _, _ = io.Copy(clientChannel.Stderr(), sandboxChannel.Stderr()) })
	}
	for request := range sandboxRequests {
		if request.Type == "exit-status" && g.RelayExitStatus.Load() {
			_, _ = clientChannel.SendRequest(request.Type, false, request.Payload)
		}
		_ = request.Reply(false, nil)
	}
	output.Wait()
}
