package engine_test

import (
	"errors"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestInspect_SharesLedgerOutageAmongLeases(t *testing.T) {
	f := newFixture(t, named)
	f.acquireLease()
	p, startedAt, isUnavailable := f.newProcessWithRole(inspecting), f.now, true
	p.beforeCall = func(call string) error {
		if call == "Get" && isUnavailable {
			return engine.MarkUnreachable(errors.New("connect timeout"))
		}
		return nil
	}
	for range 10 {
		_, err := p.Inspect(f.ctx, id)
		f.requireCode(err, diagnostic.CodeLedger)
	}
	if elapsed := f.now.Sub(startedAt); elapsed > 30*time.Second {
		t.Errorf("ten leases waited %s", elapsed)
	}
	isUnavailable = false
	f.advanceClock(5 * time.Second)
	_, err := p.Inspect(f.ctx, id)
	env.Must(t, err)
}
