//go:build unix

package e2e

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestProxmox_ApplyPlanDestroyOnEveryDialect(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		for name, opts := range map[string]proxmoxsim.Options{
			"8":           {Dialect: proxmoxsim.PVE8},
			"9":           {Dialect: proxmoxsim.PVE9},
			"9.3":         {Dialect: proxmoxsim.PVE93},
			"9.3 enforce": {NextID: proxmoxsim.NextID{Enforce: true}},
			"9.3 unique":  {NextID: proxmoxsim.NextID{Enforce: true, Unique: true}},
		} {
			t.Run(name, func(t *testing.T) {
				if name != "8" && name != "9.3 unique" {
					env.RequireFullMatrix(t)
				}
				t.Parallel()
				f := newLeaseFixture(t, cli, proxmoxtest.New(t, proxmoxtest.VM, opts))
				f.applyVM()
				f.AssertCleanPlan()
				f.Destroy().AssertOK()
				f.assertVMCounts(1, 0)
			})
		}
	})
}
