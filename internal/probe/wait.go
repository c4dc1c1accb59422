package probe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const initialProbeDelay, maxProbeDelay = 200 * time.Millisecond, 3 * time.Second

// Wait blocks until a probe succeeds, and returns the lease as last observed. It inspects the machine
// between attempts, because its address may be assigned late and it may stop.
func Wait(ctx context.Context, eng *engine.Engine, connection backend.Connection, target lease.Probe, result engine.Result) (_ engine.Result, err error) {
	prober := &prober{Probe: target, connection: connection}
	defer prober.close()
	delays := engine.NewPollBackoff(maxProbeDelay)
	delays.InitialInterval = initialProbeDelay
	lastFailure, attemptCount := errors.New("the timeout passed during the first attempt"), 0
	_, err = backoff.Retry(ctx, func() (done struct{}, _ error) {
		if attemptCount++; attemptCount > 1 {
			// A backend error does not indicate the service's state.
			if latest, err := eng.Inspect(ctx, result.ID); err == nil {
				latest.Holder = result.Holder // retain the caller's holder, even if it has been superseded since
				result = latest
			}
		}
		err := checkRunning(result)
		if err == nil {
			err = prober.check(ctx, result)
		}
		if err == nil || ctx.Err() != nil { // a cancelled probe has no useful error
			return done, err
		}
		if lastFailure = err; !backend.IsTemporary(err) {
			return done, backoff.Permanent(eng.WithExitLog(ctx, diagnostic.NewWaitForNotMetError(result.ID, result.Name, err)))
		}
		eng.Log.Debug("wait_for is not met yet", "lease_id", result.ID, "reason", lastFailure.Error())
		return done, lastFailure
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0))
	if err != nil && ctx.Err() != nil {
		err = diagnostic.NewWaitForNotMetError(result.ID, result.Name, lastFailure)
	}
	return result, err
}

// checkRunning returns an error if the lease's machine will never respond.
func checkRunning(result engine.Result) error {
	switch m := result.Machine; {
	case result.Status != lease.StatusAcquired || m == nil:
		return fmt.Errorf("the machine cannot be observed, and the lease's status is %s", result.Status)
	case m.Fault != nil:
		return fmt.Errorf("the machine is unusable: %s", m.Fault.Message)
	case m.Stopped || m.Terminal:
		return fmt.Errorf("the machine is not running: %s", m.NotReadyReason)
	}
	return nil
}
