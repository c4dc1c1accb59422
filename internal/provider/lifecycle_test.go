package provider

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reaper"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const (
	namedType = "crabbox_lease"
	fixedType = "crabbox_fixed_lease"

	duplicateError = "ERROR lease_id_conflict (duplicate_id)"
	ownerError     = "ERROR lease_id_conflict (owner_mismatch)"
)

// sandboxConfigs are the minimal configuration of each resource type, and a configuration that forces a replacement.
var sandboxConfigs = map[string][2]values{
	namedType: {{"name": leaseName, "daytona": values{}}, {"name": leaseName, "daytona": values{"user": "root"}}},
	fixedType: {{"lease_id": idA, "daytona": values{}}, {"lease_id": idB, "daytona": values{"user": "root"}}},
}

func forEachResource(t *testing.T, test func(i *instance, config, replacement values)) {
	for typeName, configs := range sandboxConfigs {
		t.Run(typeName, func(t *testing.T) { test(newFixture(t).newInstance(typeName), configs[0], configs[1]) })
	}
}

// newContainer returns a named lease on a backend with no native expiry.
func newContainer(t *testing.T) (i *instance, config values, pve *proxmoxtest.System, editMachine func(func(*lease.Machine))) {
	f := newFixture(t)
	pve = proxmoxtest.NewLXC(t)
	edit := f.addSystem(pve)
	config = values{"name": leaseName, "proxmox_lxc": f.decodeSpec(pve.Specs().Plain)}
	return f.newInstance(namedType), config, pve, func(change func(*lease.Machine)) { edit.Store(&change) }
}

// backUpLedger returns a function that replaces the ledger with a copy of its current content.
func (f *fixture) backUpLedger() (restore func()) {
	directory := f.t.TempDir()
	env.Check(f.t, os.CopyFS(directory, os.DirFS(filepath.Dir(f.variables[ledger.EnvVar]))))
	return func() { f.variables[ledger.EnvVar] = filepath.Join(directory, "ledger.db") }
}

func TestMerge_UpdatesLabelsInRestoredLedger(t *testing.T) {
	i, config := newFixture(t).newInstance(namedType), sandboxConfigs[namedType][0]
	buildLabeledConfig := func(value string) values { return mergeValues(config, values{"labels": values{"env": value}}) }
	i.planAndApply(buildLabeledConfig("dev"), "create")
	i.planAndApply(buildLabeledConfig("staging"), "update")
	restore, stale := i.backUpLedger(), *i
	i.planAndApply(buildLabeledConfig("prod"), "update")

	restore()
	i.planAndApply(buildLabeledConfig("prod"), "none")
	for range 2 { // the second refresh would detect a revision that the first had copied from the ledger
		stale.runPlan(buildLabeledConfig("staging"))
		if actual := i.getCurrentLease().Labels["env"]; actual != "prod" {
			t.Fatalf("the ledger has env=%s, expected prod", actual)
		}
	}
}

func TestMerge_RestoresCompleteLeaseInNewLedger(t *testing.T) {
	for _, nativeExpiry := range []bool{true, false} {
		t.Run(fmt.Sprint("native expiry ", nativeExpiry), func(t *testing.T) {
			i, config, _, _ := newContainer(t)
			if nativeExpiry {
				config = sandboxConfigs[namedType][0]
			}
			i.variables["CRABBOX_OWNER"] = "alice"
			config = mergeValues(config, values{"ttl": "2h"})
			i.planAndApply(config, "create")
			config["ttl"] = "3h"
			i.planAndApply(config, "update")
			expected := i.getCurrentLease()

			// Another principal's ledger would not receive later renewals, so its reaper must not cover the lease.
			for _, principal := range []string{"alice", "bob"} {
				i.useNewLedger()
				i.variables["CRABBOX_OWNER"] = principal
				i.planAndApply(config, "none")
				if actual := i.getCurrentLease(); actual.Owner.Principal != "alice" || reaper.CoversLease(actual.Lease) != (principal == "alice") ||
					actual.NativeExpiry != nativeExpiry || !actual.DeletionTime().Equal(expected.DeletionTime()) || actual.TTL != 3*time.Hour {
					t.Errorf("the new ledger of %s has %+v, expected %+v", principal, actual.Lease, expected.Lease)
				}
			}
		})
	}
}

