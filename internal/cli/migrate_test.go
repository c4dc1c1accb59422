package cli

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// executeSQL changes the ledger's file directly.
func (f *fixture) executeSQL(statements string) {
	f.t.Helper()
	db, err := sql.Open("sqlite", f.LedgerPath)
	env.Must(f.t, err)
	_, err = db.ExecContext(f.t.Context(), statements)
	env.Must(f.t, err)
	env.Must(f.t, db.Close())
}

func TestMigrate_CreatesUpgradesAndIsIdempotent(t *testing.T) {
	f := newFixtureWithoutLedger(t)
	assertMigration := func(dryRun bool, fromFormat int) {
		t.Helper()
		f.runCommand(0, "migrate", "--json", fmt.Sprint("--dry-run=", dryRun)).assertJSON(fmt.Sprintf(
			`{"dry_run": %t, "changed": %t, "ledger": %q, "from_format": %d, "to_format": %d}`,
			dryRun, fromFormat != ledger.Format, f.LedgerPath, fromFormat, ledger.Format))
	}
	f.assertNoWrites(func() { assertMigration(true, 0) })
	assertMigration(false, 0)
	assertMigration(false, ledger.Format)

	format1, err := os.ReadFile(filepath.Join("..", "ledger", "migrations", "0001_leases.sql"))
	env.Must(t, err)
	f.executeSQL("DROP TABLE crabbox_history; DROP TABLE crabbox_leases; UPDATE crabbox_format SET version = 1;" + string(format1))
	f.assertNoWrites(func() {
		assertMigration(true, 1)
		assertText(t, f.runCommand(0, "doctor").out, "migrate")
	})
	assertMigration(false, 1)
	f.MustAcquire()
}

func TestDoctor_FailsOnCorruptHistory(t *testing.T) {
	f := newFixture(t)
	id := f.storeLease(1, lease.Released, nil)
	assertText(t, f.runCommand(0, "doctor", "--json").summarizeChecks(), "ledger/integrity=ok")
	f.executeSQL("UPDATE crabbox_history SET at = 'corrupt'")
	f.runCommand(1, "show", id)
	assertText(t, f.runCommand(1, "doctor", "--json").summarizeChecks(), "ledger/integrity=failed")
}
