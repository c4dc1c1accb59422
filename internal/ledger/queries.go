package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// conditionBySelection repeats the predicates of the partial indexes exactly, so that SQLite can use those indexes.
var conditionBySelection = map[engine.Selection]string{
	engine.OpenLeases:     "l.phase NOT IN ('released', 'rejected')",
	engine.RejectedLeases: "l.phase = 'rejected'",
	engine.Tombstones:     "l.phase = 'released'",
	engine.AllLeases:      "1 = 1",
}

var (
	selectByID          = selectLeases("l.id = $1")
	selectOpenInScope   = selectLeases("l.id IN (SELECT lease_id FROM crabbox_attempts WHERE scope = $1 AND is_open = 1)")
	selectOpenAtAddress = selectLeases("l.id IN (SELECT lease_id FROM crabbox_attempts WHERE scope = $1 AND address = $2 AND is_open = 1)")
	selectCurrentByName = selectLeases(`l.id = (SELECT b.lease_id FROM crabbox_names b CROSS JOIN crabbox_attempts c
		WHERE b.project = $1 AND b.name = $2 AND c.lease_id = b.lease_id AND c.position = 0
		ORDER BY CASE WHEN b.is_open = 0 THEN 2 ELSE b.displaced END, c.submitted_at DESC, b.lease_id LIMIT 1)`)
)

// CROSS JOIN fixes the order of the tables for SQLite, which has no statistics for selecting a join order.
const (
	fromAddressUses = ` FROM crabbox_attempts a CROSS JOIN crabbox_leases l
		WHERE a.address = $1 AND a.scope = $2 AND a.position = 0 AND l.id = a.lease_id AND (l.phase <> 'rejected' OR l.rejected_count > 0)`
	selectAddressUse         = "SELECT l.id" + fromAddressUses + " LIMIT 1"
	selectAddressReleaseTime = "SELECT MAX(l.released_at)" + fromAddressUses + ` HAVING MIN(CASE WHEN l.phase = 'released'
		AND l.reason <> 'forgotten' AND l.leftovers IN ('null', '[]') THEN 1 ELSE 0 END) = 1`
	selectAssignedAddresses = "SELECT address, lease_id FROM crabbox_attempts WHERE scope = $1 AND is_open = 1"

	selectSites                    = "SELECT a.kind, a.location FROM crabbox_leases l CROSS JOIN crabbox_attempts a WHERE a.lease_id = l.id AND a.position = 0"
	selectSitesWithPossibleOrphans = selectSites + " AND l.released_at >= $1 AND (l.reason IN ('vanished', 'never_observed') OR l.rejected_count > 0)" +
		" UNION " + selectSites + " AND l.phase = 'rejected' AND l.rejected_count > 0 AND a.submitted_at >= $1 ORDER BY 1, 2"
)

// selectLeases returns a query for [leaseRecord] rows. One statement reads each lease consistently.
// A lease whose attempts are missing or hidden has a NULL position, which fails the scan.
func selectLeases(condition string) string {
	return "SELECT " + leaseColumns.listNames("l.") + ", " + newAttemptRow(new(attemptRecord)).listNames("a.") + ", n.name, n.displaced" +
		" FROM crabbox_leases l LEFT JOIN crabbox_attempts a ON a.lease_id = l.id AND a.position <= l.rejected_count" +
		" LEFT JOIN crabbox_names n ON n.lease_id = l.id WHERE " + condition
}

// A leaseRecord is a lease joined with one of its attempts.
type leaseRecord struct {
	lease   lease.Lease
	attempt attemptRecord
}

func (r *leaseRecord) listFields() []any {
	fields := slices.Concat(newLeaseRow(&r.lease, new(int)), newAttemptRow(&r.attempt)).listFields()
	return append(fields, bindText(&r.lease.Name), bindBool(&r.lease.Displaced))
}

// assembleLeases groups the records by lease, and returns the leases oldest first.
func assembleLeases(records []*leaseRecord) (leases []lease.Lease) {
	slices.SortFunc(records, func(a, b *leaseRecord) int {
		return cmp.Or(cmp.Compare(a.lease.ID, b.lease.ID), cmp.Compare(a.attempt.position, b.attempt.position))
	})
	for _, record := range records {
		if lastIndex := len(leases) - 1; lastIndex >= 0 && leases[lastIndex].ID == record.lease.ID {
			leases[lastIndex].RejectedAttempts = append(leases[lastIndex].RejectedAttempts, record.attempt.Attempt)
			continue
		}
		record.lease.Attempt = record.attempt.Attempt
		leases = append(leases, record.lease)
	}
	slices.SortFunc(leases, func(a, b lease.Lease) int {
		return cmp.Or(a.SubmittedAt.Compare(b.SubmittedAt), cmp.Compare(a.ID, b.ID))
	})
	return leases
}

