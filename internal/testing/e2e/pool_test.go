//go:build unix

package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

const fromPoolAttribute = `from_pool = "ci"`

var poolKinds = []lease.Kind{"docker", "proxmox_vm", "proxmox_lxc"}

func formatPool(size int, lines ...string) string {
	return fmt.Sprintf("resource \"crabbox_pool\" \"p\" {\n  name = \"ci\"\n  size = %d\n  %s\n}\n", size, strings.Join(lines, "\n  "))
}

// newPoolStack returns a second stack, which has applied the pool.
func (f leaseFixture) newPoolStack(size int) leaseFixture {
	f.Helper()
	platform := f.newSibling()
	platform.Configure(formatPool(size, f.formatPlainSpec()))
	platform.Apply().AssertOK()
	return platform
}

// assertClaimedMachineRunning requires the number of machines, and that the one in state is among them and is running.
func (f leaseFixture) assertClaimedMachineRunning(machineCount int) {
	f.Helper()
	if id := f.getLeaseID(); !slices.Contains(f.assertMachines(machineCount), id) || !f.sys.GetCondition(f, id).Running {
		f.Fatalf("the claimed machine %s is not running", id)
	}
}

func TestPool_Lifecycle(t *testing.T) {
	runOnKinds(t, poolKinds, 0, func(job leaseFixture) {
		job.name += "/é_" + strings.Repeat("名", 150)
		platform := job.newPoolStack(2)
		idleIDs := job.assertMachines(2)
		job.configureNamedLease(fromPoolAttribute, `ttl = "1h"`)
		requestCount, writeCount := len(job.sys.Proxy().Requests()), len(job.listWrites())
		job.Apply().AssertOK()
		requests, writes := job.sys.Proxy().Requests()[requestCount:], job.listWrites()[writeCount:]
		if len(requests) > 8 || len(writes) != 1 || !slices.Contains(idleIDs, job.getLeaseID()) {
			job.Fatalf("the claim of %s sent %d requests, with the writes %q; expected at most 8 and one write, for one of %s",
				job.getLeaseID(), len(requests), writes, idleIDs)
		}
		job.assertRenewed(time.Hour)
		job.AssertCleanPlan().AssertOmits("Warning: setting")
		platform.AssertCleanPlan()

		platform.Configure(formatPool(1, job.formatChangedSpec()), `output "ready" { value = crabbox_pool.p.ready_count }`)
		platform.Apply().AssertOK("1 changed", "ready = 1")
		job.assertClaimedMachineRunning(2)
		platform.Destroy().AssertOK()
		job.assertClaimedMachineRunning(1)

		job.Must(job.DeleteState())
		job.Apply().AssertOK()
		job.Apply("-replace=" + namedAddressA).AssertFails("pool_not_found")
		job.assertClaimedMachineRunning(1)
		job.Destroy().AssertOK()
		job.assertMachines(0)
	})
}

func TestPool_LostOrRestoredLedgerRetainsClaimedMachine(t *testing.T) {
	runOnKinds(t, env.SelectVariants(poolKinds...), 1, func(job leaseFixture) {
		platform := job.newPoolStack(1)
		backup, err := os.ReadFile(job.Env["CRABBOX_LEDGER"])
		job.Must(err)
		job.applyNamedLease(fromPoolAttribute).AssertOK()
		id := job.getLeaseID()

		restoreLedger := func(stack leaseFixture) {
			stack.NewLedger()
			job.Must(os.WriteFile(stack.Env["CRABBOX_LEDGER"], backup, 0o600))
		}
		other := job.newSibling()
		other.name += "-other"
		restoreLedger(other)
		other.applyNamedLease(fromPoolAttribute).AssertOK()
		other.assertClaimedMachineRunning(2)
		other.Destroy().AssertOK()
		restoreLedger(platform)
		platform.Destroy().AssertOK()
		job.assertClaimedMachineRunning(1)

		job.NewLedger()
		job.Must(job.DeleteState())
		job.newPoolStack(1)
		job.Apply().AssertFails("unrecorded_machine", string(id))
		job.RunCLI("import", namedAddressA, string(id)).AssertOK()
		job.Apply().AssertOK("0 destroyed")
		job.assertClaimedMachineRunning(2)
	})
}

