package ledger

import (
	"context"
	"slices"
	"strconv"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var selectHistory = "SELECT " + newHistoryRow(new(HistoryRecord)).listNames("") + " FROM crabbox_history"

func (h *HistoryRecord) listFields() []any { return newHistoryRow(h).listFields() }

// ListHistory returns a lease's entries, oldest first.
func (l *Ledger) ListHistory(ctx context.Context, id lease.ID) (entries []engine.HistoryEntry, _ error) {
	records, err := queryRows(ctx, l, (*HistoryRecord).listFields, selectHistory+" WHERE lease_id = $1 ORDER BY revision", string(id))
	for _, record := range records {
		entries = append(entries, record.HistoryEntry)
	}
	return entries, err
}

// A HistoryFilter selects the entries of many leases.
type HistoryFilter struct {
	// Since is the earliest time, or zero.
	Since time.Time
	// Project is nil for every project.
	Project *lease.Project
	// IDs are up to [MaxIDsPerQuery] leases, or none for every lease.
	IDs []lease.ID
	// After is the last record of the previous page, or nil.
	After *HistoryRecord
}

func (f HistoryFilter) buildQuery() (statement string, args parameters) {
	statement = selectHistory + " WHERE at >= " + args.addArgument(bindTimestamp(&f.Since))
	if lastRecord := f.After; lastRecord != nil {
		statement += " AND (at, lease_id, revision) < (" +
			args.addArgument(bindTimestamp(&lastRecord.At)) + ", " + args.addArgument(string(lastRecord.LeaseID)) + ", " + args.addArgument(lastRecord.Revision) + ")"
	}
	if f.Project != nil {
		statement += " AND (SELECT project FROM crabbox_leases WHERE id = lease_id) = " + args.addArgument(string(*f.Project))
	}
	if len(f.IDs) > 0 {
		statement += " AND lease_id IN " + args.addIDs(f.IDs)
	}
	return statement + " ORDER BY at DESC, lease_id DESC, revision DESC LIMIT " + strconv.Itoa(MaxIDsPerQuery), args
}

// ListHistoryPage returns up to [MaxIDsPerQuery] entries, newest first. A page with fewer entries is the last page.
func (l *Ledger) ListHistoryPage(ctx context.Context, filter HistoryFilter) ([]*HistoryRecord, error) {
	statement, args := filter.buildQuery()
	return queryRows(ctx, l, (*HistoryRecord).listFields, statement, args...)
}

// ListCreators returns the actor that first recorded each lease's latest attempt: the actor that sent its create, or else
// imported it or merged it from state. For a machine from a pool, it is the actor that claimed it.
func (l *Ledger) ListCreators(ctx context.Context, ids []lease.ID) (map[lease.ID]engine.Actor, error) {
	creators := make(map[lease.ID]engine.Actor, len(ids))
	for chunk := range slices.Chunk(ids, MaxIDsPerQuery) {
		var args parameters
		statement := selectHistory + " WHERE lease_id IN " + args.addIDs(chunk) +
			" AND (revision = 1 OR phase IN ('submitted', 'rejected') OR event = 'claim') ORDER BY lease_id, revision"
		records, err := queryRows(ctx, l, (*HistoryRecord).listFields, statement, args...)
		if err != nil {
			return nil, err
		}
		for index, record := range records {
			isRetry := index > 0 && records[index-1].Phase == lease.Rejected && record.Phase != lease.Rejected
			if record.Revision == 1 || isRetry || record.Event == lease.EventClaim {
				creators[record.LeaseID] = record.Actor
			}
		}
	}
	return creators, nil
}
