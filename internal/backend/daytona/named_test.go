package daytona_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

const ttlRoute = "/sandbox/*/ttl/*"

func (f fixture) newNamedRequest(ttl time.Duration) engine.Request {
	req := f.NewRequest("", nil)
	req.Name, req.TTL, req.KeepRunning = "acme/web/pr-42", ttl, true
	return req
}

func (f fixture) updateLease(id lease.ID, goal reconcile.Update) (engine.Result, error) {
	ctx, eng := f.NewEngine()
	return eng.Update(ctx, id, goal)
}

func (f fixture) renewLease(id lease.ID, ttl time.Duration) (engine.Result, error) {
	return f.updateLease(id, reconcile.Update{Renew: true, TTL: ttl})
}

// assertDeadlines checks that the ledger expires the lease in about remaining, or never, and that Daytona does so no earlier.
func (f fixture) assertDeadlines(id lease.ID, remaining time.Duration) {
	f.Helper()
	stored, nativeDeadline := f.GetLease(id), f.Sys.GetSandbox(f, id).AutoDestroyAt
	matches := stored.Deadline.IsZero() && nativeDeadline.IsZero()
	if excess := nativeDeadline.Sub(stored.Deadline); remaining > 0 {
		matches = (stored.Deadline.Sub(f.sim.Now())-remaining).Abs() < time.Minute && excess >= 0 && excess < 2*time.Minute
	}
	if !matches || stored.RenewalPending {
		f.Errorf("ledger deadline = %s (pending: %t), Daytona deadline = %s, expected both in %s", stored.Deadline, stored.RenewalPending, nativeDeadline, remaining)
	}
}

func TestRenew_UpdatesNativeDeadline(t *testing.T) {
	forEachRow(t, map[string]time.Duration{"fresh reads": 0, "stale reads": time.Hour}, func(f fixture, lag time.Duration) {
		id := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour))).ID
		for _, ttl := range []time.Duration{8 * time.Hour, 10 * time.Minute, 0, 2 * time.Hour} {
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.GetLag = lag })
			if result := f.mustSucceed(f.renewLease(id, ttl)); len(result.Warnings) > 0 {
				f.Errorf("renewing for %s warns %q", ttl, result.Warnings)
			}
			f.assertDeadlines(id, ttl)
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.GetLag = 0 })
		}
		f.advanceClocks(90 * time.Minute)
		if result := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour))); result.ID != id || !result.IsReady() || len(result.Warnings) > 0 {
			f.Errorf("past the first deadline, the name has %s (%s) and warns %q", result.ID, result.Status, result.Warnings)
		}
		f.assertDeadlines(id, time.Hour)
	})
}

func TestRenew_ClampsToLifespanCap(t *testing.T) {
	forEachRow(t, map[string]time.Duration{"longer": 8 * time.Hour, "no limit": 0}, func(f fixture, ttl time.Duration) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.TTLCap = 2 * time.Hour })
		id := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour))).ID
		if result := f.mustSucceed(f.renewLease(id, ttl)); !slices.Equal(result.Warnings, []lease.Warning{diagnostic.NewDeadlineShortenedWarning(result.Deadline)}) {
			f.Errorf("warnings = %q", result.Warnings)
		}
		f.assertDeadlines(id, 2*time.Hour)
	})
}

func TestRenew_PreservesDeadlineAfterError(t *testing.T) {
	injectResponse := func(response *daytonasim.Response) func(fixture) {
		return func(f fixture) {
			f.sim.InjectFault(daytonasim.Fault{Path: ttlRoute, Times: daytonasim.Always, Response: response})
		}
	}
	type row struct {
		refuse   func(fixture)
		expected error
	}
	forEachRow(t, map[string]row{
		"no permission": {func(f fixture) {
			f.Env["CRABBOX_DAYTONA_API_KEY"] = f.sim.AddKey(daytonasim.Key{Permissions: []daytonasim.Permission{daytonasim.DeleteSandboxes}})
		}, diagnostic.ErrDenied},
		"no route":        {injectResponse(daytonasim.NewErrorResponse(404, "Cannot POST /api/sandbox/x/ttl/481")), lease.ErrCannotRenew},
		"a gateway's 404": {refuse: injectResponse(daytonasim.NewRawResponse(404, "text/plain", "Cannot POST"))},
		"a 400":           {refuse: injectResponse(daytonasim.NewErrorResponse(400, "Too long"))},
	}, func(f fixture, testCase row) {
		id := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour))).ID
		testCase.refuse(f)
		if _, err := f.renewLease(id, 8*time.Hour); err == nil || testCase.expected != nil && !errors.Is(err, testCase.expected) {
			f.Errorf("error = %v, expected %v", err, testCase.expected)
		}
		f.assertDeadlines(id, time.Hour)
	})
}

