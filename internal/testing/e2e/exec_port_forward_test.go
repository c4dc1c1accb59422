//go:build linux

package e2e

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/sshenv"
)

const containerEchoPort = "7777"

// listenOnMachine listens on the address of a machine that shares this host's network.
func (f execFixture) listenOnMachine() (_ net.Listener, port string) {
	host := "127.0.0.1"
	if f.lease.Kind == "agent_sandbox" {
		host = f.lease.Machine.IPAddress
	}
	listener, err := net.Listen("tcp", host+":0")
	env.Must(f, err)
	f.Cleanup(func() { _ = listener.Close() })
	return listener, strconv.Itoa(int(netip.MustParseAddrPort(listener.Addr().String()).Port()))
}

// startEchoServer returns a port of the machine that echoes, and one on which nothing listens.
func (f execFixture) startEchoServer() (port, closedPort string) {
	if f.sshd == nil && !strings.HasPrefix(f.lease.Machine.IPAddress, "127.") {
		f.assertResult(execResult{}, "sh", "-c", `setsid nc -ll -p $0 -e cat </dev/null >/dev/null 2>&1 &
			until netstat -ltn | grep -q :$0; do sleep 0.1; done`, containerEchoPort)
		return containerEchoPort, "7778"
	}
	listener, port := f.listenOnMachine()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	closedListener, closedPort := f.listenOnMachine()
	env.Must(f, closedListener.Close())
	return port, closedPort
}

// startPortForward returns the local address of each remote port.
func (f execFixture) startPortForward(remotePorts ...string) (_ runningExec, addresses []string) {
	f.Helper()
	args := []string{"port-forward", "--json", string(f.lease.ID)}
	for _, port := range remotePorts {
		args = append(args, ":"+port)
	}
	process := f.startCommand(f.newCommand(args...))
	var report struct {
		Ports []struct {
			LocalPort int `json:"local_port"`
		}
	}
	if err := json.NewDecoder(process.stdout).Decode(&report); err != nil || len(report.Ports) != len(remotePorts) {
		f.Fatalf("port-forward printed %v (%v) and returned %v", report, err, process.waitForExit())
	}
	for _, port := range report.Ports {
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", port.LocalPort))
	}
	return process, addresses
}

func (f execFixture) dialAddress(address string) (conn net.Conn) {
	f.Helper()
	env.Must(f, f.runInClientNetwork(func() (err error) {
		conn, err = net.Dial("tcp", address)
		return err
	}))
	f.Cleanup(func() { _ = conn.Close() })
	env.Must(f, conn.SetDeadline(time.Now().Add(execTimeout)))
	return conn
}

func (f execFixture) assertPortEchoes(address string) {
	f.Helper()
	conn := f.dialAddress(address)
	_, _ = io.WriteString(conn, "ping\n")
	if actual, err := bufio.NewReader(conn).ReadString('\n'); actual != "ping\n" {
		f.Errorf("the port returned %q: %v", actual, err)
	}
}

// assertPortResets accepts the reset from either call, since it can arrive before the dial has returned.
func (f execFixture) assertPortResets(address string) {
	f.Helper()
	err := f.runInClientNetwork(func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(execTimeout))
		_, err = conn.Read(make([]byte, 1))
		return err
	})
	if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, io.EOF) {
		f.Errorf("a closed port returned %v, expected a reset or the end of the stream", err)
	}
}

func forwardLocalPort(f execFixture) {
	process, addresses := f.startPortForward(f.startEchoServer())
	f.assertPortResets(addresses[1])
	f.readLine(process.stderr, process)

	// The second connection must succeed while the first is not read.
	size := int64(f.selectSize(2, 200)) * 1_000_000
	bulkConn, expected, actual := f.dialAddress(addresses[0]), sha256.New(), sha256.New()
	_, _ = io.CopyN(expected, rand.NewChaCha8([32]byte{}), size)
	go func() { _, _ = io.CopyN(bulkConn, rand.NewChaCha8([32]byte{}), size) }()
	f.assertPortEchoes(addresses[0])
	if byteCount, err := io.CopyN(actual, bulkConn, size); err != nil || string(actual.Sum(nil)) != string(expected.Sum(nil)) {
		f.Errorf("%d of %d bytes were returned, or they differ: %v", byteCount, size, err)
	}
	peakKB := readPeakMemoryKB(process.Process.Pid)
	f.Logf("peak memory: %d kB", peakKB)
	env.Must(f, syscall.Kill(-process.Process.Pid, syscall.SIGINT))
	if actual := process.waitForExit(); actual.exitCode != 0 || peakKB == 0 || peakKB > maxMemoryKB {
		f.Errorf("port-forward used %d kB and returned %v", peakKB, actual)
	}
	if err := syscall.Kill(-process.Process.Pid, 0); err == nil {
		f.Error("a child of port-forward is still running")
	}
}

