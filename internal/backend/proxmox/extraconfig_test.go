package proxmox_test

import (
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestDeviceOptions_ApplyToVM(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	g := f.acquireGuest(attrs{
		"mac_address": "bc:24:11:00:00:0a", "ipv6_address": "2001:db8::10/64", "ipv6_gateway": "2001:db8::1", "password_wo": testSecret,
		"network_options": attrs{"firewall": "true", "mtu": "1400"}, "disk_options": attrs{"discard": "true", "ssd": "true"},
		"extra_disks":  []attrs{{"size_gb": 4, "disk_options": attrs{"cache": "writeback"}}},
		"extra_config": attrs{"serial0": "socket", "balloon": "0", "net1": "virtio,bridge=vmbr0"},
	})
	f.assertConfig(g, proxmoxsim.Config{
		"net0": "virtio=BC:24:11:00:00:0A,bridge=vmbr0,firewall=1,mtu=1400", "ipconfig0": "ip=dhcp,ip6=2001:db8::10/64,gw6=2001:db8::1",
		"serial0": "socket", "balloon": "0", "cipassword": testSecret,
	})
	assertContains(f, g.Config["scsi0"], "discard=on", "ssd=1", "size=16G")
	assertContains(f, g.Config["scsi1"], "cache=writeback")
	assertContains(f, g.Config["net1"], "virtio=")
	assertEqual(f, "config writes", len(f.listRequests(http.MethodPut, "/config")), 1)
}

func TestDeviceOptions_ApplyToContainer(t *testing.T) {
	f := newFixture(t, ct, proxmoxsim.Options{})
	g := f.acquireGuest(attrs{
		"password_wo": testSecret, "network_options": attrs{"firewall": "true", "ip6": "auto"},
		"extra_config": attrs{"timezone": "host", "mp0": "local-lvm:4,mp=/data"},
	})
	assertContains(f, g.Config["net0"], "firewall=1", "ip6=auto")
	assertContains(f, g.Config["mp0"], "size=4G")
	assertEqual(f, "timezone", g.Config["timezone"], "host")
	assertEqual(f, "password", f.listRequests(http.MethodPost, "/lxc")[0].Params["password"], testSecret)
}

func TestExtraConfig_AllocatesOnceAcrossRuns(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	spec := attrs{"extra_config": attrs{"bios": "ovmf", "efidisk0": "local-lvm:1,efitype=4m"}}
	fault := f.sim.InjectFault(proxmoxsim.Fault{Path: guestURL + "/resize", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(http.StatusBadGateway, "")})
	f.assertError(f.tryAcquireWithRetryLimit(spec), diagnostic.CodeNotReady)
	fault.Remove()
	if g := f.acquireGuest(spec); g.Config["unused0"] != "" || !strings.Contains(g.Config["efidisk0"], "-disk-1") {
		f.Errorf("the VM has %v", g.Config)
	}
}

func TestPassword_OverridesTemplatePassword(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{})
	f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"cipassword": "inherited", "protection": "1", "tags": "crabbox", "ipconfig0": "ip=dhcp"})
	assertEqual(f, "cipassword", f.acquireGuest(attrs{"password_wo": testSecret}).Config["cipassword"], testSecret)
}
