package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	maxExtraOptions     = 64
	maxExtraOptionBytes = 4096
	privHardware        = "VM.Config.HWType"
)

// An extraConfig contains Proxmox options that no attribute covers.
type extraConfig map[string]string

var (
	optionName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,39}$`)
	// allocatingOption is a disk that no attribute covers, and newVolume a value that allocates one.
	allocatingOption = regexp.MustCompile(`^(efidisk|tpmstate|mp)\d+$`)
	newVolume        = regexp.MustCompile(`^` + storagePattern + `:\d+(\.\d+)?$`)
	nicOption        = regexp.MustCompile(`^net\d+$`)

	// attributeOfOption names the attribute to use instead of an option. An index is ignored unless it is listed.
	attributeOfOption = map[string]string{
		"name": "hostname", "hostname": "hostname", "description": "description", "tags": "tags", "onboot": "on_boot",
		"cores": "cores", "sockets": "sockets", "cpu": "cpu_type", "memory": "memory_mb", "swap": "swap_mb", "pool": "pool", "storage": "storage",
		"net0": "bridge, vlan or network_options", "ipconfig0": "ip_address", "nameserver": "dns_servers", "searchdomain": "search_domain",
		"ciuser": "user", "sshkeys": "ssh_public_keys", "ssh-public-keys": "ssh_public_keys", "cipassword": "password_wo", "password": "password_wo",
		"cicustom": "user_data", "features": "nesting or keyctl", "unprivileged": "unprivileged", "rootfs": "disk_gb", "ostemplate": "os_template",
		"scsi": "extra_disks or disk_options", "virtio": "extra_disks or disk_options", "sata": "extra_disks or disk_options", "ide": "extra_disks or disk_options",
	}
	// reservedOptions belong to identity or set-up, control the request, or attach an existing volume.
	reservedOptions = strings.Fields(`vmgenid smbios meta protection lock template agent citype parent snaptime
		vmid node digest delete revert force skiplock background_delay import-working-storage unused cdrom vmstate`)

	// optionPrivileges follows qemu-server API2/Qemu.pm and pve-container LXC.pm.
	optionPrivileges = map[*kind]map[string]string{
		qemu: {
			privCPU: "cpulimit cpuunits numa smp vcpus", privMemory: "balloon shares allow-ksm",
			privDisk: "boot bootdisk vmstatestorage efidisk tpmstate virtiofs", privNetwork: "net", privCloudInit: "ipconfig ciupgrade",
			privHardware:        "acpi audio hostpci hotplug kvm machine rng scsihw serial tablet usb vga watchdog",
			"VM.Config.Options": "autostart bios freeze keyboard localtime migrate_downtime migrate_speed ostype reboot startdate startup tdf",
		},
		lxc: {
			privCPU: "cpulimit cpuunits", privDisk: "mp", privNetwork: "net",
			"VM.Config.Options": "arch cmode console debug entrypoint env ostype startup timezone tty",
		},
	}
	mappingPaths = map[string]string{"hostpci": "/mapping/pci/", "usb": "/mapping/usb/"}
)

func trimIndex(option string) string { return strings.TrimRight(option, "0123456789") }

func (e *extraConfig) normalize() error {
	if len(*e) > maxExtraOptions {
		return lease.NewAttributeError("extra_config", "has %d entries; the limit is %d", len(*e), maxExtraOptions)
	}
	normalized := extraConfig{}
	for _, key := range slices.Sorted(maps.Keys(*e)) {
		option, value := strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace((*e)[key])
		if value == "true" || value == "false" {
			value = formatBool(value == "true")
		}
		if err := checkExtraOption(option, properties(value)); err != nil {
			return &lease.AttributeError{Attribute: "extra_config", Err: err}
		}
		if value != "" {
			normalized[option] = value
		}
	}
	if *e = normalized; len(normalized) == 0 {
		*e = nil
	}
	return nil
}

func checkExtraOption(option string, value properties) error {
	switch attribute := cmp.Or(attributeOfOption[option], attributeOfOption[trimIndex(option)]); {
	case !optionName.MatchString(option):
		return fmt.Errorf(`has the key %.60q, which is not the name of a Proxmox option, as in "balloon"`, option)
	case attribute != "":
		return fmt.Errorf("has %s: use %s", option, attribute)
	case slices.Contains(reservedOptions, trimIndex(option)):
		return fmt.Errorf("has %s, which is reserved: it would change the lease's identity or set-up, or attach an existing volume", option)
	case len(value) > maxExtraOptionBytes || strings.ContainsFunc(string(value), unicode.IsControl):
		return fmt.Errorf("has a value for %s with a control character or more than %d bytes", option, maxExtraOptionBytes)
	case allocatingOption.MatchString(option) && value != "" && !allocatesVolume(value):
		return fmt.Errorf(`has %s, which must allocate a new volume, as in "local-lvm:1": the lease's destroy could delete an existing one`, option)
	}
	return nil
}

