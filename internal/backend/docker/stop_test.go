package docker_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"context"
	"errors"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// acquireWithTrap acquires a container that runs the handler on the signal, and exits with 0.
func (f fixture) acquireWithTrap(signal, handler, attributes string) engine.Result {
	f.Helper()
	script := fmt.Sprintf(`trap '%s; exit 0' %s; echo trapped; sleep 86400 & wait`, handler, signal)
	acquired := f.MustAcquireRequest(f.newRequest(`"command":["sh","-c",%q],%s`, script, attributes))
	env.Must(f, env.WaitUntil(func(context.Context) error {
		if _, log := f.Sys.SendRequest(f, http.MethodGet, "/containers/"+acquired.Machine.NativeID+"/logs?stdout=1", nil); !strings.Contains(string(log), "trapped") {
			return errors.New("the signal handler is not installed")
		}
		return nil
	}))
	return acquired
}

func (f fixture) observeLease(acquired engine.Result) engine.Observation {
	f.Helper()
	connection, err := f.Connect()
	env.Must(f, err)
	observed, err := connection.Observe(f.Context(), engine.NewTarget(acquired.Lease))
	env.Must(f, err)
	return observed
}

func TestStop_IsGracefulAndOverridesRestartPolicy(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	acquired := f.acquireWithTrap("TERM", "touch /flushed", `"restart":"always"`)
	env.Must(t, f.observeLease(acquired).Handle.Stop(t.Context()))

	machine := f.observeLease(acquired).Machine
	if !machine.Stopped || string(machine.Outputs["exit_code"]) != "0" {
		t.Errorf("Stopped = %t, exit_code = %s", machine.Stopped, machine.Outputs["exit_code"])
	}
	if !f.Sys.HasResource(t, "/containers/"+machine.NativeID+"/archive?path=/flushed") {
		t.Error("the file that the signal handler wrote is missing")
	}
}

var isStop = faultproxy.MatchRoute(http.MethodPost, "/stop")

func TestRelease_StopsGracefullyWithWritableMount(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	directory, volume := t.TempDir(), backendtest.NewID().MachineName()
	for _, mount := range []string{
		fmt.Sprintf(`{"type":"bind","source":%q,"target":"/data"}`, directory), fmt.Sprintf(`{"source":%q,"target":"/data"}`, volume),
	} {
		f.MustRelease(f.acquireWithTrap("TERM", "echo flushed >/data/state", `"mounts":[`+mount+`]`).ID)
		if actual := f.runAndReadOutput(`"command":["cat","/data/state"],"mounts":[%s]`, mount); actual != "flushed" {
			t.Errorf("%s: output = %q", mount, actual)
		}
	}
}

func TestRelease_KillsWithoutWritableMount(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.MustRelease(f.MustAcquireRequest(f.newRequest(`"mounts":[{"type":"bind","source":%q,"target":"/a","read_only":true},{"type":"tmpfs","target":"/b"}]`, t.TempDir())).ID)
	f.AssertRequestCount(isStop, 0)
}
