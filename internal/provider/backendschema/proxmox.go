package backendschema

import (
	"maps"
	"strings"

	providerschema "github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

func newProxmoxVMSchema() Backend {
	const templateDefaultNote = " Defaults to the template's."
	outputs := newProxmoxOutputs()
	outputs[proxmox.OutputGeneration] = Output{StringOutput, "The `vmgenid` of a Proxmox VM. A snapshot rollback or a restore changes it."}
	return Backend{
		Driver:                 proxmox.VMDriver,
		Description:            "A Proxmox VE virtual machine, from a cloud image or a template.",
		Settings:               newProxmoxSettings(),
		Outputs:                outputs,
		FillPlaceholders:       fillProxmoxVMPlaceholders,
		StaticAddressAttribute: "ip_address",
		Spec: newProxmoxSpec(map[string]schema.Attribute{
			"node": newProxmoxString("The node that stores the template. The VM runs there unless `target_node` or `target_nodes` is set. " +
				"Defaults to the template's node. Required with `image`, unless `target_nodes` is set."),
			"template_id": newProxmoxNumber("The VMID of the template. It must have a `vmgenid`. Set this, `template` or `image`."),
			"image": schema.SingleNestedAttribute{
				Optional: true,
				MarkdownDescription: "A cloud image to use instead of a template. The node downloads it once. The VM defaults to one `x86-64-v2-AES` core, " +
					"2048 MiB, `local-lvm`, `vmbr0` and the image's disk size.",
				Attributes: map[string]schema.Attribute{
					"url":    schema.StringAttribute{Required: true, MarkdownDescription: "The URL of an uncompressed image. It is qcow2 unless it ends in `.raw` or `.vmdk`."},
					"sha256": schema.StringAttribute{Required: true, MarkdownDescription: "The file's SHA-256."},
				},
			},
			"user_data": schema.StringAttribute{
				Optional: true, Sensitive: true,
				MarkdownDescription: "Up to 512 KiB of cloud-init user data, such as `#cloud-config` or a shell script. The ledger stores only its digest.",
			},
			"user_data_wo": newProxmoxWriteOnly("User data, instead of `user_data`."),
			"network_data": newProxmoxString("Up to 64 KiB of cloud-init network configuration, instead of the address and DNS attributes."),
			"wait_for_cloud_init": newProxmoxBool("Whether a VM with user data is ready only once cloud-init has finished without errors. " +
				"This requires the guest agent. Defaults to `true`. A change replaces nothing."),
			"password_wo":     newProxmoxWriteOnly("The password of `user`, from 5 to 72 bytes."),
			"mac_address":     newProxmoxString("The MAC address of `net0`. By default Proxmox generates one."),
			"ipv6_address":    newProxmoxString("`auto`, `dhcp`, or a static IPv6 address with its prefix length, as in `2001:db8::10/64`." + templateDefaultNote),
			"ipv6_gateway":    newProxmoxString("The gateway for a static `ipv6_address`."),
			"network_options": newProxmoxMap("Options of `net0`: `firewall`, `mtu`, `rate`, `queues`, `trunks` and `link_down`."),
			"disk_options": newProxmoxMap("Options of the boot disk: `discard`, `ssd`, `iothread`, `cache`, `aio`, `backup`, `replicate`, `detect_zeroes`, " +
				"and the limits `iops` and `mbps`, also with `_rd` or `_wr`."),
			"cpu_type": newProxmoxString("The CPU model, as in `host` or `x86-64-v2-AES`." + templateDefaultNote),
			"sockets":  newProxmoxNumber("CPU sockets." + templateDefaultNote),
			"extra_disks": schema.ListNestedAttribute{
				Optional:            true,
				MarkdownDescription: "Up to 15 empty disks to add. Their serial numbers are `crabbox-extra-0` and up, in this order.",
				NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
					"size_gb":      schema.Int64Attribute{Required: true, MarkdownDescription: "The size in GiB."},
					"storage":      newProxmoxString("The storage. Defaults to the boot disk's."),
					"disk_options": newProxmoxMap("Options of this disk, with the same keys as the boot disk's."),
				}},
			},
			"storage":   newProxmoxString("The storage for the disks of a full clone or an image." + templateDefaultNote),
			"cores":     newProxmoxNumber("CPU cores per socket." + templateDefaultNote),
			"memory_mb": newProxmoxNumber("Memory in MiB." + templateDefaultNote),
			"disk_gb":   newProxmoxNumber("The size of the boot disk in GiB. It can only grow." + templateDefaultNote),
			"bridge":    newProxmoxString("The bridge of `net0`." + templateDefaultNote),
			"user":      newProxmoxString("The user that cloud-init creates." + templateDefaultNote),
			"ssh_public_keys": newProxmoxSet("OpenSSH public keys that cloud-init installs, instead of the template's. " +
				"An element may be a whole file of keys."),
			"user_data_snippet": newProxmoxString("A cloud-init user-data file that is already on a storage, as in `local:snippets/runner.yaml`. " +
				"It replaces the user data that Proxmox generates from `user` and `ssh_public_keys`."),
		}),
	}
}

