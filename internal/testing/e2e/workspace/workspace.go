//go:build unix

// Package workspace runs real command-line tools in a dedicated working directory and home directory.
package workspace

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// A Workspace is a Terraform configuration's directory. It runs one command at a time.
type Workspace struct {
	Dir  string
	Home string
	Env  map[string]string

	mu      sync.Mutex
	running *os.Process
}

// A Result is a command's output and exit code.
type Result struct {
	// Output is stdout and stderr, interleaved.
	Output   string
	Stdout   string
	ExitCode int
}

// Contains reports whether the output contains text, regardless of the CLI's line wrapping.
func (r Result) Contains(text string) bool {
	return strings.Contains(strings.Join(strings.Fields(r.Output), " "), text)
}

// Run runs a program in a new process group, and waits for it.
func (w *Workspace) Run(program string, args ...string) (Result, error) {
	vars := []string{"CHECKPOINT_DISABLE=1", "TF_IN_AUTOMATION=1", "TF_INPUT=0", "TF_CLI_ARGS=-no-color", "NO_COLOR=1"}
	for name, value := range w.Env {
		vars = append(vars, name+"="+value)
	}
	var combined, stdout buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = w.Dir, env.Environ(w.Home, vars...)
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&combined, &stdout), &combined
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = 5 * time.Second

	w.mu.Lock()
	err := cmd.Start()
	w.running = cmd.Process
	w.mu.Unlock()
	if err != nil {
		return Result{}, err
	}
	err = cmd.Wait()
	w.mu.Lock()
	w.running = nil
	w.mu.Unlock()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = nil
	}
	return Result{Output: combined.text.String(), Stdout: stdout.text.String(), ExitCode: cmd.ProcessState.ExitCode()}, err
}

// PID is the running command's process ID, which is also its process group ID, or 0 if no command is running.
func (w *Workspace) PID() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running == nil {
		return 0
	}
	return w.running.Pid
}

// Signal sends a signal to the running command only.
func (w *Workspace) Signal(signal syscall.Signal) {
	if pid := w.PID(); pid != 0 {
		_ = syscall.Kill(pid, signal) // the process may have just exited
	}
}

// Kill kills the running command and its plugins simultaneously, as a cancelled CI job does.
func (w *Workspace) Kill() { w.SignalGroup(syscall.SIGKILL) }

// SignalGroup sends a signal to the running command and its plugins.
func (w *Workspace) SignalGroup(signal syscall.Signal) {
	if pid := w.PID(); pid != 0 {
		_ = syscall.Kill(-pid, signal) // the process may have just exited
	}
}

// Write creates a file in the workspace.
func (w *Workspace) Write(name, content string) error {
	path := filepath.Join(w.Dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o600)
}

// buffer accepts writes from both of a command's streams.
type buffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}
