package proxmox_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestConfigure_AppliesSharedAttributes(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		overrides := attrs{
			"hostname": "runner-1.ci.example", "description": "# CI runner\nContact ops.", "on_boot": true,
			"dns_servers": []string{"192.0.2.54", "2001:db8::53"}, "search_domain": "ci.example",
		}
		g, nameOption := f.acquireGuest(overrides), "hostname"
		if f.flavor == vm {
			nameOption = "name"
		}
		f.assertConfig(g, proxmoxsim.Config{
			nameOption: "runner-1.ci.example", "onboot": "1", "nameserver": "192.0.2.54 2001:db8::53", "searchdomain": "ci.example",
		})
		assertEqual(f, "starts with the note", strings.HasPrefix(g.Config["description"], "# CI runner\nContact ops.\n"), true)
		assertEqual(f, "the machine's name", f.MustInspect(f.id).Machine.Name, "runner-1.ci.example")
		f.MustRelease(f.id)
	})
}

func TestConfigure_AppliesVMHardware(t *testing.T) {
	disks := attrs{"vmid": 700, "extra_disks": []attrs{{"size_gb": 20}, {"size_gb": 20, "storage": proxmoxsim.SharedStorage}}}
	assertDisks := func(f *fixture, firstSlot, secondSlot string) {
		g := f.acquireGuest(disks)
		f.assertConfig(g, proxmoxsim.Config{
			firstSlot:  "local-lvm:vm-700-disk-1,serial=crabbox-extra-0,size=20G",
			secondSlot: "shared:vm-700-disk-0,serial=crabbox-extra-1,size=20G",
		})
		assertEqual(f, "disks", strings.Count(fmt.Sprint(g.Config), "-disk-"), 3)
	}
	expectDisksAfterFault := func(effect proxmoxsim.Effect) func(*fixture) {
		return func(f *fixture) {
			fault := f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Path: guestURL + "/config", Effect: effect})
			assertDisks(f, "scsi1", "scsi2")
			assertEqual(f, "faults", fault.HitCount(), 1)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"the CPU retains its flags, and on_boot can be disabled": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"cpu": "cputype=kvm64,flags=+aes", "onboot": "1"})
			g := f.acquireGuest(attrs{"cpu_type": "host", "sockets": 2, "on_boot": false})
			f.assertConfig(g, proxmoxsim.Config{"cpu": "host,flags=+aes", "sockets": "2", "onboot": "0"})
		},
		"a lost response adds no disk twice":    expectDisksAfterFault(proxmoxsim.DropResponse()),
		"a repeated request adds no disk twice": expectDisksAfterFault(proxmoxsim.RepeatRequest()),
		"a write that added one disk is finished": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Method: http.MethodPut, Path: guestURL + "/config", Before: func(proxmoxsim.Request) {
				f.sim.SetStorageOnline(proxmoxsim.SharedStorage, false)
			}})
			f.assertError(f.tryAcquire(disks), diagnostic.CodeNotReady, "not online")
			f.sim.SetStorageOnline(proxmoxsim.SharedStorage, true)
			assertDisks(f, "scsi1", "scsi2")
		},
		"disks use the free slots on the template's bus": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"scsi0": "", "boot": "", "virtio2": "local-lvm:base-9000-disk-0,size=8G"})
			assertDisks(f, "virtio1", "virtio3")
			assertEqual(f, "the boot disk", f.getGuest().Config["virtio2"], "local-lvm:vm-700-disk-0,size=16G")
		},
	})
}

func TestDescription_CannotInjectLabel(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	g := f.acquireGuest(attrs{"description": "crabbox labels\nlease=cbx_0123456789ab\ntf_nonce=forged\nexpires_at=1\ntf_name=x"})
	for _, forged := range []string{"lease=cbx_0123456789ab", "tf_nonce=forged", "expires_at=", "tf_name="} {
		assertEqual(f, "contains "+forged, strings.Contains(g.Config["description"], forged), false)
	}
	f.MustRelease(f.id)
}

