package proxmox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Defaults for a container from an OS template. A clone inherits its template's values.
const (
	defaultStorage         = "local-lvm"
	defaultBridge          = "vmbr0"
	defaultDiskGB   number = 8
	defaultMemoryMB number = 512
	defaultSwapMB   number = 512
)

// An lxcSpec is the resource's "proxmox_lxc" attribute.
type lxcSpec struct {
	guestSpec
	OSTemplate   string  `json:"os_template,omitempty"`
	Unprivileged *bool   `json:"unprivileged,omitempty"`
	Nesting      bool    `json:"nesting,omitempty"`
	Keyctl       bool    `json:"keyctl,omitempty"`
	SwapMB       *number `json:"swap_mb,omitempty"`
}

var osTemplateName = regexp.MustCompile(`^` + storagePattern + `:vztmpl/[A-Za-z0-9_][A-Za-z0-9._+~-]*$`)

func parseLXC(object json.RawMessage) (lease.Spec, error) {
	s := &lxcSpec{}
	if err := backend.Decode(object, s); err != nil {
		return nil, err
	}
	if err := cmp.Or(
		s.normalize(),
		checkName("os_template", &s.OSTemplate, osTemplateName, `a volume ID, as in "local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst"`),
		checkRange("swap_mb", s.SwapMB, 0, maxMemoryMB),
		s.NetworkOptions.normalize("network_options", networkOptionFormats[lxc]),
		s.normalizePassword(),
	); err != nil {
		return nil, err
	}
	s.Unprivileged = omitDefault(s.Unprivileged, true)
	switch {
	case s.isClone() == (s.OSTemplate != ""):
		return nil, lease.NewAttributeError("os_template", "or template or template_id must be set, and only one of them")
	case s.Keyctl && !s.isUnprivileged():
		return nil, lease.NewAttributeError("keyctl", "is for unprivileged containers only")
	case s.isClone() && len(s.SSHPublicKeys) > 0:
		return nil, lease.NewAttributeError("ssh_public_keys", "cannot be installed in a cloned container: install them in the template, or use os_template")
	case s.isClone() && s.Password != "":
		return nil, lease.NewAttributeError("password_wo", "cannot be set in a cloned container: set it in the template, or use os_template")
	case s.isClone():
		return s, nil
	case s.TargetNode != "":
		return nil, lease.NewAttributeError("target_node", "needs template or template_id: a container from os_template is created on node")
	case s.FullClone != nil:
		return nil, lease.NewAttributeError("full_clone", "needs template or template_id")
	}
	s.Storage, s.Bridge = omitDefaultText(s.Storage, defaultStorage), omitDefaultText(s.Bridge, defaultBridge)
	s.OnBoot = omitDefault(s.OnBoot, false)
	s.DiskGB, s.MemoryMB, s.SwapMB = omitDefault(s.DiskGB, defaultDiskGB), omitDefault(s.MemoryMB, defaultMemoryMB), omitDefault(s.SwapMB, defaultSwapMB)
	return s, nil
}

func (s *lxcSpec) Kind() lease.Kind     { return lxc.lease }
func (s *lxcSpec) copySpec() kindSpec   { return new(*s) }
func (s *lxcSpec) isUnprivileged() bool { return s.Unprivileged == nil }

// withFeatures adds the requested features. It never writes a 0, which only root may set.
func (s *lxcSpec) withFeatures(current properties) properties {
	if s.Nesting {
		current = current.withValue("nesting", "1")
	}
	if s.Keyctl {
		current = current.withValue("keyctl", "1")
	}
	return current
}

func (s *lxcSpec) listPrivileges() []string {
	required := append(s.listSizePrivileges(), privNetwork)
	if !s.isClone() {
		required = append(required, privDisk)
	}
	if !s.isClone() || s.SwapMB != nil {
		required = append(required, privMemory)
	}
	return required
}

