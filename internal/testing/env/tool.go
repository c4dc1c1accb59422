// Package env finds and runs the real systems that tests depend on, and isolates tests from
// the user's systems. Its subpackages start Docker, Kubernetes, PostgreSQL and sshd.
package env

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// ErrUnavailable marks a system that this machine lacks or has no permission to start.
var ErrUnavailable = errors.New("unavailable")

// toolByCommand contains the scripts/tools.sh argument for the commands that are not named after it.
var toolByCommand = map[string]string{
	"agent-sandbox-controller": "agent-sandbox",
	"busybox-static":           "busybox",
	"ctr":                      "containerd",
	"dockerd":                  "docker",
	"initdb":                   "postgres",
	"kube-apiserver":           "kubernetes",
	"kube-controller-manager":  "kubernetes",
}

// Root returns the checkout that this package was compiled from.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// FindTool returns the path of a command in .tools/bin or else on PATH.
// The error is an ErrUnavailable with installation instructions. Under -short no tool is found.
func FindTool(command string) (string, error) {
	if isShortMode() {
		return "", fmt.Errorf("%s is %w under -short", command, ErrUnavailable)
	}
	for _, candidate := range []string{filepath.Join(Root(), ".tools", "bin", command), command} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	tool, ok := toolByCommand[command]
	if !ok {
		tool = command
	}
	return "", fmt.Errorf("%s is %w: add it to PATH or run `scripts/tools.sh %s`", command, ErrUnavailable, tool)
}

// isShortMode is testing.Short, which panics outside a test: the demo uses this package too.
func isShortMode() bool { return testing.Testing() && flag.Parsed() && testing.Short() }

// RequireTool is FindTool for a test, which is skipped or failed by Check if the command is missing.
func RequireTool(tb testing.TB, command string) string {
	tb.Helper()
	path, err := FindTool(command)
	Check(tb, err)
	return path
}

// Check fails the test on an error, except that ErrUnavailable skips it. With CI=true,
// ErrUnavailable fails it too, except under -short.
func Check(tb testing.TB, err error) {
	tb.Helper()
	switch {
	case errors.Is(err, ErrUnavailable) && (isShortMode() || os.Getenv("CI") != "true"):
		tb.Skip(err)
	case err != nil:
		tb.Fatal(err)
	}
}
