package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// callTimeout allows a busy engine time to start or remove a container.
const callTimeout = 2 * time.Minute

// A request describes one API call, for use in its error messages.
type request struct {
	operation string
	// secrets are removed from the response's message.
	secrets lease.Secrets
	// noTimeout disables callTimeout, leaving only the caller's deadline.
	noTimeout bool
}

// A responseInfo contains the data that the client's errors omit: the status, and which server sent it.
type responseInfo struct {
	status int
	// fromEngine distinguishes the engine's own response from a gateway's.
	fromEngine bool
	// isRead is set if the request method is GET.
	isRead bool
	// socketDenied is set if the user may not open the engine's socket.
	socketDenied bool
	// fromPodman is set if Podman responded instead of a Docker engine.
	fromPodman bool
}

type responseKey struct{}

// recordResponses populates the [responseInfo] that a request's context contains.
func recordResponses(next http.RoundTripper) http.RoundTripper {
	return backend.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if recorded, ok := r.Context().Value(responseKey{}).(*responseInfo); ok {
			*recorded = responseInfo{socketDenied: errors.Is(err, syscall.EACCES)}
			if err == nil {
				*recorded = responseInfo{
					status: response.StatusCode, fromEngine: response.Header.Get("Api-Version") != "",
					fromPodman: response.Header.Get("Libpod-Api-Version") != "", isRead: r.Method == http.MethodGet,
				}
			}
		}
		return response, err
	})
}

// A responseError is a response with an error status.
type responseError struct {
	responseInfo
	message string
}

func (e *responseError) Error() string {
	if e.fromEngine || isDeniedByPlugin(e.message) {
		return "engine error: " + e.message
	}
	return fmt.Sprintf("the response with status %d is not from a Docker engine: %s", e.status, e.message)
}

// getEngineError returns the status and message of the engine's own error response, or 0 for any other error.
func getEngineError(err error) (status int, message string) {
	if e, ok := errors.AsType[*responseError](err); ok && e.fromEngine {
		return e.status, e.message
	}
	return 0, ""
}

// hasStatus reports whether err is the engine's own response with one of the statuses.
func hasStatus(err error, statuses ...int) bool {
	status, _ := getEngineError(err)
	return slices.Contains(statuses, status)
}

// negotiateVersion selects an API version, once. By default the client pings once for each waiting
// request, and continues with its newest version if the response is lost.
func (c *connection) negotiateVersion(ctx context.Context) error {
	return c.checks.Do(ctx, "API version", func() error {
		return request{operation: "connecting to Docker at " + c.endpoint.host}.run(ctx, func(ctx context.Context) error {
			_, err := c.api.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
			if info, ok := ctx.Value(responseKey{}).(*responseInfo); ok {
				c.podman.Store(info.fromPodman)
			}
			return err
		})
	})
}

// call sends one request and classifies its failure.
func (c *connection) call(ctx context.Context, r request, send func(context.Context) error) error {
	if err := c.negotiateVersion(ctx); err != nil {
		return err
	}
	return r.run(ctx, send)
}

func (r request) run(ctx context.Context, send func(context.Context) error) error {
	if !r.noTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	var info responseInfo
	err := send(context.WithValue(ctx, responseKey{}, &info))
	switch _, denied := errors.AsType[*engine.DeniedError](err); {
	case info.status >= http.StatusMultipleChoices && info.status != http.StatusNotModified:
		return r.classifyResponse(info, err)
	case err == nil:
		return nil
	case denied: // repeating a failed login can cause the server to block the client's address
		return fmt.Errorf("%s: %w", r.operation, err)
	case info.socketDenied:
		return engine.MarkDenied(fmt.Errorf("%s: %w", r.operation, err))
	case info.status != 0 && !info.fromEngine, isMalformed(err), errdefs.IsInvalidArgument(err): // the last is an unsupported API version
		return fmt.Errorf("%s: %w", r.operation, err)
	}
	return backend.ClassifyNoResponse(fmt.Errorf("%s: %w", r.operation, err))
}

// isMalformed reports whether a complete response was not the JSON that the API defines.
func isMalformed(err error) bool {
	_, invalidSyntax := errors.AsType[*json.SyntaxError](err)
	_, invalidType := errors.AsType[*json.UnmarshalTypeError](err)
	return invalidSyntax || invalidType
}

func (r request) classifyResponse(info responseInfo, cause error) error {
	message := "redirects are not followed" // the client treats one as a success
	if info.status >= http.StatusBadRequest && cause != nil {
		message = r.quoteRedacted(strings.TrimPrefix(cause.Error(), "Error response from daemon: "))
	}
	err := fmt.Errorf("%s: %w", r.operation, &responseError{responseInfo: info, message: message})
	// The engine's own status 500 for a write, such as for a port conflict, is not retryable.
	final := info.status == http.StatusInternalServerError && info.fromEngine && !info.isRead
	final = final || info.status == http.StatusNotImplemented
	if info.status == http.StatusTooManyRequests || info.status >= http.StatusInternalServerError && !final {
		return engine.MarkTransient(err)
	}
	// The engine also returns 403 for operations that no credential would allow.
	denied := info.status == http.StatusUnauthorized || info.status == http.StatusForbidden
	if denied && (!info.fromEngine || isDeniedByPlugin(message)) {
		return engine.MarkDenied(err)
	}
	return err
}

// quoteRedacted redacts before it truncates, because a truncated secret no longer matches.
func (r request) quoteRedacted(text string) string { return backend.Quote(r.secrets.Redact(text)) }
