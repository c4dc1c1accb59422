//go:build unix

package e2e

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

var examples = os.DirFS(filepath.Join(env.Root(), "examples"))

// loadExample returns a fixture whose configuration is a file under examples/.
func loadExample(t *testing.T, cli, file string, vars map[string]string) *Fixture {
	t.Helper()
	stack := NewFixture(t, cli, vars)
	text, err := fs.ReadFile(examples, file)
	stack.Must(err)
	if stack.Configure(string(text)); strings.Contains(string(text), "required_providers") {
		stack.Must(stack.Write("versions.tf", ""))
	}
	stack.Env["TF_VAR_run_id"] = string(backendtest.NewID())
	return stack
}

func TestExamples_ValidAndFormatted(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		NewFixture(t, cli, nil).RunCLI("fmt", "-check", "-diff", "-recursive", filepath.Join(env.Root(), "examples")).AssertOK()
		err := fs.WalkDir(examples, ".", func(file string, _ fs.DirEntry, err error) error {
			if path.Ext(file) == ".tf" {
				loadExample(t, cli, file, nil).RunCLI("validate").AssertOK()
			}
			return err
		})
		env.Must(t, err)
	})
}

func TestExamples_Apply(t *testing.T) {
	t.Parallel()
	for file, kind := range map[string]lease.Kind{
		"proxmox-vm/main.tf": "proxmox_vm", "proxmox-lxc/main.tf": "proxmox_lxc", "agent-sandbox/main.tf": "agent_sandbox",
		"daytona/main.tf": "daytona", "daytona-v2/main.tf": "daytona_v2", "docker/main.tf": "docker", "fleet/main.tf": "proxmox_vm",
		"resources/crabbox_fixed_lease/resource.tf": "proxmox_vm", "proxmox-image/main.tf": "proxmox_vm",
	} {
		t.Run(path.Dir(file), func(t *testing.T) {
			forEachCLI(t, func(t *testing.T, cli string) {
				sys := Systems[kind](t)
				stack := loadExample(t, cli, file, sys.Env())
				stack.Env["TF_VAR_image"], stack.Env["TF_VAR_cloud_image"] = dockerenv.Image, cloudImage
				if cluster, ok := sys.(*agentsandboxtest.System); ok {
					stack.Env["TF_VAR_namespace"] = cluster.Namespace.Name
				}
				if kind == "proxmox_lxc" { // keyctl requires root's password
					delete(stack.Env, "CRABBOX_PROXMOX_TOKEN_ID")
					delete(stack.Env, "CRABBOX_PROXMOX_TOKEN_SECRET")
					stack.Env["CRABBOX_PROXMOX_USERNAME"], stack.Env["CRABBOX_PROXMOX_PASSWORD"] = proxmoxsim.RootUser, proxmoxsim.RootPassword
				}
				stack.Apply().AssertOK()
				stack.AssertCleanPlan()
				leases := stack.ReadState()
				assertMachineCounts := func(machineCount int) {
					for name, stateLease := range leases {
						if existing := sys.ListMachines(t, lease.ID(stateLease.ID)); len(existing) != machineCount || !stateLease.Ready {
							t.Errorf("%s is %+v and has the machines %v, expected %d", name, stateLease, existing, machineCount)
						}
					}
				}
				assertMachineCounts(1)
				stack.Destroy().AssertOK()
				if assertMachineCounts(0); len(leases) == 0 {
					t.Error("the example created no lease")
				}
			})
		})
	}
}
