package daytona_test

import (
	"encoding/json"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

const (
	sandboxRoute  = "/sandbox/*"
	databaseRoute = "/sandbox/paginated"
	indexRoute    = "/sandbox"
)

type object = map[string]any

// A fixture is one test's simulator and ledger.
type fixture struct {
	backendtest.SystemFixture[*daytonatest.System]
	sim *daytonasim.Sim
}

// newFixture also calls t.Parallel, and asserts that the test sends no API key to a JWT-only route.
func newFixture(t *testing.T, server daytonasim.Options) fixture {
	t.Helper()
	t.Parallel()
	sys := daytonatest.NewWithOptions(t, daytonatest.Options{Server: server})
	t.Cleanup(func() {
		for _, r := range sys.Sim.Requests() {
			if r.JWTOnly && strings.HasPrefix(r.Header.Get("Authorization"), "Bearer dtn_") {
				t.Errorf("an API key was sent to %s", r.Path)
			}
		}
	})
	return fixture{SystemFixture: backendtest.NewSystemFixture(t, sys), sim: sys.Sim}
}

// forEachRow runs a test in a new healthy fixture for every row.
func forEachRow[Row any](t *testing.T, rows map[string]Row, test func(fixture, Row)) {
	t.Helper()
	t.Parallel()
	for name, row := range rows {
		t.Run(name, func(t *testing.T) { test(newFixture(t, daytonasim.Options{}), row) })
	}
}

// forEachInventory runs a test with the database inventory, and with both forms of its removal.
func forEachInventory(t *testing.T, test func(f fixture, indexOnly bool)) {
	t.Helper()
	variants := map[string]daytonasim.Paginated{"database": daytonasim.PaginatedPresent, "removed with 404": daytonasim.PaginatedNotFound, "removed with 410": daytonasim.PaginatedGone}
	forEachRow(t, variants, func(f fixture, variant daytonasim.Paginated) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Paginated = variant })
		test(f, variant != daytonasim.PaginatedPresent)
	})
}

func (f fixture) newRequest() engine.Request { return f.NewRequest(backendtest.NewID(), nil) }

func (f fixture) newRequestWithSpec(spec string) engine.Request {
	return f.NewRequest(backendtest.NewID(), json.RawMessage(spec))
}

// mustSucceed returns the lease of a call that must succeed.
func (f fixture) mustSucceed(result engine.Result, err error) engine.Result {
	f.Helper()
	env.Must(f, err)
	return result
}

// expectError returns a check that a call fails with the code, and that its message contains each of the values.
func (f fixture) expectError(code diagnostic.Code, reason diagnostic.Reason, values ...string) func(engine.Result, error) {
	return func(_ engine.Result, err error) {
		f.Helper()
		backendtest.AssertError(f, err, code, reason)
		f.assertText(err.Error(), values...)
	}
}

func (f fixture) assertText(text string, values ...string) {
	f.Helper()
	for _, value := range values {
		if !strings.Contains(text, value) {
			f.Errorf("%q does not contain %q", text, value)
		}
	}
}

func (f fixture) injectCreateFault(fault daytonasim.Fault) {
	fault.Method, fault.Path = "POST", indexRoute
	f.sim.InjectFault(fault)
}

// injectReadFault adds a persistent fault.
func (f fixture) injectReadFault(path string, fault daytonasim.Fault) *daytonasim.Injection {
	fault.Method, fault.Path, fault.Times = "GET", path, daytonasim.Always
	return f.sim.InjectFault(fault)
}

func (f fixture) assertWriteCounts(expectedCreateCount, expectedDeleteCount int) {
	f.Helper()
	if createCount, deleteCount, writeCount := len(f.sim.ListCreateRequests()), len(f.sim.ListDeleteRequests()), len(f.sim.ListWriteRequests()); createCount != expectedCreateCount || deleteCount != expectedDeleteCount || writeCount != createCount+deleteCount {
		f.Errorf("sent %d creates and %d deletes in %d writes, expected %d and %d", createCount, deleteCount, writeCount, expectedCreateCount, expectedDeleteCount)
	}
}

func (f fixture) assertReleased(result engine.Result, reason lease.ReleaseReason) {
	f.Helper()
	if result.Status != lease.StatusReleased || result.Reason != reason || result.IsReady() {
		f.Errorf("the lease is %s (%s), expected released (%s)", result.Status, result.Reason, reason)
	}
}

// assertNoTombstone runs Inspect and Release, which can both write a tombstone.
func (f fixture) assertNoTombstone(id lease.ID) {
	f.Helper()
	_, _ = f.WithRetryLimit(2).Inspect(id)
	if _, err := f.WithRetryLimit(2).Release(id); err == nil || !f.GetLease(id).Phase.IsOpen() {
		f.Fatalf("release returned %v and left the lease %s:\n%s", err, f.GetLease(id).Phase, f.GetHistory(id))
	}
}

func (f fixture) forgetLease(id lease.ID) {
	f.Helper()
	ctx, eng := f.NewEngine()
	_, _, err := eng.Forget(ctx, id)
	env.Must(f, err)
	f.assertReleased(f.mustSucceed(f.Release(id)), lease.Forgotten)
}

func setField(field string, value any) func(object) { return func(o object) { o[field] = value } }
