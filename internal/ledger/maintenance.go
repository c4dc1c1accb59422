package ledger

import (
	"context"
	"errors"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// Migrate creates the ledger, even with NoCreate, or upgrades it. fromFormat is the format that it had
// before the call, or 0 if it did not exist. No other call may be in progress.
func (l *Ledger) Migrate(ctx context.Context) (fromFormat, toFormat int, err error) {
	if l.readOnly {
		return 0, 0, l.wrapError(newPermanentError("cannot migrate a ledger that was opened read-only"))
	}
	if fromFormat, err = l.ReadStoredFormat(ctx); err != nil {
		return 0, 0, err
	}
	writer := New(l.source, Options{})
	writer.timeout = maintenanceTimeout
	err = writer.Check(ctx)
	if p, isPostgres := writer.dialect.(postgres); isPostgres && err == nil {
		err = writer.wrapError(p.extendGrants(ctx, writer.db.Load()))
	}
	// Closing l discards the empty ledger that it may have been reading.
	if err := errors.Join(err, writer.Close(), l.Close()); err != nil {
		return fromFormat, fromFormat, err
	}
	l.missing.Store(false)
	return fromFormat, Format, nil
}

// ReadStoredFormat reads the ledger's format without migrating it. It is 0 if the ledger does not exist.
func (l *Ledger) ReadStoredFormat(ctx context.Context) (version int, err error) {
	reader := New(l.source, Options{ReadOnly: true})
	err = reader.callWithRetry(ctx, func(ctx context.Context) error {
		db, err := reader.getDatabase(ctx)
		if err != nil || reader.IsMissing() {
			return err
		}
		version, err = readFormat(ctx, db)
		return reader.wrapError(err)
	})
	return version, errors.Join(err, reader.Close())
}

// Verify reads every record and history entry, and checks a SQLite file's pages and indexes. It
// has only the side effects of [Ledger.Check], and also wraps [ErrNotCreated].
func (l *Ledger) Verify(ctx context.Context) error {
	if err := l.Check(ctx); err != nil {
		return err
	}
	// The rows are decoded and discarded.
	listLeaseFields := func(*struct{}) []any { return new(leaseRecord).listFields() }
	if _, err := queryRows(ctx, l, listLeaseFields, selectLeases(conditionBySelection[engine.AllLeases])); err != nil {
		return err
	}
	listHistoryFields := func(*struct{}) []any { return new(HistoryRecord).listFields() }
	if _, err := queryRows(ctx, l, listHistoryFields, selectHistory); err != nil {
		return err
	}
	return l.callWithTimeout(ctx, maintenanceTimeout, func(ctx context.Context, _ func()) error {
		db, err := l.getDatabase(ctx)
		if err != nil {
			return err
		}
		return l.wrapError(l.dialect.checkIntegrity(ctx, db))
	})
}
