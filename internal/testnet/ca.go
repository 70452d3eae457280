package testnet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

type authority struct {
	cert tls.Certificate
	pem  string
}

var testCA = sync.OnceValue(func() authority {
	cert := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "testnet CA"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	certPEM, _ := PEM(cert)
	return authority{cert, certPEM}
})

// Certificate is one that the test CA issues for names and addresses.
func Certificate(hosts ...string) tls.Certificate {
	ca := testCA()
	return sign(leaf(hosts), &ca.cert)
}

// SelfSigned is a certificate that nothing trusts.
func SelfSigned(hosts ...string) tls.Certificate { return sign(leaf(hosts), nil) }

// ClientTLS trusts the test CA alone.
func ClientTLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(testCA().cert.Leaf)
	return &tls.Config{RootCAs: roots}
}

// PEM gives a certificate in the form that real servers read.
func PEM(cert tls.Certificate) (certPEM, keyPEM string) {
	key := sure(x509.MarshalPKCS8PrivateKey(cert.PrivateKey))
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func leaf(hosts []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "testnet origin"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func sign(template *x509.Certificate, issuer *tls.Certificate) tls.Certificate {
	key := sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der := sure(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: sure(x509.ParseCertificate(der))}
}

// sure is for calls that only a mistake in the test can fail.
func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
