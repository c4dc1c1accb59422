//go:build bench && linux

package bench

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const wallTime metric = "wall time"

const (
	largeRounds        = 3
	commandRepeatCount = 20
)

// newTombstoneFixture returns a ledger of tombstoneCount leases that were released two days ago.
func newTombstoneFixture(t *testing.T, tombstoneCount int) *backendtest.Fixture {
	t.Helper()
	fixture := newDirectFixture(t, proxmoxtest.NewVM(t))
	fixture.AdvanceClock(-48 * time.Hour)
	addTombstones(t, fixture, tombstoneCount)
	fixture.AdvanceClock(48 * time.Hour)
	return fixture
}

// addTimeAndMemoryRows reports a variant that has no baseline.
func addTimeAndMemoryRows(workload string, measured *variant, memoryTarget target) {
	results.addRow(row{workload: workload, unit: inMilliseconds, measured: measured.samples[wallTime]})
	results.addRow(row{workload: fmt.Sprintf("%s: %s", workload, memory), unit: inMegabytes, measured: measured.samples[memory], target: memoryTarget})
}

// measureRepeatedCommand returns the mean time of an operator command, whose output must contain expected.
func measureRepeatedCommand(stack *e2e.Fixture, expected string, args ...string) sample {
	return sample{wallTime: measureMilliseconds(func() {
		for range commandRepeatCount {
			stack.RunCommand(args...).AssertOK(expected)
		}
	}) / commandRepeatCount}
}

func TestHistory_QueryTime(t *testing.T) {
	rowCount := getSize(t, "BENCH_HISTORY_ROWS", 1_000_000)
	requireDisk(t)
	newVariant := func(name string, fixture *backendtest.Fixture) *variant {
		id := fixture.MustAcquire().ID
		env.Must(t, fixture.Ledger.Close())
		return &variant{name: name, run: func(t *testing.T) sample {
			stack := e2e.NewFixture(t, "tofu", nil)
			stack.Env[ledger.EnvVar] = fixture.LedgerPath
			return measureRepeatedCommand(stack, string(id), "history", "--since", "1h")
		}}
	}
	small := newTombstoneFixture(t, 2)
	var rowsPerLease int
	db := openSQL(t, small.LedgerPath)
	env.Must(t, db.QueryRowContext(t.Context(), "SELECT max(revision) FROM crabbox_history").Scan(&rowsPerLease))
	env.Must(t, db.Close())

	large, baseline := newVariant("old rows", newTombstoneFixture(t, rowCount/rowsPerLease+2)), newVariant("two old leases", small)
	measureVariants(t, defaultRounds, large, baseline)
	results.addComparison(fmt.Sprintf("%d old history rows: `history --since`", rowCount), wallTime, inFractionalMilliseconds, large, baseline, newRatioTarget(1.2))
}

func TestListAll_TimeAndMemory(t *testing.T) {
	tombstoneCount := getSize(t, "BENCH_LISTED", 100_000)
	requireDisk(t)
	binary, fixture := e2e.Provider.Get(t).Binary(), newTombstoneFixture(t, tombstoneCount)
	for _, command := range []string{"list --all --json", "list --all"} {
		listing := &variant{name: command, run: func(t *testing.T) sample {
			cmd := exec.CommandContext(t.Context(), binary, strings.Fields(command)...)
			cmd.Env = env.Environ(t.TempDir(), ledger.EnvVar+"="+fixture.LedgerPath)
			stdout, err := cmd.StdoutPipe()
			env.Must(t, err)
			var leaseCount, peakKiB int
			elapsed := measureMilliseconds(func() {
				env.Must(t, cmd.Start())
				for lines := bufio.NewScanner(stdout); lines.Scan(); {
					if !strings.Contains(lines.Text(), "cbx_") {
						continue
					}
					// The child's rusage also has a peak, but that includes this process's memory.
					if leaseCount++; leaseCount%100 == 1 {
						_, _ = fmt.Sscanf(readProcField(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid), "VmHWM"), "%d kB", &peakKiB) // empty once the process has exited
					}
				}
				env.Must(t, cmd.Wait())
			})
			if leaseCount != tombstoneCount {
				t.Fatalf("%d leases were listed, expected %d", leaseCount, tombstoneCount)
			}
			return sample{wallTime: elapsed, memory: float64(peakKiB) * 1024 / 1e6}
		}}
		measureVariants(t, largeRounds, listing)
		addTimeAndMemoryRows(fmt.Sprintf("%d tombstones: `%s`", tombstoneCount, command), listing, newExclusiveTarget(150, inMegabytes))
	}
}

