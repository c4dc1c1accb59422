package dockerenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// CopyIDFrom restarts the engine with the ID of other, to simulate a host cloned from the same image.
func (e *Engine) CopyIDFrom(other *Engine) error {
	// Docker 20.10 stores its ID in key.json, and later versions in engine-id.
	for _, name := range []string{"key.json", "data/root/engine-id"} {
		id, err := os.ReadFile(other.resolvePath(name))
		if err == nil {
			err = os.WriteFile(e.resolvePath(name), id, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return e.Restart()
}

// UseStorageDriver restarts the engine with the driver, which hides the containers of any other driver.
func (e *Engine) UseStorageDriver(driver string) error {
	var settings map[string]string
	data, err := os.ReadFile(e.resolvePath("daemon.json"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &settings); err != nil {
		return err
	}
	settings["storage-driver"] = driver
	if data, err = json.Marshal(settings); err != nil {
		return err
	}
	if err := os.WriteFile(e.resolvePath("daemon.json"), data, 0o600); err != nil {
		return err
	}
	return e.Restart()
}

// FillDisk shrinks the engine's file system to its used size. restore resets its size.
func (e *Engine) FillDisk() (restore func() error, _ error) {
	err := e.runInDataRoot(`set -- "$1" $("$0" stat -f -c '%b %f %S' "$1"); "$0" mount -o remount,size=$((($2 - $3) * $4)) tmpfs "$1"`)
	return func() error { return e.runInDataRoot(`"$0" mount -o remount,size=50% tmpfs "$1"`) }, err
}

// runInDataRoot runs a script in the engine's namespaces, with busybox as $0 and the engine's disk as $1.
func (e *Engine) runInDataRoot(script string) error {
	busybox, err := env.FindTool("busybox-static")
	if err != nil {
		return err
	}
	output, err := exec.CommandContext(context.Background(), busybox, "nsenter", "-m", "-p", "-t", strconv.Itoa(e.daemon.PID()),
		"--", "sh", "-ec", script, busybox, filepath.Join(e.dir, "data")).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// resolvePath returns a path in the engine's directory, resolved in the engine's mount namespace.
func (e *Engine) resolvePath(name string) string {
	return filepath.Join(fmt.Sprintf("/proc/%d/root", e.daemon.PID()), e.dir, name)
}
