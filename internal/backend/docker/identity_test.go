package docker_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestRelease_LostCreateRequiresRecordedEngine(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, dockertest.NewOnEngine(t, dockerenv.New(t)))
	req, _ := f.interruptCreate(faultproxy.DropRequest)
	otherLease := f.MustAcquire()
	env.Must(t, f.Sys.Engine.Restart())
	f.MustRelease(f.MustAcquire().ID)
	f.AdvancePastSettleTime()

	restoreScope := f.Sys.SwitchScope(t)
	_, err := f.Release(req.ID)
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.ScopeChanged)
	f.AssertPhase(req.ID, lease.Submitted)

	restoreScope()
	if actual := f.MustRelease(req.ID).Reason; actual != lease.NeverObserved {
		t.Errorf("released as %s", actual)
	}
	if result, err := f.Inspect(otherLease.ID); err != nil || result.Status != lease.StatusAcquired || result.IsReady() {
		t.Errorf("after the restart the other lease is %s (%v), expected it acquired and stopped", result.Status, err)
	}
}

func TestObserve_FindsRenamedContainer(t *testing.T) {
	t.Parallel()
	createUnbound := func(f fixture) lease.ID {
		req, rule := f.interruptCreate(faultproxy.DelayDelivery)
		_, err := rule.Deliver()
		env.Must(f, err)
		f.AdvancePastSettleTime()
		return req.ID
	}
	for name, c := range map[string]struct {
		create func(fixture) lease.ID
		replay bool
	}{
		"bound":             {func(f fixture) lease.ID { return f.MustAcquire().ID }, true},
		"unbound, acquired": {createUnbound, true},
		"unbound, released": {createUnbound, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			id := c.create(f)
			owned := f.AssertMachines(id, 1)[0]
			f.postToEngine("/containers/" + owned.Instance + "/rename?name=renamed-" + string(id))
			foreign := f.Sys.CreateContainer(t, id.MachineName(), nil)
			if c.replay {
				if m := f.MustAcquireRequest(f.NewRequest(id, nil)).Machine; m.NativeID != owned.Instance || m.Name != "renamed-"+string(id) || !m.Ready {
					t.Errorf("acquired %+v, expected %v", m, owned)
				}
			}
			f.MustRelease(id)
			if !f.Sys.Exists(t, foreign) {
				t.Error("the container that reused the name was deleted")
			}
			f.AssertRequestCount(f.Sys.IsCreate, 1)
		})
	}
}

func TestObserve_RefusesContainerWhoseNameIsRecordedID(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquire()
	f.Sys.DeleteMachine(t, result.ID)
	f.Sys.CreateContainer(t, result.Machine.NativeID, nil)
	if _, err := f.Release(result.ID); err == nil || !strings.Contains(err.Error(), result.Machine.NativeID) {
		t.Errorf("release: %v", err)
	}
	f.AssertRequestCount(isRemove, 0)
}

func TestObserve_ListedContainerIsNotAbsent(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquire()
	gatewayResponse := newEngineResponse(http.StatusNotFound, "No such container: "+result.Machine.NativeID)
	gatewayResponse.Header.Del("Api-Version")
	for name, response := range map[string]*faultproxy.Response{
		"another container": newEngineResponse(http.StatusNotFound, "No such container: other"),
		"an unknown route":  newEngineResponse(http.StatusNotFound, "page not found"),
		"another status":    newEngineResponse(http.StatusInternalServerError, "No such container: "+result.Machine.NativeID),
		"a gateway":         gatewayResponse,
	} {
		rule := f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute("", result.Machine.NativeID+"/json"), Times: faultproxy.Always, Response: response})
		if _, err := f.Inspect(result.ID); err == nil {
			t.Errorf("%s was treated as absence", name)
		}
		rule.Remove()
	}
}

func TestAcquire_DetectsIDCreatedByOtherLedger(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, eng := f.NewEngine()
	_, err := eng.Acquire(ctx, f.NewRequest(backendtest.NewID(), nil))
	env.Must(t, err)
	id := newFixture(t).MustAcquire().ID
	f.postToEngine("/containers/" + id.MachineName() + "/rename?name=" + id.MachineName() + "-moved") // so that only its label identifies it
	_, err = eng.Acquire(ctx, f.NewRequest(id, nil))
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	f.AssertRequestCount(f.Sys.IsCreate, 1)
}

func TestCreate_RejectedOnNameConflict(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	req := f.NewRequest(backendtest.NewID(), nil)
	foreign := f.Sys.CreateContainer(t, req.ID.MachineName(), nil)
	f.assertFailure(req, diagnostic.CodeRejected, req.ID.MachineName())
	_, err := f.Release(req.ID)
	env.Must(t, err)
	f.AssertPhase(req.ID, lease.Rejected)
	if f.AssertRequestCount(f.Sys.IsWrite, 1); !f.Sys.Exists(t, foreign) {
		t.Error("the foreign container was deleted")
	}
}

