package agentsandbox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var (
	errBadResponse = errors.New("the response is truncated, or is not from a Kubernetes API server")
	// bearerPattern matches an echoed token that only client-go has access to, such as an exec plugin's.
	bearerPattern = regexp.MustCompile(`(?i)\bbearer\s+[\w.~+/=-]{16,}`)
)

// A responseError is an HTTP error, from the API server or from a proxy in front of it.
type responseError struct {
	code int
	text string
}

func (e *responseError) Error() string { return e.text }

// getAPIStatus returns the Status that the API server sent. client-go synthesises one for any other
// response, so that a gateway's 404 and a missing CRD both satisfy its IsNotFound.
func getAPIStatus(err error) (metav1.Status, bool) {
	statusErr, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || apierrors.IsUnexpectedServerError(err) {
		return metav1.Status{}, false
	}
	return statusErr.ErrStatus, true
}

// getAPIReason returns "" unless err is a Status from the API server.
func getAPIReason(err error) metav1.StatusReason {
	status, _ := getAPIStatus(err)
	return status.Reason
}

func isAbsent(err error, r resource, name string) bool {
	status, _ := getAPIStatus(err)
	details := status.Details
	return status.Reason == metav1.StatusReasonNotFound && details != nil &&
		details.Group == r.Group && details.Kind == r.Resource && details.Name == name
}

func getRetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return time.Duration(seconds) * time.Second
}

// classifyError classifies and describes an error from client-go. secrets are those sent in the request.
func (c *client) classifyError(operation string, err error, secrets lease.Secrets) error {
	if denied, ok := errors.AsType[*engine.DeniedError](err); ok {
		return fmt.Errorf("%s at %s: %w", operation, c.host, denied)
	}
	statusErr, responded := errors.AsType[*apierrors.StatusError](err)
	if !responded {
		return backend.ClassifyNoResponse(fmt.Errorf("%s at %s: %w", operation, c.host, stripResponseBody(err)))
	}
	code := int(statusErr.ErrStatus.Code)
	message := fmt.Sprintf("HTTP %d, with no Kubernetes status", code)
	if status, fromAPIServer := getAPIStatus(err); fromAPIServer {
		message = c.quote(status.Message, secrets)
	}
	responseErr := &responseError{code: code, text: fmt.Sprintf("%s at %s: %s%s", operation, c.host, message, selectAdvice(code, err))}
	if code >= http.StatusInternalServerError && code != http.StatusNotImplemented || code == http.StatusTooManyRequests || apierrors.IsResourceExpired(err) {
		return &engine.TransientError{Err: responseErr, RetryAfter: getRetryAfter(err)}
	}
	if code == http.StatusUnauthorized || getAPIReason(err) == metav1.StatusReasonForbidden {
		return engine.MarkDenied(responseErr)
	}
	return responseErr
}

// confirmDenial follows a write to a claim, whose 403 may originate in a quota, a webhook or a terminating
// namespace. If an access review allows the verb, the error is no longer about the credential.
func (c *client) confirmDenial(ctx context.Context, namespace, verb string, err error) error {
	response, ok := errors.AsType[*responseError](err)
	if ok && response.code == http.StatusForbidden && c.checkPermissions(ctx, namespace, []permission{{verb, claims}}) == nil {
		return response
	}
	return err
}

// stripResponseBody omits decoding errors, which quote the response and so a claim's env.
func stripResponseBody(err error) error {
	if transport, ok := errors.AsType[*url.Error](err); ok {
		return transport.Err
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errBadResponse
}

func selectAdvice(code int, err error) string {
	switch {
	case code == http.StatusUnauthorized:
		return "; check the credentials, or sign in again"
	case getAPIReason(err) == metav1.StatusReasonForbidden:
		return "; check the namespace, its quota, and that the user has the Role from the Agent Sandbox guide"
	case getAPIReason(err) == metav1.StatusReasonAlreadyExists:
		return "; if that claim is not this lease's, use another lease_id"
	case code == http.StatusNotFound && getAPIReason(err) == "":
		return "; check that this is the intended cluster, and that it has the Agent Sandbox CRDs for " + extensions.String()
	case code >= http.StatusMultipleChoices && code < http.StatusBadRequest:
		return "; redirects are not followed, so specify the API server's own address"
	}
	return ""
}

// quote sanitizes the cluster's text for an error message. It redacts first, as truncation could split a secret.
func (c *client) quote(text string, secrets lease.Secrets) string {
	text = lease.Secrets{"token": c.token}.Redact(secrets.Redact(text))
	return backend.Quote(bearerPattern.ReplaceAllString(text, "(sensitive)"))
}
