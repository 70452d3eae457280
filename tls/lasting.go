package tls

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"sync"
)

// NewLastingCA returns the certificate and the key of a new CA, for ParseCA.
func NewLastingCA() ([]byte, error) {
	ca, err := newCA("rontye gateway ")
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(ca.key)
	return append(ca.PEM(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), err
}

// ParseCA reads a CA's certificate and key from one PEM text.
func ParseCA(text []byte) (*CA, error) {
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("it is not an ECDSA CA")
	}
	return &CA{cert: pair.Leaf, key: key, leafKey: sync.OnceValues(newKey), leaves: map[string]*tls.Certificate{}}, nil
}
