package backendtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func checkIntentPersistedBeforeCreate(tc testCase) {
	id := NewID()
	recorded := make(chan lease.Lease, 1)
	tc.AddCreateRule(faultproxy.Rule{Before: func(faultproxy.Request) {
		record, _ := tc.openLedger().Get(context.Background(), id)
		recorded <- record
	}})
	_, err := tc.Acquire(tc.NewRequest(id, nil))
	env.Must(tc, err)
	record, body := <-recorded, string(tc.Sys.Proxy().FilterRequests(tc.Sys.IsCreate)[0].Body)
	if record.Phase != lease.Submitted || record.Scope == "" || record.Address != tc.AssertMachines(id, 1)[0].Address {
		tc.Fatalf("when the create was received, the lease record was %+v", record)
	}
	for _, value := range []string{string(id), string(record.Nonce), string(record.Fingerprint), string(record.Address)} {
		if !strings.Contains(body, value) {
			tc.Errorf("the create request does not contain %s: %s", value, body)
		}
	}
}

func checkLostCreateResponse(tc testCase) {
	for name, response := range map[string]*faultproxy.Response{
		"disconnect":           nil,
		"502":                  {Status: http.StatusBadGateway, Body: "<html>bad gateway</html>"},
		"503 with Retry-After": {Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"0"}}},
		"a gateway's 403":      {Status: http.StatusForbidden, Body: "<html>blocked</html>"},
		"redirect":             {Status: http.StatusTemporaryRedirect, Header: http.Header{"Location": {"?again"}}},
	} {
		tc.runVariant(name, func(tc testCase) {
			tc.AddCreateRule(faultproxy.Rule{Fault: faultproxy.DropResponse, Response: response})
			result := tc.MustAcquire()
			tc.AssertMachines(result.ID, 1)
			tc.AssertCreateCount(1)
		})
	}
}

// acquireUncertainLease injects the fault into an acquisition's create, and requires lease_uncertain.
func (tc testCase) acquireUncertainLease(fault faultproxy.Fault) (engine.Request, *faultproxy.ActiveRule) {
	tc.Helper()
	req, rule := tc.NewRequest(NewID(), nil), tc.AddCreateRule(faultproxy.Rule{Fault: fault})
	result, err := tc.WithRetryLimit(3).Acquire(req)
	AssertError(tc, err, diagnostic.CodeUncertain, "")
	if result.Phase != lease.Submitted {
		tc.Fatalf("the failed run returned a lease that is %q, expected submitted", result.Phase)
	}
	return req, rule
}

// deliverCreate forwards a delayed create, and waits for its machine.
func (tc testCase) deliverCreate(rule *faultproxy.ActiveRule, id lease.ID) {
	tc.Helper()
	_, err := rule.Deliver()
	env.Must(tc, err)
	tc.AwaitMachine(id)
}

// awaitInventory waits until the inventory of a LaggingSystem has every earlier change.
func (tc testCase) awaitInventory() {
	if lagging, ok := tc.Sys.(LaggingSystem); ok {
		lagging.AwaitInventory()
	}
}

func checkLostCreate(tc testCase) {
	req, _ := tc.acquireUncertainLease(faultproxy.DropRequest)
	tc.AdvancePastSettleTime()
	_, err := tc.Acquire(req)
	AssertError(tc, err, diagnostic.CodeUncertain, "")

	result, err := tc.Release(req.ID)
	if env.Must(tc, err); result.Reason != lease.NeverObserved {
		tc.Errorf("release reason = %q, expected never_observed", result.Reason)
	}
	tc.AssertCreateCount(1)
	tc.AssertMachines(req.ID, 0)
}

func checkDelayedCreate(tc testCase) {
	tc.runVariant("by acquire", func(tc testCase) {
		req, rule := tc.acquireUncertainLease(faultproxy.DelayDelivery)
		tc.deliverCreate(rule, req.ID)
		_, err := tc.Acquire(req)
		env.Must(tc, err)
		tc.AssertMachines(req.ID, 1)
		tc.AssertCreateCount(1)
	})
	tc.runVariant("by release", func(tc testCase) {
		req, rule := tc.acquireUncertainLease(faultproxy.DelayDelivery)
		_, err := tc.WithRetryLimit(3).Release(req.ID)
		AssertError(tc, err, diagnostic.CodeNotReleased, "")
		tc.AssertPhase(req.ID, lease.Releasing)
		tc.deliverCreate(rule, req.ID)
		_, err = tc.Release(req.ID)
		env.Must(tc, err)
		tc.AssertMachines(req.ID, 0)
	})
}