func newProxmoxLXCSchema() Backend {
	const templateDefaultNote = ", or for a clone to the template's."
	return Backend{
		Driver:                 proxmox.LXCDriver,
		Description:            "A Proxmox VE container, created from an OS template or cloned from a container template.",
		Settings:               newProxmoxSettings(),
		Outputs:                newProxmoxOutputs(),
		FillPlaceholders:       fillProxmoxLXCPlaceholders,
		StaticAddressAttribute: "ip_address",
		Spec: newProxmoxSpec(map[string]schema.Attribute{
			"node": newProxmoxString("The node to create the container on, or the one that stores its template. " +
				"Required with `os_template`, unless `target_nodes` is set."),
			"os_template": newProxmoxString("The archive to unpack, as in `local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst`. " +
				"Set this, `template` or `template_id`."),
			"template_id":     newProxmoxNumber("The VMID of a container template to clone. Clones of one template are created one at a time."),
			"password_wo":     newProxmoxWriteOnly("The password of root, from 5 to 72 bytes. Proxmox cannot set it in a clone."),
			"network_options": newProxmoxMap("Options of `net0`: `firewall`, `mtu`, `rate`, `trunks`, `link_down`, `ip6` and `gw6`."),
			"unprivileged":    newProxmoxBool("Whether the container is unprivileged. Defaults to `true`. A template must have the same setting."),
			"nesting":         newProxmoxBool("Allow containers inside the container. Defaults to `false`" + templateDefaultNote),
			"keyctl": newProxmoxBool("Allow the `keyctl()` system call. This requires a password login as `root@pam`, " +
				"or a `template_id` that has it. Defaults to `false`" + templateDefaultNote),
			"storage":   newProxmoxString("The storage for the root disk. Defaults to `local-lvm`" + templateDefaultNote),
			"cores":     newProxmoxNumber("CPU cores. Defaults to all of the node's" + templateDefaultNote),
			"memory_mb": newProxmoxNumber("Memory in MiB. Defaults to 512" + templateDefaultNote),
			"swap_mb":   newProxmoxNumber("Swap in MiB. Defaults to 512" + templateDefaultNote),
			"disk_gb":   newProxmoxNumber("The size of the root disk in GiB. Defaults to 8" + templateDefaultNote),
			"bridge":    newProxmoxString("The bridge of `net0`. Defaults to `vmbr0`" + templateDefaultNote),
			"ssh_public_keys": newProxmoxSet("OpenSSH public keys for root. An element may be a whole file of keys. " +
				"Proxmox cannot install them in a clone."),
		}),
	}
}

func fillProxmoxVMPlaceholders(spec tfvalue.Object) {
	spec.EditSetElements("extra_disks", func(disk tfvalue.Object, _ int) { disk.FillUnknown("size_gb", 1) })
	if !spec.Has("template_id") && !spec.Has("template") {
		unknown := tftypes.NewValue(tftypes.String, tftypes.UnknownValue)
		spec.FillUnknown("image", map[string]tftypes.Value{"url": unknown, "sha256": unknown})
	}
	spec.EditNestedObject("image", func(image tfvalue.Object) {
		image.FillUnknown("url", "https://unknown.invalid/unknown.qcow2")
		image.FillUnknown("sha256", strings.Repeat("0", 64))
	})
	if spec.Has("image") && spec.IsKnown("image") {
		spec.FillUnknown("template_id", nil)
		spec.FillUnknown("template", nil)
	}
	if spec.Text("network_data") != "" {
		spec.FillUnknown("ip_address", nil)
	} else {
		spec.FillUnknown("ipv6_address", "2001:db8::10/64")
	}
	fillProxmoxPlaceholders(spec)
}

func fillProxmoxPlaceholders(spec tfvalue.Object) {
	// An option with an empty value has only its name checked.
	for name := range spec.Attributes {
		if name == "extra_config" || strings.HasSuffix(name, "_options") {
			spec.EditNestedObject(name, func(options tfvalue.Object) {
				for option := range options.Attributes {
					options.FillUnknown(option, "")
				}
			})
		}
	}
	spec.FillUnknown("node", "unknown")
	if !spec.IsKnown("target_nodes") && strings.TrimSpace(spec.Text("node")) == "" {
		spec.SetText("node", "unknown")
	}
	if strings.TrimSpace(spec.Text("template")) == "" {
		spec.FillUnknown("template_id", 100)
	}
	if !spec.Has("template_id") {
		spec.FillUnknown("template", "unknown")
	}
	spec.FillUnknown("ip_address", "192.0.2.10/24")
	spec.EditNestedObject("vmid_range", func(limits tfvalue.Object) {
		limits.FillUnknown("min", 100)
		limits.FillUnknown("max", 999_999_999)
	})
}