func TestPlan_BackfillsOwnerAndGracePeriodFromOlderState(t *testing.T) {
	i, config, _, _ := newContainer(t)
	i.variables["CRABBOX_OWNER"] = "alice"
	i.planAndApply(config, "create")
	i.editRecord(func(l *lease.Lease) { l.Owner, l.GracePeriod, l.DeadlineRevision = lease.Owner{}, 0, 0 })
	state := tfvalue.NewObject(i.state)
	state.SetNull("owner")
	i.state, i.private = state.Value(), nil

	if action := i.planWithoutRefresh(i.connectClient(nil), config).action; action != "none" {
		t.Errorf("action without a refresh = %s, expected none", action)
	}
	i.planAndApply(config, "none")
	i.assertAttribute("owner", `"alice"`)
	if actual := i.getCurrentLease(); actual.GracePeriod != 24*time.Hour || actual.DeadlineRevision != 0 {
		t.Errorf("lease = %+v, expected GracePeriod 24h and DeadlineRevision 0", actual.Lease)
	}
}

func TestUpdate_ChangesGracePeriodAndRenewsExpiredLease(t *testing.T) {
	i, config, pve, _ := newContainer(t)
	config["ttl"] = "1h"
	i.planAndApply(config, "create")
	id := i.getLeaseID()
	config["grace_period"] = "7d"
	i.planAndApply(config, "update")
	i.planAndApply(mergeValues(config, values{"grace_period": "168h"}), "none")
	if actual := i.getCurrentLease().GracePeriod; actual != 7*24*time.Hour {
		t.Errorf("GracePeriod = %s, expected 168h", actual)
	}

	for _, overdue := range []time.Duration{time.Minute, 8 * 24 * time.Hour} {
		i.editRecord(func(l *lease.Lease) {
			l.Deadline, l.RenewedAt, l.DeadlineRevision = time.Now().Add(-overdue), time.Now(), l.DeadlineRevision+1
		})
		pve.PowerOff(t, id)
		i.planAndApply(config, "update")
		i.assertAttribute("status", `"acquired"`)
		i.assertAttribute("ready", "true")
		if actual := i.getCurrentLease(); actual.ID != id || time.Until(actual.Deadline) < 30*time.Minute || !pve.GetCondition(t, id).Running {
			t.Errorf("%s overdue: the ledger has %+v, expected %s renewed and running", overdue, actual.Lease, id)
		}
		i.planAndApply(config, "none")
	}
}

func TestRefresh_RetainsLastOutputsWhileMachineExists(t *testing.T) {
	i, config, pve, editMachine := newContainer(t)
	i.planAndApply(config, "create")
	address := fmt.Sprintf("%q", i.getText("ip_address"))

	editMachine(func(m *lease.Machine) { m.ReadinessUnknown, m.Ready, m.IPAddress = true, false, "" })
	i.planAndApply(config, "none")
	i.assertAttribute("ready", "true")
	i.assertAttribute("ip_address", address)

	editMachine(func(*lease.Machine) {})
	pve.PowerOff(t, i.getLeaseID())
	i.runPlan(config)
	i.assertAttribute("ready", "false")
	i.assertAttribute("ip_address", address)

	editMachine(func(m *lease.Machine) { m.IPAddress = "192.0.2.99" })
	i.planAndApply(config, "update")
	i.assertAttribute("ip_address", `"192.0.2.99"`)
}

func TestPlan_ReportsFaultAndReplacesFailedMachine(t *testing.T) {
	forEachResource(t, func(i *instance, config, _ values) {
		edit := i.addSystem(i.System)
		i.planAndApply(config, "create")
		failedID, needsReplacement := i.getLeaseID(), false
		edit.Store(new(func(m *lease.Machine) {
			if m.Labels.Marker().ID == failedID {
				m.Ready, m.Fault, m.NeedsReplacement = false, &lease.Warning{Code: "test_fault", Message: "It failed."}, needsReplacement
			}
		}))
		i.planAndApply(config, "none")
		i.assertDiagnostics("WARNING test_fault")

		if needsReplacement = true; i.typeName == fixedType {
			i.planAndApply(config, "none")
			return
		}
		i.planAndApply(config, "replace")
		i.assertDiagnostics("WARNING test_fault", "WARNING machine_failed")
		env.Check(i.t, i.checkCounts(2, 1)(nil))
	})
}

