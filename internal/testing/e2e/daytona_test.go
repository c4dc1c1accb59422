//go:build unix

package e2e

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
)

const invalidDomain = `daytona = { domain_allow_list = ["my_host.example.com"] }`

func TestDaytona_InvalidValueFailsPlanButNotDestroy(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := daytonatest.New(t)
		f := newFixedLeaseFixture(t, cli, sys)
		f.Apply().AssertOK()
		f.Configure(FormatFixedLease("a", backendtest.NewID(), invalidDomain))
		f.RunCLI("plan").AssertFails("invalid_configuration", "domain_allow_list")

		// An earlier version left such a lease tainted, with the rejected value in its configuration.
		f.Configure(FormatFixedLease("a", f.fixedID, invalidDomain))
		f.RunCLI("taint", addressA).AssertOK()
		f.Destroy().AssertOK("1 destroyed")
		if createCount, liveCount := len(sys.Sim.ListCreateRequests()), len(sys.Sim.ListUndestroyedSandboxes()); createCount != 1 || liveCount != 0 {
			t.Errorf("%d creates were sent, and %d sandboxes remain", createCount, liveCount)
		}
	})
}
