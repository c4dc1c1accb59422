package docker

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// WriteFile writes a file and creates its parent directories.
func WriteFile(t *testing.T, path, content string) {
	t.Helper()
	env.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	env.Must(t, os.WriteFile(path, []byte(content), 0o700))
}

// WriteContext stores a context as the Docker CLI does, and returns the directory for its TLS files.
func WriteContext(t *testing.T, configDir, name, host string) string {
	t.Helper()
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	WriteFile(t, filepath.Join(configDir, "contexts", "meta", id, "meta.json"),
		fmt.Sprintf(`{"Name":%q,"Metadata":{},"Endpoints":{"docker":{"Host":%q,"SkipTLSVerify":false}}}`, name, host))
	return filepath.Join(configDir, "contexts", "tls", id, "docker")
}

func TestFindEndpoint_MatchesDockerCLI(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	socket, configDir := filepath.Join(home, "default.sock"), filepath.Join(home, ".docker")
	WriteFile(t, socket, "")
	WriteFile(t, filepath.Join(configDir, "config.json"), `{"currentContext":"current"}`)
	WriteFile(t, filepath.Join(home, "malformed", "config.json"), "{")
	WriteContext(t, configDir, "current", "unix:///current.sock")
	WriteContext(t, configDir, "other", "ssh://ci@other.invalid")

	type vars = map[string]string
	for name, c := range map[string]struct {
		settings            string
		env                 vars
		namedOnly, noSocket bool
		host, err           string
		unconfigured        bool
	}{
		"the default socket":              {host: "unix://" + socket},
		"no default socket":               {noSocket: true, unconfigured: true},
		"no host or context specified":    {env: vars{"HOME": home}, namedOnly: true, unconfigured: true},
		"a named host":                    {env: vars{"DOCKER_HOST": " TCP://a.invalid/\r\n"}, namedOnly: true, host: "tcp://a.invalid:2375"},
		"a host with no scheme":           {env: vars{"DOCKER_HOST": "a.invalid:99"}, host: "tcp://a.invalid:99"},
		"a socket under home":             {settings: `{"host":"unix://~/d.sock"}`, env: vars{"HOME": home}, host: "unix://" + home + "/d.sock"},
		"the current context":             {env: vars{"HOME": home}, host: "unix:///current.sock"},
		"DOCKER_CONFIG":                   {env: vars{"DOCKER_CONFIG": configDir}, host: "unix:///current.sock"},
		"DOCKER_CONTEXT":                  {env: vars{"HOME": home, "DOCKER_CONTEXT": "other"}, host: "ssh://ci@other.invalid"},
		"the default context":             {env: vars{"HOME": home, "DOCKER_CONTEXT": "default"}, host: "unix://" + socket},
		"DOCKER_HOST overrides a context": {env: vars{"HOME": home, "DOCKER_CONTEXT": "other", "DOCKER_HOST": "unix:///a"}, host: "unix:///a"},
		"host overrides DOCKER_HOST":      {settings: `{"host":"unix:///b"}`, env: vars{"DOCKER_HOST": "unix:///a"}, host: "unix:///b"},
		"context overrides DOCKER_HOST":   {settings: `{"context":"current"}`, env: vars{"HOME": home, "DOCKER_HOST": "unix:///a"}, host: "unix:///current.sock"},
		"TLS is ignored for a socket":     {env: vars{"DOCKER_HOST": "unix:///a", "DOCKER_TLS_VERIFY": "1"}, host: "unix:///a"},
		"host and context":                {settings: `{"host":"unix:///a","context":"other"}`, err: "together with host"},
		"a context and cert_path":         {settings: `{"cert_path":"/a"}`, env: vars{"HOME": home}, err: "TLS settings of its own"},
		"an unknown context":              {env: vars{"HOME": home, "DOCKER_CONTEXT": "missing"}, err: `context "missing"`},
		"a malformed config":              {env: vars{"HOME": home, "DOCKER_CONFIG": "~/malformed"}, err: "config.json"},
		"a bare path":                     {env: vars{"DOCKER_HOST": "/run/a.sock"}, err: "unix:///path"},
		"another scheme":                  {env: vars{"DOCKER_HOST": "https://me:hunter2@a.invalid"}, err: "tcp://host:port"},
		"an ssh password":                 {env: vars{"DOCKER_HOST": "ssh://me:hunter2@a.invalid"}, err: "no password"},
		"no certificates":                 {env: vars{"HOME": home, "DOCKER_HOST": "a.invalid", "DOCKER_TLS_VERIFY": "0"}, err: configDir + "/ca.pem"},
		"no directory for certificates":   {env: vars{"DOCKER_HOST": "a.invalid", "DOCKER_TLS_VERIFY": "1"}, err: "set cert_path"},
		"a non-numeric version":           {env: vars{"DOCKER_API_VERSION": "new"}, err: "DOCKER_API_VERSION"},
	} {
		t.Run(name, func(t *testing.T) {
			defaultHost := "unix://" + socket
			if c.noSocket {
				defaultHost += ".missing"
			}
			opened, err := openConnection(backend.Options{
				Settings: json.RawMessage(c.settings), NamedOnly: c.namedOnly, Env: func(name string) string { return c.env[name] },
			}, defaultHost)
			if conn, ok := opened.(*connection); ok {
				if conn.endpoint.host != c.host {
					t.Errorf("selected %s, expected %q", conn.endpoint.host, c.host)
				}
				return
			}
			if c.host != "" || errors.Is(err, engine.ErrNotConfigured) != c.unconfigured ||
				!strings.Contains(err.Error(), c.err) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("returned %v, expected %+v", err, c)
			}
		})
	}
}

func TestEndpoint_PlainTCPIsExposedBeyondLoopback(t *testing.T) {
	t.Parallel()
	for host, expected := range map[string]bool{"tcp://a.invalid:2375": true, "tcp://127.0.0.1:1": false, "ssh://a.invalid": false} {
		if actual := (endpoint{host: host}).isExposed(); actual != expected {
			t.Errorf("%s: exposed = %v", host, actual)
		}
	}
}

func TestCredentials_UseLegacyDockerHubKey(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	WriteFile(t, filepath.Join(dir, "config.json"), `{"auths":{"https://index.docker.io/v1/":{"auth":"bWU6aHVudGVyMg=="}}}`)
	for domain, expected := range map[string]string{"docker.io": "hunter2", "other.invalid": ""} {
		if _, secrets, err := configHome(dir).readCredentials(domain); err != nil || secrets["password"] != expected {
			t.Errorf("%s: returned %q, %v; expected %q", domain, secrets["password"], err, expected)
		}
	}
}
