// Package probe waits until a machine satisfies a wait_for condition: a port responds, or a command succeeds.
package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

const (
	httpTimeout = 10 * time.Second
	// minOpenDuration is how long an idle connection must remain open. A port proxy, such as Docker's,
	// or a tunnel accepts immediately, and closes the connection when its upstream port is closed.
	minOpenDuration = 2 * time.Second

	maxPathLength = 2048
)

// CheckPort succeeds if the server sends a byte or the connection remains open. The caller must close conn.
func CheckPort(ctx context.Context, conn net.Conn) error {
	readErr := make(chan error, 1)
	go func() {
		_, err := conn.Read(make([]byte, 1))
		readErr <- err
	}()
	select {
	case err := <-readErr:
		if err != nil {
			return fmt.Errorf("the connection was closed: %w", err)
		}
		return nil
	case <-time.After(minOpenDuration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A Path is the path and query of a request.
type Path struct{ url url.URL }

// ParsePath parses a path such as "/healthz?deep=1", accepting surrounding space and a missing leading slash.
// Its errors do not quote the text, whose query may contain a token.
func ParsePath(text string) (Path, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxPathLength {
		return Path{}, fmt.Errorf("has %d bytes; the limit is %d", len(text), maxPathLength)
	}
	u, err := url.Parse(text)
	if err != nil || text == "" || u.Scheme != "" || u.Host != "" || u.User != nil || strings.Contains(u.RawQuery, " ") {
		return Path{}, errors.New(`must be a path such as "/healthz", with no scheme or host`)
	}
	return Path{*(&url.URL{Path: "/"}).ResolveReference(u)}, nil
}

// CheckHTTP succeeds if a GET of the path on conn returns a status from 200 to 399. It follows no redirect.
func CheckHTTP(ctx context.Context, conn net.Conn, path Path) error {
	ctx, cancel := context.WithTimeout(ctx, httpTimeout)
	defer cancel()
	target := path.url
	target.Scheme, target.Host = "http", conn.RemoteAddr().String()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	response, err := transport.RoundTrip((&http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{}}).WithContext(ctx))
	if err != nil {
		return fmt.Errorf("no HTTP response: %s", backend.Quote(err.Error()))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("the HTTP status was %d", response.StatusCode)
	}
	return nil
}
