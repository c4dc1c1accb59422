package daytonav2_test

import (
	"fmt"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonav2test"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonav2sim"
)

func TestMain(m *testing.M) { env.Main(m) }

// laggingServer has a lagging search index, and the non-default variant of each undocumented behavior
// that the suite can observe.
var laggingServer = daytonav2test.Options{
	Server: daytonav2sim.Options{
		SearchLag: 150 * time.Millisecond, QueueTime: 20 * time.Millisecond, DeleteTime: 20 * time.Millisecond,
		PurgeDeleted: true, ReplayChangedBody: true, SuspendTimer: true, CapLifetime: true, ForbidOtherProject: true, StaleAfterStart: true,
	},
	CheckInterval: 60 * time.Millisecond,
}

func newOpener(opts daytonav2test.Options) func(testing.TB) backendtest.System {
	return func(tb testing.TB) backendtest.System { return daytonav2test.NewWithOptions(tb, opts) }
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, opts := range env.SelectVariants(laggingServer, daytonav2test.Options{}) {
		t.Run(fmt.Sprint("search lag ", opts.Server.SearchLag), func(t *testing.T) {
			t.Parallel()
			backendtest.Run(t, newOpener(opts))
		})
	}
}

func TestConformance_UnknownErrors(t *testing.T) {
	t.Parallel()
	backendtest.RunWithRewordedErrors(t, newOpener(daytonav2test.Options{Server: daytonav2sim.Options{PurgeDeleted: true}}))
}

func TestConformance_EphemeralWithLag(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	opts := daytonav2test.Options{
		Server: daytonav2sim.Options{SearchLag: laggingServer.Server.SearchLag}, Ephemeral: true, CheckInterval: laggingServer.CheckInterval,
	}
	backendtest.RunWithRewordedErrors(t, newOpener(opts))
}
