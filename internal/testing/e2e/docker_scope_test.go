//go:build linux

package e2e

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

func TestDocker_ClonedEngineIsAnotherScope(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	original, clone := dockerenv.New(t), dockerenv.New(t)
	env.Must(t, clone.CopyIDFrom(original))
	sys, other := dockertest.NewOnEngine(t, original), dockertest.NewOnEngine(t, clone)
	var originalInfo, cloneInfo struct{ ID string }
	sys.Do(t, "GET", "/info", nil, &originalInfo)
	other.Do(t, "GET", "/info", nil, &cloneInfo)
	if originalInfo != cloneInfo {
		t.Fatalf("the engines have the IDs %s and %s, expected the same ID", originalInfo.ID, cloneInfo.ID)
	}
	for _, cli := range env.SelectCLIs() {
		t.Run(cli, func(t *testing.T) {
			stack, id := NewFixture(t, cli, sys.Env()), backendtest.NewID()
			stack.Configure(FormatFixedLease("a", id, FormatPlainSpec(sys)))
			stack.Apply().AssertOK()

			stack.Env["DOCKER_HOST"] = other.Env()["DOCKER_HOST"]
			stack.AssertCleanPlan().AssertOK("scope_changed")
			stack.Destroy().AssertFails("scope_changed")

			stack.Env["DOCKER_HOST"] = sys.Env()["DOCKER_HOST"]
			stack.Destroy().AssertOK()
			if remaining := sys.ListMachines(t, id); len(remaining) > 0 {
				t.Errorf("destroy did not delete %v", remaining)
			}
		})
	}
}
