//go:build unix

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	updateInPlaceSummary = "0 added, 1 changed, 0 destroyed"
	createOnlySummary    = "1 added, 0 changed, 0 destroyed"
)

func TestNamedLease_ReplacesAndRecreates(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		formatDockerSpec := func(image, workingDir, seconds string) string {
			return fmt.Sprintf(`docker = { image = %q, working_dir = %q, command = ["sleep", %q] }`, image, workingDir, seconds)
		}
		f.applyNamedLease(formatDockerSpec(dockerenv.Image, "/bin", "9000"), `ttl = "1h"`).AssertOK()
		f.assertMachineRunning(1)
		firstID := f.getLeaseID()

		f.configureNamedLease(formatDockerSpec("docker.io/library/"+dockerenv.Image, "/bin/", "9000"), `ttl = "60m"`)
		f.AssertCleanPlan()
		changedSpec := formatDockerSpec(dockerenv.Image, "/bin/", "9001")
		f.assertReplacedBy(f.applyNamedLease(changedSpec), "command")
		f.assertMachineRunning(2)
		f.assertReleased(firstID, lease.Destroyed)

		f.name += "-renamed"
		f.assertReplacedBy(f.applyNamedLease(changedSpec), "name")
		f.assertMachineRunning(3)
		f.assertReplacedBy(f.Apply("-replace=" + namedAddressA))
		f.assertMachineRunning(4)
		f.RunCLI("taint", namedAddressA).AssertOK()
		f.assertReplacedBy(f.Apply())
		f.assertMachineRunning(5)

		f.Destroy().AssertOK()
		f.assertMachines(0)
		f.Apply().AssertOK(createOnlySummary)
		f.assertMachineRunning(6)

		vanishedID := f.getLeaseID()
		f.sys.DeleteMachine(f, vanishedID)
		f.Apply().AssertOK(createOnlySummary)
		f.assertMachineRunning(7)
		f.assertReleased(vanishedID, lease.Vanished)

		f.RunCommand("release", f.name, "--yes").AssertOK()
		f.Apply().AssertOK(createOnlySummary)
		f.assertMachineRunning(8)

		f.applyNamedLease(changedSpec, noGracePeriod).AssertOK(updateInPlaceSummary)
		expiredID := f.getLeaseID()
		f.expireLease()
		f.RunCommand("reap", "--yes").AssertOK()
		f.assertMachines(0)
		f.assertReleased(expiredID, lease.Expired)
		f.Apply().AssertOK(createOnlySummary)
		f.assertMachineRunning(9)
	})
}

func TestNamedLease_UpdatesInPlace(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		engine := dockertest.New(t)
		f := newLeaseFixture(t, cli, engine)
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "1h"`, `labels = { commit = "first-commit" }`).AssertOK()
		deadline := f.assertDeadline(time.Hour)

		engine.PowerOff(t, f.getLeaseID())
		relabelled := []string{f.formatPlainSpec(), `labels = { commit = "second-commit" }`}
		f.assertNoWrites(func() {
			f.applyNamedLease(append(relabelled, `ttl = "1h"`, "keep_running = false")...).AssertOK(updateInPlaceSummary)
			f.AssertCleanPlan()
		})
		recorded, machineLabels := f.showLease(f.name).Lease, fmt.Sprint(engine.InspectContainer(t, f.getLeaseID().MachineName()).Config.Labels)
		if recorded.Labels["commit"] != "second-commit" || !strings.Contains(machineLabels, "first-commit") || !recorded.ExpiresAt.Equal(deadline) {
			t.Errorf("the ledger has %+v and the machine %s, expected a new label in the ledger and no other change", recorded, machineLabels)
		}
		f.applyNamedLease(append(relabelled, `ttl = "1h"`)...).AssertOK(updateInPlaceSummary)
		f.assertMachineRunning(1)
		engine.PowerOff(t, f.getLeaseID())
		f.Apply().AssertOK(updateInPlaceSummary)
		f.assertMachineRunning(1)

		f.applyNamedLease(f.formatPlainSpec(), `ttl = "3h"`).AssertOK(updateInPlaceSummary)
		f.assertRenewed(3 * time.Hour)
		f.RunCommand("extend", f.name, "--ttl", "8h").AssertOK()
		f.AssertCleanPlan()
		f.assertDeadline(8 * time.Hour)
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "3h"`, `renew_on = "b"`).AssertOK(updateInPlaceSummary)
		f.assertRenewed(3 * time.Hour)
		f.applyNamedLease(f.formatPlainSpec()).AssertOK(updateInPlaceSummary)
		f.assertRenewed(0)
		f.assertMachineRunning(1)
	})
}

