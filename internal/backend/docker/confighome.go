package docker

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	dockercontext "github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	"github.com/docker/go-connections/tlsconfig"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// A configHome is the Docker CLI's directory, or empty for a user who has no home directory.
type configHome string

func findConfigHome(env backend.Env) configHome {
	dir := env.ExpandHome(env.GetFirst("DOCKER_CONFIG"))
	if dir == "" && env.HomeDir() != "" {
		dir = filepath.Join(env.HomeDir(), ".docker")
	}
	return configHome(dir)
}

// loadConfig reads config.json. A missing one is empty.
func (h configHome) loadConfig() (*configfile.ConfigFile, error) {
	if h == "" {
		return configfile.New(""), nil
	}
	return config.Load(string(h))
}

// loadContextEndpoint reads the endpoint that `docker context create` stored.
func (h configHome) loadContextEndpoint(name string) (endpoint, error) {
	target, err := h.readContext(name)
	if err != nil {
		return target, fmt.Errorf("reading the Docker context %.80q (see `docker context ls`): %w", name, err)
	}
	return target, nil
}

func (h configHome) readContext(name string) (endpoint, error) {
	if h == "" {
		return endpoint{}, errors.New("neither HOME nor DOCKER_CONFIG is set")
	}
	contexts := store.New(filepath.Join(string(h), "contexts"), store.NewConfig(nil,
		store.EndpointTypeGetter(dockercontext.DockerEndpoint, func() any { return new(dockercontext.EndpointMeta) })))
	metadata, err := contexts.GetMetadata(name)
	if err != nil {
		return endpoint{}, err
	}
	meta, err := dockercontext.EndpointFromContext(metadata)
	if err != nil {
		return endpoint{}, err
	}
	if meta.Host == "" {
		return endpoint{}, errors.New("the context has no host")
	}
	target, err := parseHost(meta.Host)
	if err != nil || !target.isTCP() {
		return target, err
	}
	stored, err := dockercontext.WithTLSData(contexts, name, meta)
	if err == nil && (stored.TLSData != nil || stored.SkipTLSVerify) {
		target.tls, err = buildContextTLS(stored)
	}
	return target, err
}

func buildContextTLS(stored dockercontext.Endpoint) (*tls.Config, error) {
	settings := tlsconfig.ClientDefault()
	settings.InsecureSkipVerify = stored.SkipTLSVerify
	files := stored.TLSData
	if files == nil {
		return settings, nil
	}
	if files.CA != nil {
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(files.CA) {
			return nil, errors.New("the context's ca.pem contains no certificate")
		}
	}
	if files.Cert != nil || files.Key != nil {
		pair, err := tls.X509KeyPair(files.Cert, files.Key)
		if err != nil {
			return nil, err
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}
