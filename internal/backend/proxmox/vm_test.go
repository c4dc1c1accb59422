package proxmox_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestConfigure_AppliesEveryVMAttribute(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{SharedTemplates: true})
	f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{
		"tags": "golden", "agent": "enabled=0,fstrim_cloned_disks=1", "balloon": "2048", "ipconfig0": "ip=10.9.9.9/8,gw=10.0.0.1,ip6=auto",
		"cicustom": "vendor=local:snippets/vendor.yaml", "net0": "virtio,bridge=vmbr0,firewall=1",
	})
	f.sim.GrantPrivileges(proxmoxsim.TokenID, "/sdn/zones/localnetwork/vmbr1", "SDN.Use")
	var cloned proxmoxsim.Guest
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMoved, Run: func(vmid int) { cloned, _ = f.sim.Guest(vmid) }})
	l, err := f.Acquire(f.newSpecRequest(attrs{
		"target_node": proxmoxsim.Node2, "storage": proxmoxsim.SharedStorage, "pool": proxmoxsim.Pool, "vmid": 4242, "cores": 4, "memory_mb": 1024, "disk_gb": 40,
		"bridge": "vmbr1", "vlan": 30, "tags": []string{"CI"}, "user": "debian", "ssh_public_keys": []string{publicKey + " a+b@c"},
		"ip_address": "192.0.2.10/24", "gateway": "192.0.2.1",
	}))
	env.Must(f, err)

	g := f.getGuest()
	nic, _, _ := strings.Cut(cloned.Config["net0"], ",")
	f.assertConfig(g, proxmoxsim.Config{
		"name": f.id.MachineName(), "cores": "4", "memory": "1024", "balloon": "1024", "tags": "ci;crabbox;golden", "protection": "1", "ciuser": "debian",
		"agent": "1,fstrim_cloned_disks=1", "net0": nic + ",bridge=vmbr1,firewall=1,tag=30", "scsi0": "shared:vm-4242-disk-0,size=40G",
		"ipconfig0": "ip6=auto,ip=192.0.2.10/24,gw=192.0.2.1", "cicustom": "vendor=local:snippets/vendor.yaml",
	})
	keys, _ := url.PathUnescape(g.Config["sshkeys"])
	assertEqual(f, "keys", keys, publicKey+" a+b@c")
	assertEqual(f, "the guest", fmt.Sprint(g.Node, " ", g.Pool, " ", g.Running), "pve2 leases true")
	assertEqual(f, "outputs", l.Machine.Outputs, lease.EncodeFields(attrs{
		"vmid": 4242, "node": proxmoxsim.Node2, "vmgenid": g.Config["vmgenid"], "ssh_user": "debian",
	}))
	assertEqual(f, "address", l.Machine.IPAddress, "192.0.2.10")
	assertEqual(f, "agent requests", len(f.listRequests(http.MethodGet, "network-get-interfaces")), 0)
	assertEqual(f, "guest lists", len(f.listRequests(http.MethodGet, "/cluster/resources")), 1)
	assertEqual(f, "warnings", len(l.Warnings), 0)
}

func TestUserDataSnippet_PreservesOtherTemplateSnippets(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"cicustom": "vendor=local:snippets/vendor.yaml"})
	f.sim.GrantPrivileges(proxmoxsim.TokenID, "/storage/local", "Datastore.AllocateSpace")
	g := f.acquireGuest(attrs{"user_data_snippet": "local:snippets/user.yaml"})
	assertEqual(f, "cicustom", g.Config["cicustom"], "vendor=local:snippets/vendor.yaml,user=local:snippets/user.yaml")
}

func TestLifecycle_SendsEachWriteOnceInOrder(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	g := f.acquireGuest(attrs{"full_clone": false})
	f.acquireGuest(attrs{"full_clone": false})
	f.MustRelease(f.id)
	f.MustRelease(f.id)
	var actual []string
	for _, write := range f.sim.Writes() {
		actual = append(actual, strings.TrimSpace(fmt.Sprint(write.Method, " ", path.Base(write.Path), " ", write.Params["protection"], write.Params["purge"])))
		if write.Method == http.MethodPut && write.Params["digest"] == "" {
			t.Errorf("%s has no digest", write)
		}
	}
	assertEqual(f, "writes", actual, []string{"POST clone", "PUT config 1", "PUT resize", "POST start", "POST stop", "PUT config 0", fmt.Sprintf("DELETE %d 1", g.VMID)})
	clone := f.sim.Writes()[0].Params
	assertEqual(f, "newid and full", clone["newid"]+" "+clone["full"], string(f.GetLease(f.id).Address)+" 0")
}

