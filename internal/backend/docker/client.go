package docker

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/docker/cli/cli/connhelper"
	"github.com/docker/go-connections/sockets"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// newClient creates a client that follows no redirect and records each response's status.
func newClient(target endpoint, o backend.Options) (*client.Client, error) {
	host, transport, err := newTransport(target)
	if err != nil {
		return nil, err
	}
	scheme := "http"
	if target.tls != nil {
		scheme = "https"
	}
	api, err := client.New(
		client.WithHost(host), // before the HTTP client, whose transport it cannot configure
		client.WithHTTPClient(&http.Client{
			Transport: recordResponses(backend.LogRequests(backend.LimitResponses(transport))), CheckRedirect: backend.RefuseRedirects,
		}),
		client.WithScheme(scheme),
		client.WithUserAgent(o.UserAgent),
		client.WithAPIVersion(o.Env.GetFirst("DOCKER_API_VERSION")),
	)
	if err != nil {
		return nil, fmt.Errorf("check the Docker host and DOCKER_API_VERSION: %w", err)
	}
	return api, nil
}

func newTransport(target endpoint) (host string, transport *http.Transport, err error) {
	transport = &http.Transport{
		TLSClientConfig:     target.tls,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 32,
	}
	address, err := client.ParseHostURL(target.host)
	if err == nil && address.Scheme != "ssh" {
		err = sockets.ConfigureTransport(transport, address.Scheme, address.Host)
		transport.IdleConnTimeout = backend.IdleConnTimeout // ConfigureTransport sets another timeout
		return target.host, transport, err
	}
	ssh, err := connhelper.GetConnectionHelper(target.host)
	if err != nil || ssh == nil {
		return "", nil, errors.New("the Docker host must be of the form ssh://user@host:port/socket, with no password or query")
	}
	// Each connection requires an SSH login, and the engine at the remote end never closes an idle one.
	transport.DialContext, transport.IdleConnTimeout = dialAfterLogin(ssh.Dialer), time.Minute
	return ssh.Host, transport, nil
}
