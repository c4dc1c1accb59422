package ledger

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
)

// The settings are non-default, so that no code depends on the defaults.
var server = env.NewShared(func() (*pgenv.Server, error) {
	return pgenv.Start("synchronous_commit=off", "default_transaction_isolation=serializable", "datestyle=German", "timezone=Asia/Kathmandu")
})

func TestMain(m *testing.M) { env.Main(m, server) }

// databases each return the source of a ledger that does not exist yet.
var databases = map[string]func(*testing.T) string{
	"SQLite":     newLedgerPath,
	"PostgreSQL": newDatabase,
	"PgBouncer":  func(t *testing.T) string { return server.Get(t).NewBouncer(t).URL(newDatabase(t)) },
}

func newLedgerPath(t *testing.T) string { return filepath.Join(t.TempDir(), "ledger.db") }
func newDatabase(t *testing.T) string   { return server.Get(t).NewDatabase(t) }

func forEachDatabase(t *testing.T, test func(t *testing.T, source string)) {
	t.Parallel()
	for name, newSource := range databases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSource(t))
		})
	}
}

func openLedgerWithOptions(t *testing.T, text string, opts Options) *Ledger {
	t.Helper()
	source, err := ParseSource(text)
	env.Must(t, err)
	l := New(source, opts)
	t.Cleanup(func() { env.Must(t, l.Close()) })
	return l
}

func openLedger(t *testing.T, text string) *Ledger { return openLedgerWithOptions(t, text, Options{}) }

func getDB(t *testing.T, l *Ledger) *sql.DB {
	t.Helper()
	db, err := l.getDatabase(t.Context())
	env.Must(t, err)
	return db
}

func executeSQL(t *testing.T, l *Ledger, statement string) {
	t.Helper()
	_, err := getDB(t, l).ExecContext(t.Context(), statement)
	env.Must(t, err)
}

var epoch = time.Date(2030, 1, 2, 3, 4, 5, 678901000, time.UTC)

// newLease returns the nth of a series of leases that share only their scope.
func newLease(n int) lease.Lease {
	return lease.Lease{
		ID: lease.ID(fmt.Sprintf("cbx_%012x", n)), Phase: lease.Submitted,
		Attempt: lease.Attempt{
			Kind: "docker", Scope: "here", Address: lease.Address(fmt.Sprint("address-", n)),
			SubmittedAt: epoch.Add(time.Duration(n) * time.Second),
		},
	}
}

func tryCommitLease(t *testing.T, l *Ledger, record lease.Lease) error {
	return l.Commit(t.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{Note: "a note"}})
}

func commitLease(t *testing.T, l *Ledger, record lease.Lease) lease.Lease {
	t.Helper()
	env.Must(t, tryCommitLease(t, l, record))
	record.Revision++
	return record
}

func readLease(t *testing.T, l *Ledger, id lease.ID) lease.Lease {
	t.Helper()
	record, err := l.Get(t.Context(), id)
	env.Must(t, err)
	return record
}

func readHistory(t *testing.T, l *Ledger, id lease.ID) []engine.HistoryEntry {
	t.Helper()
	events, err := l.ListHistory(t.Context(), id)
	env.Must(t, err)
	return events
}

func assertErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("error = %v, expected %v", err, expected)
	}
}

func isTransient(err error) bool {
	_, ok := errors.AsType[*engine.TransientError](err)
	return ok
}

// assertPermanentError fails the test unless err contains text and is not transient.
func assertPermanentError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || isTransient(err) {
		t.Fatalf("error = %v (transient: %t), expected a permanent error that contains %q", err, isTransient(err), text)
	}
}

// assertLedgerRefused fails the test unless reading and writing both fail with an error that contains text.
func assertLedgerRefused(t *testing.T, source, text string) {
	t.Helper()
	for _, readOnly := range []bool{true, false} {
		l := openLedgerWithOptions(t, source, Options{ReadOnly: readOnly})
		_, err := l.Get(t.Context(), newLease(1).ID)
		assertPermanentError(t, err, text)
		assertPermanentError(t, tryCommitLease(t, l, newLease(99)), text)
		env.Must(t, l.Close())
	}
}

// childArgumentEnvVar contains a child process's argument. It is set only in the child.
const childArgumentEnvVar = "CRABBOX_TEST_LEDGER_CHILD"

// newChildCommand returns a child process that runs only the calling test.
func newChildCommand(t *testing.T, argument string) *exec.Cmd {
	t.Helper()
	executable, err := os.Executable()
	env.Must(t, err)
	name, _, _ := strings.Cut(t.Name(), "/")
	cmd := exec.CommandContext(t.Context(), executable, "-test.run=^"+name+"$")
	cmd.Env = append(os.Environ(), childArgumentEnvVar+"="+argument)
	return cmd
}
