package proxmoxsim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	nicKey   = regexp.MustCompile(`^net\d+$`)
	diskKey  = regexp.MustCompile(`^((efidisk|ide|mp|sata|scsi|tpmstate|virtio)\d+|rootfs)$`)
	nicModel = regexp.MustCompile(`^(virtio|vmxnet3|rtl8139|pcnet|e1000.*|i8255.*|ne2k_.*)$`)
)

// properties are a parsed "key=value,..." string. A value without a key is under "".
type properties map[string]string

func parseProperties(text string) properties {
	p := properties{}
	for part := range strings.SplitSeq(text, ",") {
		if key, value, keyed := strings.Cut(part, "="); keyed {
			p[key] = value
		} else if part != "" {
			p[""] = part
		}
	}
	return p
}

// format serializes the properties in key order, starting with leadingKeys.
func (p properties) format(leadingKeys ...string) string {
	keys := slices.Sorted(maps.Keys(p))
	slices.SortStableFunc(keys, func(a, b string) int { return slices.Index(leadingKeys, b) - slices.Index(leadingKeys, a) })
	for i, key := range keys {
		keys[i] = strings.TrimPrefix(key+"="+p[key], "=")
	}
	return strings.Join(keys, ",")
}

// A nic is a netN option. Only a VM's NIC has a model.
type nic struct {
	model, mac string
	options    properties
}

// parseNIC generates a MAC address if text has none.
func parseNIC(kind Kind, text string) nic {
	n := nic{options: parseProperties(text)}
	for key, value := range n.options {
		switch {
		case key == "hwaddr" || key == "macaddr":
			n.mac = value
		case key == "" || key == "model":
			n.model = value
		case kind == QEMU && nicModel.MatchString(key):
			n.model, n.mac = key, value
		default:
			continue
		}
		delete(n.options, key)
	}
	n.mac = cmp.Or(n.mac, newMAC())
	return n
}

func (n nic) String() string {
	p := maps.Clone(n.options)
	if n.model != "" {
		p[n.model] = n.mac
		return p.format(n.model)
	}
	p["hwaddr"], p["type"] = n.mac, "veth"
	return p.format("name")
}

// A disk is an option that names a volume.
type disk struct {
	key, storage, volume string
	options              properties
}

func parseDisk(key, text string) disk {
	d := disk{key: key, options: parseProperties(text)}
	d.storage, d.volume, _ = strings.Cut(cmp.Or(d.options[""], d.options["volume"], d.options["file"]), ":")
	delete(d.options, "volume")
	delete(d.options, "file")
	return d
}

func (d disk) String() string {
	p := maps.Clone(d.options)
	p[""] = d.storage + ":" + d.volume
	return p.format()
}

func (d disk) isCloudInit() bool { return strings.HasSuffix(d.volume, "cloudinit") }

// listDisks returns the volumes that a guest owns, in key order.
func (c Config) listDisks() []disk {
	var disks []disk
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if !diskKey.MatchString(key) || c.isBindMount(key) {
			continue
		}
		if d := parseDisk(key, c[key]); d.options["media"] != "cdrom" || d.isCloudInit() {
			disks = append(disks, d)
		}
	}
	return disks
}

func (c Config) isBindMount(key string) bool {
	return strings.HasPrefix(key, "mp") && strings.HasPrefix(parseDisk(key, c[key]).storage, "/")
}

// listBindMounts returns the keys of the mount points that name a directory on the host, in order.
func (c Config) listBindMounts() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(key string) bool { return !c.isBindMount(key) })
}

func formatVolumeName(prefix string, vmid, index int) string {
	return fmt.Sprintf("%s-%d-disk-%d", prefix, vmid, index)
}

func formatCloudInitName(vmid int) string { return fmt.Sprintf("vm-%d-cloudinit", vmid) }

const sizeUnits = "KMGT"

// parseSize reads a size such as 8G as bytes.
func parseSize(text string) (int64, bool) {
	shift := 0
	if i := strings.IndexAny(text, sizeUnits); i >= 0 && i == len(text)-1 {
		text, shift = text[:i], 10*(strings.IndexByte(sizeUnits, text[i])+1)
	}
	number, err := strconv.ParseFloat(text, 64)
	return int64(number * float64(int64(1)<<shift)), err == nil
}

func formatSize(bytes int64) string {
	unit := ""
	for i := 0; i < len(sizeUnits) && bytes > 0 && bytes%1024 == 0; i++ {
		bytes, unit = bytes/1024, sizeUnits[i:i+1]
	}
	return strconv.FormatInt(bytes, 10) + unit
}

func newRandomBytes(byteCount int) []byte {
	b := make([]byte, byteCount)
	rand.Read(b)
	return b
}

func newMAC() string { return "BC:24:11:" + formatColonHex(newRandomBytes(3)) }

func newUUID() string {
	b := newRandomBytes(16)
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
