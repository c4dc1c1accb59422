package agentsandbox

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

// settings are the connection settings from one source: the provider's block, or a group of variables.
type settings struct {
	Kubeconfig string `json:"kubeconfig"`
	Context    string `json:"context"`
	Namespace  string `json:"namespace"`
	Host       string `json:"host"`
	credential
	CACertificate string `json:"ca_certificate"`
	Insecure      *bool  `json:"insecure"`

	// Only the Kubernetes provider's variables set these.
	cluster, user, serverName, proxyURL string
}

// All parts of a credential are read from one source.
type credential struct {
	Token             string      `json:"token"`
	ClientCertificate string      `json:"client_certificate"`
	ClientKey         string      `json:"client_key"`
	Exec              *execPlugin `json:"exec"`
}

type execPlugin struct {
	APIVersion string            `json:"api_version"`
	Command    string            `json:"command"`
	Args       []string          `json:"args"`
	Env        map[string]string `json:"env"`
}

// usesKubeconfig reports whether the settings specify a kubeconfig, or a context, cluster or user in one.
func (s settings) usesKubeconfig() bool { return s.Kubeconfig != "" || s.hasContext() }

// readSettings returns the sources, in descending precedence.
func readSettings(o backend.Options) ([]settings, error) {
	var block settings
	if err := backend.Decode(o.Settings, &block); err != nil {
		return nil, err
	}
	for _, text := range []*string{
		&block.Kubeconfig, &block.Context, &block.Namespace, &block.Host,
		&block.Token, &block.ClientCertificate, &block.ClientKey, &block.CACertificate,
	} {
		*text = strings.TrimSpace(*text)
	}
	const prefix = "CRABBOX_AGENT_SANDBOX_"
	getEnv := o.Env.GetFirst
	crabbox := settings{
		Kubeconfig: getEnv(prefix + "KUBECONFIG"), Context: getEnv(prefix + "CONTEXT"), Namespace: getEnv(prefix + "NAMESPACE"),
		Host: getEnv(prefix + "HOST"), CACertificate: getEnv(prefix + "CA_CERTIFICATE"),
		credential: credential{
			Token: getEnv(prefix + "TOKEN"), ClientCertificate: getEnv(prefix + "CLIENT_CERTIFICATE"), ClientKey: getEnv(prefix + "CLIENT_KEY"),
		},
	}
	kube := settings{
		Kubeconfig: getEnv("KUBE_CONFIG_PATH", "KUBE_CONFIG_PATHS"), Context: getEnv("KUBE_CTX"),
		Host: getEnv("KUBE_HOST"), CACertificate: getEnv("KUBE_CLUSTER_CA_CERT_DATA"),
		credential: credential{
			Token: getEnv("KUBE_TOKEN"), ClientCertificate: getEnv("KUBE_CLIENT_CERT_DATA"), ClientKey: getEnv("KUBE_CLIENT_KEY_DATA"),
		},
		cluster: getEnv("KUBE_CTX_CLUSTER"), user: getEnv("KUBE_CTX_AUTH_INFO"),
		serverName: getEnv("KUBE_TLS_SERVER_NAME"), proxyURL: getEnv("KUBE_PROXY_URL"),
	}
	var crabboxErr, kubeErr error
	crabbox.Insecure, crabboxErr = readOptionalBool(o.Env, prefix+"INSECURE")
	kube.Insecure, kubeErr = readOptionalBool(o.Env, "KUBE_INSECURE")
	return []settings{block, crabbox, kube, {Kubeconfig: getEnv("KUBECONFIG")}}, errors.Join(crabboxErr, kubeErr)
}

func readOptionalBool(env backend.Env, name string) (*bool, error) {
	enabled, err := env.ParseBool(name)
	if env.GetFirst(name) == "" {
		return nil, err
	}
	return &enabled, err
}

// mergeSettings selects a host or a kubeconfig by the highest-precedence source that specifies a cluster.
// Lower-precedence sources supply unset values, but never those of another cluster.
func mergeSettings(sources []settings) settings {
	selectedIndex := slices.IndexFunc(sources, func(s settings) bool { return s.Host != "" || s.usesKubeconfig() })
	if selectedIndex < 0 {
		selectedIndex = len(sources) - 1
	}
	merged := settings{Host: sources[selectedIndex].Host}
	fromFile := merged.Host == "" || sources[selectedIndex].usesKubeconfig()
	for i, s := range sources {
		merged.Namespace = cmp.Or(merged.Namespace, s.Namespace)
		if fromFile {
			merged.Kubeconfig = cmp.Or(merged.Kubeconfig, s.Kubeconfig)
			if !merged.hasContext() {
				merged.Context, merged.cluster, merged.user = s.Context, s.cluster, s.user
			}
		}
		isOtherCluster := s.usesKubeconfig() || s.Host != "" && !isSameHost(s.Host, merged.Host)
		if i <= selectedIndex || !fromFile && !isOtherCluster {
			merged.mergeAccessSettings(s)
		}
	}
	return merged
}

func (s settings) hasContext() bool { return cmp.Or(s.Context, s.cluster, s.user) != "" }

func (s *settings) mergeAccessSettings(fallback settings) {
	s.credential = cmp.Or(s.credential, fallback.credential)
	s.serverName, s.proxyURL = cmp.Or(s.serverName, fallback.serverName), cmp.Or(s.proxyURL, fallback.proxyURL)
	if s.CACertificate == "" && !s.isInsecure() {
		s.CACertificate, s.Insecure = fallback.CACertificate, cmp.Or(s.Insecure, fallback.Insecure)
	}
}

func (s settings) isInsecure() bool { return s.Insecure != nil && *s.Insecure }

func isSameHost(a, b string) bool {
	a, errA := parseHost(a)
	b, errB := parseHost(b)
	return errA == nil && errB == nil && a == b
}

// parseHost also accepts a bare address, which is how some clouds report a cluster's endpoint.
func parseHost(text string) (string, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := backend.ParseEndpoint(text)
	if err != nil {
		return "", err
	}
	return u.String(), nil
}