func checkCreateAfterTombstone(tc testCase) {
	req, rule := tc.acquireUncertainLease(faultproxy.DelayDelivery)
	tc.AdvancePastSettleTime()
	_, err := tc.Release(req.ID)
	env.Must(tc, err)
	tc.deliverCreate(rule, req.ID)
	tc.awaitInventory()
	ctx, eng := tc.NewEngine()
	env.Must(tc, eng.Reap(ctx, engine.ReapOptions{Timeout: callTimeout, Report: func(outcome engine.Outcome) {
		if outcome.Err != nil {
			tc.Error(outcome.Err)
		}
	}}))
	tc.AssertMachines(req.ID, 0)
	tc.AssertPhase(req.ID, lease.Released)
}

// killableLedger is a ledger that a killed process can no longer write to.
type killableLedger struct {
	engine.Ledger
	killed atomic.Bool
}

func (l *killableLedger) Commit(ctx context.Context, change engine.Change) error {
	if l.killed.Load() {
		return errors.New("the process was killed")
	}
	return l.Ledger.Commit(ctx, change)
}

// crashAtWrite runs call, and kills it once the backend has applied write number writeNumber.
func (tc testCase) crashAtWrite(writeNumber int, call func(context.Context, *engine.Engine)) (crashed bool) {
	process := &killableLedger{Ledger: tc.Ledger}
	ctx, eng := tc.newEngineWithLedger(process)
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	killed := make(chan struct{})
	rule := tc.Sys.Proxy().AddRule(faultproxy.Rule{Match: tc.Sys.IsWrite, Nth: writeNumber, Fault: faultproxy.DropResponse, After: func(faultproxy.Request) {
		process.killed.Store(true)
		kill()
		close(killed)
	}})
	defer rule.Remove()
	call(ctx, eng)
	if rule.HitCount() > 0 {
		<-killed
	}
	return rule.HitCount() > 0
}

// sweepWrites runs a variant for each write, until a run sends fewer than writeNumber writes.
func (tc testCase) sweepWrites(run func(tc testCase, writeNumber int) (reached bool)) {
	for writeNumber, hasNext := 1, true; hasNext; writeNumber++ {
		hasNext = false
		tc.runVariant(fmt.Sprint("write ", writeNumber), func(tc testCase) {
			if hasNext = run(tc, writeNumber); !hasNext && writeNumber == 1 {
				tc.Error("no write was sent")
			}
		})
	}
}

func checkCrashInAcquire(tc testCase) {
	tc.sweepWrites(func(tc testCase, writeNumber int) bool {
		req := tc.NewRequest(NewID(), nil)
		crashed := tc.crashAtWrite(writeNumber, func(ctx context.Context, eng *engine.Engine) { _, _ = eng.Acquire(ctx, req) })
		result, err := tc.Acquire(req)
		if env.Must(tc, err); !result.IsReady() {
			tc.Errorf("after the rerun the lease is %s and not ready", result.Status)
		}
		tc.AssertMachines(req.ID, 1)
		tc.AssertCreateCount(1)
		return crashed
	})
}

func checkCrashInRelease(tc testCase) {
	tc.sweepWrites(func(tc testCase, writeNumber int) bool {
		result := tc.MustAcquire()
		crashed := tc.crashAtWrite(writeNumber, func(ctx context.Context, eng *engine.Engine) {
			_, _ = eng.Release(ctx, result.ID, reconcile.Release{Holder: result.Holder})
		})
		_, err := tc.Release(result.ID)
		env.Must(tc, err)
		tc.AssertPhase(result.ID, lease.Released)
		tc.AssertMachines(result.ID, 0)
		return crashed
	})
}

// The API is unavailable for failureCount requests after the create, whose retry delays total over ten seconds.
func checkAPIRestart(tc testCase) {
	const failureCount = 10
	var created bool
	tc.Sys.Proxy().AddRule(faultproxy.Rule{Match: func(r faultproxy.Request) bool {
		isUnavailable := created
		created = created || tc.Sys.IsCreate(r)
		return isUnavailable
	}, Times: failureCount, Fault: faultproxy.DropRequest})
	result := tc.MustAcquire()
	tc.AssertMachines(result.ID, 1)
	tc.AssertCreateCount(1)
}

func checkLostResponses(tc testCase) {
	tc.Sys.Proxy().AddRule(faultproxy.Rule{Match: tc.Sys.IsWrite, Times: faultproxy.Always, Fault: faultproxy.DropResponse})
	result := tc.MustAcquire()
	tc.AssertMachines(result.ID, 1)
	_, err := tc.Release(result.ID)
	env.Must(tc, err)
	tc.AssertMachines(result.ID, 0)
	tc.AssertCreateCount(1)
}
