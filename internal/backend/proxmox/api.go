package proxmox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	sdk "github.com/luthermonson/go-proxmox"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// ticketLifetime is half of the lifetime that Proxmox grants.
const ticketLifetime = time.Hour

// loginRetryDelay prevents each lease of a run from waiting for the three-second delay of a 401.
const loginRetryDelay = time.Minute

// An api sends one request per call. It does not use the library's own login and retries,
// because both resend writes.
type api struct {
	access
	options []sdk.Option

	loginMutex sync.Mutex
	current    atomic.Pointer[session]
	// loginErr is the last login error; the login is not retried before retryLoginAt. loginMutex guards both.
	loginErr     error
	retryLoginAt time.Time

	// rejectedTags contains each [searchTags] that the datacenter's tag policy has rejected.
	rejectedTags sync.Map
	// agentLocks has one lock for each node. See [queryAgent].
	agentLocks mutexes[string]
}

// A session is a client that is ready to authenticate.
type session struct {
	*sdk.Client
	auth         sdk.Option
	ticket, csrf string
	// renewAt is zero for a token.
	renewAt time.Time
}

// params are the parameters of a write request. Proxmox accepts numbers and 0 or 1 as text.
type params map[string]string

// A request is one call of the API.
type request struct {
	// operation prefixes an error message: "reading VM 100 on pve1".
	operation    string
	method, path string
	params       params
	// file is set for an upload.
	file *formFile
}

type formFile struct {
	name string
	data []byte
}

func newAPI(access access, userAgent string) *api {
	a := &api{access: access, options: []sdk.Option{sdk.WithHTTPClient(newHTTPClient(access)), sdk.WithUserAgent(userAgent)}}
	if c := access.credential; c.token {
		auth := sdk.WithAPIToken(c.name, c.secret)
		a.current.Store(&session{Client: a.newClient(auth), auth: auth})
	}
	return a
}

func (a *api) newClient(auth ...sdk.Option) *sdk.Client {
	return sdk.NewClient(a.baseURL, slices.Concat(a.options, auth)...)
}

// getSession logs in if there is no valid session.
func (a *api) getSession(ctx context.Context) (*session, error) {
	a.loginMutex.Lock()
	defer a.loginMutex.Unlock()
	if s := a.current.Load(); s != nil && (s.renewAt.IsZero() || time.Now().Before(s.renewAt)) {
		return s, nil
	}
	if time.Now().Before(a.retryLoginAt) {
		return nil, a.loginErr
	}
	login := request{
		operation: "logging in as " + a.credential.name, method: http.MethodPost, path: "/access/ticket",
		params: params{"username": a.credential.name, "password": a.credential.secret},
	}
	data, err := a.sendRequest(ctx, &session{Client: a.newClient()}, login)
	if getHTTPStatus(err) == http.StatusUnauthorized {
		a.loginErr, a.retryLoginAt = err, time.Now().Add(loginRetryDelay)
	}
	if err != nil {
		return nil, err
	}
	var ticketResponse struct {
		Ticket              string `json:"ticket"`
		CSRFPreventionToken string
		NeedTFA             number
	}
	switch err := json.Unmarshal(data, &ticketResponse); {
	case ticketResponse.NeedTFA != 0:
		return nil, engine.MarkDenied(fmt.Errorf("%s: the user needs a second factor; use an API token", login.operation))
	case err != nil || ticketResponse.Ticket == "":
		return nil, newBadResponseError(login.operation)
	}
	auth := sdk.WithSession(ticketResponse.Ticket, ticketResponse.CSRFPreventionToken)
	s := &session{
		Client: a.newClient(auth), auth: auth,
		ticket: ticketResponse.Ticket, csrf: ticketResponse.CSRFPreventionToken, renewAt: time.Now().Add(ticketLifetime),
	}
	a.current.Store(s)
	return s, nil
}

// sendRequest returns the response's data, which is empty for null, or a classified error.
func (a *api) sendRequest(ctx context.Context, s *session, r request) (data json.RawMessage, err error) {
	var fromProxmox bool
	ctx = trackErrorOrigin(ctx, &fromProxmox)
	switch {
	case r.file != nil:
		// The library's upload accepts no context.
		withContext := sdk.WithRequestInterceptor(func(upload *http.Request) error { *upload = *upload.WithContext(ctx); return nil })
		err = a.newClient(s.auth, withContext).UploadReader(r.path, r.params, r.file.name, bytes.NewReader(r.file.data), int64(len(r.file.data)), &data)
	case r.method == http.MethodPost:
		err = s.Post(ctx, r.path, r.params, &data)
	case r.method == http.MethodPut:
		err = s.Put(ctx, r.path, r.params, &data)
	case r.method == http.MethodDelete:
		err = s.Delete(ctx, r.path, &data)
	default:
		err = s.Get(ctx, r.path, &data)
	}
	if err == nil {
		return data, nil
	}
	err = a.classifyError(r, err, fromProxmox)
	if getHTTPStatus(err) == http.StatusUnauthorized && s.ticket != "" {
		a.current.CompareAndSwap(s, nil) // the ticket has expired, and the next attempt logs in
		return nil, markTransient(err)
	}
	return nil, err
}

func (a *api) sendAuthenticatedRequest(ctx context.Context, r request) (json.RawMessage, error) {
	s, err := a.getSession(ctx)
	if err != nil {
		return nil, err
	}
	return a.sendRequest(ctx, s, r)
}

// getJSON reads data of type T. Null is an error, so that it is not treated as an empty list.
func getJSON[T any](ctx context.Context, a *api, operation, path string) (value T, err error) {
	data, err := a.sendAuthenticatedRequest(ctx, request{operation: operation, method: http.MethodGet, path: path})
	if err == nil && (string(data) == "null" || json.Unmarshal(data, &value) != nil) {
		err = newBadResponseError(operation)
	}
	return value, err
}

// A number is an integer that Proxmox sends unquoted or quoted, depending on its release.
type number int64

func (n *number) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var digits json.Number
	err := json.Unmarshal(data, &digits)
	value, parseErr := digits.Int64()
	*n = number(value)
	return errors.Join(err, parseErr)
}

func (n number) String() string { return strconv.FormatInt(int64(n), 10) }

func formatBool(enabled bool) string {
	if enabled {
		return "1"
	}
	return "0"
}
