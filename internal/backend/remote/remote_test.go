//go:build unix

package remote

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

type executorFunc func(context.Context, backend.Process) (int, error)

func (e executorFunc) Exec(ctx context.Context, _ backend.Login, p backend.Process) (int, error) {
	return e(ctx, p)
}

func (executorFunc) ExecTraits() backend.ExecTraits { return backend.ExecTraits{} }

// newLocalExecutor runs processes in dir. Like a backend, it leaves a process running when the connection drops.
func newLocalExecutor(dir string, ownGroup bool) executorFunc {
	return func(ctx context.Context, p backend.Process) (int, error) {
		cmd := exec.Command(p.Args[0], p.Args[1:]...)
		cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = dir, p.Out, p.Err, &syscall.SysProcAttr{Setsid: ownGroup}
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return 0, err
		}
		go func() {
			_, _ = io.Copy(stdin, p.In)
			_ = stdin.Close()
		}()
		done := make(chan error, 1)
		go func() { done <- cmd.Run() }()
		select {
		case <-done:
			return cmd.ProcessState.ExitCode(), nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func newScriptProcess(text string, stdin io.Reader, stdout io.Writer) backend.Process {
	return backend.Process{Args: []string{"sh", "-c", text}, In: stdin, Out: stdout, Err: io.Discard}
}

func assertNoFile(t *testing.T, dir, name string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
		t.Errorf("the command created %s", name)
	}
}

var errConnectionLost = engine.MarkTransient(errors.New("connection lost"))

func TestRun_DoesNotStartWithoutReport(t *testing.T) {
	dir, stdin := t.TempDir(), strings.NewReader("input")
	dropsOutput := executorFunc(func(ctx context.Context, p backend.Process) (int, error) {
		script := make([]byte, 4096)
		n, _ := p.In.Read(script)
		p.In, p.Out = bytes.NewReader(script[:n]), io.Discard
		_, _ = newLocalExecutor(dir, true)(ctx, p)
		return 0, errConnectionLost
	})
	_, err := Machine{Executor: dropsOutput}.Run(t.Context(), newScriptProcess("touch ran", stdin, io.Discard), time.Minute)
	if _, notStarted := errors.AsType[*NotStartedError](err); !notStarted || stdin.Len() != len("input") {
		t.Errorf("returned %v with %d bytes of input unread", err, stdin.Len())
	}
	assertNoFile(t, dir, "ran")
}

func TestRun_FailureAfterStartIsNotRetryable(t *testing.T) {
	dropsConnection := executorFunc(func(ctx context.Context, p backend.Process) (int, error) {
		_, _ = newLocalExecutor(t.TempDir(), true)(ctx, p)
		return 0, errConnectionLost
	})
	_, err := Machine{Executor: dropsConnection}.Run(t.Context(), NewSilentProcess("true"), time.Minute)
	if _, notStarted := errors.AsType[*NotStartedError](err); err == nil || notStarted {
		t.Errorf("returned %v", err)
	}
}

func TestRun_DiscardsLoginOutput(t *testing.T) {
	var stdout bytes.Buffer
	printsBanner := executorFunc(func(ctx context.Context, p backend.Process) (int, error) {
		_, _ = io.WriteString(p.Out, "Welcome!")
		return newLocalExecutor(t.TempDir(), true)(ctx, p)
	})
	code, err := Machine{Executor: printsBanner}.Run(t.Context(), newScriptProcess("cat; exit 3", strings.NewReader("\ndata"), &stdout), time.Minute)
	if code != 3 || err != nil || stdout.String() != "\ndata" {
		t.Errorf("returned %d, %v and %q", code, err, &stdout)
	}
}

func TestRun_InputErrorIsNotEOF(t *testing.T) {
	dir, readErr := t.TempDir(), errors.New("bad sector")
	stdin := io.MultiReader(strings.NewReader("partial"), iotest.ErrReader(readErr))
	// The delay allows the command to process an EOF before it is stopped.
	delayed := executorFunc(func(ctx context.Context, p backend.Process) (int, error) {
		time.Sleep(200 * time.Millisecond)
		return newLocalExecutor(dir, true)(ctx, p)
	})
	_, err := Machine{Executor: delayed}.Run(t.Context(), newScriptProcess("cat && touch complete", stdin, io.Discard), time.Minute)
	if !errors.Is(err, readErr) {
		t.Errorf("returned %v", err)
	}
	assertNoFile(t, dir, "complete")
}

func TestRun_WriteOnlyInputIsEmpty(t *testing.T) {
	stdin, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0) // nohup opens standard input write-only
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stdin.Close() }()
	m := Machine{Executor: newLocalExecutor(t.TempDir(), true)}
	if code, err := m.Run(t.Context(), newScriptProcess("cat; exit 3", stdin, io.Discard), time.Minute); code != 3 || err != nil {
		t.Errorf("returned %d, %v", code, err)
	}
	truncated := io.MultiReader(strings.NewReader("partial"), stdin)
	if _, err := m.Run(t.Context(), newScriptProcess("cat", truncated, io.Discard), time.Minute); !errors.Is(err, syscall.EBADF) {
		t.Errorf("after partial input, error = %v", err)
	}
}