func TestPreflight_RejectsBeforeAnyWrite(t *testing.T) {
	expectRejected := func(overrides attrs, text string, arrange ...func(*proxmoxsim.Server)) func(*fixture) {
		return func(f *fixture) {
			for _, change := range arrange {
				change(f.sim)
			}
			defer f.expectNoWrites()()
			f.assertError(f.tryAcquireWithRetryLimit(overrides), diagnostic.CodeRejected, text)
		}
	}
	editTemplate := func(c proxmoxsim.Config) func(*proxmoxsim.Server) {
		return func(s *proxmoxsim.Server) { s.EditConfig(proxmoxsim.VMTemplate, c) }
	}
	revokeAtPath := func(aclPath, privilege string) func(*proxmoxsim.Server) {
		return func(s *proxmoxsim.Server) { s.RevokePrivileges(proxmoxsim.TokenID, aclPath, privilege) }
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"no template":                     expectRejected(attrs{"template_id": 9001}, "9001"),
		"a container template":            expectRejected(attrs{"template_id": proxmoxsim.CTTemplate}, "proxmox_lxc"),
		"a template on another node":      expectRejected(attrs{"node": proxmoxsim.Node2}, "target_node"),
		"an unknown node":                 expectRejected(attrs{"target_node": "PVE2"}, "pve1, pve2"),
		"an offline node":                 expectRejected(attrs{"target_node": proxmoxsim.Node2}, "offline", func(s *proxmoxsim.Server) { s.SetNodeOnline(proxmoxsim.Node2, false) }),
		"a hidden template":               expectRejected(nil, "/vms/9000", func(s *proxmoxsim.Server) { s.HideGuest(proxmoxsim.VMTemplate) }),
		"a non-template VM":               expectRejected(nil, "qm template 9000", editTemplate(proxmoxsim.Config{"template": ""})),
		"no vmgenid":                      expectRejected(nil, "qm set 9000 --vmgenid 1", editTemplate(proxmoxsim.Config{"vmgenid": ""})),
		"a disabled vmgenid":              expectRejected(nil, "vmgenid", editTemplate(proxmoxsim.Config{"vmgenid": "0"})),
		"no cloud-init drive":             expectRejected(attrs{"user": "debian"}, "STORAGE:cloudinit", editTemplate(proxmoxsim.Config{"ide2": ""})),
		"no NIC for the VLAN":             expectRejected(attrs{"vlan": 5}, "net0", editTemplate(proxmoxsim.Config{"net0": ""})),
		"a locked template":               expectRejected(nil, "qm unlock 9000", editTemplate(proxmoxsim.Config{"lock": "backup"})),
		"a smaller disk":                  expectRejected(attrs{"disk_gb": 4}, "8 GiB"),
		"a pinned VMID is in use":         expectRejected(attrs{"vmid": proxmoxsim.CTTemplate}, "vmid 9100"),
		"no privilege to delete":          expectRejected(nil, "VM.Allocate", revokeAtPath("/vms", "VM.Allocate")),
		"no privilege to set cores":       expectRejected(attrs{"cores": 2}, "VM.Config.CPU", revokeAtPath("/vms", "VM.Config.CPU")),
		"no privilege to read the quorum": expectRejected(nil, "Sys.Audit", revokeAtPath("/", "Sys.Audit")),
		"no quorum":                       expectRejected(nil, "no quorum", func(s *proxmoxsim.Server) { s.SetQuorum(false) }),
		"a lost guest list":               expectRejected(nil, "pve-cluster", func(s *proxmoxsim.Server) { s.SetGuestListLost(true) }),
		"a long description": func(f *fixture) {
			defer f.expectNoWrites()()
			req := f.newSpecRequest(nil)
			req.Labels = lease.Labels{}
			for i := range lease.MaxLabels {
				req.Labels[fmt.Sprint("key", i)] = strings.Repeat("x", lease.MaxLabelValueLength)
			}
			_, err := f.Acquire(req)
			f.assertError(err, diagnostic.CodeRejected, "8192")
		},
	})
}

