package docker_test

import (
	"fmt"
	"maps"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

func TestPorts_DefaultToLoopback(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	acquired := f.MustAcquireRequest(f.newRequest(`"ports":[{"container":80},{"container":81,"host_ip":"0.0.0.0"}]`))
	// The address of the default bridge represents the host's external addresses.
	gateway := f.Sys.InspectContainer(t, acquired.Machine.NativeID).NetworkSettings.Networks["bridge"].Gateway
	reachable := map[string]bool{}
	for port, hostPort := range f.parsePorts(acquired) {
		for name, ip := range map[string]string{"loopback": "127.0.0.1", "external": gateway.String()} {
			if connection, err := f.Sys.Engine.Dial(t.Context(), fmt.Sprintf("%s:%d", ip, hostPort)); err == nil {
				reachable[port+" "+name] = true
				env.Must(t, connection.Close())
			}
		}
	}
	if expected := map[string]bool{"80/tcp loopback": true, "81/tcp loopback": true, "81/tcp external": true}; !maps.Equal(reachable, expected) {
		t.Errorf("reachable = %v, expected %v", reachable, expected)
	}
	// The default is not in the intent, so the fingerprints of existing leases are unchanged.
	if actual := string(acquired.Intent["docker.ports"]); actual != `[{"container":80},{"container":81,"host_ip":"0.0.0.0"}]` {
		t.Errorf("intent = %s", actual)
	}
}
