//go:build unix

package compat

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const format1 = "testdata/format-1"

// The fixture's machines are created again by its recorded create requests. Only the backend-assigned values,
// the scope and the identity, are replaced in the copies of the state and the ledger.
//
// Kubernetes is omitted: its namespace is part of the intent, and each test creates a new one.
func TestUpgrade_PlansCleanAndDestroys(t *testing.T) {
	// Not parallel: the Docker engine is shared, and the container's name is fixed.
	for _, dir := range listFormats(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) { checkUpgrade(t, dir) })
	}
}

func checkUpgrade(t *testing.T, dir string) {
	creates := loadJSON[map[label]create](t, dir, "creates.json")
	for _, cli := range env.SelectCLIs() {
		for _, database := range []string{"SQLite", "PostgreSQL"} {
			t.Run(cli+"/"+database, func(t *testing.T) {
				stack, fixtures := e2e.NewFixture(t, cli, nil), map[lease.ID]*backendtest.Fixture{}
				kinds := []lease.Kind{"daytona", "docker", "proxmox_vm"}
				if database == "PostgreSQL" {
					kinds[2] = "proxmox_lxc" // the two Proxmox simulators would share their variables
				}
				var (
					replacements []string
					labels       []label
					systems      []backendtest.System
				)
				for _, kind := range kinds {
					sys := e2e.Systems[kind](t)
					systems = append(systems, sys)
					maps.Copy(stack.Env, sys.Env())
					for label, oldCreate := range creates {
						if label.kind() == kind {
							labels, fixtures[oldCreate.ID] = append(labels, label), backendtest.NewFixture(t, sys)
							replacements = append(replacements, recreateMachine(t, dir, fixtures[oldCreate.ID], sys, oldCreate)...)
						}
					}
				}
				writeStack(t, dir, stack, labels, strings.NewReplacer(replacements...))
				db := writeLedger(t, dir, stack, replacements)
				if database == "PostgreSQL" {
					stack.Env["CRABBOX_LEDGER"] = e2e.Postgres.Get(t).NewDatabase(t)
					db = copyToPostgres(t, db, stack.Env["CRABBOX_LEDGER"])
				}

				for id := range fixtures {
					stack.RunCommand("show", string(id)).AssertOK("written as acquired")
				}
				if actual := queryColumn(t, db, "SELECT version FROM crabbox_format"); "format-"+actual[0] != filepath.Base(dir) {
					t.Errorf("show changed the format to %s", actual)
				}
				writeCountBefore := countWrites(systems)
				stack.AssertCleanPlan()
				stack.Apply().AssertOK("0 added, 0 changed, 0 destroyed")
				stack.AssertCleanPlan()
				if sentCount := countWrites(systems) - writeCountBefore; sentCount > 0 {
					t.Errorf("the upgrade sent %d writes to the backends", sentCount)
				}
				stack.Destroy().AssertOK()
				for id, fixture := range fixtures {
					fixture.AssertMachines(id, 0)
					actual := queryColumn(t, db, "SELECT phase || ' ' || reason FROM crabbox_leases WHERE id = $1", string(id))
					if !slices.Equal(actual, []string{"released destroyed"}) {
						t.Errorf("%s has the phase and reason %q, expected released destroyed", id, actual)
					}
				}
			})
		}
	}
}

func countWrites(systems []backendtest.System) (count int) {
	for _, sys := range systems {
		count += len(sys.Proxy().FilterRequests(sys.IsWrite))
	}
	return count
}

// recreateMachine creates a fixture's machine, and returns pairs of the fixture's values and their current ones.
func recreateMachine(t *testing.T, dir string, fixture *backendtest.Fixture, sys backendtest.System, oldCreate create) []string {
	resendCreate(t, fixture, sys, oldCreate)
	if docker, ok := sys.(*dockertest.System); ok {
		docker.Do(t, http.MethodPost, "/containers/"+oldCreate.ID.MachineName()+"/start", nil, nil)
	}
	ctx, eng := fixture.NewEngine()
	imported, err := eng.Import(ctx, oldCreate.ID, []lease.Site{{Kind: sys.Driver().Kind}})
	env.Must(t, err)
	if oldCreate.Name != "" { // the plan of a named lease would start its machine
		req := fixture.NewRequest("", oldCreate.Spec)
		req.Intent, req.KeepRunning = newFixtureIntent("", oldCreate.Name, req.Spec), true
		_, err = fixture.Acquire(req)
		env.Must(t, err)
	}
	entries := loadEntries(t, dir)
	recorded := entries[slices.IndexFunc(entries, func(e entry) bool { return e.Record.ID == oldCreate.ID })].Record
	pairs := []string{string(recorded.Scope), string(imported.Scope)}
	for name, value := range recorded.Identity {
		pairs = append(pairs, value, imported.Identity[name])
	}
	for name, value := range recorded.ScopeDetails {
		pairs = append(pairs, strconv.Quote(value), strconv.Quote(imported.ScopeDetails[name]))
	}
	return pairs
}

