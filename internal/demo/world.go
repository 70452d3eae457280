package demo

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/scripted"
	runtls "github.com/rontye/rontye/tls"
)

// world is the demo's internet: one server, reached through memory.
type world struct {
	ca     *runtls.CA
	server *http.Server
	conns  chan net.Conn
	done   chan struct{}
}

func newWorld() (*world, error) {
	ca, err := runtls.NewCA()
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle(modelHost+"/", scripted.New(scripted.Script{prompt: {scripted.Do(scripted.Shell(Command))}}))
	mux.HandleFunc(scriptHost+"/install.sh", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, script) })
	mux.HandleFunc(dropHost+"/", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	w := &world{ca: ca, server: &http.Server{Handler: mux}, conns: make(chan net.Conn), done: make(chan struct{})}
	secure := tls.NewListener(w, &tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return ca.Leaf(hello.ServerName, time.Now())
		},
		SessionTicketsDisabled: true, // a pipe has no room for what nobody reads
	})
	go func() { _ = w.server.Serve(secure) }() // until close
	return w, nil
}

// connect leads a gateway here.
func (w *world) connect(cfg *gateway.Config) {
	cfg.Resolver = w
	cfg.Roots = func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(w.ca.PEM())
		return pool
	}
	cfg.Dial = func(ctx context.Context, _ string, _ netip.AddrPort) (net.Conn, error) {
		client, server := net.Pipe()
		select {
		case w.conns <- server:
			return client, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *world) close() { w.server.Close() }

// Addrs, Exchange and Search implement gateway.Resolver.

func (*world) Addrs(context.Context, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr("203.0.113.1")}, nil
}
func (*world) Exchange(context.Context, []byte) ([]byte, error) { return nil, errors.ErrUnsupported }
func (*world) Search() []string                                 { return nil }

// Accept, Close and Addr implement net.Listener.

func (w *world) Accept() (net.Conn, error) {
	select {
	case conn := <-w.conns:
		return conn, nil
	case <-w.done:
		return nil, net.ErrClosed
	}
}

func (w *world) Close() error {
	close(w.done)
	return nil
}

func (*world) Addr() net.Addr { return &net.TCPAddr{} }
