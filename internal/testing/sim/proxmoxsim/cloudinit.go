package proxmoxsim

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
)

const (
	// CloudInitResult is a file that every VM has once it has booted.
	CloudInitResult = "/run/cloud-init/result.json"
	// NodeDNSServer is in every node's resolv.conf.
	NodeDNSServer = "192.0.2.53"
)

type guestFile struct {
	vmid int
	path string
}

// SetGuestFile sets a file in a VM, or in AllGuests, for the guest agent to read. Empty content removes it.
func (s *Server) SetGuestFile(vmid int, path, content string) {
	s.withLock(func() { s.guestFiles[guestFile{vmid, path}] = content })
}

func authorizeFileRead(s *Server, c *call) error {
	if s.opts.Dialect == PVE8 {
		return authorizeAgent(s, c)
	}
	return newGuestAuthorizer("VM.GuestAgent.FileRead", "VM.GuestAgent.Unrestricted")(s, c)
}

func (s *Server) readGuestFile(c *call) (any, error) {
	if _, err := s.listAgentInterfaces(c); err != nil { // the agent is in the same state for every command
		return nil, err
	}
	path := c.params["file"]
	content, found := s.guestFiles[guestFile{c.vmid, path}]
	if !found {
		content = s.guestFiles[guestFile{AllGuests, path}]
	}
	if content == "" {
		return nil, newServerError("Agent error: failed to open file '%s' (mode: 'r'): No such file or directory", path)
	}
	return object{"content": content, "bytes-read": len(content)}, nil
}

// dumpCloudInit returns the network configuration of Proxmox's own cloud-init drive, in version 1 of cloud-init's format.
func (s *Server) dumpCloudInit(c *call) (any, error) {
	g, err := s.findGuest(c)
	switch {
	case err != nil:
		return nil, err
	case c.params["type"] != "network":
		return nil, newNotImplementedError("only the network configuration is simulated")
	case cmp.Or(g.Config["citype"], "nocloud") != "nocloud":
		return "auto lo\niface lo inet loopback\n", nil
	}
	var text strings.Builder
	addLine := func(indent int, format string, args ...any) {
		fmt.Fprintf(&text, "%*s%s\n", indent, "", fmt.Sprintf(format, args...))
	}
	addLine(0, "version: 1\nconfig:")
	for _, key := range slices.Sorted(maps.Keys(g.Config)) {
		index := strings.TrimPrefix(key, "net")
		if ipconfig := g.Config["ipconfig"+index]; nicKey.MatchString(key) && ipconfig != "" {
			addLine(4, "- type: physical")
			addLine(6, "name: eth%s", index)
			addLine(6, "mac_address: '%s'", strings.ToLower(parseNIC(QEMU, g.Config[key]).mac))
			addLine(6, "subnets:")
			for _, line := range formatSubnets(parseProperties(ipconfig)) {
				addLine(6, "%s", line)
			}
		}
	}
	addLine(4, "- type: nameserver")
	for _, list := range [][2]string{{"address", cmp.Or(g.Config["nameserver"], NodeDNSServer)}, {"search", cmp.Or(g.Config["searchdomain"], "example.test")}} {
		addLine(6, "%s:", list[0])
		for entry := range strings.FieldsSeq(list[1]) {
			addLine(6, "- '%s'", entry)
		}
	}
	return text.String(), nil
}

func formatSubnets(ipconfig properties) (lines []string) {
	if address, network, err := net.ParseCIDR(ipconfig["ip"]); err == nil {
		lines = append(lines, "- type: static", fmt.Sprintf("  address: '%s'", address), fmt.Sprintf("  netmask: '%s'", net.IP(network.Mask)))
	} else if ipconfig["ip"] == "dhcp" {
		lines = append(lines, "- type: dhcp4")
	}
	if gateway := ipconfig["gw"]; gateway != "" {
		lines = append(lines, "  gateway: '"+gateway+"'")
	}
	switch address := ipconfig["ip6"]; address {
	case "":
	case "dhcp":
		lines = append(lines, "- type: dhcp6")
	case "auto":
		lines = append(lines, "- type: ipv6_slaac")
	default:
		lines = append(lines, "- type: static6", "  address: '"+address+"'")
	}
	if gateway := ipconfig["gw6"]; gateway != "" {
		lines = append(lines, "  gateway: '"+gateway+"'")
	}
	return lines
}
