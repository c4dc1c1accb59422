package daytonasim

import (
	"net/http"
	"net/url"
	"slices"
)

// A Request is one request that the simulator received.
type Request struct {
	Method string
	// Path is relative to the base URL, as in "/sandbox".
	Path   string
	Query  url.Values
	Header http.Header
	Body   string

	// Write is true for every method but GET and HEAD, regardless of the outcome.
	Write bool
	// JWTOnly is true on the routes that reject API keys.
	JWTOnly bool
	// Faulted is true if a Fault matched.
	Faulted bool
	// Status is the status sent. It is zero before the response, and for a dropped or blocked one.
	Status int
	// Sandbox is the ID of the sandbox that the request created or addressed, if any.
	Sandbox string
}

// Requests returns every request in order of arrival.
func (s *Sim) Requests() []Request { return s.filterRequests(func(*Request) bool { return true }) }

// ListWriteRequests returns the requests whose Write field is true.
func (s *Sim) ListWriteRequests() []Request {
	return s.filterRequests(func(r *Request) bool { return r.Write })
}

// ListCreateRequests returns the POST /sandbox requests, successful or not.
func (s *Sim) ListCreateRequests() []Request {
	return s.filterRequests(func(r *Request) bool { return r.Method == http.MethodPost && r.Path == "/sandbox" })
}

// ListDeleteRequests returns the DELETE requests, successful or not.
func (s *Sim) ListDeleteRequests() []Request {
	return s.filterRequests(func(r *Request) bool { return r.Method == http.MethodDelete })
}

// ListCreatedSandboxes returns every sandbox that ever existed, oldest first, including those from AddSandbox.
func (s *Sim) ListCreatedSandboxes() []Sandbox { return s.filterRows(func(*row) bool { return true }) }

// Rows returns the database's rows, failed and destroyed rows included.
func (s *Sim) Rows() []Sandbox { return s.filterRows(func(r *row) bool { return !r.purged }) }

// ListUndestroyedSandboxes returns the rows not yet destroyed, failed ones included.
func (s *Sim) ListUndestroyedSandboxes() []Sandbox {
	return s.filterRows(func(r *row) bool { return !r.purged && r.State != Destroyed })
}

// Sandbox returns the sandbox with an ID that the simulator issued.
func (s *Sim) Sandbox(id string) Sandbox {
	defer s.lock()()
	return s.mustFindRow(id).cloneSandbox()
}

// Violations returns each violation of the OpenAPI document so far.
func (s *Sim) Violations() []string {
	defer s.lock()()
	return slices.Clone(s.violations)
}

func (s *Sim) filterRequests(predicate func(*Request) bool) []Request {
	defer s.lock()()
	var matches []Request
	for _, r := range s.requests {
		if predicate(r) {
			matches = append(matches, *r)
		}
	}
	return matches
}

func (s *Sim) filterRows(predicate func(*row) bool) []Sandbox {
	defer s.lock()()
	var matches []Sandbox
	for _, r := range s.rows {
		if predicate(r) {
			matches = append(matches, r.cloneSandbox())
		}
	}
	return matches
}

func (r *row) cloneSandbox() Sandbox {
	sandbox := r.Sandbox
	sandbox.Labels, sandbox.Env = cloneMap(sandbox.Labels), cloneMap(sandbox.Env)
	return sandbox
}
