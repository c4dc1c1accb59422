package backendtest

import (
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func checkInspectionCost(tc testCase) {
	result := tc.MustAcquire()
	ctx, eng := tc.NewEngine()
	for range 2 { // the first inspection may include a handshake
		tc.Sys.Proxy().ClearRequests()
		inspected, err := eng.Inspect(ctx, result.ID)
		if env.Must(tc, err); !inspected.IsReady() || inspected.Machine.IPAddress != result.Machine.IPAddress {
			tc.Errorf("status = %s, machine = %+v, expected a ready machine with an unchanged IP address", inspected.Status, inspected.Machine)
		}
		tc.AssertNoWrites()
	}
	if actual, maxRequests := len(tc.Sys.Proxy().Requests()), tc.Sys.Traits().MaxRefreshRequests; actual > maxRequests {
		tc.Errorf("a refresh sent %d requests, expected at most %d", actual, maxRequests)
	}
	if tc.GetLease(result.ID).Revision != result.Revision {
		tc.Errorf("a refresh wrote to the ledger:\n%s", tc.GetHistory(result.ID))
	}
}

// tombstoneWriters are the two operations that can write a tombstone.
var tombstoneWriters = map[string]func(*Fixture, lease.ID) (engine.Result, error){"inspect": (*Fixture).Inspect, "release": (*Fixture).Release}

func checkVanishedMachine(tc testCase) {
	for name, writeTombstone := range tombstoneWriters {
		tc.runVariant(name, func(tc testCase) {
			id := tc.MustAcquire().ID
			tc.Sys.DeleteMachine(tc, id)
			tc.Sys.Proxy().ClearRequests()
			result, err := writeTombstone(tc.Fixture, id)
			if env.Must(tc, err); result.Status != lease.StatusReleased || result.Reason != lease.Vanished {
				tc.Errorf("the lease is %s (%s), expected released (vanished)", result.Status, result.Reason)
			}
			_, err = tc.Acquire(tc.NewRequest(id, nil))
			AssertError(tc, err, diagnostic.CodeConflict, diagnostic.Retired)
			tc.AssertNoWrites()
		})
	}
}

func checkFalseTombstone(tc testCase) {
	record := tc.MustAcquire().Lease
	record.Phase, record.Reason, record.ReleasedAt = lease.Released, lease.Vanished, record.AcquiredAt
	env.Must(tc, tc.Ledger.Commit(tc.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{Note: "false proof of absence"}}))
	tc.Sys.Proxy().ClearRequests()

	var results []engine.ReapResult
	ctx, eng := tc.NewEngine()
	env.Must(tc, eng.Reap(ctx, engine.ReapOptions{
		Sites: []lease.Site{{Kind: record.Kind, Location: record.Location}}, Timeout: callTimeout,
		Report: func(outcome engine.Outcome) {
			if outcome.ID == record.ID {
				results = append(results, outcome.Result)
			}
		},
	}))
	if len(results) != 1 || results[0] != engine.ReapRetained {
		tc.Errorf("reap reported %v, expected exactly one ReapRetained", results)
	}
	tc.AssertNoWrites()

	_, err := eng.Release(ctx, record.ID, reconcile.Release{})
	env.Must(tc, err)
	tc.AssertMachines(record.ID, 0)
	_, err = tc.Acquire(tc.NewRequest(record.ID, nil))
	AssertError(tc, err, diagnostic.CodeConflict, diagnostic.Retired)
}

func checkForeignMachine(tc testCase) {
	for name, writeTombstone := range tombstoneWriters {
		tc.runVariant(name, func(tc testCase) {
			id := tc.MustAcquire().ID
			foreignMachine := tc.Sys.ReplaceWithUnlabeled(tc, id)
			tc.Sys.Proxy().ClearRequests()
			_, err := writeTombstone(tc.Fixture, id)
			env.Must(tc, err)
			tc.AssertPhase(id, lease.Released)
			tc.AssertNoWrites()
			tc.assertMachineExists(foreignMachine)
		})
	}
}

func (tc testCase) assertMachineExists(machine MachineRef) {
	tc.Helper()
	if !tc.Sys.Exists(tc, machine) {
		tc.Errorf("%v was deleted", machine)
	}
}