func TestPool_ConcurrentClaimsReceiveDistinctMachines(t *testing.T) {
	size, stackCount, claimsPerStack := 10, 3, 10
	if env.IsFullMatrix() {
		stackCount, claimsPerStack = 30, 1
	}
	f := newLeaseFixture(t, env.SelectCLIs()[0], proxmoxtest.NewLXC(t))
	f.Env["CRABBOX_LEDGER"] = Postgres.Get(t).NewDatabase(t)
	f.newPoolStack(size)
	stacks := make([]leaseFixture, stackCount)
	var runs sync.WaitGroup
	for index := range stacks {
		stack := f.newSibling()
		stack.Configure(fmt.Sprintf("resource \"crabbox_lease\" \"a\" {\n count = %d\n name = \"job-%d-${count.index}\"\n %s\n}", claimsPerStack, index, fromPoolAttribute))
		stacks[index] = stack
		runs.Go(func() {
			if result, err := stack.Workspace.Run(stack.CLI, "apply", "-auto-approve"); err != nil || result.ExitCode != 0 {
				t.Errorf("stack %d: %v\n%s", index, err, result.Output)
			}
		})
	}
	runs.Wait()
	unusedIDs := f.assertMachines(30)
	for _, stack := range stacks {
		for _, claimed := range stack.ReadState() {
			unusedIDs = slices.DeleteFunc(unusedIDs, func(id lease.ID) bool { return string(id) == claimed.LeaseID })
		}
	}
	if len(unusedIDs) > 0 {
		t.Errorf("the leases %s have machines but are in no state", unusedIDs)
	}
}

func TestPool_RejectsPerMachineAttributes(t *testing.T) {
	t.Parallel()
	stack := NewFixture(t, env.SelectCLIs()[0], nil)
	var blocks []string
	expected := []string{"docker.env cannot", "docker.ports has", "proxmox_vm.password_wo cannot", "proxmox_vm.vmid cannot", "IP address 192.0.2.7", "MAC address"}
	for index, spec := range []string{
		`docker = { image = "a", env = { A = "b" } }`,
		`docker = { image = "a", ports = [{ container = 80, host = 80 }] }`,
		`proxmox_vm = { template = "a", password_wo = "a long password" }`,
		`proxmox_vm = { template = "a", vmid = 200 }`,
		`proxmox_lxc = { template = "a", ip_address = "192.0.2.7/24" }`,
		`proxmox_vm = { template = "a", mac_address = "02:00:00:00:00:01" }`,
	} {
		blocks = append(blocks, strings.Replace(formatPool(1, spec), `"p"`, fmt.Sprintf(`"p%d"`, index), 1))
	}
	stack.Configure(append(blocks, FormatNamedLease("a", "a", fromPoolAttribute, `docker = { image = "a" }`))...)
	stack.RunCLI("validate").AssertFails(append(expected, "from_pool conflicts")...)
}

func TestPool_RejectsOtherOwner(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		secondStack := newLeaseFixture(t, cli, proxmoxtest.NewLXC(t))
		firstStack := secondStack.newPoolStack(1)
		secondStack.Configure(formatPool(1, secondStack.formatPlainSpec()))
		secondStack.assertNoWrites(func() {
			secondStack.Apply().AssertFails("Error: owner_mismatch")
			secondStack.RunCLI("import", "crabbox_pool.p", "ci").AssertOK()
			secondStack.AssertCleanPlan()
			firstStack.Must(firstStack.DeleteState())
			firstStack.Apply().AssertFails("Error: owner_mismatch")
			secondStack.Configure(formatPool(1, fmt.Sprintf("%s = %s", secondStack.sys.Driver().Kind, secondStack.sys.Specs().Missing)))
			secondStack.Apply().AssertFails("Error: pool_not_filled")
		})
		secondStack.Destroy().AssertOK()
		secondStack.assertMachines(0)
	})
}

