package agentsandbox_test

import (
	"fmt"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// assertNoTombstone requires that inspect and release both report the problem, and write nothing.
func (f fixture) assertNoTombstone(id lease.ID, problem string) {
	f.Helper()
	f.Sys.Proxy().ClearRequests()
	result, err := f.WithRetryLimit(2).Inspect(id)
	if result.Problem != nil {
		err = result.Problem
	}
	assertText(f, err, problem)
	_, err = f.WithRetryLimit(2).Release(id)
	assertText(f, err, problem)
	if phase := f.GetLease(id).Phase; !phase.IsOpen() {
		f.Errorf("the lease is %s", phase)
	}
	f.AssertRequestCount(f.Sys.IsWrite, 0)
}

func TestProveAbsent_RejectsClusterWithoutCRDs(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	restoreScope := f.Sys.SwitchToCluster(t, agentsandboxtest.Shared.Get(t).Bare.Get(t))
	f.assertNoTombstone(id, "scope_changed")

	// Regardless of the scope, this 404 does not prove absence.
	connection, err := f.Connect()
	env.Must(t, err)
	_, err = connection.Observe(t.Context(), engine.Target{Address: lease.Address(id.MachineName())})
	assertText(t, err, kubeenv.Claims.Group)
	_, err = f.Acquire(f.newRequest())
	assertError(t, err, diagnostic.CodeRejected, "", kubeenv.Claims.Group)
	if actual := f.runDiagnosis(); actual["scope"] != "ok" || actual["claims"] != "failed" {
		t.Errorf("diagnosis = %v", actual)
	}
	restoreScope()
	f.releaseAndVerify(id)
}

func TestProveAbsent_RejectsRecreatedNamespace(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	env.Must(t, f.ns.Recreate())
	f.assertNoTombstone(id, "scope_changed")
}

func TestProveAbsent_RejectsForbiddenRead(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.Sys.DeleteMachine(t, id)
	f.setClaimVerbs(`["list","create","delete"]`, "right to release", false)
	f.assertNoTombstone(id, "forbidden")
}

func TestProveAbsent_RejectsUnrelatedNotFound(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.Sys.DeleteMachine(t, id) // with no pod remaining, only the response determines the result
	for _, details := range []*metav1.StatusDetails{
		nil,
		{Group: kubeenv.Claims.Group, Kind: "sandboxclaims", Name: "another"},
		{Group: kubeenv.Claims.Group, Kind: "sandboxwarmpools", Name: id.MachineName()},
		{Group: "example.com", Kind: "sandboxclaims", Name: id.MachineName()},
	} {
		rule := f.Sys.Proxy().AddRule(faultproxy.Rule{
			Match: isClaimRead, Times: faultproxy.Always, Response: newStatusResponse(t, http.StatusNotFound, metav1.StatusReasonNotFound, "not found", details),
		})
		f.assertNoTombstone(id, "not found")
		rule.Remove()
	}
	f.releaseAndVerify(id)
}

func TestProveAbsent_RejectsUnreadablePodList(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.Sys.DeleteMachine(t, id)
	for _, response := range []*faultproxy.Response{
		{Status: http.StatusNotFound},
		newJSONResponse(t, http.StatusOK, struct{}{}),
		newJSONResponse(t, http.StatusOK, metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}),
	} {
		rule := f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(http.MethodGet, "/pods"), Times: faultproxy.Always, Response: response})
		f.assertNoTombstone(id, "pods")
		rule.Remove()
	}
}

func TestList_ReadsEveryPage(t *testing.T) {
	t.Parallel()
	sys := agentsandboxtest.NewInNamespace(t, agentsandboxtest.Shared.Get(t).Other.Get(t).NewNamespace(t, 0))
	const markedCount = 101
	for i := range markedCount {
		sys.AddClaim(t, fmt.Sprint("claim-", i), map[string]string{"crabbox.dev/lease-id": string(backendtest.NewID())}, nil)
	}
	sys.AddClaim(t, "unmarked", nil, nil)
	connection, err := backendtest.NewFixture(t, sys).Connect()
	env.Must(t, err)
	machines, err := connection.List(t.Context(), "")
	if env.Must(t, err); len(machines) != markedCount || len(sys.Proxy().Requests()) != 2 {
		t.Errorf("listed %d claims in %d requests, expected %d in 2", len(machines), len(sys.Proxy().Requests()), markedCount)
	}
}
