package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// addressReportTimeout is the uptime after which the configured address is used if the guest has reported none.
	addressReportTimeout = time.Minute
)

// A nic is an interface inside a guest, in the format of the agent or of either container dialect.
type nic struct {
	Name            string `json:"name"`
	HardwareAddress string `json:"hardware-address"`
	HWAddr          string `json:"hwaddr"`
	Inet            string `json:"inet"`
	Addresses       []struct {
		Address string `json:"ip-address"`
	} `json:"ip-addresses"`
}

// isUsableIPv4 excludes IPv6, loopback, and the link-local address of a guest whose DHCP request fails.
func isUsableIPv4(ip netip.Addr) bool { return ip.Is4() && ip.IsGlobalUnicast() }

// findAddress determines whether a running guest is ready. No failure here is an error,
// because a lease does not depend on its guest's agent.
func (g *guest) findAddress(ctx context.Context, m *lease.Machine) {
	if g.config.mac() == "" {
		m.NotReadyReason, m.Terminal = "the guest has no net0; set bridge, or wait_for_ready = false", true
		return
	}
	configured := g.configuredAddress()
	if configured != "" && g.appliesNetworkConfig() {
		m.Ready, m.IPAddress = true, configured
		return
	}
	nics, err := g.listInterfaces(ctx)
	reported := g.config.selectAddress(nics)
	cannotReport := isForbidden(err) || errors.Is(err, errAgentDisabled)
	timedOut := err != nil && !cannotReport && (!isHandlerError(err) || errorMatches(err, agentTimeout))
	switch {
	case err == nil && reported != "":
		m.Ready, m.IPAddress = true, reported
	case configured != "" && (cannotReport || g.acquired && !timedOut || !g.acquired && g.uptime > addressReportTimeout):
		m.Ready, m.IPAddress = true, configured
		if !g.acquired {
			m.Warnings = append(m.Warnings, lease.Warning{Code: "ip_address_unverified", Message: fmt.Sprintf("%s has reported no address, so its ip_address is the configured %s. "+
				"The guest sets up its own network, and may have a different address.", g.guestRef, configured)})
		}
	case isForbidden(err) && g.kind == qemu:
		m.Terminal, m.NotReadyReason = true, fmt.Sprintf("reading its address needs %s (%s on Proxmox VE 8), or else a static ip_address: %v",
			privAgent, privMonitor, err)
	case err != nil && g.kind == qemu && g.config.hasNetworkSnippet():
		m.NotReadyReason = fmt.Sprintf("%v; with a network snippet in cicustom, the address is read from qemu-guest-agent", err)
	case err != nil && g.kind == qemu:
		m.NotReadyReason = fmt.Sprintf("%v; the template needs qemu-guest-agent unless ip_address is static", err)
	case err != nil:
		m.NotReadyReason = err.Error()
	default:
		m.NotReadyReason = fmt.Sprintf("%s has no IPv4 address on net0 (%s); check DHCP on its bridge", g.guestRef, g.config.mac())
	}
	// Proxmox reports an agent whose ping times out as not running, so an agent error does not determine readiness.
	m.ReadinessUnknown = !m.Ready && err != nil && !cannotReport
}

// configuredAddress is the static address in the guest's config, or empty.
func (g *guest) configuredAddress() string {
	prefix, err := netip.ParsePrefix(g.config.properties(g.kind.ipOption).getValue("ip"))
	if err != nil || !isUsableIPv4(prefix.Addr()) {
		return ""
	}
	return prefix.Addr().String()
}

// appliesNetworkConfig reports whether Proxmox assigns the guest the address in its config.
func (g *guest) appliesNetworkConfig() bool {
	if g.kind == qemu {
		return g.config.findSeedDisk() != "" || g.config.hasCloudInit() && !g.config.hasNetworkSnippet()
	}
	return g.config["ostype"] != "unmanaged"
}

var errAgentDisabled = errors.New("the VM's agent option is off")

func (g *guest) listInterfaces(ctx context.Context) ([]nic, error) {
	if g.kind == lxc {
		ctx, cancel := context.WithTimeout(ctx, agentWaitTimeout)
		defer cancel()
		return getJSON[[]nic](ctx, g.api, "reading the interfaces of "+g.String(), g.formatPath("/interfaces"))
	}
	if !g.agentEnabled {
		return nil, errAgentDisabled
	}
	response, err := queryAgent[struct {
		Result []nic `json:"result"`
	}](ctx, g, "querying the guest agent of "+g.String(), "/agent/network-get-interfaces")
	return response.Result, err
}

func (n nic) mac() string { return strings.ToLower(cmp.Or(n.HardwareAddress, n.HWAddr)) }

// findUsableAddress returns the first usable IPv4 address, or "".
func (n nic) findUsableAddress() string {
	var candidates []string
	for _, a := range n.Addresses {
		candidates = append(candidates, a.Address)
	}
	for _, candidate := range append(candidates, n.Inet) {
		host, _, _ := strings.Cut(candidate, "/")
		if ip, err := netip.ParseAddr(host); err == nil && isUsableIPv4(ip) {
			return ip.String()
		}
	}
	return ""
}

// internalInterface matches the interface names of container engines, hypervisors and VPNs.
var internalInterface = regexp.MustCompile(`^(lo$|br-[0-9a-f]{12}$|docker|podman|nerdctl|cni|cbr|veth|vEthernet|virbr|` +
	`lx[cd]|incus|mpqemubr|vboxnet|vmnet|flannel|cali|cilium|weave|antrea|ovn|kube|nodelocal|vxlan|dummy|tun|tap|wg|zt|tailscale)`)

// selectAddress prefers the interface with net0's MAC. A bridge or a bond over that interface may have a MAC
// of its own, and is selected if it is the only candidate.
func (c config) selectAddress(nics []nic) string {
	var candidates []string
	for _, n := range nics {
		switch address := n.findUsableAddress(); {
		case address == "":
		case n.mac() == c.mac():
			return address
		case strings.Trim(n.mac(), "0:") != "" && !slices.Contains(c.listMACAddresses(), n.mac()) && !internalInterface.MatchString(n.Name):
			candidates = append(candidates, address)
		}
	}
	if len(candidates) != 1 {
		return ""
	}
	return candidates[0]
}
