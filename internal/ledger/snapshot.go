package ledger

import (
	"context"
	"database/sql"
	"errors"
	"strings"
)

// openDatabaseForReading is getDatabase, except that a read-only ledger in an older format is read from a migrated copy
// in memory. It checks the format each time, since another process may migrate the ledger.
func (l *Ledger) openDatabaseForReading(ctx context.Context) (*sql.DB, error) {
	db, err := l.getDatabase(ctx)
	if err != nil || !l.readOnly {
		return db, err
	}
	version, err := readFormat(ctx, db)
	if err != nil || version == Format {
		return db, l.wrapError(err)
	}
	db, err = l.openDatabaseOnce(ctx, &l.snapshot, func() (*sql.DB, error) {
		return openInMemoryDatabase(ctx, version, func(ctx context.Context, destination *sql.Tx) error {
			if err := copyTable(ctx, db, destination, "crabbox_leases"); err != nil {
				return err
			}
			return copyTable(ctx, db, destination, "crabbox_history")
		})
	})
	return db, l.wrapError(err)
}

// openInMemoryDatabase returns a ledger that [buildDatabase] has built in memory.
func openInMemoryDatabase(ctx context.Context, version int, populate migrationStep) (*sql.DB, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection would have a separate database
	if err := buildDatabase(ctx, db, version, populate); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// copyTable relies on the migrations creating both tables with the same order of columns.
func copyTable(ctx context.Context, source *sql.DB, destination *sql.Tx, table string) error {
	var columnCount int
	if err := destination.QueryRowContext(ctx, "SELECT count(*) FROM pragma_table_info($1)", table).Scan(&columnCount); err != nil {
		return err
	}
	rows, err := scanRows(ctx, source, func(fields *[]any) []any {
		for range columnCount {
			*fields = append(*fields, new(any))
		}
		return *fields
	}, "SELECT * FROM "+table)
	insert := "INSERT INTO " + table + " VALUES (?" + strings.Repeat(", ?", columnCount-1) + ")"
	for index := 0; err == nil && index < len(rows); index++ {
		_, err = destination.ExecContext(ctx, insert, *rows[index]...)
	}
	return err
}
