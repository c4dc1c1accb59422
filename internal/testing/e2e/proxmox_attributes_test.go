//go:build unix

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestProxmox_AttributesValidatedAndApplied(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		f.Configure(FormatFixedLease("a", idA, `proxmox_vm = { template = "debian-13", ip_address = "10.0.0.5/7" }`))
		f.RunCLI("plan").AssertFails("invalid_configuration", "proxmox_vm.ip_address")

		f.Configure(FormatFixedLease("a", idA, `proxmox_vm = {
			template        = "debian-13"
			target_nodes    = ["pve1"]
			hostname        = "runner-1"
			dns_servers     = ["192.0.2.54", "192.0.2.53"]
			extra_disks     = [{ size_gb = 20 }]
			ssh_public_keys = ["\n"]
		}`))
		f.Apply().AssertOK("Warning: ssh_key_missing", "ssh_public_keys")
		f.AssertCleanPlan()
		config := f.pve.ListCreatedGuests()[0].Config
		actual := fmt.Sprint(config["name"], " ", config["nameserver"], " ", strings.HasSuffix(config["scsi1"], "size=20G"))
		if actual != "runner-1 192.0.2.54 192.0.2.53 true" {
			f.Errorf("the VM has %v", config)
		}
	})
}
