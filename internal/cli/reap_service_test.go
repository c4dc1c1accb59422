package cli

import (
	"context"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func (r result) assertWarnings(expected ...string) {
	r.t.Helper()
	var actual []string
	for _, w := range decodeField[[]struct{ Code string }](r, "warnings") {
		actual = append(actual, w.Code)
	}
	if assertText(r.t, r.err, expected...); !slices.Equal(actual, expected) {
		r.t.Errorf("warnings = %q, expected %q", actual, expected)
	}
}

func TestReap_ReportsMisconfiguration(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		misconfigure func(*fixture)
		exitCode     int
		expected     []string
	}{
		"no credentials": {
			func(f *fixture) { f.env = map[string]string{"CRABBOX_LEDGER": f.LedgerPath} },
			1, []string{"overdue_skipped"},
		},
		"different cluster": {func(f *fixture) { f.pve.SwitchScope(f.t) }, 1, []string{"overdue_skipped"}},
		"no ledger": {
			func(f *fixture) { f.env["CRABBOX_LEDGER"] = f.LedgerPath + ".typo" },
			1, []string{"ledger_missing", "unrecorded_machine"},
		},
		"different ledger": {
			func(f *fixture) { f.env["CRABBOX_LEDGER"] = f.LedgerPath + ".other"; f.runCommand(0, "migrate") },
			0, []string{"unrecorded_machine"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			id := f.acquireOverdueLease(f.Fixture)
			c.misconfigure(f)
			f.runCommand(c.exitCode, "reap", "--yes", "--json").assertWarnings(c.expected...)
			f.runCommand(1, "reap", "--yes", "--json", "--strict").assertWarnings(c.expected...)
			f.AssertMachines(id, 1)
		})
	}
}

func TestReapStrict_FailsUntilOrphanIsReleased(t *testing.T) {
	f := newFixture(t)
	l := f.MustAcquire()
	record := f.GetLease(l.ID)
	record.Phase, record.Reason, record.ReleasedAt = lease.Released, lease.Vanished, time.Now()
	env.Must(t, f.Ledger.Commit(t.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{Note: "incorrectly recorded as vanished"}}))
	f.runCommand(0, "reap", "--yes", "--json").assertWarnings("outlived_tombstone")
	f.runCommand(1, "reap", "--yes", "--json", "--strict").assertWarnings("outlived_tombstone")

	assertText(t, f.runCommand(0, "release", string(l.ID), "--dry-run").out, "vanished", l.Describe(), "Would delete")
	assertText(t, f.runCommand(0, "release", string(l.ID), "--yes").out, "vanished", l.Describe(), "Deleted")
	f.AssertMachines(l.ID, 0)
	f.runCommand(0, "reap", "--yes", "--strict")
}

func TestReap_ReleasesConcurrentlyAndReportsInOrder(t *testing.T) {
	f := newFixture(t)
	ids := []lease.ID{f.acquireOverdueLease(f.Fixture), f.acquireOverdueLease(f.Fixture), f.acquireOverdueLease(f.Fixture)}
	f.requireConcurrentDeletes(len(ids))
	r := f.runCommand(0, "reap", "--yes", "--strict", "--json")
	r.assertWarnings()
	for i, o := range decodeField[[]decodedLease](r, "outcomes") {
		if o.ID != string(ids[i]) {
			t.Errorf("outcome %d has the lease ID %s, expected %s", i, o.ID, ids[i])
		}
	}
	for _, id := range ids {
		f.AssertMachines(id, 0)
	}
}

func TestReap_ProbesUnavailableBackendOnce(t *testing.T) {
	f := newFixture(t)
	daytona := daytonatest.New(t)
	f.addSystem(daytona)
	firstID, secondID, sandboxID := f.acquireOverdueLease(f.Fixture), f.acquireOverdueLease(f.Fixture), f.acquireOverdueLease(f.newLeaseFixture(daytona))
	f.pve.Proxy().ClearRequests()
	f.blockResponses()
	r := f.runCommand(0, "reap", "--yes", "--json", "--strict", "--backend", "Daytona")
	if r.assertResults(resultsByLease{sandboxID: {"released"}}); len(f.pve.Proxy().Requests()) > 0 {
		t.Errorf("an excluded backend received %v", f.pve.Proxy().Requests())
	}

	r = f.runCommand(1, "reap", "--yes", "--json", "--timeout=1s", "--parallelism=1", "--backend", "proxmox_vm")
	r.assertResults(resultsByLease{firstID: {"failed"}, secondID: {"failed"}, "": {"failed"}})
	if assertText(t, r.err, "--backend"); len(f.pve.Proxy().Requests()) > 1 {
		t.Errorf("an unresponsive backend was sent %d requests, expected one", len(f.pve.Proxy().Requests()))
	}

	f.env = map[string]string{"CRABBOX_LEDGER": f.LedgerPath}
	f.runCommand(1, "reap", "--yes", "--json", "--strict", "--backend", "daytona").assertWarnings("backend_not_configured")
}

