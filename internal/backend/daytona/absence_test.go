package daytona_test

import (
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestRelease_RetainsLeaseOn404ForLiveSandbox(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		id := f.MustAcquire().ID
		f.injectReadFault(sandboxRoute, daytonasim.Fault{Response: daytonasim.NewNotFoundResponse("it")})
		f.assertNoTombstone(id)
		f.assertWriteCounts(1, 0)
	})
}

func TestProveAbsent_RejectsMalformedResponses(t *testing.T) {
	type row struct {
		path  string
		fault daytonasim.Fault
	}
	newRawFault := func(body string) daytonasim.Fault {
		return daytonasim.Fault{Response: daytonasim.NewRawResponse(200, "application/json", body)}
	}
	newRewriteFault := func(field string, value any) daytonasim.Fault {
		return daytonasim.Fault{Query: "id=", Rewrite: setField(field, value)}
	}
	forEachRow(t, map[string]row{
		"get: a gateway's 404":       {sandboxRoute, daytonasim.Fault{Response: daytonasim.NewRawResponse(404, "text/html", "<h1>Not Found</h1>")}},
		"get: an unknown route":      {sandboxRoute, daytonasim.Fault{Response: daytonasim.NewErrorResponse(404, "Cannot GET /api/sandbox/x")}},
		"get: another path's 404":    {sandboxRoute, daytonasim.Fault{Rewrite: setField("path", "/api/other")}},
		"get: another status":        {sandboxRoute, daytonasim.Fault{Rewrite: setField("statusCode", 500)}},
		"get: an HTML page":          {sandboxRoute, daytonasim.Fault{Response: daytonasim.NewRawResponse(200, "text/html", "<title>Daytona</title>")}},
		"get: null":                  {sandboxRoute, newRawFault(`null`)},
		"database: null items":       {databaseRoute, newRewriteFault("items", nil)},
		"database: a null item":      {databaseRoute, newRawFault(`{"items":[null],"total":1,"page":1,"totalPages":1}`)},
		"database: null total":       {databaseRoute, newRewriteFault("total", nil)},
		"database: fractional total": {databaseRoute, newRewriteFault("total", 0.5)},
		"database: negative total":   {databaseRoute, newRewriteFault("total", -1)},
		"database: a missing row":    {databaseRoute, newRawFault(`{"items":[],"total":1,"page":1,"totalPages":1}`)},
		"database: more pages":       {databaseRoute, newRewriteFault("totalPages", 2)},
		"database: another page":     {databaseRoute, newRewriteFault("page", 2)},
		"database: a gateway's 404":  {databaseRoute, daytonasim.Fault{Response: daytonasim.NewRawResponse(404, "text/html", "<h1>Not Found</h1>")}},
		"database: 500":              {databaseRoute, daytonasim.Fault{Query: "id=", Response: daytonasim.NewErrorResponse(500, "An unexpected error occurred.")}},
		"index: null items":          {indexRoute, newRewriteFault("items", nil)},
		"index: no cursor":           {indexRoute, newRawFault(`{"items":[]}`)},
		"index: a bare array":        {indexRoute, newRawFault(`[]`)},
		"index: a repeating cursor":  {indexRoute, newRawFault(`{"items":[],"nextCursor":"again"}`)},
		"index: an unknown route":    {indexRoute, daytonasim.Fault{Response: daytonasim.NewErrorResponse(404, "Cannot GET /api/sandbox")}},
		"key: a transient 403":       {"/api-keys/current", daytonasim.Fault{Response: daytonasim.NewErrorResponse(403, "Invalid authentication context")}},
		"key: 503":                   {"/api-keys/current", daytonasim.Fault{Response: daytonasim.NewErrorResponse(503, "Temporary authentication service error")}},
		"key: rate limited":          {"/api-keys/current", daytonasim.Fault{Response: daytonasim.NewRateLimitResponse("failed-auth", 1)}},
	}, func(f fixture, testCase row) {
		if testCase.path == databaseRoute {
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Paginated = daytonasim.PaginatedPresent })
		}
		id := f.MustAcquire().ID
		f.Sys.DeleteMachine(f, id)
		fault := f.injectReadFault(testCase.path, testCase.fault)
		f.assertNoTombstone(id)
		fault.Remove()
		f.AssertPhase(f.mustSucceed(f.Release(id)).ID, lease.Released)
		f.assertWriteCounts(1, 0)
	})
}

func TestRelease_NeverDeletesMismatchedSandbox(t *testing.T) {
	forEachRow(t, map[string]string{"a mismatched ID": "id", "a mismatched organization": "organizationId"}, func(f fixture, field string) {
		id, foreign := f.MustAcquire().ID, f.sim.AddSandbox(daytonasim.Sandbox{})
		f.injectReadFault(sandboxRoute, daytonasim.Fault{Rewrite: setField(field, foreign)})
		f.expectError(diagnostic.CodeBackendError, "", foreign)(f.Inspect(id))
		f.assertNoTombstone(id)
		f.assertWriteCounts(1, 0)
	})
}

