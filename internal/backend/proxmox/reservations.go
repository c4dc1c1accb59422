package proxmox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// ListReservations implements [engine.Backend]. A guest reserves its static addresses and its MAC address on its bridge and VLAN.
// A template's NIC cannot be read here, so an unset bridge is treated as defaultBridge.
func (c *cluster) ListReservations(intent lease.Fields) (reservations []lease.Reservation) {
	for _, k := range kindsByPath {
		var s vmSpec // a container has a subset of these attributes
		object, _ := json.Marshal(intent.ExtractNested(k.lease))
		_ = json.Unmarshal(object, &s) // an intent of another kind has no reservations
		network := cmp.Or(s.Bridge, defaultBridge)
		if s.VLAN != nil {
			network += ", VLAN " + s.VLAN.String()
		}
		for _, address := range []string{s.IPAddress, cmp.Or(s.IPv6Address, s.NetworkOptions["ip6"])} {
			if prefix, err := netip.ParsePrefix(address); err == nil {
				reservations = append(reservations, lease.Reservation(fmt.Sprintf("IP address %s on %s", prefix.Addr(), network)))
			}
		}
		if s.MACAddress != "" {
			reservations = append(reservations, lease.Reservation(fmt.Sprintf("MAC address %s on %s", s.MACAddress, network)))
		}
	}
	return reservations
}
