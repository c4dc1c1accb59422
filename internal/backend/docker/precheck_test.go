package docker_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func (f fixture) runPrecheck(request engine.PrecheckRequest) error {
	ctx, eng := f.NewEngine()
	return eng.Precheck(ctx, request)
}

func TestPrecheck_RefusesCreateThatWouldFail(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	host := f.startRegistry()
	f.writeRegistryLogin(host, password)
	for attributes, value := range map[string]string{
		`"image":"127.0.0.1:1/missing:1"`:                                  "missing:1",
		`"image":"` + host + `/app:absent"`:                                "app:absent",
		`"image":"` + host + `/app:index","platform":"s390x"`:              "linux/s390x",
		`"image":"0123456789ab"`:                                           "0123456789ab",
		`"network":"absent-network"`:                                       "absent-network",
		`"mounts":[{"type":"bind","source":"/absent/path","target":"/x"}]`: "/absent/path",
		`"cpus":4000`:             "CPUs",
		`"cap_add":["NOT_A_CAP"]`: "NOT_A_CAP",
	} {
		request := f.newRequest("%s", attributes)
		err := f.runPrecheck(engine.PrecheckRequest{Intent: request.Intent})
		if err == nil || !strings.Contains(err.Error(), value) {
			t.Fatalf("%s: error %v does not mention %q", attributes, err, value)
		}
		backendtest.AssertError(t, err, diagnostic.CodeRejected, "")
	}
	f.AssertRequestCount(isPull, 0)
}

func TestPrecheck_PullsOnlyWithDownload(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	host := f.startRegistry()
	f.writeRegistryLogin(host, password)
	request := f.newRequest(`"image":"%s/app","cpus":0.5,"mounts":[{"type":"bind","source":%q,"target":"/x"},{"source":%q,"target":"/y"}]`,
		host, t.TempDir(), "volume-"+strings.ReplaceAll(host, ":", "-"))
	for _, download := range []bool{false, true} {
		env.Must(t, f.runPrecheck(engine.PrecheckRequest{Intent: request.Intent, Download: download}))
		if exists := f.Sys.HasResource(t, "/images/"+host+"/app/json"); exists != download {
			t.Errorf("Download = %t, image exists = %t", download, exists)
		}
	}
	for _, create := range f.Sys.Proxy().FilterRequests(faultproxy.MatchRoute(http.MethodPost, "/containers/create")) {
		if create.Status != http.StatusNotFound {
			t.Errorf("validation request returned status %d", create.Status)
		}
	}
	if f.Sys.HasResource(t, "/volumes/volume-"+strings.ReplaceAll(host, ":", "-")) {
		t.Error("the precheck created a volume")
	}
}

func TestPrecheck_SkipsChecksThatSocketProxyDenies(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: faultproxy.MatchRoute("", "/distribution/.*|/containers/create"), Times: faultproxy.Always,
		Response: &faultproxy.Response{Status: http.StatusForbidden},
	})
	request := f.newRequest(`"image":"127.0.0.1:1/unverified:1","cpus":0.5`)
	env.Must(t, f.runPrecheck(engine.PrecheckRequest{Intent: request.Intent}))
	backendtest.AssertError(t, f.runPrecheck(engine.PrecheckRequest{Intent: request.Intent, Download: true}), diagnostic.CodeRejected, "")
}

func TestPrecheck_HostPortOfReplacedLeaseIsFree(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const ports = `"ports":[{"container":80,"host":18431,"host_ip":%q}]`
	current := f.MustAcquireRequest(f.newRequest(ports, "127.0.0.1"))
	env.Must(t, f.runPrecheck(engine.PrecheckRequest{Intent: f.newRequest(ports, "0.0.0.0").Intent, Replaces: current.Lease}))
	env.Must(t, f.runPrecheck(engine.PrecheckRequest{Intent: f.newRequest(ports, "127.0.0.2").Intent}))

	err := f.runPrecheck(engine.PrecheckRequest{Intent: f.newRequest(ports, "0.0.0.0").Intent})
	if backendtest.AssertError(t, err, diagnostic.CodeRejected, ""); !strings.Contains(err.Error(), fmt.Sprint(current.Address)) {
		t.Errorf("error %q does not mention the container %s", err, current.Address)
	}
}
