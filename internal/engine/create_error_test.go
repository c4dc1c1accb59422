package engine_test

import (
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

var refused = outcome{errorResponse: &lease.CreateErrorResponse{Err: errors.New("an unknown message")}}

func (f *fixture) requireCode(err error, code diagnostic.Code) {
	f.t.Helper()
	if failure, ok := errors.AsType[*diagnostic.Error](err); !ok || failure.Code != code {
		f.t.Fatalf("error = %v, expected %s", err, code)
	}
}

// createRejectedLease creates a rejected record, by a create with the outcome o.
func (f *fixture) createRejectedLease(o outcome) {
	f.t.Helper()
	result, err := f.newProcess(o).Acquire(f.ctx, f.req)
	f.requireCode(err, diagnostic.CodeRejected)
	assertEqual(f.t, "phases", []lease.Phase{result.Phase, f.getRecord().Phase}, []lease.Phase{lease.Unrecorded, lease.Rejected})
}

func TestAcquire_RetainsIDAfterErrorResponse(t *testing.T) {
	f := newFixture(t, numbered)
	startedAt := f.now
	f.createRejectedLease(refused)
	assertEqual(t, "time waited", f.now.Sub(startedAt), 0)
	f.req.Spec = spec{Image: "corrected"}
	f.acquireLease()
	f.assertMachineCount(1)
}

func TestErrorResponse_IsResolvedByLaterRun(t *testing.T) {
	for name, resolve := range map[string]func(*fixture){
		"a corrected apply": func(*fixture) {},
		"a refresh":         func(f *fixture) { assertEqual(f.t, "phase", f.inspectLease().Phase, lease.Rejected) },
		"a destroy":         func(f *fixture) { env.Must(f.t, f.releaseLease(f.getRecord().Holder)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, named)
			f.createPendingLease(refused)
			resolve(f)
			f.req.Spec = spec{Image: "corrected"}
			f.acquireLease()
			f.assertMachineCount(1)
		})
	}
}

func TestAcquire_RetainsLeaseAfterErrorResponseWithoutProof(t *testing.T) {
	f := newFixture(t, named)
	f.platform.unprovable = true
	result, err := f.newProcess(refused).Acquire(f.ctx, f.req)
	f.requireCode(err, diagnostic.CodeUncertain)
	assertEqual(t, "phase", result.Phase, lease.Submitted)
}

func TestAcquire_HandlesRepeatedCreate(t *testing.T) {
	delayed := newRepeatedOutcome(settleTime, false)
	for name, run := range map[string]func(*fixture){
		"the first copy arrives before the response": func(f *fixture) {
			_, err := f.newProcess(newRepeatedOutcome(0, false)).Acquire(f.ctx, f.req)
			env.Must(f.t, err)
			f.assertMachineCount(1)
		},
		"the next attempt reuses the address, so the copy creates nothing": func(f *fixture) {
			f.createRejectedLease(delayed)
			f.acquireLease()
			f.advanceClock(settleTime)
			f.assertMachineCount(1)
		},
		"the next apply adopts the machine that the copy created": func(f *fixture) {
			f.createRejectedLease(delayed)
			f.advanceClock(settleTime)
			result := f.acquireLease()
			assertEqual(f.t, "requests", len(f.platform.requests), 1)
			assertReleased(f, result.Holder)
		},
		"the copy arrives before the next attempt": func(f *fixture) {
			f.createRejectedLease(newRepeatedOutcome(settleTime/10, false))
			p := f.newProcess()
			p.injectAtCall("Send", 1, func() error { f.advanceClock(settleTime / 10); return nil })
			result, err := p.Acquire(f.ctx, f.req)
			env.Must(f.t, err)
			assertEqual(f.t, "identity", result.Identity, f.getFirstMachine().identity)
			f.assertMachineCount(1)
		},
		"another intent waits until release has deleted the orphan": func(f *fixture) {
			f.createRejectedLease(delayed)
			f.advanceClock(settleTime)
			f.req.Spec = spec{Image: "corrected"}
			_, err := f.newProcess().Acquire(f.ctx, f.req)
			assertEqual(f.t, "remedy", getRemedy(err), diagnostic.RemedyRelease)
			assertReleased(f, "")
			f.acquireLease()
			f.assertMachineCount(1)
		},
		"reap deletes a machine that arrives after the destroy": func(f *fixture) {
			f.createRejectedLease(delayed)
			assertReleased(f, f.acquireLease().Holder)
			f.advanceClock(settleTime)
			f.assertMachineCount(1)
			assertEqual(f.t, "results", f.reapLeases(f.newProcess(), nil), []engine.ReapResult{engine.ReapRemoved})
			f.assertMachineCount(0)
		},
		"reap skips a machine that an apply has just adopted": func(f *fixture) {
			f.createRejectedLease(delayed)
			f.advanceClock(settleTime)
			p := f.newProcess()
			p.injectAtCall("Commit", 1, func() error { f.acquireLease(); return nil })
			f.reapLeases(p, nil)
			f.assertMachineCount(1)
		},
	} {
		for platform, isNumbered := range map[string]bool{"named": named, "numbered": numbered} {
			t.Run(name+"/"+platform, func(t *testing.T) { run(newFixture(t, isNumbered)) })
		}
	}
}

