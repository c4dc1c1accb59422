package ledger

import (
	"database/sql"
	"net/url"
	"os"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// openRawDB neither checks nor migrates the ledger.
func openRawDB(t *testing.T, source string) (db *sql.DB) {
	t.Helper()
	var err error
	if p, ok := openLedger(t, source).dialect.(postgres); ok {
		db, err = p.openPool()
	} else {
		db, err = openFile(source, url.Values{})
	}
	env.Must(t, err)
	t.Cleanup(func() { env.Must(t, db.Close()) })
	return db
}

func executeRawSQL(t *testing.T, source, statement string) {
	t.Helper()
	_, err := openRawDB(t, source).ExecContext(t.Context(), statement)
	env.Must(t, err)
}

// buildFormat1Insert lists its columns, as the release that wrote format 1 does.
func buildFormat1Insert(id lease.ID) string {
	return `INSERT INTO crabbox_leases (id, revision, phase, kind, fingerprint, intent, scope, location, address, nonce,
		receipt, identity, submitted_at, settle, deadline, acquired_at, released_at, reason, doubt, holder, superseded)
		VALUES ('` + string(id) + `', 1, 'acquired', 'docker', 'f', 'null', 'here', '', '` + string(id) + `', 'n',
		'', '{"a":"b"}', 1, 2, 3, 4, 0, '', '', 'h', 'null');
		INSERT INTO crabbox_history (lease_id, revision, at, phase, note, actor_user, actor_host, actor_run)
		VALUES ('` + string(id) + `', 1, 1, 'acquired', 'a note', 'u', 'h', 'r')`
}

func writeFormat1(t *testing.T, source string) {
	t.Helper()
	if !openLedger(t, source).source.IsShared() {
		env.Must(t, os.WriteFile(source, nil, 0o600))
		executeRawSQL(t, source, "PRAGMA journal_mode = WAL")
	}
	executeRawSQL(t, source, "CREATE TABLE crabbox_format (version INTEGER NOT NULL); INSERT INTO crabbox_format VALUES (1);"+
		format1SQL+buildFormat1Insert(newLease(1).ID))
}

func assertFormat(t *testing.T, source string, expected int) {
	t.Helper()
	if actual, err := readFormat(t.Context(), openRawDB(t, source)); err != nil || actual != expected {
		t.Fatalf("format = %d, %v; expected %d", actual, err, expected)
	}
}

func TestMigrate_PreservesFormat1Records(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		writeFormat1(t, source)
		reader, id := openLedgerWithOptions(t, source, Options{ReadOnly: true}), newLease(1).ID
		original, events := readLease(t, reader, id), readHistory(t, reader, id)
		for selection := range conditionBySelection {
			_, err := reader.List(t.Context(), selection)
			env.Must(t, err)
		}
		if used, err := reader.IsAddressUsed(t.Context(), original.Scope, original.Address); err != nil || !used {
			t.Errorf("IsAddressUsed = %t, %v", used, err)
		}
		if tryCommitLease(t, reader, newLease(2)) == nil {
			t.Error("a read-only ledger was written")
		}
		assertFormat(t, source, 1)

		writer := openLedger(t, source)
		if diff := cmp.Diff(original, readLease(t, writer, id)) + cmp.Diff(events, readHistory(t, writer, id)); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
		assertFormat(t, source, Format)
		original.Leftovers = []string{"a disk"}
		if diff := cmp.Diff(commitLease(t, writer, original), readLease(t, reader, id)); diff != "" {
			t.Errorf("lease from a reader opened before the migration (-written +read):\n%s", diff)
		}
	})
}

func TestMigrate_SerializesWithOtherWriters(t *testing.T) {
	forEachDatabase(t, func(t *testing.T, source string) {
		writeFormat1(t, source)
		previousReleaseTx, err := openRawDB(t, source).BeginTx(t.Context(), nil)
		env.Must(t, err)
		_, err = previousReleaseTx.ExecContext(t.Context(), buildFormat1Insert(newLease(2).ID))
		env.Must(t, err)
		var migratorGroup sync.WaitGroup
		for n := range 4 {
			l := openLedger(t, source)
			migratorGroup.Go(func() {
				if err := tryCommitLease(t, l, newLease(10+n)); err != nil {
					t.Error(err)
				}
			})
		}
		env.Must(t, previousReleaseTx.Commit())
		migratorGroup.Wait()
		if _, err := openRawDB(t, source).ExecContext(t.Context(), buildFormat1Insert(newLease(3).ID)); err == nil {
			t.Error("an insert in format 1 succeeded after the migration")
		}
		if leases, err := openLedger(t, source).List(t.Context(), engine.AllLeases); err != nil || len(leases) != 6 {
			t.Errorf("%d leases, %v; expected 6", len(leases), err)
		}
	})
}

func TestMigrate_HasLockTimeout(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	writeFormat1(t, database)
	backupTx, err := openRawDB(t, database).BeginTx(t.Context(), nil)
	env.Must(t, err)
	defer rollbackTransaction(backupTx)
	_, err = backupTx.ExecContext(t.Context(), "LOCK crabbox_leases IN ACCESS SHARE MODE")
	env.Must(t, err)
	// statement_timeout only prevents a failing test from blocking indefinitely.
	err = openLedger(t, database+"&statement_timeout=20s").Check(t.Context())
	if !isTransient(err) || !hasSQLState(err, "55P03") {
		t.Errorf("error = %v, expected a transient lock timeout", err)
	}
}

func TestMigrate_RequiresOwner(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	writeFormat1(t, database)
	role, source := createRunnerRole(t, database)
	executeRawSQL(t, database, buildRunnerGrants(role))

	record, runner := readLease(t, openLedgerWithOptions(t, source, Options{ReadOnly: true}), newLease(1).ID), openLedger(t, source)
	assertPermanentError(t, tryCommitLease(t, runner, record), "only its owner, crabbox, can migrate")
	assertPermanentError(t, runner.CheckWritable(t.Context()), "terraform-provider-crabbox migrate")
	env.Must(t, openLedger(t, database).CheckWritable(t.Context()))
	assertFormat(t, database, 1)

	env.Must(t, openLedger(t, database).Check(t.Context()))
	env.Must(t, runner.CheckWritable(t.Context()))
	commitLease(t, runner, record)
	commitLease(t, runner, newLease(2))
}
