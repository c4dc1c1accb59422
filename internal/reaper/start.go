package reaper

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
)

const (
	// Flag runs the reap command as the background reaper.
	Flag = "background"

	startTimeout = 30 * time.Second
	// minLifetime prevents a lease that cannot be reaped from restarting the reaper at every call.
	minLifetime = time.Minute
	readyLine   = "ready\n"
)

// A Command describes how to run the background reaper.
type Command struct {
	Executable string
	Environ    []string
	// Input is written to the process's standard input.
	Input io.Reader
}

// IsHealthy reports whether a reaper runs and need not be replaced. One that is failing is replaced,
// since the caller may have newer credentials.
func (f Files) IsHealthy() bool {
	status, _ := f.ReadStatus() // Start reports the error
	return status != nil && (status.Error == "" || time.Since(status.StartedAt) < minLifetime)
}

// Start starts the reaper unless a healthy one runs, and returns once it holds its lock.
func (f Files) Start(command Command) error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	startLock := flock.New(string(f) + ".start")
	if acquired, err := acquireLock(context.Background(), startLock, startTimeout); !acquired {
		return cmp.Or(err, fmt.Errorf("%s is still locked after %s", startLock.Path(), startTimeout))
	}
	defer func() { _ = startLock.Close() }() // also released at exit
	if f.IsHealthy() {
		return nil
	}
	if status, err := f.ReadStatus(); err != nil {
		return err
	} else if status != nil && os.Remove(f.lockPath()) != nil { // a reaper exits when its lock file is removed
		return nil
	}

	// The process runs from a copy, because a running program cannot be overwritten, as init and an upgrade do.
	// Windows cannot remove the copy until the next start.
	directory := string(f) + ".bin"
	defer func() { _ = os.RemoveAll(directory) }()
	executable, err := copyExecutable(command.Executable, directory)
	if err != nil {
		return fmt.Errorf("copying the executable: %w", err)
	}
	cmd := exec.Command(executable, "reap", "--"+Flag) //nolint:gosec,noctx // this program, as a detached process
	cmd.Env, cmd.Stdin = command.Environ, command.Input
	return startDetached(cmd)
}

func copyExecutable(source, directory string) (string, error) {
	if err := errors.Join(os.RemoveAll(directory), os.Mkdir(directory, 0o700)); err != nil {
		return "", err
	}
	// A concurrent fork would inherit the open file, and executing it would then fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	input, err := os.Open(source)
	if err != nil {
		return "", err
	}
	defer func() { _ = input.Close() }() // it is only read
	path := filepath.Join(directory, diagnostic.Program+executableSuffix)
	output, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700) //nolint:gosec // an executable
	if err != nil {
		return "", err
	}
	_, err = io.Copy(output, input)
	return path, errors.Join(err, output.Close())
}

// startDetached waits for the one line that the process writes with [ReportStart].
func startDetached(cmd *exec.Cmd) error {
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	detachProcess(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	defer time.AfterFunc(startTimeout, func() { _ = cmd.Process.Kill() }).Stop()
	line, _ := bufio.NewReader(output).ReadString('\n')
	if line != readyLine {
		exitErr := cmd.Wait()
		return errors.New(cmp.Or(strings.TrimSpace(line), fmt.Sprint("the process ended before it was ready: ", exitErr)))
	}
	go func() { _ = cmd.Wait() }() // prevents a zombie process if the child exits first
	return nil
}

// ReportStart reports to the parent process whether the reaper has started.
func ReportStart(parent io.Writer, err error) {
	line := readyLine
	if err != nil {
		line = diagnostic.SanitizeText(err.Error()) + "\n"
	}
	_, _ = io.WriteString(parent, line) // the parent may have been killed
}
