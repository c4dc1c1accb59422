package agentsandbox

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // registers the only auth-provider that kubectl still supports
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const defaultExecVersion = "client.authentication.k8s.io/v1beta1"

var errNoCluster = &backend.UnsetError{
	Err: engine.ErrNotConfigured, Attributes: "kubeconfig or host in the provider's " + string(Kind) + " attribute", Variables: "KUBECONFIG",
}

// loadConfig returns the client configuration, and the default namespace.
func loadConfig(o backend.Options, accountDir string) (*rest.Config, string, error) {
	sources, err := readSettings(o)
	if err != nil {
		return nil, "", err
	}
	s := mergeSettings(sources)
	if o.NamedOnly && s.Host == "" && s.Namespace == "" && !s.usesKubeconfig() {
		return nil, "", errNoCluster
	}
	config, namespace, err := s.loadBaseConfig(o.Env, accountDir)
	if err != nil {
		return nil, "", err
	}
	if config.Host, err = parseHost(cmp.Or(s.Host, config.Host)); err != nil {
		return nil, "", err
	}
	if s.credential != (credential{}) {
		config = rest.AnonymousClientConfig(config)
	}
	if provider := config.AuthProvider; provider != nil && provider.Name != "oidc" {
		return nil, "", fmt.Errorf("the kubeconfig's auth-provider %.40q was removed from Kubernetes: use its exec plugin", provider.Name)
	}
	namespace = normaliseObjectName(cmp.Or(s.Namespace, namespace, defaultNamespace))
	return config, namespace, cmp.Or(s.applyTrust(config), s.applyCredential(config, o.Env), checkNamespace(namespace))
}

// loadBaseConfig does not use client-go's deferred loader, which falls back from an empty or missing kubeconfig
// to the cluster that the process runs in.
func (s settings) loadBaseConfig(env backend.Env, accountDir string) (*rest.Config, string, error) {
	if s.Host != "" && !s.usesKubeconfig() {
		return &rest.Config{}, "", nil
	}
	if s.Kubeconfig != "" {
		return s.loadKubeconfig(env, filepath.SplitList(s.Kubeconfig))
	}
	if defaultPath := env.ExpandHome("~/.kube/config"); pathExists(defaultPath) {
		return s.loadKubeconfig(env, []string{defaultPath})
	}
	host, port := env.GetFirst("KUBERNETES_SERVICE_HOST"), env.GetFirst("KUBERNETES_SERVICE_PORT")
	switch {
	case s.hasContext():
		return nil, "", errors.New("a context is named, but there is no kubeconfig: set kubeconfig or KUBECONFIG")
	case host == "" || port == "" || s.credential != (credential{}):
		return nil, "", errNoCluster
	}
	return loadInClusterConfig(net.JoinHostPort(host, port), accountDir)
}

// pathExists also returns true for an unreadable file, so that the read error is reported.
func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

func (s settings) loadKubeconfig(env backend.Env, paths []string) (*rest.Config, string, error) {
	if strings.ContainsAny(s.Kubeconfig, "\n{") {
		return nil, "", errors.New("kubeconfig must be the path of a file, not its contents")
	}
	for i, path := range paths {
		paths[i] = env.ExpandHome(strings.TrimSpace(path))
	}
	// As with kubectl, a list may name files that are missing.
	if !slices.ContainsFunc(paths, pathExists) {
		return nil, "", fmt.Errorf("the kubeconfig %.200q does not exist", s.Kubeconfig)
	}
	name := strings.Join(paths, string(filepath.ListSeparator))
	files := &clientcmd.ClientConfigLoadingRules{Precedence: paths}
	file, err := files.Load()
	if err != nil {
		return nil, "", err
	}
	overrides := &clientcmd.ConfigOverrides{Context: api.Context{Cluster: s.cluster, AuthInfo: s.user}}
	// A refreshed OIDC token is saved to the files, as kubectl does: a refresh token may work only once.
	clientConfig := clientcmd.NewNonInteractiveClientConfig(*file, s.Context, overrides, files)
	config, err := clientConfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", fmt.Errorf("the kubeconfig %q selects no cluster: it is empty, or needs a context", name)
	}
	if err != nil {
		return nil, "", fmt.Errorf("the kubeconfig %q: %w", name, err)
	}
	namespace, _, err := clientConfig.Namespace()
	return config, namespace, err
}

func loadInClusterConfig(address, accountDir string) (*rest.Config, string, error) {
	namespace, err := os.ReadFile(filepath.Join(accountDir, "namespace"))
	if err != nil {
		return nil, "", fmt.Errorf("%w (this pod has no service account: %w)", errNoCluster, err)
	}
	return &rest.Config{
		Host: address,
		// A file, because the kubelet rotates the token.
		BearerTokenFile: filepath.Join(accountDir, "token"),
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(accountDir, "ca.crt")},
	}, string(namespace), nil
}

func (s settings) applyTrust(config *rest.Config) (err error) {
	config.ServerName = cmp.Or(s.serverName, config.ServerName)
	if s.proxyURL != "" {
		proxy, err := url.Parse(s.proxyURL)
		if err != nil || proxy.Host == "" {
			return errors.New("KUBE_PROXY_URL is not a URL")
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	switch {
	case s.CACertificate != "" && s.isInsecure():
		return errors.New("set ca_certificate or insecure, not both")
	case s.CACertificate != "":
		config.Insecure, config.CAFile = false, ""
		config.CAData, err = parsePEM("ca_certificate", s.CACertificate)
	case s.isInsecure():
		config.Insecure, config.CAFile, config.CAData = true, "", nil
	case s.Insecure != nil:
		config.Insecure = false
	}
	return err
}

func (c credential) applyCredential(config *rest.Config, env backend.Env) error {
	switch {
	case (c.ClientCertificate == "") != (c.ClientKey == ""):
		return errors.New("client_certificate and client_key must be set together, both in the provider or both in variables")
	case c.Token != "" && c.Exec != nil:
		return errors.New("set token or exec, not both")
	case c.Exec != nil && strings.TrimSpace(c.Exec.Command) == "":
		return errors.New("exec needs a command")
	case c.Exec != nil:
		config.ExecProvider = c.Exec.buildConfig(env)
	case c.Token != "":
		config.BearerToken = c.Token
	}
	if c.ClientKey == "" {
		return nil
	}
	var certificateErr, keyErr error
	config.CertData, certificateErr = parsePEM("client_certificate", c.ClientCertificate)
	config.KeyData, keyErr = parsePEM("client_key", c.ClientKey)
	return errors.Join(certificateErr, keyErr)
}

func (p execPlugin) buildConfig(env backend.Env) *api.ExecConfig {
	config := &api.ExecConfig{
		APIVersion:      cmp.Or(strings.TrimSpace(p.APIVersion), defaultExecVersion),
		Command:         env.ExpandHome(strings.TrimSpace(p.Command)),
		Args:            p.Args,
		InteractiveMode: api.NeverExecInteractiveMode,
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		config.Env = append(config.Env, api.ExecEnvVar{Name: name, Value: p.Env[name]})
	}
	return config
}

// parsePEM also accepts PEM in base64, which is how a kubeconfig and most clouds provide it.
func parsePEM(setting, text string) ([]byte, error) {
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		text = string(decoded)
	}
	if !strings.Contains(text, "-----BEGIN ") {
		return nil, lease.NewAttributeError(setting, "must be PEM text or its base64; read a file with file()")
	}
	return []byte(text), nil
}
