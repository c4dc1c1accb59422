package cli

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestReap_StopsDuringGracePeriodAndExtendRestarts(t *testing.T) {
	f := newFixture(t)
	request := f.NewRequest("", nil)
	request.Name, request.TTL, request.GracePeriod = "web", time.Hour, 48*time.Hour
	web, err := f.Acquire(request)
	env.Must(t, err)
	f.assertNoWrites(func() { assertText(t, f.runCommand(0, "reap", "--dry-run").out, "Reap: would stop 1") })
	path := filepath.Join(t.TempDir(), "crabbox.prom")
	assertText(t, f.runWithConfirmation(func() {}, 0, "reap", "--metrics-file", path).out, "Reap: stopped 1")
	assertMetrics(t, path, map[string]float64{
		`crabbox_reap_outcomes{backend="proxmox_vm",verdict="stopped"}`:                1,
		`crabbox_reap_outcomes{backend="proxmox_lxc",verdict="stopped"}`:               0,
		`crabbox_open_leases{backend="proxmox_vm",project="default",status="expired"}`: 1,
		`crabbox_overdue_leases{backend="proxmox_vm",project="default"}`:               0,
	})
	if f.pve.GetCondition(t, web.ID).Running {
		t.Fatal("the VM is running after its deadline")
	}
	deletion := timestamp(f.GetLease(web.ID).StoppedAt.Add(48 * time.Hour)).String()
	assertText(t, f.runCommand(0, "list").out, deletion)
	assertText(t, f.runCommand(0, "show", "web").out, deletion)
	assertText(t, f.runCommand(0, "show", "web", "--json").out, `"deletes_at": "`+deletion)

	f.runCommand(0, "extend", "web", "--ttl", "1d")
	if !f.pve.GetCondition(t, web.ID).Running || f.GetLease(web.ID).Status(time.Now()) != lease.StatusAcquired {
		t.Errorf("extend did not restart the VM:\n%s", f.GetHistory(web.ID))
	}
}

func TestReap_BackendFlagSeparatesVMsAndContainers(t *testing.T) {
	f := newFixture(t)
	containers := f.newLeaseFixture(containerSystem{f.pve})
	unrecordedID := backendtest.NewFixture(t, containerSystem{f.pve}).MustAcquire().ID
	vmID, containerID := f.acquireOverdueLease(f.Fixture), f.acquireOverdueLease(containers)
	f.runCommand(0, "reap", "--yes", "--json", "--backend", "proxmox_vm").assertResults(resultsByLease{vmID: {"released"}})
	containers.AssertPhase(containerID, lease.Acquired)
	f.runCommand(0, "reap", "--yes", "--json", "--backend", "proxmox_lxc").assertResults(resultsByLease{containerID: {"released"}, unrecordedID: {"spared"}})
}

// A containerSystem leases containers on the cluster of a system that leases VMs.
type containerSystem struct{ *proxmoxtest.System }

func (containerSystem) Driver() backend.Driver { return proxmox.LXCDriver }

func (containerSystem) Specs() backendtest.Specs {
	return backendtest.Specs{Plain: fmt.Appendf(nil, `{"node": %q, "template_id": %d}`, proxmoxsim.Node1, proxmoxsim.CTTemplate)}
}

func TestReapAndRelease_FailWithoutLedger(t *testing.T) {
	f := newFixtureWithoutLedger(t)
	f.assertNoWrites(func() {
		f.runCommand(1, "reap", "--yes", "--json").assertWarnings("ledger_missing")
		f.runCommand(1, "release", "--label", "run=7", "--yes", "--json").assertError("ledger_unavailable", "")
		f.runCommand(4, "release", "web", "--yes", "--json").assertError("lease_not_found", "")
	})
}
