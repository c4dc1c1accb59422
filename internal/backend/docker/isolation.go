package docker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// This file parses the attributes that set a container's privileges on its host.

const (
	maxCapabilities = 128
	maxSecurityOpts = 32
	maxDevices      = 128

	allDevicePermissions = "rwm"
	// unmaskSystemPaths is a security option of the Docker CLI, which the API expresses as two empty lists.
	unmaskSystemPaths = "systempaths=unconfined"
)

var (
	capabilityPattern = regexp.MustCompile(`^[A-Z][A-Z_]{0,63}$`)
	// securityOptPattern also accepts the colon separator that older Compose files use.
	securityOptPattern = regexp.MustCompile(`(?s)^([A-Za-z-]+)(?:[=:](.*))?$`)
	devicePattern      = regexp.MustCompile(`^(/[^:]*)(?::(/[^:]*))?(?::([rwm]{1,3}))?$`)
)

// normalizeCapabilities does not check the names: the engine validates them against its kernel.
func normalizeCapabilities(attribute string, capabilities *[]string) error {
	if len(*capabilities) > maxCapabilities {
		return lease.NewAttributeError(attribute, "has %d entries; the limit is %d", len(*capabilities), maxCapabilities)
	}
	names := backend.NormalizeSet(*capabilities)
	for i, input := range names {
		names[i] = strings.TrimPrefix(strings.ToUpper(input), "CAP_")
		if !capabilityPattern.MatchString(names[i]) || strings.HasPrefix(names[i], "CAP_") {
			return lease.NewAttributeError(attribute, `has %.80q: use the name of one capability, such as "NET_ADMIN"`, input)
		}
	}
	*capabilities = backend.NormalizeSet(names)
	return nil
}

func (s *Spec) normalizeCapAdd() error { return normalizeCapabilities("cap_add", &s.CapAdd) }

// normalizeCapDrop must run after normalizeCapAdd. It refuses a capability that the engine would accept and not drop.
func (s *Spec) normalizeCapDrop() error {
	if err := normalizeCapabilities("cap_drop", &s.CapDrop); err != nil {
		return err
	}
	for _, name := range s.CapDrop {
		if s.Privileged {
			return lease.NewAttributeError("cap_drop", "has no effect with privileged = true: remove one")
		}
		if slices.Contains(s.CapAdd, name) {
			return lease.NewAttributeError("cap_drop", "has %q, which cap_add has too: remove one", name)
		}
	}
	return nil
}

func (s *Spec) normalizeRuntime() error {
	if s.Runtime = strings.TrimSpace(s.Runtime); s.Runtime != "" && !objectNamePattern.MatchString(s.Runtime) {
		return lease.NewAttributeError("runtime", "must be the name of a runtime that `docker info` lists, such as \"runsc\"")
	}
	return nil
}

func (s *Spec) normalizeSecurityOpts() (err error) {
	if len(s.SecurityOpts) > maxSecurityOpts {
		return lease.NewAttributeError("security_opts", "has %d entries; the limit is %d", len(s.SecurityOpts), maxSecurityOpts)
	}
	options := backend.NormalizeSet(s.SecurityOpts)
	for i := range options {
		if options[i], err = parseSecurityOpt(options[i]); err != nil {
			return err
		}
	}
	s.SecurityOpts = backend.NormalizeSet(options)
	// The engine applies the last value of a key, and a set has no order.
	for i := 1; i < len(s.SecurityOpts); i++ {
		key, _, _ := strings.Cut(s.SecurityOpts[i], "=")
		if key != "label" && strings.HasPrefix(s.SecurityOpts[i-1], key) {
			return lease.NewAttributeError("security_opts", "has two values for %s", key)
		}
	}
	return nil
}

func parseSecurityOpt(text string) (string, error) {
	var key, value string
	if parts := securityOptPattern.FindStringSubmatch(text); parts != nil {
		key, value = strings.ToLower(parts[1]), strings.TrimSpace(parts[2])
	}
	switch key {
	case "no-new-privileges", "writable-cgroups":
		if enabled, err := strconv.ParseBool(cmp.Or(value, "true")); err == nil {
			return key + "=" + strconv.FormatBool(enabled), nil
		}
	case "apparmor", "label":
		if value != "" && !hasNUL(value) {
			return key + "=" + value, nil
		}
	case "systempaths":
		if value == "unconfined" {
			return unmaskSystemPaths, nil
		}
	case "seccomp":
		var profile bytes.Buffer
		if value == "unconfined" || value == "builtin" {
			return key + "=" + value, nil
		} else if strings.HasPrefix(value, "{") && json.Compact(&profile, []byte(value)) == nil {
			return key + "=" + profile.String(), nil
		}
		return "", lease.NewAttributeError("security_opts", `needs seccomp to be unconfined, or a profile's JSON and not its path, as in "seccomp=${file("profile.json")}"`)
	}
	return "", lease.NewAttributeError("security_opts", "has %.80q: use no-new-privileges, seccomp=PROFILE, apparmor=PROFILE, label=OPTION, "+
		"writable-cgroups or %s", text, unmaskSystemPaths)
}

func (s Spec) applySecurityOpts(config *container.HostConfig) {
	for _, option := range s.SecurityOpts {
		if option == unmaskSystemPaths {
			config.MaskedPaths, config.ReadonlyPaths = []string{}, []string{}
		} else {
			config.SecurityOpt = append(config.SecurityOpt, option)
		}
	}
}

// normalizeDevices writes each device as HOST:CONTAINER:PERMISSIONS.
func (s *Spec) normalizeDevices() error {
	if len(s.Devices) > maxDevices {
		return lease.NewAttributeError("devices", "has %d entries; the limit is %d", len(s.Devices), maxDevices)
	}
	devices := backend.NormalizeSet(s.Devices)
	for i, text := range devices {
		device, ok := parseDevice(text)
		if !ok {
			return lease.NewAttributeError("devices", `has %.200q: use HOST_PATH[:CONTAINER_PATH][:PERMISSIONS], such as "/dev/fuse" or "/dev/sda:/dev/xvda:r"`, text)
		}
		devices[i] = device.PathOnHost + ":" + device.PathInContainer + ":" + device.CgroupPermissions
	}
	s.Devices = backend.NormalizeSet(devices)
	return nil
}

func parseDevice(text string) (device container.DeviceMapping, ok bool) {
	parts := devicePattern.FindStringSubmatch(text)
	if parts == nil {
		return device, false
	}
	host, hostValid := cleanPath(parts[1])
	target, targetValid := cleanPath(cmp.Or(parts[2], parts[1]))
	device = container.DeviceMapping{PathOnHost: host, PathInContainer: target}
	for _, permission := range allDevicePermissions {
		if parts[3] == "" || strings.ContainsRune(parts[3], permission) {
			device.CgroupPermissions += string(permission)
		}
	}
	return device, hostValid && targetValid
}

func (s Spec) buildDevices() (devices []container.DeviceMapping) {
	for _, text := range s.Devices {
		device, _ := parseDevice(text) // validated by normalizeDevices
		devices = append(devices, device)
	}
	return devices
}
