package daytona

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/cenkalti/backoff/v5"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const maxForbiddenReads = 3

// get repeats a request after a 403, since Daytona also sends that when it fails to load the
// organization. A 403 that persists is permanent, regardless of its text.
func (c *connection) get(ctx context.Context, path string, query url.Values, response any) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := c.do(ctx, common.Request{Method: http.MethodGet, Path: path, Query: query}, response)
		if message, forbidden := getErrorMessage(err, http.StatusForbidden); !forbidden || message == accessDenied {
			return struct{}{}, backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(c.checkInterval/8)), backoff.WithMaxTries(maxForbiddenReads))
	return err
}

// do sends a request once, and decodes a 200 into response. Any other status is an [*apiError].
func (c *connection) do(ctx context.Context, r common.Request, response any) error {
	if c.isJWT {
		r.Header = http.Header{"X-Daytona-Organization-Id": {c.organization}}
	}
	resp, err := c.Send(ctx, r)
	switch {
	case err != nil:
		return err
	case resp.Status != http.StatusOK:
		return c.newResponseError(r, resp)
	case json.Unmarshal(resp.Body, response) != nil:
		// Neither the body nor the decoder's error is quoted: a sandbox includes its environment.
		return errors.New("the response is not the JSON that Daytona sends: check that the endpoint is the API's URL, which ends in /api")
	}
	return nil
}

// An apiError is a response other than 200.
type apiError struct {
	status int
	// message is empty unless the response is Daytona's own error about this exact request.
	message string
}

func (e *apiError) Error() string { return common.FormatError(e.status, e.message, e.selectAdvice()) }

func (c *connection) newResponseError(r common.Request, resp common.Response) error {
	var response struct {
		Path       string `json:"path"`
		StatusCode int    `json:"statusCode"`
		Message    string `json:"message"`
	}
	e := &apiError{status: resp.Status}
	if json.Unmarshal(resp.Body, &response) == nil && response.StatusCode == e.status {
		// A reverse proxy may serve the API under a prefix of its own.
		if path, _, _ := strings.Cut(response.Path, "?"); strings.HasSuffix(path, r.Path) {
			e.message = c.Quote(r.Secrets.Redact(response.Message))
		}
	}
	if e.message == invalidContext && r.Method != http.MethodGet { // a write follows a read that was accepted
		return &engine.TransientError{Err: engine.MarkDenied(e), RetryAfter: resp.RetryAfter()}
	}
	return resp.Classify(e, e.message != "")
}

// getErrorMessage returns Daytona's own error with the status, if err is one.
func getErrorMessage(err error, status int) (message string, ok bool) {
	e, ok := errors.AsType[*apiError](err)
	if !ok || e.status != status {
		return "", false
	}
	return e.message, e.message != ""
}

// isNotFound distinguishes Daytona's 404 for an object from its 404 for an unknown route, and from a proxy's.
func isNotFound(err error) bool {
	message, fromDaytona := getErrorMessage(err, http.StatusNotFound)
	return fromDaytona && !strings.HasPrefix(message, noRoute)
}
