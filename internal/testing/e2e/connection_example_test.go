//go:build unix

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestConnectionExample_AcceptsCloudInitWarnings(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile("../../../examples/connection/main.tf")
	env.Must(t, err)
	command := regexp.MustCompile(`inline = \["(.*)"\]`).FindSubmatch(example)[1]
	for exitCode, expectSuccess := range map[int]bool{0: true, 1: false, 2: true} {
		directory := t.TempDir()
		env.Must(t, os.Symlink("/bin/sh", filepath.Join(directory, "cloud-init")))
		// As cloud-init, the shell runs its first argument, the file "status".
		env.Must(t, os.WriteFile(filepath.Join(directory, "status"), fmt.Appendf(nil, "exit %d\n", exitCode), 0o600))
		shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", string(command))
		shell.Dir, shell.Env = directory, []string{"PATH=" + directory}
		if err := shell.Run(); (err == nil) != expectSuccess {
			t.Errorf("cloud-init exits with %d: error = %v, expected success = %t", exitCode, err, expectSuccess)
		}
	}
}
