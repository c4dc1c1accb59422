//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// The engine has no registry access, so the base image is empty: the binary must need no other file to start.
func TestImage_RunsOperatorCommands(t *testing.T) {
	t.Parallel()
	_, runShell := cloneRepository(t)
	sys := dockertest.New(t)
	launcher, err := filepath.EvalSymlinks(env.RequireTool(t, "dockerd"))
	env.Must(t, err)
	path := filepath.Join(filepath.Dir(launcher), "usr", "bin") + ":" + os.Getenv("PATH")
	dockerSetup := "set -e; export PATH='" + path + "' DOCKER_HOST='" + sys.Engine.Host() + "'; "

	runShell(dockerSetup + "make image IMAGE=crabbox-reap:test IMAGE_FLAGS='--build-arg BASE=scratch'").AssertOK()
	defer runShell(dockerSetup + "docker rmi crabbox-reap:test")
	// The restrictions are those of the example CronJob.
	const dockerRun = "docker run --rm --pull never --network none --read-only --cap-drop ALL --tmpfs /data:uid=65532 crabbox-reap:test "
	runShell(dockerSetup + dockerRun + "migrate --ledger /data/ledger.db").AssertOK("Created the ledger")
	runShell(dockerSetup + dockerRun + "reap --yes --ledger /data/ledger.db").AssertFails("ledger_missing")
}
