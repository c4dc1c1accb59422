package docker_test

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// runAndReadOutput runs a container until it exits, and returns its output.
func (f fixture) runAndReadOutput(attributes string, args ...any) string {
	f.Helper()
	req := f.newRequest(attributes, args...)
	req.WaitForReady = false
	return f.readOutput(f.MustAcquireRequest(req))
}

func (f fixture) parsePorts(result engine.Result) (ports map[string]int) {
	f.Helper()
	env.Must(f, json.Unmarshal(result.Machine.Outputs["ports"], &ports))
	return ports
}

func TestCreate_AppliesProcessSettings(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	actual := f.runAndReadOutput(`"entrypoint":["sh","-c"],"command":["echo $(id -u):$(id -g) $PWD $TOKEN"],"user":"12:34","working_dir":"/tmp","env":{"TOKEN":"sentinel=secret"}`)
	if expected := "12:34 /tmp sentinel=secret"; actual != expected {
		t.Errorf("printed %q, expected %q", actual, expected)
	}
	f.assertNoSecretLeak("sentinel=secret", "")
}

func TestCreate_SendsWriteOnlyEnvWithoutComparingIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	req := f.newRequest(`"command":["sh","-c","echo $PLAIN $TOKEN"],"env":{"PLAIN":"a"}`)
	req.WaitForReady = false
	for _, token := range []string{"sentinel-first", "sentinel-second"} {
		req.WriteOnlyEnv = lease.Secrets{"TOKEN": token}
		if actual := f.readOutput(f.MustAcquireRequest(req)); actual != "a sentinel-first" {
			t.Errorf("printed %q", actual)
		}
	}
	f.assertNoSecretLeak("sentinel", "")
}

func TestCreate_EmptyEntrypointClearsDefault(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	image := f.createImage(`{"Entrypoint":["echo","wrapped"]}`)
	for entrypoint, expected := range map[string]string{"null": "wrapped echo hello", "[]": "hello"} {
		if actual := f.runAndReadOutput(`"image":%q,"entrypoint":%s,"command":["echo","hello"]`, image, entrypoint); actual != expected {
			t.Errorf("with the entrypoint %s the container printed %q, expected %q", entrypoint, actual, expected)
		}
	}
}

func TestCreate_AppliesResourceLimits(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquireRequest(f.newRequest(`"cpus":0.29,"memory_mb":64`))
	if actual := f.Sys.InspectContainer(t, result.Machine.NativeID).HostConfig; actual.NanoCPUs != 290_000_000 || actual.Memory != 64<<20 {
		t.Errorf("the container has %d nano-CPUs and %d bytes", actual.NanoCPUs, actual.Memory)
	}
	f.assertFailure(f.newRequest(`"cpus":4096`), diagnostic.CodeRejected, "CPUs")
}

func TestCreate_ReportsEngineWarnings(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	req, response := f.NewRequest(backendtest.NewID(), nil), newEngineResponse(http.StatusCreated, "")
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Fault: faultproxy.DropResponse, Response: response, After: func(faultproxy.Request) {
		response.Body = `{"Id":"` + f.Sys.InspectContainer(t, req.ID.MachineName()).ID + `","Warnings":["Limitation discarded."]}`
	}})
	if actual := f.MustAcquireRequest(req).Warnings; !slices.Equal(actual, []lease.Warning{{Code: "docker_warning", Message: "Docker: Limitation discarded."}}) {
		t.Errorf("warnings = %q", actual)
	}
}

func TestPorts_AcceptConnections(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquireRequest(f.newRequest(`"command":["nc","-ll","-p","80","-e","echo","hello"],
		"ports":[{"container":80,"host_ip":"127.0.0.1"},{"container":53,"host":5353,"protocol":"udp"}]`))
	ports := f.parsePorts(result)
	if len(ports) != 2 || ports["53/udp"] != 5353 {
		t.Errorf("ports = %v", ports)
	}
	for _, address := range []string{"127.0.0.1:" + strconv.Itoa(ports["80/tcp"]), net.JoinHostPort(result.Machine.IPAddress, "80")} {
		env.Must(t, env.WaitUntil(func(ctx context.Context) error {
			conn, err := f.Sys.Engine.Dial(ctx, address)
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			_, err = io.ReadFull(conn, make([]byte, len("hello")))
			return err
		}))
	}
}

func TestAcquire_ResumesAfterFailedStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const port = `"ports":[{"container":80,"host":8080}]`
	firstLease, secondRequest := f.MustAcquireRequest(f.newRequest(port)), f.newRequest(port)
	f.assertFailure(secondRequest, diagnostic.CodeNotReady, "8080")
	f.AssertRequestCount(isStart, 2)
	f.MustRelease(firstLease.ID)
	if actual := f.parsePorts(f.MustAcquireRequest(secondRequest)); actual["80/tcp"] != 8080 {
		t.Errorf("ports = %v", actual)
	}
	f.AssertRequestCount(f.Sys.IsCreate, 2)
}

func TestAcquire_FailsOnMissingCommand(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	req := f.newRequest(`"command":["no-such-program"]`)
	f.assertFailure(req, diagnostic.CodeNotReady, "no-such-program")
	f.AssertRequestCount(isStart, 1)
	f.MustRelease(req.ID)
}

