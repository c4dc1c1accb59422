package proxmox

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/luthermonson/go-proxmox"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A requestError is a request or a task that failed. Its text contains no credential.
type requestError struct {
	operation string
	// status is the HTTP status of the error response, or 0 if there was none.
	status int
	// fromProxmox means that the response originated from Proxmox, not from a gateway.
	fromProxmox bool
	// forbidden means that the credential lacks a privilege.
	forbidden bool
	// parameterErrors are the messages of a 400 response, by parameter. They are for matching only.
	parameterErrors map[string]string
	// rawText is the server's text, for matching only. text is its sanitized form.
	rawText, text string
	advice        string
	cause         error
}

func (e *requestError) Error() string {
	text := e.text
	if e.status != 0 {
		text = fmt.Sprintf("%d %s", e.status, text)
	}
	if e.advice != "" {
		text += "; " + e.advice
	}
	return e.operation + ": " + text
}

func (e *requestError) Unwrap() error { return e.cause }

const gatewayAdvice = "this response is from a gateway in front of Proxmox: check the endpoint, and set " +
	"the headers that the gateway requires in proxmox.headers or CRABBOX_PROXMOX_HEADERS"

// classifyError converts the library's error. fromProxmox means that the response originated from Proxmox.
func (a *api) classifyError(r request, err error, fromProxmox bool) error {
	operation := r.operation
	response, responded := sdk.AsAPIError(err)
	if !responded {
		_, isSyntaxError := errors.AsType[*json.SyntaxError](err)
		if _, isTypeError := errors.AsType[*json.UnmarshalTypeError](err); isSyntaxError || isTypeError {
			return newBadResponseError(operation)
		}
		requestErr := &requestError{operation: operation, text: a.sanitizeText(err.Error()), cause: err}
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			requestErr.advice = "set proxmox.ca_certificate or CRABBOX_PROXMOX_CA_FILE to the cluster's pve-root-ca.pem"
		}
		return backend.ClassifyNoResponse(requestErr)
	}

	text := response.Message
	for _, name := range slices.Sorted(maps.Keys(response.Errors)) {
		text += " " + name + ": " + response.Errors[name]
	}
	requestErr := &requestError{operation: operation, status: response.StatusCode, fromProxmox: fromProxmox, parameterErrors: response.Errors, rawText: text, text: a.sanitizeText(text)}
	if fromProxmox && text == http.StatusText(requestErr.status) {
		requestErr.text += " (a proxy may have replaced Proxmox's message)"
	}
	requestErr.forbidden = denied.MatchString(text) || requestErr.status == http.StatusForbidden && fromProxmox
	missing := noSuchGuest.MatchString(text) || unknownNode.MatchString(text)
	mayResolve := retryableText.MatchString(text) || r.method == http.MethodGet && !missing
	switch {
	case requestErr.status == http.StatusUnauthorized:
		requestErr.advice = "check the credential of " + a.credential.name
		if !fromProxmox {
			requestErr.advice += ", and proxmox.headers if a gateway needs any"
		}
		return engine.MarkDenied(requestErr)
	case requestErr.forbidden:
		requestErr.advice = "check the privileges of " + a.credential.name
		return engine.MarkDenied(requestErr)
	case requestErr.status/100 == 3, requestErr.status == http.StatusForbidden:
		requestErr.advice = gatewayAdvice
	case requestErr.status == http.StatusInternalServerError && !mayResolve, requestErr.status == http.StatusNotImplemented:
	case requestErr.status >= http.StatusInternalServerError, requestErr.status == http.StatusTooManyRequests:
		return &engine.TransientError{Err: requestErr, RetryAfter: response.RetryAfter}
	}
	return requestErr
}

// markTransient marks err as transient, even if it is a denial: not every denial is caused by the credential.
func markTransient(err error) error {
	if deniedErr, ok := errors.AsType[*engine.DeniedError](err); ok {
		err = deniedErr.Err
	}
	return engine.MarkTransient(err)
}

func newBadResponseError(operation string) error {
	return &requestError{operation: operation, text: "the response is not in the format of the Proxmox VE API", advice: "check the endpoint, and any proxy in front of it"}
}

// sanitizeText sanitizes the server's text for a terminal and the ledger.
func (a *api) sanitizeText(text string) string {
	secrets := lease.Secrets{"credential": a.credential.secret}
	if s := a.current.Load(); s != nil {
		secrets["ticket"], secrets["csrf"] = s.ticket, s.csrf
	}
	for name := range a.headers {
		value := a.headers.Get(name)
		// A gateway may quote a token without the scheme before it.
		secrets[name], secrets[name+" token"] = value, value[strings.LastIndexByte(value, ' ')+1:]
	}
	return backend.Quote(secrets.Redact(text))
}

// getHTTPStatus returns the HTTP status that err reports, or 0.
func getHTTPStatus(err error) int {
	if requestErr, ok := errors.AsType[*requestError](err); ok {
		return requestErr.status
	}
	return 0
}

// errorMatches reports whether err is a requestError whose rawText matches pattern.
func errorMatches(err error, pattern *regexp.Regexp) bool {
	requestErr, ok := errors.AsType[*requestError](err)
	return ok && pattern.MatchString(requestErr.rawText)
}

// isNodeDown reports whether the entry node could not connect to the node that a request was for.
func isNodeDown(err error) bool { return getHTTPStatus(err) == sdk.StatusNodeConnectFailed }

var (
	errNodeOffline = errors.New("its node is offline")
	errNodeRemoved = errors.New("its node is not in the cluster")
)

// isNodeOffline reports whether the node is down, or reported offline.
func isNodeOffline(err error) bool { return isNodeDown(err) || errors.Is(err, errNodeOffline) }

// isNodeUnreachable reports whether the node that a request was for is down, or was removed from the cluster.
func isNodeUnreachable(err error) bool {
	return isNodeOffline(err) || errors.Is(err, errNodeRemoved) || errorMatches(err, unknownNode)
}

// isNodeOrGuestError reports whether err may be specific to the requested node or guest, so that
// another node may still respond.
func isNodeOrGuestError(err error) bool {
	return getHTTPStatus(err) == http.StatusForbidden || getHTTPStatus(err) >= http.StatusInternalServerError
}

// isForbidden reports whether the credential lacks a privilege for the request.
func isForbidden(err error) bool {
	requestErr, ok := errors.AsType[*requestError](err)
	return ok && requestErr.forbidden
}

// isHandlerError reports whether err is a 500 response of Proxmox itself, which it sends for nearly any cause.
func isHandlerError(err error) bool {
	requestErr, ok := errors.AsType[*requestError](err)
	return ok && requestErr.fromProxmox && requestErr.status == http.StatusInternalServerError
}

// getMessageTemplate returns the server's message without vmid, to compare it with that of a control request.
func getMessageTemplate(err error, vmid number) string {
	requestErr, ok := errors.AsType[*requestError](err)
	if !ok {
		return ""
	}
	return regexp.MustCompile(`\b`+vmid.String()+`\b`).ReplaceAllString(requestErr.rawText, "")
}
