package ledger

import (
	"context"
	"database/sql"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func newSlotRow(r *lease.SlotRequest) row {
	return row{
		{"project", bindText(&r.Project)}, {"slot_key", bindText(&r.Key)},
		{"requested_at", bindTimestamp(&r.RequestedAt)}, {"expires_at", bindTimestamp(&r.ExpiresAt)}, {"replaces", bindText(&r.Replaces)},
	}
}

var (
	countOpenLeases = "SELECT count(*) FROM crabbox_leases l WHERE l.project = $1 AND " + conditionBySelection[engine.OpenLeases]
	// A request requires no slot until the lease that it replaces has ended, nor once its own lease has a slot.
	selectSlotRequests = "SELECT " + newSlotRow(new(lease.SlotRequest)).listNames("s.") + ` FROM crabbox_slots s
		WHERE s.project = $1 AND s.expires_at > $2
		AND NOT EXISTS (SELECT 1 FROM crabbox_leases l WHERE l.id = s.lease_id AND l.phase <> 'rejected')
		AND NOT EXISTS (SELECT 1 FROM crabbox_leases l WHERE l.id = s.replaces AND ` + conditionBySelection[engine.OpenLeases] + ")"
	upsertSlotRequest = newSlotRow(new(lease.SlotRequest)).buildUpsert("crabbox_slots", 2) + ", lease_id = ''"
)

// Runners may not delete rows, so a request is expired instead.
const expireSlotRequests = "UPDATE crabbox_slots SET expires_at = 0 WHERE project = $1 AND expires_at > 0 AND "

// GetQuota implements [engine.Ledger].
func (l *Ledger) GetQuota(ctx context.Context, project lease.Project) (quota lease.Quota, err error) {
	err = l.runQueries(ctx, func(ctx context.Context, q querier) error {
		policy, err := readPolicy(ctx, q, project)
		if err == nil {
			quota, err = l.readUsage(ctx, q, policy)
		}
		return err
	})
	return quota, err
}

// readUsage reads the leases before the requests, so a lease that ends in between is counted twice rather than omitted.
func (l *Ledger) readUsage(ctx context.Context, q querier, policy lease.Policy) (lease.Quota, error) {
	quota := lease.Quota{Policy: policy}
	if err := q.QueryRowContext(ctx, countOpenLeases, string(policy.Project)).Scan(&quota.OpenCount); err != nil || policy.MaxLeases == nil {
		return quota, err
	}
	now, err := l.dialect.readTime(ctx, q)
	if err != nil {
		return quota, err
	}
	listFields := func(r *lease.SlotRequest) []any { return newSlotRow(r).listFields() }
	requests, err := scanRows(ctx, q, listFields, selectSlotRequests, string(policy.Project), now.UnixMicro())
	for _, request := range requests {
		quota.Requests = append(quota.Requests, *request)
	}
	return quota, err
}

// checkQuota runs a change's CheckQuota, and links its slot request to its lease.
func (l *Ledger) checkQuota(ctx context.Context, tx *sql.Tx, change engine.Change) error {
	if change.CheckQuota == nil {
		return nil
	}
	project := change.Lease.Project
	policy, err := readPolicy(ctx, tx, project)
	if err != nil || policy.MaxLeases == nil {
		return err
	}
	if err := l.lockProject(ctx, tx, project); err != nil {
		return err
	}
	quota, err := l.readUsage(ctx, tx, policy)
	if err != nil {
		return err
	}
	if err := change.CheckQuota(quota); err != nil {
		return refusedError{err}
	}
	_, err = tx.ExecContext(ctx, "UPDATE crabbox_slots SET lease_id = $3 WHERE project = $1 AND slot_key = $2 AND lease_id <> $3 AND "+
		"NOT EXISTS (SELECT 1 FROM crabbox_leases l WHERE l.id = crabbox_slots.lease_id AND l.phase <> 'rejected')",
		string(project), string(change.SlotKey), string(change.Lease.ID))
	return err
}

// RequestSlot implements [engine.Ledger].
func (l *Ledger) RequestSlot(ctx context.Context, request lease.SlotRequest) error {
	if request.Replaces == "" { // the caller is about to wait
		defer l.closeIdleConnections()
	}
	return l.runProjectTransaction(ctx, request.Project, func(ctx context.Context, tx *sql.Tx) error {
		if request.Replaces != "" {
			replaced, err := scanRows(ctx, tx, func(phase *lease.Phase) []any { return []any{bindText(phase)} },
				"SELECT phase FROM crabbox_leases WHERE id = $1", string(request.Replaces))
			if err != nil || len(replaced) == 0 || !replaced[0].IsOpen() {
				return err
			}
			if _, err := tx.ExecContext(ctx, expireSlotRequests+"replaces = $2", string(request.Project), string(request.Replaces)); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, upsertSlotRequest, newSlotRow(&request).listFields()...)
		return err
	})
}

// CancelSlotRequest implements [engine.Ledger].
func (l *Ledger) CancelSlotRequest(ctx context.Context, project lease.Project, key lease.SlotKey) error {
	return l.callWithRetry(ctx, func(ctx context.Context) error {
		db, err := l.getDatabase(ctx)
		if err != nil {
			return err
		}
		_, err = db.ExecContext(ctx, expireSlotRequests+"slot_key = $2", string(project), string(key))
		return l.wrapError(err)
	})
}

// closeIdleConnections frees the server's connections, which queued runs could otherwise exhaust.
func (l *Ledger) closeIdleConnections() {
	if db := l.db.Load(); db != nil && l.source.IsShared() {
		db.SetMaxIdleConns(0)
		db.SetMaxIdleConns(maxPostgresConnections)
	}
}
