// Package common contains the code that the backends for Daytona's v0 and v2 APIs share: the HTTP exchange, the
// SSH gateway, labels and allow lists.
package common

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// IdempotencyKey is the name of the header that deduplicates a request.
const IdempotencyKey = "Idempotency-Key"

// A Client sends requests with a bearer token.
type Client struct {
	Endpoint, Token string

	http      *http.Client
	userAgent string
}

// NewClient accepts an endpoint without a scheme. An endpoint without a path uses defaultPath.
func NewClient(endpoint, defaultPath, token, userAgent string) (Client, error) {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return Client{}, errors.New("the Daytona credential contains a space or a character that is invalid in a token: specify the bare API key or JWT")
	}
	if !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	u, err := backend.ParseEndpoint(endpoint)
	if err != nil {
		return Client{}, err
	}
	u.Path = cmp.Or(u.Path, defaultPath)
	return Client{Endpoint: u.String(), Token: token, http: backend.NewHTTPClient(nil), userAgent: userAgent}, nil
}

// A Request is one call of the API.
type Request struct {
	Method string
	// Path is escaped, and relative to the endpoint.
	Path   string
	Query  url.Values
	Header http.Header
	Body   []byte
	// Secrets are in the body or the sandbox, and so may be echoed in an error.
	Secrets lease.Secrets
}

// A Response has been read completely.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Send sends a request once. An HTTP error status is not returned as an error.
func (c Client) Send(ctx context.Context, r Request) (Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.Method, c.Endpoint+r.Path, bytes.NewReader(r.Body))
	if err != nil {
		return Response{}, err
	}
	req.URL.RawQuery = r.Query.Encode()
	maps.Copy(req.Header, r.Header)
	if req.Header.Get(IdempotencyKey) != "" {
		req.GetBody = nil // with it, the transport would resend the request after a lost connection
	}
	req.Header.Set("Authorization", "Bearer "+c.Token)
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", c.userAgent)
	if r.Body != nil {
		req.Header.Set("Content-Type", "application/json")
	}

	resp, err := c.http.Do(req)
	if err != nil {
		return Response{}, backend.ClassifyNoResponse(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return Response{}, backend.ClassifyNoResponse(err)
	}
	return Response{Status: resp.StatusCode, Header: resp.Header, Body: body}, nil
}

// Classify marks the error of a response by its status. fromDaytona means that Daytona sent it, and not a proxy.
func (r Response) Classify(err error, fromDaytona bool) error {
	switch {
	case r.Status >= http.StatusInternalServerError && r.Status != http.StatusNotImplemented || r.Status == http.StatusTooManyRequests:
		return &engine.TransientError{Err: err, RetryAfter: r.RetryAfter()}
	case r.Status == http.StatusUnauthorized || r.Status == http.StatusForbidden && fromDaytona:
		return engine.MarkDenied(err)
	}
	return err
}

// RetryAfter returns the longest requested delay. v0 appends the rate limit bucket to the header's name.
func (r Response) RetryAfter() time.Duration {
	var longest time.Duration
	for name := range r.Header {
		if seconds, err := strconv.ParseInt(r.Header.Get(name), 10, 32); err == nil && strings.HasPrefix(name, "Retry-After") {
			longest = max(longest, time.Duration(seconds)*time.Second)
		}
	}
	return longest
}

// Quote formats the server's text for an error: one short line, without the credential.
func (c Client) Quote(text string) string {
	return backend.Quote(lease.Secrets{"token": c.Token}.Redact(text))
}

// FormatError describes an error response. message is empty unless Daytona sent it.
func FormatError(status int, message, advice string) string {
	text := strings.TrimSpace(fmt.Sprintf("%d %s", status, http.StatusText(status)))
	if message == "" {
		return "received " + text + " from a server other than Daytona's API: check the endpoint and any proxy in front of it"
	}
	if text = "Daytona responded " + text + ": " + message; advice != "" {
		text += " (" + advice + ")"
	}
	return text
}

// NewCreateErrorResponse preserves the delay that the error response requested.
func NewCreateErrorResponse(err error, retryable, collided bool) *lease.CreateErrorResponse {
	response := &lease.CreateErrorResponse{Err: err, Retryable: retryable, Collided: collided}
	if transient, ok := errors.AsType[*engine.TransientError](err); ok {
		response.RetryAfter = transient.RetryAfter
	}
	return response
}

// CheckPermissions refuses an API key that lacks one of the required permissions.
func CheckPermissions(granted []string, required ...string) error {
	missing := slices.DeleteFunc(slices.Clone(required), func(name string) bool { return slices.Contains(granted, name) })
	if len(missing) == 0 {
		return nil
	}
	return engine.MarkDenied(fmt.Errorf("the Daytona API key lacks %s: use a key that may both create and delete sandboxes, "+
		"so that its leases can be released", strings.Join(missing, " and ")))
}