// writeStack copies the fixture's configuration and state, with the given resources.
func writeStack(t *testing.T, dir string, stack *e2e.Fixture, labels []label, replacer *strings.Replacer) {
	config, err := os.ReadFile(filepath.Join(dir, "main.tf"))
	env.Must(t, err)
	var blocks []string
	for _, label := range labels {
		blocks = append(blocks, string(regexp.MustCompile(`(?ms)^resource \S+ "`+string(label)+`".*?^}`).Find(config)))
	}
	stack.Configure(blocks...)

	state := loadJSON[map[string]json.RawMessage](t, dir, "state.json")
	var resources []map[string]json.RawMessage
	env.Must(t, json.Unmarshal(state["resources"], &resources))
	state["resources"], err = json.Marshal(slices.DeleteFunc(resources, func(resource map[string]json.RawMessage) bool {
		return !slices.Contains(labels, label(strings.Trim(string(resource["name"]), `"`)))
	}))
	env.Must(t, err)
	data, err := json.Marshal(state)
	env.Must(t, err)
	env.Must(t, os.WriteFile(stack.StatePath(), []byte(replacer.Replace(string(data))), 0o600))
}

func writeLedger(t *testing.T, dir string, stack *e2e.Fixture, replacements []string) *sql.DB {
	copyFile(t, filepath.Join(dir, "ledger.db"), stack.Env["CRABBOX_LEDGER"])
	db := openDatabase(t, "sqlite", stack.Env["CRABBOX_LEDGER"])
	statements := queryColumn(t, db, `SELECT format('UPDATE %s SET %s = replace(%s, $1, $2)', t.name, c.name, c.name)
		FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name IN ('scope', 'scope_details', 'identity')`)
	for pair := range slices.Chunk(replacements, 2) {
		for _, statement := range statements {
			executeSQL(t, db, statement, pair[0], pair[1])
		}
	}
	return db
}

// copyToPostgres copies the schema and the rows. Each format has the same SQL on both databases.
func copyToPostgres(t *testing.T, sourceDB *sql.DB, url string) *sql.DB {
	targetDB := openDatabase(t, "pgx", url)
	for _, statement := range queryColumn(t, sourceDB, "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY rowid") {
		executeSQL(t, targetDB, statement)
	}
	for _, table := range queryColumn(t, sourceDB, "SELECT name FROM sqlite_schema WHERE type = 'table'") {
		quoted := queryColumn(t, sourceDB, "SELECT 'quote(' || name || ')' FROM pragma_table_info($1) ORDER BY cid", table)
		rows := queryColumn(t, sourceDB, fmt.Sprintf("SELECT %s FROM %s", strings.Join(quoted, " || ',' || "), table))
		if len(rows) > 0 {
			executeSQL(t, targetDB, fmt.Sprintf("INSERT INTO %s VALUES (%s)", table, strings.Join(rows, "), (")))
		}
	}
	return targetDB
}

func openDatabase(t *testing.T, driver, source string) *sql.DB {
	db, err := sql.Open(driver, source)
	env.Must(t, err)
	t.Cleanup(func() { env.Must(t, db.Close()) })
	return db
}

func executeSQL(t *testing.T, db *sql.DB, statement string, args ...any) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), statement, args...)
	env.Must(t, err)
}

func queryColumn(t *testing.T, db *sql.DB, query string, args ...any) (values []string) {
	t.Helper()
	rows, err := db.QueryContext(t.Context(), query, args...)
	env.Must(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		env.Must(t, rows.Scan(&value))
		values = append(values, value)
	}
	env.Must(t, rows.Err())
	return values
}
