package daytona_test

import (
	"encoding/json"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func newOptions(settings string, env map[string]string) backend.Options {
	return backend.Options{Settings: json.RawMessage(settings), Env: func(name string) string { return env[name] }}
}

func TestRelease_SucceedsAfterKeyRotation(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	id := f.MustAcquire().ID
	f.sim.RotateKey()
	f.expectError(diagnostic.CodeBackendError, "", "Invalid credentials")(f.Inspect(id))
	f.Env = f.Sys.Env()
	for range 2 {
		f.assertReleased(f.mustSucceed(f.Release(id)), lease.Destroyed)
	}
	f.assertWriteCounts(1, 1)
}

func TestAcquire_RequiresDeletePermission(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	id := f.MustAcquire().ID
	f.Env["CRABBOX_DAYTONA_API_KEY"] = f.sim.AddKey(daytonasim.Key{Permissions: []daytonasim.Permission{daytonasim.WriteSandboxes}})
	f.expectError(diagnostic.CodeRejected, "", "delete:sandboxes")(f.Acquire(f.newRequest()))
	f.expectError(diagnostic.CodeNotReleased, "", "Access denied", "delete:sandboxes")(f.Release(id))
	f.AssertMachines(id, 1)
	f.assertWriteCounts(1, 1)
}

func TestAcquire_RefusesOrganizationMismatch(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	f.Settings = json.RawMessage(`{"organization_id":"` + daytonasim.NewOrganization() + `"}`)
	f.expectError(diagnostic.CodeRejected, "", f.sim.Organization())(f.Acquire(f.newRequest()))
	f.assertWriteCounts(0, 0)
}

func TestInspect_RetriesTransientErrors(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	id := f.MustAcquire().ID
	for _, response := range []*daytonasim.Response{daytonasim.NewErrorResponse(403, "Invalid authentication context"), daytonasim.NewRateLimitResponse("authenticated", 1), daytonasim.NewDroppedResponse()} {
		f.sim.InjectFault(daytonasim.Fault{Response: response})
	}
	if !f.mustSucceed(f.Inspect(id)).IsReady() {
		t.Error("the lease is not ready")
	}
	f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Maintenance = true })
	f.expectError(diagnostic.CodeBackend, "", "maintenance")(f.Inspect(id))
}

func TestAcquire_RefusesEndpointOutsideAPI(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	f.Env["CRABBOX_DAYTONA_API_URL"] = f.Sys.Proxy().URL() + "/dashboard"
	f.expectError(diagnostic.CodeRejected, "", "/api")(f.Acquire(f.newRequest()))
	f.Env["CRABBOX_DAYTONA_API_URL"] = f.Sys.Proxy().URL() + "/\r\n"
	f.MustAcquire()
}

func TestDiagnose_ReportsEachCheck(t *testing.T) {
	type row struct {
		arrange  func(*fixture)
		expected string
	}
	useLegacyServer := func(f *fixture) { f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Profile = daytonasim.Legacy }) }
	forEachRow(t, map[string]row{
		"healthy":                {func(*fixture) {}, "reach ok, scope ok, rights ok, inventory ok"},
		"a JWT":                  {func(f *fixture) { f.Env = f.Sys.JWTEnv() }, "reach ok, scope ok, rights ok, inventory ok"},
		"a revoked key":          {func(f *fixture) { f.sim.RotateKey() }, "reach failed"},
		"v0.190 with no sandbox": {useLegacyServer, "reach ok, scope failed, rights ok, inventory ok"},
		"v0.190":                 {func(f *fixture) { useLegacyServer(f); f.sim.AddSandbox(daytonasim.Sandbox{}) }, "reach ok, scope ok, rights ok, inventory ok"},
		"no database list": {
			func(f *fixture) {
				f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Paginated = daytonasim.PaginatedGone })
			},
			"reach ok, scope ok, rights ok, inventory ok",
		},
		"a read-only key": {
			func(f *fixture) {
				f.Env["CRABBOX_DAYTONA_API_KEY"] = f.sim.AddKey(daytonasim.Key{Permissions: []daytonasim.Permission{}})
			},
			"reach ok, scope ok, rights failed, inventory ok",
		},
	}, func(f fixture, testCase row) {
		testCase.arrange(&f)
		conn, err := f.Connect()
		env.Must(f, err)
		var actual []string
		for _, check := range conn.Diagnose(f.Context()) {
			actual = append(actual, check.Name+" "+string(check.Result))
		}
		if strings.Join(actual, ", ") != testCase.expected {
			f.Errorf("checks = %q, expected %s", actual, testCase.expected)
		}
		f.assertWriteCounts(0, 0)
	})
}
