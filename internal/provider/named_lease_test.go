package provider

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
	"github.com/hashicorp/terraform-plugin-testing/statecheck"
	"github.com/hashicorp/terraform-plugin-testing/terraform"
	"github.com/hashicorp/terraform-plugin-testing/tfjsonpath"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/namedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

const rootUserSpec = `daytona = { user = "root" }`

func TestAccNamedLease_ReplacesAndRecreates(t *testing.T) {
	env.RequireFullMatrix(t) // package e2e runs this scenario on Docker
	forEachCLI(t, func(f *fixture) {
		const lookup = `data "crabbox_lease" "a" { name = crabbox_lease.a.name }`
		changed := formatNamedLease(leaseName, `daytona = { auto_stop = "60m", user = "root" }`, `ttl = "2h"`)
		f.runSteps(4,
			resource.TestStep{
				Config:            formatNamedLease(leaseName, `daytona = { auto_stop = "1h" }`, `ttl = "2h"`, `labels = { a = "1" }`) + lookup,
				ConfigStateChecks: []statecheck.StateCheck{expectString("data.crabbox_lease.a", "ttl", "2h")},
				Check: resource.ComposeTestCheckFunc(f.checkCounts(1, 1),
					resource.TestCheckResourceAttrPair(namedAddress, "lease_id", namedAddress, "id"),
					resource.TestCheckResourceAttrPair("data.crabbox_lease.a", "machine_name", namedAddress, "machine_name"),
					resource.TestCheckResourceAttr("data.crabbox_lease.a", "labels.a", "1")),
			},
			resource.TestStep{ResourceName: namedAddress, ImportState: true, ImportStateVerify: true},
			resource.TestStep{ResourceName: namedAddress, ImportState: true, ImportStateVerify: true, ImportStateId: leaseName + "\n"},
			resource.TestStep{ // equivalent values
				Config:   formatNamedLease(leaseName+" ", `daytona = { auto_stop = "60m" }`, `ttl = "120m"`, `labels = { a = "1" }`),
				PlanOnly: true,
			},
			resource.TestStep{
				Config:           changed,
				ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionDestroyBeforeCreate, expectReplacePaths("[[daytona user]]")),
				Check:            f.checkCounts(2, 1),
			},
			resource.TestStep{
				PreConfig:        func() { f.DeleteMachine(f.t, f.getCurrentLease().ID) },
				Config:           changed,
				ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionCreate),
				Check:            f.checkCounts(3, 1),
			},
			resource.TestStep{
				PreConfig: func() { // a later deadline on the sandbox would be treated as a lost renewal
					f.Sim.SetTTL(f.GetSandbox(f.t, f.getCurrentLease().ID).ID, 0)
					f.editRecord(func(record *lease.Lease) {
						record.Deadline, record.RenewedAt, record.DeadlineRevision = record.SubmittedAt, time.Now(), record.DeadlineRevision+1
					})
				},
				Config:           changed,
				ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionDestroyBeforeCreate, expectReplacePaths("[[status]]")),
				Check:            f.checkCounts(4, 1),
			},
		)
	})
}

