//go:build unix

package e2e

import (
	"io/fs"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// runJob runs the last step of a job in the preview's workflow, on a runner with no state.
func (f leaseFixture) runJob(job string, vars map[string]string) leaseFixture {
	f.Helper()
	workflow, err := fs.ReadFile(examples, "preview/workflow.yml")
	f.Must(err)
	step := regexp.MustCompile(`\n  ` + job + `:\n(?: .*\n)* +- run: (.*)\n`).FindSubmatch(workflow)
	if step == nil {
		f.Fatalf("the workflow has no job %s", job)
	}
	f.Fixture = loadExample(f.T, filepath.Base(f.CLI), "preview/main.tf", vars)
	f.Env["GITHUB_SERVER_URL"], f.Env["GITHUB_REPOSITORY"], f.Env["GITHUB_WORKSPACE"] = "https://github.example", "acme/web", f.Dir
	programs := strings.NewReplacer("terraform-provider-crabbox ", Provider.Get(f).Binary()+" ", "terraform ", f.CLI+" ")
	f.RunShell(programs.Replace(string(step[1]))).AssertOK()
	return f
}

func TestExample_Preview(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		engine := dockertest.NewOnEngine(t, dockerenv.New(t)) // a dedicated engine, as reap --strict fails on the machines of other ledgers
		f := newLeaseFixture(t, cli, engine)
		vars := f.Env
		vars["CRABBOX_LEDGER"], vars["TF_VAR_preview"] = Postgres.Get(t).NewDatabase(t), f.name
		pushCommit := func(commit, image string, createCount int) {
			t.Helper()
			vars["TF_VAR_commit"], vars["TF_VAR_image"] = commit, image
			runner := f.runJob("deploy", vars)
			runner.assertMachineRunning(createCount)
			runner.assertRenewed(72 * time.Hour)
			if labels := f.showLease(f.name).Lease.Labels; labels["commit"] != commit {
				t.Errorf("after the push of %s the lease has the labels %v", commit, labels)
			}
		}
		engine.Do(t, http.MethodPost, "/images/"+dockerenv.Image+"/tag?repo=preview&tag="+cli, nil, nil)

		pushCommit("a", dockerenv.Image, 1)
		f.RunCommand("extend", f.name, "--ttl", "1h", "--all-owners").AssertOK()
		pushCommit("b", dockerenv.Image, 1)
		pushCommit("c", "preview:"+cli, 2)
		f.runJob("reap", vars).assertMachines(1)
		for range 2 {
			f.runJob("end", vars).assertMachines(0)
		}

		pushCommit("d", "preview:"+cli, 3)
		f.expireLease()
		if id := f.runJob("reap", vars).assertMachines(1)[0]; engine.GetCondition(t, id).Running {
			t.Error("reap did not stop the expired preview")
		}
		pushCommit("e", "preview:"+cli, 3)
	})
}

func TestExample_TerraformTestIsRepeatable(t *testing.T) {
	runOnDocker(t, func(f leaseFixture) {
		const file = "tests/box.tftest.hcl"
		f.Fixture = loadExample(f.T, filepath.Base(f.CLI), "terraform-test/main.tf", f.Env)
		f.Env["TF_VAR_owner"], f.Env["TF_VAR_image"] = f.name, dockerenv.Image
		text, err := fs.ReadFile(examples, "terraform-test/"+file)
		f.Must(err)
		f.Must(f.Write(file, string(text)))
		f.RunCLI("fmt", "-check", "-diff", "-recursive").AssertOK()

		// The second create is the resized machine, which the next test's first run does not request.
		f.sys.Proxy().AddRule(faultproxy.Rule{
			Match: f.sys.IsCreate, Nth: 2, Fault: faultproxy.DropResponse, After: func(faultproxy.Request) { f.Kill() },
		})
		f.RunCLI("test").AssertKilled()
		f.assertMachines(1)
		for range 2 {
			f.RunCLI("test").AssertOK("3 passed, 0 failed")
			f.assertMachines(0)
		}
	})
}
