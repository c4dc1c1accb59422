package ledger

import (
	"context"
	"database/sql"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func newPoolRow(p *lease.Pool) row {
	return row{
		{"project", bindText(&p.Project)}, {"name", bindText(&p.Name)}, {"owner", bindJSON(&p.Owner)}, {"holder", bindText(&p.Holder)},
		{"deleted", bindBool(&p.Deleted)}, {"size", &p.Size},
		{"kind", bindText(&p.Kind)}, {"spec", bindJSON(&p.Spec)}, {"fingerprint", bindText(&p.Fingerprint)}, {"scope", bindText(&p.Scope)},
		{"wait_for", bindJSON(&p.WaitFor)}, {"max_age", bindDuration(&p.MaxAge)}, {"timeout", bindDuration(&p.Timeout)},
		{"failure_count", &p.FailureCount}, {"last_error", &p.LastError}, {"retry_at", bindTimestamp(&p.RetryAt)},
	}
}

func listPoolFields(p *lease.Pool) []any { return newPoolRow(p).listFields() }

var (
	selectPools = "SELECT " + newPoolRow(new(lease.Pool)).listNames("") + " FROM crabbox_pools"
	upsertPool  = newPoolRow(new(lease.Pool)).buildUpsert("crabbox_pools", 2)

	unclaimedCondition = "l.project = $1 AND l.pool = $2 AND l.pool <> '' AND " + conditionBySelection[engine.OpenLeases] +
		" AND NOT EXISTS (SELECT 1 FROM crabbox_names b WHERE b.lease_id = l.id AND b.name <> '')"
	selectUnclaimed = selectLeases(unclaimedCondition)
	countUnclaimed  = "SELECT count(*) FROM crabbox_leases l WHERE " + unclaimedCondition
)

// GetPool implements [engine.Ledger].
func (l *Ledger) GetPool(ctx context.Context, project lease.Project, name lease.PoolName) (pool lease.Pool, err error) {
	err = l.runQueries(ctx, func(ctx context.Context, q querier) (err error) {
		pool, err = readPool(ctx, q, project, name)
		return err
	})
	return pool, err
}

func readPool(ctx context.Context, q querier, project lease.Project, name lease.PoolName) (lease.Pool, error) {
	pools, err := scanRows(ctx, q, listPoolFields, selectPools+" WHERE project = $1 AND name = $2", string(project), string(name))
	if len(pools) == 0 {
		return lease.Pool{Project: project, Name: name}, err
	}
	return *pools[0], err
}

// ListPools returns the pools of every project, in order. A deleted pool is included while it has unclaimed leases.
func (l *Ledger) ListPools(ctx context.Context) (pools []lease.Pool, _ error) {
	correlatedCondition := strings.NewReplacer("$1", "crabbox_pools.project", "$2", "crabbox_pools.name").Replace(unclaimedCondition)
	rows, err := queryRows(ctx, l, listPoolFields, selectPools+" WHERE deleted = 0 OR EXISTS (SELECT 1 FROM crabbox_leases l WHERE "+correlatedCondition+") ORDER BY project, name")
	for _, pool := range rows {
		pools = append(pools, *pool)
	}
	return pools, err
}

// ListUnclaimed implements [engine.Ledger].
func (l *Ledger) ListUnclaimed(ctx context.Context, project lease.Project, name lease.PoolName) ([]lease.Lease, error) {
	return l.listLeases(ctx, selectUnclaimed, string(project), string(name))
}

// UpdatePool stores the pool as modified by update, unless that returns an error. Runners may not delete rows,
// so a deletion is also an update. No create of the earlier definition is submitted afterwards.
func (l *Ledger) UpdatePool(ctx context.Context, project lease.Project, name lease.PoolName, update func(*lease.Pool) error) (pool lease.Pool, err error) {
	err = l.runProjectTransaction(ctx, project, func(ctx context.Context, tx *sql.Tx) (err error) {
		if pool, err = readPool(ctx, tx, project, name); err != nil {
			return err
		}
		if err := update(&pool); err != nil {
			return refusedError{err}
		}
		_, err = tx.ExecContext(ctx, upsertPool, listPoolFields(&pool)...)
		return err
	})
	return pool, err
}

// SetPoolHealth implements [engine.Ledger].
func (l *Ledger) SetPoolHealth(ctx context.Context, pool lease.Pool, health lease.PoolHealth) error {
	_, err := l.UpdatePool(ctx, pool.Project, pool.Name, func(stored *lease.Pool) error {
		if stored.Fingerprint == pool.Fingerprint {
			stored.PoolHealth = health
		}
		return nil
	})
	return err
}

func (l *Ledger) checkPool(ctx context.Context, tx *sql.Tx, change engine.Change) error {
	if change.CheckPool == nil {
		return nil
	}
	project, name := change.Lease.Project, change.Lease.Pool
	if err := l.lockProject(ctx, tx, project); err != nil {
		return err
	}
	pool, err := readPool(ctx, tx, project, name)
	if err != nil {
		return err
	}
	var unclaimedCount int
	if err := tx.QueryRowContext(ctx, countUnclaimed, string(project), string(name)).Scan(&unclaimedCount); err != nil {
		return err
	}
	if err := change.CheckPool(pool, unclaimedCount); err != nil {
		return refusedError{err}
	}
	return nil
}
