package daytonasim

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	basePath       = "/api"
	currentKeyPath = "/api-keys/current"
	paginatedPath  = "/sandbox/paginated"
	auditPath      = "/audit/organizations/"
	maxBodyBytes   = 10 << 20
	// maxJSONBodyBytes is the largest body that the server parses. It treats a larger body as an unknown route.
	maxJSONBodyBytes = 100 << 10
)

// A call is a request that the server is handling.
type call struct {
	*Request
	url               *url.URL
	params            map[string]string
	organization      string
	key               *Key     // nil under a JWT
	memberOf          []string // nil under an API key
	awaitedRow        *row     // the sandbox whose start the response waits for
	respondsAfterWait bool     // the response describes that sandbox after the wait, not before
}

var routes = []struct {
	method, template string
	permission       Permission
	handle           func(*Sim, *call) *Response
}{
	{http.MethodGet, currentKeyPath, "", (*Sim).getCurrentKey},
	{http.MethodGet, "/organizations/{organizationId}", "", (*Sim).getOrganization},
	{http.MethodGet, auditPath + "{organizationId}", "", (*Sim).listAuditLogs},
	{http.MethodGet, "/snapshots/{id}", "", (*Sim).getSnapshot},
	{http.MethodPost, "/sandbox", WriteSandboxes, (*Sim).createSandbox},
	{http.MethodGet, "/sandbox", "", (*Sim).listIndex},
	{http.MethodGet, paginatedPath, "", (*Sim).listDatabase},
	{http.MethodGet, "/sandbox/{ref}", "", (*Sim).getSandbox},
	{http.MethodDelete, "/sandbox/{ref}", DeleteSandboxes, withSandbox((*Sim).deleteSandbox)},
	{http.MethodPost, "/sandbox/{ref}/start", WriteSandboxes, withSandbox((*Sim).startSandbox)},
	{http.MethodPost, "/sandbox/{ref}/stop", WriteSandboxes, withSandbox((*Sim).stopSandbox)},
	{http.MethodPut, "/sandbox/{ref}/labels", WriteSandboxes, withSandbox((*Sim).replaceLabels)},
	{http.MethodPost, "/sandbox/{ref}/ttl/{minutes}", WriteSandboxes, withSandbox((*Sim).restartTTL)},
	{http.MethodPost, "/sandbox/{ref}/ssh-access", WriteSandboxes, withSandbox((*Sim).createSSHAccess)},
	{http.MethodDelete, "/sandbox/{ref}/ssh-access", WriteSandboxes, withSandbox((*Sim).revokeSSHAccess)},
}

func (s *Sim) serveRequest(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		return
	}
	path := strings.TrimPrefix(r.URL.Path, basePath)
	c := &call{url: r.URL, Request: &Request{
		Method: r.Method, Path: path, Query: r.URL.Query(), Header: r.Header.Clone(), Body: string(body),
		Write: r.Method != http.MethodGet && r.Method != http.MethodHead, JWTOnly: isJWTOnly(path),
	}}
	fault, isOpen := s.registerRequest(c)
	if !isOpen {
		return
	}
	defer s.handlers.Done()

	checkResponse := s.checkRequest(r, c)
	response := s.handleRequest(c, &fault)
	if fault.Response == nil && fault.Rewrite == nil {
		checkResponse(response)
	}
	unlock := s.lock()
	c.Status = response.status
	unlock()
	response.send(w, r)
}

// registerRequest records a request and selects its fault, unless the simulator is closing.
func (s *Sim) registerRequest(c *call) (fault Fault, isOpen bool) {
	defer s.lock()()
	select {
	case <-s.closed:
		return Fault{}, false
	default:
	}
	s.handlers.Add(1)
	s.requests = append(s.requests, c.Request)
	return s.selectFault(c), true
}

func (response *Response) send(w http.ResponseWriter, r *http.Request) {
	maps.Copy(w.Header(), response.header)
	switch response.connection {
	case intact:
		w.WriteHeader(response.status)
		_, _ = w.Write(response.body)
		return
	case truncated:
		w.Header().Set("Content-Length", strconv.Itoa(2*len(response.body)))
		_, _ = w.Write(response.body)
		_ = http.NewResponseController(w).Flush()
	case blocked:
		<-r.Context().Done()
	case dropped:
	}
	panic(http.ErrAbortHandler)
}

// applyRequest handles a request without faults.
func (s *Sim) applyRequest(c *call) *Response {
	if !c.isAPIPath() {
		return NewRawResponse(http.StatusOK, "text/html; charset=utf-8", "<!doctype html><title>Daytona</title>")
	}
	response := s.dispatchRequest(c)
	if c.awaitedRow != nil {
		return s.awaitStart(c, response)
	}
	return response
}

func (s *Sim) dispatchRequest(c *call) *Response {
	defer s.lock()()
	if len(c.Body) > maxJSONBodyBytes {
		return c.newNoRouteError()
	}
	if s.opts.Maintenance {
		return NewErrorResponse(http.StatusServiceUnavailable, "Service is currently under maintenance. Please try again later.")
	}
	for _, route := range routes {
		params, matched := c.matchPath(route.template)
		if !matched || route.method != c.Method {
			continue
		}
		c.params = params
		if errorResponse := s.authorizeRequest(c, route.permission); errorResponse != nil {
			return errorResponse
		}
		return route.handle(s, c)
	}
	if c.JWTOnly {
		if errorResponse := s.authorizeRequest(c, ""); errorResponse != nil {
			return errorResponse
		}
	}
	return c.newNoRouteError()
}

func (c *call) isAPIPath() bool { return strings.HasPrefix(c.url.Path, basePath+"/") }

func (c *call) newNoRouteError() *Response {
	return errorf(http.StatusNotFound, "Cannot %s %s", c.Method, c.url.RequestURI())
}

// matchPath matches the path against a template such as "/sandbox/{ref}".
func (c *call) matchPath(template string) (params map[string]string, matched bool) {
	expected, actual := strings.Split(basePath+template, "/"), strings.Split(c.url.EscapedPath(), "/")
	if len(expected) != len(actual) {
		return nil, false
	}
	params = map[string]string{}
	for i, segment := range expected {
		value, err := url.PathUnescape(actual[i])
		if name := strings.Trim(segment, "{}"); name != segment && value != "" {
			params[name] = value
		} else if err != nil || segment != value {
			return nil, false
		}
	}
	return params, true
}
