package agentsandbox_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestCreate_SendsSpec(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest(`"env":{"A":"p$$w $(HOME) $1"}`, `"pod_labels":{"sandbox.users.io/team":"build"}`, `"pod_annotations":{"example.com/note":"any text"}`)
	req.Slug, req.TTL, req.Labels = "runner", time.Hour, lease.Labels{"team": "build", "note": "with space"}
	result := f.MustAcquireRequest(req)

	claim := f.Sys.GetClaim(t, result.ID)
	if diff := cmp.Diff(map[string]string{
		"crabbox.dev/lease-id": string(result.ID), "crabbox.dev/slug": "runner", "crabbox.dev/provider": "agent-sandbox", "team": "build",
	}, claim.GetLabels()); diff != "" {
		t.Errorf("labels (-expected +actual):\n%s", diff)
	}
	if actual := claim.GetAnnotations()["crabbox.dev/labels"]; actual != `{"note":"with space"}` || result.Machine.Labels["note"] != "with space" {
		t.Errorf("the overflow is %s, read back as %v", actual, result.Machine.Labels)
	}
	lifecycle, _, _ := unstructured.NestedStringMap(claim.Object, "spec", "lifecycle")
	if diff := cmp.Diff(map[string]string{"shutdownPolicy": "Retain", "shutdownTime": result.Deadline.UTC().Format(time.RFC3339)}, lifecycle); diff != "" {
		t.Errorf("lifecycle (-expected +actual):\n%s", diff)
	}
	pod := fmt.Sprint(f.listOwnedObjects(kubeenv.Pods, result.ID))
	for _, expected := range []string{"sandbox.users.io/team:build", "example.com/note:any text", "value:p$$$$w $$(HOME) $1]", "podIP:" + result.Machine.IPAddress + " "} {
		if !strings.Contains(pod, expected) {
			t.Errorf("the pod lacks %q: %s", expected, pod)
		}
	}
	if uid := string(claim.GetUID()); result.Machine.NativeID != uid || string(result.Machine.Outputs["claim_uid"]) != `"`+uid+`"` {
		t.Errorf("acquired %+v, expected the UID %s", result.Machine, uid)
	}
}

func TestPrepare_RefusesMissingPool(t *testing.T) {
	f := newFixture(t)
	_, err := f.Acquire(f.NewRequest(backendtest.NewID(), f.Sys.Specs().Missing))
	assertError(t, err, diagnostic.CodeRejected, "", `"missing"`)
	f.AssertRequestCount(f.Sys.IsCreate, 0)
}

func TestPrepare_RequiresDeletePermission(t *testing.T) {
	f := newFixture(t)
	f.setClaimVerbs(`["get","list","create"]`, "right to release", false)
	_, err := f.Acquire(f.newRequest())
	assertError(t, err, diagnostic.CodeRejected, "", "delete")
	f.AssertRequestCount(f.Sys.IsCreate, 0)
}

func TestCreate_ForbiddenLeavesIDUsable(t *testing.T) {
	f := newFixture(t)
	f.setClaimVerbs(`["get","list","delete"]`, "right to acquire", false)
	req := f.newRequest()
	_, err := f.Acquire(req)
	assertError(t, err, diagnostic.CodeRejected, "", "forbidden")
	f.AssertRequestCount(f.Sys.IsCreate, 1)
	f.setClaimVerbs(`["get","list","create","delete"]`, "right to acquire", true)
	f.MustAcquireRequest(req)
}

func TestPrepare_CachesPreflightChecks(t *testing.T) {
	f := newFixture(t)
	ctx, eng := f.NewEngine()
	var leases sync.WaitGroup
	for range 5 {
		req := f.newRequest()
		leases.Go(func() {
			if _, err := eng.Acquire(ctx, req); err != nil {
				t.Error(err)
			}
		})
	}
	leases.Wait()
	f.AssertRequestCount(f.Sys.IsCreate, 5)
	f.AssertRequestCount(faultproxy.MatchRoute("", "/sandboxwarmpools/.*"), 1)
	f.AssertRequestCount(faultproxy.MatchRoute("", "/selfsubjectaccessreviews"), 3)
	f.AssertRequestCount(faultproxy.MatchRoute(http.MethodGet, "/sandboxclaims"), 5) // one for each lease ID
}

func TestCreate_SendsThrottledRequestOncePerAttempt(t *testing.T) {
	t.Parallel()
	filter := &faultproxy.Response{Status: http.StatusTooManyRequests, Header: http.Header{}, Body: "Too many requests, please try again later.\n"}
	for name, response := range map[string]*faultproxy.Response{
		"by a filter": filter,
		"by a status": newStatusResponse(t, http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests, "slow down", &metav1.StatusDetails{RetryAfterSeconds: 2}),
	} {
		response.Header.Set("Retry-After", "2")
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Times: 3, Response: response})
			connection, err := f.Connect()
			env.Must(t, err)
			req := f.newRequest()
			prepared, err := connection.Prepare(t.Context(), req.Intent)
			env.Must(t, err)
			_, err = prepared.Send(t.Context(), lease.CreateMetadata{Address: "probe"})
			if errorResponse, ok := errors.AsType[*lease.CreateErrorResponse](err); !ok || !errorResponse.Retryable || errorResponse.RetryAfter != 2*time.Second {
				t.Fatalf("Send = %#v, expected a retryable error response with Retry-After 2s", err)
			}
			f.AssertRequestCount(f.Sys.IsCreate, 1)

			f.Sys.Proxy().ClearRequests()
			f.MustAcquireRequest(req)
			f.AssertMachines(req.ID, 1)
			bodies := map[string]bool{}
			for _, create := range f.Sys.Proxy().FilterRequests(f.Sys.IsCreate) {
				bodies[string(create.Body)] = true
			}
			if f.AssertRequestCount(f.Sys.IsCreate, 3); len(bodies) != 3 {
				t.Errorf("three attempts had %d nonces", len(bodies))
			}
		})
	}
}

