package docker

import (
	"net/netip"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
)

// Neither function sends a request, so none of these hosts is contacted.
const localHost, sshHost, tcpHost = "unix:///nonexistent/docker.sock", "ssh://ci@engine.invalid:22", "tcp://engine.invalid:2376"

func TestSelectRoute_PrefersReachablePublishedPort(t *testing.T) {
	gateway := netip.MustParseAddr("198.51.100.1")
	newBinding := func(ip, port string) network.PortBinding {
		return network.PortBinding{HostIP: netip.MustParseAddr(ip), HostPort: port}
	}
	for _, c := range []struct {
		host     string
		mode     container.NetworkMode
		bindings []network.PortBinding
		expected route
	}{
		{localHost, "", []network.PortBinding{newBinding("::", "2"), newBinding("0.0.0.0", "1")}, route{address: "127.0.0.1:1"}},
		{localHost, "", []network.PortBinding{newBinding("::1", "1")}, route{address: "[::1]:1"}},
		{localHost, "", nil, route{address: "198.51.100.2:80", gateway: gateway}},
		{sshHost, "", []network.PortBinding{newBinding("0.0.0.0", "1")}, route{address: "engine.invalid:1"}},
		{sshHost, "", []network.PortBinding{newBinding("127.0.0.1", "1")}, route{address: "127.0.0.1:1", throughSSH: true}},
		{sshHost, "", nil, route{address: "198.51.100.2:80", throughSSH: true, gateway: gateway}},
		{tcpHost, "", []network.PortBinding{newBinding("127.0.0.1", "1"), newBinding("192.0.2.7", "2")}, route{address: "192.0.2.7:2"}},
		{tcpHost, "host", nil, route{address: "engine.invalid:80"}},
	} {
		actual, err := endpoint{host: c.host}.selectRoute(container.InspectResponse{
			State: &container.State{Status: container.StateRunning}, HostConfig: &container.HostConfig{NetworkMode: c.mode},
			NetworkSettings: &container.NetworkSettings{
				Ports:    network.PortMap{network.MustParsePort("80/tcp"): c.bindings},
				Networks: map[string]*network.EndpointSettings{"bridge": {IPAddress: gateway.Next(), Gateway: gateway}},
			},
		}, 80)
		if actual != c.expected || err != nil {
			t.Errorf("%s, %v: returned %+v (%v), expected %+v", c.host, c.bindings, actual, err, c.expected)
		}
	}
}

func TestCheckPort_RefusesOnlyUnreachablePorts(t *testing.T) {
	for _, c := range []struct {
		host      string
		spec      Spec
		reachable bool
	}{
		{localHost, Spec{}, true},
		{localHost, Spec{Network: "none"}, false},
		{sshHost, Spec{}, true},
		{tcpHost, Spec{Network: "host"}, true},
		{tcpHost, Spec{Ports: []Port{{Container: 80, HostIP: "0.0.0.0"}}}, true},
		{tcpHost, Spec{Ports: []Port{{Container: 80}, {Container: 80, HostIP: "0.0.0.0", Protocol: "udp"}, {Container: 81, HostIP: "0.0.0.0"}}}, false},
	} {
		if err := (&connection{endpoint: endpoint{host: c.host}}).CheckPort(c.spec, 80); (err == nil) != c.reachable {
			t.Errorf("%s, %+v: returned %v", c.host, c.spec, err)
		}
	}
}