// fillProxmoxLXCPlaceholders treats the container as a clone unless a known value excludes that.
func fillProxmoxLXCPlaceholders(spec tfvalue.Object) {
	hasKeys := strings.Trim(string(spec.JSON("ssh_public_keys")), `[]", `) != ""
	mayUnpack := strings.TrimSpace(spec.Text("os_template")) != "" || hasKeys && !spec.IsKnown("os_template")
	if mayUnpack {
		spec.FillUnknown("template_id", nil)
		spec.FillUnknown("template", nil)
	}
	if !spec.Has("template_id") && spec.IsKnown("template") && strings.TrimSpace(spec.Text("template")) == "" {
		spec.FillUnknown("os_template", "local:vztmpl/unknown.tar.zst")
	}
	fillProxmoxPlaceholders(spec)
}

// newProxmoxSpec adds the attributes that both kinds share.
func newProxmoxSpec(attributes map[string]schema.Attribute) map[string]schema.Attribute {
	maps.Copy(attributes, map[string]schema.Attribute{
		"target_node": newProxmoxString("The node to run a clone on, if not `node`. The template must be on shared storage."),
		"target_nodes": newProxmoxSet("Candidate nodes, instead of `target_node`. An online one is selected, by free memory " +
			"where the credential can read it, and a run's leases are distributed over them."),
		"template": newProxmoxString("The name of the template to clone, instead of `template_id`. It is looked up when the guest " +
			"is created. If several templates have the name, `node` must match only one."),
		"hostname": newProxmoxString("The guest's name in Proxmox, and its host name. A VM receives it through cloud-init. " +
			"Defaults to a name derived from the lease ID."),
		"extra_config": newProxmoxMap("Other Proxmox options by name, such as `balloon`, `hostpci0` or `mp0`. An option that an attribute sets, " +
			"that identifies the guest or that attaches an existing volume is refused."),
		"description": newProxmoxString("Up to 2048 bytes of notes, displayed in Proxmox above the ownership marker."),
		"dns_servers": schema.ListAttribute{
			Optional: true, ElementType: types.StringType,
			MarkdownDescription: "The IP addresses of DNS servers, in order. Defaults to the template's, or else the node's.",
		},
		"search_domain": newProxmoxString("The DNS search domain, or a space-separated list. Defaults to the template's, or else the node's."),
		"on_boot":       newProxmoxBool("Whether the guest starts when its node boots. Defaults to the template's, or else `false`."),
		"full_clone":    newProxmoxBool("Whether a clone copies the template's disks. Defaults to `true`; `false` creates a linked clone."),
		"pool":          newProxmoxString("The resource pool to join. Required if the credential's privileges are on a pool."),
		"vmid":          newProxmoxNumber("A fixed VMID. By default one is selected from `vmid_range`."),
		"vmid_range": schema.SingleNestedAttribute{
			Optional: true,
			MarkdownDescription: "The range that the VMID is selected from at random. Defaults to 1000000 to 9999999, " +
				"or to the range of the datacenter option `next-id` if that is enforced. " +
				"Once the ledger has used them all, the least recently released one with a verified clean-up is reused.",
			Attributes: map[string]schema.Attribute{
				"min": schema.Int64Attribute{Required: true, MarkdownDescription: "The lowest VMID, at least 100."},
				"max": schema.Int64Attribute{Required: true, MarkdownDescription: "The highest VMID, at most 999999999."},
			},
		},
		"vlan":       newProxmoxNumber("The VLAN tag of `net0`, from 1 to 4094. Defaults to the template's, if it has one."),
		"ip_address": newProxmoxString("`dhcp`, the default, or a static IPv4 address with its prefix length, as in `192.0.2.10/24`."),
		"gateway":    newProxmoxString("The IPv4 gateway for a static `ip_address`."),
		"tags":       newProxmoxSet("Proxmox tags, in addition to `crabbox` and the template's own. They are written in lower case."),
	})
	return attributes
}

