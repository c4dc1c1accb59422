package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var (
	leaseColumns = newLeaseRow(new(lease.Lease), nil)

	insertLease = leaseColumns.buildInsert("crabbox_leases") + " ON CONFLICT (id) DO NOTHING"
	updateLease = "UPDATE crabbox_leases SET " +
		leaseColumns[1:].joinColumns(func(name string, index int) string { return fmt.Sprintf("%s = $%d", name, index+1) }) +
		" WHERE id = $1 AND revision + 1 = $2"
	upsertAttempt = newAttemptRow(new(attemptRecord)).buildUpsert("crabbox_attempts", 2)
	upsertName    = newNameRow(new(lease.Lease)).buildUpsert("crabbox_names", 1)
	insertHistory = newHistoryRow(new(HistoryRecord)).buildInsert("crabbox_history")
)

// Runners may not delete rows, so a binding is cleared instead.
const clearName = "UPDATE crabbox_names SET name = '', is_open = 0, displaced = 0 WHERE lease_id = $1"

// Commit implements [engine.Ledger].
func (l *Ledger) Commit(ctx context.Context, change engine.Change) error {
	err := l.runWriteTransaction(ctx, func(ctx context.Context, tx *sql.Tx) error { return l.commitChange(ctx, tx, change) })
	// A unique index has rejected the row, and PostgreSQL allows no further query in that transaction.
	if constraint, violated := err.(lease.Constraint); violated { //nolint:errorlint // a ConstraintError also wraps a Constraint
		return l.describeViolation(ctx, change.Lease, constraint)
	}
	return err
}

func (l *Ledger) commitChange(ctx context.Context, tx *sql.Tx, change engine.Change) (err error) {
	if err := l.checkQuota(ctx, tx, change); err != nil {
		return err
	}
	if err := l.checkPool(ctx, tx, change); err != nil {
		return err
	}
	next := change.Lease
	next.Revision++
	if err := writeLease(ctx, tx, next); err != nil {
		return err
	}
	if err := l.writeName(ctx, tx, next); err != nil {
		return err
	}
	if err := l.writeAttempts(ctx, tx, next); err != nil {
		return err
	}
	if err := l.checkReservations(ctx, tx, change); err != nil {
		return err
	}
	entry := HistoryRecord{next.ID, engine.HistoryEntry{Revision: next.Revision, Phase: next.Phase, Owner: next.Owner, Annotation: change.Annotation}}
	if entry.At, err = l.dialect.readTime(ctx, tx); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, insertHistory, newHistoryRow(&entry).listFields()...)
	return err
}

// writeLease is the compare-and-swap. It locks the lease's row for the rest of the transaction.
func writeLease(ctx context.Context, tx *sql.Tx, next lease.Lease) error {
	statement := updateLease
	if next.Revision == 1 {
		statement = insertLease
	}
	result, err := tx.ExecContext(ctx, statement, newLeaseRow(&next, new(len(next.RejectedAttempts))).listFields()...)
	if err != nil {
		return err
	}
	if rowCount, err := result.RowsAffected(); err != nil || rowCount > 0 {
		return err
	}
	return refusedError{engine.ErrStale}
}

func (l *Ledger) writeName(ctx context.Context, tx *sql.Tx, next lease.Lease) (err error) {
	if next.Name != "" {
		_, err = tx.ExecContext(ctx, upsertName, newNameRow(&next).listFields()...)
	} else if next.Revision > 1 {
		_, err = tx.ExecContext(ctx, clearName, string(next.ID))
	}
	if l.dialect.isUniqueViolation(err) {
		return refusedError{lease.UniqueName}
	}
	return err
}

func (l *Ledger) writeAttempts(ctx context.Context, tx *sql.Tx, next lease.Lease) error {
	for position, attempt := range append([]lease.Attempt{next.Attempt}, next.RejectedAttempts...) {
		record := attemptRecord{leaseID: next.ID, position: position, isOpen: position == 0 && next.Phase.IsOpen(), Attempt: attempt}
		if _, err := tx.ExecContext(ctx, upsertAttempt, newAttemptRow(&record).listFields()...); l.dialect.isUniqueViolation(err) {
			return refusedError{lease.UniqueAddress}
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) checkReservations(ctx context.Context, tx *sql.Tx, change engine.Change) error {
	if change.CheckReservations == nil {
		return nil
	}
	scope := string(change.Lease.Scope)
	if err := l.dialect.acquireLock(ctx, tx, "reservations of "+scope); err != nil {
		return err
	}
	records, err := scanRows(ctx, tx, (*leaseRecord).listFields, selectOpenInScope, scope)
	for _, other := range assembleLeases(records) {
		if violation := change.CheckReservations(other); violation != nil && other.ID != change.Lease.ID {
			return refusedError{violation}
		}
	}
	return err
}

// describeViolation looks up the conflicting lease. If that lease has since ended, it returns ErrStale so that the caller retries.
func (l *Ledger) describeViolation(ctx context.Context, refused lease.Lease, constraint lease.Constraint) (err error) {
	violation := &lease.ConstraintError{Constraint: constraint, Value: string(refused.Address)}
	if constraint == lease.UniqueName {
		violation.Value = string(refused.Name)
		violation.Other, err = l.GetByName(ctx, refused.Project, refused.Name)
	} else {
		violation.Other, err = l.getLease(ctx, selectOpenAtAddress, string(refused.Scope), string(refused.Address))
	}
	switch {
	case err != nil && !errors.Is(err, lease.ErrNoRecord):
		return err
	case !violation.Other.Phase.IsOpen(), violation.Other.ID == refused.ID:
		return engine.ErrStale
	}
	return violation
}
