package backend_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func TestList_RefusesOversizedListInBoundedMemory(t *testing.T) {
	for name, connect := range map[string]func(t *testing.T, list string) (backend.Connection, error){
		"docker": func(t *testing.T, list string) (backend.Connection, error) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Api-Version", "1.41")
				fmt.Fprint(w, list)
			}))
			t.Cleanup(server.Close)
			settings := fmt.Appendf(nil, `{"host":"tcp://%s"}`, server.Listener.Addr())
			return docker.Driver.Open(backend.Options{Settings: settings, Env: func(string) string { return "" }})
		},
		"proxmox": func(t *testing.T, list string) (backend.Connection, error) {
			sys := proxmoxtest.NewVM(t)
			sys.Proxy().AddRule(faultproxy.Rule{
				Match: faultproxy.MatchRoute(http.MethodGet, "/cluster/resources"), Times: faultproxy.Always,
				Response: &faultproxy.Response{Status: http.StatusOK, Body: `{"data":` + list + `}`},
			})
			return backendtest.NewFixture(t, sys).Connect()
		},
	} {
		for _, megabytes := range []int{12, 30} { // below and above the limit in bytes
			t.Run(fmt.Sprintf("%s, %d MB", name, megabytes), func(t *testing.T) {
				connection, err := connect(t, "["+strings.Repeat("{},", megabytes*1e6/3)+"{}]")
				if err != nil {
					t.Fatal(err)
				}
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				_, err = connection.List(t.Context(), "")
				runtime.ReadMemStats(&after)
				// The total that was allocated bounds the peak.
				allocated := (after.TotalAlloc - before.TotalAlloc) / 1e6
				t.Logf("allocated %d MB: %v", allocated, err)
				if err == nil || errors.Is(err, diagnostic.ErrTemporary) || !strings.Contains(err.Error(), "limit") || allocated > 150 {
					t.Errorf("allocated %d MB, error = %v", allocated, err)
				}
			})
		}
	}
}
