package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func (flags *selectorFlags) addPoolFlag(cmd *cobra.Command) {
	cmd.Flags().Func("pool", "select the idle and claimed leases of this `POOL`", func(text string) (err error) {
		flags.pool, err = lease.ParsePoolName(text)
		return err
	})
}

// formatPoolCell formats a lease's pool and, for an open lease, its state in that pool.
func formatPoolCell(l lease.Lease) string {
	switch {
	case l.Pool == "" || !l.Phase.IsOpen() || l.Phase == lease.Releasing:
		return string(l.Pool)
	case !l.IsIdle():
		return string(l.Pool) + ":claimed"
	case l.IsWarm():
		return string(l.Pool) + ":ready"
	}
	return string(l.Pool) + ":unfinished"
}

// A poolStatus is a pool with the number of its idle machines, from the ledger.
type poolStatus struct {
	lease.Pool
	readyCount, unfinishedCount int
}

func listPoolStatuses(ctx context.Context, a *app.App) (statuses []poolStatus, _ error) {
	pools, err := a.Ledger.ListPools(ctx)
	for _, pool := range pools {
		plan, _, err := a.Engine.PlanPool(ctx, pool)
		if err != nil {
			return nil, err
		}
		statuses = append(statuses, poolStatus{pool, len(plan.Warm), len(plan.Unfinished)})
	}
	return statuses, err
}

// newCheck returns doctor's check for the pool.
func (p poolStatus) newCheck() backend.Check {
	check := backend.Check{
		Name: p.String(), Result: backend.Pass,
		Detail: fmt.Sprintf("%d of %d ready, %d unfinished", p.readyCount, p.Size, p.unfinishedCount),
	}
	switch {
	case p.Deleted:
		check.Result, check.Detail = backend.Warn, "the pool is deleted, and still has idle machines; run reap"
	case p.FailureCount > 0:
		check.Result = backend.Warn
		check.Detail += fmt.Sprintf("; %d consecutive refills have failed, and the next is due at %s: %s", p.FailureCount, timestamp(p.RetryAt), p.LastError)
	}
	return check
}
