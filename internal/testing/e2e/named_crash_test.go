//go:build unix

package e2e

import (
	"fmt"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// sweepWrites calls step with a rule for each point at which to kill a run: before the backend receives its first write,
// and after it has applied each. step reports whether the run was killed, which must occur at least once.
func (f leaseFixture) sweepWrites(step func(killRule faultproxy.Rule) (killed bool)) {
	f.Helper()
	if !step(faultproxy.Rule{Match: f.sys.IsWrite, Fault: faultproxy.DropRequest}) {
		f.Fatal("the run sent no write request")
	}
	for writeNumber := 1; step(faultproxy.Rule{Match: f.sys.IsWrite, Nth: writeNumber, Fault: faultproxy.DropResponse}); writeNumber++ {
		f.Logf("recovered from a kill after write %d", writeNumber)
	}
}

// killAndRerunApply kills an apply, and then applies once more with a new home directory.
func (f leaseFixture) killAndRerunApply(killRule faultproxy.Rule, retainState bool) (killed bool) {
	f.Helper()
	if !runAndKillCommand(f.Fixture, f.sys, killRule, "apply") {
		return false
	}
	if f.Home = f.TempDir(); !retainState {
		f.Must(f.DeleteState())
	}
	f.Apply().AssertOK()
	return true
}

// Outside the full matrix, each sweep runs on a single backend, which differs between sweeps.
//
// The first write is the create, so the first kill drops it, and the rerun must send another.
func TestCrashSweep_NamedCreate(t *testing.T) {
	runOnKinds(t, selectKinds("docker"), 0, sweepNamedCreate)
}

func sweepNamedCreate(f leaseFixture) {
	f.configureNamedLease(f.formatPlainSpec())
	createCount := 0
	f.sweepWrites(func(killRule faultproxy.Rule) bool {
		delete(f.Env, "CRABBOX_SETTLE_TIME")
		if createCount++; killRule.Fault == faultproxy.DropRequest {
			f.Env["CRABBOX_SETTLE_TIME"] = shortSettleTime
			createCount++
		}
		killed := f.killAndRerunApply(killRule, false)
		f.assertMachineRunning(createCount)
		f.RunCommand("release", f.name, "--yes").AssertOK()
		f.Must(f.DeleteState())
		return killed
	})
	f.assertMachines(0)
}

// A replacement is a destroy and then a create, so this also kills at each write of a destroy.
// Proxmox's containers are omitted to save time: its VMs use the same steps.
func TestCrashSweep_NamedReplace(t *testing.T) {
	runOnKinds(t, env.SelectVariants[lease.Kind]("daytona", "agent_sandbox", "docker", "proxmox_vm"), 1, sweepNamedReplace)
}

func sweepNamedReplace(f leaseFixture) {
	specs, createCount := []string{f.formatPlainSpec(), f.formatChangedSpec()}, 1
	f.applyNamedLease(specs[0]).AssertOK()
	f.sweepWrites(func(killRule faultproxy.Rule) bool {
		f.configureNamedLease(specs[createCount%2])
		killed := f.killAndRerunApply(killRule, true)
		createCount++
		f.assertMachineRunning(createCount)
		return killed
	})
}

// A renewal writes only to a backend with native expiry.
func TestCrashSweep_NamedRenewal(t *testing.T) {
	runOnKinds(t, env.SelectVariants[lease.Kind]("agent_sandbox", "daytona"), 0, sweepNamedRenewal)
}

func sweepNamedRenewal(f leaseFixture) {
	ttl := time.Hour
	f.applyNamedLease(f.formatPlainSpec(), `ttl = "1h"`).AssertOK()
	f.sweepWrites(func(killRule faultproxy.Rule) bool {
		ttl += time.Hour
		f.configureNamedLease(f.formatPlainSpec(), fmt.Sprintf("ttl = %q", ttl))
		killed := f.killAndRerunApply(killRule, true)
		f.assertRenewed(ttl)
		f.assertMachineRunning(1)
		return killed
	})
}