func TestClone_ErrorResponseDoesNotRetireID(t *testing.T) {
	expectErrorResponse := func(overrides attrs, text, aclPath, privilege string) func(*fixture) {
		return func(f *fixture) {
			f.sim.RevokePrivileges(proxmoxsim.TokenID, aclPath, privilege)
			f.assertError(f.tryAcquire(overrides), diagnostic.CodeRejected, text)
			f.assertCreateCount(1)
			f.sim.GrantPrivileges(proxmoxsim.TokenID, aclPath, privilege)
			f.acquireGuest(nil)
			assertEqual(f, "guests created", f.sim.Counts().GuestsCreated, 1)
		}
	}
	runCases(t, vm, proxmoxsim.Options{Dialect: proxmoxsim.PVE8}, map[string]func(*fixture){
		"no VM.Clone":          expectErrorResponse(nil, "VM.Clone", "/vms/9000", "VM.Clone"),
		"no SDN.Use":           expectErrorResponse(nil, "SDN.Use", "/sdn/zones/localnetwork/vmbr0", "SDN.Use"),
		"an unknown storage":   expectErrorResponse(attrs{"storage": "missing"}, "storage 'missing' does not exist", "/pool", "Pool.Audit"),
		"an unknown pool":      expectErrorResponse(attrs{"pool": "missing"}, "pool 'missing' does not exist", "/pool", "Pool.Audit"),
		"a disk that is local": expectErrorResponse(attrs{"target_node": proxmoxsim.Node2}, "uses local storage", "/pool", "Pool.Audit"),
	})
}

func TestAcquire_ConcurrentLeasesSkipForeignGuests(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{CloneTime: 50 * time.Millisecond})
	f.Settings = json.RawMessage(`{"max_parallel_clones": 3}`)
	var foreignGuests []proxmoxsim.Guest
	for i := range 10 {
		foreignGuests = append(foreignGuests, f.sim.AddGuest(proxmoxsim.Guest{VMID: 200 + 3*i, Running: true, Config: proxmoxsim.Config{
			"name": fmt.Sprint("crabbox-cbx-00000000000", i), "description": fmt.Sprint("crabbox labels\ncrabbox=true\nlease=cbx_00000000000", i),
		}}))
	}
	startTime := time.Now()
	assertSharedLists := func(runCount int) {
		maxCount := runCount + int(time.Since(startTime)/engine.MaxCacheAge)
		if listCount := len(f.listRequests(http.MethodGet, "/cluster/resources")); listCount < runCount || listCount > maxCount {
			t.Errorf("%d guest lists, expected %d to %d: one for each run, and one each time that the cache expires", listCount, runCount, maxCount)
		}
	}
	leases := f.acquireLeases(20, 10, attrs{"vmid_range": attrs{"min": 200, "max": 229}})
	f.assertCreateCount(20)
	assertEqual(f, "guests", len(f.sim.ListCreatedGuests()), 20)
	assertSharedLists(1)
	if peak := f.sim.Counts().PeakClones; peak > 3 {
		t.Errorf("%d clones ran concurrently, expected at most 3", peak)
	}
	ctx, eng := f.NewEngine()
	for _, l := range leases {
		assertEqual(f, "VMID", l.Machine.NativeID, strconv.Itoa(f.Sys.GetGuest(t, l.ID).VMID))
		_, err := eng.Release(ctx, l.ID, reconcile.Release{Holder: l.Holder})
		env.Must(f, err)
	}
	assertEqual(f, "guests", len(f.sim.ListCreatedGuests()), 0)
	assertSharedLists(2)
	for _, g := range foreignGuests {
		f.assertGuestUnchanged(g)
	}
}

func TestSelectAddress_ExhaustsSmallRange(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	for vmid := 108; vmid <= 115; vmid++ {
		g := []proxmoxsim.Guest{{Config: proxmoxsim.Config{"template": "1"}}, {Kind: proxmoxsim.LXC}, {}}[vmid%3]
		g.VMID = vmid
		if f.sim.AddGuest(g); vmid%3 == 2 {
			f.sim.HideGuest(vmid)
		}
	}
	smallRange := attrs{"vmid_range": attrs{"min": 107, "max": 117}}
	f.acquireLeases(3, 3, smallRange)
	var vmids []int
	for _, g := range f.sim.ListCreatedGuests() {
		vmids = append(vmids, g.VMID)
	}
	assertEqual(f, "VMIDs", vmids, []int{107, 116, 117})

	f.assertError(f.tryAcquire(smallRange), diagnostic.CodeRejected, "107 to 117", "have used 3", "rejects 8")
	f.assertCreateCount(3)
}

