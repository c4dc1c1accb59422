package proxmoxsimtest_test

import (
	"net/http"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

type failureCounter struct {
	testing.TB
	failureCount int
}

func (f *failureCounter) Errorf(string, ...any) { f.failureCount++ }

func TestStart_FailsOnlyOnViolations(t *testing.T) {
	t.Parallel()
	for path, expected := range map[string]int{"/version": 0, "/storage": 1} {
		var counter failureCounter
		t.Run(path, func(t *testing.T) {
			counter.TB = t
			s := proxmoxsimtest.Start(&counter, proxmoxsim.Options{})
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL()+"/api2/json"+path, http.NoBody)
			if err != nil {
				t.Fatal(err)
			}
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				t.Fatal(err)
			}
			if err := resp.Body.Close(); err != nil {
				t.Fatal(err)
			}
		})
		if counter.failureCount != expected {
			t.Errorf("GET %s: %d failures, expected %d", path, counter.failureCount, expected)
		}
	}
}
