//go:build bench && linux

package bench

import (
	"fmt"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
)

// parallelism is OpenTofu's default.
const parallelism = 10

// The commands of a configuration's lifecycle.
const (
	apply   metric = "apply"
	plan    metric = "no-op plan"
	destroy metric = "destroy"
)

var commands = []metric{apply, plan, destroy}

// setUpTofu builds the provider before anything is measured, and records the CLI's version.
func setUpTofu(t *testing.T) {
	t.Helper()
	requireDisk(t)
	version, _, _ := strings.Cut(e2e.NewFixture(t, "tofu", nil).RunCLI("version").AssertOK().Stdout, "\n")
	results.recordTool(version)
}

// newLeases returns a stack that requests leaseCount leases with unused IDs, and those IDs.
func newLeases(t *testing.T, env map[string]string, leaseCount int, spec string) (*e2e.Fixture, []lease.ID) {
	t.Helper()
	pattern := string(backendtest.NewID())[:len("cbx_")+6] + "%06x"
	stack := e2e.NewFixture(t, "tofu", env).WithPluginTLS()
	stack.Configure(e2e.FormatFixedLease("many", fmt.Sprintf("format(%q, count.index)", pattern), fmt.Sprint("count = ", leaseCount), spec))
	ids := make([]lease.ID, leaseCount)
	for i := range ids {
		ids[i] = lease.ID(fmt.Sprintf(pattern, i))
	}
	return stack, ids
}

// measureLifecycle times the commands on a stack of resourceCount resources. After each, outside the timing, it calls
// checkResources with the expected resource count.
func measureLifecycle(t *testing.T, stack *e2e.Fixture, resourceCount int, checkResources func(command metric, expected int)) sample {
	flag := fmt.Sprint("-parallelism=", parallelism)
	actual := sample{}
	var result e2e.Result

	cpuBefore := readChildCPUMilliseconds(t)
	actual[apply] = measureMilliseconds(func() { result = stack.Apply(flag) })
	actual[applyCPU] = readChildCPUMilliseconds(t) - cpuBefore
	result.AssertOK(fmt.Sprintf("Resources: %d added", resourceCount))
	checkResources(apply, resourceCount)

	actual[plan] = measureMilliseconds(func() { result = stack.RunCLI("plan", "-detailed-exitcode", flag) })
	result.AssertOK("No changes")
	checkResources(plan, resourceCount)

	actual[destroy] = measureMilliseconds(func() { result = stack.Destroy(flag) })
	result.AssertOK(fmt.Sprintf("Resources: %d destroyed", resourceCount))
	checkResources(destroy, 0)
	return actual
}
