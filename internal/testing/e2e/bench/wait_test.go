//go:build bench && linux

package bench

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	readinessLatency metric = "readiness latency"
	bootTime                = 200 * time.Millisecond
)

func TestWait_ReadinessLatency(t *testing.T) {
	requireDisk(t)
	slow, instant := newBootVariant(bootTime), newBootVariant(0)
	measureVariants(t, defaultRounds, slow, instant)
	results.addComparison("From start to acquired, for "+slow.name, readinessLatency, inMilliseconds, slow, instant, newExclusiveTarget(1000, inMilliseconds))
}

// newBootVariant times one acquisition, from when the cluster starts the VM.
func newBootVariant(bootDuration time.Duration) *variant {
	return &variant{name: fmt.Sprint("a VM that is ready after ", bootDuration), run: func(t *testing.T) sample {
		sys := proxmoxtest.New(t, proxmoxtest.VM, proxmoxsim.Options{BootTime: bootDuration})
		var startedAt atomic.Pointer[time.Time]
		sys.Sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.StartForked, Run: func(int) { startedAt.Store(new(time.Now())) }})
		fixture := newDirectFixture(t, sys)
		ctx, eng := fixture.NewEngine()
		eng.Clock = engine.SystemClock{} // the fixture's clock shortens sleeps

		acquired, err := eng.Acquire(ctx, fixture.NewRequest(backendtest.NewID(), nil))
		endedAt := time.Now()
		env.Must(t, err)
		assertVMs(t, sys.Sim, 1)
		elapsed := endedAt.Sub(*startedAt.Load())
		if acquired.Status != lease.StatusAcquired || elapsed < bootDuration {
			t.Fatalf("the lease is %s after %s, for a VM that boots in %s", acquired.Status, elapsed, bootDuration)
		}
		_, err = fixture.Release(acquired.ID)
		env.Must(t, err)
		assertVMs(t, sys.Sim, 0)
		return sample{readinessLatency: toMilliseconds(elapsed)}
	}}
}
