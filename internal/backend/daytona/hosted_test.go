package daytona_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestRelease_SkipsDelayedChecksAfterAcceptedDeletion(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	result := f.MustAcquire()
	conn, err := daytona.NewDriver(time.Hour).Open(newOptions("", f.Env))
	env.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	eng := engine.New(engine.Config{Ledger: f.Ledger, Backends: func(lease.Kind) (engine.Backend, error) { return conn, nil }})
	f.assertReleased(f.mustSucceed(eng.Release(ctx, result.ID, reconcile.Release{Holder: result.Holder})), lease.Destroyed)
	f.AssertMachines(result.ID, 0)
}

func TestRelease_ReportsFailedDeletionWithoutWaiting(t *testing.T) {
	f := newFixture(t, daytonasim.Options{IndexLag: time.Hour})
	result := f.MustAcquire()
	f.sim.FailSandbox(result.Machine.NativeID, "injected failure")
	_, err := f.WithRetryLimit(1).Release(result.ID)
	if failure := backendtest.AssertError(t, err, diagnostic.CodeUncertain, ""); failure.Remedy != diagnostic.RemedyForget {
		t.Errorf("remedy = %q", failure.Remedy)
	}
	if problem := f.mustSucceed(f.Inspect(result.ID)).Problem; problem == nil || problem.Code != diagnostic.CodeUncertain {
		t.Errorf("problem = %v", problem)
	}
	f.assertWriteCounts(1, 1)
}

func TestAcquire_CreatesOneSandboxPerNameWithLaggingIndex(t *testing.T) {
	forEachRow(t, map[string]bool{"sequential": false, "concurrent": true}, func(f fixture, concurrent bool) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.IndexLag = time.Hour })
		other, otherResult := backendtest.NewFixture(f, f.Sys), make(chan error, 1)
		acquireInOtherLedger := func(daytonasim.Request) {
			_, err := other.Acquire(f.newNamedRequest(0))
			otherResult <- err
		}
		if concurrent {
			f.injectCreateFault(daytonasim.Fault{Before: acquireInOtherLedger})
			f.expectError(diagnostic.CodeRejected, "")(f.Acquire(f.newNamedRequest(0)))
		} else {
			acquireInOtherLedger(daytonasim.Request{})
		}
		env.Must(f, <-otherResult)
		f.expectError(diagnostic.CodeConflict, diagnostic.UnrecordedMachine)(f.Acquire(f.newNamedRequest(0)))
		if count := len(f.sim.ListCreatedSandboxes()); count != 1 || len(f.sim.ListDeleteRequests()) != 0 {
			f.Errorf("%d sandboxes were created, and %d deleted", count, len(f.sim.ListDeleteRequests()))
		}
	})
}

func TestAcquire_IgnoresForgottenSandboxWithSameName(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	forgotten := f.mustSucceed(f.Acquire(f.newNamedRequest(0)))
	restoreScope := f.Sys.SwitchScope(t)
	f.forgetLease(forgotten.ID)
	restoreScope()
	f.AssertMachines(f.mustSucceed(f.Acquire(f.newNamedRequest(0))).ID, 1)
	f.AssertMachines(forgotten.ID, 1)
	f.assertWriteCounts(2, 0)
}

func TestAcquire_ConcurrentRunsOfOneLedgerShareSandbox(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	results := make(chan error, 4)
	for range cap(results) {
		go func() {
			_, err := f.Acquire(f.newNamedRequest(0))
			results <- err
		}()
	}
	for range cap(results) {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
	f.assertWriteCounts(1, 0)
}

func TestAcquire_ErrorMentionsAPIV2OnlyForZeroCPUQuota(t *testing.T) {
	forEachRow(t, map[string]daytonasim.Options{
		"new account": {NewAccount: true},
		"full quota":  {Quota: daytonasim.Resources{CPU: 10}},
	}, func(f fixture, server daytonasim.Options) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { *o = server })
		f.sim.AddSnapshot(daytonasim.Snapshot{Name: "large", Resources: daytonasim.Resources{CPU: 20}})
		_, err := f.Acquire(f.newRequestWithSpec(`{"snapshot":"large"}`))
		backendtest.AssertError(f, err, diagnostic.CodeRejected, "")
		if strings.Contains(err.Error(), "v2") != server.NewAccount {
			f.Errorf("error = %v", err)
		}
	})
}

