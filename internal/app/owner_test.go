package app

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestOwner_IdentifiesStack(t *testing.T) {
	root := resolvePath(t.TempDir())
	for path, content := range map[string]string{
		"repo/stack/main.tf": "", "repo/unit/.terragrunt-cache/a/b/main.tf": "", "repo/.terragrunt-cache/a/main.tf": "",
		"repo/blue/.terraform/environment": "blue\n", "repo/blue/data/environment": "default",
	} {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(filepath.Join(root, "repo"), filepath.Join(root, "link")); err != nil {
		t.Fatal(err)
	}
	type env = map[string]string
	actor := newActor(newEnv(nil))
	localPrincipal := lease.Principal(actor.User + "@" + actor.Host)
	githubEnv := env{"GITHUB_SERVER_URL": "https://github.com", "GITHUB_REPOSITORY": "acme/api", "GITHUB_WORKSPACE": root + "/link"}
	for name, c := range map[string]struct {
		directory, setting string
		env                env
		args               []string
		expected           lease.Owner
	}{
		"local":      {directory: "repo/stack", expected: lease.Owner{Principal: localPrincipal, Directory: root + "/repo/stack"}},
		"symlink":    {directory: "link/stack", expected: lease.Owner{Principal: localPrincipal, Directory: root + "/repo/stack"}},
		"terragrunt": {directory: "repo/unit/.terragrunt-cache/a/b", expected: lease.Owner{Principal: localPrincipal, Directory: root + "/repo/unit"}},
		"codespace":  {env: env{"GITHUB_REPOSITORY": "acme/api"}, expected: lease.Owner{Principal: localPrincipal, Directory: root}},
		"setting":    {setting: " cafe\u0301 ", env: env{OwnerVar: "other"}, expected: lease.Owner{Principal: "caf\u00e9"}},
		"variable":   {env: env{OwnerVar: "team\n", "JOB_URL": "https://ci/job/a", "WORKSPACE": root}, expected: lease.Owner{Principal: "team"}},
		"github":     {directory: "repo/stack", env: githubEnv, expected: lease.Owner{Principal: "github.com/acme/api", Directory: "stack"}},
		"github, terragrunt at the root": {
			directory: "repo/.terragrunt-cache/a", env: githubEnv, expected: lease.Owner{Principal: "github.com/acme/api", Directory: "."},
		},
		"github, outside the checkout": {env: githubEnv, expected: lease.Owner{Principal: "github.com/acme/api", Directory: root}},
		"circleci": {
			directory: "repo/stack", expected: lease.Owner{Principal: "circleci/acme/api", Directory: "stack"},
			env: env{"CIRCLE_PROJECT_USERNAME": "acme", "CIRCLE_PROJECT_REPONAME": "api", "CIRCLE_WORKING_DIRECTORY": "~/repo", "HOME": root},
		},
		"jenkins with a token": {
			env: env{"JOB_URL": "https://ann:token@ci/job/a/?token=x", "WORKSPACE": root}, expected: lease.Owner{Principal: "ci/job/a", Directory: "."},
		},
		"selected workspace": {directory: "repo/blue", setting: "a", expected: lease.Owner{Principal: "a", Workspace: "blue"}},
		"TF_WORKSPACE":       {directory: "repo/blue", setting: "a", env: env{"TF_WORKSPACE": "red"}, expected: lease.Owner{Principal: "a", Workspace: "red"}},
		"TF_DATA_DIR":        {directory: "repo/blue", setting: "a", env: env{"TF_DATA_DIR": "data"}, expected: lease.Owner{Principal: "a"}},
		"test":               {setting: "a", args: []string{"tofu", "-chdir=x", "test", "-verbose"}, expected: lease.Owner{Principal: "a", Test: true}},
		"plan file test":     {setting: "a", args: []string{"test", "-chdir=test", "apply", "test"}, expected: lease.Owner{Principal: "a"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(filepath.Join(root, c.directory))
			b := Build{Env: newEnv(c.env), ParentArgs: func() []string { return c.args }}
			if actual := mustOpen(t, b, Settings{Owner: c.setting}).Owner(); actual != c.expected {
				t.Errorf("owner = %#v, expected %#v", actual, c.expected)
			}
		})
	}
}

func TestOpen_RejectsEmptyLedgerAndUnknownReaper(t *testing.T) {
	t.Parallel()
	emptyVariable := Build{Env: newEnv(nil), Environ: []string{"CRABBOX_LEDGER="}}
	for name, c := range map[string]struct {
		build    Build
		settings Settings
	}{
		"empty variable": {build: emptyVariable},
		"blank setting":  {Build{Env: newEnv(map[string]string{"CRABBOX_LEDGER": "/ledger.db"})}, Settings{Ledger: new(" ")}},
		"unknown reaper": {build: Build{Env: newEnv(map[string]string{reaperVar: "off"})}},
	} {
		_, err := c.build.Open(c.settings)
		if failure, ok := errors.AsType[*diagnostic.Error](err); !ok || failure.Code != diagnostic.CodeInvalid {
			t.Errorf("%s: error = %v, expected %s", name, err, diagnostic.CodeInvalid)
		}
	}
	mustOpen(t, emptyVariable, Settings{Ledger: new(filepath.Join(t.TempDir(), "ledger.db"))})
}