func TestAcquire_NeverRestartsExitedContainer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	// The health check never passes, so the container cannot be observed as ready before it exits.
	image := f.createImage(`{"Healthcheck":{"Test":["CMD","false"],"Interval":3600000000000}}`)
	req := f.newRequest(`"image":%q,"command":["sh","-c","exit 7"]`, image)
	for range 2 {
		f.assertFailure(req, diagnostic.CodeNotReady, "code 7")
	}
	f.AssertRequestCount(isStart, 1)
}

func TestAcquire_WaitsForHealthCheck(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	dir := t.TempDir()
	image := f.createImage(`{"Healthcheck":{"Test":["CMD","test","-e","/flags/up"],"Interval":200000000,"Retries":100000}}`)
	req := f.newRequest(`"image":%q,"mounts":[{"type":"bind","source":%q,"target":"/flags"}]`, image, dir)
	_, err := f.WithRetryLimit(3).Acquire(req)
	backendtest.AssertError(t, err, diagnostic.CodeNotReady, "")
	docker.WriteFile(t, filepath.Join(dir, "up"), "")
	result := f.MustAcquireRequest(req)
	if health := f.Sys.InspectContainer(t, result.Machine.NativeID).State.Health.Status; !result.IsReady() || health != "healthy" {
		t.Errorf("acquired while %s", health)
	}
	f.MustRelease(result.ID)
}

func TestAcquire_WaitsForUnhealthyContainer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	dir := t.TempDir()
	req := f.newRequest(`"healthcheck":{"test":["CMD","test","-e","/flags/up"],"interval":"200ms","retries":1},
		"mounts":[{"type":"bind","source":%q,"target":"/flags"}]`, dir)
	// The container becomes healthy only after the provider has read it as unhealthy.
	var unhealthy atomic.Bool
	f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: faultproxy.MatchRoute(http.MethodGet, "/containers/[0-9a-f]{64}/json"), Times: faultproxy.Always,
		Before: func(faultproxy.Request) {
			if unhealthy.Load() {
				docker.WriteFile(t, filepath.Join(dir, "up"), "")
			} else if health := f.Sys.InspectContainer(t, req.ID.MachineName()).State.Health; health != nil {
				unhealthy.Store(health.Status == "unhealthy")
			}
		},
	})
	if result := f.MustAcquireRequest(req); !result.IsReady() || !unhealthy.Load() {
		t.Errorf("ready: %t, was unhealthy: %t", result.IsReady(), unhealthy.Load())
	}
	f.MustRelease(req.ID)
}

func TestRelease_RetainsNamedVolumesAndBindPaths(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	dir, volume := t.TempDir(), backendtest.NewID().MachineName()
	docker.WriteFile(t, filepath.Join(dir, "file"), "bound")
	req := f.newRequest(`"command":["sh","-c","touch /ro/new 2>/dev/null; echo $(cat /ro/file) $(stat -f -c %%T /scratch)"],"mounts":[
		{"type":"bind","source":%q,"target":"/ro","read_only":true},{"type":"tmpfs","target":"/scratch"},
		{"source":%q,"target":"/named"},{"target":"/anonymous"}]`, dir, volume)
	req.WaitForReady = false
	result := f.MustAcquireRequest(req)
	if actual := f.readOutput(result); actual != "bound tmpfs" {
		t.Errorf("printed %q", actual)
	}
	volumes := map[string]string{}
	for _, m := range f.Sys.InspectContainer(t, result.Machine.NativeID).Mounts {
		volumes[m.Destination] = "/volumes/" + m.Name
	}

	f.MustRelease(result.ID)
	if f.Sys.HasResource(t, volumes["/anonymous"]) || !f.Sys.HasResource(t, "/volumes/"+volume) {
		t.Error("expected the anonymous volume removed and the named one retained")
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
		t.Errorf("the bound directory contains %v, %v", files, err)
	}
	f.assertFailure(f.newRequest(`"mounts":[{"type":"bind","source":%q,"target":"/a"}]`, dir+"/missing"), diagnostic.CodeRejected, dir+"/missing")
}

func TestPrepare_RequiresNetwork(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := backendtest.NewID().MachineName()
	req := f.newRequest(`"network":%q`, name)
	f.assertFailure(req, diagnostic.CodeRejected, "docker network ls")
	f.AssertRequestCount(f.Sys.IsWrite, 0)

	f.Sys.Do(t, http.MethodPost, "/networks/create", map[string]string{"Name": name}, nil)
	result := f.MustAcquireRequest(req)
	f.Sys.Do(t, http.MethodPost, "/networks/bridge/connect", map[string]string{"Container": result.Machine.NativeID}, nil)
	expected := f.Sys.InspectContainer(t, result.Machine.NativeID).NetworkSettings.Networks[name].IPAddress.String()
	if actual := f.MustAcquireRequest(req).Machine.IPAddress; actual != expected {
		t.Errorf("the address is %s, expected %s", actual, expected)
	}
	if actual := f.MustAcquireRequest(f.newRequest(`"network":"none"`)).Machine.IPAddress; actual != "" {
		t.Errorf("with no network the address is %s", actual)
	}
}