func TestSelectAddress_ReusesOldestReleasedVMID(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	smallRange := attrs{"vmid_range": attrs{"min": 200, "max": 202}}
	acquireNext := func() int {
		f.id = backendtest.NewID()
		return f.acquireGuest(smallRange).VMID
	}
	var vmids []int
	for range 4 {
		vmids = append(vmids, acquireNext())
		f.MustRelease(f.id)
	}
	assertEqual(f, "the first three VMIDs", slices.Sorted(slices.Values(vmids[:3])), []int{200, 201, 202})
	assertEqual(f, "the fourth VMID", vmids[3], vmids[0])

	foreign := f.sim.AddGuest(proxmoxsim.Guest{VMID: vmids[1]})
	assertEqual(f, "the VMID selected after skipping a foreign guest", acquireNext(), vmids[2])
	f.sim.SetStorageOnline(proxmoxsim.LocalStorage, false)
	f.MustRelease(f.id)
	f.sim.SetStorageOnline(proxmoxsim.LocalStorage, true)
	assertEqual(f, "the last VMID without leftovers", acquireNext(), vmids[0])
	f.id = backendtest.NewID()
	f.assertError(f.tryAcquire(smallRange), diagnostic.CodeRejected, "vmid_range")
	f.assertGuestUnchanged(foreign)
}

func TestSelectAddress_SkipsVMIDWithLeftoverVolume(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	smallRange := attrs{"vmid_range": attrs{"min": 200, "max": 201}}
	var lastVMID int
	for range 2 {
		lastVMID = f.acquireGuest(smallRange).VMID
		f.MustRelease(f.id)
		f.id = backendtest.NewID()
	}
	f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneStub, Fail: `Logical Volume "vm-1-cloudinit" already exists`})
	assertEqual(f, "VMID", f.acquireGuest(smallRange).VMID, lastVMID)
}

func TestAcquire_NeverAdoptsByNameOrSlug(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	duplicate := f.sim.AddGuest(proxmoxsim.Guest{VMID: 300, Config: proxmoxsim.Config{"name": f.id.MachineName(), "description": "crabbox labels\ncrabbox=true\nslug=duplicate"}})
	req := f.newSpecRequest(nil)
	req.Slug = "duplicate"
	_, err := f.Acquire(req)
	env.Must(f, err)
	f.assertCreateCount(1)
	f.MustRelease(f.id)
	f.assertGuestUnchanged(duplicate)
}

func TestDescription_IsCompatibleWithCrabboxCLI(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		req := f.newSpecRequest(nil)
		req.TTL, req.Labels = time.Hour, lease.Labels{"note": "x\nkeep=false\nstate=failed"}
		_, err := f.Acquire(req)
		env.Must(f, err)
		labels := map[string]string{}
		for line := range strings.Lines(f.getGuest().Config["description"]) { // as the CLI reads: the last line has precedence
			key, value, _ := strings.Cut(line, "=")
			labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
		for key, expected := range map[string]string{"crabbox": "true", "provider": "proxmox", "keep": "true", "state": "", "expires_at": "", "ttl": ""} {
			assertEqual(f, key, labels[key], expected)
		}
	})
}

func TestInspect_IgnoresAddedNotesAndTags(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		g, before := f.acquireGuest(attrs{"tags": []string{"z", "a"}}), f.MustInspect(f.id)
		notes := "lease=until Friday\n" + g.Config["description"] + "\n\nDo not touch.\ntf_nonce=mine\n"
		f.sim.EditConfig(g.VMID, proxmoxsim.Config{"description": strings.ReplaceAll(notes, "\n", " \r\n"), "tags": g.Config["tags"] + ";audit"})
		assertNoWrites := f.expectNoWrites()
		f.acquireGuest(attrs{"tags": []string{"a", "z"}})
		after := f.MustInspect(f.id)
		assertEqual(f, "status", after.Status, lease.StatusAcquired)
		assertEqual(f, "outputs", after.Machine.Outputs, before.Machine.Outputs)
		assertNoWrites()
		f.MustRelease(f.id)
	})
}

