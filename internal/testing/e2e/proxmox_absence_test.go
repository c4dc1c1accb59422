//go:build unix

package e2e

import "testing"

func TestProxmox_StaleQuorumWritesNoTombstone(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.pve.StopCorosync(f.applyVM(shortenTimeout("read")).VMID)
		f.assertNoWrites(func() { f.RunCLI("plan").AssertFails("backend_unavailable", "no quorum") })

		f.pve.SetQuorum(true)
		f.AssertCleanPlan()
		f.RunCommand("show", idA).AssertOK("acquired")
	})
}
