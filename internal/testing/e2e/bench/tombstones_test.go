//go:build bench && linux

package bench

import (
	"database/sql"
	"fmt"
	"strconv"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const (
	acquire  metric = "acquire"
	inspect  metric = "inspect"
	list     metric = "`list`"
	selected metric = "`list` with selectors"
	byName   metric = "`list --all --name`"
)

func TestTombstones_OperationTime(t *testing.T) {
	tombstoneCount, callCount := getSize(t, "BENCH_TOMBSTONES", 1_000_000), getSize(t, "BENCH_CALLS", 20)
	requireDisk(t)
	binary := e2e.Provider.Get(t).Binary()
	sys := proxmoxtest.NewVM(t)
	populated := newDirectFixture(t, sys)
	addTombstones(t, populated, tombstoneCount)

	withTombstones := &variant{name: "tombstones", run: func(t *testing.T) sample {
		return measureOperations(t, sys, populated.LedgerPath, binary, callCount)
	}}
	empty := &variant{name: "an empty ledger", run: func(t *testing.T) sample {
		fixture := newDirectFixture(t, sys)
		env.Must(t, fixture.Ledger.Check(t.Context())) // file creation is excluded from the measurement
		env.Must(t, fixture.Ledger.Close())
		return measureOperations(t, sys, fixture.LedgerPath, binary, callCount)
	}}
	measureVariants(t, defaultRounds, withTombstones, empty)
	for _, m := range []metric{acquire, inspect, list, selected, byName} {
		results.addComparison(fmt.Sprintf("%d tombstones: one %s", tombstoneCount, m), m, inFractionalMilliseconds, withTombstones, empty, newRatioTarget(1.2))
	}
}

// newDirectFixture connects to the simulator, without the fault proxy.
func newDirectFixture(t *testing.T, sys *proxmoxtest.System) *backendtest.Fixture {
	t.Helper()
	fixture := backendtest.NewFixture(t, sys)
	fixture.Env = sys.Sim.Env()
	return fixture
}

// measureOperations returns the mean time of each operation on a ledger. Each call reopens the ledger,
// as a run does.
func measureOperations(t *testing.T, sys *proxmoxtest.System, path, binary string, callCount int) sample {
	t.Helper()
	source, err := ledger.ParseSource(path)
	env.Must(t, err)
	fixture := newDirectFixture(t, sys)
	fixture.Ledger = ledger.New(source, ledger.Options{})
	shell := &workspace.Workspace{Dir: t.TempDir(), Home: t.TempDir(), Env: map[string]string{ledger.EnvVar: path}}

	actual := sample{}
	measureCall := func(m metric, call func() error) {
		var err error
		actual[m] += measureMilliseconds(func() { err = call() }) / float64(callCount)
		env.Must(t, fixture.Ledger.Close())
		env.Must(t, err)
	}
	for range callCount {
		var (
			request   = fixture.NewRequest(backendtest.NewID(), nil)
			inspected engine.Result
			listed    workspace.Result
		)
		request.Labels, request.TTL = lease.Labels{"run": "7"}, time.Hour
		measureCall(acquire, func() (err error) { _, err = fixture.Acquire(request); return err })
		measureCall(inspect, func() (err error) { inspected, err = fixture.Inspect(request.ID); return err })
		measureCall(list, func() (err error) { listed, err = shell.Run(binary, "list"); return err })
		if inspected.Status != lease.StatusAcquired || listed.ExitCode != 0 || !listed.Contains(string(request.ID)) {
			t.Fatalf("%s is %s, and list printed:\n%s", request.ID, inspected.Status, listed.Output)
		}
		measureCall(selected, func() (err error) {
			listed, err = shell.Run(binary, "list", "--label", "run=7", "--expires-within", "2h")
			return err
		})
		if !listed.Contains(string(request.ID)) {
			t.Fatalf("the selectors do not match %s:\n%s", request.ID, listed.Output)
		}
		measureCall(byName, func() (err error) { listed, err = shell.Run(binary, "list", "--all", "--name", "web"); return err })
		if listed.ExitCode != 0 || listed.Contains("cbx_") {
			t.Fatalf("list --all --name failed, or returned a lease for an unused name:\n%s", listed.Output)
		}
		assertVMs(t, sys.Sim, 1)
		_, err := fixture.Release(request.ID)
		env.Must(t, err)
		env.Must(t, fixture.Ledger.Close())
		assertVMs(t, sys.Sim, 0)
	}
	return actual
}

// Tombstones are spread evenly over all lease IDs and over the default range of VMIDs, so that new
// leases are interleaved with them in every index.
const (
	leaseIDCount = 1 << 48
	firstVMID    = 1_000_000
)

// addTombstones fills the fixture's ledger with totalCount tombstones: that of a real lease, and copies of it with its history.
func addTombstones(t *testing.T, fixture *backendtest.Fixture, totalCount int) {
	t.Helper()
	id := fixture.MustAcquire().ID
	_, err := fixture.Release(id)
	env.Must(t, err)
	original, history := fixture.GetLease(id), fixture.GetHistory(id)
	env.Must(t, fixture.Ledger.Close())

	copyCount, idStep, vmidStep := totalCount-1, leaseIDCount/int64(totalCount), maxSize/totalCount
	db := openSQL(t, fixture.LedgerPath)
	_, err = db.ExecContext(t.Context(), "PRAGMA journal_mode = OFF") // the ledger re-enables its journal
	env.Must(t, err)
	newID := fmt.Sprintf("printf('cbx_%%012x', i * %d)", idStep)
	copyRows(t, db, "crabbox_leases", "id", id, copyCount, newID, "")
	copyRows(t, db, "crabbox_attempts", "lease_id", id, copyCount, newID, fmt.Sprintf("%d + i * %d", firstVMID, vmidStep))
	copyRows(t, db, "crabbox_history", "lease_id", id, copyCount, newID, "")
	var tombstoneCount int
	env.Must(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM crabbox_leases WHERE phase = 'released'").Scan(&tombstoneCount))
	env.Must(t, db.Close())
	if tombstoneCount != totalCount {
		t.Fatalf("the ledger has %d tombstones, expected %d", tombstoneCount, totalCount)
	}

	// Listing them all would allocate gigabytes, so about a thousand are read back.
	for i := copyCount; i > 0; i -= 1 + totalCount/1000 {
		copied, address := lease.ID(fmt.Sprintf("cbx_%012x", int64(i)*idStep)), lease.Address(strconv.Itoa(firstVMID+i*vmidStep))
		used, err := fixture.Ledger.IsAddressUsed(t.Context(), original.Scope, address)
		env.Must(t, err)
		if record := fixture.GetLease(copied); record.Phase != lease.Released || record.Address != address || !used || fixture.GetHistory(copied) != history {
			t.Fatalf("the ledger reads tombstone %s as %+v, used %t, with the history:\n%s", copied, record, used, fixture.GetHistory(copied))
		}
		if i == copyCount {
			_, err := fixture.Acquire(fixture.NewRequest(copied, nil))
			backendtest.AssertError(t, err, diagnostic.CodeConflict, diagnostic.Retired)
		}
	}
	env.Must(t, fixture.Ledger.Close())
}

// copyRows copies a lease's rows for each i from 1 to copyCount, with the given expressions of i as the ID
// and as any address. It reads the table's columns, and so follows the ledger's migrations.
func copyRows(t *testing.T, db *sql.DB, table, idColumn string, id lease.ID, copyCount int, newID, newAddress string) {
	t.Helper()
	var columns string
	env.Must(t, db.QueryRowContext(t.Context(),
		`SELECT group_concat(CASE name WHEN $1 THEN $2 WHEN 'address' THEN $3 ELSE name END ORDER BY cid) FROM pragma_table_info($4)`,
		idColumn, newID, newAddress, table).Scan(&columns))
	_, err := db.ExecContext(t.Context(), fmt.Sprintf(`
		WITH RECURSIVE numbers(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < $1),
			model AS MATERIALIZED (SELECT * FROM %[1]s WHERE %[2]s = $2)
		INSERT INTO %[1]s SELECT %[3]s FROM numbers CROSS JOIN model WHERE i <= $1`, table, idColumn, columns), copyCount, string(id))
	env.Must(t, err)
}