// Each kill is followed by one uninterrupted apply. The first write of a fill is its create, which the first kill drops.
// A killed update has already stored the definition, so the next apply has no change, and reap finishes the fill.
func TestCrashSweep_Pool(t *testing.T) {
	runOnKinds(t, env.SelectVariants(poolKinds[:2]...), 0, func(job leaseFixture) {
		platform, specs, changeCount := job.newSibling(), []string{job.formatPlainSpec(), job.formatChangedSpec()}, 0
		platform.Env["CRABBOX_SETTLE_TIME"] = shortSettleTime
		platform.sweepWrites(func(killRule faultproxy.Rule) bool {
			changeCount++
			platform.Configure(formatPool(1, specs[changeCount%2]), `output "ready" { value = crabbox_pool.p.ready_count }`)
			killed := platform.killAndRerunApply(killRule, true)
			platform.Must(env.WaitUntil(func(context.Context) error {
				platform.RunCommand("reap", "--yes").AssertOK()
				if result := platform.Apply(); !result.Contains("ready = 1") {
					return fmt.Errorf("the pool is not filled:\n%s", result.Output)
				}
				return nil
			}))
			platform.assertMachines(1)
			return killed
		})
		delete(platform.Env, "CRABBOX_SETTLE_TIME")
		job.configureNamedLease(fromPoolAttribute)
		job.sweepWrites(func(killRule faultproxy.Rule) bool {
			idleID := job.assertMachines(1)[0]
			killed := job.killAndRerunApply(killRule, false)
			if job.assertClaimedMachineRunning(1); job.getLeaseID() != idleID {
				job.Fatalf("the lease is %s, expected the idle %s", job.getLeaseID(), idleID)
			}
			job.Destroy().AssertOK()
			job.Must(job.DeleteState())
			job.RunCommand("reap", "--yes").AssertOK()
			return killed
		})
	})
}

func TestExample_Pool(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		docker := dockertest.New(t)
		job := newLeaseFixture(t, cli, docker)
		job.Env["DOCKER_HOST"] = docker.Engine.Host() // the fault proxy cannot forward exec
		job.Env["TF_VAR_image"], job.Env["TF_VAR_run"] = dockerenv.Image, job.name
		platform := loadExample(t, cli, "pool/platform/main.tf", job.Env)
		platform.Apply().AssertOK()
		idleIDs := leaseIDPattern.FindAllString(platform.RunCommand("list", "--pool", "ci").AssertOK().Stdout, -1)
		job.Fixture = loadExample(t, cli, "pool/job/main.tf", job.Env)
		job.Apply().AssertOK()
		job.RunCommand("exec", "ci/"+job.name, "--", "test", "-e", "/tmp/ready").AssertOK()
		if claimedID := job.ReadState()["job"].LeaseID; len(idleIDs) != 2 || !slices.Contains(idleIDs, claimedID) {
			t.Fatalf("the lease is %s, expected one of the two idle leases %v", claimedID, idleIDs)
		}
		job.Destroy().AssertOK()
		platform.Destroy().AssertOK()
		for _, id := range idleIDs {
			if machines := docker.ListMachines(t, lease.ID(id)); len(machines) > 0 {
				t.Errorf("after both destroys the engine has %v", machines)
			}
		}
	})
}

func TestPool_UpdatesPoolAndLeasesInOneApply(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newLeaseFixture(t, cli, proxmoxtest.NewLXC(t))
		applyStack := func(name, ttl, lifecycle string, args ...string) {
			t.Helper()
			pool := strings.Replace(formatPool(1, f.formatPlainSpec(), lifecycle), `"ci"`, strconv.Quote(name), 1)
			f.Configure(formatProject("default", fmt.Sprintf("max_ttl = %q\n%s", ttl, lifecycle)), pool,
				FormatNamedLease("a", f.name, "from_pool = crabbox_pool.p.name", fmt.Sprintf("ttl = %q", ttl), "depends_on = [crabbox_project.p]"))
			f.Apply(args...).AssertOK()
		}
		applyStack("first", "1h", "")
		applyStack("second", "2h", "")
		f.assertClaimedMachineRunning(1)
		applyStack("second", "2h", "lifecycle { create_before_destroy = true }", "-replace=crabbox_pool.p", "-replace=crabbox_project.p")
		f.assertClaimedMachineRunning(2)
		f.AssertCleanPlan()
	})
}
