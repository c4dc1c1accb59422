package proxmox

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	apiRoot               = "/api2/json"
	defaultParallelClones = 4
	maxParallelClones     = 1000

	unlistedBridgesVariable = "CRABBOX_PROXMOX_UNLISTED_BRIDGES"
)

// settings is the provider's "proxmox" attribute.
type settings struct {
	Endpoint          string            `json:"endpoint"`
	APIToken          string            `json:"api_token"`
	Username          string            `json:"username"`
	Password          string            `json:"password"`
	CACertificate     string            `json:"ca_certificate"`
	Insecure          *bool             `json:"insecure"`
	MaxParallelClones *int              `json:"max_parallel_clones"`
	Headers           map[string]string `json:"headers"`
	UnlistedBridges   []string          `json:"unlisted_bridges"`
	ImportStorage     string            `json:"import_storage"`
}

// access contains the connection parameters resolved from the settings and the environment.
type access struct {
	baseURL         string
	credential      credential
	tls             *tls.Config
	headers         http.Header
	parallelClones  int
	unlistedBridges []string
	importStorage   string
}

func readSettings(opts backend.Options) (a access, err error) {
	var s settings
	if err := backend.Decode(opts.Settings, &s); err != nil {
		return a, err
	}
	if a.baseURL, err = s.resolveBaseURL(opts.Env); err != nil {
		return a, err
	}
	if a.credential, err = s.resolveCredential(opts.Env); err != nil {
		return a, err
	}
	if a.tls, err = s.newTLSConfig(opts.Env); err != nil {
		return a, err
	}
	if a.headers, err = s.parseHeaders(opts.Env, a.credential); err != nil {
		return a, err
	}
	if a.unlistedBridges = backend.NormalizeSet(s.UnlistedBridges); s.UnlistedBridges == nil {
		a.unlistedBridges = splitList(opts.Env.GetFirst(unlistedBridgesVariable))
	}
	a.importStorage = cmp.Or(strings.TrimSpace(s.ImportStorage), opts.Env.GetFirst(importStorageVariable))
	a.parallelClones, err = s.resolveParallelClones(opts.Env)
	return a, err
}

func (s settings) resolveBaseURL(env backend.Env) (string, error) {
	text := cmp.Or(strings.TrimSpace(s.Endpoint),
		env.GetFirst("CRABBOX_PROXMOX_API_URL", "PROXMOX_VE_ENDPOINT", "PM_VE_ENDPOINT", "PM_API_URL"))
	if text == "" {
		return "", &backend.UnsetError{
			Err:        fmt.Errorf("proxmox is %w", engine.ErrNotConfigured),
			Attributes: "proxmox.endpoint", Variables: "CRABBOX_PROXMOX_API_URL",
		}
	}
	endpoint, err := backend.ParseEndpoint(text)
	if err != nil {
		return "", fmt.Errorf("proxmox: %w", err)
	}
	return strings.TrimSuffix(endpoint.String(), apiRoot) + apiRoot, nil
}

// newTLSConfig trusts only the configured CA, which overrides a variable that disables verification,
// since that may be set for another tool.
func (s settings) newTLSConfig(env backend.Env) (*tls.Config, error) {
	caPEM, source := strings.TrimSpace(s.CACertificate), "proxmox.ca_certificate"
	if s.Insecure != nil && *s.Insecure {
		if caPEM != "" {
			return nil, errors.New("proxmox.insecure disables the check that proxmox.ca_certificate is for: set one of them")
		}
		return &tls.Config{InsecureSkipVerify: true}, nil
	}
	if file := env.GetFirst("CRABBOX_PROXMOX_CA_FILE"); caPEM == "" && file != "" {
		source = "CRABBOX_PROXMOX_CA_FILE"
		data, err := os.ReadFile(env.ExpandHome(file))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
		caPEM = string(data)
	} else if caPEM == "" {
		insecure, err := env.ParseBool("CRABBOX_PROXMOX_INSECURE_TLS", "PROXMOX_VE_INSECURE", "PM_VE_INSECURE", "PM_TLS_INSECURE")
		return &tls.Config{InsecureSkipVerify: insecure && s.Insecure == nil}, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(strings.TrimPrefix(caPEM, byteOrderMark))) {
		return nil, fmt.Errorf("%s %s", source, describeCertificateError(caPEM))
	}
	return &tls.Config{RootCAs: roots}, nil
}

var indentedPEM = regexp.MustCompile(`(?m)^[ \t]+-----(BEGIN|END) CERTIFICATE`)

// describeCertificateError explains why no certificate could be read from text.
func describeCertificateError(text string) string {
	switch {
	case strings.Contains(text, "-\x00-\x00-\x00"):
		return "is UTF-16, as PowerShell's > writes it: save it as UTF-8"
	case indentedPEM.MatchString(text):
		return "is indented, which PEM does not allow: remove the spaces before each line, or use a <<- heredoc"
	}
	return "contains no PEM certificate: use the content of /etc/pve/pve-root-ca.pem"
}

func (s settings) resolveParallelClones(env backend.Env) (int, error) {
	source := "CRABBOX_PROXMOX_MAX_PARALLEL_CLONES"
	text := cmp.Or(env.GetFirst(source), strconv.Itoa(defaultParallelClones))
	if s.MaxParallelClones != nil {
		source, text = "proxmox.max_parallel_clones", strconv.Itoa(*s.MaxParallelClones)
	}
	cloneCount, err := strconv.Atoi(text)
	if err != nil || cloneCount < 1 || cloneCount > maxParallelClones {
		return 0, fmt.Errorf("%s is %.40q: use an integer from 1 to %d", source, text, maxParallelClones)
	}
	return cloneCount, nil
}