// interruptOnOutput returns a context that ends at the command's first output.
func interruptOnOutput(t *testing.T) (context.Context, io.Writer) {
	ctx, interrupt := context.WithCancel(t.Context())
	return ctx, backend.WriterFunc(func(p []byte) (int, error) {
		interrupt()
		return len(p), nil
	})
}

func TestRun_InterruptsCommandWithoutProcessGroup(t *testing.T) {
	dir := t.TempDir()
	ctx, stdout := interruptOnOutput(t)
	p := newScriptProcess("trap 'touch interrupted; exit' INT; echo; for n in $(seq 600); do sleep 0.05; done", strings.NewReader(""), stdout)
	if _, err := (Machine{Executor: newLocalExecutor(dir, false)}).Run(ctx, p, time.Minute); !errors.Is(err, context.Canceled) {
		t.Errorf("returned %v", err)
	}
	if _, err := os.Stat(filepath.Join(dir, "interrupted")); err != nil {
		t.Error(err)
	}
}

func TestRun_DoesNotSignalExitedCommand(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	var connectionCount atomic.Int32
	staysConnected := executorFunc(func(connectionCtx context.Context, p backend.Process) (int, error) {
		if connectionCount.Add(1) == 1 {
			_, _ = newLocalExecutor(t.TempDir(), true)(connectionCtx, p)
			interrupt()
			<-connectionCtx.Done()
		}
		return 0, nil
	})
	_, err := Machine{Executor: staysConnected}.Run(ctx, NewSilentProcess("true"), time.Minute)
	if !errors.Is(err, context.Canceled) || connectionCount.Load() != 1 {
		t.Errorf("returned %v after %d connections", err, connectionCount.Load())
	}
}

func TestRun_ReportsFailedStop(t *testing.T) {
	ctx, stdout := interruptOnOutput(t)
	failsAfterInterrupt := executorFunc(func(connectionCtx context.Context, p backend.Process) (int, error) {
		if ctx.Err() != nil {
			return 0, errConnectionLost
		}
		return newLocalExecutor(t.TempDir(), true)(connectionCtx, p)
	})
	if _, err := (Machine{Executor: failsAfterInterrupt}).Run(ctx, newScriptProcess("echo; sleep 1", strings.NewReader(""), stdout), time.Minute); !errors.Is(err, ErrMayBeRunning) {
		t.Errorf("returned %v", err)
	}
}

func TestRun_ReportsCommandOfAnotherUser(t *testing.T) {
	// Only root could start another user's process, so stopScript runs a kill that fails.
	const denied = `echo "kill: Operation not permitted" >&2; return 1`
	cases := map[string]string{
		"with no /proc":             `read() { return 1; }; kill() { ` + denied + `; }`,
		"a child in the same group": `read() { return 1; }; kill() { case $2 in -*) ` + denied + `; esac; return 1; }`,
	}
	if runtime.GOOS == "linux" {
		cases["detected only through /proc"] = `kill() { return 1; }`
	}
	for name, functions := range cases {
		t.Run(name, func(t *testing.T) {
			ctx, stdout := interruptOnOutput(t)
			stdin, stdinWriter := io.Pipe()
			defer func() { _ = stdinWriter.Close() }()
			unprivileged := executorFunc(func(connectionCtx context.Context, p backend.Process) (int, error) {
				if ctx.Err() != nil {
					p.Args[2] = "sleep() { :; }; " + functions + "\n" + p.Args[2]
				}
				return newLocalExecutor(os.TempDir(), true)(connectionCtx, p)
			})
			if _, err := (Machine{Executor: unprivileged}).Run(ctx, newScriptProcess("echo; exec cat", stdin, stdout), time.Minute); !errors.Is(err, ErrMayBeRunning) {
				t.Errorf("returned %v", err)
			}
		})
	}
}

func TestStop_TreatsZombieAsStopped(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	// A container's first process often does not reap child processes.
	cmd := exec.Command("sleep", "60")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	err := Machine{Executor: newLocalExecutor(t.TempDir(), true)}.stopProcess(t.Context(), cmd.Process.Pid, cmd.Process.Pid)
	if waitErr := cmd.Wait(); err != nil || waitErr == nil {
		t.Errorf("returned %v, and the command ended with %v", err, waitErr)
	}
}

func TestRun_RejectsMissingOrInvalidReport(t *testing.T) {
	tag := regexp.MustCompile(`~crabbox-\w+:`)
	// Process 1 and its group never belong to the command.
	for _, report := range []string{"", "1 1\n", "7 0\n", "-7 7\n", "malformed\n"} {
		sendsInvalidReport := executorFunc(func(ctx context.Context, p backend.Process) (int, error) {
			script := make([]byte, 4096)
			_, _ = p.In.Read(script)
			_, _ = io.WriteString(p.Out, string(tag.Find(script))+report)
			if n, _ := p.In.Read(make([]byte, 1)); n > 0 {
				t.Errorf("after the report %q the command was started", report)
			}
			return 0, ctx.Err()
		})
		_, err := Machine{Executor: sendsInvalidReport}.Run(t.Context(), NewSilentProcess("true"), 50*time.Millisecond)
		if _, notStarted := errors.AsType[*NotStartedError](err); !notStarted {
			t.Errorf("report %q: error = %v", report, err)
		}
	}
}
