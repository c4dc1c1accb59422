package daytonav2

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
)

// The sources of an error. A router in front of the API has the same codes, and its 404 is not about a sandbox.
const (
	sourceAPI    = "DAYTONA_API"
	sourceRouter = "DAYTONA_ROUTER"
)

const (
	codeKeyReused     = "IDEMPOTENCY_KEY_REUSED"
	codeQuotaExceeded = "LIMIT_EXCEEDED"
)

func (c *connection) get(ctx context.Context, path string, query url.Values, response any) error {
	_, err := c.do(ctx, common.Request{Method: http.MethodGet, Path: path, Query: query}, nil, response)
	return err
}

// do sends a request once, with body as JSON unless it is nil, and decodes a 2xx into response. Any other
// status is an [*apiError].
func (c *connection) do(ctx context.Context, r common.Request, body, response any) (_ http.Header, err error) {
	if body != nil {
		if r.Body, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	resp, err := c.Send(ctx, r)
	switch {
	case err != nil:
		return nil, err
	case resp.Status/100 != 2:
		return nil, c.newResponseError(r, resp)
	case json.Unmarshal(resp.Body, response) != nil:
		// Neither the body nor the decoder's error is quoted: a response can contain an access token.
		return nil, errors.New("the response is not the JSON that Daytona's v2 API sends: check the endpoint")
	}
	return resp.Header, nil
}

// An apiError is an error response. Only status is set if the response is not from Daytona.
type apiError struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
	Source  string `json:"source"`
}

func (e *apiError) Error() string {
	var advice string
	switch {
	case e.status == http.StatusUnauthorized:
		advice = "the API key is invalid, revoked or expired, or is not a project key of the v2 API"
	case e.Code == "FORBIDDEN":
		advice = "the API key needs " + strings.Join(sandboxPermissions, ", ") + ", read:limits and read:images"
	case e.Code == codeKeyReused:
		advice = "an earlier create used this lease ID: import its sandbox, or use another lease_id"
	}
	return common.FormatError(e.status, e.Message, advice)
}

func (c *connection) newResponseError(r common.Request, resp common.Response) error {
	e := &apiError{status: resp.Status}
	if json.Unmarshal(resp.Body, e) != nil || e.Code == "" || e.Source != sourceAPI && e.Source != sourceRouter {
		return resp.Classify(&apiError{status: resp.Status}, false)
	}
	e.Message = c.Quote(r.Secrets.Redact(e.Code + ": " + e.Message))
	if e.Code == codeQuotaExceeded { // a 429 that waiting does not resolve
		return e
	}
	return resp.Classify(e, true)
}

// hasStatus reports whether err is the API's own response with the status.
func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && e.status == status && e.Source == sourceAPI
}
