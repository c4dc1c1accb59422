package proxmox_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestMain(m *testing.M) { env.Main(m) }

type variant struct {
	name   string
	flavor proxmoxtest.Flavor
	opts   proxmoxsim.Options
}

func runVariants(t *testing.T, run func(*testing.T, func(testing.TB) backendtest.System), variants ...variant) {
	t.Helper()
	t.Parallel()
	for _, v := range env.SelectVariants(variants...) {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			run(t, func(tb testing.TB) backendtest.System { return proxmoxtest.New(tb, v.flavor, v.opts) })
		})
	}
}

func TestConformance(t *testing.T) {
	runVariants(t, backendtest.Run,
		variant{"VMs on 9.3", vm, proxmoxsim.Options{}},
		variant{"VMs on 8", vm, proxmoxsim.Options{Dialect: proxmoxsim.PVE8}},
		variant{"containers on 9", ct, proxmoxsim.Options{Dialect: proxmoxsim.PVE9}},
		variant{"clones in a pool on 8", ctClone, proxmoxsim.Options{Dialect: proxmoxsim.PVE8, PoolScoped: true}},
	)
}

func TestConformance_Seed(t *testing.T) {
	env.RequireFullMatrix(t)
	runVariants(t, backendtest.Run,
		variant{"images", proxmoxtest.ImageVM, proxmoxsim.Options{}},
		variant{"user data in a pool", proxmoxtest.SeededVM, proxmoxsim.Options{PoolScoped: true}},
	)
}

func TestConformance_RewordedErrors(t *testing.T) {
	runVariants(t, backendtest.RunWithRewordedErrors,
		variant{"VMs", vm, proxmoxsim.Options{RewordErrors: true}},
		variant{"containers", ct, proxmoxsim.Options{RewordErrors: true}},
		variant{"user data", proxmoxtest.SeededVM, proxmoxsim.Options{RewordErrors: true}},
		variant{"clones in a pool with unique VMIDs", ctClone, proxmoxsim.Options{RewordErrors: true, PoolScoped: true, NextID: uniqueVMIDs}},
	)
}