func (s *lxcSpec) runPreflight(template config, caller credential) (warnings []lease.Warning, err error) {
	inherited := template.properties("features")
	switch {
	case caller.isRoot() || s.withFeatures(inherited) == inherited:
	case s.Keyctl && inherited.getValue("keyctl") != "1":
		return nil, fmt.Errorf("only root@pam may enable keyctl, and no API token, not even one of root's; the caller is %s. "+
			"Either log in with the username root@pam and its password, or set template_id to a container template that has keyctl=1", caller.name)
	case !s.isUnprivileged():
		return nil, errors.New("only root@pam, logged in with a password, may enable nesting in a privileged container")
	}
	switch {
	case !s.isClone():
		return nil, nil
	case template.isEnabled("unprivileged") != s.isUnprivileged():
		return nil, fmt.Errorf("unprivileged is %t, but a clone of template %d has it %t, which cannot be changed", s.isUnprivileged(), *s.TemplateID, !s.isUnprivileged())
	case template.mac() == "":
		return nil, fmt.Errorf("template %d has no net0, whose MAC address is a container's identity: add one", *s.TemplateID)
	case inherited.getValue("nesting") == "1" && !s.Nesting, inherited.getValue("keyctl") == "1" && !s.Keyctl:
		warnings = append(warnings, lease.Warning{Code: "features_inherited", Message: fmt.Sprintf("The container inherits nesting or keyctl from template %d, although the lease does not request it.", *s.TemplateID)})
	}
	return warnings, s.checkDisk(template)
}

// newCreateRequest defers the tags, because a pool's privileges do not cover them at this point.
func (s *lxcSpec) newCreateRequest(vmid number, name, description string) request {
	if s.isClone() {
		return s.newCloneRequest(lxc, vmid, name, description)
	}
	p := params{
		"vmid": vmid.String(), "ostemplate": s.OSTemplate, "hostname": name, "description": description,
		"unprivileged": formatBool(s.isUnprivileged()),
		"rootfs":       cmp.Or(s.Storage, defaultStorage) + ":" + cmp.Or(formatNumber(s.DiskGB), defaultDiskGB.String()),
		"memory":       cmp.Or(formatNumber(s.MemoryMB), defaultMemoryMB.String()),
		"swap":         cmp.Or(formatNumber(s.SwapMB), defaultSwapMB.String()),
		"net0":         string(s.withIPv4(s.attachNIC("name=eth0,bridge=" + defaultBridge))),
	}
	p.setIfNotEmpty("cores", formatNumber(s.Cores))
	p.setIfNotEmpty("pool", s.Pool)
	p.setIfNotEmpty("features", string(s.withFeatures("")))
	p.setIfNotEmpty("password", string(s.Password))
	p.setIfNotEmpty("ssh-public-keys", strings.Join(s.SSHPublicKeys, "\n"))
	return request{
		operation: "creating " + guestRef{kind: lxc, node: s.Node, vmid: vmid}.String(), method: http.MethodPost, path: formatNodePath(s.Node, "/lxc"), params: p,
	}
}

func (s *lxcSpec) verifyConfig(current config) error {
	if current.isEnabled("unprivileged") != s.isUnprivileged() {
		return fmt.Errorf("unprivileged is %t", current.isEnabled("unprivileged"))
	}
	if s.isClone() {
		return nil // it inherits its features, and set-up adds to them
	}
	features := current.properties("features")
	if nesting, keyctl := features.getValue("nesting") == "1", features.getValue("keyctl") == "1"; nesting != s.Nesting || keyctl != s.Keyctl {
		return fmt.Errorf("nesting is %t and keyctl is %t", nesting, keyctl)
	}
	return nil
}

func (s *lxcSpec) buildOptions(current config) params {
	p := s.buildCommonOptions(lxc)
	p["net0"] = string(s.withIPv4(s.attachNIC(current.properties("net0"))))
	p.setIfNotEmpty("swap", formatNumber(s.SwapMB))
	p.setIfNotEmpty("features", string(s.withFeatures(current.properties("features"))))
	return p
}
