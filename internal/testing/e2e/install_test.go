//go:build unix

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

// cloneRepository clones the last commit for a user with an empty home. Only Go's caches are shared.
func cloneRepository(t *testing.T) (home string, runShell func(script string) Result) {
	t.Helper()
	env.RequireFullMatrix(t)
	stack := NewFixture(t, "tofu", nil)
	// With -trimpath, the build cache does not depend on the clone's directory.
	stack.Env = map[string]string{"GOFLAGS": "-trimpath"}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOPROXY"} {
		value, err := exec.Command("go", "env", name).Output()
		stack.Must(err)
		stack.Env[name] = strings.TrimSpace(string(value))
	}
	stack.Exec("git", "clone", "file://"+env.Root(), "clone").AssertOK()
	stack.Dir = filepath.Join(stack.Dir, "clone")
	return stack.Home, stack.RunShell
}

// checkContainerLifecycle applies and destroys a real container under all three tools, with no CLI
// configuration. afterApply runs while the container exists.
func checkContainerLifecycle(t *testing.T, home string, afterApply func(f leaseFixture, tool string)) {
	t.Helper()
	for _, name := range []string{"terraform", "tofu", "terragrunt"} {
		f := newFixedLeaseFixture(t, "tofu", Systems["docker"](t))
		delete(f.Env, "TF_CLI_CONFIG_FILE")
		delete(f.Env, "CRABBOX_LEDGER")
		f.Env["TG_TF_PATH"], f.Home = f.CLI, home
		f.CLI = env.RequireTool(t, name)
		f.Must(f.Write("terragrunt.hcl", ""))
		f.RunCLI("init").AssertOK()
		f.Apply().AssertOK()
		f.assertOneCreate(1)
		afterApply(f, name)
		f.Destroy().AssertOK()
		f.assertOneCreate(0)
	}
}

func TestInstall_FromClone(t *testing.T) {
	t.Parallel()
	home, runShell := cloneRepository(t)
	runShell("make install").AssertOK(".local/bin/terraform-provider-crabbox --help")
	checkContainerLifecycle(t, home, func(f leaseFixture, tool string) {
		f.Exec(filepath.Join(home, ".local/bin/terraform-provider-crabbox"), "list").AssertOK(string(f.fixedID))
		if tool == "terraform" {
			rebuilt := runShell("make install").AssertOK()
			_, rest, _ := strings.Cut(rebuilt.Output, "Installed ")
			version, _, _ := strings.Cut(rest, ". ")
			f.AssertCleanPlan()
			f.RunCLI("init", "-upgrade").AssertOK("v" + version)
		}
	})
	runReadmeExample(t, home)
}

func TestExample_Readme(t *testing.T) {
	t.Parallel()
	home, build := t.TempDir(), Provider.Get(t)
	bin := filepath.Join(home, ".local", "bin")
	env.Must(t, errors.Join(build.Install(home), os.MkdirAll(bin, 0o755)))
	env.Must(t, os.Symlink(build.Binary(), filepath.Join(bin, filepath.Base(build.Binary()))))
	runReadmeExample(t, home)
}

// runReadmeExample runs the first example twice, so that an apply follows a destroy.
func runReadmeExample(t *testing.T, home string) {
	t.Helper()
	sys := dockertest.New(t)
	f := NewFixture(t, "terraform", sys.Env()).WithPluginTLS()
	delete(f.Env, "TF_CLI_CONFIG_FILE")
	delete(f.Env, "CRABBOX_LEDGER")
	f.Home, f.Env["DOCKER_HOST"] = home, sys.Engine.Host() // the fault proxy cannot forward exec's streams
	f.Must(f.Write("versions.tf", ""))
	f.Configure(strings.Replace(readReadmeBlock(t, "```hcl\n"), "debian:13", dockerenv.Image, 1)) // the engine has no registry access
	for range 2 {
		f.RunShell("set -e\n"+readReadmeBlock(t, "`main.tf`:\n\n```shell\n")).AssertOK("1 added", "Linux", "1 destroyed")
	}
	listed := f.RunCommand("list", "--all", "--name", "dev-box").AssertOK().Stdout
	ids := slices.Compact(regexp.MustCompile(`cbx_\w+`).FindAllString(listed, -1))
	if len(ids) != 2 || len(sys.ListMachines(t, lease.ID(ids[0])))+len(sys.ListMachines(t, lease.ID(ids[1]))) > 0 {
		t.Errorf("expected two leases, with no remaining container:\n%s", listed)
	}
}

// readReadmeBlock returns the README's lines from text to the end of the code block.
func readReadmeBlock(t *testing.T, text string) string {
	t.Helper()
	readme, err := os.ReadFile(filepath.Join(env.Root(), "README.md"))
	env.Must(t, err)
	_, rest, found := strings.Cut(string(readme), text)
	if !found {
		t.Fatalf("the README does not contain %q", text)
	}
	lines, _, _ := strings.Cut(rest, "```")
	return lines
}

func TestInstall_FromZip(t *testing.T) {
	t.Parallel()
	home, runShell := cloneRepository(t)
	runShell("make dist && cd dist && sha256sum -c *_SHA256SUMS").AssertOK(".zip: OK", "_manifest.json: OK")
	runShell("set -e\n" + readReadmeBlock(t, "make dist\n")).AssertOK()
	checkContainerLifecycle(t, home, func(f leaseFixture, _ string) {
		f.Exec(filepath.Join(home, ".local/bin/terraform-provider-crabbox"), "list").AssertOK(string(f.fixedID))
	})
}

func TestBinary_LinksNoTestCode(t *testing.T) {
	t.Parallel()
	list := exec.Command("go", "list", "-deps", ".")
	list.Dir = env.Root()
	packages, err := list.Output()
	if env.Must(t, err); !strings.Contains(string(packages), "/internal/lease\n") {
		t.Fatalf("go list returned:\n%s", packages)
	}
	for _, name := range strings.Fields(string(packages)) {
		relativePath, isInternal := strings.CutPrefix(name, "terraform.local/crabbox/terraform-provider-crabbox/internal/")
		if isInternal && strings.HasPrefix(relativePath, "testing/") {
			t.Errorf("the binary links %s", name)
		}
	}
}
