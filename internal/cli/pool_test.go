package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// newPoolFixture has an empty pool, and a ledger clock that matches the system clock, which the commands use.
func newPoolFixture(t *testing.T, project lease.Project, size int) (*fixture, lease.Pool) {
	f := newFixture(t)
	f.AdvanceClock(24 * time.Hour)
	return f, f.SavePool(project, size)
}

func (f *fixture) assertIdleLeases(pool lease.Pool, expectedCount int) (ids []lease.ID) {
	f.t.Helper()
	for _, l := range f.ListIdleLeases(pool) {
		f.AssertMachines(l.ID, 1)
		ids = append(ids, l.ID)
	}
	if len(ids) != expectedCount {
		f.t.Fatalf("the pool has %d idle leases, expected %d", len(ids), expectedCount)
	}
	return ids
}

func TestSelectors_SkipIdleMachines(t *testing.T) {
	f, pool := newPoolFixture(t, lease.DefaultProject, 2)
	f.runCommand(0, "reap", "--yes")
	claimedID := f.MustClaim(pool, "job").ID
	idleID, unpooledID := f.assertIdleLeases(pool, 1)[0], f.MustAcquire().ID

	f.runCommand(0, "list", "--json").assertIDs("leases", claimedID, unpooledID)
	f.runCommand(0, "list", "--json", "--pool", "CI").assertIDs("leases", claimedID, idleID)
	f.runCommand(0, "list", "--json", "--all").assertIDs("leases", claimedID, idleID, unpooledID)
	f.runCommand(0, "list", "--json", "--user", "claimant").assertIDs("leases", claimedID)
	f.runCommand(0, "history", "--json", "--pool", "ci").assertIDs("events", claimedID, idleID)
	assertText(t, f.runCommand(0, "list", "--pool", "ci").out, "ci:ready", "ci:claimed")

	f.runCommand(2, "release", "--pool", "ci", "--yes")
	f.runCommand(0, "release", "--no-ttl", "--all-owners", "--yes", "--json").assertIDs("outcomes", claimedID, unpooledID)
	f.assertIdleLeases(pool, 1)
}

func TestConnect_RefusesIdleMachine(t *testing.T) {
	f, pool := newPoolFixture(t, lease.DefaultProject, 1)
	f.runCommand(0, "reap", "--yes")
	id := string(f.assertIdleLeases(pool, 1)[0])
	for line, exitCode := range map[string]int{
		"exec " + id + " true": 125, "cp " + id + ":/a " + t.TempDir(): 1, "port-forward --stdio " + id + " 22": 1, "ssh-config " + id: 1,
	} {
		args := strings.Fields(line)
		assertText(t, f.runCommand(exitCode, slices.Insert(args, 1, "--timeout=1s")...).err, "from_pool")
	}
}

func TestReap_RefillsPoolAndReplacesStoppedMachine(t *testing.T) {
	f, pool := newPoolFixture(t, "web", 2)
	f.assertNoWrites(func() {
		assertText(t, f.runCommand(0, "reap", "--dry-run").out, "would refill 2")
		f.runCommand(1, "reap") // the prompt is declined
	})
	f.runCommand(0, "reap", "--yes", "--backend", "proxmox_lxc")
	f.assertIdleLeases(pool, 0)
	f.runWithConfirmation(func() {}, 0, "reap")
	poweredOffID := f.assertIdleLeases(pool, 2)[0]

	f.pve.PowerOff(t, poweredOffID)
	claimedID := f.MustClaim(pool, "job").ID
	f.runCommand(0, "reap", "--yes")
	f.assertIdleLeases(pool, 2)
	f.AssertMachines(poweredOffID, 0)
	f.AssertMachines(claimedID, 1)
}

func TestReap_SkipsPoolInUnconfiguredScope(t *testing.T) {
	f, pool := newPoolFixture(t, lease.DefaultProject, 1)
	_, err := f.Ledger.UpdatePool(t.Context(), pool.Project, pool.Name, func(p *lease.Pool) error { p.Scope = "other"; return nil })
	env.Must(t, err)
	f.assertNoBackendWrites(func() { assertText(t, f.runCommand(0, "reap", "--yes", "--strict").out, "skipped 1") })
	f.env = map[string]string{"CRABBOX_LEDGER": f.LedgerPath}
	assertText(t, f.runCommand(0, "reap", "--yes", "--strict").out, "skipped 1")
}

func TestReap_ReportsRefillFailureInDoctorAndMetrics(t *testing.T) {
	f, _ := newPoolFixture(t, "web", 1)
	f.pve.Proxy().AddRule(faultproxy.Rule{Match: f.pve.IsCreate, Times: faultproxy.Always, Response: &faultproxy.Response{Status: http.StatusForbidden}})
	path := filepath.Join(t.TempDir(), "crabbox.prom")
	f.runCommand(1, "reap", "--yes", "--metrics-file", path)
	assertMetrics(t, path, map[string]float64{
		`crabbox_pool_size{pool="ci",project="web"}`: 1, `crabbox_pool_refill_failures{pool="ci",project="web"}`: 1,
		`crabbox_pool_machines{pool="ci",project="web",state="ready"}`: 0,
	})
	checks := decodeField[[]checkJSON](f.runCommand(0, "doctor", "--json"), "checks")
	if !slices.ContainsFunc(checks, func(c checkJSON) bool { return c.Subject == "pool" && c.Name == "web/ci" && c.Result == backend.Warn }) {
		t.Errorf("no warning for the pool in %+v", checks)
	}
}

func (f *fixture) startReapEvery(interval string) {
	var reapGroup sync.WaitGroup
	reapGroup.Go(func() {
		Run(f.t.Context(), f.newBuild(), []string{"reap", "--yes", "--every", interval}, Streams{Out: io.Discard, Err: io.Discard})
	})
	f.t.Cleanup(reapGroup.Wait)
}

func TestReapEvery_RefillsBetweenRounds(t *testing.T) {
	f, pool := newPoolFixture(t, lease.DefaultProject, 1)
	f.startReapEvery("1h")
	f.AwaitPool(pool)
	f.MustClaim(pool, "job")
	f.AwaitPool(pool)
}

func TestReapEvery_EnforcesDeadlinesDuringRefill(t *testing.T) {
	f, _ := newPoolFixture(t, lease.DefaultProject, 1)
	l := f.acquireOwnedLease("box", "")
	createStarted := make(chan struct{})
	f.pve.Proxy().AddRule(faultproxy.Rule{Match: f.pve.IsCreate, Before: func(faultproxy.Request) { close(createStarted); <-t.Context().Done() }})
	f.startReapEvery("1s")
	<-createStarted
	l.Deadline = time.Now().Add(-time.Second)
	env.Must(t, f.Ledger.Commit(t.Context(), engine.Change{Lease: l}))
	env.Must(t, env.WaitUntil(func(context.Context) error {
		if phase := f.GetLease(l.ID).Phase; phase != lease.Released {
			return fmt.Errorf("the overdue lease is %s", phase)
		}
		return nil
	}))
}
