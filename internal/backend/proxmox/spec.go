package proxmox

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	minVMID, maxVMID = 100, 999_999_999
	maxMemoryMB      = 16 << 20
	maxDiskGB        = 128 << 10
	maxTags          = 64
	maxNameLength    = 255
	providerTag      = "crabbox"
	dhcp             = "dhcp"
)

// defaultRange is above the VMIDs that Proxmox suggests to users and to other tools.
var defaultRange = vmidRange{Min: 1_000_000, Max: 9_999_999}

type vmidRange struct {
	Min number `json:"min"`
	Max number `json:"max"`
}

// A kindSpec is a spec of either kind.
type kindSpec interface {
	lease.Spec
	commonSpec() *guestSpec
	// copySpec returns a spec whose template and nodes can be resolved without changing the intent.
	copySpec() kindSpec
	// listPrivileges returns the privileges required on the guest in addition to basePrivileges.
	listPrivileges() []string
	// runPreflight checks the spec against its template, which is nil if there is none.
	runPreflight(template config, caller credential) (warnings []lease.Warning, err error)
	// newCreateRequest returns the request that creates the guest.
	newCreateRequest(vmid number, name, description string) request
	// verifyConfig checks the options that cannot be corrected after the create.
	verifyConfig(current config) error
	// buildOptions returns a guest's desired options. Those that already match are returned unchanged.
	buildOptions(current config) params
}

// A guestSpec contains the attributes that VMs and containers share.
type guestSpec struct {
	Node          string     `json:"node,omitempty"`
	TemplateID    *number    `json:"template_id,omitempty"`
	Template      string     `json:"template,omitempty"`
	TargetNodes   []string   `json:"target_nodes,omitempty"`
	TargetNode    string     `json:"target_node,omitempty"`
	FullClone     *bool      `json:"full_clone,omitempty"`
	Storage       string     `json:"storage,omitempty"`
	Pool          string     `json:"pool,omitempty"`
	VMID          *number    `json:"vmid,omitempty"`
	VMIDRange     *vmidRange `json:"vmid_range,omitempty"`
	Cores         *number    `json:"cores,omitempty"`
	MemoryMB      *number    `json:"memory_mb,omitempty"`
	DiskGB        *number    `json:"disk_gb,omitempty"`
	Bridge        string     `json:"bridge,omitempty"`
	VLAN          *number    `json:"vlan,omitempty"`
	Tags          []string   `json:"tags,omitempty"`
	SSHPublicKeys []string   `json:"ssh_public_keys,omitempty"`
	IPAddress     string     `json:"ip_address,omitempty"`
	Gateway       string     `json:"gateway,omitempty"`
	Hostname      string     `json:"hostname,omitempty"`
	Description   string     `json:"description,omitempty"`
	DNSServers    []string   `json:"dns_servers,omitempty"`
	SearchDomain  string     `json:"search_domain,omitempty"`
	OnBoot        *bool      `json:"on_boot,omitempty"`

	NetworkOptions deviceOptions   `json:"network_options,omitempty"`
	ExtraConfig    extraConfig     `json:"extra_config,omitempty"`
	Password       writeOnlySecret `json:"password_wo,omitzero"`
}

func (s *guestSpec) Location() lease.Location { return lease.Location(s.Node) }
func (s *guestSpec) Secrets() lease.Secrets   { return nil }
func (s *guestSpec) commonSpec() *guestSpec   { return s }
func (s *guestSpec) isClone() bool            { return s.TemplateID != nil || s.Template != "" }

const storagePattern = `[A-Za-z][A-Za-z0-9._-]*[A-Za-z0-9]`

// None of these accepts a character that ends a path segment or a property.
var (
	nodeName     = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$`)
	storageName  = regexp.MustCompile(`^` + storagePattern + `$`)
	poolName     = regexp.MustCompile(`^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+){0,2}$`)
	bridgeName   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]*$`)
	templateName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	tagName      = regexp.MustCompile(`^[a-z0-9_][a-z0-9_+.-]*$`)
)

