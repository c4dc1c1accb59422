package proxmox

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// deviceOptions are additional properties of a NIC or a disk.
type deviceOptions map[string]string

// An optionFormat describes the values that a device option accepts, in the form in which Proxmox returns them.
type optionFormat struct {
	pattern     *regexp.Regexp
	description string
	// enabled and disabled, if set, replace the default forms of a boolean.
	enabled, disabled string
}

func newEnumFormat(values ...string) optionFormat {
	return optionFormat{pattern: regexp.MustCompile(`^(` + strings.Join(values, "|") + `)$`), description: "one of " + strings.Join(values, ", ")}
}

var (
	booleanFormat = optionFormat{regexp.MustCompile(`^[01]$`), "true or false", "1", "0"}
	integerFormat = optionFormat{pattern: regexp.MustCompile(`^(0|[1-9]\d{0,9})$`), description: "a non-negative integer"}
	decimalFormat = optionFormat{pattern: regexp.MustCompile(`^(0|[1-9]\d{0,9})(\.\d{0,5}[1-9])?$`), description: "a number"}
	trunksFormat  = optionFormat{pattern: regexp.MustCompile(`^\d{1,4}(-\d{1,4})?(;\d{1,4}(-\d{1,4})?)*$`), description: `VLAN IDs, as in "10;20"`}
	ipv6Format    = optionFormat{pattern: regexp.MustCompile(`^(auto|dhcp|manual|[0-9a-f:]{2,39}(/\d{1,3})?)$`), description: "an IPv6 address, auto or dhcp"}

	networkOptionFormats = map[*kind]map[string]optionFormat{
		qemu: {"firewall": booleanFormat, "link_down": booleanFormat, "mtu": integerFormat, "rate": decimalFormat, "trunks": trunksFormat, "queues": integerFormat},
		lxc: {
			"firewall": booleanFormat, "link_down": booleanFormat, "mtu": integerFormat, "rate": decimalFormat, "trunks": trunksFormat,
			"ip6": ipv6Format, "gw6": ipv6Format,
		},
	}
	diskOptionFormats = map[string]optionFormat{
		"discard": {regexp.MustCompile(`^(on|ignore)$`), "true or false", "on", "ignore"},
		"cache":   newEnumFormat("none", "writethrough", "writeback", "unsafe", "directsync"), "aio": newEnumFormat("io_uring", "native", "threads"),
		"ssd": booleanFormat, "iothread": booleanFormat, "backup": booleanFormat, "replicate": booleanFormat, "detect_zeroes": booleanFormat,
		"iops": integerFormat, "iops_rd": integerFormat, "iops_wr": integerFormat, "mbps": decimalFormat, "mbps_rd": decimalFormat, "mbps_wr": decimalFormat,
	}
	// unsupportedDiskOptions are keyed by bus.
	unsupportedDiskOptions = map[string]string{"virtio": "ssd", "sata": "iothread", "ide": "iothread"}
)

func (o *deviceOptions) normalize(attribute string, formats map[string]optionFormat) error {
	normalized := deviceOptions{}
	for _, key := range slices.Sorted(maps.Keys(*o)) {
		name, value := strings.ToLower(strings.TrimSpace(key)), strings.ToLower(strings.TrimSpace((*o)[key]))
		format, known := formats[name]
		switch value {
		case "1", "true", "on", "yes":
			value = cmp.Or(format.enabled, value)
		case "0", "false", "off", "no":
			value = cmp.Or(format.disabled, value)
		}
		switch {
		case !known:
			return lease.NewAttributeError(attribute, "has the key %.40q; the keys are %s", key, strings.Join(slices.Sorted(maps.Keys(formats)), ", "))
		case value == "":
		case !format.pattern.MatchString(value):
			return lease.NewAttributeError(attribute, "has %s = %.40q, which must be %s", name, (*o)[key], format.description)
		default:
			normalized[name] = value
		}
	}
	if *o = normalized; len(normalized) == 0 {
		*o = nil
	}
	return nil
}

