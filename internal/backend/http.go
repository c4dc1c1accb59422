package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// IdleConnTimeout is below the 5 seconds after which some servers close an idle connection. A create
// that is written to a closing connection has an unknown outcome.
const IdleConnTimeout = 3 * time.Second

// NewHTTPClient returns a client that sends a write at most once. config may be nil.
func NewHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport: LogRequests(LimitResponses(&http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSClientConfig:     config,
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: 32,
			IdleConnTimeout:     IdleConnTimeout,
		})),
		Timeout:       time.Minute,
		CheckRedirect: RefuseRedirects,
	}
}

// RefuseRedirects is an [http.Client]'s CheckRedirect: following a 307 would resend a create.
func RefuseRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// A RoundTripperFunc is a function as an [http.RoundTripper].
type RoundTripperFunc func(*http.Request) (*http.Response, error)

// RoundTrip implements [http.RoundTripper].
func (f RoundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// LogRequests logs each request at debug, to the logger in its context. Without one, that is
// hclog's default logger, which discards debug lines. The query, headers, bodies and the text of an
// error can contain secrets, and are omitted.
func LogRequests(next http.RoundTripper) http.RoundTripper {
	return RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		start := time.Now()
		response, err := next.RoundTrip(r)
		status := "no response"
		if err == nil {
			status = strconv.Itoa(response.StatusCode)
		}
		hclog.FromContext(r.Context()).Debug("HTTP request", "method", r.Method, "path", r.URL.EscapedPath(),
			"status", status, "duration", time.Since(start).Round(time.Millisecond).String())
		return response, err
	})
}

// SendOnce runs a create request. If it fails before any connection was established, no byte of it has
// been sent, and the error becomes a [lease.CreateFailure]. send must use its context
// argument for that one request only.
func SendOnce(ctx context.Context, send func(context.Context) error) error {
	var connected atomic.Bool
	if window, ok := engine.GetSendWindow(ctx); ok {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer time.AfterFunc(window, func() {
			if !connected.Load() {
				cancel(fmt.Errorf("no connection within %s, a quarter of the settle time", window))
			}
		}).Stop()
	}
	err := send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	if err != nil && !connected.Load() {
		return &lease.CreateFailure{Err: err, Retryable: true}
	}
	return err
}

// statusClientClosedRequest is the status that nginx returns when it aborts a request that may still run.
const statusClientClosedRequest = 499

// IsFinalResponse reports whether a create that received this status has ended, with a [lease.CreateErrorResponse].
// fromBackend means that the response originates in the backend, and not in a gateway.
func IsFinalResponse(status int, fromBackend bool) bool {
	switch status {
	case http.StatusRequestTimeout, statusClientClosedRequest:
		return false
	case http.StatusInternalServerError:
		return fromBackend
	default:
		return status/100 == 4
	}
}

// ClassifyNoResponse classifies a request that received no complete response. Such a failure is retryable, unless the
// TLS settings do not match the server or the response exceeds a limit.
func ClassifyNoResponse(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	tooLarge, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case isTooLarge:
		return fmt.Errorf("the response exceeds the limit of %d MiB", tooLarge.Limit>>20)
	case untrusted, notTLS, errors.Is(err, http.ErrSchemeMismatch), errors.Is(err, errTooManyElements):
		return err
	}
	return engine.MarkUnreachable(err)
}

// Quote formats a backend's message for an error: one short line with nothing unprintable. Redact
// first: a secret that has been truncated no longer matches.
func Quote(text string) string {
	tokens := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return fmt.Sprintf("%.400s", strings.Join(tokens, " "))
}
