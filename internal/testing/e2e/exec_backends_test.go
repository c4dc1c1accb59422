//go:build linux

package e2e

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/agentsandboxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/kubeenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/sshenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

var echoUserArgs = []string{"--", "sh", "-c", "echo $USER"}

// assertNoLeakedResources requires that no temporary file or token remains, and that no token was passed as an argument to ssh.
func (f execFixture) assertNoLeakedResources() {
	f.Helper()
	if remaining, _ := os.ReadDir(f.vars["TMPDIR"]); len(remaining) > 0 {
		f.Errorf("exec leaked %v", remaining)
	}
	sys, ok := f.sys.(*daytonatest.System)
	if !ok {
		return
	}
	calls := strings.Join(f.sshd.ListClientCalls(), " ")
	for _, token := range sys.Sim.SSHTokens() {
		if !token.Revoked || strings.Contains(calls, token.Token) || time.Until(token.ExpiresAt) > 5*time.Minute {
			f.Errorf("the token %+v is still valid, long-lived, or was in the process list", token)
		}
	}
}

func TestExec_LogsInAsLeaseUser(t *testing.T) {
	t.Parallel()
	vm := newExecFixture(t, "proxmox_vm")
	vm.assertResult(execResult{stdout: "crabbox\n"}, echoUserArgs...)
	if call := vm.sshd.ListClientCalls()[0]; !strings.Contains(call, " -- "+vm.lease.Machine.IPAddress+" ") {
		t.Errorf("ssh did not connect to %s: %s", vm.lease.Machine.IPAddress, call)
	}
	vm.assertResult(execResult{stdout: "other\n"}, append([]string{"--user", "other"}, echoUserArgs...)...)
	vm.assertNoLogin(func() { vm.assertFailure([]string{"--user=-oProxyCommand=false", "--", "true"}, "login name") })

	vm.vars["PATH"] = vm.sshd.CreateClientPath()
	vm.assertFailure(echoUserArgs, "Permission denied", "IdentityFile")
	vm.assertResult(execResult{stdout: "crabbox\n"}, append([]string{"--ssh-option", "IdentityFile=" + vm.sshd.Key}, echoUserArgs...)...)

	newExecFixture(t, "proxmox_lxc").assertResult(execResult{stdout: "root\n"}, echoUserArgs...)
}

func TestExec_PinsHostKeyPerLease(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "proxmox_vm")
	f.assertResult(execResult{}, "--", "true")
	f.sshd.RestartWithNewHostKey()
	f.assertFailure([]string{"--", "echo", "ran"}, "host key", f.vars["HOME"])
	f.acquireNewLease().assertResult(execResult{}, "--", "true")

	f.vars["XDG_STATE_HOME"] = f.leases.LedgerPath // no directory can be created in a file
	f.assertNoLogin(func() { f.assertFailure([]string{"--", "true"}, "XDG_STATE_HOME") })
}

func TestExec_WaitsForSSH(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "proxmox_vm")
	f.sshd = sshenv.New(t)
	f.vars["PATH"] = f.sshd.CreateClientPath(f.sshd.Key)
	f.assertFailure([]string{"--timeout", "1s", "--", "true"}, "exec_failed", "--timeout", "Connection refused")

	// A lease that is released during the wait may have its address reused.
	released := f.acquireNewLease()
	process := released.startExec("--", "echo", "ran")
	f.readLine(process.stderr, process)
	_, err := f.leases.Release(released.lease.ID)
	env.Must(t, err)
	if actual := process.waitForExit(); actual.exitCode != 125 || !strings.Contains(actual.stderr, "retired") {
		t.Errorf("exec returned %+v", actual)
	}

	process = f.startExec("--", "cat")
	_, _ = io.WriteString(process.stdin, "sent before sshd started")
	env.Must(t, process.stdin.Close())
	f.readLine(process.stderr, process)
	f.sshd.Start()
	if actual := process.waitForExit(); actual != (execResult{stdout: "sent before sshd started"}) {
		t.Errorf("exec returned %+v", actual)
	}
}

func TestExec_RefusesUnverifiedMachine(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "proxmox_vm")
	echoArgs := []string{"--", "echo", "ran"}
	vanished := f.acquireNewLease()
	f.sys.DeleteMachine(t, vanished.lease.ID)
	expired, request := f, f.leases.NewRequest(backendtest.NewID(), f.spec)
	request.TTL = time.Hour
	f.leases.AdvanceClock(-2 * time.Hour)
	var err error
	expired.lease, err = f.leases.Acquire(request)
	env.Must(t, err)
	unknown := f
	unknown.lease.ID = backendtest.NewID()

	f.assertNoLogin(func() {
		vanished.assertFailure(echoArgs, "retired", "vanished")
		expired.assertFailure(echoArgs, "expired")
		unknown.assertFailure(append([]string{"--json"}, echoArgs...), `"lease_not_found"`)
		for _, invalidArgs := range [][]string{{"--no-such-flag", "ls"}, {"--ssh-option", "-v", "--", "true"}} {
			f.assertFailure(invalidArgs, "usage")
		}
		restoreScope := f.sys.SwitchScope(t)
		f.assertFailure(echoArgs, "lease_id_conflict")
		restoreScope()
		f.vars["CRABBOX_PROXMOX_TOKEN_SECRET"] = "wrong"
		f.assertFailure(append([]string{"--timeout", "1s"}, echoArgs...), "backend_error")
	})
}

