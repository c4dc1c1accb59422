//go:build linux

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonav2test"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
)

// newLaggingDaytonaV2 returns a system whose SearchLag exceeds the delay before a rerun, and whose error texts are unknown.
func newLaggingDaytonaV2(tb testing.TB) backendtest.System {
	sys := daytonav2test.NewWithOptions(tb, daytonav2test.Options{Server: daytonav2sim.Options{SearchLag: 1500 * time.Millisecond, PurgeDeleted: true}})
	sys.Proxy().RewordErrors()
	return sys
}

func TestCrashSweep_DaytonaV2SearchLags(t *testing.T) {
	t.Parallel()
	t.Run("fixed lease", func(t *testing.T) {
		forEachCLI(t, func(t *testing.T, cli string) { sweepFixedLease(t, cli, newLaggingDaytonaV2) })
	})
	if !env.IsFullMatrix() {
		return
	}
	for name, sweep := range map[string]func(leaseFixture){"create": sweepNamedCreate, "replace": sweepNamedReplace, "renewal": sweepNamedRenewal} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sweep(newLeaseFixture(t, CLIs[0], newLaggingDaytonaV2(t)))
		})
	}
}

// The transport is the same as v0's, so most cases run only in the full matrix.
func TestConnect_DaytonaV2(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "daytona_v2")
	f.assertRunOnce("only", "ERROR")
	for _, name := range []string{"CopyRoundTrip", "PortForward"} {
		connectCases[name](f)
	}
	if f.fullScale {
		runConnectCases(f)
	}
	f.assertNoLeakedResources()
	calls, tokens := strings.Join(f.sshd.ListClientCalls(), " "), f.sys.(*daytonav2test.System).Sim.Tokens() //nolint:forcetypeassert // it is the fixture's kind
	for _, token := range tokens {
		isSSHOnly := slices.Equal(token.Operations, []string{"ssh"}) && token.Ports != nil && len(token.Ports) == 0
		if !isSSHOnly || strings.Contains(calls, token.Value) || time.Until(token.ExpiresAt) > 5*time.Minute {
			t.Errorf("the token %+v allows more than SSH, is long-lived, or was in the process list", token)
		}
	}
}

func TestDaytonaV2_InheritsTTLFromProject(t *testing.T) {
	t.Parallel()
	sys := daytonav2test.New(t)
	f := newLeaseFixture(t, CLIs[0], sys)
	f.applyNamedLease(`daytona_v2 = {}`).AssertFails("default_ttl")

	const project = `resource "crabbox_project" "p" {
  name        = "default"
  default_ttl = "3h"
}`
	for _, spec := range []string{`{}`, `{ user = "dev" }`} { // the second is a replacement, which is prechecked
		f.Configure(project, FormatNamedLease("a", f.name, `depends_on = [crabbox_project.p]`, "daytona_v2 = "+spec))
		f.Apply().AssertOK()
	}
	sandboxes := sys.Sim.Sandboxes()
	if len(sandboxes) != 2 || sandboxes[0].Status != daytonav2sim.Deleted || sandboxes[1].Lifecycle.TimeoutSeconds != 3*3600 {
		t.Errorf("the server has %+v, expected a deleted sandbox and one with a timeout of 3 hours", sandboxes)
	}
}