func TestAcquire_AcceptsOneHundredDomains(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	var domains []string
	encodeSpec := func(count int) json.RawMessage {
		for len(domains) < count {
			domains = append(domains, fmt.Sprintf("host%d.example.com", len(domains)))
		}
		data, _ := json.Marshal(object{"domain_allow_list": domains})
		return data
	}
	f.mustSucceed(f.Acquire(f.newRequestWithSpec(string(encodeSpec(100)))))
	if count := len(strings.Split(f.sim.ListCreatedSandboxes()[0].DomainAllowList, ",")); count != 100 {
		t.Errorf("the sandbox has %d domains", count)
	}
	if _, err := daytona.Driver.ParseSpec(encodeSpec(101)); err == nil {
		t.Error("101 domains were accepted")
	}
}

func TestInspect_ReportsFailedSandboxAsFault(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	result := f.MustAcquire()
	f.sim.FailSandbox(result.Machine.NativeID, "injected failure")
	if m := f.mustSucceed(f.Inspect(result.ID)).Machine; m.Ready || m.Fault == nil || m.Fault.Code != "sandbox_failed" || m.NeedsReplacement {
		t.Errorf("machine = %+v", m)
	}
}

func TestInspect_ReportsPausedSandboxAsStopped(t *testing.T) {
	forEachRow(t, map[string]any{"desired state paused": "paused", "no desired state": nil}, func(f fixture, desired any) {
		id := f.MustAcquire().ID
		f.injectReadFault(sandboxRoute, daytonasim.Fault{Rewrite: func(o object) { o["state"], o["desiredState"] = "paused", desired }})
		if m := f.mustSucceed(f.Inspect(id)).Machine; m.Ready || !m.Stopped {
			f.Errorf("machine = %+v", m)
		}
	})
}

func TestScope_PermanentFailureIsNotTemporary(t *testing.T) {
	forEachRow(t, map[string]func(*fixture){
		"JWT of another organization": func(f *fixture) {
			f.Env = f.Sys.JWTEnv()
			f.Env["CRABBOX_DAYTONA_ORGANIZATION_ID"] = daytonasim.NewOrganization()
		},
		"v0.190 key of another organization": func(f *fixture) {
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Profile = daytonasim.Legacy })
			f.Env["CRABBOX_DAYTONA_ORGANIZATION_ID"] = daytonasim.NewOrganization()
		},
		"501": func(f *fixture) {
			f.injectReadFault("", daytonasim.Fault{Response: daytonasim.NewRawResponse(501, "text/plain", "")})
		},
	}, func(f fixture, misconfigure func(*fixture)) {
		misconfigure(&f)
		for _, unknownErrors := range []bool{false, true} {
			f.sim.UpdateOptions(func(o *daytonasim.Options) { o.UnknownErrors = unknownErrors })
			conn, err := f.Connect()
			env.Must(f, err)
			if _, err := conn.Scope(f.Context(), ""); err == nil || errors.Is(err, diagnostic.ErrTemporary) {
				f.Errorf("error = %v, expected a permanent error", err)
			}
		}
	})
}

func TestScope_FailsWhenErrorMessageVaries(t *testing.T) {
	f := newFixture(t, daytonasim.Options{Profile: daytonasim.Legacy})
	f.Env["CRABBOX_DAYTONA_ORGANIZATION_ID"] = daytonasim.NewOrganization()
	f.injectReadFault("/audit/organizations/*", daytonasim.Fault{Rewrite: func(o object) { o["message"] = fmt.Sprint("no access to ", o["path"]) }})
	conn, err := f.Connect()
	env.Must(t, err)
	if installation, err := conn.Scope(t.Context(), ""); err == nil {
		t.Errorf("scope = %s", installation.Scope)
	}
}

func TestRenew_DetectsMissingRouteWithUnknownErrors(t *testing.T) {
	f := newFixture(t, daytonasim.Options{Profile: daytonasim.Legacy})
	id := f.mustSucceed(f.Acquire(f.newNamedRequest(time.Hour))).ID
	f.sim.UpdateOptions(func(o *daytonasim.Options) { o.UnknownErrors = true })
	f.Fixture = f.WithRetryLimit(2)
	if result := f.mustSucceed(f.renewLease(id, 8*time.Hour)); result.RenewalPending || time.Until(result.Deadline) < 7*time.Hour {
		t.Errorf("deadline = %s, pending = %t", result.Deadline, result.RenewalPending)
	}
}

func TestList_RefusesOversizedPage(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	f.addMarkedSandboxes(1)
	f.injectReadFault(indexRoute, daytonasim.Fault{Rewrite: func(o object) {
		items, _ := o["items"].([]any)
		o["items"] = slices.Repeat(items, 201)
	}})
	if _, err := f.listMachines(); err == nil || errors.Is(err, diagnostic.ErrTemporary) {
		t.Errorf("error = %v, expected a permanent error", err)
	}
}
