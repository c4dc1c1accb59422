package engine_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// A fixture is a simulation for one scripted test. It fails the test if an invariant is violated.
type fixture struct {
	*simulation
	t          *testing.T
	ctx        context.Context
	testLedger *testLedger
	req        engine.Request
}

const named, numbered = false, true

func newFixture(t *testing.T, numbered bool) *fixture {
	t.Parallel()
	sim := newSimulation(newLedgerPool(t), numbered)
	t.Cleanup(func() {
		if sim.violation != nil {
			t.Error(sim.violation)
		}
		if t.Failed() {
			t.Log("\n" + strings.Join(sim.trace, "\n"))
		}
	})
	intent := lease.Intent{ID: id, Spec: spec{Image: "a"}}
	return &fixture{simulation: sim, t: t, ctx: t.Context(), testLedger: sim.newLedger(), req: engine.Request{Intent: intent, WaitForReady: true}}
}

// withEmptyLedger is the same fixture as observed by a user with an empty ledger.
func (f *fixture) withEmptyLedger() *fixture {
	other := *f
	other.testLedger = f.newLedger()
	return &other
}

func (f *fixture) newProcess(outcomes ...outcome) *process {
	p := f.startProcess(f.testLedger)
	p.outcomes = outcomes
	return p
}

func (f *fixture) newProcessWithRole(r role) *process {
	p := f.newProcess()
	p.role = r
	return p
}

func (f *fixture) getRecord() lease.Lease { return f.testLedger.getLatest(id) }

func (f *fixture) acquireLease() engine.Result {
	f.t.Helper()
	result, err := f.newProcess().Acquire(f.ctx, f.req)
	env.Must(f.t, err)
	return result
}

// createPendingLease creates a record with no identity, from a run that ended immediately after its create.
func (f *fixture) createPendingLease(createOutcome outcome) engine.Result {
	f.t.Helper()
	p := f.newProcess(createOutcome)
	p.failAt("Observe")
	result, _ := p.Acquire(f.ctx, f.req)
	assertEqual(f.t, "phase", result.Phase, lease.Submitted)
	return result
}

func (f *fixture) releaseLease(h lease.Holder) error {
	p := f.newProcess()
	p.holder = h
	_, err := p.Release(f.ctx, id, reconcile.Release{Holder: h})
	return err
}

func (f *fixture) inspectLease() engine.Result {
	f.t.Helper()
	result, err := f.newProcessWithRole(inspecting).Inspect(f.ctx, id)
	env.Must(f.t, err)
	return result
}

func (f *fixture) mergeResult(result engine.Result) error {
	return f.newProcessWithRole(merging).Merge(f.ctx, roundTripState(result))
}

// getFirstMachine returns the first machine that the platform created.
func (f *fixture) getFirstMachine() *machine { return f.platform.machines[0] }

func (f *fixture) assertMachineCount(expectedCount int) {
	f.t.Helper()
	assertEqual(f.t, "live machines", len(f.platform.listMachines()), expectedCount)
}

// injectAtCall runs event before the process's call number callNumber of name.
func (p *process) injectAtCall(name string, callNumber int, event func() error) {
	p.beforeCall = func(call string) error {
		if call == name {
			if callNumber--; callNumber == 0 {
				return event()
			}
		}
		return nil
	}
}

func (p *process) failAt(name string) {
	p.injectAtCall(name, 1, func() error { return errors.New("refused") })
}

func assertEqual[T any](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", description, diff)
	}
}

// requireErrorContains checks that err has each of the parts in its text.
func requireErrorContains(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("error = %v, expected one with %q", err, part)
		}
	}
}

func getRemedy(err error) diagnostic.Remedy {
	if coded, ok := errors.AsType[*diagnostic.Error](err); ok {
		return coded.Remedy
	}
	return ""
}

var (
	lost           = outcome{lost: true}
	delayedOutcome = outcome{delay: 3 * settleTime}
	failedTask     = outcome{taskFails: true, taskTime: time.Second}
)
