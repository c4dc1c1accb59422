package agentsandbox_test

import (
	"fmt"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestCreate_UnreachableWebhookLeavesIDUsable(t *testing.T) {
	f := newFixture(t)
	webhook := f.ns.DenyNextClaim(t, "unused message")
	webhook.Stop()
	req := f.newRequest()
	_, err := f.WithRetryLimit(1).Acquire(req)
	assertError(t, err, diagnostic.CodeRejected, "", "failed calling webhook")
	f.AssertRequestCount(f.Sys.IsCreate, 1)
	env.Must(t, webhook.Remove())
	f.MustAcquireRequest(req)
}

func TestCreate_StaysUncertainAfterNonWebhook500(t *testing.T) {
	f := newFixture(t)
	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match:    f.Sys.IsCreate,
		Response: newStatusResponse(t, http.StatusInternalServerError, metav1.StatusReasonInternalError, "etcdserver: request timed out", nil),
	})
	_, err := f.WithRetryLimit(1).Acquire(f.newRequest())
	backendtest.AssertError(t, err, diagnostic.CodeUncertain, "")
}

func TestAcquire_FailsOnPodLabelConflict(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{0, 1} {
		t.Run(fmt.Sprint(replicas, " warm"), func(t *testing.T) {
			f := newWarmFixture(t, replicas)
			patch := `{"spec":{"podTemplate":{"metadata":{"labels":{"sandbox.users.io/team":"ops"}}}}}`
			_, err := f.ns.Admin(kubeenv.Templates).Patch(t.Context(), kubeenv.Template, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			env.Must(t, err)
			f.MustAcquire() // after this, the controller has observed the template
			req := f.newRequest(`"pod_labels":{"sandbox.users.io/team":"build"}`)
			_, err = f.WithRetryLimit(100).Acquire(req)
			assertError(t, err, diagnostic.CodeNotReady, "", "sandbox.users.io/team")
			f.releaseAndVerify(req.ID)
		})
	}
}

func TestList_ToleratesUndecodableClaim(t *testing.T) {
	f := newFixture(t)
	other := backendtest.NewID()
	f.Sys.AddClaim(t, other.MachineName(), map[string]string{"crabbox.dev/lease-id": string(other)}, nil)
	malformed := f.Sys.GetClaim(t, other).Object
	malformed["status"] = map[string]any{"conditions": "of another version"}
	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: func(r faultproxy.Request) bool { return r.Query.Get("labelSelector") == "crabbox.dev/lease-id" },
		Times: faultproxy.Always,
		Response: newJSONResponse(t, http.StatusOK, map[string]any{
			"apiVersion": malformed["apiVersion"], "kind": "SandboxClaimList",
			"metadata": map[string]string{"resourceVersion": "1"}, "items": []any{malformed},
		}),
	})
	f.releaseAndVerify(f.MustAcquire().ID)
	f.AssertRequestCount(func(r faultproxy.Request) bool { return r.Query.Get("labelSelector") == "crabbox.dev/lease-id" }, 0)

	connection, err := f.Connect()
	env.Must(t, err)
	machines, err := connection.List(t.Context(), "")
	if env.Must(t, err); len(machines) != 1 || machines[0].Labels[lease.LabelLease] != string(other) {
		t.Errorf("listed %+v, expected the claim of %s", machines, other)
	}
}
