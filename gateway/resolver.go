package gateway

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	resolveTimeout = 15 * time.Second
	serverTimeout  = 3 * time.Second
	answerLife     = 30 * time.Second
	failureLife    = 2 * time.Second
	maxCached      = 4096
)

// cache keeps upstream answers briefly, and asks once for all who want one.
type cache[T any] struct {
	mu      sync.Mutex
	entries map[string]*cached[T]
}

type cached[T any] struct {
	once    sync.Once
	expires time.Time // zero while the answer is awaited; guarded by the cache
	value   T
	err     error
}

func (c *cache[T]) get(g *Gateway, key string, ask func(context.Context) (T, error)) (T, error) {
	c.mu.Lock()
	e := c.entries[key]
	if e == nil || !e.expires.IsZero() && g.cfg.Now().After(e.expires) {
		if c.entries == nil || len(c.entries) >= maxCached {
			c.entries = map[string]*cached[T]{}
		}
		e = new(cached[T])
		c.entries[key] = e
	}
	c.mu.Unlock()
	e.once.Do(func() {
		ctx, cancel := context.WithTimeout(g.ctx, resolveTimeout)
		defer cancel()
		life := answerLife
		if e.value, e.err = ask(ctx); e.err != nil {
			life = failureLife
		}
		c.mu.Lock()
		e.expires = g.cfg.Now().Add(life)
		c.mu.Unlock()
	})
	return e.value, e.err
}

// resolve returns at least one address, or a *net.DNSError. Callers share the slice.
func (g *Gateway) resolve(name string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr}, nil
	}
	if isLocalhost(name) {
		return []netip.Addr{loopback4(), netip.IPv6Loopback()}, nil
	}
	return g.addrs.get(g, name, func(ctx context.Context) ([]netip.Addr, error) {
		found, err := g.cfg.Resolver.Addrs(ctx, name)
		if err != nil || len(found) == 0 {
			return nil, &net.DNSError{Err: "no answer", Name: name, IsNotFound: err == nil || notFound(err)}
		}
		addrs := make([]netip.Addr, len(found))
		for i, a := range found {
			addrs[i] = a.Unmap()
		}
		return addrs, nil
	})
}

func notFound(err error) bool {
	e, ok := errors.AsType[*net.DNSError](err)
	return ok && e.IsNotFound
}

type dialFunc = func(context.Context, string, netip.AddrPort) (net.Conn, error)

// hostResolver is the resolver of the machine that the gateway runs on.
type hostResolver struct {
	dial dialFunc
	conf func() ([]netip.Addr, []string)
}

func newHostResolver(path string, dial dialFunc) hostResolver {
	return hostResolver{dial, sync.OnceValues(func() (servers []netip.Addr, search []string) {
		conf, _ := os.ReadFile(path)
		for line := range strings.Lines(string(conf)) {
			words := strings.Fields(line)
			if len(words) < 2 {
				continue
			}
			if addr, err := netip.ParseAddr(words[1]); words[0] == "nameserver" && err == nil {
				servers = append(servers, addr)
			} else if words[0] == "search" || words[0] == "domain" {
				search = nil
				for _, word := range words[1:] {
					if domain, ok := cleanHost(word); ok {
						search = append(search, domain)
					}
				}
			}
		}
		if servers == nil { // the default that resolv.conf(5) gives
			servers = append(servers, loopback4())
		}
		return servers, search
	})}
}

func (hostResolver) Addrs(ctx context.Context, name string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

func (r hostResolver) Search() []string {
	_, search := r.conf()
	return search
}

func (r hostResolver) Exchange(ctx context.Context, query []byte) (answer []byte, err error) {
	const truncated = 0x02
	servers, _ := r.conf()
	for _, server := range servers {
		if answer, err = r.ask(ctx, "udp", server, query); err == nil && answer[2]&truncated != 0 {
			answer, err = r.ask(ctx, "tcp", server, query)
		}
		if err == nil {
			break
		}
	}
	return answer, err
}

func (r hostResolver) ask(ctx context.Context, network string, server netip.Addr, query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	c, err := r.dial(ctx, network, netip.AddrPortFrom(server, dnsPort))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { c.Close() })
	if network == "tcp" {
		if err := writeDNS(c, query); err != nil {
			return nil, err
		}
		return readDNS(c)
	}
	if _, err := c.Write(query); err != nil {
		return nil, err
	}
	buf := make([]byte, 4096)
	for {
		n, err := c.Read(buf)
		if err != nil || n > 2 && bytes.Equal(buf[:2], query[:2]) {
			return bytes.Clone(buf[:n]), err
		}
	}
}

// readDNS and writeDNS frame messages for TCP.
func readDNS(r io.Reader) ([]byte, error) {
	var size [2]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	msg := make([]byte, binary.BigEndian.Uint16(size[:]))
	_, err := io.ReadFull(r, msg)
	return msg, err
}

func writeDNS(w io.Writer, msg []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(msg))), msg...))
	return err
}
