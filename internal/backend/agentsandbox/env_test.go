package agentsandbox_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestWriteOnlyEnv_IsSentAndNotCompared(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest(`"env":{"A":"plain"}`)
	req.WriteOnlyEnv = lease.Secrets{"TOKEN": "first $(A)"}
	f.MustAcquireRequest(req)
	req.WriteOnlyEnv = lease.Secrets{"TOKEN": "second"}
	f.MustAcquireRequest(req)
	if pod := fmt.Sprint(f.listOwnedObjects(kubeenv.Pods, req.ID)); !strings.Contains(pod, "[map[name:A value:plain] map[name:TOKEN value:first $$(A)]]") {
		t.Errorf("the pod lacks the first environment: %s", pod)
	}
	f.AssertRequestCount(f.Sys.IsWrite, 1)
}

func TestCheckCreate_RefusesInvalidEnv(t *testing.T) {
	f := newFixture(t)
	const maxValueBytes = 128<<10 - len("A=\x00")
	req := f.newRequest(fmt.Sprintf(`"env":{"A":%q}`, strings.Repeat("x", maxValueBytes+1)))
	_, err := f.Acquire(req)
	assertError(t, err, diagnostic.CodeRejected, "", "agent_sandbox.env ")

	req = f.NewRequest(req.ID, nil)
	for _, env := range []lease.Secrets{{"A": strings.Repeat("x", maxValueBytes+1)}, {"A": strings.Repeat("x", 128<<10)}, {"CLÉ": "x"}} {
		req.WriteOnlyEnv = env
		_, err = f.Acquire(req)
		assertText(t, err, "agent_sandbox.env_wo ")
	}
	f.AssertRequestCount(f.Sys.IsCreate, 0)
	req.WriteOnlyEnv = lease.Secrets{"A": strings.Repeat("x", maxValueBytes)}
	f.MustAcquireRequest(req)
}

func TestDelete_RedactsEnvironment(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquireRequest(f.newRequest(`"env":{"TOKEN":"hunter2-secret"}`)).ID
	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match:    faultproxy.MatchRoute(http.MethodDelete, ""),
		Response: newStatusResponse(t, http.StatusForbidden, metav1.StatusReasonForbidden, "bad hunter2-secret", nil),
	})
	_, err := f.Release(id)
	assertText(t, err, "bad (sensitive)")
}
