package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// migrationLock is the advisory lock that serializes migrations: "crabbox" in ASCII.
const migrationLock = 0x63726162626f78

// maxPostgresConnections is low because many jobs share a server's 100 connections, and are mostly blocked on machines.
const maxPostgresConnections = 2

const codeInsufficientPrivilege = "42501"

// postgres retains no session state, so that it works behind PgBouncer in transaction mode.
type postgres struct {
	url string
	Options
}

func (p postgres) openPool() (*sql.DB, error) {
	config, err := pgx.ParseConfig(p.url)
	if err != nil {
		// The outer error quotes the URL, and may fail to redact the password of a malformed URL.
		return nil, newPermanentError("its URL or the PG* variables are invalid: %w", cmp.Or(errors.Unwrap(err), errors.New("check their values")))
	}
	if err := dropClientSettings(config.RuntimeParams); err != nil {
		return nil, err
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 5*time.Second)
	config.OnNotice = recordCancelledStandbyWait
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(maxPostgresConnections)
	db.SetConnMaxIdleTime(time.Second)
	return db, nil
}

func (p postgres) openDatabase(ctx context.Context) (*sql.DB, error) {
	db, err := p.openPool()
	if err != nil {
		return nil, err
	}
	if err := p.upgradeFormat(ctx, db); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func (p postgres) checkWritable(ctx context.Context) (err error) {
	db, err := p.openPool()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	info, err := p.inspectLedger(ctx, db)
	if err = cmp.Or(err, info.checkMigratable()); err != nil {
		return err
	}
	const selectReason = `SELECT CASE
		WHEN current_setting('transaction_read_only')::boolean THEN 'the server is a standby, or the session is read-only'
		WHEN to_regclass('crabbox_format') IS NULL THEN CASE WHEN has_schema_privilege(current_schema(), 'CREATE') THEN ''
			ELSE 'the role may not create tables in the first schema of its search_path' END
		WHEN has_table_privilege('crabbox_leases', 'INSERT') AND has_table_privilege('crabbox_leases', 'UPDATE')
			AND has_table_privilege('crabbox_history', 'INSERT') THEN ''
		ELSE 'the role needs INSERT and UPDATE on crabbox_leases, and INSERT on crabbox_history' END`
	var reason string
	switch err := db.QueryRowContext(ctx, selectReason).Scan(&reason); {
	case err != nil:
		return err
	case reason != "":
		return newPermanentError("it cannot be written: %s", reason)
	case info.version < Format:
		return nil
	}
	// These statements check the privileges on the other tables, and change no row.
	_, err = db.ExecContext(ctx, `UPDATE crabbox_attempts SET is_open = is_open WHERE false; UPDATE crabbox_names SET is_open = is_open WHERE false;
		UPDATE crabbox_slots SET lease_id = lease_id WHERE false; UPDATE crabbox_pools SET size = size WHERE false;
		SELECT FROM crabbox_projects WHERE false`)
	return err
}

func (p postgres) upgradeFormat(ctx context.Context, db *sql.DB) error {
	info, err := p.inspectLedger(ctx, db)
	switch {
	case err != nil || info.version == Format:
		return err
	case p.NoCreate && info.version == 0:
		return ErrNotCreated
	case p.ReadOnly:
		return nil
	}
	tx, err := p.beginTransaction(ctx, db)
	if err != nil {
		return err
	}
	defer rollbackTransaction(tx)
	if _, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock($1)", int64(migrationLock)); err != nil {
		return err
	}
	if info, err = p.inspectLedger(ctx, tx); err != nil {
		return err
	}
	if err := info.checkMigratable(); err != nil {
		return err
	}
	// While ALTER TABLE waits for its lock, for example during a backup, it blocks every other run.
	if _, err := tx.ExecContext(ctx, "SET LOCAL lock_timeout = '5s'"); err != nil {
		return err
	}
	if info.version > 0 { // new tables belong in the ledger's schema, which need not be first on the path
		if _, err := tx.ExecContext(ctx, "SELECT set_config('search_path', $1, true)", info.schema); err != nil {
			return err
		}
	}
	if err := applyMigrations(ctx, tx, info.version, Format); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, revokePolicyGrants+"; "+copyGrants); err != nil {
		return err
	}
	return tx.Commit()
}

