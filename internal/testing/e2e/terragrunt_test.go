//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const exampleUnitCount = 8

// setUpTerragrunt copies the example with its first unitCount units, and returns a function that runs a command on all units.
func (f leaseFixture) setUpTerragrunt(unitCount int) (runAll func(command string) Result) {
	f.Helper()
	program := env.RequireTool(f, "terragrunt")
	f.Dir = f.TempDir()
	f.Must(os.CopyFS(f.Dir, os.DirFS(filepath.Join(env.Root(), "examples", "terragrunt"))))
	for unit := unitCount + 1; unit <= exampleUnitCount; unit++ {
		f.Must(os.RemoveAll(filepath.Join(f.Dir, fmt.Sprint("shard-", unit))))
	}
	f.Must(Provider.Get(f).Install(f.Home))
	delete(f.Env, "TF_CLI_CONFIG_FILE")
	delete(f.Env, "CRABBOX_LEDGER")
	f.Env["RUN_ID"], f.Env["TG_TF_PATH"] = "42", f.CLI
	// OpenTofu's first installs into a shared provider cache race with each other.
	f.Env["TG_NO_AUTO_PROVIDER_CACHE_DIR"] = "true"
	return func(command string) Result {
		f.Helper()
		return f.Exec(program, "run", "--all", "--non-interactive", "--parallelism", "8", command)
	}
}

func TestTerragrunt_RecoversFromDeletedCache(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		unitCount := 2
		if env.IsFullMatrix() {
			unitCount = exampleUnitCount
		}
		runAll := f.setUpTerragrunt(unitCount)
		runAll("apply").AssertOK()
		f.assertVMCounts(unitCount, unitCount)

		caches, _ := filepath.Glob(filepath.Join(f.Dir, "*", ".terragrunt-cache"))
		for _, cache := range caches {
			f.Must(os.RemoveAll(cache))
		}
		f.assertNoWrites(func() { runAll("apply").AssertOK().AssertOmits("lease_adopted") })
		runAll("destroy").AssertOK()
		f.assertVMCounts(unitCount, 0)
	})
}

func TestTerragrunt_ResolvesLeaseIDAndVMIDConflicts(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		runAll := f.setUpTerragrunt(3)
		for _, unit := range []string{"shard-1", "shard-2"} {
			f.Must(f.Write(unit+"/terragrunt.hcl", "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\ninputs = { name = \"same\" }\n"))
		}
		// Another ledger's create allocates the first VMID that any unit selects.
		var foreignGuest proxmoxsim.Guest
		f.pve.InjectFault(proxmoxsim.Fault{Path: clonePath, Before: func(r proxmoxsim.Request) { foreignGuest = f.pve.AddGuest(proxmoxsim.Guest{VMID: r.VMID}) }})
		runAll("apply").AssertOK()
		f.assertVMCounts(3, 2)

		runAll("destroy").AssertOK()
		f.assertVMCounts(3, 0)
		if _, exists := f.pve.Guest(foreignGuest.VMID); !exists {
			f.Error("the guest that allocated the VMID first was deleted")
		}
	})
}
