package docker_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

func (f fixture) createNetwork(name string, internal bool) {
	f.Helper()
	f.Sys.Do(f, http.MethodPost, "/networks/create", map[string]any{"Name": name, "Internal": internal}, nil)
}

// changeNetwork runs `docker network VERB NETWORK CONTAINER`.
func (f fixture) changeNetwork(verb, network string, acquired engine.Result) {
	f.Helper()
	f.Sys.Do(f, http.MethodPost, "/networks/"+network+"/"+verb, map[string]string{"Container": acquired.Machine.NativeID}, nil)
}

func (f fixture) assertFault(acquired engine.Result, code lease.WarningCode, command string) {
	f.Helper()
	machine := f.observeLease(acquired).Machine
	if machine.Ready || machine.Fault == nil || machine.Fault.Code != code || !strings.Contains(machine.Fault.Message, command) {
		f.Fatalf("Ready = %t, Fault = %+v, expected %s with the command %q", machine.Ready, machine.Fault, code, command)
	}
}

// assertPermanentError requires an error that is not retried and contains each value.
func (f fixture) assertPermanentError(err error, values ...string) {
	f.Helper()
	if err == nil || errors.Is(err, diagnostic.ErrTemporary) {
		f.Fatalf("error = %v, expected a permanent one", err)
	}
	for _, value := range values {
		if !strings.Contains(err.Error(), value) {
			f.Errorf("error %q does not contain %q", err, value)
		}
	}
}

func TestObserve_DisconnectedContainerHasFault(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	acquired := f.MustAcquireRequest(f.newRequest(`"ports":[{"container":80}]`))
	f.changeNetwork("disconnect", "bridge", acquired)
	f.assertFault(acquired, "container_network_missing", "docker network connect bridge "+acquired.Machine.Name)

	f.changeNetwork("connect", "bridge", acquired)
	if machine := f.observeLease(acquired).Machine; !machine.Ready || machine.Fault != nil {
		t.Errorf("after the recovery command: Ready = %t, Fault = %+v", machine.Ready, machine.Fault)
	}
}

func TestObserve_UnpublishedPortHasFault(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	acquired := f.MustAcquireRequest(f.newRequest(`"ports":[{"container":80}]`))
	inspected := f.Sys.InspectContainer(t, acquired.Machine.NativeID)
	inspected.NetworkSettings.Ports = nil
	body, err := json.Marshal(inspected)
	env.Must(t, err)
	response := newEngineResponse(http.StatusOK, "")
	response.Body = string(body)
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: faultproxy.MatchRoute(http.MethodGet, inspected.ID+"/json"), Response: response})
	f.assertFault(acquired, "container_ports_missing", "docker restart "+acquired.Machine.Name)
}

func TestObserve_HostAndNoneNetworksHaveNoFault(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, network := range []string{"host", "none"} {
		if machine := f.MustAcquireRequest(f.newRequest(`"network":%q`, network)).Machine; machine.Fault != nil {
			t.Errorf("network %s: Fault = %+v", network, machine.Fault)
		}
	}
}

func TestPrepare_RefusesPortsOnInternalNetwork(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	network := backendtest.NewID().MachineName()
	f.createNetwork(network, true)
	f.assertFailure(f.newRequest(`"network":%q,"ports":[{"container":80}]`, network), diagnostic.CodeRejected, network)
	f.AssertRequestCount(f.Sys.IsWrite, 0)
	f.MustAcquireRequest(f.newRequest(`"network":%q`, network))
}

func TestStart_FailsPermanentlyOnRecreatedNetwork(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Sys.Proxy().RewordErrors()
	network := backendtest.NewID().MachineName()
	f.createNetwork(network, false)
	acquired := f.MustAcquireRequest(f.newRequest(`"network":%q,"network_aliases":["web"]`, network))
	f.Sys.PowerOff(t, acquired.ID)
	f.Sys.Do(t, http.MethodDelete, "/networks/"+network, nil, nil)
	f.createNetwork(network, false)
	f.assertPermanentError(f.observeLease(acquired).Handle.Start(t.Context()), "docker network connect --alias web "+network+" "+acquired.Machine.Name)

	f.changeNetwork("connect", network, acquired)
	env.Must(t, f.observeLease(acquired).Handle.Start(t.Context()))
	if machine := f.observeLease(acquired).Machine; !machine.Ready {
		t.Errorf("after the recovery command: %s", machine.NotReadyReason)
	}
}

