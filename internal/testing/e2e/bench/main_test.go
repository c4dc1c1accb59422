//go:build bench && linux

package bench

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// results collects the rows of every test. No test is parallel.
var results = &report{loadBefore: readLoadAverage()}

func TestMain(m *testing.M) {
	env.Main(m, e2e.Provider, dockertest.Shared, agentsandboxtest.Shared, results)
}