func TestExec_NameLookupTime(t *testing.T) {
	leaseCount := getSize(t, "BENCH_OPEN_LEASES", 10_000)
	setUpTofu(t)
	stack := e2e.NewFixture(t, "tofu", newDockerEngine(t).env)
	stack.Configure(e2e.FormatNamedLease("a", "box", "docker = {\n"+containerSettings+"\n}"))
	stack.Apply().AssertOK()
	defer func() { stack.Destroy().AssertOK() }()

	db := openSQL(t, stack.Env[ledger.EnvVar])
	var id string
	env.Must(t, db.QueryRowContext(t.Context(), "SELECT id FROM crabbox_leases").Scan(&id))
	const newID = "printf('cbx_%012x', i)"
	copyRows(t, db, "crabbox_leases", "id", lease.ID(id), leaseCount, newID, "")
	copyRows(t, db, "crabbox_attempts", "lease_id", lease.ID(id), leaseCount, newID, "'address-' || i")
	_, err := db.ExecContext(t.Context(), "INSERT INTO crabbox_names SELECT id, 1, '', 'name-' || id, 0 FROM crabbox_leases WHERE id <> $1", id)
	env.Must(t, err)
	env.Must(t, db.Close())

	newVariant := func(name, reference string) *variant {
		return &variant{name: name, run: func(*testing.T) sample {
			return measureRepeatedCommand(stack, "hello", "exec", reference, "echo", "hello")
		}}
	}
	byName, byID := newVariant("by name", "box"), newVariant("by lease ID", id)
	measureVariants(t, defaultRounds, byName, byID)
	results.addComparison(fmt.Sprintf("%d open leases: `exec NAME`", leaseCount), wallTime, inFractionalMilliseconds, byName, byID, newRatioTarget(1.2))
}

// newConfigurationVariant plans a configuration, whose output must contain expected.
func newConfigurationVariant(ledgerPath, configuration, expected string) *variant {
	return &variant{name: "plan", run: func(t *testing.T) sample {
		stack := e2e.NewFixture(t, "tofu", nil).WithPluginTLS()
		stack.Env[ledger.EnvVar] = ledgerPath
		stack.Configure(configuration)
		actual := sample{}
		actual[memory] = measurePeakMemory(t, stack, func() {
			actual[wallTime] = measureMilliseconds(func() { stack.RunCLI("plan").AssertOK(expected) })
		})
		return actual
	}}
}

func TestLeasesDataSource_TimeAndMemory(t *testing.T) {
	tombstoneCount := getSize(t, "BENCH_DATA_ROWS", 16_000)
	setUpTofu(t)
	planning := newConfigurationVariant(newTombstoneFixture(t, tombstoneCount).LedgerPath, `
		data "crabbox_leases" "all" { status = "released" }
		output "count" { value = length(data.crabbox_leases.all.leases) }`, fmt.Sprint("count = ", tombstoneCount))
	measureVariants(t, largeRounds, planning)
	addTimeAndMemoryRows(fmt.Sprintf("%d rows of `data.crabbox_leases`: plan", tombstoneCount), planning, newExclusiveTarget(318, inMegabytes))
}

func TestKeyCheck_TimeAndMemory(t *testing.T) {
	setUpTofu(t)
	planning := newConfigurationVariant(newTombstoneFixture(t, 2).LedgerPath, `
		data "crabbox_leases" "open" {}
		provider "crabbox" { docker = local.docker }
		locals {
		  docker = { host = "unix:///nonexistent" }
		  dense  = [`+strings.Repeat("1,", 450_000)+`]
		}`, "No changes")
	measureVariants(t, largeRounds, planning)
	addTimeAndMemoryRows("A configuration file of 0.9 MB and 900,000 tokens: plan", planning, newExclusiveTarget(150, inMegabytes))
}
