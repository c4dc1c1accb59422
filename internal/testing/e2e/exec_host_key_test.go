//go:build linux

package e2e

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestExec_TrustsOnlyHostKeyFromGuestAgent(t *testing.T) {
	t.Parallel()
	const keyPath = "/etc/ssh/ssh_host_ed25519_key.pub"
	f := newExecFixture(t, "proxmox_vm")
	sim := f.sys.(*proxmoxtest.System).Sim //nolint:forcetypeassert // it is the fixture's kind
	sim.SetGuestFile(proxmoxsim.AllGuests, keyPath, f.sshd.HostKey())

	// Another server has the guest's address at the first connection.
	f.sshd.RestartWithNewHostKey()
	f.assertFailure([]string{"echo", "ran"}, "host key")

	// The guest itself now has that key.
	sim.SetGuestFile(proxmoxsim.AllGuests, keyPath, f.sshd.HostKey())
	if actual := f.runExec(nil, "echo", "ran"); actual.exitCode != 0 || actual.stdout != "ran\n" {
		t.Errorf("exec returned %v", actual)
	}
}
