//go:build bench && linux

package bench

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// TestPlan_LimitsMemoryOnUnboundedResponse plans one lease per parallel operation, while every response is unbounded JSON.
func TestPlan_LimitsMemoryOnUnboundedResponse(t *testing.T) {
	setUpTofu(t)
	chunk := []byte(strings.Repeat("x", 1<<20))
	unboundedServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Api-Version", "1.41")
		_, err := w.Write([]byte(`{"data":"`))
		for err == nil && r.Method != http.MethodHead {
			_, err = w.Write(chunk)
		}
	}))
	defer unboundedServer.Close()
	for _, kind := range slices.Sorted(maps.Keys(e2e.Systems)) {
		t.Run(string(kind), func(t *testing.T) {
			sys := e2e.Systems[kind](t)
			stack, ids := newLeases(t, sys.Env(), parallelism, e2e.FormatPlainSpec(sys))
			stack.Apply().AssertOK()
			env.Must(t, sys.Proxy().SetUpstream(faultproxy.Upstream{URL: unboundedServer.URL}))
			var elapsed float64
			peak := measurePeakMemory(t, stack, func() {
				elapsed = measureMilliseconds(func() {
					result, err := stack.Run(stack.CLI, "plan")
					if err != nil || !strings.Contains(strings.Join(strings.Fields(result.Output), " "), "limit of 16 MiB") {
						t.Errorf("the plan does not mention the 16 MiB limit: %v\n%s", err, result.Output)
					}
				})
			})
			for _, id := range ids { // later benchmarks share the engine
				sys.DeleteMachine(t, id)
			}
			workload := fmt.Sprintf("Unbounded responses, %d %s leases: ", parallelism, kind)
			results.addRow(row{workload: workload + string(memory), unit: inMegabytes, measured: series{peak}, target: newExclusiveTarget(500, inMegabytes)})
			results.addRow(row{workload: workload + "plan", unit: inMilliseconds, measured: series{elapsed}})
		})
	}
}
