package provider

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
)

func TestWaitFor_ValidatesConfiguration(t *testing.T) {
	for config, expected := range map[string]string{
		`"docker": {}, "wait_for": {"port": 22}`:                            "",
		`"docker": {}, "wait_for": {"port": ?}`:                             "",
		`"daytona": {}, "wait_for": ?`:                                      "",
		`"daytona": {}, "wait_for": {"port": 22}`:                           "",
		`"docker": {}, "wait_for": {"command": ["true"]}`:                   "",
		`"docker": {}, "wait_for": {"command": ?}`:                          "",
		`"docker": {}, "wait_for": {"command": []}`:                         "wait_for.command",
		`"docker": {}, "wait_for": {}`:                                      "port, command",
		`"docker": {}, "wait_for": {"command": ["true"], "http_path": "/"}`: "wait_for.http_path",
		`"docker": {}, "wait_for": {"port": 0}`:                             "wait_for.port",
		`"docker": {}, "wait_for": {"port": 70000}`:                         "wait_for.port",
	} {
		err := model.New(parseLeaseValue(t, config)).ValidateWaitFor()
		if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: error = %v, expected %q", config, err, expected)
		}
	}
}

// A mappedConnection sends every probe to the test's own server, since a simulated guest's address is not routable.
type mappedConnection struct {
	backend.Connection
	address string
}

func (c mappedConnection) OpenTunnel(context.Context, backend.Login, uint16) (backend.Tunnel, error) {
	return backend.DirectTunnel(c.address), nil
}

func TestAccWaitFor_ProbesAfterCreateAndStart(t *testing.T) {
	forEachCLI(t, func(f *fixture) {
		var remainingFailureCount, probeCount atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if probeCount.Add(1); remainingFailureCount.Add(-1) >= 0 {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		defer server.Close()
		pve := proxmoxtest.NewLXC(f.t)
		driver := pve.Driver()
		driver.Open = func(o backend.Options) (backend.Connection, error) {
			connection, err := pve.Driver().Open(o)
			return mappedConnection{connection, server.Listener.Addr().String()}, err
		}
		f.build.Drivers = append(f.build.Drivers, driver)
		maps.Copy(f.variables, pve.Env())

		formatConfig := func(lines ...string) string {
			return formatNamedLease(leaseName, append(lines, "proxmox_lxc = "+string(pve.BuildSpec(nil)), `wait_for = { port = 80, http_path = "/up" }`)...)
		}
		remainingFailureCount.Store(2)
		f.runSteps(0,
			resource.TestStep{
				Config: formatConfig(),
				Check: resource.ComposeTestCheckFunc(resource.TestCheckResourceAttr(namedAddress, "ssh_user", "root"),
					checkCondition("the third probe was the last", func() bool { return probeCount.Load() == 3 })),
			},
			resource.TestStep{
				PreConfig: func() {
					if probeCount.Load() != 3 {
						f.t.Error("a refresh sent a probe")
					}
					remainingFailureCount.Store(1000)
					pve.Sim.SetRunning(pve.Sim.ListCreatedGuests()[0].VMID, false)
				},
				Config: formatConfig(`timeouts = { update = "3s" }`), ExpectError: buildErrorPattern("lease_not_ready", "wait_for"),
			},
			resource.TestStep{ // the machine is already running, and the next apply must still wait
				PreConfig: func() { remainingFailureCount.Store(0); probeCount.Store(0) },
				Config:    formatConfig(), ConfigPlanChecks: expectNamedAction(plancheck.ResourceActionUpdate),
				Check: checkCondition("the only machine was probed once", func() bool { return probeCount.Load() == 1 && len(pve.Sim.ListCreatedGuests()) == 1 }),
			},
		)
	})
}
