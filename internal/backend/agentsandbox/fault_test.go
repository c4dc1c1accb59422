package agentsandbox_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

var isPodList = faultproxy.MatchRoute(http.MethodGet, "/pods")

func (f fixture) patchObject(resource schema.GroupVersionResource, name, patch string, subresource ...string) {
	f.Helper()
	_, err := f.ns.Admin(resource).Patch(f.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	env.Must(f, err)
}

func (f fixture) evictPod(id lease.ID) {
	f.Helper()
	f.patchObject(kubeenv.Pods, id.MachineName(),
		`{"status":{"phase":"Failed","reason":"Evicted","message":"emptyDir limit","conditions":[{"type":"Ready","status":"False"}]}}`, "status")
	f.waitForReason(id, "PodFailed")
}

// assertFault inspects the lease. An empty code means no fault.
func (f fixture) assertFault(id lease.ID, code lease.WarningCode, needsReplacement bool) lease.Warning {
	f.Helper()
	result, err := f.Inspect(id)
	env.Must(f, err)
	var fault lease.Warning
	if result.Machine.Fault != nil {
		fault = *result.Machine.Fault
	}
	if result.IsReady() || fault.Code != code || result.Machine.NeedsReplacement != needsReplacement {
		f.Errorf("ready = %t, fault = %+v, NeedsReplacement = %t", result.IsReady(), fault, result.Machine.NeedsReplacement)
	}
	return fault
}

func TestInspect_EvictedPodNeedsReplacement(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.evictPod(id)
	if fault := f.assertFault(id, "pod_failed", true); !strings.Contains(fault.Message, "Evicted") {
		t.Errorf("message = %q, expected the pod's reason", fault.Message)
	}
	f.AssertRequestCount(isDelete, 0)
}

func TestInspect_UnconfirmedPodFailureNeedsNoReplacement(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	f.evictPod(id)
	newPodList := func(pods ...map[string]any) *faultproxy.Response {
		return newJSONResponse(t, http.StatusOK, map[string]any{"kind": "PodList", "metadata": metav1.ListMeta{ResourceVersion: "1"}, "items": pods})
	}
	terminating, restarted := f.listOwnedObjects(kubeenv.Pods, id)[0], f.listOwnedObjects(kubeenv.Pods, id)[0]
	terminating.SetDeletionTimestamp(new(metav1.Now()))
	restarted.Object["status"] = map[string]any{"phase": "Pending"}
	for _, response := range []*faultproxy.Response{
		newStatusResponse(t, http.StatusForbidden, metav1.StatusReasonForbidden, "no", nil), {Status: http.StatusGatewayTimeout},
		newPodList(), newPodList(terminating.Object), newPodList(restarted.Object),
	} {
		f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isPodList, Response: response})
		f.assertFault(id, "sandbox_not_running", false)
	}
}

func TestInspect_FailedPodWithVolumeNeedsNoReplacement(t *testing.T) {
	f := newFixture(t)
	id, _ := f.acquireWithVolume(false)
	f.evictPod(id)
	f.assertFault(id, "pod_failed", false)

	// The documented recovery: the controller replaces a deleted pod, and retains its volumes.
	env.Must(t, f.ns.Admin(kubeenv.Pods).Delete(t.Context(), id.MachineName(), metav1.DeleteOptions{}))
	f.waitUntil("the claim is ready", func() bool { return f.Sys.GetCondition(t, id).Running })
}

func TestInspect_CompletedOrSuspendedSandboxNeedsNoReplacement(t *testing.T) {
	f := newFixture(t)
	completed, suspended := f.MustAcquire().ID, f.MustAcquire().ID
	env.Must(t, f.ns.FinishPod(completed.MachineName(), kubeenv.Succeeded))
	f.patchObject(kubeenv.Sandboxes, suspended.MachineName(), `{"spec":{"operatingMode":"Suspended"}}`)
	for id, reason := range map[lease.ID]string{completed: "PodSucceeded", suspended: "SandboxSuspended"} {
		f.waitForReason(id, reason)
		f.assertFault(id, "sandbox_not_running", false)
	}
}

func TestScope_CredentialPluginFailureIsNotTemporary(t *testing.T) {
	f := newFixture(t)
	delete(f.Env, "CRABBOX_AGENT_SANDBOX_TOKEN")
	f.Settings = []byte(`{"exec":{"command":"false"}}`)
	connection, err := f.Connect()
	env.Must(t, err)
	if _, err := connection.Scope(t.Context(), ""); !errors.Is(err, diagnostic.ErrDenied) || errors.Is(err, diagnostic.ErrTemporary) {
		t.Errorf("error = %v, expected a permanent denial", err)
	}
}

func TestList_RefusesUnboundedResponse(t *testing.T) {
	f := newFixture(t)
	connection, err := f.Connect()
	env.Must(t, err)
	for _, body := range []string{
		`{"resourceVersion":"1"},"items":[` + strings.Repeat("{},", 100_000) + `{}]}`,
		`{"resourceVersion":"1","continue":"again"},"items":[]}`,
	} {
		rule := f.Sys.Proxy().AddRule(faultproxy.Rule{Times: 300, Response: &faultproxy.Response{
			Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: `{"kind":"SandboxClaimList","metadata":` + body,
		}})
		if machines, err := connection.List(t.Context(), ""); err == nil || errors.Is(err, diagnostic.ErrTemporary) || rule.HitCount() == 300 {
			t.Errorf("listed %d claims in %d requests; error = %v", len(machines), rule.HitCount(), err)
		}
		rule.Remove()
	}
}
