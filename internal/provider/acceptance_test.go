package provider

import (
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/knownvalue"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
	"github.com/hashicorp/terraform-plugin-testing/statecheck"
	"github.com/hashicorp/terraform-plugin-testing/tfjsonpath"
)

func TestAccFixedLease_CreateUpdateImportReplace(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		const autoStopSpec = `daytona = { auto_stop = "1h" }`
		f.runSteps(2,
			resource.TestStep{
				Config: formatFixedLease("a", idA, autoStopSpec, `ttl = "2h"`),
				ConfigPlanChecks: expectFixedAction(plancheck.ResourceActionCreate,
					plancheck.ExpectKnownValue(fixedAddress, tfjsonpath.New("id"), knownvalue.StringExact(idA)),
					plancheck.ExpectUnknownValue(fixedAddress, tfjsonpath.New("native_id"))),
				ConfigStateChecks: []statecheck.StateCheck{
					expectString(fixedAddress, "status", "acquired"), expectString(fixedAddress, "sandbox_state", "started"),
				},
				Check: f.checkCounts(1, 1),
			},
			resource.TestStep{ResourceName: fixedAddress, ImportState: true, ImportStateVerify: true},
			resource.TestStep{
				ResourceName: fixedAddress, ImportState: true, ImportStateId: idB, ExpectError: buildErrorPattern("lease_not_found"),
			},
			resource.TestStep{ // equivalent values
				Config:           formatFixedLease("a", idA, `daytona = { auto_stop = "60m" }`, `ttl = "120m"`),
				ConfigPlanChecks: expectFixedAction(plancheck.ResourceActionNoop),
			},
			resource.TestStep{
				Config:            formatFixedLease("a", idA, autoStopSpec, `ttl = "2h"`, `timeouts = { delete = "5m" }`, `if_exists = " Fail"`),
				ConfigPlanChecks:  expectFixedAction(plancheck.ResourceActionUpdate),
				ConfigStateChecks: []statecheck.StateCheck{expectString(fixedAddress, "if_exists", " Fail")},
				Check:             f.checkCounts(1, 1),
			},
			resource.TestStep{
				Config:            formatFixedLease("a", idB, defaultSpec),
				ConfigPlanChecks:  expectFixedAction(plancheck.ResourceActionDestroyBeforeCreate),
				ConfigStateChecks: []statecheck.StateCheck{expectString(fixedAddress, "id", idB)},
				Check:             f.checkCounts(2, 1),
			},
			resource.TestStep{Config: formatFixedLease("a", idA, defaultSpec), ExpectError: buildErrorPattern("lease_id_conflict (retired): " + idA)},
		)
	})
}

func TestAccFixedLease_ReportsDrift(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		config := formatFixedLease("a", idA, defaultSpec)
		f.runSteps(1,
			resource.TestStep{Config: config},
			resource.TestStep{
				PreConfig:    func() { f.Sim.StopSandbox(f.GetSandbox(f.t, idA).ID) },
				RefreshState: true,
				Check: resource.ComposeTestCheckFunc(
					resource.TestCheckResourceAttr(fixedAddress, "ready", "false"),
					resource.TestCheckResourceAttr(fixedAddress, "sandbox_state", "stopped")),
			},
			resource.TestStep{
				PreConfig:        func() { f.DeleteMachine(f.t, idA) },
				Config:           config,
				ConfigPlanChecks: expectFixedAction(plancheck.ResourceActionNoop),
				ConfigStateChecks: []statecheck.StateCheck{
					expectString(fixedAddress, "status", "released"), expectString(fixedAddress, "release_reason", "vanished"),
				},
			},
		)
	})
}