func TestAccNamedLease_UpdatesInPlace(t *testing.T) {
	env.RequireFullMatrix(t) // package e2e runs this scenario on Docker
	forEachCLI(t, func(f *fixture) {
		formatConfig := func(lines ...string) string { return formatNamedLease(leaseName, append(lines, defaultSpec)...) }
		getSandbox := func() daytonasim.Sandbox { return f.GetSandbox(f.t, f.getCurrentLease().ID) }
		checkFiveHourDeadline := checkCondition("ledger and sandbox expire in five hours", func() bool {
			return time.Until(f.getCurrentLease().Deadline).Round(time.Hour) == 5*time.Hour &&
				time.Until(getSandbox().AutoDestroyAt).Round(time.Hour) == 5*time.Hour
		})
		renewed := formatConfig(`ttl = "5h"`, `labels = { a = "2" }`)
		f.runSteps(1,
			resource.TestStep{Config: formatConfig(`ttl = "1h"`, `labels = { a = "1" }`)},
			resource.TestStep{
				PreConfig: func() {
					f.Sim.InjectFault(daytonasim.Fault{Method: "POST", Path: "/sandbox/*/ttl/*", Response: daytonasim.NewErrorResponse(http.StatusForbidden, "Access denied")})
				},
				Config: renewed, ExpectError: buildErrorPattern("backend_error"),
			},
			resource.TestStep{ // the second apply renews the lease
				Config:           renewed,
				ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionUpdate, plancheck.ExpectUnknownValue(namedAddress, tfjsonpath.New("expires_at"))),
				Check: resource.ComposeTestCheckFunc(checkFiveHourDeadline, resource.TestCheckResourceAttrSet(namedAddress, "renewed_at"),
					checkCondition("only the ledger has the new label", func() bool { return f.getCurrentLease().Labels["a"] == "2" && getSandbox().Labels["a"] == "1" })),
			},
			resource.TestStep{
				PreConfig: func() { f.Sim.StopSandbox(getSandbox().ID); f.Sim.SetTTL(getSandbox().ID, time.Hour) },
				Config:    formatConfig(`ttl = "5h"`, `renew_on = "b"`, `keep_running = false`),
				Check:     resource.ComposeTestCheckFunc(checkFiveHourDeadline, resource.TestCheckResourceAttr(namedAddress, "sandbox_state", "stopped")),
			},
			resource.TestStep{
				Config:           formatConfig(`ttl = "5h"`, `renew_on = "b"`),
				ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionUpdate),
				Check: resource.ComposeTestCheckFunc(resource.TestCheckResourceAttr(namedAddress, "ready", "true"),
					checkCondition("the sandbox is running", func() bool { return getSandbox().State == daytonasim.Started })),
			},
			resource.TestStep{ // a renewal that was killed after its commit
				PreConfig: func() {
					f.editRecord(func(record *lease.Lease) { record.RenewalPending = true })
					f.Sim.SetTTL(getSandbox().ID, time.Hour)
				},
				Config: formatConfig(`ttl = "5h"`, `renew_on = "b"`),
				Check:  checkFiveHourDeadline,
			},
		)
	})
}

func TestAccNamedLease_AppliesIfExists(t *testing.T) {
	env.RequireFullMatrix(t) // package e2e runs this scenario on Docker
	forEachCLI(t, func(f *fixture) {
		warnings := f.logWarnings()
		firstLease := f.acquireLeaseWithoutState(lease.Intent{Name: leaseName}, `{}`)
		f.runSteps(2,
			resource.TestStep{
				Config:      formatNamedLease(leaseName, rootUserSpec),
				ExpectError: buildErrorPattern("lease_id_conflict (name_in_use)", "daytona.user", "import ADDRESS "+string(firstLease.ID)),
			},
			resource.TestStep{Config: formatNamedLease(leaseName, defaultSpec, `if_exists = "fail"`), ExpectError: buildErrorPattern("lease_id_conflict (name_in_use)")},
			resource.TestStep{
				Config:            formatNamedLease(leaseName, defaultSpec),
				ConfigStateChecks: []statecheck.StateCheck{expectString(namedAddress, "lease_id", string(firstLease.ID))},
				Check:             warnings.expectWarnings("plan lease_id_conflict (name_in_use)"),
			},
			resource.TestStep{ // another stack has adopted the lease again
				PreConfig: func() { f.acquireLeaseWithoutState(lease.Intent{Name: leaseName}, `{}`) },
				Config:    formatNamedLease(leaseName, rootUserSpec, `if_exists = "replace"`),
				Check: resource.ComposeTestCheckFunc(f.checkCounts(2, 1),
					warnings.expectWarnings("read lease_superseded", "plan lease_replaced", "apply lease_kept")),
			},
		)
	})
}

