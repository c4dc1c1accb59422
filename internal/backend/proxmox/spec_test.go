package proxmox_test

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// A base is the minimal spec that a driver accepts.
type base struct {
	driver backend.Driver
	attrs  attrs
}

var (
	vmBase    = base{proxmox.VMDriver, attrs{"node": "pve1", "template_id": 9000}}
	ctBase    = base{proxmox.LXCDriver, attrs{"node": "pve1", "os_template": proxmoxsim.OSTemplate}}
	cloneBase = base{proxmox.LXCDriver, attrs{"node": "pve1", "template_id": 9100}}
)

func (b base) encodeSpec(tb testing.TB, overrides attrs) []byte {
	merged := maps.Clone(b.attrs)
	maps.Copy(merged, overrides)
	object, err := json.Marshal(merged)
	env.Must(tb, err)
	return object
}

func TestParseSpec_NormalizesEquivalentInput(t *testing.T) {
	t.Parallel()
	for _, testCase := range []struct {
		base
		input, stored attrs
	}{
		{vmBase, attrs{
			"node": " pve1\n", "target_node": "pve1", "full_clone": true, "ip_address": "DHCP", "pool": "", "tags": []string{"Crabbox", " "},
			"ssh_public_keys": []string{}, "vmid_range": attrs{"min": 1000000, "max": 9999999},
		}, nil},
		{vmBase, attrs{"tags": []string{"b", "A", "c;a"}, "full_clone": false}, attrs{"tags": []string{"a", "b", "c"}, "full_clone": false}},
		{
			vmBase, attrs{"ssh_public_keys": []string{"\ufeff# team\r\n\r\n" + publicKey + "\t b  c \r\nno-pty " + publicKey + "\r\n", publicKey + " b c"}},
			attrs{"ssh_public_keys": []string{"no-pty " + publicKey, publicKey + " b c"}},
		},
		{ctBase, attrs{"unprivileged": true, "nesting": false, "storage": "local-lvm", "bridge": "vmbr0", "disk_gb": 8, "memory_mb": 512, "swap_mb": 512}, nil},
		{vmBase, attrs{
			"template": " ", "hostname": "", "description": "\r\n", "dns_servers": []string{}, "search_domain": "",
			"target_nodes": []string{""}, "cpu_type": "", "extra_disks": []attrs{},
		}, nil},
		{
			vmBase, attrs{
				"hostname": " Web.Example.\n", "description": "a\r\nb\r\n", "dns_servers": []string{"2001:DB8:0::1", "192.0.2.1, 192.0.2.1"},
				"search_domain": "B.example., a.example", "target_nodes": []string{"pve2 ", "pve1", "pve2"}, "on_boot": false,
			},
			attrs{
				"hostname": "web.example", "description": "a\nb", "dns_servers": []string{"2001:db8::1", "192.0.2.1"},
				"search_domain": "b.example a.example", "target_nodes": []string{"pve1", "pve2"}, "on_boot": false,
			},
		},
		{ctBase, attrs{"on_boot": false}, nil},
		{ctBase, attrs{"swap_mb": 0}, attrs{"swap_mb": 0}},
		{cloneBase, attrs{"memory_mb": 512, "bridge": "vmbr0"}, attrs{"memory_mb": 512, "bridge": "vmbr0"}},
	} {
		spec, err := testCase.driver.ParseSpec(testCase.encodeSpec(t, testCase.input))
		env.Must(t, err)
		stored, err := json.Marshal(lease.EncodeFields(spec))
		env.Must(t, err)
		assertEqual(t, "the stored spec", string(stored), string(testCase.encodeSpec(t, testCase.stored)))
	}
}

