//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// connectCases are the behaviours that every backend must have.
var connectCases = map[string]func(execFixture){
	"ExecBinaryInput":       execBinaryInput,
	"ExecLargeOutput":       execLargeOutput,
	"ExecUnreadInput":       execUnreadInput,
	"ExecSlowReader":        execSlowReader,
	"ExecStalledReader":     execStalledReader,
	"ExecExitCodes":         execExitCodes,
	"ExecSignals":           execSignals,
	"ExecProcessList":       execProcessList,
	"ExecArguments":         execArguments,
	"ExecFlagsEndAtCommand": execFlagsEndAtCommand,
	"ExecInterrupt":         interruptExec,
	"ExecClosedPipe":        execClosedPipe,
	"ExecLostSession":       execLostSession,
	"ExecShell":             execShell,
	"ExecTerminalCommand":   execTerminalCommand,
	"CopyRoundTrip":         copyRoundTrip,
	"CopyDestinations":      copyToDestinations,
	"CopyLargeFile":         copyLargeFile,
	"CopyInterrupt":         interruptCopy,
	"PortForward":           forwardLocalPort,
	"PortForwardStdio":      forwardStdio,
	"UnusableLease":         connectUnusableLease,
}

// dockerOnlyCases run on the other backends only in the full matrix.
var dockerOnlyCases = []string{
	"ExecSlowReader", "ExecStalledReader", "ExecSignals", "ExecFlagsEndAtCommand", "ExecTerminalCommand",
	"CopyDestinations", "CopyLargeFile", "CopyInterrupt", "PortForwardStdio",
}

func TestConnect_Conformance(t *testing.T) {
	t.Parallel()
	// Both kinds of Proxmox guest use the same SSH code.
	for _, kind := range []lease.Kind{"docker", "agent_sandbox", "proxmox_vm", "daytona"} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			runConnectCases(newExecFixture(t, kind))
		})
	}
}

func runConnectCases(parent execFixture) {
	for name, run := range connectCases {
		if !parent.fullScale && parent.lease.Kind != "docker" && slices.Contains(dockerOnlyCases, name) {
			continue
		}
		parent.Run(name, func(t *testing.T) {
			f := parent
			f.T = t
			run(f)
			f.assertNoLeakedResources()
		})
	}
}

func execBinaryInput(f execFixture) {
	input := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	// The last bytes are ssh's escape for disconnecting, Docker's for detaching, and the prefix of exec's status report.
	const ending = "\n~.\x10\x11\r\n\x04\x03~crabbox-"
	copy(input[len(input)-len(ending):], ending)
	if actual := f.runExec(bytes.NewReader(input), "--", "cat"); actual != (execResult{stdout: string(input)}) {
		f.Errorf("cat returned code %d and %d bytes for %d: %.500s", actual.exitCode, len(actual.stdout), len(input), actual.stderr)
	}
	if actual := f.runExec(bytes.NewReader(input), "--", "sh", "-c", "cat >&2"); actual != (execResult{stderr: string(input)}) {
		f.Errorf("cat >&2 returned code %d and %d bytes for %d", actual.exitCode, len(actual.stderr), len(input))
	}
}

const maxMemoryKB = 80_000

// readPeakMemoryKB returns 0 once the process has exited. Its rusage would include the memory of this
// process from before the exec.
func readPeakMemoryKB(pid int) (peakKB int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(value, &peakKB)
	return peakKB
}

func execLargeOutput(f execFixture) {
	size := int64(f.selectSize(20, 200)) * 1_000_000
	process := f.startExec("--", "sh", "-c", fmt.Sprintf("head -c %d /dev/zero; cat", size))
	if byteCount, err := io.CopyN(io.Discard, process.stdout, size); err != nil {
		f.Fatalf("read %d bytes: %v; %+v", byteCount, err, process.waitForExit())
	}
	peakKB := readPeakMemoryKB(process.Process.Pid)
	env.Must(f, process.stdin.Close())
	f.Logf("peak memory: %d kB", peakKB)
	if actual := process.waitForExit(); actual != (execResult{}) || peakKB == 0 || peakKB > maxMemoryKB {
		f.Errorf("exec used %d kB and returned %+v", peakKB, actual)
	}
}

func execExitCodes(f execFixture) {
	for _, code := range []int{0, 7, 255} {
		f.assertResult(execResult{code, "out", "err"}, "--", "sh", "-c", fmt.Sprintf("printf out; printf err >&2; exit %d", code))
	}
	if actual := f.runExec(nil, "--", "no-such-program"); actual.exitCode != 127 || actual.stdout != "" || !strings.Contains(actual.stderr, "no-such-program") {
		f.Errorf("a missing program returned %+v", actual)
	}
}

func execArguments(f execFixture) {
	args := []string{
		"", " ", "with space", "it's", `"`, `\`, `\\'`, "$HOME", "$(echo no)", "`echo no`", "; echo no", "a\nb\r\n", "*", "~", "#", "!!",
		"=ls", "%h", "{a,b}", "--", "--json", "--help", "-oProxyCommand=false", "a&b=c+d", "é✓", "\xff", "TAG", strings.Repeat("long", 5000),
	}
	if f.sys.Driver().Kind == "docker" {
		f.assertFailure([]string{"--", "echo", "\xff"}, "UTF-8")
		args = slices.DeleteFunc(args, func(arg string) bool { return !utf8.ValidString(arg) })
	}
	f.ref = f.lease.Machine.Name
	f.assertResult(execResult{stdout: "<" + strings.Join(args, "><") + ">"}, append([]string{"--", "printf", "<%s>"}, args...)...)
}