func TestCreate_AdoptsContainerAfterErrorResponse(t *testing.T) {
	t.Parallel()
	for name, response := range map[string]*faultproxy.Response{
		"an authorization plugin": newEngineResponse(http.StatusForbidden, "authorization denied by plugin"),
		"the engine's 500":        newEngineResponse(http.StatusInternalServerError, "i/o error"),
		"a gateway's 409":         {Status: http.StatusConflict},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Fault: faultproxy.DropResponse, Response: response})
			f.AssertMachines(f.MustAcquire().ID, 1)
			f.AssertRequestCount(f.Sys.IsCreate, 1)
		})
	}
}

func TestVerify_RefusesMismatchedSettings(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]map[string]any{
		"its image":  {"Image": newFixture(t).createImage("{}")},
		"privileged": {"Image": "docker.io/library/" + dockerenv.Image, "HostConfig": map[string]bool{"Privileged": true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			req, _ := f.interruptCreate(faultproxy.DropRequest)
			body["Labels"] = f.GetLease(req.ID).CreateMetadata("").Labels
			f.Sys.Do(t, http.MethodPost, "/containers/create?name="+req.ID.MachineName(), body, nil)
			_, err := f.Acquire(req)
			if backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.IdentityMismatch); !strings.Contains(err.Error(), name) {
				t.Errorf("%q does not report %q", err, name)
			}
			f.AssertRequestCount(isStart, 0)
		})
	}
}

func TestCreate_LabelsExemptFromCrabboxCleanup(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquire()
	f.postToEngine("/containers/" + result.Machine.NativeID + "/stop?t=0")
	if replayed := f.MustAcquireRequest(f.NewRequest(result.ID, nil)); replayed.IsReady() || replayed.Status != lease.StatusAcquired {
		t.Errorf("the replay left the lease %s, ready: %v", replayed.Status, replayed.IsReady())
	}
	// The Crabbox CLI lists by the first two labels, and deletes a stopped container without the third.
	inspected := f.Sys.InspectContainer(t, result.Machine.NativeID)
	if labels := inspected.Config.Labels; inspected.State.Running || labels["crabbox"] != "true" || labels["provider"] != "local-container" || labels["keep"] != "true" {
		t.Errorf("the container is %s with %v", inspected.State.Status, labels)
	}
}

func TestRelease_SucceedsConcurrentlyOnPausedContainer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquire()
	f.postToEngine("/containers/" + result.Machine.NativeID + "/pause")
	var runs sync.WaitGroup
	for range 4 {
		ctx, engine := f.NewEngine()
		runs.Go(func() {
			if _, err := engine.Release(ctx, result.ID, reconcile.Release{}); err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
	f.AssertMachines(result.ID, 0)
}

func TestLifecycle_LimitsRequestCount(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, eng := f.NewEngine()
	var result engine.Result
	var err error
	for range 2 { // the first iteration also requests the version, the image and the inventory
		f.Sys.Proxy().ClearRequests()
		result, err = eng.Acquire(ctx, f.NewRequest(backendtest.NewID(), nil))
		env.Must(t, err)
	}
	// The requests are the engine ID read, the create, the start, and one inspect each before binding, starting and returning.
	if actual := f.Sys.Proxy().Requests(); len(actual) > 6 {
		t.Errorf("an acquisition sent %d requests", len(actual))
	}
	f.Sys.Proxy().ClearRequests()
	f.MustRelease(result.ID)
	if writes := f.Sys.Proxy().FilterRequests(f.Sys.IsWrite); len(writes) != 1 || !strings.HasSuffix(writes[0].Path, "/containers/"+result.Machine.NativeID) {
		t.Errorf("the release wrote %v", writes)
	}
}

func TestErrors_RedactEchoedSecret(t *testing.T) {
	t.Parallel()
	for code, match := range map[diagnostic.Code]func(faultproxy.Request) bool{
		diagnostic.CodeRejected: faultproxy.MatchRoute(http.MethodPost, "/containers/create"), diagnostic.CodeNotReady: isStart,
	} {
		t.Run(string(code), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			// The secret is too long to be quoted in full, so it must be removed before the text is truncated.
			secret := strings.Repeat("sentinel\n", 100)
			f.Sys.Proxy().AddRule(faultproxy.Rule{Match: match, Response: newEngineResponse(http.StatusBadRequest, "bad \x1b[2Jenv "+secret+strings.Repeat("x", 9000))})
			message := f.assertFailure(f.newRequest(`"env":{"TOKEN":%q}`, secret), code, "env (sensitive)")
			if f.assertNoSecretLeak("sentinel", message); strings.Contains(message, "\x1b") || len(message) > 1000 {
				t.Errorf("the response is not sanitized: %q", message)
			}
		})
	}
}
