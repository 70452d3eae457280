// Package tls holds what rontye needs to decrypt a run's TLS: a peek at the
// ClientHello, a CA made for the run, and the files and variables that make the
// run's clients trust it.
package tls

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
	"net/netip"
	"sync"
	"time"
)

const (
	caLife   = 10 * 365 * 24 * time.Hour
	leafLife = 30 * 24 * time.Hour
	// skew lets a client whose clock is behind accept a fresh certificate.
	skew      = 24 * time.Hour
	maxLeaves = 4096
)

// CA signs the certificates that a run's clients see. Its key lives only in
// memory, and no method gives it out.
type CA struct {
	cert    *x509.Certificate
	key     *ecdsa.PrivateKey
	leafKey func() (*ecdsa.PrivateKey, error)

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// NewCA makes an ECDSA P-256 CA.
func NewCA() (*CA, error) { return newCA("rontye run ") }

func newCA(name string) (*CA, error) {
	key, err := newKey()
	if err != nil {
		return nil, fmt.Errorf("make the CA's key: %w", err)
	}
	now := time.Now()
	template := &x509.Certificate{
		// Verifiers find an issuer by name, so no two CAs may share one.
		Subject:               pkix.Name{Organization: []string{"rontye"}, CommonName: name + rand.Text()[:10]},
		NotBefore:             now.Add(-skew),
		NotAfter:              now.Add(caLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	cert, err := sign(template, template, key, key)
	if err != nil {
		return nil, fmt.Errorf("make the CA: %w", err)
	}
	return &CA{cert: cert, key: key, leafKey: sync.OnceValues(newKey), leaves: map[string]*tls.Certificate{}}, nil
}

// PEM returns the CA's certificate.
func (ca *CA) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.cert.Raw})
}

// Leaf returns a server certificate for a name or an address, valid at now.
func (ca *CA) Leaf(host string, now time.Time) (*tls.Certificate, error) {
	ca.mu.Lock()
	defer ca.mu.Unlock()
	if c := ca.leaves[host]; c != nil && now.Add(skew).Before(c.Leaf.NotAfter) {
		return c, nil
	}
	key, err := ca.leafKey()
	if err != nil {
		return nil, fmt.Errorf("make the leaf key: %w", err)
	}
	point, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, fmt.Errorf("encode the leaf key: %w", err)
	}
	id := sha256.Sum256(point)
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"rontye"}},
		NotBefore:             now.Add(-skew),
		NotAfter:              now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		// Strict verifiers want key identifiers; Go adds one only to a CA.
		SubjectKeyId: id[:20],
	}
	if len(host) <= 64 { // the limit of a common name in RFC 5280
		template.Subject.CommonName = host
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := sign(template, ca.cert, key, ca.key)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %q: %w", host, err)
	}
	if len(ca.leaves) >= maxLeaves {
		clear(ca.leaves)
	}
	c := &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}
	ca.leaves[host] = c
	return c, nil
}

func newKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

func sign(template, parent *x509.Certificate, key, signer *ecdsa.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
