//go:build unix

package e2e

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
)

func TestDaytona_EmptyAllowListFailsOnlyNewLease(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		const emptyList = `daytona = { domain_allow_list = [] }`
		sys := daytonatest.New(t)
		f := newLeaseFixture(t, cli, sys)
		f.configureNamedLease(emptyList)
		f.RunCLI("plan").AssertFails("invalid_configuration", "domain_allow_list")

		// An earlier version created the same sandbox for an empty list as for an unset one.
		f.applyNamedLease(`daytona = {}`).AssertOK()
		f.applyNamedLease(emptyList).AssertOK("0 added", "0 destroyed")
		f.RunCLI("plan", "-detailed-exitcode").AssertOK()
		f.showLease(sys.Sim.ListUndestroyedSandboxes()[0].Name)
		f.Destroy().AssertOK("1 destroyed")
		if createCount, liveCount := len(sys.Sim.ListCreateRequests()), len(sys.Sim.ListUndestroyedSandboxes()); createCount != 1 || liveCount != 0 {
			t.Errorf("%d creates were sent, and %d sandboxes remain", createCount, liveCount)
		}
	})
}
