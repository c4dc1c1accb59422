package docker_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// assertRejected requires that a new lease is rejected with no retry, and that the error contains the message.
func (f fixture) assertRejected(message string) engine.Request {
	f.Helper()
	req := f.NewRequest(backendtest.NewID(), nil)
	f.Fixture = f.WithRetryLimit(1)
	f.assertFailure(req, diagnostic.CodeRejected, message)
	f.AssertMachines(req.ID, 0)
	return req
}

func TestCreate_FullDiskLeavesIDUsable(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, dockertest.NewOnEngine(t, dockerenv.New(t)))
	freeDisk, err := f.Sys.Engine.FillDisk()
	env.Must(t, err)
	req := f.assertRejected("no space left on device")
	f.AssertRequestCount(f.Sys.IsCreate, 1)
	env.Must(t, freeDisk())
	f.MustAcquireRequest(req)
}

func TestCreate_PluginDenialLeavesIDUsable(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	denial := newEngineResponse(http.StatusForbidden, "authorization denied by plugin opa: policy violation")
	denial.Header.Del("Api-Version") // the plugin runs before the header is set
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Response: denial})
	f.MustAcquireRequest(f.assertRejected("policy violation"))
}

func TestCreate_GatewayErrorIsUncertain(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusRequestTimeout, 499, http.StatusInternalServerError, http.StatusBadGateway} {
		f := newFixture(t)
		f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Response: &faultproxy.Response{Status: status}})
		_, err := f.WithRetryLimit(1).Acquire(f.NewRequest(backendtest.NewID(), nil))
		backendtest.AssertError(t, err, diagnostic.CodeUncertain, "")
	}
}

func TestCreate_FailedSSHLoginLeavesIDUsable(t *testing.T) {
	f := newFixture(t)
	revoked := filepath.Join(t.TempDir(), "revoked")
	installScript(t, "ssh", fmt.Sprintf(`if [ -e %q ]; then echo 'ci@engine.invalid: Permission denied (publickey).' >&2; exit 255; fi
exec %q nc %s`, revoked, env.RequireTool(t, "busybox-static"), strings.Replace(f.Sys.Proxy().Addr(), ":", " ", 1)))
	f.Env["DOCKER_HOST"] = "ssh://ci@engine.invalid"
	// The proxy closes each connection, so the create needs a login of its own after this last read.
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(http.MethodGet, "/containers/json"), After: func(faultproxy.Request) {
		if err := os.WriteFile(revoked, nil, 0o600); err != nil {
			t.Error(err)
		}
	}})
	req := f.assertRejected("Permission denied (publickey)")
	f.AssertPhase(req.ID, lease.Rejected)
	env.Must(t, os.Remove(revoked))
	f.MustAcquireRequest(req)
}

func TestPrepare_RefusesPodman(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute("", "/_ping"), Times: faultproxy.Always, Response: &faultproxy.Response{
		Status: http.StatusOK, Header: http.Header{"Api-Version": {"1.41"}, "Libpod-Api-Version": {"5.8.0"}},
	}})
	if actual := f.formatFailedChecks(); !strings.Contains(actual, "Podman") {
		t.Errorf("diagnosed %q", actual)
	}
	f.assertRejected("Podman")
	f.AssertRequestCount(f.Sys.IsWrite, 0)
}

func TestCall_RetriesOnlyReadsAfter500(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	failure := newEngineResponse(http.StatusInternalServerError, "interrupted system call")
	rules := map[string]*faultproxy.ActiveRule{}
	for _, path := range []string{"/info", "/images/.*/json", "/containers/json", "/containers/.+/json"} {
		rules[path] = f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(http.MethodGet, path), Response: failure})
	}
	f.MustAcquire()
	for path, rule := range rules {
		if rule.HitCount() != 1 {
			t.Errorf("%s was never read", path)
		}
	}
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: isStart, Response: failure})
	f.assertFailure(f.NewRequest(backendtest.NewID(), nil), diagnostic.CodeNotReady, "interrupted system call")
	f.AssertRequestCount(isStart, 2)
}

func TestFind_FiltersByLeaseLabel(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other := backendtest.NewID()
	f.Sys.CreateContainer(t, other.MachineName(), map[string]string{lease.LabelLease: string(other)})
	id := f.MustAcquire().ID
	f.MustRelease(id)
	lists := f.Sys.Proxy().FilterRequests(faultproxy.MatchRoute(http.MethodGet, "/containers/json"))
	for _, list := range lists {
		if !strings.Contains(list.Query.Get("filters"), "lease="+string(id)) {
			t.Errorf("listed with %v", list.Query)
		}
	}
	if len(lists) == 0 {
		t.Error("no search for copies was sent")
	}
}
