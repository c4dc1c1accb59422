//go:build unix

package e2e

import (
	"fmt"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func runOnProxmoxVM(t *testing.T, run func(leaseFixture)) {
	forEachCLI(t, func(t *testing.T, cli string) { run(newLeaseFixture(t, cli, proxmoxtest.NewVM(t))) })
}

func TestImportCommand_RetainsDeadlineLabelsAndHolderOfState(t *testing.T) {
	runOnProxmoxVM(t, func(f leaseFixture) {
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "5h"`, `labels = { team = "web" }`).AssertOK()
		f.NewLedger()
		f.RunCommand("import", string(f.getLeaseID()), "--yes").AssertOK()
		f.Apply().AssertOK("0 added, 0 changed, 0 destroyed")
		f.assertRenewed(5 * time.Hour)
		if labels := f.showLease(f.name).Lease.Labels; labels["team"] != "web" {
			f.Errorf("the ledger has the labels %v", labels)
		}
		f.Destroy().AssertOK()
		f.assertMachines(0)
	})
}

func TestImportCommand_FailedCheckNeverDeletesMachine(t *testing.T) {
	runOnProxmoxVM(t, func(f leaseFixture) {
		f.applyNamedLease(f.formatPlainSpec(), `timeouts = { create = "1m" }`).AssertOK()
		id := f.getLeaseID()
		f.sys.PowerOff(f, id)
		f.Must(f.DeleteState())
		f.NewLedger()
		f.RunCommand("import", string(id), "--yes").AssertOK()

		denyRule := f.sys.Proxy().AddRule(faultproxy.Rule{
			Match: faultproxy.MatchRoute("GET", "/agent/.+"), Times: faultproxy.Always,
			Response: &faultproxy.Response{Status: 403, Body: `{"data": null}`},
		})
		for range 2 {
			f.Apply().AssertFails()
			f.AssertState()
		}
		if denyRule.Remove(); denyRule.HitCount() == 0 {
			f.Fatal("the guest agent was not queried")
		}
		f.Apply().AssertOK()
		f.assertMachineRunning(1)
	})
}

func TestReplace_FailedAdoptionRetainsHolder(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		const lifecycleBlock = `lifecycle { create_before_destroy = true }`
		spec := fmt.Sprintf(`docker = merge(%s, { ports = [{ container = 80 }] })`, f.sys.Specs().Plain)
		f.applyNamedLease(spec, lifecycleBlock).AssertOK()
		f.configureNamedLease(spec, lifecycleBlock, `wait_for = { port = 80 }`, `timeouts = { create = "4s" }`)
		f.Apply("-replace=crabbox_lease.a").AssertFails("lease_not_ready")
		f.applyNamedLease(spec, lifecycleBlock).AssertOK()
		f.assertMachineRunning(1)
		f.Destroy().AssertOK()
		f.assertMachines(0)
	})
}

func TestDestroy_ReportsLaterLeaseOfName(t *testing.T) {
	runOnProxmoxVM(t, func(f leaseFixture) {
		f.applyNamedLease(f.formatPlainSpec()).AssertOK()
		restoreState := f.saveState()
		if replaced := f.applyNamedLease(f.formatChangedSpec()).AssertOK(); replaced.Contains("name_still_leased") {
			f.Errorf("the replacement printed a warning:\n%s", replaced.Output)
		}
		currentID := string(f.getLeaseID())
		for _, refresh := range []string{"-refresh=true", "-refresh=false"} {
			restoreState()
			f.Destroy(refresh).AssertOK("Warning: name_still_leased", currentID)
		}
		restoreState()
		f.Apply().AssertOK()
		f.assertMachineRunning(2)
	})
}

func TestPorts_RetainLastValueWhileContainerIsStopped(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		spec := fmt.Sprintf(`docker = merge(%s, { ports = [{ container = 80 }] })`, f.sys.Specs().Plain)
		writeConfiguration := func(keepRunning bool) {
			f.Configure(FormatNamedLease("a", f.name, spec, fmt.Sprint("keep_running = ", keepRunning)),
				`resource "terraform_data" "client" { input = crabbox_lease.a.ports["80/tcp"] }`)
		}
		writeConfiguration(false)
		f.Apply().AssertOK()
		f.sys.PowerOff(f, f.getLeaseID())
		f.AssertCleanPlan()

		writeConfiguration(true)
		f.Apply().AssertOK()
		f.assertMachineRunning(1)
		writeConfiguration(false)
		f.sys.PowerOff(f, f.getLeaseID())
		f.Destroy().AssertOK("2 destroyed")
	})
}

func TestOneShotCommand_RunsOnceWithRecommendedSettings(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		// The health check prevents the container from becoming ready while its command runs.
		spec := fmt.Sprintf(`docker = { image = %q, command = ["true"], healthcheck = { test = ["CMD", "false"] } }`, dockerenv.Image)
		f.applyNamedLease(spec).AssertFails("lease_not_ready", "wait_for_ready = false", "keep_running = false", "untaint")
		id := f.getLeaseID()
		f.RunCLI("untaint", "crabbox_lease.a").AssertOK()
		f.assertNoWrites(func() {
			f.applyNamedLease(spec, "wait_for_ready = false", "keep_running = false").AssertOK()
			f.Apply().AssertOK("0 added, 0 changed, 0 destroyed")
		})
		if actual := f.getStateLease(); actual.LeaseID != string(id) || actual.Status != string(lease.StatusAcquired) {
			f.Errorf("state has %+v, expected %s acquired", actual, id)
		}
	})
}
