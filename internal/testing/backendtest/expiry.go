package backendtest

import (
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// assertReapResults reaps one lease, and requires exactly these results.
func (tc testCase) assertReapResults(id lease.ID, expected ...engine.ReapResult) {
	tc.Helper()
	var actual []engine.ReapResult
	ctx, eng := tc.NewEngine()
	env.Must(tc, eng.Reap(ctx, engine.ReapOptions{
		Timeout: callTimeout,
		Select:  func(l lease.Lease) bool { return l.ID == id },
		Report: func(outcome engine.Outcome) {
			if outcome.Err != nil {
				tc.Error(outcome.Err)
			}
			actual = append(actual, outcome.Result)
		},
	}))
	if !slices.Equal(actual, expected) {
		tc.Fatalf("reap reported %v, expected %v", actual, expected)
	}
}

// assertPowerState requires that an acquired lease still has the machine, running or stopped.
func (tc testCase) assertPowerState(id lease.ID, machine MachineRef, running bool) {
	tc.Helper()
	tc.AssertPhase(id, lease.Acquired)
	if actual, condition := tc.AssertMachines(id, 1)[0], tc.Sys.GetCondition(tc, id); actual != machine || condition.Running != running {
		tc.Fatalf("the lease has %v, running: %t; expected %v, running: %t", actual, condition.Running, machine, running)
	}
}

func checkGracePeriod(tc testCase) {
	req := tc.newNamedRequest()
	req.GracePeriod = 24 * time.Hour
	id := tc.acquireReadyLease(req).ID
	machine := tc.AssertMachines(id, 1)[0]
	tc.assertReapResults(id)

	if tc.Sys.Traits().StopsAtDeadline {
		for _, renewLease := range []func() (engine.Result, error){
			func() (engine.Result, error) { return tc.Acquire(req) },
			func() (engine.Result, error) {
				return tc.updateLease(id, reconcile.Update{Renew: true, TTL: req.TTL, WaitForReady: true})
			},
		} {
			tc.AdvanceClock(2 * req.TTL)
			tc.assertReapResults(id, engine.ReapStopped)
			tc.assertPowerState(id, machine, false)
			tc.Sys.Proxy().ClearRequests()
			tc.assertReapResults(id)
			tc.AssertNoWrites()

			renewed, err := renewLease()
			if env.Must(tc, err); renewed.ID != id || renewed.Status != lease.StatusAcquired || !renewed.IsReady() {
				tc.Fatalf("renewed %s as %s with %+v, expected %s acquired and ready", renewed.ID, renewed.Status, renewed.Machine, id)
			}
			tc.assertPowerState(id, machine, true)
			tc.AssertCreateCount(0)
		}
		// The grace period starts at the stop, regardless of when that occurs.
		tc.AdvanceClock(2 * req.GracePeriod)
		tc.assertReapResults(id, engine.ReapStopped)
		tc.AdvanceClock(req.GracePeriod - req.TTL)
		tc.assertReapResults(id)
		tc.assertPowerState(id, machine, false)
	}

	tc.AdvanceClock(2 * req.TTL)
	tc.assertReapResults(id, engine.ReapReleased)
	tc.AssertMachines(id, 0)
	if released := tc.GetLease(id); released.Phase != lease.Released || released.Reason != lease.Expired {
		tc.Errorf("the lease is %s (%s), expected released (expired)", released.Phase, released.Reason)
	}
}

func checkPrecheck(tc testCase) {
	currentLease := tc.acquireReadyLease(tc.newNamedRequest())
	machine := tc.AssertMachines(currentLease.ID, 1)[0]
	runPrecheck := func(spec []byte, download bool) error {
		intent := tc.NewRequest("", spec).Intent
		intent.Name = currentLease.Name
		ctx, eng := tc.NewEngine()
		return eng.Precheck(ctx, engine.PrecheckRequest{Intent: intent, Replaces: currentLease.Lease, Download: download})
	}
	specs := tc.Sys.Specs()
	tc.Sys.Proxy().ClearRequests()
	env.Must(tc, runPrecheck(specs.Plain, false))
	AssertError(tc, runPrecheck(specs.Missing, false), diagnostic.CodeRejected, "")
	tc.AssertNoWrites()

	env.Must(tc, runPrecheck(specs.Plain, true))
	AssertError(tc, runPrecheck(specs.Missing, true), diagnostic.CodeRejected, "")
	tc.AssertCreateCount(0)
	tc.assertPowerState(currentLease.ID, machine, true)
	if tc.GetLease(currentLease.ID).Revision != currentLease.Revision {
		tc.Errorf("a precheck wrote to the ledger:\n%s", tc.GetHistory(currentLease.ID))
	}
}