func TestNamedLease_LifecycleOnEveryBackend(t *testing.T) {
	runOnKinds(t, allKinds, 0, func(f leaseFixture) {
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "1h"`).AssertOK()
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "5h"`).AssertOK(updateInPlaceSummary)
		f.assertMachineRunning(1)
		f.assertRenewed(5 * time.Hour)

		f.expireLease()
		if f.sys.Traits().StopsAtDeadline {
			f.RunCommand("reap", "--yes").AssertOK()
			if f.sys.GetCondition(f, f.getLeaseID()).Running {
				f.Fatal("reap did not stop the expired lease's machine")
			}
			f.Apply().AssertOK(updateInPlaceSummary)
			f.assertMachineRunning(1)
		} else {
			f.assertReplacedBy(f.Apply(), "status")
			f.assertMachineRunning(2)
		}
		f.assertRenewed(5 * time.Hour)
		f.Destroy().AssertOK()
		f.assertMachines(0)
	})
}

// The provider package's tests cover Daytona.
func TestPlan_SameRequestCountForBothResources(t *testing.T) {
	runOnKinds(t, env.SelectVariants[lease.Kind]("proxmox_vm", "agent_sandbox", "docker"), 1, func(f leaseFixture) {
		fixedStack, id := f.NewSibling(), backendtest.NewID()
		fixedStack.Configure(FormatFixedLease("a", id, `ttl = "1h"`, f.formatPlainSpec()))
		fixedStack.Apply().AssertOK()
		f.applyNamedLease(f.formatPlainSpec(), `ttl = "1h"`).AssertOK()

		listPlanRequests := func(stack *Fixture) (requests []string) {
			requestCountBefore := len(f.sys.Proxy().Requests())
			f.assertNoWrites(func() { stack.AssertCleanPlan() })
			for _, r := range f.sys.Proxy().Requests()[requestCountBefore:] {
				requests = append(requests, r.Path)
			}
			return requests
		}
		history := f.showLease(f.name).History
		if namedRequests, expected := listPlanRequests(f.Fixture), listPlanRequests(fixedStack); len(namedRequests) != len(expected) || len(namedRequests) == 0 {
			f.Errorf("the plan requested %q, and a fixed lease's plan %q", namedRequests, expected)
		}
		if historyAfter := f.showLease(f.name).History; !slices.Equal(historyAfter, history) {
			f.Errorf("the plan wrote to the ledger: %v", historyAfter[len(history):])
		}
	})
}

func TestNamedLease_RejectsInvalidNamesAndUnknownKeys(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		var blocks, lines []string
		for label, name := range map[string]string{
			"id": idA, "upper_case_id": strings.ToUpper(idA), "empty": "", "blank": " ", "two_lines": "a\nb", "escape": "a\u200e\tb",
			"long": strings.Repeat("é", lease.MaxNameLength+1),
		} {
			blocks = append(blocks, FormatNamedLease(label, name, f.formatPlainSpec()))
			lines = append(lines, "with crabbox_lease."+label+",")
		}
		f.Configure(blocks...)
		f.RunCLI("plan").AssertFails(append(lines, "Error: invalid_configuration")...)

		f.configureNamedLease(fmt.Sprintf(`docker = { image = %q, ports = [{ container = 80, ip = "127.0.0.1" }] }`, dockerenv.Image))
		f.RunCLI("plan").AssertFails(`Error: unknown_key: "ip" in docker.ports, at main.tf:3`, `"host_ip"?`)
		if sent := f.sys.Proxy().Requests(); len(sent) > 0 {
			f.Errorf("the engine was sent %v", sent)
		}
	})
}

func TestNamedLease_StartRetainsLeasesThatUseStaticAddress(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		cluster := proxmoxtest.NewVM(t)
		f := newLeaseFixture(t, cli, cluster)
		formatVM := func(attribute string) string {
			return fmt.Sprintf("proxmox_vm = { template_id = %d, %s }", proxmoxsim.VMTemplate, attribute)
		}
		f.Configure(
			FormatNamedLease("a", f.name, formatVM(`ip_address = "192.0.2.10/24"`)),
			FormatNamedLease("client", "client", formatVM(`description = crabbox_lease.a.ip_address`)),
		)
		f.Apply().AssertOK("2 added")
		serverID := lease.ID(f.ReadState()["a"].LeaseID)
		cluster.PowerOff(t, serverID)
		f.Apply().AssertOK(updateInPlaceSummary)
		if createdCount := cluster.Sim.Counts().GuestsCreated; createdCount != 2 || !cluster.GetGuest(t, serverID).Running {
			t.Errorf("%d guests were created, expected 2, and the stopped one to be started", createdCount)
		}
	})
}
