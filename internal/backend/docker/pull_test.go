package docker_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

const password = "sentinel-password"

// startRegistry serves the test image under any name to the user "ci", and returns its host. A
// repository named "incomplete" lacks its blobs.
func (f fixture) startRegistry() string {
	f.Helper()
	layer, err := dockerenv.BuildRootFS()
	env.Must(f, err)
	computeDigest := func(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }
	config := fmt.Appendf(nil, `{"architecture":%q,"os":"linux","author":%q,"config":{},"rootfs":{"type":"layers","diff_ids":[%q]}}`,
		runtime.GOARCH, backendtest.NewID(), computeDigest(layer))
	const manifestType = "application/vnd.oci.image.manifest.v1+json"
	manifest := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,
		"config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":%q,"size":%d},
		"layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar","digest":%q,"size":%d}]}`,
		manifestType, computeDigest(config), len(config), computeDigest(layer), len(layer))
	const indexType = "application/vnd.oci.image.index.v1+json"
	index := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"manifests":[{"mediaType":%q,"digest":%q,"size":%d,"platform":{"architecture":%q,"os":"linux"}}]}`,
		indexType, manifestType, computeDigest(manifest), len(manifest), runtime.GOARCH)
	content := map[string][]byte{"v2": nil, "index": index, computeDigest(index): index, "latest": manifest, computeDigest(manifest): manifest, computeDigest(config): config, computeDigest(layer): layer}

	listener, err := f.Sys.Engine.Listen()
	env.Must(f, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, receivedPassword, _ := r.BasicAuth()
		body, found := content[path.Base(r.URL.Path)]
		switch {
		case user != "ci" || receivedPassword != password:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"errors":[{"code":"UNAUTHORIZED","message":"refused %s"}]}`, receivedPassword)
		case !found || strings.Contains(r.URL.Path, "/incomplete/blobs/"):
			http.NotFound(w, r)
		default:
			w.Header().Set("Content-Type", manifestType)
			if bytes.Equal(body, index) {
				w.Header().Set("Content-Type", indexType)
			}
			w.Header().Set("Content-Length", fmt.Sprint(len(body)))
			_, _ = w.Write(body)
		}
	})}}
	server.Start()
	f.Cleanup(server.Close)
	return listener.Addr().String()
}

func (f fixture) writeDockerConfig(config string, args ...any) {
	f.Env["DOCKER_CONFIG"] = f.TempDir()
	docker.WriteFile(f.T, filepath.Join(f.Env["DOCKER_CONFIG"], "config.json"), fmt.Sprintf(config, args...))
}

func (f fixture) writeRegistryLogin(host, password string) {
	f.writeDockerConfig(`{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte("ci:"+password)))
}

func TestPull_AuthenticatesAndPullsOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	host := f.startRegistry()
	req := f.newRequest(`"image":"%s/private"`, host)
	f.assertFailure(req, diagnostic.CodeRejected, "docker login "+host)
	f.writeRegistryLogin(host, "sentinel-invalid")
	f.assertNoSecretLeak("sentinel", f.assertFailure(req, diagnostic.CodeRejected, "refused (sensitive)"))
	f.AssertPhase(req.ID, "")

	f.writeRegistryLogin(host, password)
	f.Sys.Proxy().ClearRequests()
	ctx, engine := f.NewEngine()
	var leases sync.WaitGroup
	for range 4 {
		req := f.newRequest(`"image":"%s/private"`, host)
		leases.Go(func() {
			if _, err := engine.Acquire(ctx, req); err != nil {
				t.Error(err)
			}
		})
	}
	leases.Wait()
	f.AssertRequestCount(faultproxy.MatchRoute(http.MethodHead, "/_ping"), 1)
	f.MustAcquireRequest(req)
	f.AssertRequestCount(isPull, 1)
	f.assertNoSecretLeak(password, "")
}

func TestPull_ReportsStreamError(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	host := f.startRegistry()
	f.writeRegistryLogin(host, password)
	f.assertFailure(f.newRequest(`"image":"%s/incomplete"`, host), diagnostic.CodeRejected, "pulling "+host)
	f.AssertRequestCount(f.Sys.IsCreate, 0)
}

// installScript adds a shell script to PATH, so the test cannot be parallel.
func installScript(t *testing.T, name, script string) {
	dir := t.TempDir()
	docker.WriteFile(t, filepath.Join(dir, name), "#!/bin/sh\n"+script+"\n")
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
}

func TestPull_UsesCredentialHelper(t *testing.T) {
	f := newFixture(t)
	host := f.startRegistry()
	req := f.newRequest(`"image":"%s/private"`, host)
	f.writeDockerConfig(`{"credHelpers":{%q:"crabbox-test"}}`, host)
	f.assertFailure(req, diagnostic.CodeRejected, "docker-credential-crabbox-test")
	installScript(t, "docker-credential-crabbox-test", `echo '{"Username":"ci","Secret":"`+password+`"}'`)
	f.MustAcquireRequest(req)
}
