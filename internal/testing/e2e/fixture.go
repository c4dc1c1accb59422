//go:build unix

// Package e2e tests the built binary under the real terraform, tofu and terragrunt. The plugin
// test harness would serve the provider inside the test, where it can be neither killed nor forced
// to discard one plan's leases before the next.
package e2e

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e/workspace"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Provider is the binary under test.
var Provider = env.NewShared(workspace.NewBuild)

// CLIs are the two CLIs that the provider supports.
var CLIs = []string{"terraform", "tofu"}

// OldestCLIs are the oldest supported releases. The plan guards depend on behaviour that the CLIs do
// not document, so they are also tested under these.
var OldestCLIs = []string{"oldest-terraform", "oldest-tofu"}

// Header declares the provider.
const Header = `terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}
`

// disablePluginTLS skips generating a key pair at each start of the plugin, which is a third of a test's time.
const disablePluginTLS = "TF_DISABLE_PLUGIN_TLS"

// A Fixture is one user's configuration, state, home and ledger, under one CLI. Any result other than
// the one that a method requires fails the test.
type Fixture struct {
	*workspace.Workspace
	// CLI is the path of terraform or tofu.
	CLI  string
	tool string
	tb   testing.TB
}

// NewFixture returns an empty fixture with a dedicated SQLite ledger, and the given variables.
func NewFixture(tb testing.TB, cli string, vars map[string]string) *Fixture {
	tb.Helper()
	build := Provider.Get(tb)
	f := &Fixture{tb: tb, tool: cli, CLI: env.RequireTool(tb, cli), Workspace: &workspace.Workspace{
		Dir: tb.TempDir(), Home: tb.TempDir(), Env: build.Env(),
	}}
	if slices.Contains(OldestCLIs, cli) { // the symlink's target has the CLI's usual name
		program, err := filepath.EvalSymlinks(f.CLI)
		f.Must(err)
		f.CLI = program
	}
	f.Env["TF_CLI_CONFIG_FILE"] = build.Overrides()
	f.Env[disablePluginTLS] = "1"
	f.Env["GOGC"] = "400" // saves a quarter of the CPU time of a short command
	if !env.IsFullMatrix() {
		f.Env["GOMAXPROCS"] = "1" // saves another fifth, which idle threads use for spinning
	}
	f.NewLedger()
	maps.Copy(f.Env, vars)
	f.Must(f.Write("versions.tf", Header))
	tb.Cleanup(f.Kill)
	return f
}

// WithPluginTLS runs the CLI as users do: with TLS to its plugins, and default runtime settings.
func (f *Fixture) WithPluginTLS() *Fixture {
	f.Env[disablePluginTLS], f.Env["GOGC"], f.Env["GOMAXPROCS"] = "", "", ""
	return f
}

// NewSibling returns an empty fixture with another directory and home, and the same variables and ledger.
func (f *Fixture) NewSibling() *Fixture { return NewFixture(f.tb, f.tool, f.Env) }

// ShareOwner assigns one owner to the fixture and its later siblings, so that they can adopt each other's named leases.
func (f *Fixture) ShareOwner() { f.Env[app.OwnerVar] = "shared-owner" }

// NewLedger switches the fixture to an empty ledger, as a new runner has, and returns the previous ledger path.
func (f *Fixture) NewLedger() (previousPath string) {
	previousPath, f.Env["CRABBOX_LEDGER"] = f.Env["CRABBOX_LEDGER"], filepath.Join(f.tb.TempDir(), "ledger.db")
	return previousPath
}

// Must fails the test on an error.
func (f *Fixture) Must(err error) {
	f.tb.Helper()
	if err != nil {
		f.tb.Fatal(err)
	}
}

// Configure replaces the configuration.
func (f *Fixture) Configure(blocks ...string) {
	f.tb.Helper()
	f.Must(f.Write("main.tf", strings.Join(blocks, "\n")))
}

// A Result is a finished command, for assertions.
type Result struct {
	workspace.Result
	command string
	tb      testing.TB
}

// Exec runs any program in the fixture.
func (f *Fixture) Exec(program string, args ...string) Result {
	f.tb.Helper()
	result, err := f.Run(program, args...)
	f.Must(err)
	return Result{Result: result, command: filepath.Base(program) + " " + strings.Join(args, " "), tb: f.tb}
}