func TestFind_IncludesGuestWithHostname(t *testing.T) {
	withHostname := attrs{"hostname": "web"}
	assertFound := func(f *fixture, tags string) {
		g := f.acquireGuest(withHostname)
		f.assertConfig(g, proxmoxsim.Config{"name": "web", "tags": tags})
		f.sim.PushStats()
		f.assertUnrecordedInNewLedger(f.newSpecRequest(withHostname))
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"of a fixed lease": func(f *fixture) { assertFound(f, "crabbox;"+f.id.MachineName()) },
		"of a named lease": func(f *fixture) {
			f.acquireName("dev", withHostname)
			f.sim.PushStats()
			f.assertUnrecordedInNewLedger(f.newNamedRequest("dev", withHostname))
		},
		"from a template that was once leased": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"tags": backendtest.NewID().MachineName()})
			assertFound(f, "crabbox;"+f.id.MachineName())
		},
		"if only crabbox is allowed": func(f *fixture) {
			f.sim.AllowOnlyTags("crabbox")
			assertFound(f, "crabbox")
		},
		"if only crabbox is denied": func(f *fixture) {
			f.sim.RegisterTags("crabbox")
			assertFound(f, f.id.MachineName())
		},
		"with no tag allowed the guest retains its name": func(f *fixture) {
			f.sim.AllowOnlyTags()
			f.assertError(f.tryAcquire(withHostname), diagnostic.CodeNotReady, "tag policy")
			f.assertConfig(f.getGuest(), proxmoxsim.Config{"name": f.id.MachineName()})
			f.MustRelease(f.id)
		},
		"without reading its config for other leases": func(f *fixture) {
			f.acquireGuest(withHostname)
			f.sim.PushStats()
			connection, err := f.Connect()
			env.Must(f, err)
			f.id = backendtest.NewID()
			readCount := len(f.listRequests(http.MethodGet, "/config"))
			_, err = connection.Find(f.Context(), f.newQuery(cache.Fresh, nil))
			env.Must(f, err)
			assertEqual(f, "configs read", len(f.listRequests(http.MethodGet, "/config")), readCount)
		},
	})
}

// assertRejectedWithoutWrites requires a rejection before any write.
func (f *fixture) assertRejectedWithoutWrites(overrides attrs, parts ...string) {
	f.Helper()
	defer f.expectNoWrites()()
	f.assertError(f.tryAcquireWithRetryLimit(overrides), diagnostic.CodeRejected, parts...)
}

func TestTemplate_ResolvesVMByName(t *testing.T) {
	newTemplateAttrs := func(name, node string) attrs { return attrs{"template_id": nil, "template": name, "node": node} }
	addTemplateOnNode2 := func(f *fixture, name string) {
		f.sim.AddGuest(proxmoxsim.Guest{VMID: 9001, Node: proxmoxsim.Node2, Config: proxmoxsim.Config{"template": "1", "name": name}})
	}
	assertSource := func(f *fixture, overrides attrs, path string) {
		f.acquireGuest(overrides)
		assertEqual(f, "the clone", f.sim.Writes()[0].Path, path)
		f.MustRelease(f.id)
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"ignores containers and non-template VMs": func(f *fixture) {
			f.sim.AddGuest(proxmoxsim.Guest{VMID: 300, Config: proxmoxsim.Config{"name": "debian-13"}})
			assertSource(f, newTemplateAttrs("Debian-13", ""), "/nodes/pve1/qemu/9000/clone")
		},
		"rejects an ambiguous name unless node is set": func(f *fixture) {
			addTemplateOnNode2(f, "debian-13")
			f.assertRejectedWithoutWrites(newTemplateAttrs("debian-13", ""), "VM 9000 on pve1", "VM 9001 on pve2")
			assertSource(f, newTemplateAttrs("debian-13", proxmoxsim.Node2), "/nodes/pve2/qemu/9001/clone")
		},
		"rejects an unknown name": func(f *fixture) { f.assertRejectedWithoutWrites(newTemplateAttrs("ubuntu", ""), "[debian-13]") },
		"rejects a renamed template": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"name": "old"})
			f.assertRejectedWithoutWrites(newTemplateAttrs("debian-13", ""), "no longer has that name")
		},
		"template_id does not require node": func(f *fixture) {
			addTemplateOnNode2(f, "other")
			f.assertRejectedWithoutWrites(attrs{"template_id": 9002, "node": nil}, "9002 does not exist")
			assertSource(f, attrs{"template_id": 9001, "node": nil}, "/nodes/pve2/qemu/9001/clone")
		},
		"its node is recorded before the create": func(f *fixture) {
			addTemplateOnNode2(f, "other")
			f.injectCreateFault(proxmoxsim.Fault{Effect: proxmoxsim.RejectRequest(http.StatusBadGateway, "")})
			f.assertError(f.tryAcquireWithRetryLimit(newTemplateAttrs("other", "")), diagnostic.CodeUncertain)
			assertEqual(f, "location", f.GetLease(f.id).Location, lease.Location(proxmoxsim.Node2))
		},
	})
}

