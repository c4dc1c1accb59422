// Package proxmoxsimtest binds a simulated Proxmox VE cluster to a test.
package proxmoxsimtest

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// Start runs a cluster until the test ends, and then fails the test if any
// request violated the API's schema.
func Start(tb testing.TB, opts proxmoxsim.Options) *proxmoxsim.Server {
	tb.Helper()
	s, err := proxmoxsim.New(opts)
	if err != nil {
		tb.Fatalf("start the Proxmox simulator: %v", err)
	}
	tb.Cleanup(func() {
		s.Close()
		for _, violation := range s.Violations() {
			tb.Errorf("request violates the Proxmox API schema: %s", violation)
		}
	})
	return s
}
