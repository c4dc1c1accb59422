package docker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The codes of a [lease.Machine] Fault.
const (
	codeNetworkMissing lease.WarningCode = "container_network_missing"
	codePortsMissing   lease.WarningCode = "container_ports_missing"
)

// findFault detects a running container that lacks its network or a published port. Docker 29 starts
// one in that state after a failed start.
func findFault(inspected container.InspectResponse) *lease.Warning {
	mode, settings := inspected.HostConfig.NetworkMode, inspected.NetworkSettings
	if inspected.State.Status != container.StateRunning || settings == nil || mode.IsHost() || mode.IsNone() || mode.IsContainer() {
		return nil
	}
	const alternative = "or apply with -replace=ADDRESS, which deletes the container."
	if len(settings.Networks) == 0 {
		return &lease.Warning{Code: codeNetworkMissing, Message: fmt.Sprintf(
			"The container is running, but is connected to no network. Run `%s`, adding --alias for each of network_aliases, %s",
			formatConnectCommand(inspected, getPrimaryNetwork(mode), nil), alternative)}
	}
	var missing []string
	for port := range inspected.HostConfig.PortBindings {
		if len(settings.Ports[port]) == 0 {
			missing = append(missing, port.String())
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return &lease.Warning{Code: codePortsMissing, Message: fmt.Sprintf(
		"The container is running, but does not publish %s. Check that its network can publish ports, and run `docker restart %s`, %s",
		strings.Join(missing, ", "), formatNameArgument(inspected), alternative)}
}

// diagnoseStart returns the cause of a failed start, or "" if it finds none. The engine's own message
// names a network only by its old ID, and never the container that binds a port.
func (h handle) diagnoseStart(ctx context.Context) string {
	var ports []Port
	for port, bindings := range h.inspected.HostConfig.PortBindings {
		for _, binding := range bindings {
			host, _ := strconv.Atoi(binding.HostPort) // empty for a dynamic port
			ports = append(ports, Port{Host: host, HostIP: cmp.Or(binding.HostIP, netip.IPv4Unspecified()).String(), Protocol: port.Proto()})
		}
	}
	if conflict, _ := h.findPortConflict(ctx, ports, ""); conflict != "" {
		return conflict
	}
	if h.inspected.NetworkSettings == nil {
		return ""
	}
	networks := h.inspected.NetworkSettings.Networks
	for _, name := range slices.Sorted(maps.Keys(networks)) {
		// The engine itself tracks the default bridge, whose ID changes with each of its restarts.
		if endpoint := networks[name]; endpoint != nil && endpoint.NetworkID != "" && name != network.NetworkBridge {
			if _, err := h.inspectNetwork(ctx, endpoint.NetworkID); hasStatus(err, http.StatusNotFound) {
				return fmt.Sprintf("network %.255q was deleted after the container joined it; once it exists again, run `%s`",
					name, formatConnectCommand(h.inspected, name, endpoint.Aliases))
			}
		}
	}
	return ""
}

func (c *connection) inspectNetwork(ctx context.Context, ref string) (response client.NetworkInspectResult, _ error) {
	err := c.call(ctx, request{operation: "inspecting network " + ref}, func(ctx context.Context) (err error) {
		response, err = c.api.NetworkInspect(ctx, ref, client.NetworkInspectOptions{})
		return err
	})
	return response, err
}

func formatConnectCommand(inspected container.InspectResponse, networkName string, aliases []string) string {
	arguments := []string{"docker network connect"}
	for _, alias := range aliases {
		if !strings.HasPrefix(inspected.ID, alias) { // the engine adds the short ID itself
			arguments = append(arguments, "--alias", sanitizeArgument(alias))
		}
	}
	return strings.Join(append(arguments, sanitizeArgument(networkName), formatNameArgument(inspected)), " ")
}

// formatNameArgument returns the container's name as a command's argument.
func formatNameArgument(inspected container.InspectResponse) string {
	return sanitizeArgument(strings.TrimPrefix(inspected.Name, "/"))
}

// sanitizeArgument replaces a name that a shell would interpret with a placeholder.
func sanitizeArgument(name string) string {
	if objectNamePattern.MatchString(name) {
		return name
	}
	return "NAME"
}
