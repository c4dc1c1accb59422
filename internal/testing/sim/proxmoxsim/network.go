package proxmoxsim

import (
	"fmt"
	"slices"
	"strings"
)

// UnlistedBridge exists on every node but is never listed, like a bridge that is defined in interfaces.d.
const UnlistedBridge = "vmbr7"

// bridges are on every node.
var bridges = []string{Bridge, SecondBridge}

// listNetworks omits a bridge on which, and on whose VLANs, the caller has no privilege.
func (s *Server) listNetworks(c *call) (any, error) {
	rows, filter := []object{}, c.params["type"]
	if filter == "" || filter == "eth" {
		rows = append(rows, object{"iface": "eno1", "type": "eth", "active": 1})
	}
	for _, bridge := range bridges {
		allowed := s.hasPrivilege(c, formatBridgePath(bridge), "SDN.Audit", "SDN.Use")
		for aclPath := range s.acls {
			allowed = allowed || strings.HasPrefix(aclPath, formatBridgePath(bridge)+"/") && s.hasPrivilege(c, aclPath, "SDN.Audit", "SDN.Use")
		}
		if allowed && slices.Contains([]string{"", "bridge", "any_bridge", "any_local_bridge"}, filter) {
			rows = append(rows, object{"iface": bridge, "type": "bridge", "active": 1})
		}
	}
	return rows, nil
}

// checkBridges runs when a guest starts, because a config update accepts any bridge name.
func (c Config) checkBridges() error {
	for key, value := range c {
		bridge := parseProperties(value)["bridge"]
		exists := bridge == UnlistedBridge || slices.Contains(bridges, bridge)
		if nicKey.MatchString(key) && bridge != "" && !exists {
			return fmt.Errorf("bridge '%s' does not exist", bridge)
		}
	}
	return nil
}
