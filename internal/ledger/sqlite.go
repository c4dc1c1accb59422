package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	modernc "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

type sqlite struct {
	path string
	Options
}

func (s sqlite) openDatabase(ctx context.Context) (*sql.DB, error) {
	info, err := os.Stat(s.path)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && hasDanglingSymlink(s.path):
		return nil, errors.New("its path contains a dangling symlink")
	case missing && s.NoCreate:
		return nil, ErrNotCreated
	case missing:
		if err := s.createLedgerFile(ctx); err != nil {
			return nil, fmt.Errorf("creating the ledger file: %w", err)
		}
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a directory; specify a file path")
	case info.Size() == 0:
		return nil, errors.New("the file is empty. If it was truncated, restore it; to start a new ledger, delete it")
	}
	settings := url.Values{"_pragma": {fmt.Sprintf("query_only(%t)", s.ReadOnly)}}
	if err := s.checkWritable(ctx); err != nil && !s.ReadOnly {
		return nil, err
	} else if _, walStatErr := os.Stat(s.resolvePath() + "-wal"); err != nil && walStatErr != nil {
		// Even a reader creates a log, with the file's mode, and a read-only log would block later writers.
		settings.Set("immutable", "1")
	}
	db, err := openFile(s.path, settings)
	if err != nil {
		return nil, err
	}
	if err := s.upgradeFormat(ctx, db); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// hasDanglingSymlink reports whether a path is missing because of a dangling symlink, such as one to an unmounted disk.
func hasDanglingSymlink(path string) bool {
	if _, err := os.Stat(path); err == nil || path == filepath.Dir(path) {
		return false
	}
	_, err := os.Readlink(path)
	return err == nil || hasDanglingSymlink(filepath.Dir(path))
}

// resolvePath returns the target of any symlink, which is where SQLite stores its log.
func (s sqlite) resolvePath() string {
	file, _ := filepath.EvalSymlinks(s.path)
	return cmp.Or(file, s.path)
}

func (s sqlite) checkWritable(context.Context) error {
	file := s.resolvePath()
	directory := filepath.Dir(file)
	for errors.Is(checkWriteAccess(directory), fs.ErrNotExist) && directory != filepath.Dir(directory) {
		directory = filepath.Dir(directory)
	}
	for _, path := range []string{file, directory, file + "-wal", file + "-shm"} {
		if err := checkWriteAccess(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s cannot be written: %w", path, err)
		}
	}
	return nil
}

func (s sqlite) upgradeFormat(ctx context.Context, db *sql.DB) error {
	version, err := readFormat(ctx, db)
	if err != nil {
		return err
	}
	if err := s.checkNotTruncated(ctx, db); err != nil {
		return err
	}
	if s.ReadOnly {
		return nil
	}
	// A restored backup may have lost WAL mode.
	if _, err := db.ExecContext(ctx, "PRAGMA journal_mode = WAL"); err != nil || version == Format {
		return err
	}
	tx, err := s.beginTransaction(ctx, db)
	if err != nil {
		return err
	}
	defer rollbackTransaction(tx)
	if version, err = readFormat(ctx, tx); err != nil {
		return err
	}
	if err := applyMigrations(ctx, tx, version, Format); err != nil {
		return err
	}
	return tx.Commit()
}

// checkNotTruncated refuses a file truncated inside its last page, which SQLite would silently pad with zeros.
func (s sqlite) checkNotTruncated(ctx context.Context, db *sql.DB) error {
	var pageSize int64
	if err := db.QueryRowContext(ctx, "PRAGMA page_size").Scan(&pageSize); err != nil {
		return err
	}
	info, err := os.Stat(s.path)
	if err == nil && info.Size()%pageSize != 0 {
		return newCorruptError(errors.New("the file is truncated"))
	}
	return err
}

// createLedgerFile builds the ledger in a temporary file and renames it. No process reads a partial ledger,
// so an empty or tableless file can only be corrupt.
func (s sqlite) createLedgerFile(ctx context.Context) (err error) {
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	lock := flock.New(s.path + ".lock")
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if _, err := os.Stat(s.path); err == nil {
		return nil
	}

	temporaryPath := s.path + ".new"
	// SQLite would replay the log of a deleted ledger into the new one.
	for _, staleFile := range []string{temporaryPath, temporaryPath + "-journal", temporaryPath + "-wal", temporaryPath + "-shm", s.path + "-wal", s.path + "-shm"} {
		if err := os.RemoveAll(staleFile); err != nil {
			return err
		}
	}
	if err := os.WriteFile(temporaryPath, nil, 0o600); err != nil {
		return err
	}
	db, err := openFile(temporaryPath, url.Values{})
	if err != nil {
		return err
	}
	if err = buildDatabase(ctx, db, Format, nil); err == nil {
		_, err = db.ExecContext(ctx, "PRAGMA journal_mode = WAL")
	}
	if err = errors.Join(err, db.Close()); err != nil {
		return err
	}
	// The rename is durable after the first commit: SQLite syncs the directory when it creates the log.
	return os.Rename(temporaryPath, s.path)
}

func openFile(path string, settings url.Values) (*sql.DB, error) {
	settings.Set("mode", "rw") // never create; and unlike "ro", remove the write-ahead log on close
	settings.Set("_txlock", "immediate")
	// SQLite's wait for a lock ignores the context, so it is short, and Ledger.callWithRetry retries.
	settings["_pragma"] = append(settings["_pragma"], "busy_timeout(250)", "synchronous(FULL)", "fullfsync(1)")
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: settings.Encode()}
	connector, err := modernc.NewConnector(uri.String())
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(cachingConnector{connector})
	db.SetMaxOpenConns(1) // queueing here is faster than SQLite's busy handler
	return db, nil
}

func (sqlite) beginTransaction(ctx context.Context, db txBeginner) (*sql.Tx, error) {
	return db.BeginTx(ctx, nil)
}

// acquireLock is a no-op, because a transaction locks the whole database.
func (sqlite) acquireLock(context.Context, *sql.Tx, string) error { return nil }

func (sqlite) commitTransaction(_ *sql.Conn, tx *sql.Tx) error { return tx.Commit() }

func (s sqlite) readTime(context.Context, querier) (time.Time, error) { return s.Now(), nil }

func (sqlite) isUniqueViolation(err error) bool {
	sqliteErr, ok := errors.AsType[*modernc.Error](err)
	return ok && sqliteErr.Code() == codes.SQLITE_CONSTRAINT_UNIQUE
}

func (sqlite) isBusy(err error) bool {
	sqliteErr, ok := errors.AsType[*modernc.Error](err)
	return ok && sqliteErr.Code()&0xff == codes.SQLITE_BUSY
}

func (sqlite) checkIntegrity(ctx context.Context, q querier) error {
	var result string
	if err := q.QueryRowContext(ctx, "PRAGMA integrity_check(1)").Scan(&result); err != nil || result == "ok" {
		return err
	}
	return newCorruptError(fmt.Errorf("SQLite's integrity check found %q", result))
}

func (sqlite) classifyError(err error) error {
	sqliteErr, ok := errors.AsType[*modernc.Error](err)
	if !ok {
		return err
	}
	switch sqliteErr.Code() & 0xff {
	case codes.SQLITE_BUSY:
		return engine.MarkTransient(err)
	case codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB, codes.SQLITE_ERROR: // SQLITE_ERROR is a missing table or column
		return newCorruptError(err)
	case codes.SQLITE_IOERR:
		return fmt.Errorf("its disk may be full or failing: %w", err)
	}
	return err
}