// holdLockScript starts a script whose processes hold a named pipe open, and so retain what is written to it,
// while any of them is running.
const holdLockScript = `rm -f lock; mkfifo lock; exec 9<>lock; echo held >&9; `

func (f execFixture) assertLockFree() {
	f.Helper()
	f.assertResult(execResult{stdout: "free\n"}, "--", "sh", "-c", `exec 9<>lock; echo free >&9; read -r first <&9; echo "$first"`)
}

func interruptExec(f execFixture) {
	// The background job ignores SIGINT, and holds the lock while it is running.
	process := f.startExec("--", "sh", "-c", holdLockScript+`trap 'echo cleaned up; exit 0' INT; sleep 100 & echo ready; wait`)
	f.readLine(process.stdout, process)
	env.Must(f, syscall.Kill(-process.Process.Pid, syscall.SIGINT))
	if actual := process.waitForExit(); actual != (execResult{exitCode: 130, stdout: "cleaned up\n"}) {
		f.Errorf("exec returned %+v", actual)
	}
	f.assertLockFree()
}

func execClosedPipe(f execFixture) {
	process := f.startExec("--", "sh", "-c", holdLockScript+`trap '' PIPE; while :; do echo more; sleep 0.05; done`)
	f.readLine(process.stdout, process)
	env.Must(f, process.stdoutPipe.Close())
	if actual := process.waitForExit(); actual.exitCode != 141 || actual.stderr != "" {
		f.Errorf("exec returned %+v", actual)
	}
	f.assertLockFree()
}

func execLostSession(f execFixture) {
	if f.lease.Kind == "docker" {
		return // the command has no parent in the container
	}
	f.assertFailure([]string{"--", "sh", "-c", "echo once >>runs; kill -KILL $PPID"}, "exec_failed")
	f.assertResult(execResult{stdout: "once\n"}, "--", "cat", "runs")
}

func execShell(f execFixture) {
	f.assertFailure(nil, "usage", "terminal")
	if f.gateway != nil {
		f.gateway.RelayExitStatus.Store(true)
		defer f.gateway.RelayExitStatus.Store(false)
	}
	cmd := f.newExecCommand()
	cmd.SysProcAttr = nil
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
	env.Must(f, err)
	defer func() { _ = terminal.Close() }()
	reader := bufio.NewReader(terminal)
	// Input is echoed too, so each response is a value that the shell must compute.
	sendInputAndAwaitOutput := func(input, response string) {
		f.Helper()
		_, err := io.WriteString(terminal, input)
		for output := ""; !strings.Contains(output, response); {
			if err != nil {
				f.Fatalf("after %q the terminal output is %q, expected %q: %v", input, output, response, err)
			}
			var line string
			line, err = reader.ReadString('\n')
			output += line
		}
	}
	const waitForSize = `until [ "$(stty size)" = "%s" ]; do sleep 0.05; done; echo $((6 * 7))` + "\n"
	sendInputAndAwaitOutput(fmt.Sprintf(waitForSize, "31 97"), "42")
	env.Must(f, pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 120}))
	sendInputAndAwaitOutput(fmt.Sprintf(waitForSize, "50 120"), "42")
	sendInputAndAwaitOutput("sh -c 'echo $((6 * 8)); exec sleep 100'\n", "48")
	sendInputAndAwaitOutput("\x03", "\n")
	sendInputAndAwaitOutput("echo $((6 * 9)); exit 3\n", "54")
	_ = cmd.Wait()
	modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	env.Must(f, err)
	if code, isCanonical := cmd.ProcessState.ExitCode(), modes.Lflag&unix.ICANON != 0; code != 3 || !isCanonical {
		f.Errorf("exec exited with %d; the terminal was restored: %t", code, isCanonical)
	}
}

func connectUnusableLease(f execFixture) {
	for expected, invalidateLease := range map[string]func(execFixture){
		"lease_id_conflict (retired)": func(f execFixture) {
			_, err := f.leases.Release(f.lease.ID)
			env.Must(f, err)
		},
		"lease_id_conflict (identity_mismatch)": func(f execFixture) { f.sys.ReplaceWithIdenticalLabels(f, f.lease.ID) },
	} {
		f := f.acquireNewLease()
		invalidateLease(f)
		f.assertNoLogin(func() {
			f.assertFailure([]string{"--", "echo", "ran"}, expected)
			f.assertCopyFails(expected, f.formatRemotePath("file"), f.TempDir())
			if actual := runCommand(f.newCommand("port-forward", string(f.lease.ID), ":80"), nil); actual.exitCode != 4 || !strings.Contains(actual.stderr, expected) {
				f.Errorf("port-forward returned %v", actual)
			}
		})
	}
}

// assertNoLogin requires that run starts no ssh, and creates no token.
func (f execFixture) assertNoLogin(run func()) {
	f.Helper()
	countLogins := func() int {
		if f.sshd == nil {
			return 0
		}
		return len(f.sshd.ListClientCalls()) + len(f.sys.Proxy().FilterRequests(f.sys.IsWrite))
	}
	loginCountBefore := countLogins()
	if run(); countLogins() != loginCountBefore {
		f.Error("exec started ssh or created an access token")
	}
}
