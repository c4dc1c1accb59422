package proxmoxsim

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"time"
)

// newCertificate creates a loopback certificate signed by issuer, or a root CA if issuer is nil.
func newCertificate(issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generate a key: %w", err)
	}
	cert := &x509.Certificate{NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0)}
	if issuer == nil {
		cert.Subject = pkix.Name{CommonName: "Proxmox Virtual Environment", OrganizationalUnit: []string{newUUID()}}
		cert.IsCA, cert.BasicConstraintsValid, cert.KeyUsage = true, true, x509.KeyUsageCertSign
		issuer = &tls.Certificate{Leaf: cert, PrivateKey: key}
	} else {
		cert.Subject = pkix.Name{CommonName: Node1}
		cert.DNSNames, cert.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, issuer.Leaf, &key.PublicKey, issuer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	if cert, err = x509.ParseCertificate(der); err != nil {
		return nil, fmt.Errorf("parse a new certificate: %w", err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: cert}, nil
}

func encodePEM(cert *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Leaf.Raw})
}

func computeFingerprint(cert *tls.Certificate) string {
	sum := sha256.Sum256(cert.Leaf.Raw)
	return formatColonHex(sum[:])
}

func formatColonHex(b []byte) string { return strings.ReplaceAll(fmt.Sprintf("% X", b), " ", ":") }

// Fingerprint is the SHA-256 fingerprint of the cluster's root CA.
func (s *Server) Fingerprint() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return computeFingerprint(s.rootCA)
}

// ReplaceRootCA changes the cluster's identity at the same URL. The
// certificate served over TLS is unchanged, like a custom certificate.
func (s *Server) ReplaceRootCA() {
	ca, err := newCertificate(nil)
	if err != nil {
		panic(err)
	}
	s.withLock(func() { s.rootCA = ca })
}

func (s *Server) listCertificates(c *call) (any, error) {
	newRow := func(filename string, cert *tls.Certificate) object {
		return object{
			"filename": filename, "fingerprint": computeFingerprint(cert), "pem": string(encodePEM(cert)),
			"subject": cert.Leaf.Subject.String(), "notbefore": cert.Leaf.NotBefore.Unix(), "notafter": cert.Leaf.NotAfter.Unix(),
		}
	}
	n := s.nodes[c.node]
	if n.certificate == nil {
		var err error
		if n.certificate, err = newCertificate(s.rootCA); err != nil {
			return nil, err
		}
	}
	return []object{newRow("pve-ssl.pem", n.certificate), newRow("pve-root-ca.pem", s.rootCA)}, nil
}
