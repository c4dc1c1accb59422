package agentsandbox_test

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

var isPatch = faultproxy.MatchRoute(http.MethodPatch, "")

func (f fixture) newNamedRequest(ttl time.Duration) engine.Request {
	req := f.NewRequest("", nil)
	req.Name, req.TTL = "acme/web/pr-42", ttl
	return req
}

func (f fixture) renewLease(id lease.ID, ttl time.Duration) (engine.Result, error) {
	ctx, eng := f.NewEngine()
	return eng.Update(ctx, id, reconcile.Update{Renew: true, TTL: ttl})
}

// renewWithConcurrentChange runs change between a renewal's read of the claim and its patch.
func (f fixture) renewWithConcurrentChange(id lease.ID, change func()) error {
	f.Helper()
	changed := make(chan struct{})
	resume := sync.OnceFunc(func() { close(changed) })
	defer resume()
	rule := f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isPatch, Before: func(faultproxy.Request) { <-changed }})
	ctx, eng := f.NewEngine()
	renewed := make(chan error, 1)
	go func() {
		_, err := eng.Update(ctx, id, reconcile.Update{Renew: true, TTL: 8 * time.Hour})
		renewed <- err
	}()
	f.waitUntil("the patch is in flight", func() bool { return rule.HitCount() > 0 })
	change()
	resume()
	return <-renewed
}

// getShutdownTime returns the zero time if the claim has no shutdownTime.
func (f fixture) getShutdownTime(id lease.ID) time.Time {
	text, _, _ := unstructured.NestedString(f.Sys.GetClaim(f, id).Object, "spec", "lifecycle", "shutdownTime")
	shutdownAt, _ := time.Parse(time.RFC3339, text)
	return shutdownAt
}

// assertDeadlines checks that the ledger and the claim both expire in about remaining, or never if it is 0.
func (f fixture) assertDeadlines(id lease.ID, remaining time.Duration) {
	f.Helper()
	stored, nativeDeadline := f.GetLease(id), f.getShutdownTime(id)
	matches := remaining == 0 && nativeDeadline.IsZero() || (time.Until(nativeDeadline)-remaining).Abs() < 5*time.Minute
	if !matches || !nativeDeadline.Equal(stored.Deadline) || stored.RenewalPending {
		f.Errorf("ledger deadline = %s (pending: %t), claim deadline = %s, expected both in %s", stored.Deadline, stored.RenewalPending, nativeDeadline, remaining)
	}
}

func TestRenew_UpdatesShutdownTime(t *testing.T) {
	f := newWarmFixture(t, 1)
	id := f.MustAcquireRequest(f.newNamedRequest(0)).ID
	pod := f.listOwnedObjects(kubeenv.Pods, id)[0].GetUID()
	for _, ttl := range []time.Duration{8 * time.Hour, 30 * time.Minute, 0} {
		result, err := f.renewLease(id, ttl)
		if env.Must(t, err); len(result.Warnings) > 0 {
			t.Errorf("renewing for %s warns %q", ttl, result.Warnings)
		}
		f.assertDeadlines(id, ttl)
	}
	if adopted := f.MustAcquireRequest(f.newNamedRequest(time.Hour)); adopted.ID != id || f.listOwnedObjects(kubeenv.Pods, id)[0].GetUID() != pod {
		t.Errorf("the name has %s, expected %s with its first pod", adopted.ID, id)
	}
	f.assertDeadlines(id, time.Hour)
	f.releaseAndVerify(id)
}

func TestRenew_PreservesDeadlineWithoutPatchPermission(t *testing.T) {
	f := newFixture(t)
	f.setClaimVerbs(`["get","list","create","delete"]`, "right to renew", false)
	if actual := f.runDiagnosis()["right to renew"]; actual != string(backend.Warn) {
		t.Errorf("doctor's check is %q", actual)
	}
	id := f.MustAcquireRequest(f.newNamedRequest(time.Hour)).ID
	for _, ttl := range []time.Duration{8 * time.Hour, 0} {
		_, err := f.renewLease(id, ttl)
		if assertText(t, err, "cannot patch"); !errors.Is(err, diagnostic.ErrDenied) {
			t.Errorf("error = %v, expected a denial", err)
		}
		f.assertDeadlines(id, time.Hour)
	}
	if adopted := f.MustAcquireRequest(f.newNamedRequest(8 * time.Hour)); len(adopted.Warnings) != 1 {
		t.Errorf("the adoption warns %q", adopted.Warnings)
	}
	f.assertDeadlines(id, time.Hour)
	f.releaseAndVerify(id)
}

