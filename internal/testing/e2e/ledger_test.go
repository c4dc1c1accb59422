//go:build linux

package e2e

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

// applyLeasesConcurrently applies one lease in each of several fixtures concurrently. They share only a ledger that does
// not exist yet, and alternate between the CLIs.
func applyLeasesConcurrently(t *testing.T, vars map[string]string, ledgerSource string, ids []lease.ID, spec string) {
	t.Helper()
	var configs []string
	for _, id := range ids {
		configs = append(configs, FormatFixedLease("a", id, spec))
	}
	applyConfigsConcurrently(t, vars, ledgerSource, configs)
}

// applyConfigsConcurrently is applyLeasesConcurrently for any configurations that have a lease called "a".
func applyConfigsConcurrently(t *testing.T, vars map[string]string, ledgerSource string, configs []string) []*Fixture {
	t.Helper()
	fixtures := make([]*Fixture, len(configs))
	results, errs := make([]workspace.Result, len(configs)), make([]error, len(configs))
	for i, config := range configs {
		fixtures[i] = NewFixture(t, CLIs[i%len(CLIs)], vars)
		fixtures[i].Env["CRABBOX_LEDGER"] = ledgerSource
		fixtures[i].Configure(config)
	}
	var runs sync.WaitGroup
	for i, stack := range fixtures {
		runs.Go(func() { results[i], errs[i] = stack.Run(stack.CLI, "apply", "-auto-approve") })
	}
	runs.Wait()
	for i, stack := range fixtures {
		if errs[i] != nil || results[i].ExitCode != 0 || !stack.ReadState()["a"].Ready {
			t.Errorf("run %d: %v\n%s", i, errs[i], results[i].Output)
		}
	}
	return fixtures
}

func newIDs(runCount, distinctCount int) []lease.ID {
	ids := make([]lease.ID, runCount)
	for i := range ids {
		if ids[i] = ids[i%distinctCount]; ids[i] == "" {
			ids[i] = backendtest.NewID()
		}
	}
	return ids
}

// Not parallel: sixteen CLIs would starve the tests that have timeouts.
func TestConcurrency_SixteenProcessesCreateOneVMPerID(t *testing.T) {
	for database, newLedger := range map[string]func(*testing.T) string{
		"SQLite":     func(t *testing.T) string { return filepath.Join(t.TempDir(), "new", "ledger.db") },
		"PostgreSQL": func(t *testing.T) string { return Postgres.Get(t).NewDatabase(t) },
	} {
		for _, distinctCount := range []int{1, 16} {
			t.Run(fmt.Sprint(database, " with ", distinctCount, " IDs"), func(t *testing.T) {
				if database != "SQLite" || distinctCount != 1 {
					env.RequireFullMatrix(t)
				}
				sim := proxmoxsimtest.Start(t, proxmoxsim.Options{CloneTime: time.Second})
				applyLeasesConcurrently(t, sim.Env(), newLedger(t), newIDs(16, distinctCount), plainVM)
				if cloneCount, vmCount := sim.Counts().ClonesRequested, len(sim.ListCreatedGuests()); cloneCount != distinctCount || vmCount != distinctCount {
					t.Errorf("%d clones were requested and %d VMs exist, expected %d", cloneCount, vmCount, distinctCount)
				}
			})
		}
	}
}

func TestConcurrency_CreatesOneMachineOnRealBackends(t *testing.T) {
	env.RequireFullMatrix(t)
	for _, kind := range []lease.Kind{"docker", "agent_sandbox"} {
		t.Run(string(kind), func(t *testing.T) {
			sys, ids := Systems[kind](t), newIDs(6, 1)
			applyLeasesConcurrently(t, sys.Env(), filepath.Join(t.TempDir(), "ledger.db"), ids, FormatPlainSpec(sys))
			leaseFixture{T: t, sys: sys, fixedID: ids[0]}.assertOneCreate(1)
			sys.DeleteMachine(t, ids[0])
		})
	}
}

func TestConcurrency_EightProcessesCreateOneNamedLease(t *testing.T) {
	f := newLeaseFixture(t, CLIs[0], Systems["docker"](t))
	config := FormatNamedLease("a", f.name, `ttl = "1h"`, FormatPlainSpec(f.sys))
	f.ShareOwner()
	fixtures := applyConfigsConcurrently(t, f.Env, Postgres.Get(t).NewDatabase(t), slices.Repeat([]string{config}, 8))
	for _, f.Fixture = range fixtures {
		f.assertMachineRunning(1)
	}
	f.RunCommand("release", f.name, "--yes").AssertOK()
	f.assertMachines(0)
}

