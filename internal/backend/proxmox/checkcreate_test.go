package proxmox_test

import (
	"crypto/rsa"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func newRSAKeyAttrs(tb testing.TB, bits uint) attrs {
	key, err := ssh.NewPublicKey(&rsa.PublicKey{N: new(big.Int).Lsh(big.NewInt(1), bits-1), E: 65537})
	env.Must(tb, err)
	return attrs{"ssh_public_keys": []string{publicKey, string(ssh.MarshalAuthorizedKey(key))}}
}

func newMaxLengthLabels(labelCount int) lease.Labels {
	labels := lease.Labels{}
	for i := range labelCount {
		labels[fmt.Sprint("key", i)] = strings.Repeat("x", lease.MaxLabelValueLength)
	}
	return labels
}

func TestCheckCreate_RejectsInvalidSpec(t *testing.T) {
	t.Parallel()
	for _, testCase := range []struct {
		base
		overrides        attrs
		labels           lease.Labels
		invalidAttribute string
	}{
		{vmBase, attrs{"ip_address": "10.0.0.5/7"}, nil, "proxmox_vm.ip_address"},
		{vmBase, attrs{"ip_address": "10.0.0.5/8"}, nil, ""},
		{vmBase, attrs{"hostname": "web", "tags": []string{"Crabbox-cbx-0123456789ab"}}, nil, "proxmox_vm.tags"},
		{vmBase, attrs{"tags": []string{"crabbox-cbx-0123456789ab"}}, nil, ""},
		{ctBase, newRSAKeyAttrs(t, 768), nil, "proxmox_lxc.ssh_public_keys"},
		{vmBase, newRSAKeyAttrs(t, 1024), nil, ""},
		{vmBase, nil, newMaxLengthLabels(lease.MaxLabels), "labels"},
		{vmBase, attrs{"description": strings.Repeat("=", 2000)}, nil, "proxmox_vm.description"},
		{vmBase, attrs{"description": strings.Repeat("x", 1500)}, newMaxLengthLabels(2), ""},
	} {
		// A lease that the first release created must still parse, or it could not be destroyed.
		spec, err := testCase.driver.ParseSpec(testCase.encodeSpec(t, testCase.overrides))
		env.Must(t, err)
		err = testCase.driver.CheckCreate(lease.Intent{Name: "dev", Spec: spec, Labels: testCase.labels})
		invalidAttribute := ""
		if attributeErr, ok := errors.AsType[*lease.AttributeError](err); ok {
			invalidAttribute = attributeErr.Attribute
		}
		assertEqual(t, fmt.Sprintf("the invalid attribute of %.60v", testCase.overrides), invalidAttribute, testCase.invalidAttribute)
	}
}

func TestSpecWarnings_ReportsEmptyKeyFile(t *testing.T) {
	t.Parallel()
	for file, expected := range map[string]int{"": 1, "\ufeff# none yet\r\n": 1, publicKey: 0} {
		object := vmBase.encodeSpec(t, attrs{"ssh_public_keys": []string{publicKey, file}})
		assertEqual(t, "warnings for "+file, len(vmBase.driver.SpecWarnings(object)), expected)
	}
}

func TestPreflight_RejectsMissingNodeResources(t *testing.T) {
	newDiskAttrs := func(storage string) attrs { return attrs{"extra_disks": []attrs{{"size_gb": 1, "storage": storage}}} }
	forEachFlavor(t, proxmoxsim.Options{}, func(f *fixture) {
		f.assertRejectedWithoutWrites(attrs{"ip_address": "10.0.0.5/7"}, "ip_address")
		f.assertRejectedWithoutWrites(attrs{"bridge": proxmoxsim.SecondBridge}, "SDN.Use")
		f.sim.GrantPrivileges(proxmoxsim.TokenID, "/sdn/zones/localnetwork/vmbr9", "SDN.Use")
		f.assertRejectedWithoutWrites(attrs{"bridge": "vmbr9"}, "vmbr9", "[vmbr0]")
		if f.flavor == vm {
			f.assertRejectedWithoutWrites(newDiskAttrs("local"), "[local-lvm, shared]")
			f.sim.GrantPrivileges(proxmoxsim.TokenID, "/storage/shared", "Datastore.Audit")
			f.sim.RevokePrivileges(proxmoxsim.TokenID, "/storage/shared", "Datastore.AllocateSpace")
			f.assertRejectedWithoutWrites(newDiskAttrs("shared"), "Datastore.AllocateSpace on /storage/shared")
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"scsi1": "local-lvm:base-9000-disk-1,serial=crabbox-extra-0,size=1G"})
			f.assertRejectedWithoutWrites(newDiskAttrs(""), "serial number")
		}
		f.sim.GrantPrivileges(proxmoxsim.TokenID, "/sdn/zones/localnetwork/vmbr1/7", "SDN.Use")
		f.acquireGuest(attrs{"bridge": proxmoxsim.SecondBridge, "vlan": 7})
	})
}

