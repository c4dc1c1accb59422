package docker

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// dialAfterLogin returns a connection only after the remote engine has responded to a ping on it. The ssh
// helper returns one before the login, so a create that was never sent would have an unknown outcome.
func dialAfterLogin(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		reusable, err := pingEngine(ctx, conn)
		if reusable {
			return conn, nil
		}
		_ = conn.Close()
		if err == nil {
			// A proxy in front of the engine accepts one request on each connection.
			return dial(ctx, network, address)
		}
		failure := fmt.Errorf("logging in with ssh: %s", backend.Quote(err.Error()))
		if isLoginDenied(err) {
			return nil, engine.MarkDenied(failure)
		}
		return nil, failure
	}
}

func pingEngine(ctx context.Context, conn net.Conn) (reusable bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://"+client.DummyHost+"/_ping", nil)
	if err != nil {
		return false, err
	}
	_ = request.Write(conn) // if ssh has exited, the read returns the cause
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return false, err
	}
	return !response.Close, response.Body.Close()
}
