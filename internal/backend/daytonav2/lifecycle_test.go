package daytonav2_test

import (
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
)

func TestStart_PreservesDeadline(t *testing.T) {
	for name, row := range map[string]struct {
		server    daytonav2sim.Options
		status    daytonav2sim.Status
		bootCount int
	}{
		"stopped":                       {daytonav2sim.Options{StaleAfterStart: true}, daytonav2sim.Stopped, 2},
		"paused with a suspended timer": {daytonav2sim.Options{SuspendTimer: true}, daytonav2sim.Paused, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, row.server)
			acquired := f.MustAcquireRequest(f.newNamedRequest(`{"persistent": true}`))
			f.Sys.Sim.SetStatus(acquired.Machine.NativeID, row.status)
			f.advanceClocks(40 * time.Minute)
			started, err := f.updateLease(acquired.ID, reconcile.Update{Start: true, WaitForReady: true})
			env.Must(t, err)
			if actual := f.Sys.GetSandbox(t, acquired.ID).BootCount; !started.IsReady() || actual != row.bootCount || !started.Deadline.Equal(acquired.Deadline) {
				t.Errorf("ready: %t after %d boots, until %s; expected %d boots, until %s", started.IsReady(), actual, started.Deadline, row.bootCount, acquired.Deadline)
			}
			f.assertTimeoutAtDeadline(acquired.ID)
		})
	}
}

func TestReap_DeletesStoppedSandboxWithSuspendedTimer(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{SuspendTimer: true})
	acquired := f.MustAcquireRequest(f.newNamedRequest(`{"persistent": true}`))
	if !acquired.Machine.DeadlineMayLapse || f.MustAcquireRequest(f.newRequest(`{}`)).Machine.DeadlineMayLapse {
		t.Error("expected only the persistent sandbox to need the reaper")
	}
	f.Sys.PowerOff(t, acquired.ID)
	f.advanceClocks(2 * time.Hour)
	f.AssertMachines(acquired.ID, 1)
	ctx, eng := f.NewEngine()
	env.Must(t, eng.Reap(ctx, engine.ReapOptions{Timeout: time.Minute, Report: func(outcome engine.Outcome) { env.Must(t, outcome.Err) }}))
	f.AssertMachines(acquired.ID, 0)
}

func TestRenew_EnforcesMaximumTTL(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	id := f.MustAcquireRequest(f.newNamedRequest(`{}`)).ID
	f.advanceClocks(30 * time.Minute)
	renewed, err := f.updateLease(id, reconcile.Update{Renew: true, TTL: 24 * time.Hour})
	if env.Must(t, err); renewed.Deadline.Sub(renewed.Now) < 23*time.Hour {
		t.Errorf("the deadline is %s, expected a day after %s", renewed.Deadline, renewed.Now)
	}
	f.assertTimeoutAtDeadline(id)

	_, err = f.updateLease(id, reconcile.Update{Renew: true, TTL: 25 * time.Hour})
	if err == nil {
		t.Error("a renewal above the maximum succeeded")
	}
	f.assertTimeoutAtDeadline(id)

	f.Sys.Sim.UpdateOptions(func(opts *daytonav2sim.Options) { opts.CapLifetime = true })
	f.advanceClocks(20 * time.Hour)
	if _, err = f.updateLease(id, reconcile.Update{Renew: true, TTL: 10 * time.Hour}); err == nil {
		t.Error("a renewal beyond the capped lifetime succeeded")
	}
	f.assertTimeoutAtDeadline(id)
}

func TestImport_PreservesRenewedDeadline(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	request := f.newNamedRequest(`{}`)
	acquired := f.MustAcquireRequest(request)
	_, err := f.updateLease(acquired.ID, reconcile.Update{Renew: true, TTL: 10 * time.Hour})
	env.Must(t, err)
	f.Sys.Proxy().ClearRequests()
	ctx, eng := backendtest.NewFixture(t, f.Sys).NewEngine()
	imported, err := eng.ImportName(ctx, request.Name, []lease.Site{acquired.Site()})
	if env.Must(t, err); imported.Phase != lease.Acquired || time.Until(imported.Deadline) < 9*time.Hour {
		t.Errorf("imported as %s until %s, expected acquired for 10 hours", imported.Phase, imported.Deadline)
	}
	f.AssertNoWrites()
}

func TestList_ReadsEveryPage(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	const count = 201
	for range count {
		f.Sys.AddSandbox("listed", lease.Labels{lease.LabelCrabbox: "true", lease.LabelLease: string(backendtest.NewID())})
	}
	f.Sys.AddSandbox("foreign", nil)
	connection, err := f.Connect()
	env.Must(t, err)
	if machines, err := connection.List(t.Context(), ""); err != nil || len(machines) != count {
		t.Errorf("listed %d machines with error %v, expected %d", len(machines), err, count)
	}
}

func TestDiagnose_ReportsFailedChecks(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	newKey := func(denied string) string { return f.Sys.Sim.AddKey(f.Sys.Sim.Project(), denied) }
	for key, expected := range map[string]string{
		newKey(""): "", "dtn_unknown": "reach ", newKey("read:limits"): "limits ", newKey("read:sandboxes"): "rights inventory ",
	} {
		f.Env["CRABBOX_DAYTONA_V2_API_KEY"] = key
		connection, err := f.Connect()
		env.Must(t, err)
		var actual strings.Builder
		for _, check := range connection.Diagnose(t.Context()) {
			if check.Result != backend.Pass {
				actual.WriteString(check.Name + " ")
			}
		}
		if actual.String() != expected {
			t.Errorf("the failed checks are %q, expected %q", &actual, expected)
		}
	}
	f.AssertNoWrites()
}
