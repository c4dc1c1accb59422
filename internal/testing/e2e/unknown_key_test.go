//go:build unix

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

// assertUnknownKeys requires exactly one report, with the severity, for each summary.
func assertUnknownKeys(t *testing.T, result Result, severity string, summaries ...string) {
	t.Helper()
	for _, summary := range summaries {
		if !result.Contains(severity + ": unknown_key: " + summary) {
			t.Fatalf("%s has no %s for %s:\n%s", result.command, severity, summary, result.Output)
		}
	}
	if actual := strings.Count(result.Output, "unknown_key:"); actual != len(summaries) {
		t.Fatalf("%s has %d unknown_key reports, expected %d:\n%s", result.command, actual, len(summaries), result.Output)
	}
}

func TestUnknownKey_FailsApplyAndAllowsDestroy(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.Configure(FormatFixedLease("a", idA, plainVM))
		f.Apply().AssertOK()

		const hostTypoSummary, vlanTypoSummary = `"hots" in docker, at main.tf:2`, `"vlan_id" in proxmox_vm, at main.tf:4`
		f.Configure("provider \"crabbox\" {\n docker = { hots = \"s3cret\" }\n}", `locals { vm = { node = "pve1", template_id = 9000, vlan_id = 80 } }`,
			FormatFixedLease("a", idA, plainVM), FormatFixedLease("b", idB, "proxmox_vm = local.vm"))
		assertUnknownKeys(f.T, f.Apply().AssertFails(`"host"?`, `"vlan"?`), "Error", hostTypoSummary, vlanTypoSummary)
		f.assertVMCounts(1, 1)
		assertUnknownKeys(f.T, f.Destroy().AssertOK(), "Warning", hostTypoSummary, vlanTypoSummary)
		f.assertVMCounts(1, 0)
	})
}

func TestUnknownKey_InTestModuleFailsOnlyThatTest(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.Configure(FormatFixedLease("a", idA, plainVM))
		for name, text := range map[string]string{
			"setup/main.tf":          Header + FormatFixedLease("b", idB, `proxmox_vm = { node = "pve1", template_id = 9000, vlan_id = 80 }`),
			"tests/setup.tftest.hcl": "run \"setup\" {\n module { source = \"./setup\" }\n}",
			"tests/root.tftest.hcl":  `run "root" { command = plan }`,
		} {
			f.Must(f.Write(name, text))
		}
		f.RunCLI("get").AssertOK()
		assertUnknownKeys(f.T, f.RunCLI("plan").AssertOK(), "")
		result := f.RunCLI("test", "-no-color").AssertFails("1 passed, 1 failed", `run "root"... pass`)
		assertUnknownKeys(f.T, result, "Error", `"vlan_id" in proxmox_vm, at setup/main.tf:`)
		f.assertVMCounts(0, 0)
	})
}

func TestUnknownKey_InModulesAndUnderChdir(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		stack := NewFixture(t, cli, map[string]string{"TF_DATA_DIR": filepath.Join(t.TempDir(), "data")})
		formatDaytonaResource := func(key string) string {
			return FormatFixedLease("d", idB, `daytona = { snapshot = "s", `+key+` = true }`)
		}
		for name, text := range map[string]string{
			"root/main.tf": strings.Replace(Header, "crabbox =", "cb =", 1) +
				"provider \"cb\" {\n agent_sandbox = { exec = { command = \"c\", arg = [] } }\n}\nmodule \"m\" { source = \"../m\" }",
			"m/versions.tf": Header,
			"m/main.tf": FormatFixedLease("a", idA, `labels = { any = "x" }`, `docker = { image = "debian", env = { ANY = "x" }, `+
				`ports = [{ container = 80, ip = "127.0.0.1" }], mounts = [{ target = "/a", readonly = true }] }`),
			"m/d.tf":   formatDaytonaResource("block_all_network"),
			"m/d.tofu": formatDaytonaResource("network_block_al"),
		} {
			stack.Must(stack.Write(name, text))
		}
		stack.RunCLI("-chdir=root", "get").AssertOK()
		shadowed := map[string]string{
			"terraform": `"block_all_network" in daytona, at ../m/d.tf:`, "tofu": `"network_block_al" in daytona, at ../m/d.tofu:`,
		}
		assertUnknownKeys(t, stack.RunCLI("-chdir=root", "validate", "-no-color").AssertFails(`"host_ip"?`, `"read_only"?`, `"network_block_all"?`), "Error",
			`"ip" in docker.ports, at ../m/main.tf:`, `"readonly" in docker.mounts`, `"arg" in agent_sandbox.exec`, shadowed[cli])
	})
}
