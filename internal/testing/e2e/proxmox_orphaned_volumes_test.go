//go:build unix

package e2e

import (
	"encoding/json"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestProxmox_DestroyReportsOrphanedVolumes(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.applyVM()
		f.pve.SetStorageOnline(proxmoxsim.LocalStorage, false)
		destroyResult := f.Destroy()
		volumes := f.pve.ListOrphanedVolumes()
		if len(volumes) == 0 {
			f.Fatal("no volume was orphaned")
		}
		destroyResult.AssertOK("1 destroyed", "Warning").AssertOK(volumes...)
		f.assertVMCounts(1, 0)

		var report struct {
			Verified *bool `json:"cleanup_verified"`
		}
		output := f.RunCommand("show", "--json", idA).AssertOK(volumes...).Output
		f.Must(json.Unmarshal([]byte(output), &report))
		if report.Verified == nil || *report.Verified {
			f.Errorf("show does not report that the clean-up is unverified:\n%s", output)
		}
	})
}
