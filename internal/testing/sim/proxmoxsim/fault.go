package proxmoxsim

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
)

// Statuses with which the entry node reports a failure to forward a request.
const (
	StatusUnreachable = 595 // the request did not run
	StatusTimeout     = 596 // the request may have run, or may run later
)

// StatusReadInterrupted is the reason of a 500 that a read of a container's status sometimes returns.
const StatusReadInterrupted = "failed to read from command socket: Interrupted system call"

// Always is the Times of a fault that never expires.
const Always = -1

// AnyWrite is the Method that matches every request that can change the cluster.
const AnyWrite = "WRITE"

// A Fault affects the requests that it matches. If several are triggered, all their
// callbacks run and the first Effect applies.
type Fault struct {
	Method string // an HTTP method or AnyWrite; default any
	Path   string // a path.Match pattern below /api2/json, such as "/nodes/*/qemu/*/clone"; default any
	VMID   int    // as in Request; default any
	Nth    int    // the first match to affect; default 1
	Times  int    // the number of matches to affect, or Always; default 1

	Before func(Request) // runs before the cluster receives the request
	Effect Effect        // default: the request and its response are delivered
	After  func(Request) // runs once the request is applied, before the response; a task may still be running
}

// An Effect determines the handling of a request and of its response.
type Effect struct {
	skip       bool      // never apply the request
	twice      bool      // apply the request again, and return the second response
	disconnect bool      // close the connection instead of responding
	failure    *apiError // return this instead of the response
	gateway    bool      // the failure originates in a proxy, regardless of its status
	gate       *Gate     // apply the request once this opens
}

// DropRequest closes the connection and never applies the request.
func DropRequest() Effect { return Effect{skip: true, disconnect: true} }

// DropResponse applies the request and closes the connection without a response.
func DropResponse() Effect { return Effect{disconnect: true} }

// RejectRequest responds with an error and never applies the request. An empty reason is the status's default.
func RejectRequest(status int, reason string) Effect {
	return Effect{skip: true, failure: newAPIError(status, reason)}
}

// FailResponse applies the request and responds with an error.
func FailResponse(status int, reason string) Effect {
	return Effect{failure: newAPIError(status, reason)}
}

// RepeatRequest applies the request twice and sends only the second response, as a gateway that retries does.
// After runs each time.
func RepeatRequest() Effect { return Effect{twice: true} }

// DelayRequest returns 596 immediately and applies the request when gate opens.
func DelayRequest(gate *Gate) Effect {
	return Effect{gate: gate, failure: newAPIError(StatusTimeout, "")}
}

// BlockRequest blocks the client, and applies the request when gate opens even if the client has disconnected.
func BlockRequest(gate *Gate) Effect { return Effect{gate: gate} }

// FromGateway formats the error of RejectRequest or FailResponse as a proxy's: an HTML page with no Server
// header. A 502, 503 or 504 always has this format.
func (e Effect) FromGateway() Effect {
	e.gateway = true
	return e
}

func newAPIError(status int, reason string) *apiError {
	defaultReasons := map[int]string{StatusUnreachable: "No route to host", StatusTimeout: "Connection timed out"}
	return &apiError{
		status: status, text: cmp.Or(reason, defaultReasons[status], http.StatusText(status)),
		noBody: status == http.StatusUnauthorized || status >= StatusUnreachable,
	}
}

var gatewayStatuses = []int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

type faultTable struct {
	faults     []activeFault[Fault]
	stepFaults []activeFault[StepFault]
}

type activeFault[F any] struct {
	*Injection
	fault F
}

// An Injection is a fault that has been installed.
type Injection struct {
	server           *Server
	skipCount, times int
	hitCount         int
}

func (s *Server) newInjection(nth, times int) *Injection {
	return &Injection{server: s, skipCount: max(nth-1, 0), times: cmp.Or(times, 1)}
}

// HitCount returns the number of times that the fault was triggered.
func (i *Injection) HitCount() int {
	i.server.mu.Lock()
	defer i.server.mu.Unlock()
	return i.hitCount
}

// Remove deactivates the fault.
func (i *Injection) Remove() { i.server.withLock(func() { i.times = i.hitCount }) }

// selectTriggeredFaults counts an event against every fault that matches it, and returns those that are triggered.
func selectTriggeredFaults[F any](faults *[]activeFault[F], matches func(F) bool) []F {
	*faults = slices.DeleteFunc(*faults, func(a activeFault[F]) bool { return a.hitCount == a.times })
	var triggered []F
	for _, a := range *faults {
		switch {
		case !matches(a.fault):
		case a.skipCount > 0:
			a.skipCount--
		default:
			a.hitCount++
			triggered = append(triggered, a.fault)
		}
	}
	return triggered
}

// InjectFault installs a fault. Go's HTTP client repeats a GET that is dropped
// on a reused connection, so such a fault may need Times above 1 to be observed.
func (s *Server) InjectFault(f Fault) *Injection {
	if _, err := path.Match(f.Path, ""); err != nil {
		panic(fmt.Sprintf("pve: fault path %q: %v", f.Path, err))
	}
	i := s.newInjection(f.Nth, f.Times)
	s.withLock(func() { s.faults = append(s.faults, activeFault[Fault]{i, f}) })
	return i
}

func (f Fault) isMatch(r *Request) bool {
	matchesPath, _ := path.Match(f.Path, r.Path)
	return (f.Path == "" || matchesPath) && cmp.Or(f.VMID, r.VMID) == r.VMID &&
		(f.Method == "" || f.Method == r.Method || f.Method == AnyWrite && r.Write)
}

// deliverRequest applies the triggered faults to a request.
func (s *Server) deliverRequest(c *call) response {
	faults := selectTriggeredFaults(&s.faults, func(f Fault) bool { return f.isMatch(c.record) })
	var effect Effect
	for _, f := range faults {
		effect = cmp.Or(effect, f.Effect)
		s.runCallback(f.Before, *c.record)
	}
	var result response
	apply := func() {
		if effect.skip || effect.gate != nil && !effect.gate.waitUntilOpen(nil) {
			return
		}
		result = s.applyRequest(c)
		applied := *c.record
		applied.Status, applied.Reason = result.status, result.reason
		for _, f := range faults {
			s.runCallback(f.After, applied)
		}
	}
	if effect.twice {
		apply()
	}
	if effect.gate != nil && effect.failure != nil {
		s.spawnGoroutine(apply)
	} else {
		apply()
	}
	switch {
	case effect.disconnect:
		return response{}
	case effect.failure == nil:
		return result
	case effect.gateway || slices.Contains(gatewayStatuses, effect.failure.status):
		return newGatewayResponse(effect.failure)
	}
	return s.encodeResponse(nil, effect.failure)
}

func (s *Server) runCallback(callback func(Request), r Request) {
	if callback == nil {
		return
	}
	s.blockedCount++
	s.changed.Broadcast()
	defer func() { s.blockedCount-- }()
	s.withoutLock(func() { callback(r.copy()) })
}
