//go:build bench && linux

package bench

import (
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const (
	requests metric = "requests"
	written  metric = "written"

	// extraLeaseCount is the difference in lease count between the two plans.
	extraLeaseCount = 10
)

func TestRefresh_RequestCount(t *testing.T) {
	setUpTofu(t)
	for _, kind := range slices.Sorted(maps.Keys(e2e.Systems)) {
		t.Run(string(kind), func(t *testing.T) {
			sys := e2e.Systems[kind](t)
			singleLease, destroyOne := newPlanVariant(t, sys, 1)
			manyLeases, destroyMany := newPlanVariant(t, sys, 1+extraLeaseCount)
			measureVariants(t, defaultRounds, singleLease, manyLeases)
			destroyOne()
			destroyMany()

			var marginal, writingPlanCounts series
			for round, baselineCount := range singleLease.samples[requests] {
				marginal = append(marginal, (manyLeases.samples[requests][round]-baselineCount)/extraLeaseCount)
				writingPlanCounts = append(writingPlanCounts, singleLease.samples[written][round]+manyLeases.samples[written][round])
			}
			addRow := func(workload string, measured series, threshold target) {
				results.addRow(row{workload: fmt.Sprintf("Refresh, %s: %s", kind, workload), unit: asNumber, measured: measured, target: threshold})
			}
			addRow("requests per additional lease", marginal, newInclusiveTarget(float64(sys.Traits().MaxRefreshRequests)))
			addRow("requests in a plan of one", singleLease.samples[requests], target{})
			// A median would mask a single write.
			addRow("plans that wrote to the ledger", writingPlanCounts, target{"none", func(_, _ float64) bool { return slices.Max(writingPlanCounts) == 0 }})
		})
	}
}

// newPlanVariant applies leaseCount leases, and returns a variant that plans them.
func newPlanVariant(t *testing.T, sys backendtest.System, leaseCount int) (plans *variant, destroyAll func()) {
	t.Helper()
	stack, ids := newLeases(t, sys.Env(), leaseCount, e2e.FormatPlainSpec(sys))
	assertMachineCounts := func(expected int) {
		for _, id := range ids {
			if existing := sys.ListMachines(t, id); len(existing) != expected {
				t.Fatalf("machines labelled %s: %v, expected %d", id, existing, expected)
			}
		}
	}
	stack.Apply().AssertOK()
	assertMachineCounts(1)
	db := openSQL(t, stack.Env[ledger.EnvVar])

	plans = &variant{name: fmt.Sprint("plan of ", leaseCount), run: func(t *testing.T) sample {
		versionBefore := getDataVersion(t, db)
		sys.Proxy().ClearRequests()
		result, err := stack.Run(stack.CLI, "plan", "-detailed-exitcode")
		if err != nil || result.ExitCode != 0 {
			t.Fatalf("the plan is not clean: %v\n%s", err, result.Output)
		}
		if writes := sys.Proxy().FilterRequests(sys.IsWrite); len(writes) > 0 {
			t.Fatalf("a plan sent %s %s", writes[0].Method, writes[0].Path)
		}
		actual := sample{requests: float64(len(sys.Proxy().Requests())), written: 0}
		if getDataVersion(t, db) != versionBefore {
			actual[written] = 1
		}
		return actual
	}}
	return plans, func() {
		versionBefore := getDataVersion(t, db)
		stack.Destroy().AssertOK()
		assertMachineCounts(0)
		if getDataVersion(t, db) == versionBefore {
			t.Fatal("destroy's writes to the ledger were not detected, so a plan's writes would not be detected either")
		}
	}
}

// openSQL opens a ledger's file, bypassing the ledger package, on one connection.
func openSQL(t *testing.T, path string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	env.Must(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { env.Must(t, db.Close()) })
	return db
}

// getDataVersion returns a value that changes whenever another connection commits.
func getDataVersion(t *testing.T, db *sql.DB) (version int64) {
	t.Helper()
	env.Must(t, db.QueryRowContext(t.Context(), "PRAGMA data_version").Scan(&version))
	return version
}
