package gateway

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/rontye/rontye/tls"
)

// Config is what a Gateway is made from. Guard and CA are required.
type Config struct {
	Guard Guard
	CA    *tls.CA
	// Getenv reads the host's environment, for extra roots and for
	// HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Nil means an empty environment.
	Getenv func(string) string
	// TerminateQUIC decrypts h3, where the default is to refuse QUIC.
	TerminateQUIC bool
	// Endpoint is optional.
	Endpoint Endpoint
	// Dial opens a "tcp" or "udp" connection upstream. The default is a
	// net.Dialer.
	Dial func(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error)
	// Resolver is the host's by default.
	Resolver Resolver
	// RealNames, if set, replaces the pool of addresses.
	RealNames *RealNames
	// Roots gives the roots that upstream certificates must chain to. It is
	// called once, on first need. The default is tls.HostRoots.
	Roots func() *x509.CertPool
	// Now is the clock for caches and certificates. The default is time.Now.
	Now func() time.Time
}

// Resolver answers names upstream.
type Resolver interface {
	// Addrs resolves a name as a program on the host would. An unknown name
	// gives a *net.DNSError with IsNotFound set.
	Addrs(ctx context.Context, name string) ([]netip.Addr, error)
	// Exchange answers a packed DNS query for a type other than A and AAAA.
	Exchange(ctx context.Context, query []byte) ([]byte, error)
	// Search lists the host's search domains, in lower case with no outer dots.
	Search() []string
}

func (c Config) withDefaults() Config {
	if c.Getenv == nil {
		c.Getenv = func(string) string { return "" }
	}
	if c.Dial == nil {
		c.Dial = func(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, addr.String())
		}
	}
	if c.Resolver == nil {
		c.Resolver = newHostResolver("/etc/resolv.conf", c.Dial)
	}
	if c.Roots == nil {
		c.Roots = func() *x509.CertPool { return tls.HostRoots(c.Getenv) }
	}
	c.Roots = sync.OnceValue(c.Roots)
	if c.Now == nil {
		c.Now = time.Now
	}
	return c
}