func TestAcquire_RetriesDuringBackendRestart(t *testing.T) {
	for name, tc := range map[string]struct {
		from                     string
		outage                   time.Duration
		acquired                 bool
		minDuration, maxDuration time.Duration
	}{
		"a restart during the create":   {"Send", time.Minute, true, time.Minute, 2 * time.Minute},
		"a restart as the run begins":   {"Prepare", 10 * time.Second, true, 10 * time.Second, time.Minute},
		"a persistent outage":           {"Send", time.Hour, false, time.Minute, 2 * time.Minute},
		"a backend that never responds": {"Prepare", time.Hour, false, 10 * time.Second, 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, named)
			p, startedAt, isUnavailable := f.newProcess(), f.now, false
			p.beforeCall = func(call string) error {
				isUnavailable = isUnavailable || call == tc.from
				if isUnavailable && (call == "Observe" || call == "Prepare") && f.now.Sub(startedAt) < tc.outage {
					return engine.MarkUnreachable(errors.New("connection refused"))
				}
				return nil
			}
			_, err := p.Acquire(f.ctx, f.req)
			if elapsed := f.now.Sub(startedAt); (err == nil) != tc.acquired || elapsed < tc.minDuration || elapsed > tc.maxDuration {
				t.Errorf("after %s: %v", elapsed, err)
			}
		})
	}
}

func TestAcquireAndRelease_NeverListInventory(t *testing.T) {
	f := newFixture(t, numbered)
	p := f.newProcess()
	p.failAt("List")
	result, err := p.Acquire(f.ctx, f.req)
	env.Must(t, err)
	_, err = p.Release(f.ctx, id, reconcile.Release{Holder: result.Holder})
	env.Must(t, err)
}

func TestReap_SearchesSiteOfVanishedLease(t *testing.T) {
	f := newFixture(t, named)
	f.acquireLease()
	f.withMachineHidden(func() { f.inspectLease() })
	var results []engine.ReapResult
	report := func(o engine.Outcome) { results = append(results, o.Result) }
	env.Must(t, f.newProcessWithRole(reaping).Reap(f.ctx, engine.ReapOptions{Timeout: time.Hour, Report: report}))
	assertEqual(t, "results", results, []engine.ReapResult{engine.ReapRetained})
}

func TestAddressCollision_IsResolvedOnlyBySender(t *testing.T) {
	collision := &lease.CreateErrorResponse{Err: errors.New("the address is in use"), Collided: true}
	t.Run("the sender does not retire the ID", func(t *testing.T) {
		f := newFixture(t, named)
		f.createRejectedLease(outcome{errorResponse: collision})
		f.acquireLease()
		f.assertMachineCount(1)
	})
	t.Run("a later run creates no second machine", func(t *testing.T) {
		f := newFixture(t, named)
		f.createPendingLease(outcome{repeated: true, errorResponse: collision})
		f.getFirstMachine().deleted = true
		assertEqual(t, "phase after a refresh", f.inspectLease().Phase, lease.Submitted)
		_, err := f.newProcess().Acquire(f.ctx, f.req)
		f.requireCode(err, diagnostic.CodeUncertain)
		assertEqual(t, "requests", len(f.platform.requests), 1)
		assertReleased(f, f.getRecord().Holder)
	})
}
