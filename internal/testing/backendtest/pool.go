package backendtest

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// SavePool stores a pool named ci with the plain spec, and creates no machine.
func (f *Fixture) SavePool(project lease.Project, size int) lease.Pool {
	f.tb.Helper()
	intent := f.NewRequest(NewID(), nil).Intent
	intent.Pool = "ci"
	ctx, eng := f.NewEngine()
	scope, err := eng.GetScope(ctx, lease.Site{Kind: intent.Spec.Kind(), Location: intent.Spec.Location()})
	env.Must(f.tb, err)
	pool, err := f.Ledger.UpdatePool(ctx, project, intent.Pool, func(pool *lease.Pool) error {
		pool.Owner, pool.Size, pool.Scope = lease.Owner{Principal: "platform"}, size, scope
		pool.Kind, pool.Spec, pool.Fingerprint = intent.Spec.Kind(), f.installation.Specs().Plain, intent.Fields().Fingerprint()
		pool.MaxAge, pool.Timeout = 1000*time.Hour, time.Hour
		return nil
	})
	env.Must(f.tb, err)
	return pool
}

// ListIdleLeases returns a pool's unclaimed leases.
func (f *Fixture) ListIdleLeases(pool lease.Pool) []lease.Lease {
	f.tb.Helper()
	idle, err := f.Ledger.ListUnclaimed(f.tb.Context(), pool.Project, pool.Name)
	env.Must(f.tb, err)
	return idle
}

// AwaitPool waits until a pool has pool.Size warm machines.
func (f *Fixture) AwaitPool(pool lease.Pool) {
	f.tb.Helper()
	env.Must(f.tb, env.WaitUntil(func(context.Context) error {
		idle := f.ListIdleLeases(pool)
		if len(idle) != pool.Size || slices.ContainsFunc(idle, func(l lease.Lease) bool { return !l.IsWarm() }) {
			return fmt.Errorf("the pool has %d idle leases, expected %d warm ones", len(idle), pool.Size)
		}
		return nil
	}))
}

// MustClaim claims an idle machine of pool under the given name.
func (f *Fixture) MustClaim(pool lease.Pool, name lease.Name) engine.Result {
	f.tb.Helper()
	ctx, eng := f.NewEngine()
	eng.Project, eng.Actor.User = pool.Project, "claimant"
	eng.ParseSpec = func(_ lease.Kind, spec json.RawMessage) (lease.Spec, error) {
		return f.installation.Driver().ParseSpec(spec)
	}
	claimed, err := eng.Acquire(ctx, engine.Request{Intent: lease.Intent{Name: name, Project: pool.Project, Pool: pool.Name}, WaitForReady: true})
	env.Must(f.tb, err)
	return claimed
}
