package daytonasim

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"strconv"
	"time"
)

const accountCreatedAt = "2026-01-01T00:00:00.000Z"

type object = map[string]any

// A Response is the HTTP response or connection fault for a request.
type Response struct {
	status     int
	header     http.Header
	body       []byte
	object     object // encoded when sent, unless nil
	message    string // if set, the body is a Daytona JSON error with this message
	connection connectionFault
}

type connectionFault int

const (
	intact connectionFault = iota
	dropped
	blocked
	truncated
)

// NewDroppedResponse closes the connection without a response.
func NewDroppedResponse() *Response { return &Response{connection: dropped} }

// NewBlockedResponse never responds.
func NewBlockedResponse() *Response { return &Response{connection: blocked} }

// NewTruncatedResponse closes the connection partway through the body of a 200.
func NewTruncatedResponse() *Response {
	r := NewRawResponse(http.StatusOK, "application/json", `{"id":"`)
	r.connection = truncated
	return r
}

// NewErrorResponse returns an error response in Daytona's JSON format.
func NewErrorResponse(status int, message string) *Response {
	return &Response{status: status, message: message}
}

// NewRawResponse returns an arbitrary response, such as a gateway's HTML page.
func NewRawResponse(status int, contentType, body string) *Response {
	return (&Response{status: status, body: []byte(body)}).WithHeader("Content-Type", contentType)
}

// NewRateLimitResponse returns a 429 for a rate limit bucket, such as "sandbox-create". Only the bucket
// "failed-auth" sends a plain Retry-After.
func NewRateLimitResponse(bucket string, seconds int) *Response {
	name := "Retry-After-" + bucket
	if bucket == "failed-auth" {
		name = "Retry-After"
	}
	return NewErrorResponse(http.StatusTooManyRequests, "ThrottlerException: Too Many Requests").WithHeader(name, strconv.Itoa(seconds))
}

// WithHeader returns the response with an additional header.
func (r *Response) WithHeader(name, value string) *Response {
	result := *r
	result.header = http.Header{}
	maps.Copy(result.header, r.header)
	result.header.Set(name, value)
	return &result
}

func errorf(status int, format string, args ...any) *Response {
	return NewErrorResponse(status, fmt.Sprintf(format, args...))
}

func newBadRequest(format string, args ...any) *Response {
	return errorf(http.StatusBadRequest, format, args...)
}

func newSuccess(body object) *Response { return &Response{status: http.StatusOK, object: body} }

// encodeBody returns the response to a request for uri with its body in bytes.
func (r *Response) encodeBody(uri string, now time.Time) *Response {
	body := r.object
	if r.message != "" {
		body = object{
			"path": uri, "timestamp": formatTimestamp(now), "statusCode": r.status,
			"error": http.StatusText(r.status), "message": r.message,
		}
	}
	if body == nil {
		return r
	}
	data, err := json.Marshal(body)
	if err != nil {
		return NewRawResponse(http.StatusInternalServerError, "text/plain", err.Error())
	}
	result := r.WithHeader("Content-Type", "application/json; charset=utf-8")
	result.body = data
	return result
}

// rewordError applies [Options.UnknownErrors]. Equal messages remain equal, and distinct ones distinct.
func (s *Sim) rewordError(text string) string {
	if !s.opts.UnknownErrors || text == "" {
		return text
	}
	return fmt.Sprintf("E%08X", crc32.ChecksumIEEE([]byte(text)))
}

func formatTimestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func emptyToNil(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// formatSandbox renders a sandbox for every route except the search index.
func (s *Sim) formatSandbox(sandbox *Sandbox) object {
	fields := s.formatIndexItem(sandbox)
	fields["state"], fields["env"], fields["networkBlockAll"] = sandbox.ReportedState(), sandbox.Env, sandbox.NetworkBlockAll
	fields["networkAllowList"], fields["domainAllowList"] = emptyToNil(sandbox.NetworkAllowList), emptyToNil(sandbox.DomainAllowList)
	return fields
}

// formatIndexItem renders a sandbox as the search index does.
func (s *Sim) formatIndexItem(sandbox *Sandbox) object {
	fields := object{
		"id": sandbox.ID, "organizationId": sandbox.Organization, "name": sandbox.Name, "snapshot": emptyToNil(sandbox.Snapshot),
		"user": sandbox.User, "target": sandbox.Target, "labels": sandbox.Labels, "public": sandbox.Public, "sandboxClass": "container",
		"cpu": sandbox.Resources.CPU, "memory": sandbox.Resources.Memory, "disk": sandbox.Resources.Disk, "gpu": sandbox.Resources.GPU,
		"state": sandbox.indexState(), "desiredState": sandbox.Desired, "errorReason": emptyToNil(s.rewordError(sandbox.ErrorReason)), "recoverable": false,
		"autoStopInterval": sandbox.AutoStop, "autoArchiveInterval": sandbox.AutoArchive, "autoDeleteInterval": sandbox.AutoDelete,
		"createdAt": formatTimestamp(sandbox.CreatedAt), "updatedAt": formatTimestamp(sandbox.UpdatedAt), "lastActivityAt": formatTimestamp(sandbox.UpdatedAt),
		"runnerId": nil, "toolboxProxyUrl": "https://proxy.daytona.invalid/toolbox",
	}
	if s.opts.Profile == Legacy {
		return fields
	}
	fields["networkBlockAll"] = sandbox.NetworkBlockAll
	for name, list := range map[string]string{"networkAllowList": sandbox.NetworkAllowList, "domainAllowList": sandbox.DomainAllowList} {
		if list != "" {
			fields[name] = list
		}
	}
	for name, value := range map[string]time.Time{"autoDestroyAt": sandbox.AutoDestroyAt, "spotEvictedAt": sandbox.SpotEvictedAt} {
		if !value.IsZero() {
			fields[name] = formatTimestamp(value)
		}
	}
	return fields
}
