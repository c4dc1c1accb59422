package docker

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// crashLoopRestartCount is the restart count from which a restarting container is terminal. The engine's
// delay doubles from 100 ms, so a command that exits immediately has had over six seconds to recover.
const crashLoopRestartCount = 7

// outputs are the resource's computed attributes that this backend populates.
type outputs struct {
	Ports map[string]int `json:"ports"`
	// ExitCode is nil unless the container has exited.
	ExitCode *int `json:"exit_code,omitempty"`
}

// newMachine sets the fields that a listing and an inspection both report.
func newMachine(id, name string, labels lease.Labels) lease.Machine {
	name = strings.TrimPrefix(name, "/")
	return lease.Machine{
		Kind: kind, Address: lease.Address(name), Renamable: true, Labels: withClaimLabels(labels, name),
		Identity: lease.Identity{identityKey: id}, NativeID: id, Name: name,
	}
}

func (c *connection) buildObservation(inspected container.InspectResponse) engine.Observation {
	m := newMachine(inspected.ID, inspected.Name, inspected.Config.Labels)
	m.Started = hasRun(inspected.State)
	m.NotReadyReason, m.Terminal = getNotReadyReason(inspected)
	if m.Fault = findFault(inspected); m.Fault != nil {
		m.NotReadyReason, m.Terminal = m.Fault.Message, true
	}
	m.Ready = m.NotReadyReason == ""
	m.Stopped = inspected.State.Status == container.StateExited || inspected.State.Status == container.StatePaused
	var ports network.PortMap
	if settings := inspected.NetworkSettings; settings != nil {
		ports, m.IPAddress = settings.Ports, getIPAddress(settings.Networks, inspected.HostConfig.NetworkMode)
	}
	warnings, _ := c.warnings.Load(inspected.ID)
	m.Warnings, _ = warnings.([]lease.Warning)

	h, computed := handle{connection: c, id: inspected.ID, inspected: inspected}, outputs{Ports: getPublishedPorts(ports)}
	observed := engine.NewObservation(m, h)
	if inspected.State.Status == container.StateExited {
		computed.ExitCode = &inspected.State.ExitCode
	}
	if inspected.State.Status == container.StateExited || isCrashLooping(inspected) {
		observed.ExitLog = h.readLogTail
	}
	observed.Machine.Outputs = lease.EncodeFields(computed)
	return observed
}

// hasRun is false after a start that failed, which may therefore be retried.
func hasRun(state *container.State) bool {
	started, _ := time.Parse(time.RFC3339Nano, state.StartedAt)
	return state.Status != container.StateCreated || !started.IsZero()
}

func isCrashLooping(inspected container.InspectResponse) bool {
	return inspected.State.Status == container.StateRestarting && inspected.RestartCount >= crashLoopRestartCount
}

// getNotReadyReason returns the reason that a container is not ready, or "". It omits the output of a
// health check, which may contain the environment.
func getNotReadyReason(inspected container.InspectResponse) (reason string, terminal bool) {
	switch state := inspected.State; {
	case isCrashLooping(inspected):
		return fmt.Sprintf("the container has restarted %d times, and last exited with code %d", inspected.RestartCount, state.ExitCode), true
	case state.Status == container.StateExited && state.OOMKilled:
		return fmt.Sprintf("the container ran out of memory and exited with code %d", state.ExitCode), true
	case state.Status == container.StateExited:
		return fmt.Sprintf("the container exited with code %d", state.ExitCode), true
	case state.Status == container.StateRestarting:
		return fmt.Sprintf("the container is restarting after it exited with code %d; see `docker logs`", state.ExitCode), false
	case state.Status != container.StateRunning:
		return "the container's state is " + backend.Quote(string(state.Status)),
			state.Status == container.StateDead || state.Status == container.StateRemoving
	case state.Health != nil && state.Health.Status != container.Healthy && state.Health.Status != container.NoHealthcheck:
		// An unhealthy container becomes healthy after one passing check.
		return "the container's health status is " + backend.Quote(string(state.Health.Status)), false
	}
	return "", false
}

// getPrimaryNetwork returns the network that the container was created in.
func getPrimaryNetwork(mode container.NetworkMode) string {
	if mode.IsDefault() {
		return network.NetworkBridge
	}
	return string(mode)
}

// getIPAddress prefers the network that the container was created in to any that it has joined since.
func getIPAddress(networks map[string]*network.EndpointSettings, mode container.NetworkMode) string {
	for _, name := range append([]string{getPrimaryNetwork(mode)}, slices.Sorted(maps.Keys(networks))...) {
		if attachment := networks[name]; attachment != nil {
			for _, ip := range []netip.Addr{attachment.IPAddress, attachment.GlobalIPv6Address} {
				if ip.IsValid() {
					return ip.String()
				}
			}
		}
	}
	return ""
}
