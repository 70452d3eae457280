package testnet

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// Origin is a server with addresses of its own, which keeps what it receives.
// Its serving methods return it, so that they can be chained.
type Origin struct {
	V4, V6 netip.Addr

	side  *Side
	names []string

	mu       sync.Mutex
	conns    int
	requests []*Request
	received []byte
}

// Request is an HTTP request as an origin got it.
type Request struct {
	Method, Host string
	URI          string // path and query, as sent
	Proto        string // "HTTP/1.1" or "HTTP/2.0"
	TLS          bool
	Header       http.Header
	Body         []byte // the first MiB of what the handler has read
	Size         int64  // the length of all that it has read
}

const keepBytes = 1 << 20

func originV4(i int) netip.Addr { return netip.AddrFrom4([4]byte{198, 51, 100, byte(i)}) }

func originV6(i int) netip.Addr {
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, 1, 15: byte(i)})
}

// Origin adds a server to the world, with one address of each family for its
// names. A name may be "*.suffix", or a real one: it is served here all the same.
func (n *Net) Origin(names ...string) *Origin {
	n.t.Helper()
	n.mu.Lock()
	n.origins++
	i := n.origins
	n.mu.Unlock()
	if i > 254 {
		n.t.Fatal("testnet: more than 254 origins")
	}
	o := &Origin{V4: originV4(i), V6: originV6(i), side: n.World, names: names}
	n.must(n.World.addAddrs(o.V4, o.V6))
	for _, name := range names {
		n.Resolve(name, o.V4, o.V6)
	}
	return o
}

// Loopback is a server on the host side's 127.0.0.1 and ::1.
func (n *Net) Loopback() *Origin {
	return &Origin{V4: netip.MustParseAddr("127.0.0.1"), V6: netip.IPv6Loopback(), side: n.Host, names: []string{"localhost"}}
}

// Text is a handler that reads the whole request and answers with body.
func Text(body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, body)
	})
}

// Web serves HTTP on port 80 and HTTPS on port 443.
func (o *Origin) Web(h http.Handler) *Origin { return o.HTTP(80, h).HTTPS(443, h) }

// HTTP serves HTTP/1.1, and h2 by prior knowledge, without TLS.
func (o *Origin) HTTP(port uint16, h http.Handler) *Origin { return o.serve(port, h, nil) }

// HTTPS serves h2 and HTTP/1.1 with the origin's certificate. Each adjustment
// may change the configuration, such as its NextProtos or Certificates.
func (o *Origin) HTTPS(port uint16, h http.Handler, adjust ...func(*tls.Config)) *Origin {
	config := &tls.Config{Certificates: []tls.Certificate{o.Certificate()}, NextProtos: []string{"h2", "http/1.1"}}
	for _, f := range adjust {
		f(config)
	}
	return o.serve(port, h, config)
}

// Certificate is a new one from the test CA for the origin's names and addresses.
func (o *Origin) Certificate() tls.Certificate {
	return Certificate(append([]string{o.V4.String(), o.V6.String()}, o.names...)...)
}

func (o *Origin) serve(port uint16, h http.Handler, config *tls.Config) *Origin {
	server := &http.Server{Handler: o.keepRequests(h), Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	o.side.net.t.Cleanup(func() { server.Close() })
	for _, l := range o.listen(port) {
		if config != nil {
			l = tls.NewListener(l, config)
		}
		go func() { _ = server.Serve(l) }()
	}
	return o
}

func (o *Origin) keepRequests(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kept := &Request{Method: r.Method, Host: r.Host, URI: r.RequestURI, Proto: r.Proto, TLS: r.TLS != nil, Header: r.Header.Clone()}
		o.locked(func() { o.requests = append(o.requests, kept) })
		// The server looks at its own request's body to answer Expect.
		r = r.WithContext(r.Context())
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(r.Body, writerFunc(func(p []byte) {
			o.locked(func() { kept.Body, kept.Size = keep(kept.Body, p), kept.Size+int64(len(p)) })
		})), r.Body}
		h.ServeHTTP(w, r)
	})
}

// TCP runs serve for each connection, then closes it. Nil echoes.
func (o *Origin) TCP(port uint16, serve func(net.Conn)) *Origin {
	if serve == nil {
		serve = func(c net.Conn) { _, _ = io.Copy(c, c) }
	}
	ctx := o.side.net.t.Context()
	for _, l := range o.listen(port) {
		go func() {
			for {
				conn, err := l.Accept()
				if err != nil {
					return
				}
				go func() {
					defer conn.Close()
					defer context.AfterFunc(ctx, func() { conn.Close() })()
					serve(keptConn{conn, o})
				}()
			}
		}()
	}
	return o
}

// UDP answers each datagram with what reply returns, unless that is nil.
// A nil reply echoes.
func (o *Origin) UDP(port uint16, reply func([]byte) []byte) *Origin {
	if reply == nil {
		reply = bytes.Clone
	}
	for _, addr := range []netip.Addr{o.V4, o.V6} {
		conn := o.side.ListenPacket("udp", netip.AddrPortFrom(addr, port).String())
		go func() {
			buf := make([]byte, 1<<16)
			for {
				size, from, err := conn.ReadFrom(buf)
				if err != nil {
					return
				}
				o.receive(buf[:size])
				if answer := reply(buf[:size]); answer != nil {
					_, _ = conn.WriteTo(answer, from)
				}
			}
		}()
	}
	return o
}

// Requests lists the HTTP requests so far.
func (o *Origin) Requests() (requests []Request) {
	o.locked(func() {
		for _, r := range o.requests {
			requests = append(requests, *r)
		}
	})
	return requests
}

// Conns counts the TCP connections so far, those for HTTP included.
func (o *Origin) Conns() (count int) {
	o.locked(func() { count = o.conns })
	return count
}

// Received is the first MiB that TCP and UDP have read.
func (o *Origin) Received() (data string) {
	o.locked(func() { data = string(o.received) })
	return data
}

func (o *Origin) listen(port uint16) (listeners []net.Listener) {
	for _, addr := range []netip.Addr{o.V4, o.V6} {
		listeners = append(listeners, countingListener{o.side.Listen("tcp", netip.AddrPortFrom(addr, port).String()), o})
	}
	return listeners
}

func (o *Origin) receive(p []byte) { o.locked(func() { o.received = keep(o.received, p) }) }

func (o *Origin) locked(f func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f()
}

func keep(kept, p []byte) []byte { return append(kept, p[:min(len(p), keepBytes-len(kept))]...) }

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

type countingListener struct {
	net.Listener
	origin *Origin
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.origin.locked(func() { l.origin.conns++ })
	}
	return conn, err
}

type keptConn struct {
	net.Conn
	origin *Origin
}

func (c keptConn) Read(p []byte) (int, error) {
	size, err := c.Conn.Read(p)
	c.origin.receive(p[:size])
	return size, err
}

// CloseWrite lets a handler half-close.
func (c keptConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
