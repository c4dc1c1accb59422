//go:build unix

package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

const (
	ownerMismatchError = "Error: lease_id_conflict (owner_mismatch)"
	ownedSettings      = "ttl = \"8h\"\n labels = { stack = \"first\" }"
)

// runOnProxmoxLXC runs a test with containers under each selected CLI.
func runOnProxmoxLXC(t *testing.T, run func(leaseFixture)) {
	forEachCLI(t, func(t *testing.T, cli string) { run(newLeaseFixture(t, cli, proxmoxtest.NewLXC(t))) })
}

// useRepository configures the fixture as a GitHub Actions job, whose checkout is its directory.
func (f leaseFixture) useRepository(repository string) {
	maps.Copy(f.Env, map[string]string{"GITHUB_SERVER_URL": "https://git.example", "GITHUB_REPOSITORY": repository, "GITHUB_WORKSPACE": f.Dir})
}

// copyState copies this fixture's state to another, as a remote backend does.
func (f leaseFixture) copyState(target leaseFixture) {
	f.Helper()
	state, err := os.ReadFile(f.StatePath())
	f.Must(err)
	f.Must(os.WriteFile(target.StatePath(), state, 0o600))
}

// assertLeaseUnchanged requires that run changes neither the backend nor the ledger's lease and history.
func (f leaseFixture) assertLeaseUnchanged(run func()) {
	f.Helper()
	outputBefore := f.RunCommand("show", f.name, "--json").AssertOK().Stdout
	f.assertNoWrites(run)
	if outputAfter := f.RunCommand("show", f.name, "--json").AssertOK().Stdout; outputAfter != outputBefore {
		f.Errorf("the lease changed from\n%s\nto\n%s", outputBefore, outputAfter)
	}
}

func TestOwner_OtherStacksCannotModifyLease(t *testing.T) {
	runOnProxmoxLXC(t, func(firstStack leaseFixture) {
		firstStack.applyNamedLease(firstStack.formatPlainSpec(), ownedSettings).AssertOK()
		otherSettings := "ttl = \"1h\"\n labels = { stack = \"second\" }"
		firstStack.assertLeaseUnchanged(func() {
			otherStack := firstStack.newSibling()
			otherStack.applyNamedLease(firstStack.formatPlainSpec(), otherSettings).AssertFails(ownerMismatchError, filepath.Base(firstStack.Dir))
			otherStack.applyNamedLease(firstStack.formatChangedSpec(), `if_exists = "replace"`).AssertFails(ownerMismatchError)
			otherStack.Destroy().AssertOK("0 destroyed")

			firstStack.configureNamedLease(firstStack.formatPlainSpec(), otherSettings)
			firstStack.Must(firstStack.Write("lease.tftest.hcl", `run "apply" {}`))
			firstStack.RunCLI("test").AssertFails(ownerMismatchError)

			firstStack.RunCLI("workspace", "new", "staging").AssertOK()
			firstStack.Apply().AssertFails(ownerMismatchError)
			firstStack.RunCLI("workspace", "select", "default").AssertOK()

			// Another user in the same directory, with a separate state.
			firstStack.Env["CRABBOX_OWNER"] = "bob@desktop"
			firstStack.Apply("-state=bob.tfstate").AssertFails(ownerMismatchError)
			delete(firstStack.Env, "CRABBOX_OWNER")
		})
		firstStack.assertMachineRunning(1)
		firstStack.Destroy().AssertOK("1 destroyed")
		firstStack.assertMachines(0)
	})
}

func TestOwner_IsTheRepositoryInCI(t *testing.T) {
	runOnProxmoxLXC(t, func(firstStack leaseFixture) {
		firstStack.useRepository("acme/web")
		firstStack.applyNamedLease(firstStack.formatPlainSpec(), ownedSettings).AssertOK()

		runner := firstStack.newSibling()
		runner.useRepository("acme/api")
		firstStack.assertLeaseUnchanged(func() { runner.applyNamedLease(firstStack.formatPlainSpec()).AssertFails(ownerMismatchError) })

		runner.useRepository("acme/web")
		if rerun := runner.applyNamedLease(firstStack.formatPlainSpec()).AssertOK(); rerun.Contains("lease_adopted") {
			firstStack.Errorf("a rerun printed a warning:\n%s", rerun.Output)
		}
		runner.assertMachineRunning(1)
		runner.Destroy().AssertOK()
		runner.assertMachines(0)
	})
}

