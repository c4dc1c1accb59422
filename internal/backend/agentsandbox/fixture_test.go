package agentsandbox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

var (
	isDelete    = faultproxy.MatchRoute(http.MethodDelete, "")
	isClaimRead = faultproxy.MatchRoute(http.MethodGet, "/sandboxclaims/[^/]+")
)

// A fixture is one parallel test, with a namespace and a ledger of its own.
type fixture struct {
	backendtest.SystemFixture[*agentsandboxtest.System]
	ns *kubeenv.Namespace
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	return newWarmFixture(t, 0)
}

func newWarmFixture(t *testing.T, replicas int) fixture {
	t.Helper()
	t.Parallel()
	sys := agentsandboxtest.NewInNamespace(t, agentsandboxtest.Shared.Get(t).NewNamespace(t, replicas))
	return fixture{SystemFixture: backendtest.NewSystemFixture(t, sys), ns: sys.Namespace}
}

// newRequest returns a request under a new ID, for the plain spec with additional attributes.
func (f fixture) newRequest(attributes ...string) engine.Request {
	plain := strings.TrimSuffix(string(f.Sys.Specs().Plain), "}")
	return f.NewRequest(backendtest.NewID(), json.RawMessage(strings.Join(append([]string{plain}, attributes...), ",")+"}"))
}

// releaseAndVerify also requires that no object of the lease remains.
func (f fixture) releaseAndVerify(id lease.ID) {
	f.Helper()
	f.MustRelease(id)
	if remainingCount := len(f.listOwnedObjects(kubeenv.Sandboxes, id)) + len(f.listOwnedObjects(kubeenv.Pods, id)); remainingCount > 0 {
		f.Errorf("%d sandboxes and pods remain after the release", remainingCount)
	}
}

func (f fixture) listOwnedObjects(resource schema.GroupVersionResource, id lease.ID) []unstructured.Unstructured {
	f.Helper()
	list, err := f.ns.Admin(resource).List(f.Context(), metav1.ListOptions{LabelSelector: "agents.x-k8s.io/claim-uid=" + f.GetLease(id).Identity["claim_uid"]})
	env.Must(f, err)
	return list.Items
}

func (f fixture) waitUntil(description string, condition func() bool) {
	f.Helper()
	env.Must(f, env.WaitUntil(func(context.Context) error {
		if !condition() {
			return fmt.Errorf("still waiting until %s", description)
		}
		return nil
	}))
}

func (f fixture) waitForReason(id lease.ID, reason string) {
	f.Helper()
	f.waitUntil(reason, func() bool {
		return strings.Contains(fmt.Sprint(f.Sys.GetClaim(f, id).Object["status"]), "reason:"+reason)
	})
}

// blockDeletions causes the lease's pod to remain Terminating after its deletion.
func (f fixture) blockDeletions(id lease.ID) {
	f.Helper()
	env.Must(f, f.ns.BlockPodDeletions(true))
	f.waitUntil("the pod has a node", func() bool { return strings.Contains(fmt.Sprint(f.listOwnedObjects(kubeenv.Pods, id)), "nodeName:") })
}

// setClaimVerbs changes the verbs that the Role allows on claims, and waits until doctor's check detects it.
func (f fixture) setClaimVerbs(verbs, check string, granted bool) {
	f.Helper()
	patch := fmt.Appendf(nil, `[{"op":"replace","path":"/rules/0/verbs","value":%s}]`, verbs)
	_, err := f.ns.Admin(kubeenv.Roles).Patch(f.Context(), kubeenv.Role, types.JSONPatchType, patch, metav1.PatchOptions{})
	env.Must(f, err)
	f.waitUntil("the Role has changed", func() bool { return (f.runDiagnosis()[check] == "ok") == granted })
}

func (f fixture) runDiagnosis() map[string]string {
	f.Helper()
	connection, err := f.Connect()
	env.Must(f, err)
	results := map[string]string{}
	for _, check := range connection.Diagnose(f.Context()) {
		results[check.Name] = string(check.Result)
	}
	return results
}

// assertError checks the error's code and reason, and that its message contains each of the values.
func assertError(tb testing.TB, err error, code diagnostic.Code, reason diagnostic.Reason, values ...string) {
	tb.Helper()
	backendtest.AssertError(tb, err, code, reason)
	assertText(tb, err, values...)
}

func assertText(tb testing.TB, err error, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			tb.Fatalf("error = %v, expected it to contain %q", err, part)
		}
	}
}

func newJSONResponse[T any](tb testing.TB, code int, body T) *faultproxy.Response {
	tb.Helper()
	data, err := json.Marshal(body)
	env.Must(tb, err)
	return &faultproxy.Response{Status: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: string(data)}
}

// newStatusResponse returns a Status in the API server's format.
func newStatusResponse(tb testing.TB, code int32, reason metav1.StatusReason, message string, details *metav1.StatusDetails) *faultproxy.Response {
	tb.Helper()
	return newJSONResponse(tb, int(code), metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: code, Reason: reason, Message: message, Details: details,
	})
}