func TestParseSpec_ErrorIdentifiesInvalidAttribute(t *testing.T) {
	t.Parallel()
	for _, testCase := range []struct {
		base
		attribute string
		value     any
		overrides attrs
	}{
		{ctBase, "node", " ", nil},
		{vmBase, "template", "debian-13", nil},
		{vmBase, "template", "debian 13", attrs{"template_id": nil}},
		{vmBase, "target_nodes", []string{"pve1"}, attrs{"target_node": "pve2"}},
		{vmBase, "target_nodes", []string{"pve1/qemu"}, nil},
		{vmBase, "hostname", "my_host", nil},
		{vmBase, "hostname", strings.Repeat("a.", 40) + "a", nil},
		{vmBase, "hostname", "crabbox-cbx-0123456789ab", nil},
		{vmBase, "description", "a\x1b[31m", nil},
		{vmBase, "description", strings.Repeat("x", 2049), nil},
		{vmBase, "dns_servers", []string{"dns.example"}, nil},
		{vmBase, "search_domain", "a=b", nil},
		{vmBase, "cpu_type", "host,hidden=1", nil},
		{vmBase, "sockets", 0, nil},
		{vmBase, "extra_disks", slices.Repeat([]attrs{{"size_gb": 1}}, 16), nil},
		{vmBase, "node", "pve1/qemu/100", nil},
		{vmBase, "target_node", "pve2.example", nil},
		{vmBase, "template_id", nil, nil},
		{vmBase, "template_id", 99, nil},
		{vmBase, "vmid", 1_000_000_000, nil},
		{vmBase, "vmid_range", attrs{"min": 200, "max": 100}, nil},
		{vmBase, "vmid_range", attrs{"min": 100, "max": 200}, attrs{"vmid": 150}},
		{vmBase, "cores", 0, nil},
		{vmBase, "memory_mb", 8, nil},
		{vmBase, "disk_gb", -1, nil},
		{vmBase, "vlan", 4095, nil},
		{vmBase, "bridge", "vmbr0,firewall=0", nil},
		{vmBase, "pool", strings.Repeat("p", 300), nil},
		{vmBase, "storage", "local-lvm", attrs{"full_clone": false}},
		{vmBase, "tags", []string{"team=ci"}, nil},
		{vmBase, "user", "a\nb", nil},
		{vmBase, "user_data_snippet", "local:snippets/a,meta=local:snippets/b", nil},
		{vmBase, "ip_address", "192.0.2.10", nil},
		{vmBase, "ip_address", "2001:db8::1/64", nil},
		{vmBase, "gateway", "192.0.2.1", nil},
		{vmBase, "gateway", "192.0.2.1/24", attrs{"ip_address": "192.0.2.10/24"}},
		{vmBase, "ssh_public_keys", []string{"-----BEGIN OPENSSH PRIVATE KEY-----\ns3cr3t"}, nil},
		{vmBase, "ssh_public_keys", []string{publicKey + "\ns3cr3t"}, nil},
		{vmBase, "ssh_public_keys", []string{publicKey + " " + strings.Repeat("s3cr3t", 6000)}, nil},
		{ctBase, "os_template", "", nil},
		{ctBase, "os_template", "debian-13", nil},
		{ctBase, "keyctl", true, attrs{"unprivileged": false}},
		{ctBase, "target_node", "pve2", nil},
		{ctBase, "full_clone", false, attrs{"storage": ""}},
		{ctBase, "swap_mb", -1, nil},
		{cloneBase, "os_template", proxmoxsim.OSTemplate, nil},
		{cloneBase, "ssh_public_keys", []string{publicKey}, nil},
	} {
		overrides := attrs{testCase.attribute: testCase.value}
		maps.Copy(overrides, testCase.overrides)
		_, err := testCase.driver.ParseSpec(testCase.encodeSpec(t, overrides))
		if attributeErr, ok := errors.AsType[*lease.AttributeError](err); !ok || attributeErr.Attribute != testCase.attribute || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%s = %.60v: %v", testCase.attribute, testCase.value, err)
		}
	}
}

func FuzzParseSpec_IsIdempotent(f *testing.F) {
	f.Add(vmBase.encodeSpec(f, attrs{"tags": []string{"B a"}, "ssh_public_keys": []string{`command="a  b",no-pty ` + publicKey + " x\r\n"}}))
	f.Add(ctBase.encodeSpec(f, attrs{"ip_address": " 192.0.2.1/24", "swap_mb": 0, "vmid_range": attrs{"min": 100, "max": 100}}))
	f.Add(vmBase.encodeSpec(f, attrs{"hostname": "A.", "description": "\ufeff a\r\n", "dns_servers": []string{"::ffff:192.0.2.1"}, "search_domain": "a,B."}))
	f.Fuzz(func(t *testing.T, object []byte) {
		for _, driver := range []backend.Driver{proxmox.VMDriver, proxmox.LXCDriver} {
			spec, err := driver.ParseSpec(object)
			if err != nil {
				continue
			}
			stored, err := json.Marshal(spec)
			env.Must(t, err)
			reparsed, err := driver.ParseSpec(stored)
			env.Must(t, err)
			assertEqual(t, "the spec", lease.EncodeFields(reparsed), lease.EncodeFields(spec))
		}
	})
}
