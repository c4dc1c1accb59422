package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

// relayPort emulates a published port, since the test's engine has a separate network namespace. It
// listens locally, and relays each connection to the same port in that network.
func relayPort(t *testing.T, engine *dockerenv.Engine) (port int, connectionCount *atomic.Int64) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	connectionCount = new(atomic.Int64)
	go func() {
		for clientConn, err := listener.Accept(); err == nil; clientConn, err = listener.Accept() {
			connectionCount.Add(1)
			go func() {
				defer func() { _ = clientConn.Close() }()
				if upstreamConn, err := engine.Dial(t.Context(), listener.Addr().String()); err == nil {
					go func() { _, _ = io.Copy(upstreamConn, clientConn); _ = upstreamConn.Close() }()
					_, _ = io.Copy(clientConn, upstreamConn)
				}
			}()
		}
	}()
	address, _ := listener.Addr().(*net.TCPAddr)
	return address.Port, connectionCount
}

func TestWaitFor_WaitsForPublishedPort(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := dockertest.NewOnEngine(t, dockerenv.New(t)) // a dedicated engine, so that the ID and the port are free
		stack := NewFixture(t, cli, sys.Env())
		port, connectionCount := relayPort(t, sys.Engine)
		// The server starts once the file exists.
		dockerSpec := fmt.Sprintf(`docker = {
			image = %q, ports = [{ container = 80, host = %d, host_ip = "127.0.0.1" }]
			command = ["sh", "-c", "until [ -e /go ]; do sleep 0.1; done; httpd -f -h /"]
		}`, dockerenv.Image, port)

		stack.Configure(FormatFixedLease("a", idA, fmt.Sprintf(`docker = { image = %q, network = "none" }`, dockerenv.Image), `wait_for = { port = 80 }`))
		stack.Apply().AssertFails("invalid_configuration", "wait_for.port")

		stack.Configure(FormatFixedLease("a", idA, dockerSpec, `wait_for = { port = 80 }`, shortCreateTimeout))
		stack.Apply().AssertFails("lease_not_ready", "wait_for")
		firstLease := stack.ReadState()["a"]
		if !firstLease.Tainted || len(sys.ListMachines(t, idA)) != 1 {
			t.Fatalf("state has %+v, expected the container in it and tainted", firstLease)
		}

		stack.Configure(FormatFixedLease("a", idA, dockerSpec, `wait_for = { port = 80, http_path = "/go" }`))
		var exec struct{ ID string }
		sys.Do(t, http.MethodPost, "/containers/"+firstLease.NativeID+"/exec", map[string][]string{"Cmd": {"touch", "/go"}}, &exec)
		sys.Do(t, http.MethodPost, "/exec/"+exec.ID+"/start", map[string]bool{"Detach": true}, nil)
		stack.Apply().AssertOK()
		probeCount := connectionCount.Load()
		stack.AssertCleanPlan()
		if currentLease := stack.ReadState()["a"]; currentLease.NativeID != firstLease.NativeID || probeCount == 0 || connectionCount.Load() != probeCount {
			t.Errorf("%s became %s, with %d probes before the plan and %d after", firstLease.NativeID, currentLease.NativeID, probeCount, connectionCount.Load())
		}
		stack.Destroy().AssertOK()
		if existing := sys.ListMachines(t, idA); len(existing) > 0 {
			t.Errorf("destroy did not delete %v", existing)
		}
	})
}

