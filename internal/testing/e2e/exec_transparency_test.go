//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func execProcessList(f execFixture) {
	// Without a PID namespace, the list includes the local processes, which start with a path.
	marker := rand.Text()
	const script = `for p in /proc/[0-9]*; do tr '\0' ' ' <$p/cmdline; echo; done 2>/dev/null | grep -v '^/' | grep "$0" >&2; exit 3`
	actual := f.runExec(nil, "--", "sh", "-c", script, marker)
	for process := range strings.Lines(actual.stderr) {
		if !strings.HasPrefix(process, "sh -c for p in") && !strings.HasPrefix(process, "grep ") {
			f.Errorf("another process has the command in its arguments: %s", process)
		}
	}
	if actual.exitCode != 3 || !strings.Contains(actual.stderr, marker) {
		f.Errorf("exec returned %v", actual)
	}
}

func execSignals(f execFixture) {
	f.assertResult(execResult{exitCode: 137}, "--", "sh", "-c", "kill -KILL $$")
	f.assertResult(execResult{exitCode: 130}, "--", "sh", "-c", "kill -INT $$; sleep 5")
	f.assertResult(execResult{exitCode: 143}, "--", "sh", "-c", "kill -TERM 0")
}

func execUnreadInput(f execFixture) {
	input := bytes.Repeat([]byte("input"), 200_000)
	for range f.selectSize(1, 18) {
		if actual := f.runExec(bytes.NewReader(input), "--", "sh", "-c", "head -c 5; exit 4"); actual != (execResult{exitCode: 4, stdout: "input"}) {
			f.Fatalf("exec returned %v", actual)
		}
	}
}

// The reader consumes 200 kB a second, so the command exits long before its output has been read.
func execSlowReader(f execFixture) {
	const chunkSize = 20_000
	size := f.selectSize(400_000, 4_000_000)
	process := f.startExec("head", "-c", strconv.Itoa(size), "/dev/zero")
	env.Must(f, process.stdin.Close())
	for readCount := 0; readCount < size; readCount += chunkSize {
		if _, err := io.CopyN(io.Discard, process.stdout, chunkSize); err != nil {
			f.Fatalf("the output ended after %d bytes: %v", readCount, process.waitForExit())
		}
		time.Sleep(100 * time.Millisecond)
	}
	if actual := process.waitForExit(); actual != (execResult{}) {
		f.Errorf("exec returned %v", actual)
	}
}

// The command exits while every buffer between it and the reader is full.
func execStalledReader(f execFixture) {
	const lineLength = 4001
	process := f.startExec("--", "sh", "-c", `line=$(printf %04000d 0)
		(i=0; while [ $i -lt 5000 ] && echo $line; do i=$((i + 1)); echo $i >>counts; done) & sleep 1; kill $! 2>/dev/null; exit 5`)
	env.Must(f, process.stdin.Close())
	_, _ = process.stdout.Peek(1)
	time.Sleep(time.Duration(f.selectSize(4, 13)) * time.Second) // Docker drops unread output after 2 s, and Kubernetes after 5 to 10 s
	actual := process.waitForExit()
	lineCount, err := strconv.Atoi(strings.TrimSpace(f.runExec(nil, "--", "sh", "-c", "tail -n 1 counts; rm counts").stdout))
	env.Must(f, err)
	if actual.exitCode != 5 || len(actual.stdout) < lineCount*lineLength {
		f.Errorf("exec returned code %d and %d of %d bytes: %s", actual.exitCode, len(actual.stdout), lineCount*lineLength, actual.stderr)
	}
}

func execFlagsEndAtCommand(f execFixture) {
	f.assertResult(execResult{stdout: "--user|--|-l|"}, "--timeout", "1m", "printf", "%s|", "--user", "--", "-l")
}

func execTerminalCommand(f execFixture) {
	f.assertFailure([]string{"-t", "true"}, "usage", "terminal")
	cmd := f.newExecCommand("-it", "sh", "-c", `test -t 0 && test -t 1 && echo "on $0"; exit 6`, "a terminal")
	cmd.SysProcAttr = nil
	terminal, err := pty.Start(cmd)
	env.Must(f, err)
	defer func() { _ = terminal.Close() }()
	output, _ := io.ReadAll(terminal) // the read ends with EIO
	_ = cmd.Wait()
	expected := execResult{exitCode: 6, stdout: "on a terminal"}
	if f.gateway != nil {
		expected = execResult{exitCode: 125, stdout: "--tty"}
	}
	if cmd.ProcessState.ExitCode() != expected.exitCode || !strings.Contains(string(output), expected.stdout) {
		f.Errorf("exec returned code %d and %q, expected %v", cmd.ProcessState.ExitCode(), output, expected)
	}
}

func TestExec_RunsAsBackgroundJob(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	job := f.newExecCommand("--", "sh", "-c", "sleep 0.3; exit 7")
	shell := exec.CommandContext(t.Context(), "bash", append([]string{"-mc", `"$@" & wait $!`, "bash"}, job.Args...)...)
	shell.Env = job.Env
	terminal, err := pty.Start(shell)
	env.Must(t, err)
	defer func() { _ = terminal.Close() }()
	output, _ := io.ReadAll(terminal)
	if _ = shell.Wait(); shell.ProcessState.ExitCode() != 7 {
		t.Errorf("the job ended with code %d: %s", shell.ProcessState.ExitCode(), output)
	}
}

func TestExec_AddsNoProcessOnDocker(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	f.assertResult(execResult{stdout: "0\n"}, "--", "sh", "-c", "echo $PPID")
}

func TestExec_WaitsForRestartingContainer(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	sys := f.sys.(*dockertest.System) //nolint:forcetypeassert // it is the fixture's kind
	// The container exits at each start until the fifth, so that Docker's restart delay exceeds one second.
	const script = `until [ -e /crash ]; do sleep 0.1; done; echo >>/starts; [ $(wc -l </starts) -gt 5 ] && exec sleep 1000; exit 1`
	f.spec = fmt.Appendf(nil, `{"image": "busybox:local", "restart": "always", "command": ["sh", "-c", %q]}`, script)
	f = f.acquireNewLease()
	f.runExec(nil, "--", "touch", "/crash")
	for deadline := time.Now().Add(execTimeout); time.Now().Before(deadline); {
		var inspected struct{ RestartCount int }
		if sys.Do(t, http.MethodGet, "/containers/"+f.lease.Machine.NativeID+"/json", nil, &inspected); inspected.RestartCount >= 5 {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	if actual := f.runExec(nil, "--", "echo", "ran"); actual.exitCode != 0 || actual.stdout != "ran\n" {
		t.Errorf("exec returned %v", actual)
	}
}

func TestExec_ReportsUnknownJumpHost(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "proxmox_vm")
	proxy := "ProxyCommand=ssh -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=yes -W 127.0.0.1:%p jump.invalid"
	actual := f.assertFailure([]string{"--ssh-option", proxy, "--", "true"}, "Host key verification failed")
	if strings.Contains(actual.stderr, "pinned") || strings.Contains(actual.stderr, "Waiting") {
		t.Errorf("exec returned %v", actual)
	}
}