func TestLedger_RecoversFromPostgreSQLCrashDuringApply(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		server := pgenv.New(t, "synchronous_commit=off")
		f := newFixedLeaseFixture(t, cli, Systems["proxmox_vm"](t), shortenTimeout("create"))
		f.Env["CRABBOX_LEDGER"] = server.NewDatabase(t)
		killed := make(chan error, 1)
		f.sys.Proxy().AddRule(faultproxy.Rule{Match: f.sys.IsCreate, Before: func(faultproxy.Request) { killed <- server.Kill() }})
		if output := f.Apply().AssertFails("ledger_unavailable"); output.Contains(server.Password) {
			t.Errorf("the output contains the password:\n%s", output.Output)
		}
		f.Must(<-killed)
		f.Must(server.Restart())

		// With no state either, only the intent that was persisted before the crash prevents a conflict.
		f.Must(f.DeleteState())
		f.Configure(FormatFixedLease("a", f.fixedID, FormatPlainSpec(f.sys)))
		f.Apply().AssertOK()
		f.assertStatus("acquired", "")
		f.assertOneCreate(1)
	})
}

func TestLedger_RecoversFromLostCommitAck(t *testing.T) {
	env.RequireFullMatrix(t)
	t.Parallel()
	server := Postgres.Get(t)
	for commitNumber, hasNext := 1, true; hasNext; commitNumber++ {
		proxy := server.NewCommitProxy(t)
		f := newFixedLeaseFixture(t, CLIs[commitNumber%len(CLIs)], Systems["proxmox_vm"](t))
		f.Env["CRABBOX_LEDGER"] = proxy.URL(server.NewDatabase(t))
		proxy.DropAck(commitNumber)
		f.Apply().AssertOK()
		f.assertOneCreate(1)
		f.Destroy().AssertOK()
		f.assertOneCreate(0)
		_, droppedCount := proxy.CountCommits()
		if hasNext = droppedCount > 0; !hasNext && commitNumber < 6 {
			t.Errorf("only %d commits were sent", commitNumber-1)
		}
	}
}

func TestLedger_UnavailableSendsNoRequest(t *testing.T) {
	t.Parallel()
	for cause, injectFault := range map[string]func(f leaseFixture, path string){
		"connection refused": func(f leaseFixture, _ string) {
			port, err := env.FindFreePort()
			f.Must(err)
			f.Env["CRABBOX_LEDGER"] = "postgres://crabbox:secret@127.0.0.1:" + port + "/leases"
		},
		"empty":   func(f leaseFixture, path string) { f.Must(os.Truncate(path, 0)) },
		"corrupt": func(f leaseFixture, path string) { f.Must(os.Truncate(path, 6000)) },
		"format 99": func(f leaseFixture, path string) {
			db, err := sql.Open("sqlite", path)
			f.Must(err)
			_, err = db.Exec("UPDATE crabbox_format SET version = 99")
			f.Must(err)
			f.Must(db.Close())
		},
		"read-only": func(f leaseFixture, path string) { f.mountLedger(path, `mount -o remount,ro "$dir"`) },
		"full":      func(f leaseFixture, path string) { f.mountLedger(path, `cat /dev/zero >"$dir/filler" 2>/dev/null`) },
	} {
		t.Run(cause, func(t *testing.T) {
			if cause != "corrupt" && cause != "full" {
				env.RequireFullMatrix(t)
			}
			runOnProxmox(t, func(f leaseFixture) {
				f.applyVM()
				injectFault(f, f.Env["CRABBOX_LEDGER"])
				requestCount := len(f.pve.Requests())
				f.Destroy().AssertFails("ledger_unavailable", cause)
				f.Configure(FormatFixedLease("a", idA, plainVM), FormatFixedLease("b", idB, plainVM))
				f.Apply("-refresh=false").AssertFails("Error: ledger_unavailable", cause)
				f.AssertState("a")
				if sent := f.pve.Requests()[requestCount:]; len(sent) > 0 {
					f.Errorf("Proxmox received %v, expected no request", sent)
				}
			})
		})
	}
}

// mountLedger configures the CLI with a copy of the ledger on a small dedicated file system, after running
// the script on it.
func (f leaseFixture) mountLedger(path, script string) {
	f.Helper()
	if probe := f.Exec("unshare", "-rm", "true"); probe.ExitCode != 0 {
		env.Check(f, fmt.Errorf("%w: a mount namespace requires root or user namespaces: %s", env.ErrUnavailable, probe.Output))
	}
	dir, wrapper := f.TempDir(), filepath.Join(f.TempDir(), f.getCLIName())
	f.Must(os.WriteFile(wrapper, fmt.Appendf(nil, `#!/bin/sh
[ -n "$dir" ] || dir=%q exec unshare -rm "$0" "$@"
mount -t tmpfs -o size=1m tmpfs "$dir" && cp %q "$dir" || exit
%s
exec %q "$@"
`, dir, path, script, f.CLI), 0o700))
	f.CLI, f.Env["CRABBOX_LEDGER"] = wrapper, filepath.Join(dir, filepath.Base(path))
}