func TestExec_RedactsDaytonaToken(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "daytona")
	sim := f.sys.(*daytonatest.System).Sim //nolint:forcetypeassert // it is the fixture's kind
	output := f.runExec(nil, "--verbose", "--", "true").stderr
	// ssh's debug log contains the user name.
	output += f.assertFailure([]string{"--ssh-option", "LogLevel=DEBUG3", "--ssh-option", "Ciphers=3des-cbc", "--", "true"}, "cipher").stderr
	f.assertNoLeakedResources()

	sim.InjectFault(daytonasim.Fault{Method: http.MethodDelete, Response: daytonasim.NewDroppedResponse()})
	actual := f.runExec(nil, "--verbose", "--", "echo", "ran")
	if actual.exitCode != 0 || actual.stdout != "ran\n" || !strings.Contains(actual.stderr, "not revoked") {
		t.Errorf("exec returned %+v, expected success and a warning", actual)
	}
	tokens := sim.SSHTokens()
	for _, token := range tokens {
		if strings.Contains(output+actual.stderr, token.Token) || token.SandboxID != f.lease.Machine.NativeID {
			t.Errorf("the token %+v was printed, or is for another sandbox:\n%s", token, output+actual.stderr)
		}
	}
	if len(tokens) != 3 {
		t.Errorf("three runs created %d tokens", len(tokens))
	}
}

func TestExec_UsesClaimedPodAndRequiresExecPermission(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "agent_sandbox")
	namespace := f.sys.(*agentsandboxtest.System).Namespace //nolint:forcetypeassert // it is the fixture's kind
	f.acquireNewLease()
	pod := strings.Trim(string(f.lease.Machine.Outputs["sandbox_name"]), `"`)
	f.assertResult(execResult{stdout: namespace.ContainerDir(pod, "main") + "\n"}, "--", "pwd")
	f.assertFailure([]string{"--user", "root", "--", "true"}, "--user")

	// The rule for pods/exec is the Role's last rule.
	_, err := namespace.Admin(kubeenv.Roles).Patch(t.Context(), kubeenv.Role, types.JSONPatchType,
		[]byte(`[{"op": "remove", "path": "/rules/-1"}]`), metav1.PatchOptions{})
	env.Must(t, err)
	env.Must(t, env.WaitUntil(func(context.Context) error {
		if actual := f.runExec(nil, "--", "true"); actual.exitCode == 0 {
			return fmt.Errorf("exec returned %+v", actual)
		}
		return nil
	}))
	f.assertFailure([]string{"--", "true"}, "pods/exec", "Role")
}

func TestExec_SupportsDockerUsersAndTransports(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	sys := f.sys.(*dockertest.System) //nolint:forcetypeassert // it is the fixture's kind
	f.assertResult(execResult{stdout: "1234\n"}, "--user", "1234", "--", "id", "-u")
	f.assertFailure([]string{"--user", "no-such-user", "--", "true"}, "no-such-user")
	sys.Do(t, http.MethodPost, "/containers/"+f.lease.ID.MachineName()+"/rename?name="+f.lease.ID.MachineName()+"-renamed", nil, nil)
	f.assertResult(execResult{stdout: f.lease.Machine.NativeID[:12] + "\n"}, "--", "hostname")

	assertEcho := func(transport string) {
		t.Helper()
		if actual := f.runExec(strings.NewReader(transport), "--", "cat"); actual != (execResult{stdout: transport}) {
			t.Errorf("%s: exec returned %+v", transport, actual)
		}
	}
	socket := strings.TrimPrefix(sys.Engine.Host(), "unix://")
	directory, tlsServer := t.TempDir(), httptest.NewTLSServer(nil)
	tlsServer.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tlsServer.Certificate().Raw})
	env.Must(t, os.WriteFile(filepath.Join(directory, "ca.pem"), ca, 0o600))
	f.vars["DOCKER_HOST"] = "tcp://" + relaySocket(t, socket, &tls.Config{Certificates: tlsServer.TLS.Certificates})
	f.vars["DOCKER_CERT_PATH"], f.vars["DOCKER_TLS_VERIFY"] = directory, "1"
	assertEcho("over TLS")

	// This ssh emulates `ssh HOST docker system dial-stdio`.
	dialStdio := fmt.Sprintf("#!/bin/sh\nexec %q nc %s\n", env.RequireTool(t, "busybox-static"), strings.Replace(relaySocket(t, socket, nil), ":", " ", 1))
	env.Must(t, os.WriteFile(filepath.Join(directory, "ssh"), []byte(dialStdio), 0o700))
	f.vars["DOCKER_HOST"], f.vars["PATH"] = "ssh://engine.invalid", directory
	assertEcho("over ssh")

	f.assertResult(execResult{}, "--", "rm", "/bin/sh")
	assertEcho("with no sh")
	f.assertResult(execResult{exitCode: 1}, "--", "false")

	sys.Do(t, http.MethodPost, "/containers/"+f.lease.Machine.NativeID+"/stop?t=0", nil, nil)
	f.assertFailure([]string{"--", "true"}, "is not running")
}

// relaySocket serves a Unix socket on a TCP address, over TLS if config is set.
func relaySocket(t *testing.T, socket string, config *tls.Config) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	env.Must(t, err)
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go env.RelayConnections(listener, func() (net.Conn, error) { return net.Dial("unix", socket) })
	return listener.Addr().String()
}