func TestWaitFor_FailureRetainsAdoptedNamedLease(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := dockertest.NewOnEngine(t, dockerenv.New(t))
		stack := NewFixture(t, cli, sys.Env())
		port, _ := relayPort(t, sys.Engine)
		writeConfiguration := func(script string, lines ...string) {
			stack.Configure(fmt.Sprintf(`resource "crabbox_lease" "a" {
				name = "service"
				if_exists = "replace"
				docker = { image = %q, ports = [{ container = 80, host = %d, host_ip = "127.0.0.1" }], command = ["sh", "-c", %q] }
				%s
			}`, dockerenv.Image, port, script, strings.Join(lines, "\n")))
		}
		writeConfiguration("sleep 86400")
		stack.Apply().AssertOK()
		firstID := lease.ID(stack.ReadState()["a"].LeaseID)

		// With a tainted object, the next apply would delete a machine that this run only adopted.
		stack.Must(stack.DeleteState())
		writeConfiguration("sleep 86400", `wait_for = { port = 80 }`, `timeouts = { create = "3s" }`)
		stack.Apply().AssertFails("lease_not_ready", string(firstID))
		if stack.AssertState(); len(sys.ListMachines(t, firstID)) != 1 {
			t.Fatal("the adopted container was deleted")
		}

		writeConfiguration("sleep 2; echo last-$((6*7)); exit 3", `wait_for = { port = 80 }`)
		stack.Apply().AssertFails("lease_not_ready", "| last-42", string(firstID))
		stack.Destroy().AssertOK()
	})
}

func TestWriteOnlyEnv_IsSentToMachineAndNeverStored(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		const secret = "canary-runner-token"
		sys := daytonatest.New(t)
		stack := NewFixture(t, cli, sys.Env())
		stack.Env["TF_LOG"], stack.Env["TF_LOG_PATH"] = "trace", filepath.Join(stack.Dir, "trace.log")
		formatConfig := func(key string) []string {
			daytona := `daytona = { ` + key + ` = { TOKEN = var.token } }`
			return []string{
				fmt.Sprintf("variable \"token\" {\n type = string\n ephemeral = %t\n}", key == "env_wo"),
				FormatFixedLease("a", idA, daytona), "resource \"crabbox_lease\" \"b\" {\n name = \"b\"\n " + daytona + "\n}",
			}
		}
		stack.Configure(formatConfig("env_wo")...)
		stack.Env["TF_VAR_token"] = secret + "-1"
		output := stack.RunCLI("plan", "-out=saved.plan").AssertOK().Output + stack.RunCLI("apply", "saved.plan").AssertOK().Output

		stack.Env["TF_VAR_token"] = secret + "-2"
		output += stack.AssertCleanPlan().Output
		assertNotInFiles(t, secret, stack.Dir)
		stack.Must(stack.DeleteState())
		output += stack.Apply().AssertOK().AssertOmits("lease_adopted").Output

		for _, sandbox := range sys.Sim.ListCreatedSandboxes() {
			if sandbox.Env["TOKEN"] != secret+"-1" {
				t.Errorf("%s has the environment %v", sandbox.Name, sandbox.Env)
			}
		}
		if createCount := len(sys.Sim.ListCreateRequests()); createCount != 2 {
			t.Errorf("%d creates, expected 2", createCount)
		}
		stack.Must(stack.Write("output.txt", output))
		assertNotInFiles(t, secret, stack.Dir, stack.Home, filepath.Dir(stack.Env["CRABBOX_LEDGER"]))

		// In env, the token is part of the intent.
		delete(stack.Env, "TF_LOG")
		stack.Must(stack.DeleteState())
		stack.Configure(formatConfig("env")[:2]...)
		stack.RunShell(stack.Apply().AssertFails("lease_id_conflict (intent_changed)", "env_wo").FindPrintedCommand("crabbox release") + " --yes").AssertOK()
		if existing := sys.ListMachines(t, idA); len(existing) > 0 {
			t.Errorf("the printed command did not delete %v", existing)
		}
	})
}

// assertNotInFiles searches every file under the directories, and inside each saved plan.
func assertNotInFiles(t *testing.T, secret string, directories ...string) {
	t.Helper()
	var searchFiles func(fs.FS)
	searchFiles = func(files fs.FS) {
		err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := fs.ReadFile(files, name)
			if bytes.Contains(data, []byte(secret)) {
				t.Errorf("%s contains the secret", name)
			}
			if archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data))); err == nil {
				searchFiles(archive)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, directory := range directories {
		searchFiles(os.DirFS(directory))
	}
}
