package proxmox

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"strings"
)

// setIfNotEmpty omits an empty string, which Proxmox would treat as a value.
func (p params) setIfNotEmpty(name, value string) {
	if value != "" {
		p[name] = value
	}
}

func formatNumber(n *number) string {
	if n == nil {
		return ""
	}
	return n.String()
}

func (s *guestSpec) templateRef(k *kind) guestRef {
	return guestRef{kind: k, node: s.Node, vmid: *s.TemplateID}
}

func (s *guestSpec) newCloneRequest(k *kind, vmid number, name, description string) request {
	p := params{"newid": vmid.String(), k.nameOption: name, "description": description, "full": formatBool(s.FullClone == nil)}
	p.setIfNotEmpty("storage", s.Storage)
	p.setIfNotEmpty("pool", s.Pool)
	p.setIfNotEmpty("target", s.TargetNode)
	source := s.templateRef(k)
	return request{operation: fmt.Sprintf("cloning %s to %d", source, vmid), method: http.MethodPost, path: source.formatPath("/clone"), params: p}
}

// buildCommonOptions returns the options that have the same name in both kinds. Protection rejects a stale delete, addressed to
// an earlier guest with the VMID.
func (s *guestSpec) buildCommonOptions(k *kind) params {
	p := params{"protection": "1"}
	p.setIfNotEmpty("cores", formatNumber(s.Cores))
	p.setIfNotEmpty("memory", formatNumber(s.MemoryMB))
	p.setIfNotEmpty(k.nameOption, s.Hostname)
	p.setIfNotEmpty("nameserver", strings.Join(s.DNSServers, " "))
	p.setIfNotEmpty("searchdomain", s.SearchDomain)
	if s.OnBoot != nil {
		p["onboot"] = formatBool(*s.OnBoot)
	}
	return p
}

func (s *guestSpec) needsResize(current config) bool {
	return s.DiskGB != nil && current.rootDiskGiB() < float64(*s.DiskGB)
}

// attachNIC edits a NIC rather than replacing it, because Proxmox generates a new MAC address for a NIC sent without one.
func (s *guestSpec) attachNIC(nic properties) properties {
	return s.NetworkOptions.applyTo(nic.withValue("bridge", cmp.Or(s.Bridge, nic.getValue("bridge"))).withValue("tag", cmp.Or(formatNumber(s.VLAN), nic.getValue("tag"))))
}

// withIPv4 replaces a template's IPv4 settings, which its clones cannot share.
func (s *guestSpec) withIPv4(device properties) properties {
	return device.withValue("ip", cmp.Or(s.IPAddress, dhcp)).withValue("gw", s.Gateway)
}

// diffOptions returns the options that a guest does not have yet, except tags.
func diffOptions(spec kindSpec, current config) params {
	p := spec.buildOptions(current)
	maps.DeleteFunc(p, func(option, value string) bool { return current[option] == value })
	return p
}

// checkDisk rejects a template with no root disk, and a disk_gb below the template's disk size.
func (s *guestSpec) checkDisk(template config) error {
	switch {
	case template.findRootDisk() == "":
		return fmt.Errorf("template %d has no root disk", *s.TemplateID)
	case s.DiskGB != nil && template.rootDiskGiB() > float64(*s.DiskGB):
		return fmt.Errorf("disk_gb is %d, but the disk of template %d has %g GiB and cannot shrink", *s.DiskGB, *s.TemplateID, template.rootDiskGiB())
	}
	return nil
}

// listSizePrivileges returns the privileges that the shared attributes require.
func (s *guestSpec) listSizePrivileges() []string {
	var required []string
	for privilege, value := range map[string]*number{privCPU: s.Cores, privMemory: s.MemoryMB, privDisk: s.DiskGB, privNetwork: s.VLAN} {
		if value != nil {
			required = append(required, privilege)
		}
	}
	return required
}
