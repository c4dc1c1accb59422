package ledger

import (
	"context"
	"database/sql"
	_ "embed" // for the migrations
	"errors"
	"fmt"
	"slices"
	"time"
)

var (
	//go:embed migrations/0001_leases.sql
	format1SQL string
	//go:embed migrations/0002_format_2.sql
	format2SQL string
	//go:embed migrations/0003_tables.sql
	format3SQL string
	//go:embed migrations/0003_tables_cleanup.sql
	format3CleanupSQL string
)

type migrationStep func(context.Context, *sql.Tx) error

// migrations[n] migrates a ledger from format n to n+1. A released migration is never edited.
var migrations = [...][]migrationStep{
	{executeScript("CREATE TABLE crabbox_format (version INTEGER NOT NULL); INSERT INTO crabbox_format VALUES (0)"), executeScript(format1SQL)},
	{executeScript(format2SQL)},
	{executeScript(format3SQL), copyRejectedAttempts, executeScript(format3CleanupSQL)},
}

// Format is the version of the tables that this build reads and writes.
const Format = len(migrations)

func executeScript(script string) migrationStep {
	return func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, script)
		return err
	}
}

// copyRejectedAttempts converts format 2's JSON arrays to rows, which the two databases have no common SQL for.
func copyRejectedAttempts(ctx context.Context, tx *sql.Tx) error {
	type format2Lease struct {
		id       string
		attempts []struct {
			Backend, Scope, Location, Address, Nonce, Fingerprint string
			SubmittedAt                                           time.Time `json:"submitted_at"`
			Deadline                                              time.Time
			Identity                                              map[string]string
		}
	}
	leases, err := scanRows(ctx, tx, func(l *format2Lease) []any { return []any{&l.id, bindJSON(&l.attempts)} },
		"SELECT id, rejected_attempts FROM crabbox_leases WHERE rejected_attempts <> 'null'")
	if err != nil {
		return err
	}
	for _, l := range leases {
		for index, a := range l.attempts {
			const insert = "INSERT INTO crabbox_attempts VALUES ($1, $2, 0, $3, $4, 'null', $5, 'null', $6, $7, $8, $9, 0, $10, '', '', 0, $11, 0)"
			if _, err := tx.ExecContext(ctx, insert, l.id, index+1, a.Backend, a.Fingerprint, a.Scope, a.Location, a.Address, a.Nonce,
				bindTimestamp(&a.SubmittedAt), bindTimestamp(&a.Deadline), bindJSON(&a.Identity)); err != nil {
				return err
			}
		}
		if _, err := tx.ExecContext(ctx, "UPDATE crabbox_leases SET rejected_count = $1 WHERE id = $2", len(l.attempts), l.id); err != nil {
			return err
		}
	}
	return nil
}

// readFormat reads a ledger's version, and returns an error if it exceeds Format.
func readFormat(ctx context.Context, q querier) (version int, err error) {
	switch err := q.QueryRowContext(ctx, "SELECT version FROM crabbox_format").Scan(&version); {
	case errors.Is(err, sql.ErrNoRows):
		return 0, newPermanentError("it is corrupt: crabbox_format has no row")
	case err != nil:
		return 0, err
	case version > Format:
		return 0, newPermanentError("it has format %d and this release reads up to %d, so it was not changed; %w", version, Format, ErrNewerFormat)
	case version < 1:
		return 0, newPermanentError("it is corrupt: crabbox_format.version is %d", version)
	}
	return version, nil
}

// applyMigrations runs the migrations from fromFormat to toFormat. The transaction must exclude other migrators. One
// transaction, rather than a migration library's session lock, allows this to run behind PgBouncer.
func applyMigrations(ctx context.Context, tx *sql.Tx, fromFormat, toFormat int) error {
	for _, step := range slices.Concat(migrations[fromFormat:toFormat]...) {
		if err := step(ctx, tx); err != nil {
			return fmt.Errorf("migrating from format %d: %w", fromFormat, err)
		}
	}
	_, err := tx.ExecContext(ctx, "UPDATE crabbox_format SET version = $1", toFormat)
	return err
}

// buildDatabase creates a ledger in an empty database, at a version that populate may add rows to, and
// migrates it to [Format].
func buildDatabase(ctx context.Context, db *sql.DB, version int, populate migrationStep) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer rollbackTransaction(tx)
	if err = applyMigrations(ctx, tx, 0, version); err == nil && populate != nil {
		if err = populate(ctx, tx); err == nil {
			err = applyMigrations(ctx, tx, version, Format)
		}
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}
