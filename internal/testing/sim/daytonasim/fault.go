package daytonasim

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"
)

// Always is the Times of a fault that is active until it is removed.
const Always = -1

// A Fault changes the handling of the requests that it matches. This example drops
// the response to the next create:
//
//	sim.InjectFault(Fault{Method: "POST", Path: "/sandbox", Commit: true, Response: NewDroppedResponse()})
//
// Its functions run outside the simulator's lock, so they may call the Sim.
type Fault struct {
	// Method, Path and Query select requests; an empty one selects all. Path is a
	// path.Match pattern such as "/sandbox/*", and must be literal to select
	// "/sandbox/paginated". Query is a substring of the raw query.
	Method, Path, Query string
	// Skip is the number of selected requests to ignore first. The fault then fires
	// Times times: once by default, or Always.
	Skip, Times int

	// Response replaces the normal response. The request then has no effect, unless Commit or
	// Gate is set.
	Response *Response
	// Commit applies the request before sending Response.
	Commit bool
	// Gate delays the request's effect until the channel is closed, even if the
	// client has disconnected. A Response does not wait for it.
	Gate <-chan struct{}
	// Rewrite edits the JSON object of the real response.
	Rewrite func(body map[string]any)
	// Before runs when the request arrives. After runs once it has been applied,
	// before any pending response is sent.
	Before, After func(Request)
}

// An Injection is an active Fault.
type Injection struct {
	sim                  *Sim
	fault                Fault
	matchCount, hitCount int
}

// InjectFault adds a fault. If several would fire on a request, only the oldest fires.
func (s *Sim) InjectFault(f Fault) *Injection {
	if _, err := path.Match(f.Path, ""); err != nil {
		panic("invalid fault path " + f.Path + ": " + err.Error())
	}
	defer s.lock()()
	injection := &Injection{sim: s, fault: f}
	s.injections = append(s.injections, injection)
	return injection
}

// HitCount returns the number of times that the fault has fired.
func (injection *Injection) HitCount() int {
	defer injection.sim.lock()()
	return injection.hitCount
}

// Remove deactivates the fault.
func (injection *Injection) Remove() {
	defer injection.sim.lock()()
	injection.sim.injections = slices.DeleteFunc(injection.sim.injections, func(other *Injection) bool { return other == injection })
}

// ClearFaults removes every fault.
func (s *Sim) ClearFaults() {
	defer s.lock()()
	s.injections = nil
}

// selectFault returns the fault that fires on a request, or the zero Fault.
func (s *Sim) selectFault(c *call) Fault {
	var fired Fault
	for _, injection := range s.injections {
		if !injection.fault.isMatch(c) {
			continue
		}
		injection.matchCount++
		if !c.Faulted && injection.matchCount > injection.fault.Skip && injection.hitCount != cmp.Or(injection.fault.Times, 1) {
			injection.hitCount++
			c.Faulted, fired = true, injection.fault
		}
	}
	return fired
}

func (f *Fault) isMatch(c *call) bool {
	matched, _ := path.Match(f.Path, c.Path) // InjectFault has checked the pattern.
	matchesPath := f.Path == "" || f.Path == c.Path || matched && c.Path != paginatedPath
	return matchesPath && cmp.Or(f.Method, c.Method) == c.Method && strings.Contains(c.url.RawQuery, f.Query)
}

// handleRequest handles a request and applies its fault.
func (s *Sim) handleRequest(c *call, f *Fault) *Response {
	if f.Before != nil {
		f.Before(*c.Request)
	}
	switch {
	case f.Response == nil:
		return s.commitRequest(c, f)
	case f.Gate != nil:
		s.handlers.Go(func() { s.commitRequest(c, f) })
	case f.Commit:
		s.commitRequest(c, f)
	}
	return f.Response.encodeBody(c.url.RequestURI(), s.Now())
}

// commitRequest applies a request and returns its response.
func (s *Sim) commitRequest(c *call, f *Fault) *Response {
	if f.Gate != nil {
		select {
		case <-f.Gate:
		case <-s.closed:
			return NewDroppedResponse()
		}
	}
	response := s.applyRequest(c)
	unlock := s.lock()
	response.message = s.rewordError(response.message)
	unlock()
	response = response.encodeBody(c.url.RequestURI(), s.Now())
	if f.After != nil {
		unlock := s.lock()
		applied := *c.Request
		unlock()
		f.After(applied)
	}
	var body object
	if f.Rewrite != nil && json.Unmarshal(response.body, &body) == nil {
		f.Rewrite(body)
		return (&Response{status: response.status, object: body}).encodeBody("", s.Now())
	}
	return response
}
