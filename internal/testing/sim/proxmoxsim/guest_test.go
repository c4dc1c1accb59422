package proxmoxsim_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestGuest_ValidatesOperations(t *testing.T) {
	t.Parallel()
	shortLockTimeout := proxmoxsim.Options{LockTimeout: time.Millisecond}
	runScenarios(t, map[string]scenario{
		"a VM config update checks the digest, privileges and locks": {shortLockTimeout, func(c *client) {
			c.assertOutcome(cloneVM, "task OK")
			editRequest := fmt.Sprint("PUT ", vmPath, "/config tags=B,a+b&description=x+%0A&cores=2&digest=", c.getObject("GET " + vmPath + "/config")["digest"])
			c.assertOutcome(editRequest, `200 OK {"data":null}`)
			c.assertOutcome("GET "+vmPath+"/config", `"tags":"a;b"`, `"description":"x"`, `"cores":2`)
			c.assertOutcome(editRequest, "500 checksum mismatch (file change by other user?)")
			c.assertOutcome("PUT "+vmPath+"/config", "500 no options specified")
			c.assertOutcome("PUT "+vmPath+"/config vmgenid=1", "500 only root can set 'vmgenid' config")
			c.RevokePrivileges(proxmoxsim.TokenID, "/vms", "VM.Config.HWType")
			c.assertOutcome("PUT "+vmPath+"/config smbios1=serial=x", "403 Permission check failed (/vms/200, VM.Config.HWType)")
			c.assertOutcome("POST "+vmPath+"/config delete=tags", "task OK")
			c.SetRunning(200, true)
			c.assertOutcome("PUT "+vmPath+"/config cores=4", "200")
			c.assertOutcome("GET "+vmPath+"/config?current=1", `"cores":2`, "!tags")
			release := c.HoldFileLock(200)
			c.assertOutcome("PUT "+vmPath+"/config cores=1", "500 can't lock file '/var/lock/qemu-server/lock-200.conf' - got timeout")
			release()
			c.Lock(200, "backup")
			c.assertOutcome("PUT "+vmPath+"/config cores=1", "500 VM is locked (backup)")
		}},
		"a registered tag requires Sys.Modify": {run: func(c *client) {
			const deniedMessage = "403 Permission check failed (/, Sys.Modify for modifying tag 'x')"
			c.assertOutcome(cloneVM, "task OK")
			c.RegisterTags("x")
			c.assertOutcome("PUT "+vmPath+"/config tags=a,x", deniedMessage)
			c.EditConfig(200, proxmoxsim.Config{"tags": "x"})
			c.assertOutcome("PUT "+vmPath+"/config tags=a,x", "200")
			c.assertOutcome("PUT "+vmPath+"/config tags=a", deniedMessage)
			c.GrantPrivileges(proxmoxsim.TokenID, "/", "Sys.Modify")
			c.assertOutcome("PUT "+vmPath+"/config tags=a", "200")
		}},
		"VM lifecycle operations check their preconditions": {run: func(c *client) {
			c.assertOutcome(cloneVM, "task OK")
			c.assertOutcome("PUT "+vmPath+"/resize disk=scsi0&size=8G", "task OK")
			c.assertOutcome("PUT "+vmPath+"/resize disk=scsi0&size=%2B2G", "task OK")
			c.assertOutcome("PUT "+vmPath+"/resize disk=scsi0&size=9G", "task shrinking disks is not supported")
			c.assertOutcome("POST "+vmPath+"/status/stop", "task OK")
			c.assertOutcome("POST "+vmPath+"/status/start", "task OK")
			c.assertOutcome("POST "+vmPath+"/status/start", "task VM 200 already running")
			c.EditConfig(200, proxmoxsim.Config{"protection": "1"})
			c.SetHA(200, true)
			c.assertOutcome("DELETE "+vmPath, "500 can't remove VM 200 - protection mode enabled")
			c.assertOutcome("PUT "+vmPath+"/config protection=0", "200")
			c.assertOutcome("DELETE "+vmPath, "500 unable to remove VM 200 - used in HA resources")
			c.assertOutcome("DELETE "+vmPath+"?purge=1", "500 VM 200 is running - destroy failed")
			c.assertOutcome("POST "+vmPath+"/status/stop", "task OK")
			c.Lock(200, "backup")
			c.assertOutcome("DELETE "+vmPath+"?purge=1", "task VM is locked (backup)")
			c.assertOutcome("DELETE "+vmPath+"?skiplock=1", "400", "Only root may use this option.")
			c.Unlock(200)
			c.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.DestroyWiped, Kill: true})
			c.assertOutcome("DELETE "+vmPath+"?purge=1", "task unexpected status")
			c.assertOutcome("GET "+vmPath+"/config", `"lock":"destroyed"`, "!marker")
			c.RemoveGuest(200)
			c.assertOutcome("POST "+vmPath+"/status/stop", "task unable to find configuration file for VM 200 on node 'pve1'")
		}},
		"container lifecycle operations check their preconditions": {run: func(c *client) {
			c.assertOutcome("GET "+ctPath+"/interfaces", `200 OK {"data":null}`)
			c.assertOutcome(cloneCT, "task OK")
			c.assertOutcome("PUT "+ctPath+"/resize disk=rootfs&size=4G", "500 disk is already at specified size")
			c.assertOutcome("PUT "+ctPath+"/resize disk=rootfs&size=40G", "task OK")
			c.assertOutcome("PUT "+ctPath+"/config cores=2&digest=00", "500 detected modified configuration")
			c.assertOutcome("POST "+ctPath+"/status/stop", "500 CT 200 not running")
			c.Lock(200, "snapshot")
			c.assertOutcome("PUT "+ctPath+"/config cores=2&digest=00", "500 CT is locked (snapshot)")
			c.assertOutcome("DELETE "+ctPath, "500 CT is locked (snapshot)")
			c.assertOutcome("POST "+ctPath+"/status/start", "task CT is locked (snapshot)")
			c.Unlock(200)
			c.assertOutcome("POST "+ctPath+"/status/start", "task OK")
			c.assertOutcome("POST "+ctPath+"/status/start", "500 CT 200 already running")
			c.assertOutcome("GET "+ctPath+"/interfaces", `"inet":"127.0.0.1/8"`, `"inet":"10.0.`, `"ip-address-type":"inet6"`)
			c.assertOutcome("DELETE "+ctPath, "500 unable to destroy CT 200 - container is running")
			c.assertOutcome("DELETE "+ctPath+"?force=1", "task OK")
		}},
		"the guest agent returns interfaces or an error": {run: func(c *client) {
			const request = "GET " + vmPath + "/agent/network-get-interfaces"
			c.AddGuest(proxmoxsim.Guest{VMID: 200})
			c.assertOutcome(request, "500 VM 200 is not running")
			c.SetRunning(200, true)
			c.assertOutcome(request, `"result":[`, `"ip-address":"10.0.`)
			c.SetDHCP(false)
			c.assertOutcome(request, "fe80:", `!"10.0.`)
			c.EditConfig(200, proxmoxsim.Config{"ipconfig0": "ip=192.0.2.9/24"})
			c.assertOutcome(request, `"ip-address":"192.0.2.9","ip-address-type":"ipv4","prefix":24`)
			c.SetInterfaces(200, proxmoxsim.Interface{Name: "docker0", Addresses: []netip.Prefix{netip.MustParsePrefix("172.17.0.1/16")}})
			c.assertOutcome(request, "172.17.0.1", "!eth0")
			c.SetAgent(proxmoxsim.AllGuests, proxmoxsim.AgentNotRunning)
			c.assertOutcome(request, "500 QEMU guest agent is not running")
			c.SetAgent(200, proxmoxsim.AgentTimesOut)
			c.assertOutcome(request, "got timeout")
			c.EditConfig(200, proxmoxsim.Config{"agent": ""})
			c.assertOutcome(request, "500 No QEMU guest agent configured")
		}},
	})
}