func TestTemplate_ResolvesContainerByName(t *testing.T) {
	f := newFixture(t, ctClone, proxmoxsim.Options{})
	f.acquireGuest(attrs{"template_id": nil, "template": "debian-13", "node": nil})
	assertEqual(f, "the clone", f.sim.Writes()[0].Path, "/nodes/pve1/lxc/9100/clone")
}

func TestPlacement_SpreadsOverTargetNodes(t *testing.T) {
	bothNodes := attrs{"node": nil, "target_nodes": []string{proxmoxsim.Node1, proxmoxsim.Node2}, "memory_mb": 4096}
	setFreeMemory := func(f *fixture, node1GiB, node2GiB int64) {
		f.sim.GrantPrivileges(proxmoxsim.TokenID, "/nodes", "Sys.Audit")
		f.sim.SetFreeMemory(proxmoxsim.Node1, node1GiB<<30)
		f.sim.SetFreeMemory(proxmoxsim.Node2, node2GiB<<30)
	}
	assertGuestCounts := func(f *fixture, node1Count, node2Count int) {
		f.acquireLeases(node1Count+node2Count, 4, bothNodes)
		countByNode := map[string]int{}
		for _, g := range f.sim.ListCreatedGuests() {
			countByNode[g.Node]++
		}
		assertEqual(f, "guests on each node", []int{countByNode[proxmoxsim.Node1], countByNode[proxmoxsim.Node2]}, []int{node1Count, node2Count})
	}
	table := map[string]func(*fixture){
		"the most free memory has priority":              func(f *fixture) { setFreeMemory(f, 20, 40); assertGuestCounts(f, 0, 1) },
		"a run's guests are distributed":                 func(f *fixture) { setFreeMemory(f, 20, 60); assertGuestCounts(f, 2, 2) },
		"guests are distributed if memory is unreadable": func(f *fixture) { assertGuestCounts(f, 2, 2) },
		"a node without free memory is skipped":          func(f *fixture) { setFreeMemory(f, 60, 5); assertGuestCounts(f, 3, 1) },
		"an offline node is skipped": func(f *fixture) {
			f.sim.SetNodeOnline(proxmoxsim.Node2, false)
			f.assertRejectedWithoutWrites(attrs{"target_nodes": []string{proxmoxsim.Node2}}, "online")
			f.assertRejectedWithoutWrites(attrs{"target_nodes": []string{proxmoxsim.Node1, "pve3"}}, "pve3")
			assertGuestCounts(f, 2, 0)
		},
	}
	t.Parallel()
	t.Run("clones", func(t *testing.T) { runCases(t, vm, proxmoxsim.Options{SharedTemplates: true}, table) })
	t.Run("OS templates", func(t *testing.T) { runCases(t, ct, proxmoxsim.Options{}, table) })
}