func allocatesVolume(value properties) bool {
	var volumes []string
	for part := range strings.SplitSeq(string(value), ",") {
		if key, volume := splitProperty(strings.TrimSpace(part)); slices.Contains([]string{"", "file", "volume", "import-from"}, key) {
			volumes = append(volumes, volume)
		}
	}
	return len(volumes) == 1 && newVolume.MatchString(volumes[0])
}

// findOptionPrivilege returns "" for an option that only root@pam may set.
func findOptionPrivilege(k *kind, option string, value properties) string {
	name := trimIndex(option)
	isHostDevice := mappingPaths[name] != "" && value.getValue("mapping") == "" && value.getPrimaryValue("host") != "spice"
	if isHostDevice || name == "serial" && value != "socket" {
		return ""
	}
	for privilege, options := range optionPrivileges[k] {
		if slices.Contains(strings.Fields(options), name) {
			return privilege
		}
	}
	return ""
}

// checkExtraConfig runs the checks that Proxmox would run only after the guest has been created.
func (c *cluster) checkExtraConfig(ctx context.Context, s *guestSpec, template config) error {
	node := cmp.Or(s.TargetNode, s.Node)
	for _, option := range slices.Sorted(maps.Keys(s.ExtraConfig)) {
		value := properties(s.ExtraConfig[option])
		if allocatingOption.MatchString(option) && template[option] != "" {
			return fmt.Errorf("extra_config has %s, and the template has that disk already", option)
		}
		privilege := findOptionPrivilege(c.kind, option, value)
		if privilege == "" && !c.api.credential.isRoot() {
			return fmt.Errorf("extra_config has %s, which is misspelled or which only root@pam may set, logged in with a password; the caller is %s. "+
				"A token can use a PCI or USB device through mapping=NAME", option, c.api.credential.name)
		}
		err := c.passedChecks.Do(ctx, fmt.Sprint("extra_config ", node, s.Pool, s.VMID, option, value), func() error {
			if privilege != "" {
				if err := c.checkPrivileges(ctx, s, []string{privilege}); err != nil {
					return err
				}
			}
			return c.checkOptionResource(ctx, node, option, value)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// checkOptionResource checks the storage, bridge or mapping that an option uses.
func (c *cluster) checkOptionResource(ctx context.Context, node, option string, value properties) error {
	var path, privilege string
	switch name := trimIndex(option); {
	case allocatingOption.MatchString(option):
		storage, _, _ := strings.Cut(cmp.Or(value.getPrimaryValue("file"), value.getValue("volume")), ":")
		return c.checkDiskStorage(ctx, node, storage, option+" in extra_config")
	case nicOption.MatchString(option) && value.getValue("bridge") != "":
		return c.checkBridge(ctx, node, value.getValue("bridge"))
	case mappingPaths[name] != "" && value.getValue("mapping") != "":
		path, privilege = mappingPaths[name]+value.getValue("mapping"), "Mapping.Use"
	case name == "virtiofs":
		path, privilege = "/mapping/dir/"+value.getPrimaryValue("dirid"), "Mapping.Use"
	case name == "startup":
		path, privilege = "/", "Sys.Modify"
	default:
		return nil
	}
	return c.requirePrivilege(ctx, privilege, path, option+" in extra_config")
}

// listUnverifiableOptions returns the options that set-up has not sent yet and cannot verify afterwards, because
// Proxmox masks or rewrites them. A process sends them once before the first start, and the write is idempotent.
func (g *guest) listUnverifiableOptions(spec kindSpec) params {
	p := params{}
	if _, sent := g.cluster.configuredAttempts.Load(g.marker().Nonce); sent || g.running {
		return p
	}
	for option, value := range spec.commonSpec().ExtraConfig {
		if isAllocated := allocatingOption.MatchString(option) && g.config[option] != ""; !isAllocated && g.config[option] != value {
			p[option] = value
		}
	}
	if s, ok := spec.(*vmSpec); ok && !s.needsSeed() {
		p.setIfNotEmpty("cipassword", string(s.Password))
	}
	return p
}
