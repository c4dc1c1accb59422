package ledger

import (
	"database/sql"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// The compatibility tests compare each SQLite fixture with the records that its release wrote. This test extends the comparison to PostgreSQL.
func TestMigrate_PreservesReleasedLedgersAndGrantsOnPostgreSQL(t *testing.T) {
	t.Parallel()
	for version := 1; version < Format; version++ {
		t.Run(strconv.Itoa(version), func(t *testing.T) {
			t.Parallel()
			path, database := newLedgerPath(t), newDatabase(t)
			fixture := filepath.Join(env.Root(), "internal/testing/e2e/compat/testdata", "format-"+strconv.Itoa(version), "ledger.db")
			env.Must(t, os.WriteFile(path, readFile(t, fixture), 0o600))
			copyToPostgreSQL(t, openRawDB(t, path), openRawDB(t, database), version)
			role, runnerURL := createRunnerRole(t, database)
			executeRawSQL(t, database, buildRunnerGrants(role))

			expected, err := openLedger(t, path).List(t.Context(), engine.AllLeases)
			env.Must(t, err)
			assertLeasesPreserved := func(l *Ledger) {
				actual, err := l.List(t.Context(), engine.AllLeases)
				if diff := cmp.Diff(expected, actual); err != nil || diff != "" || len(actual) == 0 {
					t.Fatalf("error = %v, leases (-SQLite +PostgreSQL):\n%s", err, diff)
				}
				for _, record := range actual {
					if diff := cmp.Diff(readHistory(t, openLedger(t, path), record.ID), readHistory(t, l, record.ID)); diff != "" {
						t.Errorf("history of %s (-SQLite +PostgreSQL):\n%s", record.ID, diff)
					}
				}
			}
			assertLeasesPreserved(openLedgerWithOptions(t, runnerURL, Options{ReadOnly: true}))
			assertFormat(t, database, version)

			env.Must(t, openLedger(t, database).Check(t.Context()))
			runner := openLedger(t, runnerURL)
			assertLeasesPreserved(runner)
			for _, record := range append(expected, newLease(0xabcdef)) {
				commitLease(t, runner, record)
			}
		})
	}
}

func copyToPostgreSQL(t *testing.T, source, destination *sql.DB, version int) {
	tx, err := destination.BeginTx(t.Context(), nil)
	env.Must(t, err)
	defer rollbackTransaction(tx)
	env.Must(t, applyMigrations(t.Context(), tx, 0, version))
	for _, table := range []string{"crabbox_leases", "crabbox_history"} {
		var quotedColumns string
		env.Must(t, source.QueryRowContext(t.Context(),
			`SELECT group_concat('quote(' || name || ')', ' || '','' || ' ORDER BY cid) FROM pragma_table_info($1)`, table).Scan(&quotedColumns))
		rows, err := scanRows(t.Context(), source, func(values *string) []any { return []any{values} }, "SELECT "+quotedColumns+" FROM "+table)
		env.Must(t, err)
		tuples := make([]string, len(rows))
		for index, values := range rows {
			tuples[index] = "(" + *values + ")"
		}
		_, err = tx.ExecContext(t.Context(), "INSERT INTO "+table+" VALUES "+strings.Join(tuples, ", "))
		env.Must(t, err)
	}
	env.Must(t, tx.Commit())
}
