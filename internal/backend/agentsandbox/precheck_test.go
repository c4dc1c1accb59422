package agentsandbox_test

import (
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func (f fixture) runPrecheck(attributes ...string) error {
	ctx, eng := f.NewEngine()
	return eng.Precheck(ctx, engine.PrecheckRequest{Intent: f.newRequest(attributes...).Intent})
}

func TestPrecheck_RefusesCreateThatWouldFail(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		attributes []string
		change     func(fixture)
	}{
		"missing template": {change: func(f fixture) {
			env.Must(f, f.ns.Admin(kubeenv.Templates).Delete(f.Context(), kubeenv.Template, metav1.DeleteOptions{}))
		}},
		"no permission to create": {change: func(f fixture) { f.setClaimVerbs(`["get","list","delete"]`, "right to acquire", false) }},
		"no permission to list":   {change: func(f fixture) { f.setClaimVerbs(`["get","create","delete"]`, "claims", false) }},
		"env is disallowed": {[]string{`"env":{"A":"b"}`}, func(f fixture) {
			f.patchObject(kubeenv.Templates, kubeenv.Template, `{"spec":{"envVarsInjectionPolicy":null}}`)
		}},
		"pod label conflicts": {[]string{`"pod_labels":{"sandbox.users.io/team":"build"}`}, func(f fixture) {
			f.patchObject(kubeenv.Templates, kubeenv.Template, `{"spec":{"podTemplate":{"metadata":{"labels":{"sandbox.users.io/team":"ops"}}}}}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			env.Must(t, f.runPrecheck(row.attributes...))
			row.change(f)
			backendtest.AssertError(t, f.runPrecheck(row.attributes...), diagnostic.CodeRejected, "")
			f.AssertRequestCount(f.Sys.IsWrite, 0)
		})
	}
}

func TestPrecheck_SkipsTemplateThatRoleCannotRead(t *testing.T) {
	f := newFixture(t)
	rule := f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: faultproxy.MatchRoute(http.MethodGet, "/sandboxtemplates/.*"), Response: newStatusResponse(t, http.StatusForbidden, metav1.StatusReasonForbidden, "no", nil),
	})
	if err := f.runPrecheck(); err != nil || rule.HitCount() != 1 {
		t.Errorf("error = %v after %d reads of the template", err, rule.HitCount())
	}
}