func (postgres) acquireLock(ctx context.Context, tx *sql.Tx, key string) error {
	_, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock('crabbox_leases'::regclass::oid::integer, hashtext($1))", key)
	return err
}

func (p postgres) beginTransaction(ctx context.Context, db txBeginner) (*sql.Tx, error) {
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted, ReadOnly: p.ReadOnly})
	if err != nil {
		return nil, err
	}
	// A commit must be durable regardless of the server's default, and a runner that disconnects
	// during a transaction must not retain the row lock. commitTransaction requires the server's warnings.
	const settings = `SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
		set_config('client_min_messages', 'warning', true),
		CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END`
	if _, err := tx.ExecContext(ctx, settings); err != nil {
		rollbackTransaction(tx)
		return nil, err
	}
	return tx, nil
}

// standbyWaitCancelled is a key in a connection's custom data.
const standbyWaitCancelled = "standby wait cancelled"

// recordCancelledStandbyWait matches the warning's source routine: the code is generic, and the text is translated.
func recordCancelledStandbyWait(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.SeverityUnlocalized == "WARNING" && notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[standbyWaitCancelled] = true
	}
}

// commitTransaction fails if the wait for a synchronous standby was cancelled. PostgreSQL then only warns and
// reports success, although a failover could lose the transaction.
func (postgres) commitTransaction(conn *sql.Conn, tx *sql.Tx) error {
	if err := tx.Commit(); err != nil {
		return err
	}
	return conn.Raw(func(driverConn any) error {
		pgxConn, _ := driverConn.(*stdlib.Conn)
		data := pgxConn.Conn().PgConn().CustomData()
		if data[standbyWaitCancelled] == nil {
			return nil
		}
		delete(data, standbyWaitCancelled)
		return errors.New("the commit's wait for a synchronous standby was cancelled, so only the primary may have it")
	})
}

func (postgres) readTime(ctx context.Context, q querier) (now time.Time, err error) {
	var microseconds int64 // not a timestamp, whose text depends on the server's DateStyle
	err = q.QueryRowContext(ctx, "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint").Scan(&microseconds)
	return time.UnixMicro(microseconds), err
}

func (postgres) isUniqueViolation(err error) bool {
	return hasSQLState(err, "23505")
}

func (postgres) isBusy(err error) bool { return hasSQLState(err, "53300") } // too many connections

// checkIntegrity is a no-op: the server checks pages and indexes.
func (postgres) checkIntegrity(context.Context, querier) error { return nil }

// classifyError marks as transient a lost connection, and the errors that a restart or contention causes.
func (postgres) classifyError(err error) error {
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting && errors.Is(err, context.DeadlineExceeded) {
		// If err were wrapped, connect_timeout would be treated as the deadline of the caller's own operation.
		return engine.MarkUnreachable(errors.New("the server did not respond: " + err.Error()))
	}
	switch pgErr, responded := errors.AsType[*pgconn.PgError](err); {
	case !responded, pgErr.Code == "53300", pgErr.Code == "55P03", // too many connections; lock timeout
		strings.HasPrefix(pgErr.Code, "08"), strings.HasPrefix(pgErr.Code, "40"), strings.HasPrefix(pgErr.Code, "57"):
		return engine.MarkTransient(err)
	case pgErr.Code == "42P01": // undefined table
		return newCorruptError(err)
	case pgErr.Code == codeInsufficientPrivilege:
		return fmt.Errorf("%w. The role requires the grants of the ledger guide; `%s migrate`, run by the owner, "+
			"extends those on crabbox_leases to the other tables", err, diagnostic.Program)
	}
	return err
}

func hasSQLState(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}
