//go:build bench && linux

package bench

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// acquireLeases creates leaseCount leases in one run.
func acquireLeases(t *testing.T, fixture *backendtest.Fixture, leaseCount int, ttl time.Duration) {
	t.Helper()
	_, eng := fixture.NewEngine()
	var group errgroup.Group
	group.SetLimit(parallelism)
	for range leaseCount {
		request := fixture.NewRequest(backendtest.NewID(), nil)
		request.TTL = ttl
		group.Go(func() error { _, err := eng.Acquire(t.Context(), request); return err })
	}
	env.Must(t, group.Wait())
}

func newOperatorShell(t *testing.T, ledgerPath string, variables map[string]string) *workspace.Workspace {
	t.Helper()
	shell := &workspace.Workspace{Dir: t.TempDir(), Home: t.TempDir(), Env: map[string]string{ledger.EnvVar: ledgerPath}}
	maps.Copy(shell.Env, variables)
	return shell
}

// TestReap_TimePerLease compares the time for each lease. By default it times only a tenth of the leases
// serially, since all of them would take ten minutes.
func TestReap_TimePerLease(t *testing.T) {
	expiredCount := getSize(t, "BENCH_OVERDUE", 500)
	serialCount := getSize(t, "BENCH_OVERDUE_SERIAL", max(1, expiredCount/10))
	requireDisk(t)
	binary := e2e.Provider.Get(t).Binary()
	measurePerLease := func(leaseCount int, flags ...string) series {
		sys := proxmoxtest.NewVM(t)
		fixture := newDirectFixture(t, sys)
		fixture.AdvanceClock(-24 * time.Hour)
		acquireLeases(t, fixture, leaseCount, time.Hour)
		assertVMs(t, sys.Sim, leaseCount)
		sys.Proxy().AddRule(faultproxy.Rule{
			Match: faultproxy.MatchRoute(http.MethodDelete, ".*"), Times: faultproxy.Always,
			Before: func(faultproxy.Request) { time.Sleep(time.Second) },
		})
		var (
			result workspace.Result
			err    error
		)
		shell := newOperatorShell(t, fixture.LedgerPath, sys.Env())
		elapsed := measureMilliseconds(func() { result, err = shell.Run(binary, append([]string{"reap", "--yes", "--strict"}, flags...)...) })
		if err != nil || result.ExitCode != 0 {
			t.Fatalf("reap: %v\n%s", err, result.Output)
		}
		assertVMs(t, sys.Sim, 0)
		return series{elapsed / float64(leaseCount)}
	}
	results.addRow(row{
		workload: fmt.Sprintf("`reap` of %d expired VMs whose delete takes a second: time per lease", expiredCount), unit: inMilliseconds,
		measured: measurePerLease(expiredCount), baselineName: fmt.Sprintf("%d, serially", serialCount), baseline: measurePerLease(serialCount, "--parallelism=1"),
		target: newRatioTarget(0.25),
	})
}

// TestReapEvery_ResourceUsage monitors a service that searches every backend in each round, and releases a lease in most rounds.
func TestReapEvery_ResourceUsage(t *testing.T) {
	roundCount := getSize(t, "BENCH_REAP_ROUNDS", 200)
	variables, vms := map[string]string{}, proxmoxtest.NewVM(t)
	leases := newDirectFixture(t, vms)
	acquireLeases(t, leases, 20, 0)
	maps.Copy(variables, leases.Env)
	for _, kind := range []lease.Kind{"agent_sandbox", "daytona", "docker"} {
		sys := e2e.Systems[kind](t)
		fixture := backendtest.NewFixture(t, sys)
		fixture.Ledger = leases.Ledger
		id := fixture.MustAcquire().ID
		defer func() { _, err := fixture.Release(id); env.Must(t, err) }()
		maps.Copy(variables, sys.Env())
	}

	shell, metricsPath := newOperatorShell(t, leases.LedgerPath, variables), filepath.Join(t.TempDir(), "crabbox.prom")
	binary := e2e.Provider.Get(t).Binary()
	running, cancel := context.WithCancel(t.Context())
	var result workspace.Result
	var err error
	go func() {
		defer cancel()
		result, err = shell.Run(binary, "reap", "--yes", "--strict", "--every", "1s", "--metrics-file", metricsPath)
	}()
	defer shell.Kill()

	var memory, fileCounts series
	for previousText := ""; len(memory) < roundCount && running.Err() == nil; time.Sleep(20 * time.Millisecond) {
		text := readProcFile(metricsPath)
		if text == previousText {
			continue
		}
		if previousText = text; !strings.Contains(text, "\ncrabbox_reap_success 1\n") {
			t.Fatalf("round %d failed:\n%s", len(memory), text)
		}
		megabytes, openFileCount := readResourceUsage(t, shell.PID())
		memory, fileCounts = append(memory, megabytes), append(fileCounts, openFileCount)
		releasingLease := leases.GetLease(leases.MustAcquire().ID)
		releasingLease.Phase, releasingLease.Reason = lease.Releasing, lease.Destroyed
		env.Must(t, leases.Ledger.Commit(t.Context(), engine.Change{Lease: releasingLease, Annotation: engine.Annotation{Note: "release pending for reap"}}))
	}
	shell.Signal(syscall.SIGTERM)
	<-running.Done()
	remaining, listErr := leases.Ledger.List(t.Context(), engine.OpenLeases)
	if err != nil || listErr != nil || result.ExitCode != 0 || len(memory) < roundCount || len(remaining) > 30 {
		t.Fatalf("after %d rounds, %d leases are open (%v), and reap ended with %d (%v):\n%s",
			len(memory), len(remaining), listErr, result.ExitCode, err, result.Output)
	}
	// The first tenth is the warm-up.
	windowSize := max(1, roundCount/10)
	addComparisonRow := func(description string, u unit, values series) {
		results.addRow(row{
			workload: fmt.Sprintf("`reap --every`, the last tenth of %d rounds: %s", roundCount, description), unit: u, measured: values[roundCount-windowSize:],
			baselineName: "the second tenth", baseline: values[min(windowSize, roundCount-windowSize):][:windowSize], target: newRatioTarget(1.1),
		})
	}
	addComparisonRow("resident memory", inMegabytes, memory)
	addComparisonRow("open files", asNumber, fileCounts)
}

func readResourceUsage(t *testing.T, pid int) (megabytes, openFileCount float64) {
	t.Helper()
	var kib float64
	_, err := fmt.Sscanf(readProcField(fmt.Sprintf("/proc/%d/status", pid), "VmRSS"), "%f kB", &kib)
	env.Must(t, err)
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	env.Must(t, err)
	return kib * 1024 / 1e6, float64(len(files))
}
