package docker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/opts"
	"github.com/docker/go-connections/tlsconfig"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// defaultContext is the Docker CLI's name for using no context.
const defaultContext = "default"

// settings are the provider's "docker" object.
type settings struct {
	Host      string `json:"host"`
	Context   string `json:"context"`
	CertPath  string `json:"cert_path"`
	TLSVerify *bool  `json:"tls_verify"`
}

// An endpoint is an engine's address and TLS configuration.
type endpoint struct {
	// host is in the form of DOCKER_HOST, with a scheme.
	host string
	// tls is nil unless the host is tcp:// and uses TLS.
	tls *tls.Config
}

func (e endpoint) isTCP() bool { return strings.HasPrefix(e.host, "tcp://") }

// isExposed reports whether another host on the network could read the traffic.
func (e endpoint) isExposed() bool {
	if !e.isTCP() || e.tls != nil && !e.tls.InsecureSkipVerify {
		return false
	}
	_, notLoopbackErr := backend.ParseEndpoint("http" + strings.TrimPrefix(e.host, "tcp"))
	return notLoopbackErr != nil
}

// findEndpoint selects the engine as the Docker CLI does, with settings instead of its flags.
func findEndpoint(o backend.Options, home configHome, defaultHost string) (endpoint, error) {
	var s settings
	if err := backend.Decode(o.Settings, &s); err != nil {
		return endpoint{}, err
	}
	s.Host, s.Context, s.CertPath = strings.TrimSpace(s.Host), strings.TrimSpace(s.Context), strings.TrimSpace(s.CertPath)
	if s.Host != "" && s.Context != "" {
		return endpoint{}, lease.NewAttributeError("context", "cannot be set together with host")
	}
	host, context := cmp.Or(s.Host, o.Env.GetFirst("DOCKER_HOST")), s.Context
	if host == "" && context == "" {
		context = o.Env.GetFirst("DOCKER_CONTEXT")
	}
	if host == "" && context == "" {
		if o.NamedOnly {
			return endpoint{}, fmt.Errorf("%w: no Docker host or context is named", engine.ErrNotConfigured)
		}
		config, err := home.loadConfig()
		if err != nil {
			return endpoint{}, err
		}
		context = config.CurrentContext
	}
	if cmp.Or(context, defaultContext) == defaultContext {
		return s.buildDirectEndpoint(o.Env, home, host, defaultHost)
	}
	if s.CertPath != "" || s.TLSVerify != nil {
		return endpoint{}, fmt.Errorf("cert_path and tls_verify need a host: the Docker context %.80q has TLS settings of its own", context)
	}
	return home.loadContextEndpoint(context)
}

// buildDirectEndpoint returns the endpoint for a host that no context describes.
func (s settings) buildDirectEndpoint(env backend.Env, home configHome, host, defaultHost string) (endpoint, error) {
	// In the Docker CLI any non-empty value enables these variables, even "0".
	verify := s.CertPath != "" || env.GetFirst("DOCKER_TLS_VERIFY") != ""
	useTLS := verify || env.GetFirst("DOCKER_TLS") != ""
	if s.TLSVerify != nil {
		verify = *s.TLSVerify
		useTLS = useTLS || verify
	}
	if host == "" && !useTLS {
		if socket, ok := strings.CutPrefix(defaultHost, "unix://"); ok && isMissing(socket) {
			return endpoint{}, &backend.UnsetError{
				Err:        fmt.Errorf("%w: %s does not exist; start Docker, or configure its address", engine.ErrNotConfigured, socket),
				Attributes: "docker.host", Variables: "DOCKER_HOST",
			}
		}
		host = defaultHost
	}
	if socket, ok := strings.CutPrefix(host, "unix://"); ok {
		host = "unix://" + env.ExpandHome(socket)
	}
	target, err := parseHost(host)
	if err != nil || !useTLS || !target.isTCP() {
		return target, err
	}
	dir := cmp.Or(env.ExpandHome(cmp.Or(s.CertPath, env.GetFirst("DOCKER_CERT_PATH"))), string(home))
	if dir == "" {
		return target, errors.New("TLS is enabled, and there is no directory for its files: set cert_path or DOCKER_CERT_PATH")
	}
	if target.tls, err = loadTLS(dir, verify); err != nil {
		return target, fmt.Errorf("reading the TLS files in %q (cert_path or DOCKER_CERT_PATH): %w", dir, err)
	}
	return target, nil
}

// parseHost adds the default scheme and port to a host. Empty text selects the Docker CLI's default for TLS. Errors never quote
// the text, which may contain a password.
func parseHost(text string) (endpoint, error) {
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		text = strings.ToLower(scheme) + "://" + rest
	}
	host, err := opts.ParseHost(true, text)
	// The CLI parses a path with no scheme as a path on tcp://localhost, which is never intended.
	if err != nil || strings.HasPrefix(text, "/") || strings.HasPrefix(host, "fd://") {
		return endpoint{}, errors.New("the Docker host must be unix:///path, tcp://host:port, ssh://user@host or npipe:////./pipe/name")
	}
	return endpoint{host: strings.TrimRight(host, "/")}, nil
}

func loadTLS(dir string, verify bool) (*tls.Config, error) {
	options := tlsconfig.Options{CAFile: filepath.Join(dir, "ca.pem"), InsecureSkipVerify: !verify, ExclusiveRootPools: true}
	if cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"); !isMissing(cert) || !isMissing(key) {
		options.CertFile, options.KeyFile = cert, key
	}
	return tlsconfig.Client(options)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}
