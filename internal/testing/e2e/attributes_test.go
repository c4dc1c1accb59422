//go:build unix

package e2e

import (
	"os"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
)

func TestTimeouts_MustBePositive(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		const invalidTimeouts = `timeouts = { read = "0s", delete = "-1m" }`
		f.Configure(FormatFixedLease("a", idA, plainVM, invalidTimeouts))
		f.RunCLI("plan").AssertFails("Error: invalid_configuration", "timeouts.read", "timeouts.delete")
		f.applyVM(`timeouts = { read = "71s", delete = "72s" }`)
		f.Configure(FormatFixedLease("a", idA, plainVM, invalidTimeouts))
		f.RunCLI("plan").AssertFails("Error: invalid_configuration", destroyCommand)

		// An earlier release stored such values.
		state, err := os.ReadFile(f.StatePath())
		f.Must(err)
		f.Must(f.Write("terraform.tfstate", strings.NewReplacer(`"71s"`, `"0s"`, `"72s"`, `"-1m"`).Replace(string(state))))
		f.AssertCleanPlan().AssertOK("Warning: invalid_configuration")
		f.Destroy().AssertOK("1 destroyed")
		f.assertVMCounts(1, 0)
	})
}

func TestImport_AcceptsEquivalentSpecWithUnknownValue(t *testing.T) {
	t.Parallel()
	for kind, test := range map[lease.Kind]struct{ attributes, equivalent, different string }{
		"proxmox_vm": {`tags = ["Web", VALUE]`, `"b"`, `"c"`},
		"daytona":    {`domain_allow_list = ["Example.com", VALUE]`, `"b.example"`, `"c.example"`},
		"docker":     {`mounts = [{ type = "TMPFS", target = VALUE }], ports = [{ container = 80, protocol = "tcp" }]`, `"/b"`, `"/c"`},
	} {
		t.Run(string(kind), func(t *testing.T) {
			forEachCLI(t, func(t *testing.T, cli string) {
				f := newFixedLeaseFixture(t, cli, Systems[kind](t))
				writeConfiguration := func(block, value string) {
					attributes := strings.Replace(test.attributes, "VALUE", value, 1)
					f.Configure(block, FormatFixedLease("a", f.fixedID, string(kind)+" = merge("+string(f.sys.Specs().Plain)+", { "+attributes+" })"))
				}
				writeConfiguration("", test.equivalent)
				f.Apply().AssertOK()
				f.Must(f.DeleteState())
				f.RunCLI("import", addressA, string(f.fixedID)).AssertOK()
				writeConfiguration(formatUnknownValue(test.equivalent))
				f.Apply().AssertOK()
				f.AssertCleanPlan()
				writeConfiguration(formatUnknownValue(test.different))
				f.Apply().AssertFails("Error: lease_id_conflict (intent_changed)")
				f.assertOneCreate(1)
			})
		})
	}
}

func TestDocker_ReleaseClearsPorts(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newFixedLeaseFixture(t, cli, dockertest.New(t))
		f.Configure(FormatFixedLease("a", f.fixedID, "docker = merge("+string(f.sys.Specs().Plain)+", { ports = [{ container = 80 }] })"),
			`output "ports" { value = length(crabbox_fixed_lease.a.ports) }`)
		f.Apply().AssertOK("ports = 1")
		f.RunCommand("release", string(f.fixedID), "--yes").AssertOK()
		f.Apply().AssertOK("ports = 0")
	})
}

func TestDaytona_ReleaseClearsOutputs(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newFixedLeaseFixture(t, cli, daytonatest.New(t))
		f.Configure(FormatFixedLease("a", f.fixedID, FormatPlainSpec(f.sys), `ttl = "1h"`), `locals { a = crabbox_fixed_lease.a }`,
			`output "set" { value = join(",", [for v in [local.a.sandbox_state, local.a.auto_destroy_at, local.a.region] : v != null]) }`)
		f.Apply().AssertOK(`set = "true,true,true"`)
		f.RunCommand("release", string(f.fixedID), "--yes").AssertOK()
		f.Apply().AssertOK(`set = "false,false,true"`)
	})
}