func TestWaitFor_StopsAtFault(t *testing.T) {
	i, config, _, editMachine := newContainer(t)
	editMachine(func(m *lease.Machine) {
		m.IPAddress, m.Fault = "", &lease.Warning{Code: "test_fault", Message: "the injected fault"}
	})
	config = mergeValues(config, values{"wait_for": values{"port": 80}, "wait_for_ready": false, "timeouts": values{"create": "20s"}})
	i.applyPlan(i.runPlan(config), config)
	if text := i.formatDiagnostics(); !strings.Contains(text, "the injected fault") {
		t.Errorf("the error does not contain the fault:%s", text)
	}
	i.assertDiagnostics("ERROR lease_not_ready")
}

func TestPlan_AllowsRepeatedCallsOfMinimalRefresh(t *testing.T) {
	forEachResource(t, func(i *instance, config, replacement values) {
		i.planAndApply(config, "create")
		for _, testCase := range []struct {
			tainted bool
			config  values
		}{{false, replacement}, {true, config}, {true, replacement}, {false, mergeValues(config, values{"wait_for_ready": false})}} {
			c := i.connectClient(nil)
			i.tainted = testCase.tainted
			i.loadState(c)
			firstAction := i.planWithoutRefresh(c, testCase.config).action
			i.refreshState(c)
			if secondAction := i.planWithoutRefresh(c, testCase.config).action; secondAction != firstAction || hasError(i.diagnostics) || strings.Contains(i.formatDiagnostics(), "lease_shared") {
				i.t.Fatalf("%+v: planned %s and then %s:%s", testCase, firstAction, secondAction, i.formatDiagnostics())
			}
		}
	})
}

func TestPlan_RefusesDuplicateNameOrID(t *testing.T) {
	forEachResource(t, func(i *instance, config, _ values) {
		c := i.connectClient(nil)
		i.planWithoutRefresh(c, config)
		i.planWithoutRefresh(c, config)
		i.assertDiagnostics(duplicateError)

		// The refresh of another object occurs between the two creates.
		other, otherConfig := i.newInstance(fixedType), values{"lease_id": idB, "daytona": values{}}
		other.planAndApply(otherConfig, "create")
		c = i.connectClient(nil)
		other.loadState(c)
		i.planWithoutRefresh(c, config)
		other.refreshState(c)
		i.planWithoutRefresh(c, config)
		other.planWithoutRefresh(c, otherConfig)
		i.diagnostics = append(i.diagnostics, other.diagnostics...)
		i.assertDiagnostics(duplicateError)

		i.planAndApply(config, "create")
		added, c := i.newInstance(i.typeName), i.connectClient(nil)
		added.planWithoutRefresh(c, config)
		i.loadState(c)
		i.refreshState(c)
		i.planWithoutRefresh(c, config)
		i.assertDiagnostics(duplicateError)
	})
}

func TestOwner_RefusesPlanAndSavedPlanOfAnotherOwner(t *testing.T) {
	forEachResource(t, func(i *instance, config, _ values) {
		other := i.newInstance(i.typeName)
		i.variables["CRABBOX_OWNER"] = "bob"
		saved := other.runPlan(config)
		i.variables["CRABBOX_OWNER"] = "alice"
		i.planAndApply(config, "create")
		i.assertAttribute("owner", `"alice"`)
		lookupLease := func() engine.Result {
			result, err := i.openApp().Engine.Lookup(i.t.Context(), i.getLeaseID())
			env.Check(i.t, err)
			return result
		}
		before := lookupLease()

		i.variables["CRABBOX_OWNER"] = "bob"
		other.runPlan(config)
		other.assertDiagnostics(ownerError)
		other.applyPlan(saved, config)
		other.assertDiagnostics(ownerError)
		if after := lookupLease(); after.Revision != before.Revision || !other.state.IsNull() {
			i.t.Errorf("the lease changed from %+v to %+v", before.Lease, after.Lease)
		}

		response, err := i.connectClient(nil).server.ImportResourceState(i.t.Context(),
			&tfprotov6.ImportResourceStateRequest{TypeName: i.typeName, ID: string(before.ID)})
		if err != nil || lookupLease().Owner.Principal != "bob" {
			i.t.Errorf("after an import the owner is %s: %v, %v", lookupLease().Owner, err, response.Diagnostics)
		}
	})
}

