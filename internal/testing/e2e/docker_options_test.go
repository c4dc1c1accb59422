//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

func TestDocker_OptionsAppliedAndImported(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		const traefik = "traefik.http.middlewares.preview-https-redirect.redirectscheme.scheme"
		sys := dockertest.New(t)
		f := newFixedLeaseFixture(t, cli, sys)
		network := f.fixedID.MachineName()
		sys.Do(t, http.MethodPost, "/networks/create", map[string]string{"Name": network}, nil)
		f.Configure(FormatFixedLease("a", f.fixedID, fmt.Sprintf(`docker = merge(%s, {
			labels = { %q = "https" }, platform = %q, hostname = "Web", network = %q, network_aliases = ["db"]
			restart = "on-failure:2", privileged = false, cap_add = ["cap_net_admin"]
			healthcheck = { test = ["CMD", "true"], interval = "0.3s", retries = 2 }
		})`, sys.Specs().Plain, traefik, runtime.GOARCH, network)))
		f.Apply().AssertOK()
		actual := sys.InspectContainer(t, f.fixedID.MachineName())
		if actual.Config.Labels[traefik] != "https" || actual.Config.Hostname != "web" || actual.Config.Healthcheck.Retries != 2 ||
			actual.HostConfig.RestartPolicy.MaximumRetryCount != 2 || !slices.Equal(actual.HostConfig.CapAdd, []string{"CAP_NET_ADMIN"}) ||
			!slices.Contains(actual.NetworkSettings.Networks[network].Aliases, "db") {
			t.Errorf("the engine has %+v and %+v", actual.Config, actual.HostConfig)
		}
		f.Must(f.DeleteState())
		f.RunCLI("import", addressA, string(f.fixedID)).AssertOK()
		f.Apply().AssertOK("0 added", "0 destroyed")
		f.assertOneCreate(1)
		sys.DeleteMachine(t, f.fixedID) // its health check would continue to run
	})
}

func TestDocker_ExitedContainerReportsLog(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newFixedLeaseFixture(t, cli, dockertest.New(t))
		writeConfiguration := func(wait bool) {
			f.Configure(FormatFixedLease("a", f.fixedID, fmt.Sprintf(`wait_for_ready = %t
				docker = {
					image = %q, command = ["sh", "-c", "echo cannot use $TOKEN; exit 3"], env = { TOKEN = "canary" }
					healthcheck = { test = ["CMD", "false"], interval = "1h" }
				}`, wait, dockerenv.Image)), `output "code" { value = crabbox_fixed_lease.a.exit_code }`)
		}
		writeConfiguration(true)
		failed := f.Apply()
		if failed.AssertFails("Error: lease_not_ready", "| cannot use (sensitive)", "wait_for_ready = false"); strings.Contains(failed.Output, "canary") {
			t.Errorf("the secret is in:\n%s", failed.Output)
		}
		writeConfiguration(false)
		f.Apply().AssertOK("code = 3")
		f.assertOneCreate(1)
	})
}
