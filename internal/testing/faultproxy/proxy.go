// Package faultproxy proxies an HTTP API, records every request, and drops,
// delays or responds to the ones that a test selects.
//
// Each connection serves one request. Go's client silently repeats a GET that is dropped on a
// reused connection, which would make a rule's effect depend on timing.
package faultproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// keyExchanges omits the post-quantum default, which would double the cost of each request's handshake.
var keyExchanges = []tls.CurveID{tls.CurveP256, tls.X25519}

// loadCertificate returns the certificate that all proxies of this process serve.
var loadCertificate = sync.OnceValues(func() (tls.Certificate, error) {
	certificate, key, err := env.NewCertificate("faultproxy")
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
})

// An Upstream is the server behind the proxy.
type Upstream struct {
	// URL starts with http://, https:// or unix://.
	URL string
	// CAPEM is the authority that an https upstream is checked against.
	CAPEM string
}

// Options configure a proxy's upstream and listener.
type Options struct {
	Upstream Upstream
	// TLS selects https, with the certificate that CAPEM returns.
	TLS bool
}

// A Proxy listens on loopback. Its methods are safe for concurrent use.
type Proxy struct {
	server *httptest.Server
	// lifetime bounds forwarded requests, which continue when their client disconnects.
	lifetime context.Context
	cancel   context.CancelFunc

	mu        sync.Mutex
	baseURL   string
	transport *http.Transport
	rules     []*ActiveRule
	requests  []*Request

	rewordsErrors bool
}

// Start runs a proxy until Close.
func Start(options Options) (*Proxy, error) {
	p := &Proxy{}
	if err := p.SetUpstream(options.Upstream); err != nil {
		return nil, err
	}
	certificate, err := loadCertificate()
	if err != nil {
		return nil, err
	}
	p.lifetime, p.cancel = context.WithCancel(context.Background())
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	if options.TLS {
		p.server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, CurvePreferences: keyExchanges}
		p.server.StartTLS()
	} else {
		p.server.Start()
	}
	return p, nil
}

// New runs a proxy until the test ends.
func New(tb testing.TB, options Options) *Proxy {
	tb.Helper()
	p, err := Start(options)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(p.Close)
	return p
}

// Close stops listening and aborts the requests in flight.
func (p *Proxy) Close() {
	p.cancel()
	p.server.Close()
}

// URL returns http://127.0.0.1:PORT, or its https form.
func (p *Proxy) URL() string { return p.server.URL }

// Addr returns 127.0.0.1:PORT.
func (p *Proxy) Addr() string { return p.server.Listener.Addr().String() }

// CAPEM returns the certificate to trust, or "" without TLS.
func (p *Proxy) CAPEM() string {
	certificate := p.server.Certificate()
	if certificate == nil {
		return ""
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
}

// SetUpstream routes the same URL to another server.
func (p *Proxy) SetUpstream(upstream Upstream) error {
	target, err := url.Parse(upstream.URL)
	if err != nil {
		return fmt.Errorf("upstream: %w", err)
	}
	baseURL := strings.TrimSuffix(upstream.URL, "/")
	// This transport uses only HTTP/1.1, which has reason phrases, and never repeats a request.
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	switch target.Scheme {
	case "http":
	case "https":
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(upstream.CAPEM)) {
			return errors.New("an https upstream requires a certificate in CAPEM")
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, CurvePreferences: keyExchanges}
	case "unix":
		baseURL = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", target.Path)
		}
	default:
		return fmt.Errorf("upstream %q must start with http://, https:// or unix://", upstream.URL)
	}
	p.runLocked(func() { p.baseURL, p.transport = baseURL, transport })
	return nil
}
