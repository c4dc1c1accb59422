package daytona_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestPrecheck_RefusesBeforeAnyWrite(t *testing.T) {
	type row struct {
		spec   string
		server daytonasim.Options
		jwt    bool
		key    []daytonasim.Permission
	}
	const domains, networks = `{"domain_allow_list":["example.com"]}`, `{"network_allow_list":["10.0.0.0/8"]}`
	legacyServer := daytonasim.Options{Profile: daytonasim.Legacy}
	forEachRow(t, map[string]row{
		"empty domain list":        {spec: `{"domain_allow_list":[]}`},
		"empty network list":       {spec: `{"network_allow_list":[]}`},
		"both lists":               {spec: `{"network_allow_list":["10.0.0.0/8"],"domain_allow_list":["example.com"]}`},
		"domains on v0.190":        {spec: domains, server: legacyServer},
		"domains on v0.190 by JWT": {spec: domains, server: legacyServer, jwt: true},
		"networks on a low tier":   {spec: networks, server: daytonasim.Options{LowTier: true}, jwt: true},
		"missing snapshot":         {spec: `{"snapshot":"missing"}`},
		"no delete permission":     {spec: `{}`, key: []daytonasim.Permission{daytonasim.WriteSandboxes}},
	}, func(f fixture, testCase row) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { *o = testCase.server })
		f.Env["CRABBOX_DAYTONA_ORGANIZATION_ID"] = f.sim.Organization()
		f.Env["CRABBOX_DAYTONA_API_KEY"] = f.sim.AddKey(daytonasim.Key{Permissions: testCase.key})
		if testCase.jwt {
			f.Env = f.Sys.JWTEnv()
		}
		request := f.newRequestWithSpec(testCase.spec)
		ctx, eng := f.NewEngine()
		backendtest.AssertError(f, eng.Precheck(ctx, engine.PrecheckRequest{Intent: request.Intent}), diagnostic.CodeRejected, "")
		f.expectError(diagnostic.CodeRejected, "")(f.Acquire(request))
		f.assertWriteCounts(0, 0)
	})
}

func TestPrecheck_RereadsSnapshot(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	ctx, eng := f.NewEngine()
	request := engine.PrecheckRequest{Intent: f.newRequest().Intent}
	env.Must(t, eng.Precheck(ctx, request))
	f.sim.AddSnapshot(daytonasim.Snapshot{Name: daytonasim.DefaultSnapshot, State: "inactive"})
	backendtest.AssertError(t, eng.Precheck(ctx, request), diagnostic.CodeRejected, "")
	f.assertWriteCounts(0, 0)
}

func TestAcquire_AcceptsEmptyAllowListWithOtherRestriction(t *testing.T) {
	forEachRow(t, map[string]string{
		"blocked network": `{"network_block_all":true,"domain_allow_list":[]}`,
		"other list":      `{"network_allow_list":["10.0.0.0/8"],"domain_allow_list":[]}`,
	}, func(f fixture, spec string) {
		f.mustSucceed(f.Acquire(f.newRequestWithSpec(spec)))
		if created := f.sim.ListCreatedSandboxes()[0]; !created.NetworkBlockAll && created.NetworkAllowList == "" {
			f.Errorf("sandbox = %+v", created)
		}
	})
}

func TestAcquire_RetainsExistingLeaseWithRefusedAllowList(t *testing.T) {
	forEachRow(t, map[string][2]string{
		"empty list":        {`{}`, `{"domain_allow_list":[]}`},
		"domains on v0.190": {`{"domain_allow_list":["example.com"]}`, `{"domain_allow_list":["example.com"]}`},
	}, func(f fixture, specs [2]string) {
		id := f.mustSucceed(f.Acquire(f.newRequestWithSpec(specs[0]))).ID
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Profile = daytonasim.Legacy })
		if result := f.mustSucceed(f.Acquire(f.NewRequest(id, []byte(specs[1])))); !result.IsReady() {
			f.Errorf("status = %s", result.Status)
		}
		f.assertWriteCounts(1, 0)
	})
}
