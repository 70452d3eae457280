package gateway

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/flow"
)

const (
	originIdle     = 30 * time.Second
	maxIdleOrigins = 256
	// recent is less than any server's keep-alive time.
	recent = time.Second
)

// origin is an HTTP connection upstream, of which either wire or mux is set.
type origin struct {
	*link
	wire *wire
	mux  multiplexed

	key       originKey
	proxy     *url.URL // takes plain requests in absolute form
	prefix    string   // makes that form of a path
	used      atomic.Bool
	private   bool // logged in, so never lent to another flow
	idleSince time.Time
}

// multiplexed is an h2 or h3 connection, with the methods of http.ClientConn.
type multiplexed interface {
	http.RoundTripper
	Reserve() error
	Release()
	InFlight() int
	Close() error
}

// originKey holds all that decided how a connection was made.
type originKey struct {
	host, serverName string
	port             uint16
	pinned           netip.Addr
	secure, offerH2  bool
	tryH3            bool
}

func (o *origin) close() {
	if _, quic := o.mux.(*h3Conn); !quic { // which has to say that it is leaving
		o.drop()
	}
	if o.mux != nil {
		o.mux.Close()
		o.drop()
	}
}

// origin returns a connection for one request. The origin may close an idle one
// at any time, so a request that cannot be sent twice gets more care.
func (s *session) origin(ctx context.Context, offerH2, replayable, fresh bool) (*origin, error) {
	usable := func(o *origin) bool { return replayable && time.Since(o.idleSince) < recent || quiet(o.socket) }
	if o := s.idle.Swap(nil); o != nil {
		if !fresh && usable(o) {
			return o, nil
		}
		o.close()
	}
	key := originKey{host: s.flow.Host, serverName: s.serverName, port: s.flow.Port, secure: s.secure, offerH2: offerH2}
	key.tryH3 = s.flow.Proto == flow.QUIC && !s.noH3.Load()
	if s.bare() {
		key.pinned = s.flow.Dst.Addr()
	}
	for !fresh {
		o := s.g.origins.take(key, replayable)
		if o == nil {
			break
		}
		allowed := !o.addr.IsValid() || s.g.guard.Address(s.flow.Process, s.flow.Host, o.addr).Allow
		switch {
		case allowed && (o.mux != nil || usable(o)):
			return o, nil
		case o.mux != nil:
			o.mux.Release()
			fresh = true
		default:
			o.close()
		}
	}
	return s.dialOrigin(ctx, key)
}

// keep holds an HTTP/1 connection for the flow's next request.
func (s *session) keep(o *origin) {
	o.idleSince = time.Now()
	if other := s.idle.Swap(o); other != nil {
		s.g.origins.put(other)
	}
}

func (s *session) dialOrigin(ctx context.Context, key originKey) (*origin, error) {
	o := &origin{key: key}
	if key.tryH3 {
		if s.dialH3(ctx, o) == nil {
			s.g.origins.put(o)
			return o, nil
		}
		// The client took our handshake for the origin's, so falling back is our job.
		s.noH3.Store(true)
		key.tryH3 = false
		o = &origin{key: key}
	}
	h2, err := key.offerH2, error(nil)
	switch {
	case key.secure:
		// HTTP/1.1 costs us least, so h2 is offered only to suit one of the two sides.
		protocols := []string{protoHTTP1}
		if key.offerH2 {
			protocols = []string{protoH2, protoHTTP1}
		}
		if h2, err = s.dialSecure(ctx, o, protocols); !key.offerH2 && alert(err) == "tls: no application protocol" {
			h2, err = s.dialSecure(ctx, o, []string{protoH2})
		}
	case h2:
		o.link, err = s.dial(ctx)
	default:
		err = s.dialPlain(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	if !h2 {
		o.wire = newWire(o.stream)
		return o, nil
	}
	conn, err := newH2Client(ctx, o.stream)
	if err == nil {
		o.mux, err = conn, conn.Reserve()
	}
	if err != nil {
		o.close()
		return nil, o.blame(err)
	}
	s.g.origins.put(o)
	return o, nil
}

func (s *session) dialSecure(ctx context.Context, o *origin, protocols []string) (h2 bool, err error) {
	if o.link, err = s.dial(ctx); err != nil {
		return false, err
	}
	agreed, err := s.g.secure(ctx, o.link, s.serverName, protocols)
	return agreed == protoH2, err
}

func (s *session) dialPlain(ctx context.Context, o *origin) (err error) {
	if o.proxy, err = s.g.proxyFor("http", s.flow.Host, s.flow.Port); err != nil {
		return err
	}
	if o.proxy == nil {
		o.link, err = s.dialDirect(ctx, "tcp")
		return err
	}
	o.link, o.prefix, err = s.dialProxy(ctx, o.proxy)
	o.prefix = "http://" + o.prefix
	return err
}

// newH2Client speaks h2 over c. net/http takes c for unencrypted, as any TLS is
// already in place.
func newH2Client(ctx context.Context, c net.Conn) (*http.ClientConn, error) {
	t := &http.Transport{
		Protocols:              onlyH2(),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHead,
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return c, nil },
	}
	return t.NewClientConn(ctx, "http", "origin:80")
}

func onlyH2() *http.Protocols {
	p := new(http.Protocols)
	p.SetUnencryptedHTTP2(true)
	return p
}

// originPool lends connections between flows. It holds HTTP/1 connections while
// they are idle, and multiplexed ones throughout.
type originPool struct {
	mu      sync.Mutex
	origins map[originKey][]*origin
	count   int
	sweep   *time.Timer
}

func (p *originPool) put(o *origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if o.mux != nil {
		o.idleSince = time.Now()
	} else if o.private || p.count >= maxIdleOrigins {
		o.close()
		return
	}
	if p.origins == nil {
		p.origins = map[originKey][]*origin{}
	}
	p.origins[o.key] = append(p.origins[o.key], o)
	if p.count++; p.sweep == nil {
		p.sweep = time.AfterFunc(originIdle, func() { p.expire(false) })
	}
}

// touch notes that a stream of an h2 connection has ended.
func (p *originPool) touch(o *origin) {
	p.mu.Lock()
	o.idleSince = time.Now()
	p.mu.Unlock()
}

// take returns the newest connection with room, on h2 with a stream reserved.
func (p *originPool) take(key originKey, replayable bool) *origin {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := p.origins[key]
	for i, o := range slices.Backward(list) {
		if o.mux != nil {
			if o.mux.Reserve() == nil {
				return o
			}
		} else if replayable || time.Since(o.idleSince) < recent {
			p.origins[key] = slices.Delete(list, i, i+1)
			p.count--
			return o
		}
	}
	return nil
}

// expire closes the connections that have been idle for too long, or all.
func (p *originPool) expire(all bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, list := range p.origins {
		p.origins[key] = slices.DeleteFunc(list, func(o *origin) bool {
			stale := all || time.Since(o.idleSince) >= originIdle && (o.mux == nil || o.mux.InFlight() == 0)
			if stale {
				o.close()
				p.count--
			}
			return stale
		})
		if len(p.origins[key]) == 0 {
			delete(p.origins, key)
		}
	}
	if p.sweep != nil && p.count > 0 {
		p.sweep.Reset(originIdle)
	} else if p.sweep != nil {
		p.sweep.Stop()
		p.sweep = nil
	}
}