func TestStart_FailsPermanentlyOnHostPortConflict(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const ports = `"ports":[{"container":80,"host":18432}]`
	stopped := f.MustAcquireRequest(f.newRequest(ports))
	f.Sys.PowerOff(t, stopped.ID)
	other := f.MustAcquireRequest(f.newRequest(ports))
	f.assertPermanentError(f.observeLease(stopped).Handle.Start(t.Context()), "18432", other.Machine.Name)

	f.MustRelease(other.ID)
	env.Must(t, f.observeLease(stopped).Handle.Start(t.Context()))
	if machine := f.observeLease(stopped).Machine; !machine.Ready {
		t.Errorf("after the port was freed: %s", machine.NotReadyReason)
	}
}

func TestStart_FailsPermanentlyOnPersistentConflict(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	acquired := f.MustAcquire()
	f.Sys.PowerOff(t, acquired.ID)
	f.respondWithError(isStart, http.StatusConflict, "sentinel conflict")
	f.assertPermanentError(f.observeLease(acquired).Handle.Start(t.Context()), "sentinel conflict")
}

func TestAcquire_CrashLoopIsTerminal(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	request := f.newRequest(`"restart":"unless-stopped","command":["sh","-c","echo sentinel output; exit 3"],"healthcheck":{"test":["CMD","false"],"interval":"1h"}`)
	f.Fixture = f.WithRetryLimit(400)
	if failure := f.assertExits(request); !strings.Contains(failure.Error(), "code 3") || !strings.Contains(failure.LogTail, "sentinel output") {
		t.Errorf("error = %v, log = %q", failure, failure.LogTail)
	}
	f.MustRelease(request.ID)
}

func TestRelease_UnreadableContainerErrorMentionsRemovalCommand(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	acquired := f.MustAcquire()
	rule := f.Sys.Proxy().AddRule(faultproxy.Rule{
		Match: faultproxy.MatchRoute(http.MethodGet, acquired.Machine.NativeID+"/json"), Times: faultproxy.Always,
		Response: newEngineResponse(http.StatusInternalServerError, "the writable layer is missing"),
	})
	_, err := f.Release(acquired.ID)
	f.assertPermanentError(err, "docker rm --force --volumes "+acquired.Machine.NativeID)
	f.AssertRequestCount(isRemove, 0)

	f.Sys.DeleteMachine(t, acquired.ID)
	rule.Remove()
	f.MustRelease(acquired.ID)
}

func TestScope_PermanentFailureIsNotTransient(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, rule := range []faultproxy.Rule{
		{Match: faultproxy.MatchRoute("", "/info"), Response: newEngineResponse(http.StatusNotImplemented, "not supported")},
		{Match: faultproxy.MatchRoute("", "/info"), Response: &faultproxy.Response{Status: http.StatusOK, Body: "<html>a web server</html>"}},
		{Match: faultproxy.MatchRoute("", "/_ping"), Response: &faultproxy.Response{Status: http.StatusOK, Header: http.Header{"Api-Version": {"1.24"}}}},
	} {
		f.Sys.Proxy().AddRule(rule)
		connection, err := f.Connect()
		env.Must(t, err)
		_, err = connection.Scope(t.Context(), "")
		f.assertPermanentError(err)
	}
}

func TestScope_TLSMismatchIsNotTransient(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, writeTLSFiles := f.startMutualTLSProxy()
	f.Env["DOCKER_TLS_VERIFY"], f.Env["DOCKER_CERT_PATH"] = "1", writeTLSFiles(t.TempDir(), "ca.pem")
	connection, err := f.Connect()
	env.Must(t, err)
	_, err = connection.Scope(t.Context(), "")
	f.assertPermanentError(err)
}

// With the containerd image store, one tag has several platforms, and an inspect returns the host's by default.
func TestPrecheck_UsesLocalVariantOfContainerdStore(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Env["DOCKER_API_VERSION"] = "1.49"
	for architecture, match := range map[string]func(faultproxy.Request) bool{
		"s390x": func(r faultproxy.Request) bool { return strings.Contains(r.Query.Get("platform"), `"s390x"`) },
		"amd64": func(r faultproxy.Request) bool { return strings.HasSuffix(r.Path, "/json") && !r.Query.Has("platform") },
	} {
		response := newEngineResponse(http.StatusOK, "")
		response.Body = `{"Os":"linux","Architecture":"` + architecture + `"}`
		f.Sys.Proxy().AddRule(faultproxy.Rule{Match: match, Response: response})
	}
	request := f.newRequest(`"image":"127.0.0.1:1/built-locally","platform":"linux/s390x"`)
	env.Must(t, f.runPrecheck(engine.PrecheckRequest{Intent: request.Intent, Download: true}))
	f.AssertRequestCount(isPull, 0)
}
