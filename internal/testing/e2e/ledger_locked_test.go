//go:build linux

package e2e

import (
	"database/sql"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestLedger_CommandsTimeOutWhenLocked(t *testing.T) {
	t.Parallel()
	// list and show block for the ledger's 30-second timeout, so they run concurrently.
	var commands sync.WaitGroup
	defer commands.Wait()
	for driver, lock := range map[string]string{
		"sqlite": "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE",
		"pgx":    "BEGIN; LOCK crabbox_leases",
	} {
		sys, id := proxmoxtest.NewVM(t), backendtest.NewID()
		stack := NewFixture(t, "tofu", sys.Env())
		if driver == "pgx" {
			stack.Env["CRABBOX_LEDGER"] = Postgres.Get(t).NewDatabase(t)
		}
		stack.Configure(FormatFixedLease("a", id, FormatPlainSpec(sys), `timeouts = { read = "2s" }`))
		stack.Apply().AssertOK()
		db, err := sql.Open(driver, stack.Env["CRABBOX_LEDGER"])
		stack.Must(err)
		t.Cleanup(func() { stack.Must(db.Close()) })
		_, err = db.ExecContext(t.Context(), lock)
		stack.Must(err)

		for _, args := range [][]string{{"list"}, {"show", string(id)}} {
			other := stack.NewSibling()
			commands.Go(func() {
				t.Run(driver+" "+args[0], func(t *testing.T) {
					env.RequireFullMatrix(t)
					other.tb = t
					other.RunCommand(args...).AssertFails("ledger_unavailable")
				})
			})
		}
		for name, run := range map[string]func() Result{
			"plan": func() Result { return stack.RunCLI("plan") },
			"reap": func() Result { return stack.RunCommand("reap", "--yes", "--timeout", "2s") },
		} {
			startedAt := time.Now()
			run().AssertFails("ledger_unavailable")
			elapsed := time.Since(startedAt)
			t.Logf("%s on %s took %s", name, driver, elapsed)
			if elapsed >= 30*time.Second {
				t.Errorf("%s on %s waited for the ledger's timeout instead of the configured timeout", name, driver)
			}
		}
	}
}