func (o deviceOptions) applyTo(device properties) properties {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		device = device.withValue(name, o[name])
	}
	return device
}

// checkBus rejects an option that the drive's bus does not have.
func (o deviceOptions) checkBus(attribute, drive string) error {
	bus := strings.TrimRight(drive, "0123456789")
	if option := unsupportedDiskOptions[bus]; o[option] != "" {
		return fmt.Errorf("%s has %s, which Proxmox does not support on the disk's bus, %s", attribute, option, bus)
	}
	return nil
}

func (s *vmSpec) checkDiskOptions(template config) error {
	err, freeDrives := s.DiskOptions.checkBus("disk_options", template.findRootDisk()), template.listFreeDrives()
	for index, disk := range s.ExtraDisks[:min(len(freeDrives), len(s.ExtraDisks))] {
		err = cmp.Or(err, disk.DiskOptions.checkBus(fmt.Sprintf("extra_disks[%d].disk_options", index), freeDrives[index]))
	}
	return err
}

func (s *vmSpec) normalizeMACAddress() error {
	if s.MACAddress = strings.TrimSpace(s.MACAddress); s.MACAddress == "" {
		return nil
	}
	address, err := net.ParseMAC(s.MACAddress)
	if err != nil || len(address) != 6 || address[0]&1 == 1 || slices.Max(address) == 0 {
		return lease.NewAttributeError("mac_address", `must be a unicast MAC address, as in "BC:24:11:00:00:01", not %.60q`, s.MACAddress)
	}
	s.MACAddress = strings.ToUpper(address.String())
	return nil
}

// withMACAddress edits the NIC, whose address is the value of its model or of macaddr.
func (s *vmSpec) withMACAddress(nic properties) properties {
	switch match := macProperty.FindStringSubmatch(string(nic)); {
	case s.MACAddress == "", match != nil && strings.EqualFold(match[1], s.MACAddress):
		return nic
	case match == nil:
		return nic.withValue("macaddr", s.MACAddress)
	default:
		return properties(strings.Replace(string(nic), match[1], s.MACAddress, 1))
	}
}

func (s *vmSpec) normalizeIPv6() error {
	s.IPv6Address, s.IPv6Gateway = strings.ToLower(strings.TrimSpace(s.IPv6Address)), strings.TrimSpace(s.IPv6Gateway)
	if s.IPv6Address == "" || s.IPv6Address == "auto" || s.IPv6Address == dhcp {
		if s.IPv6Gateway != "" {
			return lease.NewAttributeError("ipv6_gateway", "needs a static ipv6_address")
		}
		return nil
	}
	prefix, err := netip.ParsePrefix(s.IPv6Address)
	if err != nil || prefix.Addr().Unmap().Is4() || !prefix.Addr().IsGlobalUnicast() || prefix.Bits() < minPrefixLength {
		return lease.NewAttributeError("ipv6_address", `must be "auto", "dhcp" or an IPv6 address with its prefix length, as in "2001:db8::10/64", not %.60q`, s.IPv6Address)
	}
	if s.IPv6Address = prefix.String(); s.IPv6Gateway == "" {
		return nil
	}
	gateway, err := netip.ParseAddr(s.IPv6Gateway)
	if err != nil || gateway.Unmap().Is4() || gateway.Zone() != "" {
		return lease.NewAttributeError("ipv6_gateway", `must be an IPv6 address, as in "2001:db8::1", not %.60q`, s.IPv6Gateway)
	}
	s.IPv6Gateway = gateway.String()
	return nil
}

func (s *vmSpec) withIPv6(ipconfig properties) properties {
	if s.IPv6Address == "" {
		return ipconfig
	}
	return ipconfig.withValue("ip6", s.IPv6Address).withValue("gw6", s.IPv6Gateway)
}
