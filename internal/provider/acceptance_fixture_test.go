package provider

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/knownvalue"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
	"github.com/hashicorp/terraform-plugin-testing/statecheck"
	"github.com/hashicorp/terraform-plugin-testing/terraform"
	"github.com/hashicorp/terraform-plugin-testing/tfjsonpath"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/ledger"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/ledgertest"
)

const (
	idA          = "cbx_00000000000a"
	idB          = "cbx_00000000000b"
	fixedAddress = "crabbox_fixed_lease.a"
	leaseName    = "acme/web/pr-42"
	defaultSpec  = "daytona = {}"
)

func TestMain(m *testing.M) {
	e2e.Main(m)
}

// A fixture is a Daytona simulator and a ledger, which no other test shares.
type fixture struct {
	*daytonatest.System
	t         *testing.T
	build     app.Build
	variables map[string]string
	// server is called for each CLI command.
	server func() tfprotov6.ProviderServer
}

// forEachCLI runs a test with the provider in this process. terraform-plugin-testing reads its
// CLI from the process's environment, so these tests cannot be parallel.
func forEachCLI(t *testing.T, test func(*fixture)) {
	if testing.Short() {
		t.Skip("requires terraform and tofu")
	}
	for cli, host := range map[string]string{"terraform": "registry.terraform.io", "tofu": "registry.opentofu.org"} {
		if !slices.Contains(env.SelectCLIs(), cli) {
			continue
		}
		t.Run(cli, func(t *testing.T) {
			// With a path the library never downloads a CLI, and with an empty mirror the CLI never queries a registry.
			home := t.TempDir()
			cliConfig := filepath.Join(home, "cli.tfrc")
			mirror := fmt.Sprintf("provider_installation {\n filesystem_mirror {\n path = %q\n }\n}\n", t.TempDir())
			env.Check(t, os.WriteFile(cliConfig, []byte(mirror), 0o600))
			t.Setenv("TF_ACC_TERRAFORM_PATH", env.RequireTool(t, cli))
			t.Setenv("TF_ACC_PROVIDER_HOST", host)
			t.Setenv("TF_ACC_PROVIDER_NAMESPACE", "hashicorp")
			t.Setenv("TF_ACC_TEMP_DIR", t.TempDir())
			t.Setenv("TF_CLI_CONFIG_FILE", cliConfig)
			t.Setenv("CHECKPOINT_DISABLE", "1")
			t.Setenv("HOME", home)
			test(newFixture(t))
		})
	}
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{System: daytonatest.New(t), t: t}
	f.variables = f.Env()
	f.variables[ledger.EnvVar] = ledgertest.CreateFile(t, t.TempDir())
	f.build = app.Build{
		Version: "test", Drivers: []backend.Driver{f.Driver()}, Env: func(name string) string { return f.variables[name] },
	}
	f.server = func() tfprotov6.ProviderServer {
		p := New(f.build)
		t.Cleanup(func() { env.Check(t, p.Close()) })
		return newProtocolServer(p)
	}
	return f
}

func (f *fixture) useNewLedger() {
	f.variables[ledger.EnvVar] = filepath.Join(f.t.TempDir(), "ledger.db")
}

// runSteps runs the steps and a destroy, after which the simulator must have received createCount creates and have no sandbox.
func (f *fixture) runSteps(createCount int, steps ...resource.TestStep) {
	f.t.Helper()
	resource.UnitTest(f.t, resource.TestCase{
		ProtoV6ProviderFactories: map[string]func() (tfprotov6.ProviderServer, error){
			"crabbox": func() (tfprotov6.ProviderServer, error) { return f.server(), nil }, //nolint:unparam // the library's signature
		},
		Steps: steps,
	})
	env.Check(f.t, f.checkCounts(createCount, 0)(nil))
}

// checkCounts checks the simulator's create request count and live sandbox count.
func (f *fixture) checkCounts(createCount, liveCount int) resource.TestCheckFunc {
	return func(*terraform.State) error {
		if actualCreateCount, actualLiveCount := len(f.Sim.ListCreateRequests()), len(f.Sim.ListUndestroyedSandboxes()); actualCreateCount != createCount || actualLiveCount != liveCount {
			return fmt.Errorf("%d creates and %d sandboxes, expected %d and %d", actualCreateCount, actualLiveCount, createCount, liveCount)
		}
		return nil
	}
}

func formatFixedLease(name, id string, lines ...string) string {
	return fmt.Sprintf("resource \"crabbox_fixed_lease\" %q {\n lease_id = %q\n %s\n}\n", name, id, strings.Join(lines, "\n "))
}

// buildErrorPattern matches an error's summary and then each fragment, regardless of the CLI's line wrapping.
func buildErrorPattern(summary string, fragments ...string) *regexp.Regexp {
	pattern := "(?s)" + regexp.QuoteMeta("Error: "+summary)
	for _, fragment := range fragments {
		pattern += ".*" + regexp.QuoteMeta(fragment)
	}
	return regexp.MustCompile(strings.ReplaceAll(pattern, " ", `\s+`))
}

func expectFixedAction(action plancheck.ResourceActionType, extraChecks ...plancheck.PlanCheck) resource.ConfigPlanChecks {
	return resource.ConfigPlanChecks{PreApply: append(extraChecks, plancheck.ExpectResourceAction(fixedAddress, action))}
}

func expectString(address, attribute, expected string) statecheck.StateCheck {
	return statecheck.ExpectKnownValue(address, tfjsonpath.New(attribute), knownvalue.StringExact(expected))
}
