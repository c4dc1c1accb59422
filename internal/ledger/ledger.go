// Package ledger stores lease records in SQLite or PostgreSQL, with one set of SQL for both.
//
// A ledger that cannot be read is an error, never an empty ledger: an empty ledger would indicate that
// every lease ID is free.
package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// ErrNotCreated is wrapped when a ledger does not exist yet, and may not be created.
var ErrNotCreated = errors.New("no lease has been recorded here yet")

// ErrNewerFormat is wrapped when a later release has migrated the ledger.
var ErrNewerFormat = errors.New("upgrade the provider")

// Options configure a [Ledger].
type Options struct {
	// NoCreate reads a ledger that does not exist yet as empty, and refuses to write to it.
	NoCreate bool
	// ReadOnly implies NoCreate, and reads an older format without migrating it.
	ReadOnly bool
	// Now replaces SQLite's clock. PostgreSQL always uses the server's.
	Now func() time.Time
}

// A dialect abstracts the differences between SQLite and PostgreSQL.
type dialect interface {
	// openDatabase returns a database in the current format, unless it is read-only.
	openDatabase(ctx context.Context) (*sql.DB, error)
	// beginTransaction starts a transaction whose commit is durable.
	beginTransaction(ctx context.Context, db txBeginner) (*sql.Tx, error)
	// commitTransaction ends a transaction begun on conn. After an error, it may or may not have committed.
	commitTransaction(conn *sql.Conn, tx *sql.Tx) error
	// acquireLock blocks other transactions that lock the same key, until tx ends.
	acquireLock(ctx context.Context, tx *sql.Tx, key string) error
	// checkWritable returns an error if a lease could not be stored, without storing or creating anything.
	checkWritable(ctx context.Context) error
	readTime(ctx context.Context, q querier) (time.Time, error)
	// isUniqueViolation reports whether err violates a unique index.
	isUniqueViolation(err error) bool
	// isBusy reports whether a call failed, with no change, because a lock or a connection was in use.
	isBusy(err error) bool
	// checkIntegrity searches for corruption that reading the rows does not detect.
	checkIntegrity(ctx context.Context, q querier) error
	// classifyError marks an error that may be transient, and adds an explanation to a driver error.
	classifyError(err error) error
}

// A permanentError is an error from this package that a retry will not resolve.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func newPermanentError(format string, args ...any) error {
	return permanentError{fmt.Errorf(format, args...)}
}

func newCorruptError(cause error) error {
	return newPermanentError("it is corrupt, or is not a ledger: %w", cause)
}

type txBeginner interface {
	BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error)
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// A Ledger implements [engine.Ledger]. It connects when it is first used.
type Ledger struct {
	source   Source
	dialect  dialect
	readOnly bool
	timeout  time.Duration

	opening *semaphore.Weighted
	// snapshot is set by [Ledger.openDatabaseForReading].
	db, snapshot atomic.Pointer[sql.DB]
	missing      atomic.Bool
}

var _ engine.Ledger = (*Ledger)(nil)

// New returns a ledger, with no I/O: Terraform starts a provider many times without using it.
func New(source Source, opts Options) *Ledger {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	opts.NoCreate = opts.NoCreate || opts.ReadOnly
	l := &Ledger{source: source, readOnly: opts.ReadOnly, timeout: callTimeout, opening: semaphore.NewWeighted(1)}
	if source.IsShared() {
		l.dialect = postgres{url: source.url, Options: opts}
	} else {
		l.dialect = sqlite{path: source.path, Options: opts}
	}
	return l
}

// Check connects, and wraps [ErrNotCreated] if the ledger is read as empty because it does not exist.
func (l *Ledger) Check(ctx context.Context) error {
	return l.callWithRetry(ctx, func(ctx context.Context) error {
		if _, err := l.getDatabase(ctx); err != nil || !l.IsMissing() {
			return err
		}
		return l.wrapError(ErrNotCreated)
	})
}

// IsMissing reports whether the ledger has been read as empty because it does not exist. It does no I/O.
func (l *Ledger) IsMissing() bool { return l.missing.Load() }

// CheckWritable checks the permission to write the ledger, or to create it, without writing or creating it.
func (l *Ledger) CheckWritable(ctx context.Context) error {
	return l.callWithRetry(ctx, func(ctx context.Context) error { return l.wrapError(l.dialect.checkWritable(ctx)) })
}

// Close closes the connections. A later call opens them again.
func (l *Ledger) Close() (err error) {
	for _, db := range []*sql.DB{l.db.Swap(nil), l.snapshot.Swap(nil)} {
		if db != nil {
			err = errors.Join(err, db.Close())
		}
	}
	return err
}

func (l *Ledger) getDatabase(ctx context.Context) (*sql.DB, error) {
	db, err := l.openDatabaseOnce(ctx, &l.db, func() (*sql.DB, error) {
		db, err := l.dialect.openDatabase(ctx)
		if l.missing.Store(errors.Is(err, ErrNotCreated)); l.IsMissing() {
			return openInMemoryDatabase(ctx, Format, nil)
		}
		return db, err
	})
	return db, l.wrapError(err)
}

// openDatabaseOnce returns the cached database, or else connects and caches the database if that succeeds.
func (l *Ledger) openDatabaseOnce(ctx context.Context, cached *atomic.Pointer[sql.DB], connect func() (*sql.DB, error)) (*sql.DB, error) {
	if db := cached.Load(); db != nil {
		return db, nil
	}
	if err := l.opening.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.opening.Release(1)
	if db := cached.Load(); db != nil {
		return db, nil
	}
	db, err := connect()
	cached.Store(db)
	return db, err
}

// wrapError adds the ledger's source to err, and classifies it.
func (l *Ledger) wrapError(err error) error {
	if err == nil {
		return nil
	}
	if _, isPermanent := errors.AsType[permanentError](err); !isPermanent && !errors.Is(err, ErrNotCreated) {
		err = l.dialect.classifyError(err)
	}
	return fmt.Errorf("ledger %s: %w", l.source, err)
}

// Now implements [engine.Ledger].
func (l *Ledger) Now(ctx context.Context) (now time.Time, err error) {
	err = l.callWithRetry(ctx, func(ctx context.Context) error {
		db, err := l.getDatabase(ctx)
		if err != nil {
			return err
		}
		if l.IsMissing() {
			now = time.Now()
			return nil
		}
		now, err = l.dialect.readTime(ctx, db)
		return l.wrapError(err)
	})
	return now.UTC().Truncate(time.Microsecond), err
}
