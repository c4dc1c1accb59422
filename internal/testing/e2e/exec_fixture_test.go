//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonav2test"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/sshenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/sshgateway"
)

// execTimeout kills an exec that hangs.
const execTimeout = 90 * time.Second

// An execFixture runs the built binary's exec command against one lease.
type execFixture struct {
	*testing.T
	sys    backendtest.System
	leases *backendtest.Fixture
	lease  engine.Result
	// ref, if set, replaces the lease ID.
	ref  string
	spec json.RawMessage
	vars map[string]string
	// sshd is set for Proxmox and Daytona, and gateway for Daytona.
	sshd    *sshenv.Server
	gateway *sshgateway.Gateway
	// fullScale selects the large transfers and long stalls.
	fullScale bool
}

func (f execFixture) selectSize(defaultSize, fullSize int) int {
	if f.fullScale {
		return fullSize
	}
	return defaultSize
}

func newExecFixture(t *testing.T, kind lease.Kind) execFixture {
	t.Helper()
	return newExecFixtureWithSystem(t, Systems[kind](t))
}

func newExecFixtureWithSystem(t *testing.T, system backendtest.System) execFixture {
	t.Helper()
	Provider.Get(t)
	f := execFixture{T: t, sys: system}
	f.fullScale = env.IsFullMatrix()
	f.leases, f.vars = backendtest.NewFixture(t, f.sys), f.sys.Env()
	// A space and a percent sign are both syntax in the options of ssh.
	maps.Copy(f.vars, map[string]string{"CRABBOX_LEDGER": f.leases.LedgerPath, "HOME": t.TempDir() + "/my 100% home", "TMPDIR": t.TempDir()})

	f.vars["GOGC"] = "" // the memory limits assume the default GOGC

	// The fault proxy supports no upgraded connection, so Docker and Kubernetes are accessed directly.
	var err error
	switch sys := f.sys.(type) {
	case *dockertest.System:
		f.vars["DOCKER_HOST"] = sys.Engine.Host()
	case *agentsandboxtest.System:
		f.vars["CRABBOX_AGENT_SANDBOX_HOST"], f.vars["CRABBOX_AGENT_SANDBOX_CA_CERTIFICATE"] = sys.Namespace.Server, sys.Namespace.CAPEM
		err = sys.Namespace.EnableExec()
	case *proxmoxtest.System:
		f.sshd = sshenv.New(t).Start()
		f.vars["PATH"] = f.sshd.CreateClientPath(f.sshd.Key)
		if sys.Driver().Kind == "proxmox_vm" {
			f.spec = sys.BuildSpec(proxmoxtest.Attributes{"user": "crabbox"})
		}
	case *daytonatest.System:
		f.sshd = sshenv.New(t).Start()
		f.vars["PATH"] = f.sshd.CreateClientPath()
		f.gateway, err = sys.Sim.StartGateway(f.sshd.Login)
	case *daytonav2test.System:
		f.sshd = sshenv.New(t).Start()
		f.vars["PATH"] = f.sshd.CreateClientPath()
		_, err = sys.Sim.StartGateway(f.sshd.Login)
	}
	env.Must(t, err)
	return f.acquireNewLease()
}

func (f execFixture) acquireNewLease() execFixture {
	f.Helper()
	var err error
	f.lease, err = f.leases.Acquire(f.leases.NewRequest(backendtest.NewID(), f.spec))
	env.Must(f, err)
	return f
}

func (f execFixture) newExecCommand(args ...string) *exec.Cmd {
	return f.newCommand(append([]string{"exec", cmp.Or(f.ref, string(f.lease.ID))}, args...)...)
}

// newCommand runs the binary in a new process group, as a shell runs a job.
func (f execFixture) newCommand(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(f.Context(), execTimeout)
	f.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, Provider.Get(f).Binary(), args...)
	cmd.Env, cmd.WaitDelay, cmd.SysProcAttr = env.Environ(f.vars["HOME"]), time.Second, &syscall.SysProcAttr{Setpgid: true}
	for name, value := range f.vars {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

type execResult struct {
	exitCode       int
	stdout, stderr string
}

func (r execResult) String() string {
	return fmt.Sprintf("code %d, output %.500q and error %.1000q", r.exitCode, r.stdout, r.stderr)
}

func (f execFixture) runExec(input io.Reader, args ...string) execResult {
	return runCommand(f.newExecCommand(args...), input)
}

func runCommand(cmd *exec.Cmd, input io.Reader) execResult {
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &stdout, &stderr
	_ = cmd.Run()
	return execResult{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (f execFixture) assertResult(expected execResult, args ...string) {
	f.Helper()
	if actual := f.runExec(nil, args...); actual != expected {
		f.Fatalf("exec %.200q returned %v, expected %v", args, actual, expected)
	}
}

// assertFailure requires that exec itself fails, with nothing on standard output, and each text in its error.
func (f execFixture) assertFailure(args []string, texts ...string) execResult {
	f.Helper()
	actual := f.runExec(nil, args...)
	for _, text := range texts {
		if actual.exitCode != 125 || actual.stdout != "" || !strings.Contains(actual.stderr, text) {
			f.Fatalf("exec %q returned %+v, expected code 125 and %q", args, actual, text)
		}
	}
	return actual
}

// runInClientNetwork calls run on a Docker engine's host, and otherwise on the local host.
func (f execFixture) runInClientNetwork(run func() error) error {
	if sys, ok := f.sys.(*dockertest.System); ok {
		return sys.Engine.RunInNetwork(run)
	}
	return run()
}

// A runningExec is an exec whose streams the test controls.
type runningExec struct {
	*exec.Cmd
	stdin          io.WriteCloser
	stdoutPipe     io.Closer
	stdout, stderr *bufio.Reader
}

func (f execFixture) startExec(args ...string) runningExec {
	f.Helper()
	return f.startCommand(f.newExecCommand(args...))
}

func (f execFixture) startCommand(cmd *exec.Cmd) runningExec {
	f.Helper()
	stdin, err := cmd.StdinPipe()
	env.Must(f, err)
	stdout, err := cmd.StdoutPipe()
	env.Must(f, err)
	stderr, err := cmd.StderrPipe()
	env.Must(f, err)
	env.Must(f, f.runInClientNetwork(cmd.Start))
	return runningExec{Cmd: cmd, stdin: stdin, stdoutPipe: stdout, stdout: bufio.NewReader(stdout), stderr: bufio.NewReader(stderr)}
}

// waitForExit returns the exit code and the unread output.
func (r runningExec) waitForExit() execResult {
	stdout, _ := io.ReadAll(r.stdout)
	stderr, _ := io.ReadAll(r.stderr)
	_ = r.Wait()
	return execResult{r.ProcessState.ExitCode(), string(stdout), string(stderr)}
}

// readLine fails the test if the stream ends first.
func (f execFixture) readLine(reader *bufio.Reader, process runningExec) {
	f.Helper()
	if _, err := reader.ReadString('\n'); err != nil {
		f.Fatalf("no line was read: %v; exec returned %+v", err, process.waitForExit())
	}
}
