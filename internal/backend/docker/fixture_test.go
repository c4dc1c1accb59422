package docker_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/dockertest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

var (
	isStart  = faultproxy.MatchRoute(http.MethodPost, "/start")
	isPull   = faultproxy.MatchRoute(http.MethodPost, "/images/create")
	isRemove = faultproxy.MatchRoute(http.MethodDelete, "")
)

// A fixture contains the Docker system and the ledger of one test.
type fixture struct {
	backendtest.SystemFixture[*dockertest.System]
}

func newFixture(t *testing.T) fixture { return newFixtureOn(t, dockertest.New(t)) }

func newFixtureOn(t *testing.T, sys *dockertest.System) fixture {
	return fixture{SystemFixture: backendtest.NewSystemFixture(t, sys)}
}

// newRequest returns a request with a new ID for a container that runs sleep; attributes override its spec.
func (f fixture) newRequest(attributes string, args ...any) engine.Request {
	f.Helper()
	spec := fmt.Sprintf(`{"image":%q,"command":["sleep","86400"],%s}`, dockerenv.Image, fmt.Sprintf(attributes, args...))
	return f.NewRequest(backendtest.NewID(), json.RawMessage(spec))
}

// assertFailure requires that the acquisition fails with the code and a message that contains substring, and returns the message.
func (f fixture) assertFailure(req engine.Request, code diagnostic.Code, substring string) string {
	f.Helper()
	_, err := f.Acquire(req)
	if backendtest.AssertError(f, err, code, ""); !strings.Contains(err.Error(), substring) {
		f.Errorf("%q does not report %q", err, substring)
	}
	return err.Error()
}

// interruptCreate returns a request whose create triggered the fault and has not been observed.
func (f fixture) interruptCreate(fault faultproxy.Fault) (engine.Request, *faultproxy.ActiveRule) {
	f.Helper()
	req, rule := f.NewRequest(backendtest.NewID(), nil), f.Sys.Proxy().AddRule(faultproxy.Rule{Match: f.Sys.IsCreate, Fault: fault})
	_, err := f.WithRetryLimit(2).Acquire(req)
	backendtest.AssertError(f, err, diagnostic.CodeUncertain, "")
	return req, rule
}

// postToEngine sends a write directly to the engine.
func (f fixture) postToEngine(path string) {
	f.Helper()
	f.Sys.Do(f, http.MethodPost, path, nil, nil)
}

// createImage creates an image from the test image, with the configuration given as JSON.
func (f fixture) createImage(config string) string {
	f.Helper()
	name := backendtest.NewID().MachineName()
	f.Sys.CreateContainer(f, name, nil)
	f.Sys.Do(f, http.MethodPost, "/commit?container="+name+"&repo="+name, json.RawMessage(config), nil)
	return name
}

// readOutput waits for the container to exit, and returns its output, which must be a single write.
func (f fixture) readOutput(result engine.Result) string {
	f.Helper()
	f.postToEngine("/containers/" + result.Machine.NativeID + "/wait")
	_, stream := f.Sys.SendRequest(f, http.MethodGet, "/containers/"+result.Machine.NativeID+"/logs?stdout=1&stderr=1", nil)
	const frameHeader = 8
	return strings.TrimSpace(string(stream[min(frameHeader, len(stream)):]))
}

// assertNoSecretLeak checks that the secret is in neither message nor the ledger's files.
func (f fixture) assertNoSecretLeak(secret, message string) {
	f.Helper()
	if strings.Contains(message, secret) {
		f.Errorf("the secret is in %q", message)
	}
	files, _ := filepath.Glob(f.LedgerPath + "*")
	for _, file := range files {
		content, err := os.ReadFile(file)
		if env.Must(f, err); strings.Contains(string(content), secret) {
			f.Errorf("the secret is in %s", file)
		}
	}
}

// respondWithError injects an engine error for the next matching request.
func (f fixture) respondWithError(match func(faultproxy.Request) bool, status int, message string) {
	f.Sys.Proxy().AddRule(faultproxy.Rule{Match: match, Response: newEngineResponse(status, message)})
}

// newEngineResponse returns an error response in the engine's format.
func newEngineResponse(status int, message string) *faultproxy.Response {
	body, _ := json.Marshal(map[string]string{"message": message})
	return &faultproxy.Response{Status: status, Body: string(body), Header: http.Header{"Content-Type": {"application/json"}, "Api-Version": {"1.41"}}}
}
