package proxmoxsim

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// An Agent is the behaviour of a VM's guest agent.
type Agent int

// The guest agent's behaviours.
const (
	AgentResponds Agent = iota
	AgentNotRunning
	AgentTimesOut
)

// AllGuests selects, in SetAgent, every guest without a setting of its own, future ones included.
const AllGuests = 0

// An Interface is a network interface inside a guest.
type Interface struct {
	Name      string
	MAC       string // default: that of net0
	Addresses []netip.Prefix
}

// SetAgent sets how the agent of a VM, or of AllGuests, behaves.
func (s *Server) SetAgent(vmid int, agent Agent) {
	s.withLock(func() {
		if vmid == AllGuests {
			s.agent = agent
		} else {
			s.mustFindGuest(vmid).agent = &agent
		}
	})
}

// SetUptime sets a guest's uptime.
func (s *Server) SetUptime(vmid int, uptime time.Duration) {
	s.modifyGuest(vmid, func(g *guest) { g.booted = time.Now().Add(-uptime) })
}

// SetDHCP enables or disables the network's DHCP server.
func (s *Server) SetDHCP(enabled bool) { s.withLock(func() { s.noDHCP = !enabled }) }

// SetInterfaces replaces the interfaces that a guest reports in addition to lo. By default that is
// eth0, with a link-local address and its static address or one in 10.0.0.0/8.
func (s *Server) SetInterfaces(vmid int, interfaces ...Interface) {
	s.withLock(func() { s.mustFindGuest(vmid).nics = append([]Interface{}, interfaces...) })
}

func (g *guest) hasAgent() bool {
	agent := parseProperties(g.Config["agent"])
	return cmp.Or(agent[""], agent["enabled"]) == "1"
}

func (s *Server) isBooting(g *guest) bool { return time.Since(g.booted) < s.opts.BootTime }

func (s *Server) listInterfaces(g *guest) []Interface {
	nics := g.nics
	if nics == nil && g.Config["net0"] != "" {
		eth0 := Interface{Name: cmp.Or(parseProperties(g.Config["net0"])["name"], "eth0")}
		ip := parseProperties(g.Config[g.Kind.selectValue("ipconfig0", "net0")])["ip"]
		// A cloud image requests a DHCP lease when nothing is configured. A container does not.
		if cmp.Or(ip, g.Kind.selectValue("dhcp", "manual")) == "dhcp" && !s.noDHCP && !s.isBooting(g) {
			ip = fmt.Sprintf("10.0.%d.%d/8", g.Incarnation/250%256, g.Incarnation%250+2)
		}
		if address, err := netip.ParsePrefix(ip); err == nil {
			eth0.Addresses = append(eth0.Addresses, address)
		}
		eth0.Addresses = append(eth0.Addresses, netip.MustParsePrefix(fmt.Sprintf("fe80::be24:11ff:fe00:%x/64", g.Incarnation%65536)))
		nics = []Interface{eth0}
	}
	interfaces := []Interface{{
		Name: "lo", MAC: "00:00:00:00:00:00",
		Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128")},
	}}
	for _, iface := range nics {
		iface.MAC = strings.ToLower(cmp.Or(iface.MAC, parseNIC(g.Kind, g.Config["net0"]).mac))
		interfaces = append(interfaces, iface)
	}
	return interfaces
}

func formatFamily(kind Kind, address netip.Prefix) string {
	if address.Addr().Is4() {
		return kind.selectValue("ipv4", "inet")
	}
	return kind.selectValue("ipv6", "inet6")
}

func (i Interface) toRow(kind Kind) object {
	addresses := []object{}
	for _, prefix := range i.Addresses {
		address := object{"ip-address": prefix.Addr(), "prefix": prefix.Bits(), "ip-address-type": formatFamily(kind, prefix)}
		if kind == LXC {
			address["prefix"] = strconv.Itoa(prefix.Bits())
		}
		addresses = append(addresses, address)
	}
	return object{"name": i.Name, "hardware-address": i.MAC, "ip-addresses": addresses}
}

func (s *Server) listAgentInterfaces(c *call) (any, error) {
	g, err := s.findGuest(c)
	if err != nil {
		return nil, err
	}
	switch agent := *cmp.Or(g.agent, &s.agent); {
	case !g.hasAgent():
		return nil, newServerError("No QEMU guest agent configured")
	case !g.Running:
		return nil, newServerError("VM %d is not running", g.VMID)
	case agent == AgentNotRunning || s.isBooting(g):
		return nil, newServerError("QEMU guest agent is not running")
	case agent == AgentTimesOut:
		return nil, newServerError("VM %d qmp command 'guest-network-get-interfaces' failed - got timeout", g.VMID)
	}
	var rows []object
	for _, iface := range s.listInterfaces(g) {
		rows = append(rows, iface.toRow(QEMU))
	}
	return object{"result": rows}, nil
}

// listContainerInterfaces returns null for a container that is stopped or missing.
func (s *Server) listContainerInterfaces(c *call) (any, error) {
	var rows []object
	if g, err := s.findGuest(c); err == nil && g.Running {
		for _, iface := range s.listInterfaces(g) {
			row := object{"name": iface.Name}
			if s.opts.Dialect != PVE8 {
				row = iface.toRow(LXC)
			}
			row["hwaddr"] = iface.MAC
			for _, prefix := range iface.Addresses {
				row[formatFamily(LXC, prefix)] = prefix
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}
