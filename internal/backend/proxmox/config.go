package proxmox

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A config maps a guest's option names to their string values.
type config map[string]string

// UnmarshalJSON retains strings and numbers, so that no unexpected option type can fail the decoding of a guest.
func (c *config) UnmarshalJSON(data []byte) error {
	var options map[string]json.RawMessage
	err := json.Unmarshal(data, &options)
	*c = make(config, len(options))
	for name, raw := range options {
		text := string(raw)
		_ = json.Unmarshal(raw, &text) // a non-string value retains its JSON encoding
		(*c)[name] = text
	}
	return err
}

func (c config) isEnabled(option string) bool        { return c[option] == "1" }
func (c config) properties(option string) properties { return properties(c[option]) }

// generation is the vmgenid. Proxmox writes 0 if it is disabled.
func (c config) generation() string {
	if c["vmgenid"] == "0" {
		return ""
	}
	return strings.ToLower(c["vmgenid"])
}

var macProperty = regexp.MustCompile(`=((?:[[:xdigit:]]{2}:){5}[[:xdigit:]]{2})(?:,|$)`)

// mac is the MAC address of net0.
func (c config) mac() string { return c.findMACAddress("net0") }

// listMACAddresses returns the addresses of every NIC.
func (c config) listMACAddresses() (addresses []string) {
	for option := range c {
		if strings.HasPrefix(option, "net") {
			addresses = append(addresses, c.findMACAddress(option))
		}
	}
	return addresses
}

// findMACAddress matches the value's format: its key is "hwaddr" in a container, and the NIC's model in a VM.
func (c config) findMACAddress(option string) string {
	if match := macProperty.FindStringSubmatch(c[option]); match != nil {
		return strings.ToLower(match[1])
	}
	return ""
}

func (c config) tags() []string { return splitList(c["tags"]) }

var (
	driveOption  = regexp.MustCompile(`^(scsi|virtio|sata|ide)\d+$`)
	diskSizeText = regexp.MustCompile(`^(\d+(?:\.\d+)?)([KMGT]?)$`)
)

func (c config) hasCloudInit() bool {
	for option := range c {
		if driveOption.MatchString(option) && strings.Contains(c.properties(option).getPrimaryValue("file"), "cloudinit") {
			return true
		}
	}
	return false
}

// hasNetworkSnippet reports whether cloud-init reads a file instead of ipconfig0 and the DNS options.
func (c config) hasNetworkSnippet() bool { return c.properties("cicustom").getValue("network") != "" }

// findRootDisk returns the option name of the guest's boot disk, or "".
func (c config) findRootDisk() string {
	if c["rootfs"] != "" {
		return "rootfs"
	}
	order := append(strings.Split(c.properties("boot").getValue("order"), ";"), c["bootdisk"], "scsi0", "virtio0", "sata0", "ide0")
	for _, option := range slices.AppendSeq(order, slices.Values(slices.Sorted(maps.Keys(c)))) {
		isDisk := driveOption.MatchString(option) && c[option] != "" && c.properties(option).getValue("media") != "cdrom"
		if isDisk && !c.isExtraDisk(option) && option != c.findSeedDisk() {
			return option
		}
	}
	return ""
}

var volumeOption = regexp.MustCompile(`^((scsi|virtio|sata|ide|efidisk|tpmstate|mp)\d+|rootfs)$`)

// listDiskStorages returns the storages of the volumes that a clone copies.
func (c config) listDiskStorages() (storages []string) {
	for option := range c {
		volume := cmp.Or(c.properties(option).getPrimaryValue("file"), c.properties(option).getValue("volume"))
		isCopied := c.properties(option).getValue("media") != "cdrom" || strings.Contains(volume, "cloudinit")
		if storage, _, found := strings.Cut(volume, ":"); found && isCopied && volumeOption.MatchString(option) {
			storages = append(storages, storage)
		}
	}
	slices.Sort(storages)
	return slices.Compact(storages)
}

func (c config) rootStorage() string {
	storage, _, _ := strings.Cut(c.properties(c.findRootDisk()).getPrimaryValue("file"), ":")
	return storage
}

// rootDiskGiB is 0 if the size is unknown.
func (c config) rootDiskGiB() float64 {
	match := diskSizeText.FindStringSubmatch(c.properties(c.findRootDisk()).getValue("size"))
	if match == nil {
		return 0
	}
	size, _ := strconv.ParseFloat(match[1], 64) // the pattern matches only numbers
	return size * map[string]float64{"": 1.0 / (1 << 30), "K": 1.0 / (1 << 20), "M": 1.0 / (1 << 10), "G": 1, "T": 1 << 10}[match[2]]
}

// properties is an option of the form "value,key=value,...". The value that has no key is read with the key "".
type properties string

func splitProperty(part string) (key, value string) {
	if key, value, keyed := strings.Cut(part, "="); keyed {
		return key, value
	}
	return "", part
}

func (p properties) getValue(key string) string {
	for part := range strings.SplitSeq(string(p), ",") {
		if k, value := splitProperty(part); k == key {
			return value
		}
	}
	return ""
}

// getPrimaryValue reads the one property that may be written with or without its key.
func (p properties) getPrimaryValue(key string) string {
	return cmp.Or(p.getValue(""), p.getValue(key))
}

// withValue sets a property, or removes it if value is empty. If key already has value, p is returned unchanged.
func (p properties) withValue(key, value string) properties {
	if p.getValue(key) == value {
		return p
	}
	parts := slices.DeleteFunc(strings.Split(string(p), ","), func(part string) bool {
		k, _ := splitProperty(part)
		return k == key || part == ""
	})
	switch {
	case value == "":
	case key == "":
		parts = slices.Insert(parts, 0, value)
	default:
		parts = append(parts, key+"="+value)
	}
	return properties(strings.Join(parts, ","))
}
