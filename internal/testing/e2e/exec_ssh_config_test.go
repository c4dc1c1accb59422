//go:build linux

package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/sshenv"
)

// runShell runs a script with the environment of the fixture's commands.
func (f execFixture) runShell(script string, args ...string) execResult {
	cmd := exec.CommandContext(f.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Env, cmd.Dir = f.newCommand().Env, f.TempDir()
	return runCommand(cmd, nil)
}

func TestSSHConfig_ServesSSHSCPAndRsync(t *testing.T) {
	t.Parallel()
	for _, kind := range []lease.Kind{"proxmox_vm", "agent_sandbox"} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			rsync := env.RequireTool(t, "rsync")
			f := newExecFixture(t, kind).acquireNamedLease(time.Hour)
			var port string
			if f.sshd != nil {
				port = f.sshd.Port()
			} else {
				var listener net.Listener
				listener, port = f.listenOnMachine()
				f.sshd = sshenv.New(t).Start()
				go env.RelayConnections(listener, func() (net.Conn, error) { return net.Dial("tcp", "127.0.0.1:"+f.sshd.Port()) })
			}
			f.vars["PATH"] = f.sshd.CreateClientPath()
			args := []string{"ssh-config", string(f.lease.Name), "--user", "other", "--port", port, "--ssh-option", "IdentityFile=" + f.sshd.Key}
			printed, config := runCommand(f.newCommand(args...), nil), filepath.Join(t.TempDir(), "config")
			env.Must(t, os.WriteFile(config, []byte(printed.stdout), 0o600))

			delete(f.vars, "CRABBOX_LEDGER") // the generated Host block sets the ledger path
			actual := f.runShell(`printf 1 >first; printf 2 >second
				scp -q -S "$(command -v ssh)" -F "$1" first "$2:"
				"$3" --rsync-path="$3" -e "ssh -F '$1'" second "$2:"
				ssh -F "$1" "$2" 'cat first second; echo " $USER"'`, config, string(f.lease.Name), rsync)
			if actual != (execResult{stdout: "12 other\n"}) {
				t.Fatalf("the clients returned %v with the configuration %v", actual, printed)
			}

			f.sshd.RestartWithNewHostKey()
			if actual := f.runShell(`ssh -F "$1" "$2" echo ran`, config, string(f.lease.ID)); actual.exitCode != 255 || !strings.Contains(actual.stderr, "Host key verification failed") {
				t.Errorf("with another host key, ssh returned %v", actual)
			}
			actual = runCommand(f.newCommand(append(args, "--ledger", f.leases.LedgerPath)...), nil)
			if actual.exitCode != 1 || actual.stdout != "" || !strings.Contains(actual.stderr, "pinned") {
				t.Errorf("with another host key, ssh-config returned %v", actual)
			}
		})
	}
}

func TestSSHConfig_FailsWithoutServer(t *testing.T) {
	t.Parallel()
	f := newExecFixture(t, "docker")
	if actual := f.startCommand(f.newCommand("ssh-config", string(f.lease.ID))).waitForExit(); actual.exitCode != 1 || actual.stdout != "" || !strings.Contains(actual.stderr, "no SSH server") {
		t.Errorf("ssh-config returned %v", actual)
	}
}

func TestExec_ServesAsRsyncShell(t *testing.T) {
	t.Parallel()
	rsync := env.RequireTool(t, "rsync")
	f := newExecFixture(t, "proxmox_vm")
	actual := f.runShell(`printf content >file; "$1" --rsync-path="$1" -e "$2 exec" file "other@$3:"`, rsync, Provider.Get(t).Binary(), string(f.lease.ID))
	if content, _ := os.ReadFile(filepath.Join(f.sshd.Home, "file")); actual != (execResult{}) || string(content) != "content" {
		t.Errorf("rsync returned %v and copied %q", actual, content)
	}
}
