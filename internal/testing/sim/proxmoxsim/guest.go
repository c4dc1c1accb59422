package proxmoxsim

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/schema"
)

// A Kind is a type of guest, named as in the API's paths.
type Kind string

// The two kinds of guest.
const (
	QEMU Kind = "qemu"
	LXC  Kind = "lxc"
)

// selectValue returns the argument that corresponds to the kind.
func (k Kind) selectValue(qemu, lxc string) string {
	if k == LXC {
		return lxc
	}
	return qemu
}

func (k Kind) label() string   { return k.selectValue("VM", "CT") }
func (k Kind) nameKey() string { return k.selectValue("name", "hostname") }

func (k Kind) configPath(node string, vmid int) string {
	return fmt.Sprintf("nodes/%s/%s/%d.conf", node, k.selectValue("qemu-server", "lxc"), vmid)
}

func formatDefaultName(kind Kind, vmid int) string {
	return kind.selectValue("VM ", "CT") + strconv.Itoa(vmid)
}

// A Config is a guest's options, as the API returns them.
type Config map[string]string

// A Guest is a copy of a VM, container or template.
type Guest struct {
	VMID    int    `json:"vmid"`
	Kind    Kind   `json:"kind"`
	Node    string `json:"node"`
	Pool    string `json:"pool,omitempty"`
	Running bool   `json:"running"`
	// QMPStatus, if set, is the state of a running VM that does not execute, such as "paused".
	QMPStatus string `json:"qmp_status,omitempty"`
	HA        bool   `json:"ha,omitempty"` // managed by the HA stack
	Config    Config `json:"config"`

	// Incarnation distinguishes the guests that successively occupy one VMID.
	Incarnation int `json:"incarnation"`
	// Foreign is set on a guest that an operator created, templates included.
	Foreign bool `json:"foreign"`
	// SSHKeys are the keys installed in a container, which the API never returns.
	SSHKeys string `json:"-"`
}

type guest struct {
	Guest
	booted   time.Time
	live     Config // the values in effect while a change waits for a restart
	snapshot Config
	agent    *Agent
	nics     []Interface
	// importedUploads contains the content of each disk that was imported from an upload.
	importedUploads [][]byte

	ignoresShutdown bool
}

func (g *guest) copy() Guest {
	clone := g.Guest
	clone.Config = maps.Clone(g.Config)
	return clone
}

// setOption stores one option in Proxmox's normal form. An empty value removes it.
func (g *guest) setOption(key, value string) {
	switch {
	case key == "description" && g.Kind == QEMU:
		value = strings.TrimRightFunc(value, unicode.IsSpace)
	case key == "description" && value != "":
		value = strings.TrimRight(value, "\n") + "\n"
	case key == "tags":
		tags := schema.SplitList(strings.ToLower(value))
		slices.Sort(tags)
		value = strings.Join(slices.Compact(tags), ";")
	case nicKey.MatchString(key) && value != "":
		value = parseNIC(g.Kind, value).String()
	}
	if g.Config[key] = value; value == "" {
		delete(g.Config, key)
	}
}

func (g *guest) setOptions(config Config) {
	for key, value := range config {
		g.setOption(key, value)
	}
}

// digest has the length of the SHA-1 that Proxmox uses, and changes with every edit.
func (g *guest) digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", map[string]string(g.Config)))
	return fmt.Sprintf("%x", sum[:20])
}

func (g *guest) isTemplate() bool { return g.Config["template"] == "1" }

func (g *guest) checkLock() error {
	if lock := g.Config["lock"]; lock != "" {
		return newServerError("%s is locked (%s)", g.Kind.label(), lock)
	}
	return nil
}

func (g *guest) checkLockUnlessSkipped(c *call) error {
	if c.isFlagSet("skiplock") {
		return nil
	}
	return g.checkLock()
}

func (g *guest) checkDigest(digest string) error {
	if digest == "" || digest == g.digest() {
		return nil
	}
	return newServerError("%s", g.Kind.selectValue("checksum mismatch (file change by other user?)",
		"detected modified configuration - file changed by other user? Try again."))
}

func (g *guest) setRunning(running bool) {
	g.Running, g.QMPStatus, g.booted, g.live = running, "", time.Now(), Config{}
}

// renewGeneration changes vmgenid, unless the config has none.
func (c Config) renewGeneration() {
	if id := c["vmgenid"]; id != "" && id != "0" {
		c["vmgenid"] = newUUID()
	}
}

// renewHardware assigns the config new SMBIOS UUID and MAC addresses.
func (c Config) renewHardware(kind Kind) {
	if kind == QEMU {
		smbios := parseProperties(c["smbios1"])
		smbios["uuid"] = newUUID()
		c["smbios1"] = smbios.format()
	}
	for key, value := range c {
		if nicKey.MatchString(key) {
			device := parseNIC(kind, value)
			device.mac = newMAC()
			c[key] = device.String()
		}
	}
}

// addGuest allocates a free VMID to a new guest.
func (s *Server) addGuest(g Guest) *guest {
	s.incarnationCount++
	g.Incarnation = s.incarnationCount
	config := g.Config
	g.Config = Config{}
	added := &guest{Guest: g}
	added.setOptions(config)
	added.setRunning(g.Running)
	s.guests[g.VMID], s.usedVMIDs[g.VMID] = added, true
	return added
}

// createGuest adds the guest that a request specifies.
func (s *Server) createGuest(c *call, vmid int, config Config) *guest {
	g := s.addGuest(Guest{VMID: vmid, Kind: c.kind, Node: c.node, Config: config})
	if s.opts.Dialect == PVE93 {
		g.setOption("meta", fmt.Sprintf("rtime=%d,uid=%x", time.Now().UnixMilli(), newRandomBytes(10)))
	}
	s.counts.GuestsCreated++
	c.recordTarget(g)
	return g
}

// removeGuest deletes g with its ACLs, unless another guest has since reused its VMID.
func (s *Server) removeGuest(g *guest) {
	if s.guests[g.VMID] == g {
		delete(s.guests, g.VMID)
		delete(s.acls, formatVMPath(g.VMID))
	}
}

// findGuest returns the guest that a request addresses: on that node, of that kind.
func (s *Server) findGuest(c *call) (*guest, error) {
	g := s.replica()[c.vmid]
	if g == nil || g.Node != c.node || g.Kind != c.kind {
		return nil, newServerError("Configuration file '%s' does not exist", c.kind.configPath(c.node, c.vmid))
	}
	return g, nil
}

// findGuestForWrite is findGuest for a request that changes the guest.
func (s *Server) findGuestForWrite(c *call) (*guest, error) {
	g, err := s.findGuest(c)
	if err != nil {
		return nil, err
	}
	c.recordTarget(g)
	if s.stale != nil {
		return nil, newServerError("unable to open file '/etc/pve/%s.tmp' - Permission denied", c.kind.configPath(c.node, c.vmid))
	}
	return g, nil
}

func newNoConfigFileError(c *call) error {
	return newServerError("unable to find configuration file for VM %d on node '%s'", c.vmid, c.node)
}
