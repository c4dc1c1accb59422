package docker

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/network"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const maxPorts = 256

// A Port is published from the container on the engine's host.
type Port struct {
	Container int `json:"container"`
	// Host is 0 for a port that the engine assigns.
	Host int `json:"host,omitempty"`
	// HostIP is empty for the default. It remains distinct from an explicit 127.0.0.1, because stored
	// fingerprints use both forms.
	HostIP string `json:"host_ip,omitempty"`
	// Protocol is empty for TCP.
	Protocol network.IPProtocol `json:"protocol,omitempty"`
}

func (s *Spec) normalizePorts() error {
	if len(s.Ports) > maxPorts {
		return lease.NewAttributeError("ports", "has %d entries; the limit is %d", len(s.Ports), maxPorts)
	}
	for i := range s.Ports {
		if err := s.Ports[i].normalize(); err != nil {
			return err
		}
	}
	slices.SortFunc(s.Ports, func(a, b Port) int {
		return cmp.Or(cmp.Compare(a.Container, b.Container), cmp.Compare(a.Protocol, b.Protocol),
			cmp.Compare(a.Host, b.Host), cmp.Compare(a.HostIP, b.HostIP))
	})
	s.Ports = slices.Compact(s.Ports)

	used := map[Port]bool{}
	for _, p := range s.Ports {
		p.Container = 0
		if p.Host != 0 && used[p] {
			return lease.NewAttributeError("ports", "uses the host port %d twice", p.Host)
		}
		used[p] = true
	}
	return nil
}

func (p *Port) normalize() error {
	p.Protocol, p.HostIP = normalizeKeyword(p.Protocol, network.TCP), strings.TrimSpace(p.HostIP)
	switch {
	case p.Container < 1 || p.Container > math.MaxUint16:
		return lease.NewAttributeError("ports", "has the container port %d: use 1 to 65535", p.Container)
	case p.Host < 0 || p.Host > math.MaxUint16:
		return lease.NewAttributeError("ports", "has the host port %d: use 1 to 65535, or omit it", p.Host)
	case p.Protocol != "" && p.Protocol != network.UDP && p.Protocol != network.SCTP:
		return lease.NewAttributeError("ports", "has the protocol %.20q: use tcp, udp or sctp", p.Protocol)
	case p.HostIP == "":
		return nil
	}
	ip, ok := parseIP(p.HostIP)
	if !ok {
		return lease.NewAttributeError("ports", "has the host_ip %.60q, which is not an IP address", p.HostIP)
	}
	p.HostIP = ip.String()
	return nil
}

// getHostIP returns the address that a new container binds. The default is loopback, because a published
// port bypasses the host's firewall.
func (p Port) getHostIP() netip.Addr {
	ip, _ := netip.ParseAddr(cmp.Or(p.HostIP, "127.0.0.1")) // validated by normalize
	return ip
}

// buildPortBindings returns the ports in the format of a create request.
func (s Spec) buildPortBindings() (network.PortSet, network.PortMap) {
	exposed, bindings := network.PortSet{}, network.PortMap{}
	for _, p := range s.Ports {
		port, _ := network.PortFrom(uint16(p.Container), cmp.Or(p.Protocol, network.TCP))
		binding := network.PortBinding{HostIP: p.getHostIP()}
		if p.Host != 0 {
			binding.HostPort = strconv.Itoa(p.Host)
		}
		exposed[port], bindings[port] = struct{}{}, append(bindings[port], binding)
	}
	return exposed, bindings
}

// getPublishedPorts maps "80/tcp" to its host port. If there are several, it selects the lowest IPv4 port: some engines
// allocate another port for IPv6.
func getPublishedPorts(bindings network.PortMap) map[string]int {
	published := map[string]int{}
	for port, portBindings := range bindings {
		candidates := slices.DeleteFunc(slices.Clone(portBindings), func(b network.PortBinding) bool { return b.HostIP.Is6() })
		if len(candidates) == 0 {
			candidates = portBindings
		}
		for _, binding := range candidates {
			if host, err := strconv.Atoi(binding.HostPort); err == nil {
				published[port.String()] = min(host, cmp.Or(published[port.String()], host))
			}
		}
	}
	return published
}
