package proxmox_test

import (
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestPlacement_UsesOnlyNodesThatCanClone(t *testing.T) {
	nodes := []string{proxmoxsim.Node1, proxmoxsim.Node2}
	countByNode := func(f *fixture) map[string]int {
		f.acquireLeases(4, 4, attrs{"node": nil, "template_id": nil, "template": "debian-13", "target_nodes": nodes})
		f.assertCreateCount(4)
		counts := map[string]int{}
		for _, g := range f.sim.ListCreatedGuests() {
			counts[g.Node]++
		}
		return counts
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"one local template": func(f *fixture) { assertEqual(f, "guests", countByNode(f), map[string]int{"pve1": 4}) },
		"a local template on each node": func(f *fixture) {
			f.sim.AddGuest(proxmoxsim.Guest{VMID: 9001, Node: proxmoxsim.Node2, Config: proxmoxsim.Config{"template": "1", "name": "debian-13"}})
			assertEqual(f, "guests", countByNode(f), map[string]int{"pve1": 2, "pve2": 2})
		},
		"no eligible node": expectRejection((*fixture).tryAcquireWithRetryLimit, attrs{"target_nodes": nodes[1:]}, proxmoxsim.LocalStorage),
	})
}

func TestExtraDisks_UseSupportedBus(t *testing.T) {
	expectSlot := func(controller, slot string) func(*fixture) {
		return func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{
				"scsi0": "", "sata0": "local-lvm:base-9000-disk-0,size=8G", "boot": "order=sata0", "scsihw": controller,
			})
			g := f.acquireGuest(attrs{"extra_disks": []attrs{{"size_gb": 1}}})
			assertEqual(f, slot+" is the extra disk", strings.Contains(g.Config[slot], "crabbox-extra-0"), true)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"no scsihw": expectSlot("", "sata1"), "VirtIO SCSI": expectSlot("virtio-scsi-pci", "scsi1"),
	})
}
