package daytona_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

type variant struct {
	name    string
	options daytonatest.Options
}

func runVariants(t *testing.T, run func(*testing.T, func(testing.TB) backendtest.System), unknownErrors bool) {
	t.Helper()
	t.Parallel()
	legacyServer := daytonasim.Options{Profile: daytonasim.Legacy}
	for _, v := range env.SelectVariants(
		variant{name: "hosted"},
		variant{"v0.190 with an API key", daytonatest.Options{Server: legacyServer}},
		variant{"v0.190 with a JWT", daytonatest.Options{Server: legacyServer, JWT: true}},
	) {
		v.options.Server.UnknownErrors = unknownErrors
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			run(t, func(tb testing.TB) backendtest.System { return daytonatest.NewWithOptions(tb, v.options) })
		})
	}
}

func TestConformance(t *testing.T) { runVariants(t, backendtest.Run, false) }

func TestConformance_UnknownErrors(t *testing.T) {
	runVariants(t, backendtest.RunWithRewordedErrors, true)
}
