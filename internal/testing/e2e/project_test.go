//go:build unix

package e2e

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func formatProject(name string, lines string) string {
	return fmt.Sprintf("resource \"crabbox_project\" \"p\" {\n  name = %q\n  %s\n}\n", name, lines)
}

func TestProject_PolicyLifecycle(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		team := newLeaseFixture(t, cli, proxmoxtest.NewLXC(t))
		platform := team.newSibling()
		platform.Configure(formatProject(" Web", "max_leases = 1\n default_ttl = \"60m\"\n max_ttl = \"1d\""))
		platform.Apply().AssertOK()
		team.Env["CRABBOX_PROJECT"] = "web"

		team.applyNamedLease(team.formatPlainSpec(), `ttl = "2d"`).AssertFails("invalid_configuration", "max_ttl").AssertOmits("Creating...")
		team.applyNamedLease(team.formatPlainSpec()).AssertOK()
		team.assertRenewed(time.Hour)
		team.RunCommand("extend", team.name, "--ttl", "2d").AssertFails("max_ttl")

		secondStack := team.newSibling()
		secondStack.Configure(FormatFixedLease("a", team.fixedID, team.formatPlainSpec(), `timeouts = { create = "1s" }`))
		secondStack.Apply().AssertFails("Error: quota_exceeded")
		secondStack.Configure(formatProject("web", ""))
		secondStack.Apply().AssertFails("Error: owner_mismatch")
		secondStack.RunCLI("import", "crabbox_project.p", "web").AssertOK()

		secondStack.Configure(formatProject("web", "max_leases = 1\n default_ttl = \"1h\"\n max_ttl = \"24h\""), `data "crabbox_project" "d" {}
			output "usage" { value = "${data.crabbox_project.d.lease_count} of ${data.crabbox_project.d.max_leases}" }`)
		secondStack.Apply().AssertOK("0 changed", `usage = "1 of 1"`)
		secondStack.Destroy().AssertOK()
		team.assertMachineRunning(1)
		secondStack.Configure(FormatFixedLease("a", team.fixedID, team.formatPlainSpec()))
		secondStack.Apply().AssertOK()
	})
}

func TestProject_ReplacementRetainsSlot(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newLeaseFixture(t, cli, proxmoxtest.NewLXC(t))
		f.applyNamedLease(f.formatPlainSpec()).AssertOK()
		platform := f.newSibling()
		platform.Configure(formatProject("default", "max_leases = 0"))
		platform.Apply().AssertOK()

		// No slot is ever free, so these creates can use only the slot reserved for the replacement.
		const timeouts = `timeouts = { create = "30s" }`
		f.applyNamedLease(f.formatChangedSpec(), timeouts).AssertOK("1 added, 0 changed, 1 destroyed")
		f.Configure(`resource "terraform_data" "name" { input = "unknown-in-the-plan" }`,
			fmt.Sprintf("resource \"crabbox_lease\" \"a\" {\n name = terraform_data.name.output\n %s\n %s\n}", f.formatChangedSpec(), timeouts))
		f.Apply().AssertOK("2 added, 0 changed, 1 destroyed")
		f.assertMachineRunning(3)
	})
}

func TestProject_IsolatesIdenticalNames(t *testing.T) {
	runOnKinds(t, env.SelectVariants[lease.Kind]("daytona", "proxmox_lxc", "docker", "agent_sandbox"), 0, func(web leaseFixture) {
		api := web.newSibling()
		web.Env["CRABBOX_PROJECT"], api.Env["CRABBOX_PROJECT"] = "web", "api"
		web.applyNamedLease(web.formatPlainSpec()).AssertOK()
		api.NewLedger()
		api.applyNamedLease(api.formatPlainSpec()).AssertOK()
		web.assertMachines(2)

		webID := web.getLeaseID()
		web.NewLedger()
		web.Must(web.DeleteState())
		web.RunCLI("import", namedAddressA, web.name).AssertOK()
		if imported := web.getLeaseID(); imported != webID {
			web.Fatalf("the import found %s, expected %s", imported, webID)
		}
		api.Env["CRABBOX_LEDGER"] = web.Env["CRABBOX_LEDGER"]
		api.Apply().AssertOK("0 added").AssertOmits(nameInUseError)
		api.RunCommand("release", api.name, "--yes").AssertOK()
		web.assertMachineRunning(2)
	})
}

// Not parallel: the CLIs would starve the tests that have timeouts.
func TestProject_ConcurrentJobsDoNotExceedLimit(t *testing.T) {
	jobCount, maxLeases := 6, 2
	if env.IsFullMatrix() {
		jobCount, maxLeases = 40, 10
	}
	for database, newLedger := range map[string]func(*testing.T) string{
		"SQLite":     func(t *testing.T) string { return filepath.Join(t.TempDir(), "ledger.db") },
		"PostgreSQL": func(t *testing.T) string { return Postgres.Get(t).NewDatabase(t) },
	} {
		t.Run(database, func(t *testing.T) {
			platform := newLeaseFixture(t, env.SelectCLIs()[0], proxmoxtest.NewLXC(t))
			platform.Env["CRABBOX_LEDGER"] = newLedger(t)
			platform.Configure(formatProject("default", fmt.Sprint("max_leases = ", maxLeases)))
			platform.Apply().AssertOK()

			var jobs, atLimit sync.WaitGroup
			atLimit.Add(1) // no job ends before every slot is in use
			reachLimit := sync.OnceFunc(atLimit.Done)
			getPeak := watchMachineCount(platform, func(count int) {
				if count >= maxLeases {
					reachLimit()
				}
			})
			for index := range jobCount {
				job := platform.newSibling()
				job.Configure(FormatNamedLease("a", fmt.Sprint("job-", index), job.formatPlainSpec()))
				jobs.Go(func() {
					for _, command := range []string{"apply", "destroy"} {
						if result, err := job.Workspace.Run(job.CLI, command, "-auto-approve"); err != nil || result.ExitCode != 0 {
							t.Errorf("%s of job %d: %v\n%s", command, index, err, result.Output)
							reachLimit()
						}
						atLimit.Wait()
					}
				})
			}
			jobs.Wait()
			if createCount := len(platform.sys.Proxy().FilterRequests(platform.sys.IsCreate)); getPeak() != maxLeases || createCount < jobCount {
				t.Errorf("%d creates, and at most %d concurrent machines; expected %d and %d", createCount, getPeak(), jobCount, maxLeases)
			}
			platform.assertMachines(0)
		})
	}
}

// watchMachineCount counts the guests that the provider has created, after every request to the simulator.
func watchMachineCount(f leaseFixture, reportCount func(count int)) (getPeak func() int) {
	var mutex sync.Mutex
	peak := 0
	f.sys.Proxy().AddRule(faultproxy.Rule{Times: math.MaxInt32, After: func(faultproxy.Request) {
		count := len(slices.DeleteFunc(f.pve.Guests(), func(guest proxmoxsim.Guest) bool { return guest.Foreign }))
		mutex.Lock()
		defer mutex.Unlock()
		peak = max(peak, count)
		reportCount(count)
	}})
	return func() int {
		mutex.Lock()
		defer mutex.Unlock()
		return peak
	}
}