func TestAccNamedLease_RecoversFromLostLedger(t *testing.T) {
	env.RequireFullMatrix(t) // package e2e runs this scenario on Docker
	forEachCLI(t, func(f *fixture) {
		config := formatNamedLease(leaseName, defaultSpec, `ttl = "2h"`, `labels = { a = "1" }`)
		warnings := f.logWarnings()
		var before, other engine.Result
		f.runSteps(2,
			resource.TestStep{Config: config},
			resource.TestStep{
				PreConfig: func() { before = f.getCurrentLease(); f.useNewLedger() },
				Config:    config, ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionNoop),
				Check: checkCondition("the new ledger has the lease", func() bool {
					result := f.getCurrentLease()
					return result.ID == before.ID && result.TTL == before.TTL && result.Labels["a"] == "1" && result.Deadline.Equal(before.Deadline) &&
						result.Intent.Fingerprint() == before.Fingerprint
				}),
			},
			resource.TestStep{ // a third ledger assigns the name to another lease while the marker is removed
				PreConfig: func() {
					f.useNewLedger()
					original := f.GetSandbox(f.t, before.ID)
					f.Sim.SetLabels(original.ID, nil)
					other = f.acquireLeaseWithoutState(lease.Intent{Name: leaseName}, `{}`)
					f.Sim.SetLabels(original.ID, original.Labels)
				},
				Config: "# no resources",
				Check: resource.ComposeTestCheckFunc(f.checkCounts(2, 1), warnings.expectWarnings("read lease_id_conflict (name_in_use)"),
					func(*terraform.State) error {
						f.DeleteMachine(f.t, other.ID) // fails if the destroy deleted this machine instead
						return nil
					}),
			},
		)
	})
}

func TestAccPlan_SendsEqualRequestsForBothResources(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		config := formatNamedLease(leaseName, defaultSpec, `ttl = "2h"`) + formatFixedLease("a", idA, defaultSpec, `ttl = "2h"`)
		var (
			requestCount int
			before       engine.Result
		)
		f.runSteps(2,
			resource.TestStep{Config: config},
			resource.TestStep{PreConfig: func() { requestCount, before = len(f.Sim.Requests()), f.getCurrentLease() }, Config: config, PlanOnly: true},
			resource.TestStep{
				PreConfig: func() {
					namedCount, requests := 0, f.Sim.Requests()[requestCount:]
					for _, request := range requests {
						if strings.Contains(request.Path, f.GetSandbox(f.t, before.ID).ID) {
							namedCount++
						}
					}
					if namedCount == 0 || 2*namedCount != len(requests) || f.getCurrentLease().Revision != before.Revision {
						f.t.Errorf("%d of %d requests were the named lease's, and its revision changed from %d to %d",
							namedCount, len(requests), before.Revision, f.getCurrentLease().Revision)
					}
				},
				Config: config, Destroy: true,
			},
		)
	})
}

