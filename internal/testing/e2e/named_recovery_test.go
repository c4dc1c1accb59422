//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

const (
	ifExistsReplace = `if_exists = "replace"`
	noGracePeriod   = `grace_period = "0s"`
)

func TestNamedLease_AppliesIfExistsPolicyWithoutState(t *testing.T) {
	runOnDocker(t, func(firstStack leaseFixture) {
		firstStack.ShareOwner()
		firstStack.applyNamedLease(firstStack.formatPlainSpec(), `ttl = "1h"`, `labels = { commit = "a" }`).AssertOK()
		secondStack := firstStack.newSibling()
		secondStack.assertNoWrites(func() {
			secondStack.applyNamedLease(secondStack.formatChangedSpec()).AssertFails("Warning: "+nameInUseError, "Error: "+nameInUseError, "docker.command")
			secondStack.applyNamedLease(secondStack.formatPlainSpec(), ifExistsFail).AssertFails("Error: "+nameInUseError, "terraform import")
		})
		secondStack.AssertState()

		secondStack.sys.PowerOff(secondStack, firstStack.getLeaseID())
		secondStack.applyNamedLease(secondStack.formatPlainSpec(), `ttl = "3h"`, `labels = { commit = "b" }`).AssertOK()
		secondStack.assertMachineRunning(1)
		secondStack.assertRenewed(3 * time.Hour)
		if labels := secondStack.showLease(secondStack.name).Lease.Labels; labels["commit"] != "b" {
			secondStack.Errorf("the adopted lease has the labels %v", labels)
		}
		firstStack.Destroy().AssertOK("Warning: lease_superseded", "Warning: lease_kept")
		secondStack.assertMachineRunning(1)

		secondStack.Must(secondStack.DeleteState())
		secondStack.applyNamedLease(secondStack.formatPlainSpec(), ifExistsReplace).AssertOK()
		secondStack.assertMachineRunning(1)
		secondStack.Must(secondStack.DeleteState())
		secondStack.applyNamedLease(secondStack.formatChangedSpec(), ifExistsReplace).AssertOK("Warning: lease_replaced")
		secondStack.assertMachineRunning(2)

		// A lease that is being released, or is past its grace period, blocks no create.
		releasingID := secondStack.getLeaseID()
		if !runAndKillCommand(secondStack.Fixture, secondStack.sys, faultproxy.Rule{Match: secondStack.sys.IsWrite, Fault: faultproxy.DropRequest}, "destroy") {
			secondStack.Fatal("destroy sent no write request")
		}
		secondStack.Must(secondStack.DeleteState())
		secondStack.applyNamedLease(secondStack.formatPlainSpec(), ifExistsFail, noGracePeriod).AssertOK()
		secondStack.assertMachineRunning(3)
		secondStack.assertReleased(releasingID, lease.Destroyed)

		expiredID := secondStack.getLeaseID()
		secondStack.expireLease()
		secondStack.Must(secondStack.DeleteState())
		secondStack.applyNamedLease(secondStack.formatChangedSpec(), ifExistsFail).AssertOK()
		secondStack.assertMachineRunning(4)
		secondStack.assertReleased(expiredID, lease.Expired)
	})
}

func TestNamedLease_RetriesLostCreate(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		f.Env["CRABBOX_SETTLE_TIME"] = shortSettleTime
		f.sys.Proxy().AddRule(faultproxy.Rule{Match: f.sys.IsCreate, Fault: faultproxy.DropRequest})
		f.applyNamedLease(f.formatPlainSpec()).AssertOK()
		f.assertMachineRunning(2)
		f.assertReleased(lease.ID(leaseIDPattern.Find(f.sys.Proxy().FilterRequests(f.sys.IsCreate)[0].Body)), lease.NeverObserved)
	})
}

func TestNamedLease_RecoversFromLostLedgerAndState(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "1h"`).AssertOK()
		restoreOlderState := f.saveState()
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "5h"`).AssertOK()

		f.NewLedger()
		f.assertNoWrites(func() { f.AssertCleanPlan() })
		f.assertRenewed(5 * time.Hour)
		restoreOlderState()
		f.RunCLI("plan").AssertOK("1 to change")
		f.assertDeadline(5 * time.Hour) // the merge retained the later renewal

		f.Must(f.DeleteState())
		f.NewLedger()
		printed := f.Apply().AssertFails("unrecorded_machine").FindPrintedCommand("terraform import")
		f.RunShell(strings.Replace(printed, "terraform import ADDRESS", filepath.Base(f.CLI)+" import "+namedAddressA, 1)).AssertOK()
		f.Apply().AssertOK(updateInPlaceSummary)
		f.assertMachineRunning(1)
		f.assertRenewed(5 * time.Hour)
	})
}

