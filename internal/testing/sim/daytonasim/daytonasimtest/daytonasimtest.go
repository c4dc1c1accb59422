// Package daytonasimtest runs the Daytona simulator for the duration of a test.
package daytonasimtest

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

// Start starts a simulator. When the test ends, it closes the simulator and fails
// the test for any traffic that violated Daytona's OpenAPI document.
func Start(tb testing.TB, opts daytonasim.Options) *daytonasim.Sim {
	tb.Helper()
	sim, err := daytonasim.New(opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		sim.Close()
		for _, violation := range sim.Violations() {
			tb.Errorf("Daytona schema violation: %s", violation)
		}
	})
	return sim
}