func TestAddress_MissingAddressRetainsLease(t *testing.T) {
	expectNotReady := func(text string, arrange func(*proxmoxsim.Server)) func(*fixture) {
		return func(f *fixture) {
			arrange(f.sim)
			f.assertError(f.tryAcquireWithRetryLimit(nil), diagnostic.CodeNotReady, text)
			req := f.newSpecRequest(nil)
			req.WaitForReady = false
			_, err := f.Acquire(req)
			env.Must(f, err)
			l, err := f.WithRetryLimit(1).Inspect(f.id)
			if env.Must(f, err); l.Status != lease.StatusAcquired || l.IsReady() || !strings.Contains(l.Machine.NotReadyReason, text) {
				f.Errorf("inspected as %s with %+v", l.Status, l.Machine)
			}
			f.assertCreateCount(1)
			f.MustRelease(f.id)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"no agent":              expectNotReady("qemu-guest-agent", func(s *proxmoxsim.Server) { s.SetAgent(proxmoxsim.AllGuests, proxmoxsim.AgentNotRunning) }),
		"an unresponsive agent": expectNotReady("got timeout", func(s *proxmoxsim.Server) { s.SetAgent(proxmoxsim.AllGuests, proxmoxsim.AgentTimesOut) }),
		"IPv6 only":             expectNotReady("DHCP", func(s *proxmoxsim.Server) { s.SetDHCP(false) }),
		"no NIC":                expectNotReady("wait_for_ready", func(s *proxmoxsim.Server) { s.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"net0": ""}) }),
		"a forbidden agent":     expectNotReady("VM.GuestAgent.Audit", func(s *proxmoxsim.Server) { s.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.GuestAgent.Audit") }),
		"a forbidden agent is not waited for": func(f *fixture) {
			f.sim.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.GuestAgent.Audit")
			err := f.tryAcquire(nil)
			f.assertError(err, diagnostic.CodeNotReady, "VM.GuestAgent.Audit")
			assertEqual(f, "agent requests", len(f.listRequests(http.MethodGet, "/network-get-interfaces")), 1)
		},
		"a delayed agent": func(f *fixture) {
			agentFault := f.sim.InjectFault(proxmoxsim.Fault{Path: guestURL + "/agent/*", Times: 4, Effect: proxmoxsim.RejectRequest(500, "QEMU guest agent is not running")})
			f.acquireGuest(nil)
			assertEqual(f, "errors retried", agentFault.HitCount(), 4)
		},
	})
}

func TestAddress_PrefersNet0(t *testing.T) {
	forEachFlavor(t, proxmoxsim.Options{Dialect: proxmoxsim.PVE8}, func(f *fixture) {
		parsePrefixes := func(prefixes ...string) (parsed []netip.Prefix) {
			for _, p := range prefixes {
				parsed = append(parsed, netip.MustParsePrefix(p))
			}
			return parsed
		}
		f.sim.SetInterfaces(f.acquireGuest(nil).VMID,
			proxmoxsim.Interface{Name: "docker0", MAC: "02:42:00:00:00:01", Addresses: parsePrefixes("172.17.0.1/16")},
			proxmoxsim.Interface{Name: "cni0", MAC: "02:42:00:00:00:02", Addresses: parsePrefixes("10.42.0.1/24")},
			proxmoxsim.Interface{Name: "veth1", MAC: "02:42:00:00:00:03"},
			proxmoxsim.Interface{Name: "eth0", Addresses: parsePrefixes("fe80::1/64", "169.254.3.4/16", "2001:db8::5/64", "192.0.2.77/24")})
		assertEqual(f, "address", f.MustInspect(f.id).Machine.IPAddress, "192.0.2.77")
	})
}

func TestAPI_DecodesResponsesOfOtherVersions(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{Standalone: true})
	f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"memory": "current=2048", "cpulimit": "0.5"})
	stubResponse := func(method, route, body string) {
		f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(method, route), Response: &faultproxy.Response{Status: http.StatusOK, Body: body}})
	}
	stubResponse(http.MethodGet, "/cluster/nextid", `{"data":4242}`)
	stubResponse(http.MethodGet, "/cluster/resources", `{"data":[{"type":"lxc","node":"pve1","vmid":"9100","template":"1","name":"stale"}]}`)
	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: faultproxy.MatchRoute(http.MethodPut, "/resize"), Fault: faultproxy.DropResponse, Response: &faultproxy.Response{Status: http.StatusOK, Body: `{"data":null}`},
	})
	g := f.acquireGuest(attrs{"vmid": 4242, "memory_mb": 2048})
	f.assertConfig(g, proxmoxsim.Config{"memory": "current=2048", "scsi0": "local-lvm:vm-4242-disk-0,size=16G"})
	assertEqual(f, "resizes", len(f.listRequests(http.MethodPut, "/resize")), 1)
	f.MustRelease(f.id)
	backendtest.AssertError(t, f.tryAcquire(attrs{"vmid": 4242, "memory_mb": 2048}), diagnostic.CodeConflict, diagnostic.Retired)
}