func TestGuest_RegeneratesIdentifiers(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		event   func(*proxmoxsim.Server, proxmoxsim.Guest)
		vmid    int
		changed string
	}{
		"migration":      {func(s *proxmoxsim.Server, _ proxmoxsim.Guest) { s.MigrateGuest(200, proxmoxsim.Node2) }, 200, "[]"},
		"rollback":       {func(s *proxmoxsim.Server, _ proxmoxsim.Guest) { s.Snapshot(200); s.Rollback(200) }, 200, "[vmgenid]"},
		"restore":        {func(s *proxmoxsim.Server, g proxmoxsim.Guest) { s.Restore(g, 200, false) }, 200, "[vmgenid]"},
		"unique restore": {func(s *proxmoxsim.Server, g proxmoxsim.Guest) { s.Restore(g, 201, true) }, 201, "[vmgenid smbios1 net0]"},
		"clone":          {func(s *proxmoxsim.Server, _ proxmoxsim.Guest) { s.CloneGuest(200, 201) }, 201, "[vmgenid smbios1 net0]"},
	} {
		c := startSimulator(t, proxmoxsim.Options{})
		before := c.AddGuest(proxmoxsim.Guest{VMID: 200, Config: proxmoxsim.Config{"description": "marker"}})
		tt.event(c.Server, before)
		after, _ := c.Guest(tt.vmid)
		var changed []string
		for _, key := range []string{"vmgenid", "smbios1", "net0", "description"} {
			if before.Config[key] != after.Config[key] {
				changed = append(changed, key)
			}
		}
		assertEqual(t, "changed by "+name, fmt.Sprint(changed), tt.changed)
	}
}