func forwardStdio(f execFixture) {
	port, closedPort := f.startEchoServer()
	for port, expected := range map[string]execResult{port: {stdout: "ping"}, closedPort: {exitCode: 1}} {
		process := f.startCommand(f.newCommand("port-forward", "--stdio", string(f.lease.ID), port))
		_, _ = io.WriteString(process.stdin, "ping")
		_, _ = process.stdout.Peek(len("ping"))
		_ = process.stdin.Close()
		if actual := process.waitForExit(); actual.exitCode != expected.exitCode || actual.stdout != expected.stdout {
			f.Errorf("port %s returned %v, expected %v", port, actual, expected)
		}
	}
}

func TestPortForward_ReconnectsAfterRestartAndExitsOnRelease(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	sys := f.sys.(*dockertest.System) //nolint:forcetypeassert // it is the fixture's kind
	f.spec = []byte(`{"image": "busybox:local", "command": ["sleep", "1000"], "ports": [{"container": 7777}]}`)
	f = f.acquireNamedLease(time.Minute)
	port, _ := f.startEchoServer()
	process, addresses := f.startPortForward(port)
	f.assertPortEchoes(addresses[0])
	env.Must(t, f.checkDeadlineExtended(t.Context()))

	sys.Do(t, http.MethodPost, "/containers/"+f.lease.Machine.NativeID+"/restart?t=0", nil, nil) // the container is assigned another host port
	f.startEchoServer()
	f.assertPortEchoes(addresses[0])

	_, err := f.leases.Release(f.lease.ID)
	env.Must(t, err)
	if actual := process.waitForExit(); actual.exitCode != 4 || !strings.Contains(actual.stdout, `"retired"`) {
		t.Errorf("port-forward returned %v", actual)
	}
}

func TestPortForward_RefusesContainerNetworkOfAnotherHost(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	sys := f.sys.(*dockertest.System) //nolint:forcetypeassert // it is the fixture's kind
	network := string(f.lease.ID)
	sys.Do(t, http.MethodPost, "/networks/create", map[string]any{
		"Name": network, "IPAM": map[string]any{"Config": []map[string]string{{"Subnet": "198.51.100.0/28", "Gateway": "198.51.100.1"}}},
	}, nil)
	f.spec = fmt.Appendf(nil, `{"image": "busybox:local", "command": ["sleep", "1000"], "network": %q}`, network)
	f = f.acquireNewLease()
	// runCommand runs outside the engine's network, and nothing connects to the local port.
	actual := runCommand(f.newCommand("port-forward", string(f.lease.ID), ":80"), nil)
	if actual.exitCode != 1 || !strings.Contains(actual.stderr, "docker.ports") {
		t.Errorf("port-forward returned %v", actual)
	}
	_, err := f.leases.Release(f.lease.ID)
	env.Must(t, err)
	sys.Do(t, http.MethodDelete, "/networks/"+network, nil, nil)
}

// The sshd runs outside the engine's network, so the test relays a loopback port from that network.
func TestPortForward_ReachesLoopbackPortThroughSSHHost(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	sys := f.sys.(*dockertest.System) //nolint:forcetypeassert // it is the fixture's kind
	published, hostPort := f.listenOnMachine()
	go env.RelayConnections(published, func() (net.Conn, error) { return sys.Engine.Dial(t.Context(), "127.0.0.1:"+hostPort) })
	f.spec = fmt.Appendf(nil, `{"image": "busybox:local", "command": ["sleep", "1000"],
		"ports": [{"container": 7777, "host": %s, "host_ip": "127.0.0.1"}]}`, hostPort)
	f = f.acquireNewLease()
	port, _ := f.startEchoServer()

	sshd, binDirectory := sshenv.New(t).Start(), t.TempDir()
	apiAddress := relaySocket(t, strings.TrimPrefix(sys.Engine.Host(), "unix://"), nil)
	script := fmt.Sprintf(`#!/bin/sh
case $* in *dial-stdio*) exec %q nc %s; esac
PATH=%q exec ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$@"
`, env.RequireTool(t, "busybox-static"), strings.Replace(apiAddress, ":", " ", 1), sshd.CreateClientPath(sshd.Key))
	env.Must(t, os.WriteFile(filepath.Join(binDirectory, "ssh"), []byte(script), 0o700))
	f.vars["DOCKER_HOST"], f.vars["PATH"] = "ssh://crabbox@engine.invalid", binDirectory
	actual := runCommand(f.newCommand("port-forward", "--stdio", string(f.lease.ID), port), strings.NewReader("ping"))
	if calls := strings.Join(sshd.ListClientCalls(), " "); actual != (execResult{stdout: "ping"}) || !strings.Contains(calls, " 127.0.0.1:"+hostPort) {
		t.Errorf("port-forward returned %v, and ran ssh with %s", actual, calls)
	}
}
