package pgenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// nobodyID is the user and group ID that daemons run as when the tests run as root, which the daemons reject.
const nobodyID = 65534

// A workDirectory is a daemon's directory, owned by the user that the daemon runs as.
type workDirectory struct {
	dir    string
	asRoot bool
}

func newWorkDirectory() (*workDirectory, error) {
	w, parent := &workDirectory{asRoot: os.Geteuid() == 0}, ""
	if w.asRoot {
		// Root's TMPDIR may be inaccessible to other users.
		parent = "/tmp"
	}
	var err error
	if w.dir, err = os.MkdirTemp(parent, "cbx-pg-"); err != nil {
		return nil, err
	}
	return w, w.changeOwner(w.dir)
}

func (w *workDirectory) changeOwner(path string) error {
	if !w.asRoot {
		return nil
	}
	return os.Chown(path, nobodyID, nobodyID)
}

func (w *workDirectory) writeFile(name, content string) error {
	path := filepath.Join(w.dir, name)
	return errors.Join(os.WriteFile(path, []byte(content), 0o600), w.changeOwner(path))
}

// newCommand prepares a tool to run in the directory, as its owner.
func (w *workDirectory) newCommand(tool string, args ...string) (*exec.Cmd, error) {
	path, err := env.FindTool(tool)
	if err != nil {
		return nil, err
	}
	if w.asRoot {
		if path, err = w.ensureAccessible(path); err != nil {
			return nil, err
		}
	}
	cmd := exec.CommandContext(context.Background(), path, args...)
	cmd.Dir = w.dir
	if w.asRoot {
		runAsNobody(cmd)
	}
	return cmd, nil
}

// ensureAccessible copies a tool's installation into the directory if the checkout is inaccessible to other users.
func (w *workDirectory) ensureAccessible(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	tools, relativePath, pinned := strings.Cut(path, "/.tools/")
	if !pinned || isWorldAccessible(path) {
		return path, nil
	}
	name, _, _ := strings.Cut(relativePath, "/")
	if _, err := os.Stat(filepath.Join(w.dir, name)); err != nil {
		script := fmt.Sprintf(`cp -RPp "$1" "$2" && chown -hR %d "$2"`, nobodyID)
		cmd := exec.CommandContext(context.Background(), "sh", "-c", script, "sh", filepath.Join(tools, ".tools", name), filepath.Join(w.dir, name))
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("copy %s: %w\n%s", name, err, output)
		}
	}
	return filepath.Join(w.dir, relativePath), nil
}

func isWorldAccessible(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o001 != 0 && (path == "/" || isWorldAccessible(filepath.Dir(path)))
}
