//go:build linux

package e2e

import (
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/sshenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

// A workflow is the part of a GitHub Actions file that the example uses.
type workflow struct {
	Env  map[string]string
	Jobs map[string]struct {
		Env   map[string]string
		Steps []workflowStep
	}
}

type workflowStep struct{ Name, Uses, If, Run string }

// A workflowRunner runs the example's jobs as GitHub does, against a simulated cluster whose guests are one sshd.
type workflowRunner struct {
	*testing.T
	*Fixture
	workflow workflow
	contexts map[string]string
	pve      *proxmoxsim.Server
	sshd     *sshenv.Server
}

// newRunner returns a runner that has checked out a repository with the example's configuration and a Makefile.
func newRunner(t *testing.T) workflowRunner {
	r := workflowRunner{T: t, Fixture: loadExample(t, "terraform", "github-actions/main.tf", nil)}
	r.pve, r.sshd = proxmoxsimtest.Start(t, proxmoxsim.Options{}), sshenv.New(t)
	text, err := fs.ReadFile(examples, "github-actions/test.yml")
	r.Must(err)
	r.Must(yaml.Unmarshal(text, &r.workflow))
	r.Must(r.Write("Makefile", "test:\n\t@cat 'data/my file'\n"))
	r.Must(r.Write("data/my file", "the tests ran\n"))
	r.Must(r.Write(".git/config", "the checkout's token"))

	build, cluster := Provider.Get(t), r.pve.Env()
	r.Must(build.Install(r.Home))
	r.contexts = map[string]string{
		"secrets.CRABBOX_LEDGER": Postgres.Get(t).NewDatabase(t), "vars.PROXMOX_URL": cluster["CRABBOX_PROXMOX_API_URL"],
		"vars.PROXMOX_TOKEN_ID": cluster["CRABBOX_PROXMOX_TOKEN_ID"], "secrets.PROXMOX_TOKEN_SECRET": cluster["CRABBOX_PROXMOX_TOKEN_SECRET"],
		"github.run_id": "1658821493", "github.run_attempt": "1",
	}
	r.Env = build.Env()
	r.Env["RUNNER_TEMP"] = t.TempDir()
	r.Env["PATH"] = strings.Join([]string{filepath.Dir(build.Binary()), filepath.Dir(r.CLI), r.sshd.CreateClientPath()}, ":")
	return r
}

var expressionPattern = regexp.MustCompile(`\$\{\{ (.+?) \}\}`)

func (r workflowRunner) expandExpressions(text string) string {
	return expressionPattern.ReplaceAllStringFunc(text, func(match string) string {
		value, isDefined := r.contexts[expressionPattern.FindStringSubmatch(match)[1]]
		if !isDefined {
			r.Fatalf("the test has no value for %s", match)
		}
		return value
	})
}

// runJob requires each step to succeed, and returns their output. afterStep is called between steps.
func (r workflowRunner) runJob(name string, afterStep func(workflowStep)) (output string) {
	job := r.workflow.Jobs[name]
	for _, variables := range []map[string]string{r.workflow.Env, job.Env} {
		for name, value := range variables {
			r.Env[name] = r.expandExpressions(value)
		}
	}
	for _, step := range job.Steps {
		if step.Uses == "" {
			output += r.Exec("bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", r.expandExpressions(step.Run)).AssertOK().Output
			afterStep(step)
		}
	}
	return output
}

// bootGuest installs the VM's keys as cloud-init does, and starts sshd.
func (r workflowRunner) bootGuest(step workflowStep) {
	if step.Name == "Lease a VM" {
		keys, err := url.PathUnescape(r.pve.ListCreatedGuests()[0].Config["sshkeys"])
		r.Must(err)
		r.sshd.Authorize(keys)
		r.sshd.Start()
	}
}

func TestExample_GitHubActions(t *testing.T) {
	t.Parallel()
	r := newRunner(t)
	if output := r.runJob("test", r.bootGuest); !strings.Contains(output, "the tests ran") {
		t.Errorf("the job printed:\n%s", output)
	}
	r.pve.WaitUntilIdle()
	if cloneCount, remaining := r.pve.Counts().ClonesRequested, r.pve.ListCreatedGuests(); cloneCount != 1 || len(remaining) > 0 {
		t.Errorf("the job created %d VMs and did not delete %v", cloneCount, remaining)
	}
	for _, excludedPath := range []string{".git", ".terraform", "terraform.tfstate"} {
		if _, err := os.Stat(filepath.Join(r.sshd.Home, "src", excludedPath)); err == nil {
			t.Errorf("%s was copied to the VM", excludedPath)
		}
	}
	if steps := r.workflow.Jobs["test"].Steps; steps[len(steps)-1].If != "always()" {
		t.Error("a failed step would skip the clean-up")
	}
	if r.runJob("reap", r.bootGuest) == "" {
		t.Error("the scheduled job printed no output")
	}
}
