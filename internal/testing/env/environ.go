package env

import (
	"os"
	"regexp"
	"slices"
	"strings"
)

var (
	settingVars = regexp.MustCompile(`(?i)^((CRABBOX|PROXMOX_VE|PM|DAYTONA|DOCKER|KUBE|KUBERNETES|TF|TG|TOFU|TERRAGRUNT)_|PG|(KUBECONFIG|XDG_STATE_HOME|(HTTP|HTTPS|ALL|NO)_PROXY)=)`)
	// ciVars identify a CI job, from which the provider derives a lease's owner and a change's actor.
	ciVars   = regexp.MustCompile(`^((GITHUB|GITLAB|CI|CIRCLE|JENKINS|JOB|BUILD|BITBUCKET|SYSTEM|TFC|TFE|ATLANTIS|TEAMCITY|CODEBUILD)_|BUILDKITE|CIRCLECI=|DRONE|TRAVIS|WORKSPACE=)`)
	homeVars = regexp.MustCompile(`^(HOME|XDG_\w+_HOME)=`)
)

// affectsTests reports whether a NAME=value entry could direct a test to the user's systems.
func affectsTests(entry string) bool {
	return (settingVars.MatchString(entry) || ciVars.MatchString(entry)) && !strings.HasPrefix(entry, "CRABBOX_TEST_")
}

// ReaperVar is "external" in every test, so that no background reaper remains afterwards. A test of
// the reaper sets it to "".
const ReaperVar = "CRABBOX_REAPER"

// ClearEnv unsets every backend, ledger, owner, CI, Terraform and proxy variable but CRABBOX_TEST_*,
// and sets [ReaperVar]. TestMain calls it first.
func ClearEnv() {
	for _, entry := range os.Environ() {
		if affectsTests(entry) {
			name, _, _ := strings.Cut(entry, "=")
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv(ReaperVar, "external")
}

// Environ returns the environment for a child process: this process's without the variables that ClearEnv unsets,
// with HOME set to home so that no default configuration is found, and then the extra entries.
func Environ(home string, extra ...string) []string {
	retained := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return affectsTests(entry) || homeVars.MatchString(entry) || strings.HasPrefix(entry, "CI=")
	})
	return slices.Concat(retained, []string{"HOME=" + home, ReaperVar + "=external"}, extra)
}
