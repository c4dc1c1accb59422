package agentsandbox_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestMain(m *testing.M) { env.Main(m, agentsandboxtest.Shared) }

func TestConformance(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(tb testing.TB) backendtest.System { return agentsandboxtest.New(tb) })
}

func TestConformance_UnknownErrors(t *testing.T) {
	t.Parallel()
	backendtest.RunWithRewordedErrors(t, func(tb testing.TB) backendtest.System { return agentsandboxtest.New(tb) })
}