func TestOwner_SameStackAdoptsWithoutWarning(t *testing.T) {
	forEachResource(t, func(i *instance, config, _ values) {
		i.planAndApply(config, "create")
		secondInstance := i.newInstance(i.typeName)
		secondInstance.planAndApply(config, "create")
		secondInstance.assertDiagnostics()
		env.Check(i.t, i.checkCounts(1, 1)(nil))
	})
}

func TestReplace_ChecksBeforeDeleting(t *testing.T) {
	forEachResource(t, func(i *instance, config, replacement values) {
		i.planAndApply(config, "create")
		replacement = mergeValues(replacement, values{"daytona": mergeValues(i.decodeSpec(i.Specs().Missing), values{"env": values{"TOKEN": "sentinel-secret"}})})
		i.runPlan(replacement)
		i.assertDiagnostics("ERROR lease_rejected")

		i.tainted = true
		change := i.runPlan(replacement)
		var private map[string][]byte
		if env.Check(i.t, json.Unmarshal(change.private, &private)); strings.Contains(string(private["plan"]), "sentinel-secret") {
			i.t.Errorf("private state contains a secret: %s", private["plan"])
		}
		i.diagnostics = nil
		i.applyPlan(change, replacement)
		i.assertDiagnostics("ERROR lease_rejected")
		env.Check(i.t, i.checkCounts(1, 1)(nil))

		i.planAndApply(nil, "delete") // the failed Delete has stored the create's description
		env.Check(i.t, i.checkCounts(1, 0)(nil))
	})
}

func TestReplace_ChecksNewNameBeforeDeleting(t *testing.T) {
	i, config := newFixture(t).newInstance(namedType), sandboxConfigs[namedType][0]
	i.planAndApply(config, "create")
	renamed := mergeValues(config, values{"name": "in-use"})
	saved := i.runPlan(renamed)
	i.acquireLeaseWithoutState(lease.Intent{Name: "in-use"}, `{"user": "root"}`)
	i.applyPlan(saved, renamed)
	i.assertDiagnostics("ERROR lease_id_conflict (name_in_use)")
	if action := i.runPlan(renamed).action; action != "error" {
		t.Errorf("action = %s, expected error", action)
	}
	env.Check(t, i.checkCounts(2, 2)(nil))
}

func TestPlan_ChecksIfExistsReplace(t *testing.T) {
	i, config := newFixture(t).newInstance(namedType), sandboxConfigs[namedType][0]
	i.planAndApply(config, "create")
	secondInstance := i.newInstance(namedType)
	secondInstance.runPlan(mergeValues(config, values{"if_exists": "replace", "daytona": i.decodeSpec(i.Specs().Missing)}))
	secondInstance.assertDiagnostics("ERROR lease_rejected", "WARNING lease_replaced")
}

func TestDataSources_ReportRejectedStatus(t *testing.T) {
	i, config := newFixture(t).newInstance(fixedType), sandboxConfigs[fixedType][0]
	i.RefuseNextCreate(t)
	i.applyPlan(i.runPlan(config), config)
	c := i.connectClient(nil)
	for typeName, query := range map[string]values{fixedType: {"lease_id": idA}, leasesTypeName: {"status": "rejected"}} {
		schema := c.schemas.DataSourceSchemas[typeName]
		response, err := c.server.ReadDataSource(t.Context(), &tfprotov6.ReadDataSourceRequest{TypeName: typeName, Config: c.encodeValues(schema, query)})
		env.Check(t, err)
		state := c.decodeLease(schema, response.State)
		if actual := state.Text("status") + string(state.JSON("leases")); !strings.Contains(actual, "rejected") || strings.Contains(actual, "pending") {
			t.Errorf("%s returned %s, expected the status rejected", typeName, actual)
		}
	}
}

func TestLeasesDataSource_RefusesNullLabel(t *testing.T) {
	c := newFixtureWithLeases(t).connectClient(nil)
	response, err := c.server.ReadDataSource(t.Context(), &tfprotov6.ReadDataSourceRequest{
		TypeName: leasesTypeName, Config: c.encodeValues(c.schemas.DataSourceSchemas[leasesTypeName], values{"labels": values{"run": nil}}),
	})
	if err != nil || len(response.Diagnostics) != 1 || response.Diagnostics[0].Summary != "invalid_configuration" {
		t.Errorf("diagnostics = %v, error = %v; expected invalid_configuration", response.Diagnostics, err)
	}
}
