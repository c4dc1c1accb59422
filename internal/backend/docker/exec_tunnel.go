package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/ssh"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

var _ backend.PortChecker = (*connection)(nil)

const remoteNetworkReason = "the container's network is on another host, which only an ssh:// Docker host forwards to"

// A route is how this process reaches a container's port.
type route struct {
	// address is a host:port. With throughSSH, it is relative to the engine's host.
	address    string
	throughSSH bool
	// gateway is set if address is the container's IP address, on the network that has this gateway.
	gateway netip.Addr
}

// OpenTunnel implements [backend.TunnelOpener].
func (c *connection) OpenTunnel(ctx context.Context, login backend.Login, port uint16) (backend.Tunnel, error) {
	if login.User != "" || len(login.SSHOptions) > 0 {
		return nil, errors.New("--user and --ssh-option do not apply to a port of a Docker container")
	}
	findRoute := func(ctx context.Context) (route, error) {
		inspected, err := c.inspectForAccess(ctx, login.Lease.Machine.Identity[identityKey])
		if err != nil {
			return route{}, err
		}
		return c.endpoint.selectRoute(inspected, port)
	}
	selected, err := findRoute(ctx)
	if err == nil && selected.gateway.IsValid() {
		err = c.checkContainerNetwork(ctx, selected, port)
	}
	if err != nil {
		return nil, err
	}
	tunnel := containerTunnel{Tunnel: backend.DirectTunnel(selected.address), route: selected, findRoute: findRoute}
	if selected.throughSSH {
		engineURL, _ := url.Parse(c.endpoint.host) // selectRoute has parsed it
		sshPort, _ := strconv.ParseUint(engineURL.Port(), 10, 16)
		host := ssh.Host{Address: engineURL.Hostname(), Port: uint16(sshPort), User: engineURL.User.Username()}
		tunnel.Tunnel, err = host.OpenTunnel(ctx, selected.address)
	}
	return tunnel, err
}

// CheckPort implements [backend.PortChecker].
func (c *connection) CheckPort(requested lease.Spec, port uint16) error {
	spec, _ := requested.(Spec)
	_, isLocal := c.endpoint.hostname()
	isPublished := slices.ContainsFunc(spec.Ports, func(p Port) bool { return p.Container == int(port) && p.Protocol == "" && !p.getHostIP().IsLoopback() })
	switch {
	case spec.Network == network.NetworkNone:
		return errors.New(`a container with network = "none" has no reachable port`)
	case isLocal || isPublished || spec.Network == network.NetworkHost || strings.HasPrefix(c.endpoint.host, "ssh://"):
		return nil
	}
	return newUnreachableError(port, remoteNetworkReason)
}

// A containerTunnel checks its route before each connection, because Docker reassigns the address and
// the host port of a stopped container to another container.
type containerTunnel struct {
	backend.Tunnel
	route     route
	findRoute func(context.Context) (route, error)
}

func (t containerTunnel) Dial(ctx context.Context) (backend.Conn, error) {
	switch current, err := t.findRoute(ctx); {
	case err != nil:
		return nil, err
	case current != t.route:
		return nil, engine.NewBusyError("the container's address has changed")
	}
	return t.Tunnel.Dial(ctx)
}

// selectRoute prefers a published port to the container's own address.
func (e endpoint) selectRoute(inspected container.InspectResponse, port uint16) (route, error) {
	switch {
	case inspected.State.Restarting:
		return route{}, engine.NewBusyError("the container is restarting")
	case inspected.State.Status != container.StateRunning || inspected.NetworkSettings == nil:
		return route{}, fmt.Errorf("the container is not running: its state is %s", backend.Quote(string(inspected.State.Status)))
	}
	host, isLocal := e.hostname()
	isSSH, portText := strings.HasPrefix(e.host, "ssh://"), strconv.Itoa(int(port))
	if inspected.HostConfig.NetworkMode.IsHost() {
		return route{address: net.JoinHostPort(host, portText)}, nil
	}

	// Some engines publish IPv6 on another port, which the host's IPv4 address would not reach.
	tcpPort, _ := network.PortFrom(port, network.TCP)
	bindings := slices.SortedStableFunc(slices.Values(inspected.NetworkSettings.Ports[tcpPort]), func(a, b network.PortBinding) int {
		return a.HostIP.BitLen() - b.HostIP.BitLen()
	})
	for _, binding := range bindings {
		switch ip := binding.HostIP; {
		case !ip.IsValid() || ip.IsUnspecified():
			return route{address: net.JoinHostPort(host, binding.HostPort)}, nil
		case isLocal || !ip.IsLoopback():
			return route{address: net.JoinHostPort(ip.String(), binding.HostPort)}, nil
		case isSSH:
			return route{address: net.JoinHostPort(ip.String(), binding.HostPort), throughSSH: true}, nil
		}
	}
	for _, name := range slices.Sorted(maps.Keys(inspected.NetworkSettings.Networks)) {
		if attachment := inspected.NetworkSettings.Networks[name]; attachment != nil && attachment.IPAddress.IsValid() && attachment.Gateway.IsValid() {
			return route{address: netip.AddrPortFrom(attachment.IPAddress, port).String(), throughSSH: isSSH, gateway: attachment.Gateway}, nil
		}
	}
	return route{}, newUnreachableError(port, "the container has no address that the engine's host can reach")
}

// checkContainerNetwork fails unless the container's address identifies that container where it is dialled.
// Every engine uses the same subnets by default, so on another host it could reach another engine's container.
func (c *connection) checkContainerNetwork(ctx context.Context, selected route, port uint16) error {
	var result client.SystemInfoResult
	err := c.call(ctx, request{operation: "reading the engine's host name"}, func(ctx context.Context) (err error) {
		result, err = c.api.Info(ctx, client.InfoOptions{})
		return err
	})
	hostname, _ := os.Hostname()
	switch {
	case err != nil:
		return err
	case slices.Contains(result.Info.SecurityOptions, "name=rootless") || result.Info.OperatingSystem == "Docker Desktop":
		return newUnreachableError(port, "this engine's host has no route to its containers")
	case !selected.throughSSH && (result.Info.Name != hostname || !isLocalAddress(selected.gateway)):
		return newUnreachableError(port, remoteNetworkReason)
	}
	return nil
}

func isLocalAddress(ip netip.Addr) bool {
	addresses, _ := net.InterfaceAddrs() // empty on error
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		prefix, err := netip.ParsePrefix(address.String())
		return err == nil && prefix.Addr() == ip
	})
}

func newUnreachableError(port uint16, reason string) error {
	return fmt.Errorf("the port %d cannot be reached: it is not published on an address that this host can connect to, and %s. "+
		"Add { container = %[1]d } to docker.ports, with host_ip = \"0.0.0.0\" if the engine is remote", port, reason)
}

// hostname returns the name of the host on which the engine publishes ports.
func (e endpoint) hostname() (name string, local bool) {
	if u, err := url.Parse(e.host); err == nil && (u.Scheme == "tcp" || u.Scheme == "ssh") {
		return u.Hostname(), backend.IsLoopback(u.Hostname())
	}
	return "127.0.0.1", true
}