func TestOwner_SameStackRecoversFromKillAndLostState(t *testing.T) {
	runOnProxmoxLXC(t, func(f leaseFixture) {
		f.configureNamedLease(f.formatPlainSpec())
		if !runAndKillCommand(f.Fixture, f.sys, faultproxy.Rule{Match: f.sys.IsCreate, Fault: faultproxy.DropResponse}, "apply") {
			f.Fatal("apply sent no create")
		}
		f.Apply().AssertOK()
		f.Must(f.DeleteState())
		f.Apply().AssertOK()
		f.assertMachineRunning(1)
	})
}

func TestOwner_TerragruntUnitRecoversFromDeletedCache(t *testing.T) {
	runOnProxmoxLXC(t, func(f leaseFixture) {
		f.Env["TG_TF_PATH"], f.Env["TG_NO_AUTO_INIT"] = f.CLI, "true"
		f.Must(f.Write("module/versions.tf", Header))
		f.Must(f.Write("module/main.tf", FormatNamedLease("a", f.name, f.formatPlainSpec())))
		f.Must(f.Write("second/terragrunt.hcl", `terraform { source = "../module" }`))
		applyUnit := func(unit string) Result {
			return f.Exec(env.RequireTool(f, "terragrunt"), "run", "--working-dir", unit, "--non-interactive", "--", "apply", "-auto-approve")
		}
		// Another source has another directory in the cache.
		for _, source := range []string{"../module", "..//module"} {
			f.Must(os.RemoveAll(filepath.Join(f.Dir, "first")))
			f.Must(f.Write("first/terragrunt.hcl", `terraform { source = "`+source+`" }`))
			applyUnit("first").AssertOK("1 added")
		}
		f.assertLeaseUnchanged(func() { applyUnit("second").AssertFails("owner_mismatch") })
		f.assertMachines(1)
	})
}

func TestOwner_OtherUserWithSharedStateCanReplace(t *testing.T) {
	runOnProxmoxLXC(t, func(f leaseFixture) {
		writeConfiguration := func(lines ...string) {
			f.Configure(FormatNamedLease("a", f.name, append(lines, f.formatPlainSpec())...), FormatFixedLease("b", idA, append(lines, f.formatPlainSpec())...))
		}
		// Each step is by a user who has not owned the leases before.
		switchOwner := func(owner string) { f.Env["CRABBOX_OWNER"] = owner }
		taintLeases := func() {
			f.RunCLI("taint", "crabbox_lease.a").AssertOK()
			f.RunCLI("taint", "crabbox_fixed_lease.b").AssertOK()
		}
		writeConfiguration()
		f.Apply().AssertOK()

		taintLeases()
		switchOwner("planner")
		f.RunCLI("plan", "-refresh=false", "-out=saved").AssertOK()
		switchOwner("another runner")
		f.RunCLI("apply", "saved").AssertOK("2 added")
		originalID := f.ReadState()["a"].LeaseID

		writeConfiguration("lifecycle { create_before_destroy = true }")
		switchOwner("carol")
		f.Apply("-replace=crabbox_lease.a").AssertOK("1 added")
		taintLeases()
		switchOwner("dave")
		f.Apply().AssertOK("2 added")
		if f.assertMachines(2); f.ReadState()["a"].LeaseID != originalID {
			f.Errorf("state has %+v, expected %s", f.ReadState()["a"], originalID)
		}

		taintLeases()
		otherUser := f.newSibling()
		otherUser.Env["CRABBOX_OWNER"] = "erin"
		otherUser.Configure(FormatNamedLease("a", f.name, f.formatPlainSpec()), FormatFixedLease("b", idA, f.formatPlainSpec()))
		f.copyState(otherUser)
		otherUser.Destroy().AssertOK("2 destroyed")
		f.assertMachines(0)
	})
}