func newProxmoxOutputs() map[string]Output {
	return map[string]Output{
		proxmox.OutputVMID:    {NumberOutput, "The VMID of a Proxmox VM or container."},
		proxmox.OutputNode:    {StringOutput, "The guest's current or last Proxmox node. It is updated after a migration."},
		proxmox.OutputSSHUser: {StringOutput, "The user to log in as on a Proxmox guest: a VM's cloud-init user, if it has one, or `root` in a container."},
	}
}

func newProxmoxSettings() providerschema.SingleNestedAttribute {
	newString := func(description string) providerschema.Attribute {
		return providerschema.StringAttribute{Optional: true, MarkdownDescription: description}
	}
	newSensitiveString := func(description string) providerschema.Attribute {
		return providerschema.StringAttribute{Optional: true, Sensitive: true, MarkdownDescription: description}
	}
	return providerschema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "The connection to Proxmox VE, for `proxmox_vm` and `proxmox_lxc`.",
		Attributes: map[string]providerschema.Attribute{
			"endpoint": newString("The API's URL, as in `https://pve.example:8006`, with or without `/api2/json`. " +
				"Variables: `CRABBOX_PROXMOX_API_URL`, `PROXMOX_VE_ENDPOINT`, `PM_API_URL`."),
			"api_token": newSensitiveString("An API token, as `USER@REALM!NAME=SECRET`. It is preferred to a password. Variables: `CRABBOX_PROXMOX_TOKEN_ID` " +
				"with `CRABBOX_PROXMOX_TOKEN_SECRET`, `PROXMOX_VE_API_TOKEN`, `PM_API_TOKEN_ID` with `PM_API_TOKEN_SECRET`."),
			"username": newString("The user for a password login, as `USER@REALM`. Variables: `CRABBOX_PROXMOX_USERNAME`, `PROXMOX_VE_USERNAME`, `PM_USER`."),
			"password": newSensitiveString("The password of `username`. Variables: `CRABBOX_PROXMOX_PASSWORD`, `PROXMOX_VE_PASSWORD`, `PM_PASS`."),
			"ca_certificate": newString("The certificate authority to verify the endpoint's certificate against, as PEM text, instead of the system's. " +
				"Variable: `CRABBOX_PROXMOX_CA_FILE`, a path."),
			"insecure": providerschema.BoolAttribute{
				Optional: true,
				MarkdownDescription: "Skip verification of the endpoint's certificate. Defaults to `false`. " +
					"Variables: `CRABBOX_PROXMOX_INSECURE_TLS`, `PROXMOX_VE_INSECURE`, `PM_TLS_INSECURE`.",
			},
			"headers": providerschema.MapAttribute{
				Optional: true, Sensitive: true, ElementType: types.StringType,
				MarkdownDescription: "HTTP headers for a gateway in front of Proxmox, sent with every request. Variables: " +
					"`CRABBOX_PROXMOX_HEADERS`, `PM_HTTP_HEADERS`, each as `NAME,VALUE,NAME,VALUE` or a JSON object.",
			},
			"unlisted_bridges": providerschema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				MarkdownDescription: "Bridges that exist although Proxmox does not list them, such as those in `/etc/network/interfaces.d`. " +
					"A lease may use them unchecked. Variable: `CRABBOX_PROXMOX_UNLISTED_BRIDGES`, as `NAME,NAME`.",
			},
			"import_storage": newString("The storage for cloud images and for the upload of user data. Defaults to the node's only storage for `import` content " +
				"that the credential can write to. Variable: `CRABBOX_PROXMOX_IMPORT_STORAGE`."),
			"max_parallel_clones": providerschema.Int64Attribute{
				Optional: true,
				MarkdownDescription: "The maximum number of VMs, and of containers, that one run creates concurrently. Defaults to 4. " +
					"Variable: `CRABBOX_PROXMOX_MAX_PARALLEL_CLONES`.",
			},
		},
	}
}

func newProxmoxString(description string) schema.Attribute {
	return schema.StringAttribute{Optional: true, MarkdownDescription: description}
}

func newProxmoxWriteOnly(description string) schema.Attribute {
	return schema.StringAttribute{
		Optional: true, Sensitive: true, WriteOnly: true,
		MarkdownDescription: description + " It is in no plan, state or ledger, and changing it has no effect. Requires Terraform or OpenTofu 1.11.",
	}
}

func newProxmoxMap(description string) schema.Attribute {
	return schema.MapAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: description}
}

func newProxmoxNumber(description string) schema.Attribute {
	return schema.Int64Attribute{Optional: true, MarkdownDescription: description}
}

func newProxmoxBool(description string) schema.Attribute {
	return schema.BoolAttribute{Optional: true, MarkdownDescription: description}
}

func newProxmoxSet(description string) schema.Attribute {
	return schema.SetAttribute{Optional: true, ElementType: types.StringType, MarkdownDescription: description}
}
