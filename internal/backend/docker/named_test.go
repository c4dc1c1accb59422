package docker_test

import (
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// acquireNamedLease acquires a container under a new name, with the attributes.
func (f fixture) acquireNamedLease(attributes string, args ...any) engine.Result {
	f.Helper()
	req := f.newRequest(attributes, args...)
	req.ID, req.Name = "", lease.Name("test/"+req.ID.MachineName())
	return f.MustAcquireRequest(req)
}

func (f fixture) startLease(id lease.ID) (engine.Result, error) {
	ctx, engine := f.NewEngine()
	return engine.Update(ctx, id, reconcile.Update{Start: true, WaitForReady: true})
}

func TestStart_ResumesStoppedOrPausedContainer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.acquireNamedLease(`"user":"0"`)
	for _, action := range []string{"/stop?t=0", "/pause"} {
		f.postToEngine("/containers/" + result.Machine.NativeID + action)
		observed, err := f.Inspect(result.ID)
		if env.Must(t, err); !observed.Machine.Stopped {
			t.Errorf("after %s the container is not reported as stopped", action)
		}
		started, err := f.startLease(result.ID)
		env.Must(t, err)
		if status := f.Sys.InspectContainer(t, result.Machine.NativeID).State.Status; status != "running" || !started.IsReady() {
			t.Errorf("after %s and a start it is %s", action, status)
		}
	}
}

func TestStart_RedactsContainerEnvironment(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.acquireNamedLease(`"env":{"TOKEN":"sentinel"}`)
	f.postToEngine("/containers/" + result.Machine.NativeID + "/stop?t=0")
	f.respondWithError(isStart, http.StatusInternalServerError, "bad env sentinel")
	_, err := f.startLease(result.ID)
	if backendtest.AssertError(t, err, diagnostic.CodeBackendError, ""); !strings.Contains(err.Error(), "bad env") {
		t.Errorf("%q lacks the engine's message", err)
	}
	f.assertNoSecretLeak("sentinel", err.Error())
}

func TestCreate_ClearsInheritedNameLabel(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.acquireNamedLease(`"user":"0"`)
	f.postToEngine("/commit?container=" + result.Machine.NativeID + "&repo=" + result.ID.MachineName())
	f.MustRelease(result.ID)
	f.MustAcquireRequest(f.newRequest(`"image":%q`, result.ID.MachineName()))

	ctx, engine := newFixture(t).NewEngine()
	_, err := engine.ImportName(ctx, result.Name, []lease.Site{result.Site()})
	backendtest.AssertError(t, err, diagnostic.CodeNotFound, "")
}