func TestReap_DetectsOutageDuringRound(t *testing.T) {
	f := newFixture(t)
	for range 4 {
		f.acquireOverdueLease(f.Fixture)
	}
	f.AdvanceClock(24 * time.Hour)
	ctx, e := f.NewEngine()
	var (
		results      []engine.ReapResult
		requestCount int
	)
	// The second lease fails with the outage, and the probe before the third lease confirms the outage.
	env.Must(t, e.Reap(ctx, engine.ReapOptions{Timeout: time.Minute, Report: func(o engine.Outcome) {
		switch results = append(results, o.Result); len(results) {
		case 1:
			f.pve.Proxy().AddRule(faultproxy.Rule{Times: faultproxy.Always, Response: &faultproxy.Response{
				Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"60"}},
			}})
		case 3:
			requestCount = len(f.pve.Proxy().Requests())
		}
	}}))
	expected := []engine.ReapResult{"released", "failed", "failed", "failed", "failed"}
	if laterRequestCount := len(f.pve.Proxy().Requests()) - requestCount; !slices.Equal(results, expected) || laterRequestCount > 0 {
		t.Errorf("the results were %q, with %d requests after the third", results, laterRequestCount)
	}
}

// readMetrics reads a file in Prometheus' text format, by series.
func readMetrics(t *testing.T, path string) map[string]float64 {
	t.Helper()
	text, err := os.ReadFile(path)
	env.Must(t, err)
	values := map[string]float64{}
	for row := range strings.Lines(string(text)) {
		if separatorIndex := strings.LastIndex(row, " "); !strings.HasPrefix(row, "#") {
			values[row[:separatorIndex]], err = strconv.ParseFloat(strings.TrimSpace(row[separatorIndex:]), 64)
			env.Must(t, err)
		}
	}
	return values
}

func assertMetrics(t *testing.T, path string, expected map[string]float64) {
	t.Helper()
	actual := readMetrics(t, path)
	for series, value := range expected {
		if actualValue, ok := actual[series]; !ok || actualValue != value {
			t.Errorf("%s = %v (present: %t), expected %v", series, actualValue, ok, value)
		}
	}
}

func TestMetrics_RetainLastSuccessAfterFailure(t *testing.T) {
	f := newFixture(t)
	path := filepath.Join(t.TempDir(), "crabbox.prom")
	f.acquireNamedLease("web", 0, lease.Labels{"note": "\"} 1\nforged 1"})
	f.acquireOverdueLease(f.Fixture)
	startedAt := float64(time.Now().Unix())
	f.runCommand(0, "reap", "--yes", "--metrics-file", path)
	assertMetrics(t, path, map[string]float64{
		`crabbox_open_leases{backend="proxmox_vm",project="default",status="acquired"}`:  1,
		`crabbox_open_leases{backend="proxmox_lxc",project="default",status="acquired"}`: 0,
		`crabbox_overdue_leases{backend="proxmox_vm",project="default"}`:                 0,
		`crabbox_reap_outcomes{backend="proxmox_vm",verdict="released"}`:                 1,
		"crabbox_reap_success": 1,
	})
	if actual := readMetrics(t, path)[lastSuccessMetric]; actual < startedAt {
		t.Errorf("the last success is %v, before the round began at %v", actual, startedAt)
	}

	env.Must(t, os.WriteFile(path, []byte("# TYPE "+lastSuccessMetric+" gauge\n"+lastSuccessMetric+" 1234\n"), 0o600))
	f.denyDelete(f.acquireOverdueLease(f.Fixture))
	f.storeLease(1, lease.Acquired, func(l *lease.Lease) { l.Kind = "x\xff\"} 1\nforged 1" })
	f.runCommand(1, "reap", "--yes", "--metrics-file", path)
	assertMetrics(t, path, map[string]float64{
		`crabbox_open_leases{backend="proxmox_vm",project="default",status="releasing"}`: 1,
		`crabbox_overdue_leases{backend="proxmox_vm",project="default"}`:                 1,
		`crabbox_reap_outcomes{backend="proxmox_vm",verdict="failed"}`:                   1,
		"crabbox_reap_success": 0, lastSuccessMetric: 1234,
	})
	for series := range readMetrics(t, path) {
		if !strings.HasPrefix(series, "crabbox_") {
			t.Errorf("text from the ledger created the series %q", series)
		}
	}

	f.runCommand(1, "reap", "--yes", "--metrics-file", path, "--ledger", filepath.Dir(path))
	assertMetrics(t, path, map[string]float64{"crabbox_reap_success": 0, lastSuccessMetric: 1234})
	if series := strings.Join(slices.Collect(maps.Keys(readMetrics(t, path))), " "); strings.Contains(series, "_leases") {
		t.Errorf("a ledger that could not be read has the series %s", series)
	}
}