func TestNamedLease_DestroysDisplacedLease(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		// A second machine for the name can be created only through another ledger that has no record of the first.
		f.applyNamedLease(f.formatPlainSpec()).AssertOK()
		other := f.newSibling()
		other.NewLedger()
		emptyListRule := f.sys.Proxy().AddRule(faultproxy.Rule{
			Match: faultproxy.MatchRoute("GET", "/containers/json"), Times: faultproxy.Always,
			Response: &faultproxy.Response{Status: 200, Body: "[]"},
		})
		other.applyNamedLease(f.formatPlainSpec()).AssertOK()
		emptyListRule.Remove()
		f.assertMachines(2)

		f.Env["CRABBOX_LEDGER"] = other.Env["CRABBOX_LEDGER"]
		f.AssertCleanPlan().AssertOK("Warning: "+nameInUseError, string(other.getLeaseID()))
		f.Destroy().AssertOK()
		other.assertMachineRunning(2)
	})
}

func TestNamedLease_SupportsCreateBeforeDestroy(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		f.applyNamedLease(f.formatPlainSpec(), createBeforeDestroy).AssertOK()
		f.applyNamedLease(f.formatChangedSpec(), createBeforeDestroy).AssertFails("Error: "+nameInUseError, "docker.command")
		f.assertMachineRunning(1)
		f.configureNamedLease(f.formatPlainSpec(), createBeforeDestroy)
		f.Apply("-replace=" + namedAddressA).AssertOK("Warning: lease_kept")
		f.assertMachineRunning(1)
		f.applyNamedLease(f.formatChangedSpec(), createBeforeDestroy, ifExistsReplace).AssertOK()
		f.assertMachineRunning(2)

		// With the version in the name, the old machine still exists when the new one is requested.
		writeCountBefore := len(f.sys.Proxy().FilterRequests(f.sys.IsWrite))
		f.name += "/v2"
		f.applyNamedLease(f.formatPlainSpec(), createBeforeDestroy).AssertOK()
		f.assertMachineRunning(3)
		if firstWrite := f.sys.Proxy().FilterRequests(f.sys.IsWrite)[writeCountBefore]; !f.sys.IsCreate(firstWrite) {
			f.Errorf("the replacement began with %s %s", firstWrite.Method, firstWrite.Path)
		}
	})
}

func TestNamedLease_ImportsByIDNameAndIdentity(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		lines := []string{
			fmt.Sprintf(`docker = merge(%s, { cpus = 0.5, ports = [{ container = 80, host_ip = "127.0.0.1" }] })`, f.sys.Specs().Plain),
			`ttl = "90m"`, `labels = { note = "two\nlines" }`,
		}
		f.applyNamedLease(lines...).AssertOK()
		formatImportBlock := func(argument string) string { return "import {\n to = " + namedAddressA + "\n " + argument + "\n}" }

		arguments := []string{fmt.Sprintf("id = %q", f.getLeaseID())}
		if hasResourceIdentity(f.Fixture) {
			arguments = append(arguments, fmt.Sprintf("identity = { name = %q }", f.name), fmt.Sprintf("identity = { lease_id = %q }", f.getLeaseID()))
		}
		for _, argument := range arguments {
			importer := f.newSibling()
			importer.Configure(FormatNamedLease("a", f.name, lines...), formatImportBlock(argument))
			importer.Apply().AssertOK("1 imported, 0 added", "0 destroyed")
			importer.assertMachineRunning(1)
		}

		for _, withRecord := range []bool{true, false} {
			importer := f.newSibling()
			if !withRecord {
				importer.NewLedger()
			}
			importer.Configure(formatImportBlock(fmt.Sprintf("id = %q", f.name)))
			f.assertNoWrites(func() {
				importer.RunCLI("plan", "-generate-config-out=generated.tf").AssertOK("1 to import, 0 to add, 0 to change, 0 to destroy")
				importer.Apply().AssertOK("1 imported, 0 added, 0 changed")
				importer.AssertCleanPlan()
			})
			importer.assertMachineRunning(1)
			generated, err := os.ReadFile(filepath.Join(importer.Dir, "generated.tf"))
			if f.Must(err); strings.Contains(string(generated), `"1h30m"`) != withRecord {
				f.Errorf("expected ttl only if the ledger has a record; withRecord = %t, generated configuration:\n%s", withRecord, generated)
			}
			if !withRecord {
				importer.Destroy().AssertOK()
			}
		}
		f.assertMachines(0)
	})
}
