package daytonav2_test

import (
	"encoding/json"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonav2test"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
)

type fixture struct {
	backendtest.SystemFixture[*daytonav2test.System]
}

func newFixture(t *testing.T, server daytonav2sim.Options) fixture {
	t.Helper()
	t.Parallel()
	return fixture{backendtest.NewSystemFixture(t, daytonav2test.NewWithOptions(t, daytonav2test.Options{Server: server}))}
}

func (f fixture) newRequest(spec string) engine.Request {
	return f.NewRequest(backendtest.NewID(), json.RawMessage(spec))
}

func (f fixture) newNamedRequest(spec string) engine.Request {
	request := f.NewRequest("", json.RawMessage(spec))
	request.Name, request.KeepRunning = "web", true
	return request
}

func (f fixture) updateLease(id lease.ID, goal reconcile.Update) (engine.Result, error) {
	ctx, eng := f.NewEngine()
	return eng.Update(ctx, id, goal)
}

// advanceClocks advances the server's clock and the ledger's.
func (f fixture) advanceClocks(d time.Duration) {
	f.Sys.Sim.AdvanceClock(d)
	f.AdvanceClock(d)
}

// assertTimeoutAtDeadline requires that the sandbox's timer fires within a minute of the lease's deadline.
func (f fixture) assertTimeoutAtDeadline(id lease.ID) {
	f.Helper()
	if actual, expected := f.Sys.GetSandbox(f, id).TimeoutAt, f.GetLease(id).Deadline; actual.Sub(expected).Abs() > time.Minute {
		f.Errorf("the sandbox's timeout is at %s, expected %s", actual, expected)
	}
}

func (f fixture) assertSandboxCount(expected int) {
	f.Helper()
	if actual := len(f.Sys.Sim.Sandboxes()); actual != expected {
		f.Errorf("%d sandboxes were created, expected %d", actual, expected)
	}
}