func TestAccFixedLease_RefusesDestructivePlans(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		config := formatFixedLease("a", idA, defaultSpec)
		unknownID := `resource "terraform_data" "id" { input = "` + idB + `" }` + "\n" +
			formatFixedLease("a", "${terraform_data.id.output}", defaultSpec)
		expectPlanError := func(config, summary string, fragments ...string) resource.TestStep {
			return resource.TestStep{Config: config, PlanOnly: true, ExpectError: buildErrorPattern(summary, fragments...)}
		}
		f.runSteps(1,
			resource.TestStep{Config: config},
			expectPlanError(formatFixedLease("a", idA, `daytona = { user = "root" }`), "lease_id_conflict (intent_changed)", "daytona.user"),
			expectPlanError(formatFixedLease("renamed", idA, defaultSpec), "lease_id_conflict (retired)", "moved block"),
			expectPlanError(config+formatFixedLease("b", idA, defaultSpec), "lease_id_conflict (duplicate_id)"),
			expectPlanError(unknownID, "lease_id_conflict (intent_changed): "+idA),
			expectPlanError(formatFixedLease("a", idA, defaultSpec, `timeouts = { read = "0s" }`), "invalid_configuration", "timeouts.read"),
			resource.TestStep{
				Config:           config,
				Taint:            []string{fixedAddress},
				ConfigPlanChecks: expectFixedAction(plancheck.ResourceActionDestroyBeforeCreate),
				Check:            f.checkCounts(1, 1),
			},
		)
	})
}

func TestAccFixedLease_RetriesRejectedCreate(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		config := formatFixedLease("a", idA, defaultSpec)
		f.RefuseNextCreate(f.t)
		f.runSteps(2,
			resource.TestStep{Config: config, ExpectError: buildErrorPattern("lease_rejected: " + idA)},
			resource.TestStep{
				Config:            config,
				ConfigStateChecks: []statecheck.StateCheck{expectString(fixedAddress, "status", "acquired")},
				Check:             f.checkCounts(2, 1),
			},
		)
	})
}

func TestAccFixedLease_ValidatesConfiguration(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		expectInvalidConfig := func(config, fragment string) resource.TestStep {
			return resource.TestStep{Config: config, PlanOnly: true, ExpectError: buildErrorPattern("invalid_configuration", fragment)}
		}
		f.runSteps(0,
			expectInvalidConfig(formatFixedLease("a", strings.ToUpper(idA), defaultSpec), `"`+idA+`"`),
			expectInvalidConfig(formatFixedLease("a", idA, defaultSpec, `if_exists = "skip"`), `if_exists: "skip"`),
			expectInvalidConfig(formatFixedLease("a", idA, defaultSpec, `docker = { image = "debian" }`), "daytona and docker"),
			expectInvalidConfig(formatFixedLease("a", idA, `daytona = { auto_stop = "invalid" }`), "daytona.auto_stop"),
			expectInvalidConfig(`provider "crabbox" { ledger = "relative.db" }`+"\n"+formatFixedLease("a", idA, defaultSpec), "CRABBOX_LEDGER"),
		)
	})
}

func TestAccDataSources_ReadDerivedLeaseID(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		const (
			requiredProviders = "terraform {\n required_providers {\n crabbox = { source = \"hashicorp/crabbox\" }\n }\n}\n"
			lookups           = `
				data "crabbox_fixed_lease" "a" { lease_id = crabbox_fixed_lease.a.id }
				data "crabbox_capabilities" "all" {}`
			lookup  = "data.crabbox_fixed_lease.a"
			idOfABC = "cbx_ba7816bf8f01" // SHA-256 of "abc", from FIPS 180-2
		)
		formatConfig := func(name string) string {
			return requiredProviders + "resource \"crabbox_fixed_lease\" \"a\" {\n lease_id = provider::crabbox::lease_id(" + name +
				")\n slug = \"build\"\n " + defaultSpec + "\n}\n"
		}
		f.runSteps(1,
			resource.TestStep{Config: formatConfig(`" "`), PlanOnly: true, ExpectError: buildErrorPattern("Invalid function argument")},
			resource.TestStep{
				Config: formatConfig(`"abc\n"`) + lookups,
				ConfigStateChecks: []statecheck.StateCheck{
					expectString(fixedAddress, "id", idOfABC), expectString(lookup, "status", "acquired"), expectString(lookup, "slug", "build"),
					statecheck.ExpectKnownValue("data.crabbox_capabilities.all",
						tfjsonpath.New("backends").AtMapKey("daytona").AtMapKey("native_expiry"), knownvalue.Bool(true)),
				},
				Check: resource.TestCheckResourceAttrPair(lookup, "native_id", fixedAddress, "native_id"),
			},
		)
	})
}

// Under -debug, one server handles every command. A plan must not count the leases of the previous command.
func TestAccConfigure_ResetsRunState(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		f.server = sync.OnceValue(f.server)
		f.runSteps(1, resource.TestStep{Config: formatFixedLease("a", idA, defaultSpec), Check: f.checkCounts(1, 1)})
	})
}