func TestRenew_RetriesAfterLostResponse(t *testing.T) {
	forEachRow(t, map[string]bool{"applied": true, "not applied": false}, func(f fixture, applied bool) {
		id := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour))).ID
		f.sim.InjectFault(daytonasim.Fault{Path: ttlRoute, Response: daytonasim.NewDroppedResponse(), Commit: applied})
		f.mustSucceed(f.renewLease(id, 8*time.Hour))
		f.assertDeadlines(id, 8*time.Hour)
	})
}

func TestRenew_WarnsOfUnenforcedDeadline(t *testing.T) {
	f := newFixture(t, daytonasim.Options{Profile: daytonasim.Legacy})
	created := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour)))
	if len(created.Warnings) != 1 {
		t.Errorf("the create warns %q, expected it to report that the ttl is ignored", created.Warnings)
	}
	result := f.mustSucceed(f.renewLease(created.ID, 8*time.Hour))
	if !slices.Equal(result.Warnings, []lease.Warning{diagnostic.NewDeadlineNotEnforcedWarning()}) || result.RenewalPending || time.Until(result.Deadline) < 7*time.Hour {
		t.Errorf("renewed until %s (pending: %t), with the warnings %q", result.Deadline, result.RenewalPending, result.Warnings)
	}
}

func TestStart_StartsStoppedSandbox(t *testing.T) {
	forEachRow(t, map[string]func(f fixture, uuid string){
		"stopped":  func(fixture, string) {},
		"archived": func(f fixture, _ string) { f.advanceClocks(8 * 24 * time.Hour) },
		"still stopping": func(f fixture, uuid string) {
			finish := f.sim.HoldState(daytonasim.Stopping)
			f.sim.EditSandbox(uuid, func(sandbox *daytonasim.Sandbox) { sandbox.State = daytonasim.Started })
			f.sim.InjectFault(daytonasim.Fault{Path: "/sandbox/*/start", After: func(daytonasim.Request) { finish() }})
		},
		"stale reads": func(f fixture, _ string) { f.sim.UpdateOptions(func(o *daytonasim.Options) { o.GetLag = time.Hour }) },
	}, func(f fixture, arrange func(fixture, string)) {
		result := f.mustSucceed(f.Acquire(f.newNamedRequest(0)))
		f.sim.StopSandbox(result.Machine.NativeID)
		arrange(f, result.Machine.NativeID)
		if !f.mustSucceed(f.Inspect(result.ID)).Machine.Stopped {
			f.Error("the sandbox is not reported as stopped")
		}
		f.assertWriteCounts(1, 0)
		started := f.mustSucceed(f.updateLease(result.ID, reconcile.Update{Start: true, WaitForReady: true}))
		if state := f.Sys.GetSandbox(f, result.ID).State; !started.IsReady() || state != daytonasim.Started {
			f.Errorf("the lease is %s, and its sandbox %s", started.Status, state)
		}
	})
}

func TestStart_RedactsEnvironment(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	req := f.newNamedRequest(0)
	req.Spec = f.newRequestWithSpec(`{"env":{"TOKEN":"hunter2-secret"}}`).Spec
	result := f.mustSucceed(f.Acquire(req))
	f.sim.StopSandbox(result.Machine.NativeID)
	f.sim.UpdateOptions(func(o *daytonasim.Options) { o.FailStart = "bad hunter2-secret" })
	f.expectError(diagnostic.CodeBackendError, "", "bad (sensitive)")(f.updateLease(result.ID, reconcile.Update{Start: true, WaitForReady: true}))
}

func TestFind_FindsNameWithoutLedger(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		other := f.newNamedRequest(0)
		other.Name += "0"
		f.mustSucceed(f.Acquire(other))
		f.mustSucceed(f.Acquire(f.newNamedRequest(0)))
		f.expectError(diagnostic.CodeConflict, diagnostic.UnrecordedMachine)(backendtest.NewFixture(f, f.Sys).Acquire(f.newNamedRequest(0)))
		f.assertWriteCounts(2, 0)
	})
}

func TestInspect_PreservesRenewalOnStaleRead(t *testing.T) {
	forEachRow(t, map[string]time.Duration{"longer": 8 * time.Hour, "no limit": 0}, func(f fixture, ttl time.Duration) {
		id := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour))).ID
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.GetLag = time.Minute })
		f.mustSucceed(f.renewLease(id, ttl))
		f.mustSucceed(f.Inspect(id))
		f.assertDeadlines(id, ttl)

		f.sim.SetTTL(f.Sys.GetSandbox(f, id).ID, time.Hour+engine.DefaultSettleTime)
		f.advanceClocks(engine.DefaultSettleTime)
		f.mustSucceed(f.Inspect(id))
		f.assertDeadlines(id, time.Hour)
	})
}
