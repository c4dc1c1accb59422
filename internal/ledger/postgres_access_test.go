package ledger

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// createRunnerRole creates a role that may create tables in public, and returns its name and URL.
func createRunnerRole(t *testing.T, database string) (role, source string) {
	t.Helper()
	role = "runner_" + getDatabaseName(t, database)
	executeRawSQL(t, database, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret'; GRANT CREATE ON SCHEMA public TO "+role)
	return role, replaceCredentials(t, database, role, "secret")
}

// buildRunnerGrants returns the grants that the ledger guide documented for formats 1 and 2.
func buildRunnerGrants(role string) string {
	return strings.ReplaceAll(`GRANT SELECT ON crabbox_format TO ROLE;
		GRANT SELECT, INSERT, UPDATE ON crabbox_leases TO ROLE; GRANT SELECT, INSERT ON crabbox_history TO ROLE`, "ROLE", role)
}

func TestOpen_RefusesInaccessibleSchema(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct{ schema, path, expectedMessage string }{
		"no USAGE":               {"leases", "&search_path=Leases,public", "GRANT USAGE ON SCHEMA leases TO runner_"},
		"a quoted name":          {`"Our, leases"`, "&search_path=%22Our,%20leases%22,public", `GRANT USAGE ON SCHEMA "Our, leases"`},
		"not on the search_path": {"leases", "", "search_path"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database := newDatabase(t)
			role, runner := createRunnerRole(t, database)
			executeRawSQL(t, database, "CREATE SCHEMA "+testCase.schema)
			path := testCase.path
			if path == "" {
				path = "&search_path=leases"
			}
			owner := openLedger(t, database+path)
			stored := commitLease(t, owner, newLease(1))
			executeSQL(t, owner, buildRunnerGrants(role)+";"+copyGrants)

			assertLedgerRefused(t, runner+testCase.path, testCase.expectedMessage)
			assertPermanentError(t, openLedger(t, runner+testCase.path).CheckWritable(t.Context()), testCase.expectedMessage)
			assertErrorIs(t, openLedgerWithOptions(t, database+"&search_path=public", Options{ReadOnly: true}).Check(t.Context()), ErrNotCreated)

			executeSQL(t, owner, "GRANT USAGE ON SCHEMA "+testCase.schema+" TO "+role)
			readLease(t, openLedger(t, runner+path), stored.ID)
		})
	}
}

func TestOpen_IgnoresUnrelatedSchema(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	_, runner := createRunnerRole(t, database)
	executeRawSQL(t, database, "CREATE SCHEMA unrelated")
	commitLease(t, openLedger(t, database+"&search_path=unrelated"), newLease(1))
	commitLease(t, openLedger(t, runner), newLease(1))
}

func TestOpen_RefusesRowSecurityWithoutPolicy(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	role, runner := createRunnerRole(t, database)
	owner := openLedger(t, database)
	record := commitLease(t, owner, newLease(1))
	executeSQL(t, owner, buildRunnerGrants(role)+";"+copyGrants+"; ALTER TABLE crabbox_leases ENABLE ROW LEVEL SECURITY")
	assertLedgerRefused(t, runner, "row-level security")
	executeSQL(t, owner, "CREATE POLICY everything ON crabbox_leases USING (true)")
	readLease(t, openLedger(t, runner), record.ID)
}

func TestOpen_RefusesDanglingSymlink(t *testing.T) {
	t.Parallel()
	link := filepath.Join(t.TempDir(), "state")
	env.Must(t, os.Symlink(filepath.Join(t.TempDir(), "unmounted"), link))
	_, err := openLedgerWithOptions(t, filepath.Join(link, "crabbox", "ledger.db"), Options{ReadOnly: true}).List(t.Context(), engine.AllLeases)
	assertPermanentError(t, err, "link")
}

// pg_restore clears search_path for its session, and PgBouncer reuses that server connection for the next client.
func TestOpen_RefusesEmptySearchPath(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	pooled := server.Get(t).NewBouncer(t).URL(database)
	commitLease(t, openLedger(t, database), newLease(1))
	executeRawSQL(t, pooled, "SELECT pg_catalog.set_config('search_path', '', false)")
	assertLedgerRefused(t, pooled, "search_path")
}