func (s *guestSpec) normalize() (err error) {
	if err := cmp.Or(
		checkName("node", &s.Node, nodeName, `a node's short name, as in "pve1"`),
		checkName("target_node", &s.TargetNode, nodeName, `a node's short name, as in "pve2"`),
		checkName("template", &s.Template, templateName, `a template's name, as in "debian-13"`),
		checkName("storage", &s.Storage, storageName, `a storage ID, as in "local-lvm"`),
		checkName("pool", &s.Pool, poolName, `a pool ID, as in "leases" or "ci/linux"`),
		checkName("bridge", &s.Bridge, bridgeName, `a bridge's name, as in "vmbr0"`),
		checkRange("template_id", s.TemplateID, minVMID, maxVMID),
		checkRange("vmid", s.VMID, minVMID, maxVMID),
		checkRange("cores", s.Cores, 1, 8192),
		checkRange("memory_mb", s.MemoryMB, 16, maxMemoryMB),
		checkRange("disk_gb", s.DiskGB, 1, maxDiskGB),
		checkRange("vlan", s.VLAN, 1, 4094),
		s.normalizeAddress(),
		s.normalizeTags(),
		s.normalizeDNS(),
		s.normalizeDescription(),
		s.normalizeTargetNodes(),
		s.ExtraConfig.normalize(),
	); err != nil {
		return err
	}
	if s.TargetNode == s.Node {
		s.TargetNode = ""
	}
	s.FullClone, s.VMIDRange = omitDefault(s.FullClone, true), omitDefault(s.VMIDRange, defaultRange)
	switch r := s.VMIDRange; {
	case s.TemplateID != nil && s.Template != "":
		return lease.NewAttributeError("template", "cannot be set together with template_id")
	case s.Node == "" && !s.isClone() && len(s.TargetNodes) == 0:
		return lease.NewAttributeError("node", "is required unless template, template_id or target_nodes is set")
	case s.VMID != nil && r != nil:
		return lease.NewAttributeError("vmid_range", "cannot be set together with vmid")
	case r != nil && (r.Min < minVMID || r.Max > maxVMID || r.Min > r.Max):
		return lease.NewAttributeError("vmid_range", "needs min and max from %d to %d, with min no greater than max", minVMID, maxVMID)
	case s.FullClone != nil && s.Storage != "":
		return lease.NewAttributeError("storage", "cannot be set for a linked clone, which uses its template's storage")
	}
	s.SSHPublicKeys, err = parseKeys(s.SSHPublicKeys)
	return err
}

func (s *guestSpec) normalizeAddress() error {
	s.IPAddress, s.Gateway = strings.TrimSpace(s.IPAddress), strings.TrimSpace(s.Gateway)
	if s.IPAddress == "" || strings.EqualFold(s.IPAddress, dhcp) {
		if s.IPAddress = ""; s.Gateway != "" {
			return lease.NewAttributeError("gateway", "needs a static ip_address")
		}
		return nil
	}
	if prefix, err := netip.ParsePrefix(s.IPAddress); err != nil || !isUsableIPv4(prefix.Addr()) {
		return lease.NewAttributeError("ip_address", `must be "dhcp" or an IPv4 address with its prefix length, as in "192.0.2.10/24", not %.60q`, s.IPAddress)
	}
	if gateway, err := netip.ParseAddr(s.Gateway); s.Gateway != "" && (err != nil || !gateway.Is4()) {
		return lease.NewAttributeError("gateway", `must be an IPv4 address, as in "192.0.2.1", not %.60q`, s.Gateway)
	}
	return nil
}

func (s *guestSpec) normalizeTags() error {
	tags := splitList(strings.ToLower(strings.Join(s.Tags, ";")))
	s.Tags = backend.NormalizeSet(slices.DeleteFunc(tags, func(tag string) bool { return tag == providerTag }))
	if len(s.Tags) > maxTags {
		return lease.NewAttributeError("tags", "has %d entries; the limit is %d", len(s.Tags), maxTags)
	}
	for i := range s.Tags {
		if err := checkName("tags", &s.Tags[i], tagName, "letters, digits and _ + . -"); err != nil {
			return err
		}
	}
	return nil
}

func (s *guestSpec) normalizeTargetNodes() error {
	for i := range s.TargetNodes {
		if err := checkName("target_nodes", &s.TargetNodes[i], nodeName, `short names of nodes, as in "pve2"`); err != nil {
			return err
		}
	}
	s.TargetNodes = backend.NormalizeSet(slices.DeleteFunc(s.TargetNodes, func(node string) bool { return node == "" }))
	if len(s.TargetNodes) > 0 && s.TargetNode != "" {
		return lease.NewAttributeError("target_nodes", "cannot be set together with target_node")
	}
	return nil
}

// splitList splits tags and other lists at the same separators as Proxmox.
func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ';' || r == ',' || unicode.IsSpace(r) })
}

// checkName trims an optional attribute and checks its format.
func checkName(attribute string, value *string, pattern *regexp.Regexp, expected string) error {
	switch *value = strings.TrimSpace(*value); {
	case len(*value) > maxNameLength:
		return lease.NewAttributeError(attribute, "has %d characters; the limit is %d", len(*value), maxNameLength)
	case *value != "" && !pattern.MatchString(*value):
		return lease.NewAttributeError(attribute, "must be %s, not %.80q", expected, *value)
	}
	return nil
}

func checkRange(attribute string, value *number, minimum, maximum number) error {
	if value != nil && (*value < minimum || *value > maximum) {
		return lease.NewAttributeError(attribute, "must be from %d to %d, not %d", minimum, maximum, *value)
	}
	return nil
}

// omitDefault omits an attribute that has its default value.
func omitDefault[T comparable](value *T, defaultValue T) *T {
	if value != nil && *value == defaultValue {
		return nil
	}
	return value
}
