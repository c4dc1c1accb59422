package docker_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestMain(m *testing.M) { env.Main(m, dockertest.Shared) }

func TestConformance(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(tb testing.TB) backendtest.System { return dockertest.New(tb) })
}

func TestConformance_RewordedErrors(t *testing.T) {
	t.Parallel()
	backendtest.RunWithRewordedErrors(t, func(tb testing.TB) backendtest.System { return dockertest.New(tb) })
}
