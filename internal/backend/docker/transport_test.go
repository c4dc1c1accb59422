package docker_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// startMutualTLSProxy starts a reverse proxy to the engine that requires a client certificate. It returns its host,
// and a function that writes the named files for a client.
func (f fixture) startMutualTLSProxy() (host string, writeTLSFiles func(dir string, names ...string) string) {
	upstream, err := url.Parse(f.Sys.Proxy().URL())
	env.Must(f, err)
	server := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(upstream))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	f.Cleanup(server.Close)

	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	env.Must(f, err)
	certificate := &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}
	files := map[string]*pem.Block{"ca.pem": certificate, "cert.pem": certificate, "key.pem": {Type: "PRIVATE KEY", Bytes: key}}
	return "tcp://" + server.Listener.Addr().String(), func(dir string, names ...string) string {
		for _, name := range names {
			docker.WriteFile(f.T, filepath.Join(dir, name), string(pem.EncodeToMemory(files[name])))
		}
		return dir
	}
}

// formatFailedChecks returns the name and detail of each check that did not pass.
func (f fixture) formatFailedChecks() (problems string) {
	f.Helper()
	connection, err := f.Connect()
	env.Must(f, err)
	for _, check := range connection.Diagnose(f.Context()) {
		if check.Result != backend.Pass {
			problems += check.Name + ": " + check.Detail + "\n"
		}
	}
	return problems
}

func TestTransport_AppliesTLSSettings(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	host, writeTLSFiles := f.startMutualTLSProxy()
	home, allFiles := t.TempDir(), []string{"ca.pem", "cert.pem", "key.pem"}
	completeDir, caOnlyDir := writeTLSFiles(filepath.Join(home, ".docker"), allFiles...), writeTLSFiles(t.TempDir(), "ca.pem")
	writeTLSFiles(docker.WriteContext(t, completeDir, "remote", host), allFiles...)
	// The certificate is for 127.0.0.1, so it does not verify under this name.
	mismatchedHost := strings.Replace(host, "127.0.0.1", "localhost", 1)

	type vars = map[string]string
	for name, c := range map[string]struct {
		env               vars
		settings, problem string
	}{
		"variables":                {env: vars{"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": completeDir}},
		"the default directory":    {env: vars{"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "HOME": home}},
		"settings":                 {env: vars{"DOCKER_HOST": host, "HOME": home, "DOCKER_CERT_PATH": caOnlyDir}, settings: `{"cert_path":"~/.docker/"}`},
		"a context":                {env: vars{"DOCKER_CONTEXT": "remote", "HOME": home}},
		"DOCKER_TLS":               {env: vars{"DOCKER_HOST": mismatchedHost, "DOCKER_TLS": "1", "HOME": home}},
		"tls_verify off":           {env: vars{"DOCKER_HOST": mismatchedHost, "DOCKER_TLS_VERIFY": "1", "HOME": home}, settings: `{"tls_verify":false}`},
		"a mismatched certificate": {env: vars{"DOCKER_HOST": mismatchedHost, "DOCKER_TLS_VERIFY": "1", "HOME": home}, problem: "x509"},
		"cert_path verifies":       {env: vars{"DOCKER_HOST": mismatchedHost}, settings: fmt.Sprintf(`{"cert_path":%q}`, completeDir), problem: "x509"},
		"no client certificate":    {env: vars{"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": caOnlyDir}, problem: "reach: "},
		"DOCKER_CERT_PATH alone":   {env: vars{"DOCKER_HOST": host, "DOCKER_CERT_PATH": completeDir}, problem: "reach: "},
	} {
		f.Env, f.Settings = c.env, json.RawMessage(c.settings)
		if actual := f.formatFailedChecks(); (actual == "") != (c.problem == "") || !strings.Contains(actual, c.problem) {
			t.Errorf("%s: diagnosed %q, expected %q", name, actual, c.problem)
		}
	}
	f.AssertRequestCount(f.Sys.IsWrite, 0)

	// The transport is not part of a lease.
	f.Env, f.Settings = vars{"DOCKER_CONTEXT": "remote", "HOME": home}, nil
	result := f.MustAcquire()
	f.Env = vars{"DOCKER_HOST": f.Sys.Engine.Host()}
	f.MustRelease(result.ID)
}

func TestTransport_UsesSSHCommand(t *testing.T) {
	f := newFixture(t)
	arguments := filepath.Join(t.TempDir(), "arguments")
	installScript(t, "ssh", fmt.Sprintf(`echo "$@" >%q; exec %q nc %s`,
		arguments, env.RequireTool(t, "busybox-static"), strings.Replace(f.Sys.Proxy().Addr(), ":", " ", 1)))
	f.Env["DOCKER_HOST"] = "ssh://ci@engine.invalid:2222"
	f.MustRelease(f.MustAcquire().ID)
	actual, err := os.ReadFile(arguments)
	env.Must(t, err)
	for _, expected := range []string{"-l ci", "-p 2222", "engine.invalid", "docker system dial-stdio"} {
		if !strings.Contains(string(actual), expected) {
			t.Errorf("ssh was run with %q, which lacks %q", actual, expected)
		}
	}
}

func TestNegotiate_HonorsPinnedVersion(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Env["DOCKER_API_VERSION"] = "1.999"
	if actual := f.formatFailedChecks(); !strings.Contains(actual, "1.999 is too new") {
		t.Errorf("diagnosed %q", actual)
	}
}

func TestNegotiate_RetriesFailedPing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.Sys.Proxy().AddRule(faultproxy.Rule{Times: 3, Response: &faultproxy.Response{Status: http.StatusServiceUnavailable}})
	f.AssertMachines(f.MustAcquire().ID, 1)
}