func TestPreflight_ErrorMentionsOSTemplatePrivilege(t *testing.T) {
	f := newFixture(t, ct, proxmoxsim.Options{Dialect: proxmoxsim.PVE8, StandardReasons: true})
	runDiagnosis := func() backend.Check {
		connection, err := f.Connect()
		env.Must(f, err)
		checks := connection.Diagnose(t.Context())
		return checks[slices.IndexFunc(checks, func(c backend.Check) bool { return c.Name == "os_template" })]
	}
	assertEqual(f, "with the privilege", runDiagnosis().Result, backend.Pass)
	f.sim.RevokePrivileges(proxmoxsim.TokenID, "/storage/local")
	if check := runDiagnosis(); check.Result != backend.Warn || !strings.Contains(check.Detail, "Datastore.Audit") {
		t.Errorf("without the privilege: %+v", check)
	}
	f.assertRejectedWithoutWrites(nil, "Datastore.Audit", "/storage/local")
	f.sim.GrantPrivileges(proxmoxsim.TokenID, "/storage/local", "Datastore.Allocate")
	f.acquireGuest(nil)
}

func TestPreflight_AllowsUnlistedBridge(t *testing.T) {
	const variable = "CRABBOX_PROXMOX_UNLISTED_BRIDGES"
	unlisted := attrs{"bridge": proxmoxsim.UnlistedBridge}
	expectUsable := func(allow func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			f.sim.GrantPrivileges(proxmoxsim.TokenID, "/sdn/zones/localnetwork/"+proxmoxsim.UnlistedBridge, "SDN.Use")
			f.assertRejectedWithoutWrites(unlisted, "proxmox.unlisted_bridges", variable)
			allow(f)
			f.assertNIC(f.acquireGuest(unlisted), "bridge="+proxmoxsim.UnlistedBridge)
		}
	}
	expectUsableAfterListError := func(status int) func(*fixture) {
		return expectUsable(func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/network", Effect: proxmoxsim.RejectRequest(status, "")})
		})
	}
	runCases(t, ct, proxmoxsim.Options{}, map[string]func(*fixture){
		"is listed in the setting": expectUsable(func(f *fixture) {
			f.setSettings(attrs{"unlisted_bridges": []string{proxmoxsim.UnlistedBridge + " "}})
			f.assertRejectedWithoutWrites(attrs{"bridge": "vmbr9"}, "vmbr9", "[vmbr0]")
		}),
		"is listed in the variable":              expectUsable(func(f *fixture) { f.Env[variable] = "vmbr8, " + proxmoxsim.UnlistedBridge + "\n" }),
		"passes if the list request returns 403": expectUsableAfterListError(403),
		"passes if the list request returns 400": expectUsableAfterListError(400),
		"is rejected after one 503": func(f *fixture) {
			f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/network", Effect: proxmoxsim.RejectRequest(503, "")})
			f.assertRejectedWithoutWrites(unlisted, "[vmbr0]")
		},
	})
}

func TestAddress_IsReadFromGuest(t *testing.T) {
	newInterface := func(name string, mac byte, prefix string) proxmoxsim.Interface {
		return proxmoxsim.Interface{Name: name, MAC: fmt.Sprintf("00:00:00:00:00:%02x", mac), Addresses: []netip.Prefix{netip.MustParsePrefix(prefix)}}
	}
	expectAddress := func(expected string, extraInterfaces ...proxmoxsim.Interface) func(*fixture) {
		return func(f *fixture) {
			vmid := f.acquireGuest(nil).VMID
			f.sim.EditConfig(vmid, proxmoxsim.Config{"net1": "virtio=00:00:00:00:00:09,bridge=vmbr0"})
			f.sim.SetInterfaces(vmid, append(extraInterfaces, proxmoxsim.Interface{Name: "eth0"}, newInterface("docker0", 1, "172.17.0.1/16"),
				newInterface("br-0123456789ab", 2, "172.18.0.1/16"), newInterface("eth1", 9, "198.51.100.2/24"), newInterface("office", 0, "10.8.0.2/24"))...)
			assertEqual(f, "address", f.MustInspect(f.id).Machine.IPAddress, expected)
		}
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"on a bridge with its own MAC":         expectAddress("192.0.2.7", newInterface("br0", 3, "192.0.2.7/24")),
		"ignores internal interfaces and net1": expectAddress(""),
		"is empty with two candidates":         expectAddress("", newInterface("br0", 3, "192.0.2.7/24"), newInterface("lab", 4, "10.1.0.1/24")),
		"ignores a static address that a network snippet replaces": func(f *fixture) {
			f.sim.EditConfig(proxmoxsim.VMTemplate, proxmoxsim.Config{"cicustom": "network=local:snippets/net.yaml"})
			f.sim.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMoved, Run: func(vmid int) {
				f.sim.SetInterfaces(vmid, newInterface("bond0", 3, "192.0.2.7/24"))
			}})
			l, err := f.Acquire(f.newSpecRequest(attrs{"ip_address": "192.0.2.10/24"}))
			env.Must(f, err)
			assertEqual(f, "address", l.Machine.IPAddress, "192.0.2.7")
			assertEqual(f, "warnings", len(l.Warnings), 1)
		},
	})
}
