package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// addressJSON contains a machine's network endpoints, equal to the resource's outputs of the same names.
type addressJSON struct {
	IPAddress *string `json:"ip_address"`
	// Ports maps a container's port, such as "80/tcp", to the host port on which it is published.
	Ports map[string]int `json:"ports"`
}

func newAddressJSON(l engine.Result) addressJSON {
	address := addressJSON{Ports: map[string]int{}}
	if l.Machine != nil {
		address.IPAddress = orNull(l.Machine.IPAddress)
		_ = json.Unmarshal(l.Machine.Outputs["ports"], &address.Ports) // only Docker publishes ports
	}
	return address
}

// formatCells returns the IP address and the ports, with no space in either.
func (a addressJSON) formatCells() (ipAddress, ports string) {
	if a.IPAddress != nil {
		ipAddress = *a.IPAddress
	}
	var mappings []string
	for _, port := range slices.Sorted(maps.Keys(a.Ports)) {
		mappings = append(mappings, fmt.Sprintf("%d->%s", a.Ports[port], port))
	}
	return ipAddress, strings.Join(mappings, ",")
}