func TestAccNamedLease_ImportsByNameAndChecksResourceType(t *testing.T) {
	env.RequireFullMatrix(t) // package e2e runs this scenario on Docker
	forEachCLI(t, func(f *fixture) {
		const withEnv = `daytona = { env = { A = "1" } }`
		warnings := f.logWarnings()
		named := f.acquireLeaseWithoutState(lease.Intent{Name: leaseName}, `{"env": {"A": "1"}}`)
		f.acquireLeaseWithoutState(lease.Intent{ID: idA}, `{}`)
		expectPlanError := func(config, summary string, fragments ...string) resource.TestStep {
			return resource.TestStep{Config: config, PlanOnly: true, ExpectError: buildErrorPattern(summary, fragments...)}
		}
		fixed := formatFixedLease("a", idA, defaultSpec) + formatImport(fixedAddress, idA)
		f.runSteps(2,
			expectPlanError(formatNamedLease(leaseName, defaultSpec)+formatImport(namedAddress, idA), "invalid_configuration", "crabbox_fixed_lease"),
			expectPlanError(formatFixedLease("a", idA, defaultSpec)+formatImport(fixedAddress, string(named.ID)), "invalid_configuration", "crabbox_lease"),
			expectPlanError(`data "crabbox_lease" "a" { name = "other" }`, "lease_not_found: other"),
			resource.TestStep{ // imports from the marker; a setting that is omitted replaces nothing
				PreConfig: f.useNewLedger,
				Config:    formatNamedLease(leaseName, defaultSpec) + formatImport(namedAddress, leaseName) + fixed,
				Check:     resource.ComposeTestCheckFunc(f.checkCounts(2, 2), warnings.expectWarnings("plan setting_missing: "+string(named.ID))),
			},
			resource.TestStep{
				Config:           formatNamedLease(leaseName, withEnv) + fixed,
				ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionUpdate),
				Check:            f.checkCounts(2, 2),
			},
		)
	})
}

func TestAccNamedLease_ResumesPendingLease(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		f.acquireLeaseWithoutState(lease.Intent{Name: leaseName}, `{}`)
		f.editRecord(func(record *lease.Lease) { record.Phase, record.AcquiredAt = lease.Bound, time.Time{} })
		f.runSteps(1, resource.TestStep{
			Config:           formatNamedLease(leaseName, defaultSpec, `ttl = "1h"`) + formatImport(namedAddress, leaseName),
			ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionUpdate),
			Check: resource.ComposeTestCheckFunc(
				resource.TestCheckResourceAttr(namedAddress, "ready", "true"), resource.TestCheckResourceAttrSet(namedAddress, "expires_at")),
		})
	})
}

func TestImport_AcceptsResourceIdentity(t *testing.T) {
	f := newFixture(t)
	id := string(f.acquireLeaseWithoutState(lease.Intent{Name: leaseName}, `{}`).ID)
	c := f.connectClient(values{})
	typ := tftypes.Object{AttributeTypes: map[string]tftypes.Type{"name": tftypes.String, "lease_id": tftypes.String}}
	for _, testCase := range []struct {
		identity     values
		expectImport bool
	}{
		{values{"name": leaseName}, true}, {values{"lease_id": id}, true}, {values{"name": leaseName, "lease_id": id}, true},
		{values{"name": "other", "lease_id": id}, false}, {values{"name": id}, false}, {values{}, false},
	} {
		identity, err := tfprotov6.NewDynamicValue(typ, buildValue(typ, testCase.identity))
		env.Check(t, err)
		response, err := c.server.ImportResourceState(t.Context(), &tfprotov6.ImportResourceStateRequest{
			TypeName: namedlease.TypeName, Identity: &tfprotov6.ResourceIdentityData{IdentityData: &identity},
		})
		env.Check(t, err)
		imported := len(response.Diagnostics) == 0 &&
			c.decodeLease(c.schemas.ResourceSchemas[namedlease.TypeName], response.ImportedResources[0].State).Text("lease_id") == id
		if imported != testCase.expectImport {
			t.Errorf("identity %v: imported = %t, diagnostics = %v", testCase.identity, imported, response.Diagnostics)
		}
	}
}

func TestAccNamedLease_ValidatesConfiguration(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		expectInvalidConfig := func(config, fragment string) resource.TestStep {
			return resource.TestStep{Config: config, PlanOnly: true, ExpectError: buildErrorPattern("invalid_configuration", fragment)}
		}
		f.runSteps(0,
			expectInvalidConfig(formatNamedLease(idA, defaultSpec), "name:"),
			expectInvalidConfig(formatNamedLease(leaseName, defaultSpec, `if_exists = "skip"`), `"replace"`),
			expectInvalidConfig(formatNamedLease(leaseName, `daytona = { domain_allow_list = ["my_host.example.com"] }`), "daytona.domain_allow_list"),
		)
	})
}
