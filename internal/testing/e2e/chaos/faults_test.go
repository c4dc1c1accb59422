//go:build chaos && unix

package chaos

import (
	"context"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// A fault is a proxy rule that is planned for one request.
type fault struct {
	// name is its row in the report, or empty if it is counted when it takes effect.
	name string
	rule faultproxy.Rule
}

func (f *fixture) drawBool(probability float64) bool { return f.random.Float64() < probability }

func selectRandom[T any](f *fixture, choices ...T) T { return choices[f.random.IntN(len(choices))] }

// runWithFaults runs a command that has about leaseCount leases to change, with faults that are removed when it exits.
func (f *fixture) runWithFaults(command string, leaseCount int) {
	var faults []fault
	if f.drawBool(0.7) {
		faults = append(faults, f.newSignalFault(command))
	}
	for range 2 + leaseCount/2 {
		faults = append(faults, f.newNetworkFault())
	}
	for range 1 + leaseCount/8 {
		faults = append(faults, f.newCreateFault())
	}
	if f.commits != nil {
		_, droppedBeforeCount := f.commits.CountCommits()
		defer func() {
			f.commits.DropAck(0)
			_, droppedAfterCount := f.commits.CountCommits()
			f.addCount(injected, "commit acknowledgements dropped", droppedAfterCount-droppedBeforeCount)
		}()
		for range 1 + leaseCount/3 {
			nth := 1 + f.random.IntN(3)
			faults = append(faults, fault{rule: faultproxy.Rule{Before: func(faultproxy.Request) { f.commits.DropAck(nth) }}})
		}
	}

	activeRules := make([]*faultproxy.ActiveRule, len(faults))
	for i, plannedFault := range faults {
		activeRules[i] = f.addRandomRule(plannedFault.rule, leaseCount)
	}
	f.runAndCheckInvariants(command)
	f.sys.Proxy().ClearRules()
	for i, plannedFault := range faults {
		if plannedFault.name != "" && activeRules[i].HitCount() > 0 {
			f.logEvent("  with %s", plannedFault.name)
			f.addCount(injected, plannedFault.name, 1)
		}
	}
}

// addRandomRule applies a rule to a random request. Writes have a higher probability, because most requests are polls.
func (f *fixture) addRandomRule(rule faultproxy.Rule, leaseCount int) *faultproxy.ActiveRule {
	match := rule.Match
	switch {
	case match != nil:
		rule.Nth = 1 + f.random.IntN(1+leaseCount/2)
	case f.drawBool(0.6) || rule.Fault == faultproxy.DelayDelivery:
		match, rule.Nth = f.sys.IsWrite, 1+f.random.IntN(1+leaseCount)
	default:
		rule.Nth = 1 + f.random.IntN(len(f.configured)+len(f.configuredNames)+4*leaseCount)
	}
	// A copy that was also delayed could arrive after its lease's destroy, which only reap would detect.
	rule.Match = func(r faultproxy.Request) bool { return r.Header.Get(copyHeader) == "" && (match == nil || match(r)) }
	if rule.Fault != faultproxy.DelayDelivery {
		return f.sys.Proxy().AddRule(rule)
	}

	active := make(chan *faultproxy.ActiveRule, 1)
	previousBefore, delay := rule.Before, time.Duration(f.random.Int64N(int64(settleTime/3)))
	rule.Before = func(r faultproxy.Request) {
		queuedAt := time.Now()
		f.delayed.Go(func() {
			time.Sleep(delay)
			// On a stalled machine it is dropped instead: nothing is guaranteed past the settle time.
			if time.Since(queuedAt) > settleTime/2 {
				return
			}
			if _, err := (<-active).Deliver(); err != nil {
				f.t.Errorf("delivering %s %s: %v", r.Method, r.Path, err)
			}
			f.addCount(injected, "writes delivered late", 1)
		})
		if previousBefore != nil {
			previousBefore(r)
		}
	}
	added := f.sys.Proxy().AddRule(rule)
	active <- added
	return added
}

// newSignalFault stops the CLI while a request is in flight, which is then lost, applied or delayed.
func (f *fixture) newSignalFault(command string) fault {
	if f.drawBool(0.25) {
		return fault{"SIGINT of " + command, faultproxy.Rule{Before: func(faultproxy.Request) { f.Signal(syscall.SIGINT) }}}
	}
	if f.drawBool(0.33) {
		return fault{"SIGTERM of " + command, faultproxy.Rule{Before: func(faultproxy.Request) { f.SignalGroup(syscall.SIGTERM) }}}
	}
	kill := func(faultproxy.Request) { f.Kill() }
	return fault{"SIGKILL of " + command, selectRandom(f,
		faultproxy.Rule{Fault: faultproxy.DropRequest, Before: kill},
		faultproxy.Rule{Fault: faultproxy.DropResponse, After: kill},
		faultproxy.Rule{Fault: faultproxy.DelayDelivery, Before: kill},
	)}
}

func (f *fixture) newNetworkFault() fault {
	response := &faultproxy.Response{
		Status: selectRandom(f, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout),
		// Some clients treat Retry-After as permission to send a create again.
		Header: selectRandom(f, nil, http.Header{"Retry-After": {"1"}}),
	}
	return selectRandom(f,
		fault{"requests dropped", faultproxy.Rule{Fault: faultproxy.DropRequest}},
		fault{"replies dropped", faultproxy.Rule{Fault: faultproxy.DropResponse}},
		fault{"", faultproxy.Rule{Fault: faultproxy.DelayDelivery}},
		fault{"5xx, request not applied", faultproxy.Rule{Response: response}},
		fault{"5xx, request applied", faultproxy.Rule{Fault: faultproxy.DropResponse, Response: response}},
	)
}

// copyHeader marks the extra copy of a create that a gateway repeats.
const copyHeader = "X-Chaos-Copy"

func (f *fixture) newCreateFault() fault {
	errorResponse := &faultproxy.Response{
		Status: selectRandom(f, http.StatusBadRequest, http.StatusForbidden, http.StatusConflict, http.StatusUnprocessableEntity),
		Body:   fmt.Sprintf("policy %d does not allow this", f.random.Int()),
	}
	resendCreate := func(r faultproxy.Request) {
		r.Header = r.Header.Clone()
		r.Header.Set(copyHeader, "1")
		_ = backendtest.ResendRequest(f.sys, r) // the backend may refuse either copy
	}
	return selectRandom(f,
		fault{"creates rejected with an unknown message", faultproxy.Rule{Match: f.sys.IsCreate, Response: errorResponse}},
		fault{"creates repeated by a gateway", faultproxy.Rule{Match: f.sys.IsCreate, Before: resendCreate}},
	)
}

// waitForPendingWrites waits until the backend has responded to every write that an earlier command orphaned.
func (f *fixture) waitForPendingWrites() {
	f.delayed.Wait()
	f.Must(env.WaitUntil(func(context.Context) error {
		inFlight := f.sys.Proxy().FilterRequests(func(r faultproxy.Request) bool { return f.sys.IsWrite(r) && r.Forwarded && r.Status == 0 })
		if len(inFlight) > 0 {
			return fmt.Errorf("%s %s has no response", inFlight[0].Method, inFlight[0].Path)
		}
		return nil
	}))
	f.platform.waitForTasks()
}