func TestCluster_ReportsInventory(t *testing.T) {
	t.Parallel()
	const listRequest, nextIDRequest = "GET /cluster/resources?type=vm", "GET /cluster/nextid?vmid=200"
	runScenarios(t, map[string]scenario{
		"names and statuses lag": {proxmoxsim.Options{StatsInterval: time.Hour}, func(c *client) {
			c.assertOutcome(cloneVM+"&name=first&pool=leases", "task OK")
			c.assertOutcome(listRequest, `{"id":"qemu/200","node":"pve1","status":"unknown","type":"qemu","uid":`)
			c.PushStats()
			c.assertOutcome("DELETE "+vmPath, "task OK")
			c.assertOutcome(createCT+"&hostname=second", "task OK")
			c.assertOutcome(listRequest, `"id":"lxc/200","name":"first"`)
			c.assertOutcome("GET /nodes/pve1/lxc", `"name":"second"`)
		}},
		"only nextid detects a hidden guest": {run: func(c *client) {
			c.assertOutcome("GET /cluster/nextid", `{"data":"100"}`)
			c.AddGuest(proxmoxsim.Guest{VMID: 200, Kind: proxmoxsim.LXC})
			c.HideGuest(200)
			c.assertOutcome(listRequest, "qemu/9000", "!lxc/200")
			c.assertOutcome("GET "+ctPath+"/config", "403 Permission check failed (/vms/200, VM.Audit)")
			c.assertOutcome(nextIDRequest, "400", `"vmid":"guest ID 200 is already in use"`)
			c.SetGuestListLost(true)
			c.assertOutcome(nextIDRequest, `{"data":"200"}`)
			c.assertOutcome(listRequest, `{"data":[]}`)
		}},
		"without quorum reads are stale and writes fail": {run: func(c *client) {
			c.AddGuest(proxmoxsim.Guest{VMID: 201})
			c.SetQuorum(false)
			c.AddGuest(proxmoxsim.Guest{VMID: 200})
			c.assertOutcome("GET /cluster/status", `"quorate":0`)
			c.assertOutcome(nextIDRequest, "200 OK")
			c.assertOutcome(cloneVM, "500 cluster not ready - no quorum?")
			c.assertOutcome("PUT /nodes/pve1/qemu/201/config cores=2", "Permission denied")
			c.SetQuorum(true)
			c.assertOutcome(nextIDRequest, "400")
		}},
		"a standalone node has no cluster row": {proxmoxsim.Options{Standalone: true}, func(c *client) {
			c.assertOutcome("GET /cluster/status", `"nodeid":0`, "!quorate", "!pve2")
			c.assertOutcome("GET /nodes", `"node":"pve1","status":"online"`)
		}},
		"a pool is created, updated and deleted": {run: func(c *client) {
			c.assertOutcome("POST /pools poolid=p", "403 Permission check failed (/pool/p, Pool.Allocate)")
			c.loginAsRoot()
			c.assertOutcome("POST /pools poolid=p&comment=note", "200")
			c.assertOutcome("POST /pools poolid=p", "500", "pool 'p' already exists")
			c.assertOutcome("PUT /pools poolid=p&vms=9000", "200")
			c.assertOutcome("GET /pools?poolid=p", `"comment":"note"`, "qemu/9000")
			c.assertOutcome("DELETE /pools?poolid=p", "not empty")
			c.SetPool(proxmoxsim.VMTemplate, "")
			c.assertOutcome("DELETE /pools?poolid=p", "200")
			c.assertOutcome("GET /pools", `!"p"`)
		}},
	})
}
