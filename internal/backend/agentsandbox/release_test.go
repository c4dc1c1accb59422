package agentsandbox_test

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestExpiry_DeletesWarmSandbox(t *testing.T) {
	f := newWarmFixture(t, 1)
	req := f.newRequest()
	req.TTL = time.Hour
	result := f.MustAcquireRequest(req)
	sandbox := f.listOwnedObjects(kubeenv.Sandboxes, result.ID)[0].GetName()
	if actual := string(result.Machine.Outputs["sandbox_name"]); actual != `"`+sandbox+`"` || !strings.HasPrefix(sandbox, kubeenv.WarmPool+"-") {
		t.Fatalf("sandbox_name = %s, expected the pool's %s", actual, sandbox)
	}

	// Simulate one elapsed hour in the cluster and in the ledger.
	f.Sys.PatchClaim(t, result.ID, `{"spec":{"lifecycle":{"shutdownTime":"2020-01-01T00:00:00Z"}}}`)
	f.AdvanceClock(req.TTL + time.Minute)
	f.waitForReason(result.ID, "ClaimExpired")
	observed, err := f.Inspect(result.ID)
	if env.Must(t, err); observed.Status != lease.StatusExpired || !observed.Machine.Terminal || !strings.HasPrefix(observed.Machine.NotReadyReason, "ClaimExpired") {
		t.Errorf("inspected as %s with %+v", observed.Status, observed.Machine)
	}
	_, err = f.Acquire(req)
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.PastDeadline)
	f.waitUntil("the controller has deleted the pod", func() bool { return len(f.listOwnedObjects(kubeenv.Pods, result.ID)) == 0 })
	f.releaseAndVerify(result.ID)
	f.AssertRequestCount(f.Sys.IsCreate, 1)
}

func TestReap_DeletesExpiredClaim(t *testing.T) {
	f := newFixture(t)
	env.Must(t, f.ns.BlockPodStarts(true))
	req := f.newRequest()
	req.TTL = 3 * time.Second
	if _, err := f.WithRetryLimit(1).Acquire(req); err == nil {
		t.Fatal("a claim whose pod is pending was acquired")
	}
	f.waitForReason(req.ID, "ClaimExpired")
	f.AssertMachines(req.ID, 1)

	ctx, eng := f.NewEngine()
	env.Must(t, eng.Reap(ctx, engine.ReapOptions{Timeout: time.Minute, Report: func(o engine.Outcome) {
		if o.Err != nil {
			t.Error(o.Err)
		}
	}}))
	f.AssertMachines(req.ID, 0)
	if stored := f.GetLease(req.ID); stored.Phase != lease.Released || stored.Reason != lease.Expired {
		t.Errorf("the lease is %s (%s)", stored.Phase, stored.Reason)
	}
}

func TestRelease_StaysReleasingDuringDeletion(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.blockDeletions(id)
	for range 2 {
		_, err := f.WithRetryLimit(3).Release(id)
		assertError(t, err, diagnostic.CodeNotReleased, "")
	}
	f.AssertPhase(id, lease.Releasing)
	f.AssertRequestCount(isDelete, 1)
	observed, err := f.Inspect(id)
	if env.Must(t, err); observed.Machine == nil || observed.Machine.Ready {
		t.Errorf("a claim that is being deleted was observed as %+v", observed.Machine)
	}
	env.Must(t, f.ns.BlockPodDeletions(false))
	f.releaseAndVerify(id)
}

func TestRelease_WaitsForOrphanedPod(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.blockDeletions(id)
	env.Must(t, f.ns.Admin(kubeenv.Claims).Delete(t.Context(), id.MachineName(), metav1.DeleteOptions{}))
	_, err := f.Inspect(id)
	env.Must(t, err)
	f.AssertPhase(id, lease.Acquired)
	_, err = f.WithRetryLimit(3).Release(id)
	assertError(t, err, diagnostic.CodeNotReleased, "", id.MachineName())
	env.Must(t, f.ns.BlockPodDeletions(false))
	f.releaseAndVerify(id)
}

func TestDelete_ConvertsBackgroundDeletionToForeground(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.Sys.PatchClaim(t, id, `{"metadata":{"finalizers":["example.com/audit"]}}`)
	env.Must(t, f.ns.Admin(kubeenv.Claims).Delete(t.Context(), id.MachineName(), metav1.DeleteOptions{}))
	_, err := f.WithRetryLimit(1).Release(id)
	assertError(t, err, diagnostic.CodeNotReleased, "", "example.com/audit")
	f.waitUntil("only the finalizer remains", func() bool {
		return len(f.listOwnedObjects(kubeenv.Pods, id)) == 0 && len(f.Sys.GetClaim(t, id).GetFinalizers()) == 1
	})
	_, err = f.WithRetryLimit(3).Release(id)
	assertError(t, err, diagnostic.CodeNotReleased, "", "example.com/audit")
	f.AssertRequestCount(isDelete, 1)
	f.Sys.PatchClaim(t, id, `{"metadata":{"finalizers":null}}`)
	f.releaseAndVerify(id)
}

func TestDelete_SkipsRecreatedClaim(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	replaced := make(chan struct{})
	resume := sync.OnceFunc(func() { close(replaced) })
	defer resume()
	rule := f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isDelete, Before: func(faultproxy.Request) { <-replaced }})
	ctx, eng := f.NewEngine()
	released := make(chan error, 1)
	go func() {
		_, err := eng.Release(ctx, id, reconcile.Release{})
		released <- err
	}()
	f.waitUntil("the delete is in flight", func() bool { return rule.HitCount() > 0 })
	foreign := f.Sys.ReplaceWithUnlabeled(t, id)
	resume()
	if env.Must(t, <-released); !f.Sys.Exists(t, foreign) {
		t.Error("the foreign claim was deleted")
	}
}

func TestDelete_SendsThrottledRequestOnce(t *testing.T) {
	f := newFixture(t)
	result := f.MustAcquire()
	connection, err := f.Connect()
	env.Must(t, err)
	observed, err := connection.Observe(t.Context(), engine.Target{Location: result.Location, Address: result.Address})
	env.Must(t, err)
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isDelete, Response: &faultproxy.Response{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"2"}}}})
	_, err = observed.Handle.Delete(t.Context())
	if transient, ok := errors.AsType[*engine.TransientError](err); !ok || transient.RetryAfter != 2*time.Second {
		t.Errorf("Delete = %v, expected a transient error with Retry-After 2s", err)
	}
	f.AssertRequestCount(isDelete, 1)
}

func TestRelease_IgnoresPoolChanges(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest()
	f.MustAcquireRequest(req)
	f.Sys.PatchClaim(t, req.ID, `{"spec":{"warmPoolRef":{"name":"another"}}}`)
	env.Must(t, f.ns.Admin(kubeenv.WarmPools).Delete(t.Context(), kubeenv.WarmPool, metav1.DeleteOptions{}))
	_, err := f.Acquire(req)
	assertError(t, err, diagnostic.CodeConflict, diagnostic.IdentityMismatch, `"another"`)
	f.releaseAndVerify(req.ID)
}