// RunCLI runs the CLI.
func (f *Fixture) RunCLI(args ...string) Result {
	f.tb.Helper()
	return f.Exec(f.CLI, args...)
}

// Apply runs apply with no prompt.
func (f *Fixture) Apply(args ...string) Result {
	f.tb.Helper()
	return f.RunCLI(append([]string{"apply", "-auto-approve"}, args...)...)
}

// Destroy runs destroy with no prompt.
func (f *Fixture) Destroy(args ...string) Result {
	f.tb.Helper()
	return f.RunCLI(append([]string{"destroy", "-auto-approve"}, args...)...)
}

// AssertCleanPlan requires a plan with no changes.
func (f *Fixture) AssertCleanPlan(args ...string) Result {
	f.tb.Helper()
	return f.RunCLI(append([]string{"plan", "-detailed-exitcode"}, args...)...).AssertOK()
}

// RunCommand runs an operator command.
func (f *Fixture) RunCommand(args ...string) Result {
	f.tb.Helper()
	return f.Exec(Provider.Get(f.tb).Binary(), args...)
}

// RunShell runs a command line in sh, with the CLI on PATH.
func (f *Fixture) RunShell(line string) Result {
	f.tb.Helper()
	return f.Exec("sh", "-c", `PATH="$0:$PATH"; `+line, filepath.Dir(f.CLI))
}

// ReadState returns the leases in state, by resource name.
func (f *Fixture) ReadState() map[string]workspace.Lease {
	f.tb.Helper()
	leases, err := f.ReadLeases()
	f.Must(err)
	return leases
}

// AssertState requires exactly these objects in state.
func (f *Fixture) AssertState(keys ...string) {
	f.tb.Helper()
	if actual := slices.Sorted(maps.Keys(f.ReadState())); !slices.Equal(actual, keys) {
		f.tb.Fatalf("state has %q, expected %q", actual, keys)
	}
}

// AssertOK requires success, and that the output contains each text.
func (r Result) AssertOK(texts ...string) Result {
	r.tb.Helper()
	return r.assertOutcome(r.ExitCode == 0, "success", texts)
}

// AssertFails requires failure, and that the output contains each text.
func (r Result) AssertFails(texts ...string) Result {
	r.tb.Helper()
	return r.assertOutcome(r.ExitCode > 0, "failure", texts)
}

// AssertOmits requires that the output contains none of the texts.
func (r Result) AssertOmits(texts ...string) Result {
	r.tb.Helper()
	for _, text := range texts {
		if r.Contains(text) {
			r.tb.Fatalf("%s contains %q:\n%s", r.command, text, r.Output)
		}
	}
	return r
}

// AssertKilled requires that a signal ended the command.
func (r Result) AssertKilled() Result {
	r.tb.Helper()
	return r.assertOutcome(r.ExitCode < 0, "termination by a signal", nil)
}

func (r Result) assertOutcome(isExpected bool, expected string, texts []string) Result {
	r.tb.Helper()
	if !isExpected {
		r.tb.Fatalf("%s exited with %d, expected %s:\n%s", r.command, r.ExitCode, expected, r.Output)
	}
	for _, text := range texts {
		if !r.Contains(text) {
			r.tb.Fatalf("%s does not contain %q:\n%s", r.command, text, r.Output)
		}
	}
	// Terraform's messages for a provider that violated the protocol.
	if r.Contains("bug in the provider") || r.Contains("plugin crashed") {
		r.tb.Fatalf("%s:\n%s", r.command, r.Output)
	}
	return r
}

// FindPrintedCommand returns the last command in the output whose program name and subcommand end with command.
func (r Result) FindPrintedCommand(command string) string {
	r.tb.Helper()
	lines := regexp.MustCompile(`(?m)^\s+(\S*`+regexp.QuoteMeta(command)+`\b.*)$`).FindAllStringSubmatch(r.Output, -1)
	if lines == nil {
		r.tb.Fatalf("%s printed no %q command:\n%s", r.command, command, r.Output)
	}
	return lines[len(lines)-1][1]
}
