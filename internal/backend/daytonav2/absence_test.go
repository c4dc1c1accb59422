package daytonav2_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/google/uuid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
)

func TestInspect_LostSandboxIsNotAbsent(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	acquired := f.MustAcquire()
	f.Sys.Sim.SetStatus(acquired.Machine.NativeID, daytonav2sim.Lost)
	if inspected := f.MustInspect(acquired.ID); inspected.Phase != lease.Acquired || inspected.IsReady() || inspected.Machine.Fault == nil {
		t.Errorf("inspected as %s with %+v, expected acquired with a fault", inspected.Phase, inspected.Machine)
	}
	f.MustRelease(acquired.ID)
}

func TestProveAbsent_RefusesSiblingProjectKey(t *testing.T) {
	for name, forbid := range map[string]bool{"404": false, "403": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, daytonav2sim.Options{ForbidOtherProject: forbid})
			acquired := f.MustAcquire()
			f.Env["CRABBOX_DAYTONA_V2_API_KEY"] = f.Sys.Sim.AddKey(uuid.NewString())
			_, err := f.Release(acquired.ID)
			backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.ScopeChanged)
			f.AssertPhase(acquired.ID, lease.Acquired)

			connection, err := f.Connect()
			env.Must(t, err)
			for _, l := range []lease.Lease{acquired.Lease, acquired.WithoutIdentity()} {
				if proof, err := connection.ProveAbsent(t.Context(), engine.NewTarget(l), engine.Observation{}); err == nil {
					t.Errorf("with the identity %v, the key proved: %s", l.Identity, proof.Evidence)
				}
			}
		})
	}
}

func TestProveAbsent_RefusesIncompleteEvidence(t *testing.T) {
	newResponse := func(status int, code, source string) *faultproxy.Response {
		return &faultproxy.Response{Status: status, Body: fmt.Sprintf(`{"code":%q,"message":"no","source":%q}`, code, source)}
	}
	notFound, emptyPage := newResponse(http.StatusNotFound, "NOT_FOUND", "DAYTONA_API"), &faultproxy.Response{Status: http.StatusOK, Body: `{"sandboxes":[]}`}
	for name, row := range map[string]struct{ get, search *faultproxy.Response }{
		"the router's 404":       {newResponse(http.StatusNotFound, "NOT_FOUND", "DAYTONA_ROUTER"), emptyPage},
		"another region's 404":   {notFound, nil},
		"search is not enabled":  {notFound, newResponse(http.StatusNotImplemented, "SEARCH_NOT_CONFIGURED", "DAYTONA_API")},
		"search is unavailable":  {notFound, newResponse(http.StatusServiceUnavailable, "SEARCH_UNAVAILABLE", "DAYTONA_API")},
		"search has no list":     {notFound, &faultproxy.Response{Status: http.StatusOK, Body: `{}`}},
		"search never completes": {notFound, &faultproxy.Response{Status: http.StatusOK, Body: `{"sandboxes":[],"next_cursor":"1"}`}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, daytonav2sim.Options{})
			acquired := f.MustAcquire()
			for path, response := range map[string]*faultproxy.Response{"/sandboxes/" + acquired.Machine.NativeID: row.get, "/sandboxes/search": row.search} {
				if response != nil {
					f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(http.MethodGet, path), Times: faultproxy.Always, Response: response})
				}
			}
			if _, err := f.WithRetryLimit(2).Release(acquired.ID); err == nil || !f.GetLease(acquired.ID).Phase.IsOpen() {
				t.Errorf("release returned %v, and left the lease %s", err, f.GetLease(acquired.ID).Phase)
			}
		})
	}
}

func TestProveAbsent_RefusesRelabelledSandbox(t *testing.T) {
	f := newFixture(t, daytonav2sim.Options{})
	request := f.newRequest(`{}`)
	f.AddCreateRule(faultproxy.Rule{Fault: faultproxy.DropResponse, After: func(faultproxy.Request) {
		f.Sys.Sim.SetLabels(f.Sys.Sim.Sandboxes()[0].ID, nil)
	}})
	_, err := f.WithRetryLimit(2).Acquire(request)
	backendtest.AssertError(t, err, diagnostic.CodeUncertain, "")
	f.AdvancePastSettleTime()
	f.Sys.Proxy().ClearRequests()
	_, err = f.Release(request.ID)
	backendtest.AssertError(t, err, diagnostic.CodeUncertain, "")
	f.AssertNoWrites()
}
