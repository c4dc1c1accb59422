package proxmoxsim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Request is the record of one request that arrived, even if a fault dropped it.
type Request struct {
	Method string
	Path   string            // below /api2/json
	Route  string            // such as "POST /nodes/{node}/qemu/{vmid}/clone"; empty if there is none
	Params map[string]string // from the query and the body; a JSON boolean reads 0 or 1
	User   string            // the user or token, once authenticated
	Write  bool              // any request except a GET or a login
	VMID   int               // the VMID in the request; for a clone, newid

	Delivered     bool   // the cluster has received it, and may have rejected it
	Reached       int    // the Incarnation that a write created or reached, even if it failed; 0 if none
	UPID          string // the task that it started
	Status        int    // as sent to the client; 0 if no response was sent
	Reason        string
	ResponseBytes int

	foreign bool
}

func (r Request) String() string {
	return fmt.Sprintf("%s %s: %d %s", r.Method, r.Path, r.Status, r.Reason)
}

func (r Request) copy() Request {
	r.Params = maps.Clone(r.Params)
	return r
}

// Counts are running totals. Requests count on arrival, regardless of their outcome.
type Counts struct {
	Requests         int `json:"requests"`
	Writes           int `json:"writes"`
	ClonesRequested  int `json:"clones_requested"`  // VMs and containers
	CreatesRequested int `json:"creates_requested"` // from an OS template or an image
	ClonesInProgress int `json:"clones_in_progress"`
	PeakClones       int `json:"peak_clones"`    // the maximum of ClonesInProgress
	GuestsCreated    int `json:"guests_created"` // the total that requests created, including incomplete guests
}

type record struct {
	requests   []*Request
	counts     Counts
	violations []string
}

func (s *Server) recordRequest(c *call) {
	r := c.record
	s.requests = append(s.requests, r)
	s.counts.Requests++
	s.counts.Writes += boolToInt(r.Write)
	s.counts.ClonesRequested += boolToInt(strings.HasSuffix(r.Route, "/clone"))
	s.counts.CreatesRequested += boolToInt(r.Route == "POST /nodes/{node}/lxc" || r.Route == createVMRoute)
	if c.requestErr != nil {
		s.recordViolation(c, c.requestErr.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(c.paramErrors)) {
		s.recordViolation(c, name+": "+strings.TrimSpace(c.paramErrors[name]))
	}
}

func (s *Server) recordViolation(c *call, message string) {
	s.violations = append(s.violations, fmt.Sprintf("%s %s: %s", c.record.Method, c.record.Path, message))
}

// Violations lists the requests that violated the API's schema, each with its error message.
func (s *Server) Violations() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.violations)
}

// Counts returns the totals so far.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Requests returns every request, in order of arrival.
func (s *Server) Requests() []Request { return s.filterRequests(func(*Request) bool { return true }) }

// Writes returns the requests that could change the cluster.
func (s *Server) Writes() []Request {
	return s.filterRequests(func(r *Request) bool { return r.Write })
}

// ListWritesTo returns the writes that created or reached this incarnation of a guest.
func (s *Server) ListWritesTo(g Guest) []Request {
	return s.filterRequests(func(r *Request) bool { return r.Reached != 0 && r.Reached == g.Incarnation })
}

// ListForeignWrites returns the writes that reached a guest created by an operator.
// Being cloned, or occupying the VMID that a create requests, does not count.
func (s *Server) ListForeignWrites() []Request {
	return s.filterRequests(func(r *Request) bool { return r.foreign })
}

func (s *Server) filterRequests(predicate func(*Request) bool) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []Request
	for _, r := range s.requests {
		if predicate(r) {
			found = append(found, r.copy())
		}
	}
	return found
}

// Guest returns the guest that occupies a VMID now.
func (s *Server) Guest(vmid int) (Guest, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.guests[vmid]; g != nil {
		return g.copy(), true
	}
	return Guest{}, false
}

// Guests returns every existing guest, templates included, by VMID.
func (s *Server) Guests() []Guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	guests := make([]Guest, 0, len(s.guests))
	for _, vmid := range slices.Sorted(maps.Keys(s.guests)) {
		guests = append(guests, s.guests[vmid].copy())
	}
	return guests
}

// ListCreatedGuests returns the existing guests that requests created, by VMID.
func (s *Server) ListCreatedGuests() []Guest {
	return slices.DeleteFunc(s.Guests(), func(g Guest) bool { return g.Foreign })
}
