package tls

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
)

// MaxHello limits the records that carry a ClientHello, in bytes.
const MaxHello = 128 << 10

const extensionECH = 0xfe0d

// Hello is what a ClientHello claims.
type Hello struct {
	ServerName string // as sent; empty if there is no SNI
	Protocols  []string
	// Encrypted means that the server may go by another, hidden name.
	Encrypted bool
}

// ReadHello reads a ClientHello, over however many records and reads it spans.
// It also returns every byte that it took from r, for the caller to replay.
func ReadHello(r io.Reader) (Hello, []byte, error) {
	var (
		raw   bytes.Buffer
		hello *Hello
	)
	// crypto/tls is the parser, so a peek and a handshake cannot disagree.
	err := tls.Server(readOnly{r: io.TeeReader(io.LimitReader(r, MaxHello), &raw)}, &tls.Config{
		GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = &Hello{h.ServerName, h.SupportedProtos, slices.Contains(h.Extensions, extensionECH)}
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	if hello == nil {
		return Hello{}, raw.Bytes(), fmt.Errorf("read the ClientHello: %w", err)
	}
	return *hello, raw.Bytes(), nil
}

// readOnly keeps the alert that ends a peek from reaching the client.
type readOnly struct {
	net.Conn
	r io.Reader
}

func (c readOnly) Read(p []byte) (int, error) { return c.r.Read(p) }
func (readOnly) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