func TestRenew_FailsOnConcurrentExpiry(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquireRequest(f.newNamedRequest(time.Hour)).ID
	err := f.renewWithConcurrentChange(id, func() {
		f.Sys.PatchClaim(t, id, `{"spec":{"lifecycle":{"shutdownTime":"2020-01-01T00:00:00Z"}}}`)
		f.waitForReason(id, "ClaimExpired")
	})
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.PastDeadline)
	if nativeDeadline, stored := f.getShutdownTime(id), f.GetLease(id); nativeDeadline.Year() != 2020 || !stored.Deadline.Equal(nativeDeadline) {
		t.Errorf("claim deadline = %s, lease deadline = %s", nativeDeadline, stored.Deadline)
	}
	f.AssertRequestCount(isPatch, 1)
	if next := f.MustAcquireRequest(f.newNamedRequest(time.Hour)); next.ID == id {
		t.Error("the name still has its expired lease")
	}
	f.AssertMachines(id, 0)
}

func TestRenew_SkipsExpiredClaimWithClockSkew(t *testing.T) {
	f := newFixture(t)
	f.AdvanceClock(-2 * time.Hour)
	req := f.newNamedRequest(time.Hour)
	req.WaitForReady = false
	id := f.MustAcquireRequest(req).ID
	f.waitForReason(id, "ClaimExpired")
	if _, err := f.renewLease(id, 8*time.Hour); err == nil || f.GetLease(id).Deadline.After(f.getShutdownTime(id)) {
		t.Errorf("the renewal returned %v, and the lease deadline is %s", err, f.GetLease(id).Deadline)
	}
	f.AssertRequestCount(isPatch, 0)
}

func TestRenew_FailsAfterEarlyExpiry(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquireRequest(f.newNamedRequest(time.Hour)).ID
	f.Sys.PatchClaim(t, id, `{"spec":{"lifecycle":{"ttlSecondsAfterFinished":0}}}`)
	finished := []byte(`{"status":{"phase":"Succeeded"}}`)
	_, err := f.ns.Admin(kubeenv.Pods).Patch(t.Context(), id.MachineName(), types.MergePatchType, finished, metav1.PatchOptions{}, "status")
	env.Must(t, err)
	f.waitForReason(id, "ClaimExpired")
	_, err = f.renewLease(id, 8*time.Hour)
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.PastDeadline)
	f.AssertRequestCount(isPatch, 0)
}

func TestRenew_SkipsRecreatedClaim(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquireRequest(f.newNamedRequest(time.Hour)).ID
	err := f.renewWithConcurrentChange(id, func() { f.Sys.ReplaceWithIdenticalLabels(t, id) })
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.IdentityMismatch)
	if shutdownAt := f.getShutdownTime(id); !shutdownAt.IsZero() {
		t.Errorf("the other claim's deadline is now %s", shutdownAt)
	}
}

func TestRenew_RetriesAfterConflict(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquireRequest(f.newNamedRequest(time.Hour)).ID
	env.Must(t, f.renewWithConcurrentChange(id, func() { f.Sys.PatchClaim(t, id, `{"metadata":{"labels":{"note":"added"}}}`) }))
	f.assertDeadlines(id, 8*time.Hour)
}

func TestFind_FindsNameWithoutLedger(t *testing.T) {
	f := newFixture(t)
	other := f.newNamedRequest(0)
	other.Name += "0"
	f.MustAcquireRequest(other)
	f.MustAcquireRequest(f.newNamedRequest(0))
	_, err := backendtest.NewFixture(t, f.Sys).Acquire(f.newNamedRequest(0))
	backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.UnrecordedMachine)
	f.AssertRequestCount(f.Sys.IsCreate, 2)
}
