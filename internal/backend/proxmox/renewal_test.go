package proxmox_test

import (
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestReap_HonorsRenewalFromAnotherLedger(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		ttls    []time.Duration
		running bool
	}{
		"extended":                 {[]time.Duration{100 * time.Hour}, true},
		"deadline removed":         {[]time.Duration{0}, true},
		"extended, then shortened": {[]time.Duration{100 * time.Hour, 90 * time.Minute}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pve := proxmoxtest.NewVM(t)
			renewingLedger, staleLedger := backendtest.NewFixture(t, pve), backendtest.NewFixture(t, pve)
			request := renewingLedger.NewRequest("", nil)
			request.Name, request.TTL, request.GracePeriod = "web", time.Hour, 24*time.Hour
			acquired := renewingLedger.MustAcquireRequest(request)
			ctx, staleEngine := staleLedger.NewEngine()
			env.Must(t, staleEngine.Merge(ctx, acquired.Lease))
			for _, ttl := range testCase.ttls {
				_, renewingEngine := renewingLedger.NewEngine()
				_, err := renewingEngine.Update(ctx, acquired.ID, reconcile.Update{Renew: true, TTL: ttl})
				env.Must(t, err)
			}

			staleLedger.AdvanceClock(2 * time.Hour)
			env.Must(t, staleEngine.Reap(ctx, engine.ReapOptions{Timeout: time.Minute, Report: func(o engine.Outcome) { env.Must(t, o.Err) }}))
			if running := pve.GetCondition(t, acquired.ID).Running; running != testCase.running {
				t.Errorf("running = %t, expected %t", running, testCase.running)
			}
		})
	}
}
