package docker_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

func TestLabels_AcceptAnyText(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	labels := map[string]string{
		"traefik.http.middlewares.preview-https-redirect.redirectscheme.scheme": "https",
		"traefik.http.routers.web.tls.domains[0].main":                          strings.Repeat("Host(`é.example`) || ", 500),
		"a key\nlease=cbx_000000000000":                                         "x\ntf_nonce=forged",
		"empty":                                                                 "",
	}
	encoded, err := json.Marshal(labels)
	env.Must(t, err)
	result := f.MustAcquireRequest(f.newRequest(`"labels":%s`, encoded))
	actual := f.Sys.InspectContainer(t, result.Machine.NativeID).Config.Labels
	for key, expected := range labels {
		if value, ok := actual[key]; !ok || value != expected {
			t.Errorf("the label %q is %.80q", key, value)
		}
	}
	if marker := lease.Labels(actual).Marker(); marker != result.Marker() {
		t.Errorf("the marker is %+v, expected %+v", marker, result.Marker())
	}
	for key := range actual {
		if _, isUserLabel := labels[key]; !isUserLabel {
			spec := fmt.Appendf(nil, `{"image":"a","labels":{%q:"x"}}`, key)
			if _, err := docker.Driver.ParseSpec(spec); err == nil {
				t.Errorf("labels may set %q, which the provider sets", key)
			}
		}
	}
}

func TestCheckCreate_RefusesInvalidIntent(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const maxBytes = 128<<10 - 1 // the kernel's limit counts the terminating NUL
	tooLong := strings.Repeat("x", maxBytes+1)
	envRequest, writeOnlyRequest, labelConflictRequest := f.newRequest(`"env":{"A":%q}`, tooLong[2:]), f.newRequest(`"user":"0"`), f.newRequest(`"labels":{"team":"a"}`)
	writeOnlyRequest.WriteOnlyEnv, labelConflictRequest.Labels = lease.Secrets{"A": tooLong[2:]}, lease.Labels{"team": "b"}
	for attribute, intent := range map[string]lease.Intent{
		"docker.env": envRequest.Intent, "docker.env_wo": writeOnlyRequest.Intent, "docker.labels": labelConflictRequest.Intent,
		"docker.command":    f.newRequest(`"command":["echo",%q]`, tooLong).Intent,
		"docker.entrypoint": f.newRequest(`"entrypoint":["echo",%q]`, tooLong).Intent,
	} {
		attributeErr, ok := errors.AsType[*lease.AttributeError](docker.Driver.CheckCreate(intent))
		if !ok || attributeErr.Attribute != attribute || strings.Contains(attributeErr.Error(), "xxxx") {
			t.Errorf("%s: returned %.200v", attribute, attributeErr)
		}
	}
	f.assertFailure(envRequest, diagnostic.CodeRejected, "docker.env")
	f.AssertRequestCount(f.Sys.IsWrite, 0)
	if actual := f.runAndReadOutput(`"command":["sh","-c","echo ${#A}"],"env":{"A":%q}`, tooLong[3:]); actual != fmt.Sprint(maxBytes-2) {
		t.Errorf("the longest value was received with %s bytes", actual)
	}
}

func TestCreate_AppliesHostnameAndCapabilities(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const script = `"command":["sh","-c","echo $(hostname) $(ip link set lo mtu 1400 2>/dev/null && echo admin)"],"hostname":"Web-1.test"`
	if actual := f.runAndReadOutput(script); actual != "web-1.test" {
		t.Errorf("printed %q", actual)
	}
	if actual := f.runAndReadOutput(script + `,"cap_add":["cap_net_admin"]`); actual != "web-1.test admin" {
		t.Errorf("with NET_ADMIN it printed %q", actual)
	}
	f.assertFailure(f.newRequest(`"cap_add":["NO_SUCH_CAPABILITY"]`), diagnostic.CodeRejected, "NO_SUCH_CAPABILITY")
}

// The start is not forwarded to the engine: it would need every capability of the machine that runs the tests.
func TestCreate_SetsPrivilegedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, privileged := range []bool{false, true} {
		f.respondWithError(isStart, http.StatusBadRequest, "not started")
		req := f.newRequest(`"privileged":%t`, privileged)
		f.assertFailure(req, diagnostic.CodeNotReady, "not started")
		if actual := f.Sys.InspectContainer(t, req.ID.MachineName()).HostConfig.Privileged; actual != privileged {
			t.Errorf("with privileged = %t the engine has %t", privileged, actual)
		}
	}
}

