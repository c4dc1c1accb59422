package ledger

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
)

// lockTables blocks readers and writers of a ledger that has no open connection.
func lockTables(t *testing.T, source string) (unlock func()) {
	t.Helper()
	driver, statement := "sqlite", "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"
	if strings.HasPrefix(source, "postgres") {
		driver, statement = "pgx", "BEGIN; LOCK crabbox_format, crabbox_leases, crabbox_history"
	}
	db, err := sql.Open(driver, source)
	env.Must(t, err)
	unlock = func() { env.Must(t, db.Close()) }
	t.Cleanup(unlock)
	_, err = db.ExecContext(t.Context(), statement)
	env.Must(t, err)
	return unlock
}

// forEachLockedLedger runs test on a locked ledger that contains lease 1.
func forEachLockedLedger(t *testing.T, test func(t *testing.T, source string, unlock func())) {
	t.Parallel()
	for _, name := range []string{"SQLite", "PostgreSQL"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := databases[name](t)
			l := openLedger(t, source)
			commitLease(t, l, newLease(1))
			env.Must(t, l.Close())
			test(t, source, lockTables(t, source))
		})
	}
}

func TestCall_EndsWithContextWhileLocked(t *testing.T) {
	forEachLockedLedger(t, func(t *testing.T, source string, unlock func()) {
		l := openLedger(t, source)
		resultWithoutTimeout, resultWithTimeout := make(chan error, 1), make(chan error, 1)
		go func() { resultWithoutTimeout <- l.Check(t.Context()) }()
		go func() {
			time.Sleep(100 * time.Millisecond) // this call usually starts second, but either order must succeed
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			err := l.Check(ctx)
			l.IsMissing()
			resultWithTimeout <- err
		}()
		select {
		case err := <-resultWithTimeout:
			assertErrorIs(t, err, context.DeadlineExceeded)
		case <-time.After(15 * time.Second):
			t.Error("the call continued after its context ended")
		}
		unlock()
		env.Must(t, <-resultWithoutTimeout)
	})
}

func TestLookup_SharesOneConnectTimeout(t *testing.T) {
	t.Parallel()
	proxy := server.Get(t).NewUnresponsiveProxy(t)
	eng := engine.New(engine.Config{Ledger: openLedger(t, proxy.URL(newDatabase(t))+"&connect_timeout=2")})
	lookupLease := func(ctx context.Context) error { _, err := eng.Lookup(ctx, newLease(1).ID); return err }
	if err := lookupLease(t.Context()); !isTransient(err) {
		t.Fatalf("error = %v, expected a transient error", err)
	}
	// The deadline is shorter than two connect_timeout periods.
	ctx, cancel := context.WithTimeout(t.Context(), 3900*time.Millisecond)
	defer cancel()
	for n := range 8 {
		if err := lookupLease(ctx); err == nil || ctx.Err() != nil {
			t.Fatalf("lookup %d did not fail before the deadline: error = %v", n, err)
		}
	}
	proxy.Resume()
	env.Must(t, env.WaitUntil(lookupLease))
}

func TestPool_LimitsAndClosesConnections(t *testing.T) {
	t.Parallel()
	const jobCount, leaseCount = 40, 5
	pg := pgenv.New(t, "max_connections=100")
	database := pg.NewDatabase(t)
	observer, err := sql.Open("pgx", database)
	env.Must(t, err)
	defer func() { env.Must(t, observer.Close()) }()
	env.Must(t, observer.PingContext(t.Context()))

	var jobs sync.WaitGroup
	for job := range jobCount {
		l := openLedger(t, database+"&application_name=job&connect_timeout=30")
		for n := range leaseCount {
			jobs.Go(func() {
				record := newLease(job*leaseCount + n)
				if err := tryCommitLease(t, l, record); err != nil {
					t.Error(err)
				} else if _, err := engine.New(engine.Config{Ledger: l}).Lookup(t.Context(), record.ID); err != nil {
					t.Error(err)
				}
			})
		}
	}
	jobs.Wait()
	if strings.Contains(pg.Logs(), "too many clients") {
		t.Fatal("the server exceeded max_connections")
	}
	connectionCount := -1
	for deadline := time.Now().Add(15 * time.Second); connectionCount != 0; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("idle jobs have %d open connections", connectionCount)
		}
		const countConnections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'job'"
		env.Must(t, observer.QueryRowContext(t.Context(), countConnections).Scan(&connectionCount))
	}
}

func TestCall_WaitsForAvailableConnection(t *testing.T) {
	t.Parallel()
	pg := pgenv.New(t, "max_connections=1", "superuser_reserved_connections=0")
	var database string
	env.Must(t, env.WaitUntil(func(context.Context) (err error) { database, err = pg.CreateDatabase(); return err }))
	competingDB, err := sql.Open("pgx", database)
	env.Must(t, err)
	env.Must(t, env.WaitUntil(competingDB.PingContext))
	time.AfterFunc(500*time.Millisecond, func() { _ = competingDB.Close() })
	commitLease(t, openLedger(t, database), newLease(1))
}
