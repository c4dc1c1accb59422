package provider

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/fixedlease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
)

// parseLeaseValue reads a crabbox_fixed_lease's attributes as JSON, in which ? represents an unknown value.
func parseLeaseValue(t *testing.T, attributes string) tftypes.Value {
	t.Helper()
	var schema resource.SchemaResponse
	fixedlease.New(nil, nil).Schema(t.Context(), resource.SchemaRequest{}, &schema)
	var tree any
	if err := json.Unmarshal([]byte("{"+strings.ReplaceAll(attributes, "?", `"?"`)+"}"), &tree); err != nil {
		t.Fatal(err)
	}
	return buildValue(schema.Schema.Type().TerraformType(t.Context()), tree)
}

func buildValue(typ tftypes.Type, tree any) tftypes.Value {
	switch tree := tree.(type) {
	case map[string]any:
		object := model.New(tftypes.NewValue(typ, nil))
		for name, member := range tree {
			if entries, ok := typ.(tftypes.Map); ok {
				object.Attributes[name] = buildValue(entries.ElementType, member)
			} else {
				object.Attributes[name] = buildValue(object.Attributes[name].Type(), member)
			}
		}
		return object.Value()
	case []any:
		var element tftypes.Type = tftypes.String
		if set, ok := typ.(tftypes.Set); ok {
			element = set.ElementType
		}
		if list, ok := typ.(tftypes.List); ok {
			element = list.ElementType
		}
		items := []tftypes.Value{}
		for _, item := range tree {
			items = append(items, buildValue(element, item))
		}
		return tftypes.NewValue(typ, items)
	case string:
		if tree == "?" {
			return tftypes.NewValue(typ, tftypes.UnknownValue)
		}
	}
	return tftypes.NewValue(typ, tree)
}