func TestCreate_RegistersNetworkAliases(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	name := backendtest.NewID().MachineName()
	var created struct{ ID string }
	f.Sys.Do(t, http.MethodPost, "/networks/create", map[string]string{"Name": name}, &created)
	for _, network := range []string{name, created.ID} {
		result := f.MustAcquireRequest(f.newRequest(`"network":%q,"network_aliases":["db","db.test"]`, network))
		joined := f.Sys.InspectContainer(t, result.Machine.NativeID).NetworkSettings.Networks
		if len(joined) != 1 || joined[name] == nil || !slices.Contains(joined[name].Aliases, "db") || !slices.Contains(joined[name].Aliases, "db.test") {
			t.Errorf("on %s it has joined %+v", network, joined[name])
		}
	}
}

func TestAcquire_ToleratesOneRestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	result := f.MustAcquireRequest(f.newRequest(`"restart":"on-failure:3","command":["sh","-c","mkdir /tmp/once && exit 1; touch /tmp/up; exec sleep 86400"],
		"healthcheck":{"test":["CMD","test","-e","/tmp/up"],"interval":"200ms"}`))
	inspected := f.Sys.InspectContainer(t, result.Machine.NativeID)
	if policy := inspected.HostConfig.RestartPolicy; inspected.RestartCount != 1 || policy.Name != "on-failure" || policy.MaximumRetryCount != 3 {
		t.Errorf("restarted %d times under %+v", inspected.RestartCount, policy)
	}
	f.MustRelease(result.ID)
}

func TestHealthcheck_OverridesImage(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	image := f.createImage(`{"Healthcheck":{"Test":["CMD","false"],"Interval":200000000}}`)
	result := f.MustAcquireRequest(f.newRequest(`"image":%q,"healthcheck":{"test":["CMD-SHELL","exit 0"],"timeout":"20s","start_period":"1m","retries":7}`, image))
	actual := f.Sys.InspectContainer(t, result.Machine.NativeID).Config.Healthcheck
	if actual.Interval != 200*time.Millisecond || actual.Timeout != 20*time.Second || actual.StartPeriod != time.Minute || actual.Retries != 7 {
		t.Errorf("the health check is %+v", actual)
	}
	f.MustRelease(result.ID)
	if result := f.MustAcquireRequest(f.newRequest(`"image":%q,"healthcheck":{"test":["NONE"]}`, image)); f.Sys.InspectContainer(t, result.Machine.NativeID).State.Health != nil {
		t.Error("the image's health check still runs")
	}
}

func TestPull_RunsOnlyOnPlatformMismatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const nativePlatform = "linux/" + runtime.GOARCH
	f.MustAcquireRequest(f.newRequest(`"platform":%q`, nativePlatform))
	f.AssertRequestCount(isPull, 0)

	host := f.startRegistry()
	f.writeRegistryLogin(host, password)
	f.MustAcquireRequest(f.newRequest(`"image":"%s/one-platform","platform":%q`, host, nativePlatform))
	f.assertFailure(f.newRequest(`"image":"%s/one-platform","platform":"linux/s390x"`, host), diagnostic.CodeRejected, "platform")
	var pulled []string
	for _, pull := range f.Sys.Proxy().FilterRequests(isPull) {
		pulled = append(pulled, pull.Query.Get("platform"))
	}
	if !slices.Equal(pulled, []string{nativePlatform, "linux/s390x"}) {
		t.Errorf("pulled for %q", pulled)
	}
}

func TestPull_SkipsImageID(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var image struct{ ID string }
	f.Sys.Do(t, http.MethodGet, "/images/"+dockerenv.Image+"/json", nil, &image)
	shortID := strings.TrimPrefix(image.ID, "sha256:")[:12]
	for _, id := range []string{image.ID, shortID, "sha256:" + shortID} {
		req := f.newRequest(`"image":%q`, id)
		f.MustAcquireRequest(req)
		if actual := f.Sys.InspectContainer(t, f.MustAcquireRequest(req).Machine.NativeID).Image; actual != image.ID {
			t.Errorf("%s resolved to the image %s", id, actual)
		}
	}
	for _, missing := range []string{fmt.Sprintf("sha256:%064d", 0), "000000000000"} {
		f.assertFailure(f.newRequest(`"image":%q`, missing), diagnostic.CodeRejected, "cannot be pulled")
	}
	f.assertFailure(f.newRequest(`"image":%q,"platform":"linux/s390x"`, shortID), diagnostic.CodeRejected, "cannot be pulled")
	f.AssertRequestCount(isPull, 0)
}
