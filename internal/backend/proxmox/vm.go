package proxmox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"

	sdk "github.com/luthermonson/go-proxmox"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A vmSpec is the resource's "proxmox_vm" attribute.
type vmSpec struct {
	guestSpec
	User            string      `json:"user,omitempty"`
	UserDataSnippet string      `json:"user_data_snippet,omitempty"`
	CPUType         string      `json:"cpu_type,omitempty"`
	Sockets         *number     `json:"sockets,omitempty"`
	ExtraDisks      []extraDisk `json:"extra_disks,omitempty"`

	Image       *cloudImage   `json:"image,omitempty"`
	UserData    lease.Secret  `json:"user_data,omitempty"`
	NetworkData string        `json:"network_data,omitempty"`
	MACAddress  string        `json:"mac_address,omitempty"`
	IPv6Address string        `json:"ipv6_address,omitempty"`
	IPv6Gateway string        `json:"ipv6_gateway,omitempty"`
	DiskOptions deviceOptions `json:"disk_options,omitempty"`

	WriteOnlyUserData writeOnlySecret `json:"user_data_wo,omitzero"`
	WaitForCloudInit  *waitSetting    `json:"wait_for_cloud_init,omitzero"`
}

var (
	userName    = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9._-]*$`)
	cpuTypeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	snippetName = regexp.MustCompile(`^` + storagePattern + `:snippets/[A-Za-z0-9_][A-Za-z0-9._+-]*$`)
)

func parseVM(object json.RawMessage) (lease.Spec, error) {
	s := &vmSpec{}
	if err := backend.Decode(object, s); err != nil {
		return nil, err
	}
	if s.Template = strings.TrimSpace(s.Template); !s.isClone() && s.Image == nil {
		return nil, lease.NewAttributeError("template_id", "or template or image is required")
	}
	if err := cmp.Or(
		s.normalize(),
		s.normalizeDisks(),
		checkName("cpu_type", &s.CPUType, cpuTypeName, `a CPU model, as in "host" or "x86-64-v2-AES"`),
		checkRange("sockets", s.Sockets, 1, 64),
		checkName("user", &s.User, userName, `a login name, as in "debian"`),
		checkName("user_data_snippet", &s.UserDataSnippet, snippetName, `a volume ID, as in "local:snippets/runner.yaml"`),
		s.NetworkOptions.normalize("network_options", networkOptionFormats[qemu]),
		s.normalizePassword(),
		s.normalizeMACAddress(),
		s.normalizeIPv6(),
		s.normalizeImage(),
		s.normalizeSeed(),
	); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *vmSpec) Kind() lease.Kind { return qemu.lease }

func (s *vmSpec) copySpec() kindSpec { return new(*s) }

func (s *vmSpec) setsLogin() bool {
	return s.User != "" || len(s.SSHPublicKeys) > 0 || s.Password != ""
}

func (s *vmSpec) needsCloudInit() bool {
	return s.setsLogin() || s.UserDataSnippet != "" || s.IPAddress != "" || s.IPv6Address != "" || s.setsDNS()
}

func (s *vmSpec) setsNIC() bool {
	return s.Bridge != "" || s.VLAN != nil || s.MACAddress != "" || s.NetworkOptions != nil
}

// countVCPUs multiplies cores by sockets, each from the spec or else from the template.
func (s *vmSpec) countVCPUs(template config) number {
	cores, _ := strconv.Atoi(cmp.Or(formatNumber(s.Cores), template["cores"], "1"))
	sockets, _ := strconv.Atoi(cmp.Or(formatNumber(s.Sockets), template["sockets"], "1"))
	return number(cores * sockets)
}

func (s *vmSpec) listPrivileges() []string {
	required := append(s.listSizePrivileges(), s.listSeedPrivileges()...)
	if s.setsNIC() {
		required = append(required, privNetwork)
	}
	if s.CPUType != "" || s.Sockets != nil {
		required = append(required, privCPU)
	}
	if len(s.ExtraDisks) > 0 || s.DiskOptions != nil {
		required = append(required, privDisk)
	}
	if s.setsLogin() || s.UserDataSnippet != "" || s.IPAddress != "" || s.IPv6Address != "" {
		required = append(required, privCloudInit)
	}
	if s.setsDNS() {
		required = append(required, privCloudInit+" or "+privNetwork)
	}
	return required
}

func (s *vmSpec) runPreflight(template config, _ credential) (warnings []lease.Warning, err error) {
	if s.Image != nil {
		return nil, s.checkDiskOptions(s.buildImageConfig())
	}
	switch id := *s.TemplateID; {
	case template.generation() == "":
		return nil, fmt.Errorf("template %d has no vmgenid, so its clones would have no identity: run `qm set %[1]d --vmgenid 1` as root on %s", id, s.Node)
	case s.needsCloudInit() && !s.needsSeed() && !template.hasCloudInit():
		return nil, fmt.Errorf("template %d has no cloud-init drive, which user, ssh_public_keys, password_wo, ip_address, ipv6_address, dns_servers, "+
			"search_domain and user_data_snippet need: run `qm set %[1]d --ide2 STORAGE:cloudinit` on %s", id, s.Node)
	case s.setsLogin() && !s.needsSeed() && template.properties("cicustom").getValue("user") != "":
		return nil, fmt.Errorf("template %d has a user-data snippet in cicustom, with which Proxmox ignores user, password_wo and ssh_public_keys: "+
			"configure the login in the snippet, or remove the snippet from the template", id)
	case template["net0"] == "" && s.Bridge == "" && (s.setsNIC() || s.IPAddress != "" || s.IPv6Address != ""):
		return nil, fmt.Errorf("template %d has no net0 for the network attributes to apply to: set bridge", id)
	}
	return s.listCloudInitWarnings(template), cmp.Or(s.checkDisk(template), s.checkExtraDisks(template), s.checkDiskOptions(template), s.checkSeed(template))
}

// listCloudInitWarnings reports the attributes that the guest will ignore.
func (s *vmSpec) listCloudInitWarnings(template config) (warnings []lease.Warning) {
	if s.needsSeed() {
		return listSeedWarnings(template)
	}
	hasCustomUserData := cmp.Or(s.UserDataSnippet, template.properties("cicustom").getValue("user")) != ""
	if s.Hostname != "" && (hasCustomUserData || !template.hasCloudInit()) {
		warnings = append(warnings, lease.Warning{Code: "hostname_ignored", Message: "hostname only names the VM in Proxmox. " +
			"The guest receives it through cloud-init, unless it has no cloud-init drive or a user-data snippet."})
	}
	if template.hasNetworkSnippet() && (s.IPAddress != "" || s.setsDNS()) {
		warnings = append(warnings, lease.Warning{Code: "network_settings_ignored", Message: fmt.Sprintf("Template %d has a network snippet in cicustom, which replaces ip_address, gateway, "+
			"dns_servers and search_domain. The VM's address is read from its guest agent, if that responds.", *s.TemplateID)})
	}
	return warnings
}

func (s *vmSpec) newCreateRequest(vmid number, name, description string) request {
	if s.Image != nil {
		return s.newImageCreateRequest(vmid, name, description)
	}
	return s.newCloneRequest(qemu, vmid, name, description)
}

func (s *vmSpec) verifyConfig(current config) error {
	if current.generation() == "" {
		return errors.New("the VM has no vmgenid")
	}
	return nil
}

func (s *vmSpec) buildOptions(current config) params {
	p := s.buildCommonOptions(qemu)
	if current.properties("memory").getPrimaryValue("current") == p["memory"] {
		delete(p, "memory")
	} else if balloonMinimum, _ := strconv.Atoi(current["balloon"]); s.MemoryMB != nil && number(balloonMinimum) > *s.MemoryMB {
		p["balloon"] = p["memory"] // Proxmox rejects less memory than the balloon's minimum
	}
	if agent := current.properties("agent"); agent.getPrimaryValue("enabled") != "1" {
		p["agent"] = string(agent.withValue("enabled", "").withValue("", "1"))
	}
	if s.setsNIC() {
		p["net0"] = string(s.withMACAddress(s.attachNIC(cmp.Or(current.properties("net0"), "virtio"))))
	}
	if current.hasCloudInit() || s.needsSeed() {
		p["ipconfig0"] = string(s.withIPv6(s.withIPv4(current.properties("ipconfig0"))))
	}
	if s.needsSeed() {
		p["citype"] = "nocloud" // the format in which Proxmox returns the seed's network configuration
	}
	if root := current.findRootDisk(); s.DiskOptions != nil {
		p[root] = string(s.DiskOptions.applyTo(current.properties(root)))
	}
	if cpu := current.properties("cpu"); s.CPUType != "" && cpu.getPrimaryValue("cputype") != s.CPUType {
		p["cpu"] = string(cpu.withValue("cputype", "").withValue("", s.CPUType))
	}
	p.setIfNotEmpty("sockets", formatNumber(s.Sockets))
	maps.Copy(p, s.listMissingDisks(current))
	p.setIfNotEmpty("ciuser", s.User)
	p.setIfNotEmpty("sshkeys", sdk.EncodeSSHKeys(s.SSHPublicKeys...))
	if s.UserDataSnippet != "" {
		p["cicustom"] = string(current.properties("cicustom").withValue("user", s.UserDataSnippet))
	}
	return p
}
