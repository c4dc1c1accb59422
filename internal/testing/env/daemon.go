package env

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// A Daemon is a child process that, on Linux, is killed when this process exits.
type Daemon struct {
	process    *os.Process
	stopSignal syscall.Signal
	logPath    string
	exited     chan struct{}
}

// StartDaemon runs cmd in dir with a clean environment, appending its output to dir/name.log.
// It receives stopSignal from Stop, or when this process exits.
func StartDaemon(name, dir string, cmd *exec.Cmd, stopSignal syscall.Signal) (*Daemon, error) {
	d := &Daemon{stopSignal: stopSignal, logPath: filepath.Join(dir, name+".log"), exited: make(chan struct{})}
	log, err := os.OpenFile(d.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, Environ(dir, cmd.Env...), log, log
	setParentDeathSignal(cmd, stopSignal)

	started := make(chan error)
	go func() {
		// The kernel sends the signal when the thread that forked ends, so that thread stays locked until the child exits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(d.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	d.process = cmd.Process
	return d, nil
}

// WaitUntil is the package's WaitUntil, but fails when the daemon exits. The error contains its log.
func (d *Daemon) WaitUntil(checkReady func(context.Context) error) error {
	if err := pollUntilReady(d.exited, checkReady); err != nil {
		return fmt.Errorf("%w\n%s", err, d.Logs())
	}
	return nil
}

// PID returns the daemon's process ID.
func (d *Daemon) PID() int { return d.process.Pid }

// Stop terminates the daemon and waits for it. It is a no-op if the daemon has exited.
func (d *Daemon) Stop() {
	_ = d.process.Signal(d.stopSignal)
	<-d.exited
}

// Logs returns the last lines that the daemon has printed.
func (d *Daemon) Logs() string {
	content, err := os.ReadFile(d.logPath)
	if err != nil {
		return err.Error()
	}
	lines := strings.SplitAfter(string(content), "\n")
	return fmt.Sprintf("--- %s\n%s", filepath.Base(d.logPath), strings.Join(lines[max(0, len(lines)-20):], ""))
}
