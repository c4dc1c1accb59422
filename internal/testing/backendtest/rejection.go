package backendtest

import (
	"context"
	"net/http"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// acquireRejectedLease runs an acquisition that must be rejected with the message. The ledger's clock does not
// advance, so a run that waited for the settle time would reach its retry limit.
func (tc testCase) acquireRejectedLease(message string) engine.Request {
	tc.Helper()
	req := tc.NewRequest(NewID(), nil)
	_, err := tc.WithRetryLimit(10).Acquire(req)
	if AssertError(tc, err, diagnostic.CodeRejected, ""); !strings.Contains(err.Error(), message) && !strings.Contains(err.Error(), faultproxy.Reword(message)) {
		tc.Errorf("%q does not contain %q", err, message)
	}
	tc.AssertPhase(req.ID, lease.Rejected)
	tc.AssertMachines(req.ID, 0)
	tc.AssertCreateCount(1)
	return req
}

func checkUnknownRejection(tc testCase) {
	req := tc.acquireRejectedLease(tc.Sys.RefuseNextCreate(tc))
	_, err := tc.Acquire(req)
	env.Must(tc, err)
	tc.AssertMachines(req.ID, 1)
	tc.AssertCreateCount(2)
}

// A gateway refuses a create, and still delivers it.
func checkDeliveryAfterRejection(tc testCase) {
	deliverRejectedCreate := func(tc testCase) engine.Request {
		rule := tc.AddCreateRule(faultproxy.Rule{
			Fault: faultproxy.DelayDelivery, Response: &faultproxy.Response{Status: http.StatusForbidden, Body: "<html>blocked</html>"},
		})
		req := tc.acquireRejectedLease("403")
		tc.deliverCreate(rule, req.ID)
		tc.awaitInventory()
		return req
	}
	tc.runVariant("apply adopts the machine", func(tc testCase) {
		req := deliverRejectedCreate(tc)
		_, err := tc.Acquire(req)
		env.Must(tc, err)
		tc.AssertMachines(req.ID, 1)
		tc.AssertCreateCount(1)
	})
	tc.runVariant("reap deletes the machine", func(tc testCase) {
		id := deliverRejectedCreate(tc).ID
		ctx, eng := tc.NewEngine()
		env.Must(tc, eng.Reap(ctx, engine.ReapOptions{Timeout: callTimeout, Report: func(outcome engine.Outcome) {
			if outcome.ID == id && outcome.Result != engine.ReapRemoved {
				tc.Errorf("reap reported %+v", outcome)
			}
		}}))
		tc.AssertMachines(id, 0)
	})
}

// A gateway duplicates a create: the first copy creates the machine, and the second conflicts. The run ends
// before it observes the machine, which is deleted before the next run.
func checkDuplicateCreateThenDeletion(tc testCase) {
	for name, removeMachine := range map[string]func(testCase, lease.ID){
		"the machine is deleted":            func(tc testCase, id lease.ID) { tc.Sys.DeleteMachine(tc, id) },
		"a foreign machine has its address": func(tc testCase, id lease.ID) { tc.Sys.ReplaceWithUnlabeled(tc, id) },
	} {
		tc.runVariant(name, func(tc testCase) {
			req := tc.NewRequest(NewID(), nil)
			ctx, eng := tc.NewEngine()
			ctx, interrupt := context.WithCancel(ctx)
			defer interrupt()
			firstCopyErr := make(chan error, 1)
			tc.AddCreateRule(faultproxy.Rule{Before: func(r faultproxy.Request) {
				firstCopyErr <- ResendRequest(tc.Sys, r)
				interrupt()
			}})
			_, _ = eng.Acquire(ctx, req)
			env.Must(tc, <-firstCopyErr)
			tc.AwaitMachine(req.ID)
			removeMachine(tc, req.ID)
			tc.AdvancePastSettleTime()

			_, err := tc.Acquire(req)
			tc.AssertCreateCount(2)
			AssertError(tc, err, diagnostic.CodeUncertain, "")
			result, err := tc.Release(req.ID)
			if env.Must(tc, err); result.Reason != lease.NeverObserved {
				tc.Errorf("release reason = %q, expected never_observed", result.Reason)
			}
		})
	}
}
