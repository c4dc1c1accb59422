package faultproxy

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
)

// A Fault is applied to a request that a Rule fires on.
type Fault int

const (
	// None forwards the request, unless the rule has a Response.
	None Fault = iota
	// DropRequest disconnects without forwarding.
	DropRequest
	// DropResponse forwards, waits for the upstream's complete response and discards it.
	DropResponse
	// DelayDelivery disconnects and queues the request until the test calls Deliver.
	DelayDelivery
)

// Always is the Times of a rule that fires until it is removed.
const Always = -1

// A Rule selects requests and the fault to apply to them. Rules are evaluated in the order they were
// added, and a request that one fires on is not counted by the rest.
type Rule struct {
	// Match selects the requests to count; nil selects all. It must not call the Proxy.
	Match func(Request) bool
	// Nth is the first match to fire on, counted from when the rule is added. The default is 1.
	Nth int
	// Times is the number of consecutive matches that it fires on. The default is 1.
	Times int

	Fault Fault
	// Response is sent to the client instead of disconnecting. Without a Fault, nothing is forwarded;
	// with DropResponse, the upstream acts and the client receives another response, as behind a failing gateway.
	Response *Response

	// Before runs first, and After once the upstream has responded. The client waits for both.
	Before, After func(Request)
}

// A Response is sent by the proxy instead of the upstream's response.
type Response struct {
	Status int
	// Reason is the reason phrase. The default is the standard one.
	Reason string
	Header http.Header
	Body   string
}

// MatchRoute matches a method ("" for any) and the paths that end in a match of the regular expression.
func MatchRoute(method, path string) func(Request) bool {
	pattern := regexp.MustCompile("(?:" + path + ")$")
	return func(r Request) bool {
		return (method == "" || r.Method == method) && pattern.MatchString(r.Path)
	}
}

// An ActiveRule is a Rule that has been added to a Proxy.
type ActiveRule struct {
	rule                 Rule
	proxy                *Proxy
	matchCount, hitCount int
	fired                chan struct{}
	delayedRequests      []*Request
}

// AddRule activates a rule.
func (p *Proxy) AddRule(rule Rule) *ActiveRule {
	if rule.Times == 0 {
		rule.Times = 1
	}
	a := &ActiveRule{rule: rule, proxy: p, fired: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, a)
	return a
}

// ClearRules removes every rule.
func (p *Proxy) ClearRules() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = nil
}

// Remove deactivates the rule. Its queued requests can still be delivered.
func (a *ActiveRule) Remove() {
	a.proxy.mu.Lock()
	defer a.proxy.mu.Unlock()
	a.proxy.rules = slices.DeleteFunc(a.proxy.rules, func(other *ActiveRule) bool { return other == a })
}

// HitCount returns the number of requests that the rule has fired on.
func (a *ActiveRule) HitCount() int {
	a.proxy.mu.Lock()
	defer a.proxy.mu.Unlock()
	return a.hitCount
}

// Fired is closed when the rule first fires, before its callbacks run.
func (a *ActiveRule) Fired() <-chan struct{} { return a.fired }

// Deliver forwards the oldest request that DelayDelivery has queued, and returns its record once the
// upstream has responded.
func (a *ActiveRule) Deliver() (Request, error) {
	a.proxy.mu.Lock()
	if len(a.delayedRequests) == 0 {
		a.proxy.mu.Unlock()
		return Request{}, errors.New("the rule has no queued request")
	}
	r := a.delayedRequests[0]
	a.delayedRequests = a.delayedRequests[1:]
	a.proxy.mu.Unlock()

	err := a.proxy.forwardAndDiscard(r, a.rule.After)
	return a.proxy.copyRequest(r), err
}

// tryFire counts r against the rule. The proxy's lock is held.
func (a *ActiveRule) tryFire(r *Request) bool {
	if a.hitCount == a.rule.Times || a.rule.Match != nil && !a.rule.Match(*r) {
		return false
	}
	if a.matchCount++; a.matchCount < a.rule.Nth {
		return false
	}
	if a.rule.Fault == DelayDelivery {
		a.delayedRequests = append(a.delayedRequests, r)
	}
	if a.hitCount++; a.hitCount == 1 {
		close(a.fired)
	}
	return true
}
