package ledger

import (
	"context"
	"database/sql"
	"errors"
)

// A refusedError ends a transaction with a result that the caller expects. It is not a database failure.
type refusedError struct{ error }

// runQueries runs queries outside a transaction.
func (l *Ledger) runQueries(ctx context.Context, operation func(context.Context, querier) error) error {
	return l.callWithRetry(ctx, func(ctx context.Context) error {
		db, err := l.openDatabaseForReading(ctx)
		if err != nil {
			return err
		}
		return l.wrapError(operation(ctx, db))
	})
}

// runWriteTransaction runs a durable transaction. It returns the cause of a [refusedError] unwrapped.
func (l *Ledger) runWriteTransaction(ctx context.Context, operation func(context.Context, *sql.Tx) error) error {
	return l.callWithRetry(ctx, func(ctx context.Context) error {
		db, err := l.getDatabase(ctx)
		if err != nil {
			return err
		}
		if l.IsMissing() {
			return l.wrapError(ErrNotCreated)
		}
		err = l.runTransaction(ctx, db, operation)
		if refused, ok := errors.AsType[refusedError](err); ok {
			return refused.error
		}
		return l.wrapError(err)
	})
}

func (l *Ledger) runTransaction(ctx context.Context, db *sql.DB, operation func(context.Context, *sql.Tx) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // only returns the connection to the pool
	tx, err := l.dialect.beginTransaction(ctx, conn)
	if err != nil {
		return err
	}
	defer rollbackTransaction(tx)
	if err := operation(ctx, tx); err != nil {
		return err
	}
	return l.dialect.commitTransaction(conn, tx)
}

// rollbackTransaction is deferred, so its only errors are a finished transaction or a lost connection.
func rollbackTransaction(tx *sql.Tx) { _ = tx.Rollback() }
