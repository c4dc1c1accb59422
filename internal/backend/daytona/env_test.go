package daytona_test

import (
	"maps"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestWriteOnlyEnv_IsSentAndNotCompared(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	req := f.newRequestWithSpec(`{"env":{"A":"plain"}}`)
	for _, token := range []string{"first", "second"} {
		req.WriteOnlyEnv = lease.Secrets{"TOKEN": token}
		f.mustSucceed(f.Acquire(req))
	}
	if actual := f.Sys.GetSandbox(t, req.ID).Env; !maps.Equal(actual, map[string]string{"A": "plain", "TOKEN": "first"}) {
		t.Errorf("the sandbox has the environment %v", actual)
	}
	f.assertWriteCounts(1, 0)
}

func TestWriteOnlyEnv_CountsTowardsRequestLimit(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	req := f.newRequestWithSpec(newEnvSpec(60_000))
	req.WriteOnlyEnv = lease.Secrets{"TOKEN": strings.Repeat("x", 60_000)}
	f.expectError(diagnostic.CodeRejected, "", "daytona.env_wo")(f.Acquire(req))
	f.assertWriteCounts(0, 0)
}

func TestDelete_RedactsEnvironment(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	result := f.mustSucceed(f.Acquire(f.newRequestWithSpec(`{"env":{"TOKEN":"hunter2-secret"}}`)))
	f.sim.InjectFault(daytonasim.Fault{Method: http.MethodDelete, Response: daytonasim.NewErrorResponse(http.StatusBadRequest, "bad hunter2-secret")})
	f.expectError(diagnostic.CodeNotReleased, "", "bad (sensitive)")(f.Release(result.ID))
}
