package schema

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	label    = `[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?`
	storeID  = `(?i:[a-z][a-z0-9._-]*[a-z0-9])`
	poolPart = `[A-Za-z0-9._-]+`

	minPrefixLength = 8
)

// A validator returns the error message for a value, or "".
type validator func(value string) string

var validators = map[string]validator{
	"dns-name":        newPatternValidator(label+`(\.`+label+`)*`, "value does not look like a valid DNS name"),
	"pve-node":        newPatternValidator(label, "value does not look like a valid node name"),
	"pve-vmid":        newPatternValidator(`[1-9]\d{2,8}`, "value does not look like a valid VM ID"),
	"pve-poolid":      newPatternValidator(poolPart+`(/`+poolPart+`){0,2}`, "pool name 'VALUE' contains invalid characters"),
	"pve-storage-id":  newPatternValidator(storeID, "storage ID 'VALUE' contains illegal characters"),
	"pve-volume-id":   newPatternValidator(storeID+`:.+`, "unable to parse volume ID 'VALUE'"),
	"pve-tag":         newPatternValidator(`(?i)[a-z0-9_][a-z0-9_\-+.]*`, "invalid characters in tag"),
	"pve-configid":    newPatternValidator(`(?i)[a-z][a-z0-9_-]+`, "invalid configuration ID 'VALUE'"),
	"pve-bridge-id":   newPatternValidator(`[-_.\w]+`, "invalid bridge id 'VALUE'"),
	"urlencoded":      newPatternValidator(`[-%a-zA-Z0-9_.!~*'()]*`, "invalid urlencoded string: VALUE"),
	"disk-size":       newPatternValidator(`\d+(\.\d+)?[KMGT]?`, "value does not look like a valid disk size"),
	"mac-addr":        newPatternValidator(`(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}`, "value does not look like a valid unicast MAC address"),
	"ipv4":            newAddressValidator(netip.Addr.Is4),
	"ipv6":            newAddressValidator(netip.Addr.Is6),
	"pve-ipv4-config": newNetworkValidator(netip.Addr.Is4, "dhcp", "manual"),
	"pve-ipv6-config": newNetworkValidator(netip.Addr.Is6, "dhcp", "manual", "auto"),
}

// propertyFormats are the property strings that the schema names without
// describing: each key, with its own format.
var propertyFormats = map[string]map[string]string{
	"pve-qm-ipconfig": {"ip": "pve-ipv4-config", "gw": "ipv4", "ip6": "pve-ipv6-config", "gw6": "ipv6"},
	"pve-qm-cicustom": {"user": "pve-volume-id", "meta": "pve-volume-id", "network": "pve-volume-id", "vendor": "pve-volume-id"},
}

// SplitList splits a Proxmox list, such as tags, into its items.
func SplitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ';' || r == ',' || r == 0 || unicode.IsSpace(r) })
}

// checkFormat applies a named format. An unknown format accepts anything.
func checkFormat(name, value string) string {
	if item, isList := strings.CutSuffix(name, "-list"); isList {
		for _, element := range SplitList(value) {
			if detail := checkFormat(item, element); detail != "" {
				return detail
			}
		}
		return ""
	}
	if formats, found := propertyFormats[name]; found {
		keys := map[string]Param{}
		for key, format := range formats {
			keys[key] = Param{Optional: true, Format: format}
		}
		return checkProperties(keys, value)
	}
	if validate, found := validators[name]; found {
		return validate(value)
	}
	return ""
}

func newPatternValidator(pattern, message string) validator {
	re := regexp.MustCompile("^(?:" + pattern + ")$")
	return func(value string) string {
		if re.MatchString(value) {
			return ""
		}
		return strings.ReplaceAll(message, "VALUE", value)
	}
}

func newAddressValidator(inFamily func(netip.Addr) bool) validator {
	return func(value string) string {
		if addr, err := netip.ParseAddr(value); err == nil && inFamily(addr) {
			return ""
		}
		return "value does not look like a valid IP address"
	}
}

func newNetworkValidator(inFamily func(netip.Addr) bool, keywords ...string) validator {
	return func(value string) string {
		prefix, err := netip.ParsePrefix(value)
		if err == nil && inFamily(prefix.Addr()) && prefix.Bits() >= minPrefixLength || slices.Contains(keywords, value) {
			return ""
		}
		return "value does not look like a valid network configuration"
	}
}