func (l *Ledger) listLeases(ctx context.Context, statement string, args ...any) ([]lease.Lease, error) {
	records, err := queryRows(ctx, l, (*leaseRecord).listFields, statement, args...)
	return assembleLeases(records), err
}

func (l *Ledger) getLease(ctx context.Context, statement string, args ...any) (lease.Lease, error) {
	leases, err := l.listLeases(ctx, statement, args...)
	if err != nil || len(leases) == 0 {
		return lease.Lease{}, cmp.Or(err, lease.ErrNoRecord)
	}
	return leases[0], nil
}

// Get implements [engine.Ledger].
func (l *Ledger) Get(ctx context.Context, id lease.ID) (lease.Lease, error) {
	return l.getLease(ctx, selectByID, string(id))
}

// GetByName implements [engine.Ledger].
func (l *Ledger) GetByName(ctx context.Context, project lease.Project, name lease.Name) (lease.Lease, error) {
	return l.getLease(ctx, selectCurrentByName, string(project), string(name))
}

// List implements [engine.Ledger].
func (l *Ledger) List(ctx context.Context, selection engine.Selection) ([]lease.Lease, error) {
	return l.listLeases(ctx, selectLeases(conditionBySelection[selection]))
}

// IsAddressUsed implements [engine.Ledger].
func (l *Ledger) IsAddressUsed(ctx context.Context, scope lease.Scope, address lease.Address) (bool, error) {
	ids, err := queryRows(ctx, l, func(id *string) []any { return []any{id} }, selectAddressUse, string(address), string(scope))
	return len(ids) > 0, err
}

// GetAddressReleaseTime implements [engine.Ledger].
func (l *Ledger) GetAddressReleaseTime(ctx context.Context, scope lease.Scope, address lease.Address) (time.Time, error) {
	listFields := func(releasedAt *time.Time) []any { return []any{bindTimestamp(releasedAt)} }
	times, err := queryRows(ctx, l, listFields, selectAddressReleaseTime, string(address), string(scope))
	if len(times) == 0 {
		return time.Time{}, err
	}
	return *times[0], err
}

// ListAssignedAddresses implements [engine.Ledger].
func (l *Ledger) ListAssignedAddresses(ctx context.Context, scope lease.Scope) (map[lease.Address]lease.ID, error) {
	listFields := func(a *attemptRecord) []any { return []any{bindText(&a.Address), bindText(&a.leaseID)} }
	attempts, err := queryRows(ctx, l, listFields, selectAssignedAddresses, string(scope))
	assigned := make(map[lease.Address]lease.ID, len(attempts))
	for _, attempt := range attempts {
		assigned[attempt.Address] = attempt.leaseID
	}
	return assigned, err
}

// ListSitesWithPossibleOrphans implements [engine.Ledger].
func (l *Ledger) ListSitesWithPossibleOrphans(ctx context.Context, since time.Time) (sites []lease.Site, _ error) {
	listFields := func(site *lease.Site) []any { return []any{bindText(&site.Kind), bindText(&site.Location)} }
	rows, err := queryRows(ctx, l, listFields, selectSitesWithPossibleOrphans, since.UnixMicro())
	for _, site := range rows {
		sites = append(sites, *site)
	}
	return sites, err
}

// queryRows returns a statement's rows. The call's timeout restarts with each row.
func queryRows[T any](ctx context.Context, l *Ledger, listFields func(*T) []any, statement string, args ...any) (rows []*T, err error) {
	err = l.callWithTimeout(ctx, l.timeout, func(ctx context.Context, reportProgress func()) error {
		db, err := l.openDatabaseForReading(ctx)
		if err != nil {
			return err
		}
		rows, err = scanRows(ctx, db, func(row *T) []any { reportProgress(); return listFields(row) }, statement, args...)
		return l.wrapError(err)
	})
	return rows, err
}

func scanRows[T any](ctx context.Context, q querier, listFields func(*T) []any, statement string, args ...any) (scanned []*T, _ error) {
	rows, err := q.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		row := new(T)
		if err := rows.Scan(listFields(row)...); err != nil {
			return nil, newPermanentError("a row is corrupt: %w", err)
		}
		scanned = append(scanned, row)
	}
	return scanned, rows.Err()
}
