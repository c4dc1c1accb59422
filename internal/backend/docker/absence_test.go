package docker_test

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestScope_IncludesEngineDetails(t *testing.T) {
	t.Parallel()
	connection, err := newFixture(t).Connect()
	env.Must(t, err)
	installation, err := connection.Scope(t.Context(), "")
	env.Must(t, err)
	host, err := os.Hostname()
	env.Must(t, err)
	if details := installation.Details; details["host_name"] != host || details["storage_driver"] == "" || !strings.HasSuffix(details["data_root"], "/data/root") {
		t.Errorf("details = %v", details)
	}
}

func TestRelease_RefusesChangedStorageDriver(t *testing.T) {
	t.Parallel()
	engine := dockerenv.New(t)
	f := newFixtureOn(t, dockertest.NewOnEngine(t, engine))
	result := f.MustAcquire()
	env.Must(t, engine.UseStorageDriver("vfs"))
	_, err := f.Inspect(result.ID)
	env.Must(t, err)
	f.AssertPhase(result.ID, lease.Acquired)
	_, err = f.Release(result.ID)
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.ScopeChanged)

	env.Must(t, engine.UseStorageDriver(result.ScopeDetails["storage_driver"]))
	f.AssertMachines(result.ID, 1)
	f.MustRelease(result.ID)
}

func TestRelease_ReportsLeftoverAnonymousVolume(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	image := f.createImage(`{"Volumes":{"/data":{}}}`)
	unshared, shared := f.MustAcquireRequest(f.newRequest(`"image":%q`, image)), f.MustAcquireRequest(f.newRequest(`"image":%q`, image))
	volume := f.Sys.InspectContainer(t, shared.ID.MachineName()).Mounts[0].Name
	f.Sys.Do(t, http.MethodPost, "/containers/create", map[string]any{
		"Image": image, "HostConfig": map[string]any{"VolumesFrom": []string{shared.ID.MachineName()}},
	}, nil)

	if result := f.MustRelease(unshared.ID); !result.IsCleanupVerified() {
		t.Errorf("leftovers = %q, expected none", result.Leftovers)
	}
	if result := f.MustRelease(shared.ID); result.IsCleanupVerified() || !strings.Contains(strings.Join(result.Leftovers, " "), volume) {
		t.Errorf("leftovers = %q, expected the volume %s", result.Leftovers, volume)
	}
	f.Sys.Do(t, http.MethodGet, "/volumes/"+volume, nil, nil)
}

func TestRelease_ToleratesUnreadableVolume(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquireRequest(f.newRequest(`"mounts":[{"target":"/data"}]`))
	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: faultproxy.MatchRoute(http.MethodGet, "/volumes/.+"), Times: faultproxy.Always,
		Response: newEngineResponse(http.StatusInternalServerError, "the volume plugin is unavailable"),
	})
	if result := f.MustRelease(result.ID); result.IsCleanupVerified() {
		t.Error("the clean-up is reported as verified")
	}
}

func TestRelease_ClassifiesOnlyAuthErrorsAsDenied(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.MustAcquire().ID
	for response, expected := range map[*faultproxy.Response]bool{
		{Status: http.StatusUnauthorized, Body: "sign in"}:                                 true,
		{Status: http.StatusForbidden, Body: "forbidden by rules"}:                         true,
		newEngineResponse(http.StatusForbidden, "authorization denied by plugin opa: no"):  true,
		newEngineResponse(http.StatusForbidden, "this operation is not currently allowed"): false,
	} {
		f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isRemove, Response: response})
		_, err := f.WithRetryLimit(1).Release(id)
		if denied := errors.Is(err, diagnostic.ErrDenied); err == nil || denied != expected {
			t.Errorf("error = %v, denied = %t", err, denied)
		}
		f.Sys.Proxy().ClearRules()
	}
	f.MustRelease(id)
}