func TestMetricsFile_InvalidPathDoesNotPreventReap(t *testing.T) {
	f := newFixture(t)
	unrelatedPath := filepath.Join(t.TempDir(), "notes.txt")
	env.Must(t, os.WriteFile(unrelatedPath, []byte("unrelated content\n"), 0o600))
	id := f.acquireOverdueLease(f.Fixture)
	for _, path := range []string{unrelatedPath, f.LedgerPath, t.TempDir(), filepath.Join(t.TempDir(), "no", "directory")} {
		assertText(t, f.runCommand(1, "reap", "--yes", "--metrics-file", path).err, "output_failed")
		f.AssertMachines(id, 0)
	}
	text, err := os.ReadFile(unrelatedPath)
	env.Must(t, err)
	assertText(t, string(text), "unrelated content")
	f.runCommand(0, "show", string(id))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestReapEvery_ContinuesAfterOutageUntilSignal(t *testing.T) {
	f := newFixture(t)
	f.runCommand(2, "reap", "--every", "1s")
	f.runCommand(3, "reap", "--every", "1s", "--yes", "--ledger", "relative.db")

	otherLedger := backendtest.NewFixture(t, f.pve)
	otherLedger.AdvanceClock(-24 * time.Hour)
	id := f.acquireOverdueLease(otherLedger)
	env.Must(t, otherLedger.Ledger.Close())
	env.Must(t, os.WriteFile(f.LedgerPath, []byte("not a database"), 0o600))
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	var rounds []string
	out := writerFunc(func(p []byte) (int, error) {
		if rounds = append(rounds, string(p)); len(rounds) > 1 {
			interrupt()
			return len(p), nil
		}
		return len(p), os.Rename(otherLedger.LedgerPath, f.LedgerPath)
	})
	if exitCode := Run(ctx, f.newBuild(), strings.Fields("reap --yes --json --every 1s"), Streams{Out: out, Err: io.Discard}); exitCode != 0 || len(rounds) != 2 {
		t.Fatalf("exited with %d after the rounds %q", exitCode, rounds)
	}
	result{t: t, out: rounds[0]}.assertError("ledger_unavailable", "")
	result{t: t, out: rounds[1]}.assertResults(resultsByLease{id: {"released"}})
	f.AssertMachines(id, 0)
}

func TestMetricsFile_PreservesForeignFile(t *testing.T) {
	f := newFixture(t)
	f.runCommand(0, "migrate")
	path := filepath.Join(t.TempDir(), "other.prom")
	for _, content := range []string{"backup_age_seconds 7\n", "# only a comment\n", "\x00\x00", lastSuccessMetric + " 1\nbackup_age_seconds 7\n"} {
		env.Must(t, os.WriteFile(path, []byte(content), 0o600))
		var stderr strings.Builder
		exitCode := Run(t.Context(), f.newBuild(), []string{"reap", "--yes", "--metrics-file", path}, Streams{Out: io.Discard, Err: &stderr})
		if actual, err := os.ReadFile(path); exitCode != 1 || err != nil || string(actual) != content {
			t.Errorf("%q: exit code %d, error %v, and the file has %.60q", content, exitCode, err, actual)
		}
		assertText(t, stderr.String(), "output_failed")
	}
}
