package agentsandbox_test

import (
	"errors"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestRelease_ReportsDenialOnlyForCredentialOrPermission(t *testing.T) {
	f := newFixture(t)
	id, token := f.MustAcquire().ID, f.Env["CRABBOX_AGENT_SANDBOX_TOKEN"]
	assertDenied := func(description string, expected bool) {
		t.Helper()
		_, err := f.WithRetryLimit(1).Release(id)
		if denied := errors.Is(err, diagnostic.ErrDenied); err == nil || denied != expected {
			t.Errorf("%s: error = %v, denied = %t", description, err, denied)
		}
	}
	f.Env["CRABBOX_AGENT_SANDBOX_TOKEN"] = "invalid"
	assertDenied("an invalid token", true)
	f.Env["CRABBOX_AGENT_SANDBOX_TOKEN"] = token

	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match:    isDelete,
		Response: newStatusResponse(t, http.StatusForbidden, metav1.StatusReasonForbidden, `admission webhook "w" denied the request`, nil),
	})
	assertDenied("a webhook", false)

	f.Sys.Proxy().RewordErrors()
	f.setClaimVerbs(`["get","list","create"]`, "right to release", false)
	assertDenied("no permission to delete", true)
	f.AssertMachines(id, 1)
}