// assertConflicts requires that acquire and release both fail with no write.
func (tc testCase) assertConflicts(id lease.ID, reason diagnostic.Reason) {
	tc.Helper()
	_, err := tc.Acquire(tc.NewRequest(id, nil))
	AssertError(tc, err, diagnostic.CodeConflict, reason)
	_, err = tc.Release(id)
	AssertError(tc, err, diagnostic.CodeConflict, reason)
	tc.AssertPhase(id, lease.Acquired)
	tc.AssertNoWrites()
}

func (tc testCase) assertConflictStatus(id lease.ID, reason diagnostic.Reason) {
	tc.Helper()
	result, err := tc.Inspect(id)
	if env.Must(tc, err); result.Status != lease.StatusConflict || result.Problem.Reason != reason {
		tc.Fatalf("inspected as %s (%v), expected a conflict for %s", result.Status, result.Problem, reason)
	}
}

func checkIdentityMismatch(tc testCase) {
	for name, replaceMachine := range map[string]func(System, testing.TB, lease.ID) MachineRef{
		"another nonce": System.ReplaceNonce, "identical labels": System.ReplaceWithIdenticalLabels,
	} {
		tc.runVariant(name, func(tc testCase) {
			id := tc.MustAcquire().ID
			otherMachine := replaceMachine(tc.Sys, tc, id)
			tc.Sys.Proxy().ClearRequests()
			tc.assertConflictStatus(id, diagnostic.IdentityMismatch)
			tc.assertConflicts(id, diagnostic.IdentityMismatch)
			tc.assertMachineExists(otherMachine)
		})
	}
	tc.runVariant("a copy", func(tc testCase) {
		id := tc.MustAcquire().ID
		otherMachine := tc.Sys.CopyMachine(tc, id)
		tc.Sys.Proxy().ClearRequests()
		tc.assertConflicts(id, diagnostic.IdentityMismatch)

		ctx, eng := tc.NewEngine()
		_, err := eng.Release(ctx, id, reconcile.Release{})
		if env.Must(tc, err); tc.AssertMachines(id, 1)[0] != otherMachine {
			tc.Error("an operator's release did not delete the original and retain the copy")
		}
	})
}

func checkScopeChange(tc testCase) {
	id := tc.MustAcquire().ID
	restoreScope := tc.Sys.SwitchScope(tc)
	tc.Env = tc.Sys.Env()
	tc.Sys.Proxy().ClearRequests()
	tc.assertConflictStatus(id, diagnostic.ScopeChanged)
	tc.assertConflicts(id, diagnostic.ScopeChanged)

	restoreScope()
	tc.Env = tc.Sys.Env()
	_, err := tc.Release(id)
	env.Must(tc, err)
	tc.AssertMachines(id, 0)
}

func checkInvalidResponses(tc testCase) {
	result := tc.MustAcquire()
	tc.Sys.Proxy().ClearRequests()
	jsonHeader := http.Header{"Content-Type": {"application/json"}}
	targetsMachine := func(r faultproxy.Request) bool {
		return strings.Contains(r.Path, string(result.Address)) || strings.Contains(r.Path, result.Machine.NativeID)
	}
	for name, response := range map[string]*faultproxy.Response{
		"a disconnect":     nil,
		"401":              {Status: http.StatusUnauthorized},
		"403":              {Status: http.StatusForbidden},
		"500":              {Status: http.StatusInternalServerError},
		"a plain-text 404": {Status: http.StatusNotFound, Body: "404 page not found"},
		"a JSON 404":       {Status: http.StatusNotFound, Header: jsonHeader, Body: `{"message":"no route"}`},
		"a login page":     {Status: http.StatusOK, Body: "<html>sign in</html>"},
		"an empty 200":     {Status: http.StatusOK, Header: jsonHeader, Body: "{}"},
	} {
		for target, match := range map[string]func(faultproxy.Request) bool{"every request": nil, "requests for the machine": targetsMachine} {
			rule := faultproxy.Rule{Match: match, Times: faultproxy.Always, Response: response}
			if response == nil {
				rule.Fault = faultproxy.DropRequest
			}
			activeRule := tc.Sys.Proxy().AddRule(rule)
			for operation, writeTombstone := range tombstoneWriters {
				if _, err := writeTombstone(tc.WithRetryLimit(2), result.ID); err == nil || tc.GetLease(result.ID).Phase == lease.Released {
					tc.Fatalf("with %s for %s, %s returned %v and the lease is %s", name, target, operation, err, tc.GetLease(result.ID).Phase)
				}
			}
			activeRule.Remove()
		}
	}
	tc.AssertNoWrites()
	tc.AssertMachines(result.ID, 1)
}
