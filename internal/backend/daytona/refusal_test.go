package daytona_test

import (
	"encoding/json"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

// errorResponses are responses that end a create, regardless of their text.
var errorResponses = map[string]*daytonasim.Response{
	"an unknown 400":  daytonasim.NewErrorResponse(400, "Unrecognized error"),
	"an unknown 422":  daytonasim.NewErrorResponse(422, "Unrecognized error"),
	"Daytona's 500":   daytonasim.NewErrorResponse(500, "Internal Server Error"),
	"a failed start":  daytonasim.NewErrorResponse(400, "Sandbox failed to start: Snapshot x is inactive"),
	"a gateway's 401": daytonasim.NewRawResponse(401, "text/plain", "Invalid credentials"),
	"a gateway's 413": daytonasim.NewRawResponse(413, "text/html", "<h1>Too Large</h1>"),
}

func TestCreate_ErrorResponseLeavesIDUsable(t *testing.T) {
	forEachRow(t, errorResponses, func(f fixture, response *daytonasim.Response) {
		f.injectCreateFault(daytonasim.Fault{Response: response})
		req := f.newRequest()
		f.expectError(diagnostic.CodeRejected, "")(f.WithRetryLimit(1).Acquire(req))
		f.mustSucceed(f.Acquire(req))
		f.AssertMachines(req.ID, 1)
		f.assertWriteCounts(2, 0)
	})
}

func TestCreate_BindsAfterErrorResponse(t *testing.T) {
	forEachRow(t, errorResponses, func(f fixture, response *daytonasim.Response) {
		f.injectCreateFault(daytonasim.Fault{Response: response, Commit: true})
		f.AssertMachines(f.MustAcquire().ID, 1)
		f.assertWriteCounts(1, 0)
	})
}

func TestCreate_IsNotRejectedOn404Alone(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	f.injectCreateFault(daytonasim.Fault{Response: errorResponses["Daytona's 500"], Commit: true})
	notFoundFault := f.injectReadFault(sandboxRoute, daytonasim.Fault{Response: daytonasim.NewNotFoundResponse("it")})
	req := f.newRequest()
	f.expectError(diagnostic.CodeUncertain, "")(f.WithRetryLimit(2).Acquire(req))
	notFoundFault.Remove()
	f.mustSucceed(f.Acquire(req))
	f.assertWriteCounts(1, 0)
}

func TestAcquire_LowTierRefusalLeavesIDUsable(t *testing.T) {
	forEachRow(t, map[string]string{"domains": `{"domain_allow_list":["example.com"]}`, "networks": `{"network_allow_list":["10.0.0.0/8"]}`}, func(f fixture, spec string) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.LowTier = true })
		req := f.newRequestWithSpec(spec)
		f.expectError(diagnostic.CodeRejected, "")(f.WithRetryLimit(1).Acquire(req))
		f.AssertMachines(req.ID, 0)
		f.mustSucceed(f.Acquire(f.NewRequest(req.ID, nil)))
	})
}

func newEnvSpec(byteCount int) string {
	env := map[string]string{"A": strings.Repeat("x", byteCount/2), "B": strings.Repeat("x", byteCount-byteCount/2)}
	data, _ := json.Marshal(object{"env": env})
	return string(data)
}

func TestCheckCreate_RefusesInvalidIntent(t *testing.T) {
	type row struct{ spec, label, attribute string }
	forEachRow(t, map[string]row{
		"an underscore":    {spec: `{"domain_allow_list":["my_host.example.com"]}`, attribute: "daytona.domain_allow_list"},
		"a digit in a TLD": {spec: `{"domain_allow_list":["a.k8s"]}`, attribute: "daytona.domain_allow_list"},
		"a large env":      {spec: newEnvSpec(103_000), attribute: "daytona.env"},
		"a NUL in a label": {spec: `{}`, label: "a\x00", attribute: "labels"},
	}, func(f fixture, testCase row) {
		req := f.newRequestWithSpec(testCase.spec)
		req.Labels = lease.Labels{"note": testCase.label}
		f.expectError(diagnostic.CodeRejected, "", testCase.attribute)(f.WithRetryLimit(1).Acquire(req))
		f.mustSucceed(f.Acquire(f.NewRequest(req.ID, nil)))
		f.assertWriteCounts(1, 0)
	})
}

func TestCheckCreate_AcceptsMaximumBodySize(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	acquireWithEnvSize := func(envBytes int) (engine.Result, error) {
		req := f.newRequestWithSpec(newEnvSpec(envBytes))
		req.Slug = "same"
		return f.Acquire(req)
	}
	f.mustSucceed(acquireWithEnvSize(0))
	remainingBytes := 100<<10 - len(f.sim.ListCreateRequests()[0].Body)
	f.mustSucceed(acquireWithEnvSize(remainingBytes))
	f.expectError(diagnostic.CodeRejected, "")(acquireWithEnvSize(remainingBytes + 1))
}
