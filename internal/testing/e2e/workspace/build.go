//go:build unix

package workspace

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// A Build is the provider, compiled from this checkout into a temporary directory.
type Build struct{ dir string }

// NewBuild compiles the provider.
func NewBuild() (*Build, error) {
	dir, err := os.MkdirTemp("", "crabbox-build-")
	if err != nil {
		return nil, err
	}
	b := &Build{dir: dir}
	compile := exec.Command("go", "build", "-ldflags=-s -w", "-o", b.Binary(), ".")
	compile.Dir, compile.Env = env.Root(), append(os.Environ(), "CGO_ENABLED=0")
	output, err := compile.CombinedOutput()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("building the provider: %w\n%s", err, output), b.Stop())
	}
	overrides := fmt.Sprintf("provider_installation {\n  dev_overrides { \"terraform.local/crabbox/crabbox\" = %q }\n}\n", dir)
	return b, os.WriteFile(b.Overrides(), []byte(overrides), 0o600)
}

// Binary returns the path of the executable.
func (b *Build) Binary() string { return filepath.Join(b.dir, "terraform-provider-crabbox") }

// Overrides is a TF_CLI_CONFIG_FILE that uses the build with no init, which saves hashing it for
// every command.
func (b *Build) Overrides() string { return filepath.Join(b.dir, "overrides.tfrc") }

// Env returns the variables for every command that runs the build. A killed plugin leaks its socket,
// so sockets are created where Stop removes them.
func (b *Build) Env() map[string]string { return map[string]string{"PLUGIN_UNIX_SOCKET_DIR": b.dir} }

// Install links the build into the plugin directory under home.
func (b *Build) Install(home string) error {
	dir := filepath.Join(home, ".terraform.d/plugins/terraform.local/crabbox/crabbox/0.0.1", runtime.GOOS+"_"+runtime.GOARCH)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Link(b.Binary(), filepath.Join(dir, "terraform-provider-crabbox_v0.0.1"))
}

// Stop deletes the build.
func (b *Build) Stop() error { return os.RemoveAll(b.dir) }

// Logs implements [env.Service]. A build has no logs.
func (*Build) Logs() string { return "" }
