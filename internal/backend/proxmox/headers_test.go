package proxmox_test

import (
	"maps"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const gatewaySecret = "gateway-s3cret"

// addGateway redirects each request that lacks the secret to a login page.
func (f *fixture) addGateway() *faultproxy.ActiveRule {
	return f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: func(r faultproxy.Request) bool { return r.Header.Get("X-Access") != gatewaySecret }, Times: 1000,
		Response: &faultproxy.Response{Status: http.StatusFound, Header: http.Header{"Location": {"/login"}}},
	})
}

func (f *fixture) assertNoSecret(err error, parts ...string) {
	f.Helper()
	if assertErrorContains(f, err, parts...); strings.Contains(err.Error(), gatewaySecret) {
		f.Errorf("the error contains a header's value: %v", err)
	}
}

func TestHeaders_ReachGateway(t *testing.T) {
	expectAccepted := func(settings attrs, env variables) func(*fixture) {
		return func(f *fixture) {
			gateway := f.addGateway()
			f.setSettings(settings)
			maps.Copy(f.Env, env)
			f.acquireGuest(nil)
			assertEqual(f, "redirects", gateway.HitCount(), 0)
		}
	}
	const invalidHeaders = "X-Access,wrong"
	runCases(t, ct, proxmoxsim.Options{}, map[string]func(*fixture){
		"the setting": expectAccepted(attrs{"headers": variables{"x-access": gatewaySecret + "\n"}}, variables{"CRABBOX_PROXMOX_HEADERS": invalidHeaders}),
		"the Crabbox variable": expectAccepted(attrs{}, variables{
			"CRABBOX_PROXMOX_HEADERS": "Cookie,a=b, X-Access, " + gatewaySecret + "\r\n", "PM_HTTP_HEADERS": invalidHeaders,
		}),
		"JSON":               expectAccepted(attrs{}, variables{"CRABBOX_PROXMOX_HEADERS": `{"X-Access": "` + gatewaySecret + `", "X-List": "a,b"}`}),
		"Telmate's variable": expectAccepted(attrs{}, variables{"PM_HTTP_HEADERS": "X-Access," + gatewaySecret}),
		"a password login": expectAccepted(attrs{
			"username": proxmoxsim.RootUser, "password": proxmoxsim.RootPassword, "headers": variables{"X-Access": gatewaySecret},
		}, nil),
		"without headers the error mentions the gateway": func(f *fixture) {
			f.addGateway()
			assertErrorContains(f, f.tryAcquire(nil), "302", "proxmox.headers")
		},
		"an echoed value is redacted": func(f *fixture) {
			f.Env["PM_HTTP_HEADERS"] = "X-Access,Bearer " + gatewaySecret
			f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RejectRequest(http.StatusForbidden, "expired: "+gatewaySecret).FromGateway()})
			f.assertNoSecret(f.tryAcquireWithRetryLimit(nil), "expired")
			assertEqual(f, "in the ledger", strings.Contains(f.GetHistory(f.id), gatewaySecret), false)
		},
	})
}

func TestHeaders_RejectsInvalidValues(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	for _, text := range []string{
		gatewaySecret, "X-Access: " + gatewaySecret + ",b", "X-Access,a\nb" + gatewaySecret, "a,1,A," + gatewaySecret,
		`{"X-Access": ` + gatewaySecret, "authorization,Basic " + gatewaySecret, "Cookie,PVEAuthCookie=" + gatewaySecret,
		"Idempotency-Key," + gatewaySecret, "Host," + gatewaySecret,
	} {
		f.Env["CRABBOX_PROXMOX_HEADERS"] = text
		_, err := f.Connect()
		f.assertNoSecret(err, "CRABBOX_PROXMOX_HEADERS")
	}
	f.setSettings(attrs{"username": proxmoxsim.RootUser, "password": proxmoxsim.RootPassword, "headers": variables{"cookie": gatewaySecret}})
	_, err := f.Connect()
	f.assertNoSecret(err, "proxmox.headers", "Cookie")
	assertEqual(f, "requests", len(f.Sys.Proxy().Requests()), 0)
}