func TestCreate_BindsAfterErrorResponse(t *testing.T) {
	t.Parallel()
	for name, response := range map[string]*faultproxy.Response{
		"a gateway's 429":                          {Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"0"}}, Body: "slow down"},
		"a gateway's 404":                          {Status: http.StatusNotFound, Body: "no route"},
		"a gateway's retry causes a name conflict": newStatusResponse(t, http.StatusConflict, metav1.StatusReasonAlreadyExists, "already exists", nil),
		"a gateway's retry exceeds a quota":        newStatusResponse(t, http.StatusForbidden, metav1.StatusReasonForbidden, "exceeded quota", nil),
		"the API server's timeout":                 newStatusResponse(t, http.StatusGatewayTimeout, metav1.StatusReasonTimeout, "timeout", nil),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Fault: faultproxy.DropResponse, Response: response})
			f.AssertMachines(f.MustAcquire().ID, 1)
			f.AssertRequestCount(f.Sys.IsCreate, 1)
		})
	}
}

func TestAcquire_RefusesForeignClaim(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest()
	foreign := f.Sys.AddClaim(t, req.ID.MachineName(), nil, nil)
	_, err := f.Acquire(req)
	assertError(t, err, diagnostic.CodeRejected, "", "already exists")
	_, err = f.Release(req.ID)
	if env.Must(t, err); !f.Sys.Exists(t, foreign) {
		t.Error("the foreign claim was deleted")
	}
}

func TestAcquire_ReportsTerminalReason(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest(`"pod_labels":{"example.com/team":"build"}`)
	_, err := f.Acquire(req)
	assertError(t, err, diagnostic.CodeNotReady, "", "InvalidMetadata")
	f.releaseAndVerify(req.ID)
}

func TestInspect_ReportsFailedPodAsTerminal(t *testing.T) {
	f := newFixture(t)
	result := f.MustAcquire()
	env.Must(t, f.ns.FinishPod(result.ID.MachineName(), kubeenv.Failed))
	f.waitForReason(result.ID, "PodFailed")
	observed, err := f.Inspect(result.ID)
	if env.Must(t, err); observed.IsReady() || !observed.Machine.Terminal || !strings.HasPrefix(observed.Machine.NotReadyReason, "PodFailed") {
		t.Errorf("inspected as %+v", observed.Machine)
	}
	f.releaseAndVerify(result.ID)
}

// Controllers before v1.0.1 report the sandbox's generation on a ready claim, which may remain stale indefinitely.
func TestInspect_StaleConditionIsNotTerminal(t *testing.T) {
	f := newFixture(t)
	id := f.MustAcquire().ID
	claim := f.Sys.GetClaim(t, id)
	claim.SetGeneration(2)
	for status, reason := range map[string]string{"True": "DependenciesReady", "False": "InvalidMetadata"} {
		claim.Object["status"] = map[string]any{"conditions": []metav1.Condition{
			{Type: "Ready", Status: metav1.ConditionStatus(status), Reason: reason, ObservedGeneration: 1},
		}}
		f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isClaimRead, Response: newJSONResponse(t, http.StatusOK, claim.Object)})
		observed, err := f.Inspect(id)
		if env.Must(t, err); observed.Machine.Ready != (status == "True") || observed.Machine.Terminal {
			t.Errorf("a stale %s produced %+v", reason, observed.Machine)
		}
	}
}

func TestAcquire_RedactsSecrets(t *testing.T) {
	f := newFixture(t)
	const value = "sentinel-$(env)-secret"
	req := f.newRequest(fmt.Sprintf(`"env":{"KEY":%q}`, value))
	assertRedacted := func(text string) {
		t.Helper()
		if strings.Contains(text, "sentinel-") || strings.Contains(text, f.ns.Token) || strings.Contains(text, "\x1b") {
			t.Errorf("leaked in %.600q", text)
		}
	}
	echo := "\x1b[2J" + f.ns.Token + strings.Repeat(" sentinel-$$(env)-secret", 100)
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Response: newStatusResponse(t, http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, echo, nil)})
	_, err := f.Acquire(req)
	assertError(t, err, diagnostic.CodeRejected, "", "(sensitive)")
	assertRedacted(err.Error())

	f.MustAcquireRequest(req)
	claim := f.Sys.GetClaim(t, req.ID)
	claim.Object["status"] = map[string]any{"conditions": []metav1.Condition{
		{Type: "Ready", Status: metav1.ConditionFalse, Reason: "ReconcilerError", Message: echo, ObservedGeneration: claim.GetGeneration()},
	}}
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isClaimRead, Response: newJSONResponse(t, http.StatusOK, claim.Object)})
	observed, err := f.Inspect(req.ID)
	env.Must(t, err)
	assertText(t, errors.New(observed.Machine.NotReadyReason), "ReconcilerError", "(sensitive)")
	assertRedacted(observed.Machine.NotReadyReason)

	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isClaimRead, Times: faultproxy.Always, Response: newJSONResponse(t, http.StatusOK, claim.Object["spec"])})
	_, err = f.WithRetryLimit(1).Inspect(req.ID)
	assertError(t, err, diagnostic.CodeBackend, "")
	assertRedacted(err.Error())

	for _, file := range []string{f.LedgerPath, f.LedgerPath + "-wal"} {
		data, err := os.ReadFile(file)
		env.Must(t, err)
		if text := string(data); strings.Contains(text, "sentinel-") || strings.Contains(text, f.ns.Token) {
			t.Errorf("%s contains a secret", file)
		}
	}
}