func TestValidate_ChecksKnownValuesInPartiallyUnknownConfig(t *testing.T) {
	const key = `"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"`
	// Each configuration maps to the attribute that its error must contain, or to "" if it is valid for some values of the unknowns.
	for config, invalidAttribute := range map[string]string{
		`"proxmox_vm": ?, "docker": ?`:                      "",
		`"proxmox_vm": ?, "docker": {"image": ?}`:           "",
		`"proxmox_vm": ?, "docker": {"image": "a b"}`:       "docker.image",
		`"proxmox_vm": {"node": ?}, "docker": {"image": ?}`: "proxmox_vm and docker",
		`"proxmox_vm": ?, "labels": {"lease": ?}`:           "labels",
		`"daytona": {}, "labels": {"lease": ?}`:             "labels",
		`"daytona": {}, "labels": {"team": ?}`:              "",

		`"proxmox_vm": {"node": ?, "template_id": ?, "ip_address": ?, "gateway": "10.0.0.1", "tags": ["a", ?]}`: "",
		`"proxmox_vm": {"node": ?, "template_id": ?, "vmid_range": {"min": ?, "max": 200}}`:                     "",
		`"proxmox_vm": {"node": ?, "template_id": ?, "full_clone": ?, "storage": "local"}`:                      "",
		`"proxmox_vm": {"node": ?, "template_id": ?, "cores": 0}`:                                               "proxmox_vm.cores",
		`"proxmox_vm": {"node": ?, "template_id": ?, "user": "a b"}`:                                            "proxmox_vm.user",
		`"proxmox_vm": {"node": ?, "template_id": ?, "ip_address": ?, "gateway": "x"}`:                          "proxmox_vm.gateway",
		`"proxmox_vm": {"node": ?, "template_id": ?, "tags": ["!", ?]}`:                                         "proxmox_vm.tags",
		`"proxmox_vm": {"node": ?, "template_id": ?, "vmid_range": {"min": 5, "max": ?}}`:                       "proxmox_vm.vmid_range",

		`"proxmox_lxc": {"node": ?, "template_id": ?, "target_node": "b"}`:                                 "",
		`"proxmox_lxc": {"node": ?, "template_id": ?, "os_template": ?, "full_clone": false}`:              "",
		`"proxmox_lxc": {"node": ?, "template_id": ?, "os_template": ?, "ssh_public_keys": [` + key + `]}`: "",
		`"proxmox_lxc": {"node": ?, "template_id": ?, "os_template": "local:vztmpl/a.tar.zst"}`:            "",
		`"proxmox_lxc": {"node": ?, "template_id": 900, "os_template": ?}`:                                 "",
		`"proxmox_lxc": {"node": ?, "os_template": ?, "keyctl": true, "unprivileged": ?}`:                  "",
		`"proxmox_lxc": {"node": ?, "os_template": ?, "target_node": "b"}`:                                 "proxmox_lxc.target_node",
		`"proxmox_lxc": {"node": ?, "template_id": ?, "ssh_public_keys": [` + key + `]}`:                   "proxmox_lxc.ssh_public_keys",
		`"proxmox_lxc": {"node": ?}`: "proxmox_lxc.os_template",

		`"proxmox_vm": {"template": ?, "extra_disks": [?, {"size_gb": ?}], "dns_servers": [?]}`:      "",
		`"proxmox_vm": {"template": ?, "template_id": ?}`:                                            "",
		`"proxmox_vm": {"template": "a", "template_id": ?}`:                                          "",
		`"proxmox_vm": {"template": ?, "template_id": 900}`:                                          "",
		`"proxmox_vm": {"template": ?, "extra_disks": [{"size_gb": ?, "storage": "a b"}]}`:           "extra_disks[0].storage",
		`"proxmox_lxc": {"template": ?, "os_template": ?, "full_clone": false}`:                      "",
		`"proxmox_lxc": {"template": "a", "os_template": ?}`:                                         "",
		`"proxmox_lxc": {"template": ?, "os_template": "local:vztmpl/a.tar.zst", "target_nodes": ?}`: "",
		`"proxmox_lxc": {"os_template": ?}`:                                                          "proxmox_lxc.node",

		`"docker": {"image": ?, "command": ["a", ?], "env": {"A": ?}, "ports": [?, {"container": ?}]}`:                                "",
		`"docker": {"image": ?, "ports": [{"container": 1, "host": 53}, {"container": 2, "host": 53, "protocol": ?}]}`:                "",
		`"docker": {"image": ?, "mounts": [{"target": ?, "type": "bind", "source": ?}, {"target": ?, "type": ?, "source": "/a"}]}`:    "",
		`"docker": {"image": ?, "mounts": [{"target": ?, "type": ?, "source": "data"}, {"target": ?, "type": "tmpfs", "source": ?}]}`: "",
		`"docker": {"image": ?, "network": ?, "network_aliases": ["a"], "healthcheck": {"test": ["CMD-SHELL", ?]}}`:                   "",
		`"docker": {"image": ?, "extra_hosts": {"db": ?}, "mounts": [{"target": "/a", "type": ?, "exec": true}]}`:                     "",
		`"docker": {"image": ?, "healthcheck": {"test": [?], "interval": "5"}}`:                                                       "docker.healthcheck",
		`"docker": {"image": ?, "labels": {"tf_nonce": ?}}`:                                                                           "docker.labels",
		`"docker": {"image": ?, "memory_mb": 1}`:                                                                                      "docker.memory_mb",
		`"docker": {"image": ?, "env": {"A=B": ?}}`:                                                                                   "docker.env",
		`"docker": {"image": ?, "ports": [{"container": ?, "host": 70000, "protocol": ?}]}`:                                           "docker.ports",
		`"docker": {"image": ?, "mounts": [{"target": ?, "type": "nfs"}]}`:                                                            "docker.mounts",

		`"daytona": {"network_block_all": ?, "domain_allow_list": [?], "network_allow_list": [?]}`: "",
		`"daytona": {"network_block_all": true, "network_allow_list": ?}`:                          "",
		`"daytona": {"network_block_all": true, "network_allow_list": [?]}`:                        "daytona.network_block_all",
		`"daytona": {"user": ?, "domain_allow_list": ["!", ?]}`:                                    "daytona.domain_allow_list",

		`"agent_sandbox": {"warm_pool": ?, "namespace": ?, "pod_labels": {"sandbox.users.io/a": ?}}`: "",
		`"agent_sandbox": {"warm_pool": ?, "pod_labels": {"a": ?}}`:                                  "agent_sandbox.pod_labels",
	} {
		var resp resource.ValidateConfigResponse
		r := session.Resource{Session: new(session.Session)}
		r.ValidateConfig(t.Context(), resource.ValidateConfigRequest{Config: tfsdk.Config{Raw: parseLeaseValue(t, config)}}, &resp)
		errs := resp.Diagnostics.Errors()
		if invalidAttribute == "" && len(errs) > 0 || invalidAttribute != "" && (len(errs) != 1 || !strings.Contains(errs[0].Detail(), invalidAttribute)) {
			t.Errorf("%s: actual %v, expected %q in the error", config, errs, invalidAttribute)
		}
	}
}