func TestInspect_ToleratesUnknownStatesAndFields(t *testing.T) {
	forEachRow(t, map[string]any{"a new state": "hibernating", "a null state": nil}, func(f fixture, state any) {
		id := f.MustAcquire().ID
		f.injectReadFault(sandboxRoute, daytonasim.Fault{Rewrite: func(o object) {
			o["state"], o["unknownField"], o["autoDestroyAt"], o["env"] = state, object{"a": 1}, nil, nil
		}})
		if result := f.mustSucceed(f.Inspect(id)); result.Status != lease.StatusAcquired || result.IsReady() || result.Machine.Terminal {
			f.Errorf("inspected as %s with %+v", result.Status, result.Machine)
		}
	})
}

func TestRelease_WaitsForStaleReads(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		setLag := func(get, list time.Duration) {
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.GetLag, o.IndexLag = get, list })
		}
		setLag(time.Hour, time.Hour)
		req := f.newRequest()
		f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(req))
		setLag(0, 0)
		f.mustSucceed(f.Acquire(req))

		setLag(time.Hour, time.Hour)
		f.assertNoTombstone(req.ID)
		f.advanceClocks(2 * time.Hour)
		f.assertReleased(f.mustSucceed(f.Release(req.ID)), lease.Destroyed)
		if createdCount := len(f.sim.ListCreatedSandboxes()); createdCount != 1 {
			f.Errorf("%d sandboxes were created", createdCount)
		}
	})
}

func TestProveAbsent_HandlesInconsistentIndex(t *testing.T) {
	for name, configure := range map[string]func(*daytonasim.Options){
		"lagging":  func(o *daytonasim.Options) { o.IndexLag = time.Hour },
		"flapping": func(o *daytonasim.Options) { o.IndexFlaps = true },
	} {
		t.Run(name, func(t *testing.T) {
			forEachInventory(t, func(f fixture, indexOnly bool) {
				id := f.MustAcquire().ID
				f.sim.UpdateOptions(configure)
				for range 2 {
					f.expectError(diagnostic.CodeConflict, diagnostic.UnrecordedMachine)(backendtest.NewFixture(f, f.Sys).Acquire(f.NewRequest(id, nil)))
				}
				f.Sys.DeleteMachine(f, id)
				if indexOnly {
					f.assertNoTombstone(id)
					f.sim.UpdateOptions(func(o *daytonasim.Options) { o.IndexLag, o.IndexFlaps = 0, false })
				}
				f.assertReleased(f.mustSucceed(f.Release(id)), lease.Vanished)
				f.assertWriteCounts(1, 0)
			})
		})
	}
}

func TestProveAbsent_IgnoresPrefixMatches(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		result := f.MustAcquire()
		// The ID filter ignores case, and the name filter matches by prefix.
		f.sim.AddSandbox(daytonasim.Sandbox{ID: strings.ToUpper(result.Machine.NativeID), Name: result.Machine.Name + "0", Labels: map[string]string{"crabbox": "true"}})
		f.assertReleased(f.mustSucceed(f.Release(result.ID)), lease.Destroyed)
		if live := f.sim.ListUndestroyedSandboxes(); len(live) != 1 || live[0].Desired != daytonasim.Started {
			f.Errorf("remaining sandboxes = %+v", live)
		}
	})
}

func TestProveAbsent_RunsEveryCheckAtInterval(t *testing.T) {
	f := newFixture(t, daytonasim.Options{Paginated: daytonasim.PaginatedGone, IndexLag: time.Hour})
	result := f.MustAcquire()
	const interval = 50 * time.Millisecond
	conn, err := daytona.NewDriver(interval).Open(newOptions("", f.Env))
	env.Must(t, err)
	target := engine.NewTarget(result.Lease)

	// The index does not contain the sandbox, and three consecutive lookups miss it.
	f.sim.InjectFault(daytonasim.Fault{Method: "GET", Path: sandboxRoute, Times: 3, Response: daytonasim.NewNotFoundResponse("it")})
	if proof, err := conn.ProveAbsent(t.Context(), target, engine.Observation{}); err == nil {
		t.Fatalf("a live sandbox was proved absent: %s", proof)
	}

	f.Sys.DeleteMachine(t, result.ID)
	start := time.Now()
	proof, err := conn.ProveAbsent(t.Context(), target, engine.Observation{})
	env.Must(t, err)
	if f.assertText(proof.Evidence, "4 checks 50ms apart"); time.Since(start) < 3*interval {
		t.Error("the checks took less than 3 intervals")
	}
}

func TestProveAbsent_DetectsScopeChange(t *testing.T) {
	forEachInventory(t, func(f fixture, _ bool) {
		id := f.MustAcquire().ID
		f.sim.InjectFault(daytonasim.Fault{Method: "GET", Path: sandboxRoute, Times: 3, Response: daytonasim.NewNotFoundResponse("it")})
		f.sim.InjectFault(daytonasim.Fault{Query: "id=", Before: func(daytonasim.Request) { f.sim.MoveKey(daytonasim.NewOrganization()) }})
		if result := f.mustSucceed(f.Inspect(id)); result.Status != lease.StatusConflict || result.Problem.Reason != diagnostic.ScopeChanged {
			f.Errorf("inspected as %s (%v)", result.Status, result.Problem)
		}
	})
}
