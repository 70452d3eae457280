// Package gateway is what happens to a captured flow: DNS, TLS termination,
// HTTP/1.1, h2, h3, WebSocket, raw TCP and UDP, and the upstream dial.
//
// It knows no policy, model protocol or record. A Guard makes each decision and
// hears each outcome, and a Stage inspects an exchange inline.
package gateway

import (
	"context"
	"crypto/tls"
	"net/netip"
	"sync"
	"time"

	"github.com/rontye/rontye/flow"
)

const (
	// maxFlows counts TCP connections, UDP flows and DNS queries in progress.
	maxFlows = 16384
	// maxHead limits the head of a request or a response, in bytes.
	maxHead = 256 << 10
	// headTimeout limits a head or a handshake, from its first byte.
	headTimeout = time.Minute
	// closeGrace lets what a process sent just before its exit get out.
	closeGrace = 200 * time.Millisecond
)

// Gateway implements flow.Handler.
type Gateway struct {
	cfg       Config
	guard     Guard
	proxyFor  proxyFunc
	serverTLS *tls.Config
	tickets   tls.ClientSessionCache
	names     namePool
	addrs     cache[[]netip.Addr]
	answers   cache[[]byte]
	origins   originPool
	packets   packetFlows
	trusting  trusting

	closing chan struct{}   // closed when Close begins
	ctx     context.Context // ends when the grace is over
	cancel  context.CancelFunc

	mu     sync.Mutex
	closed bool
	flows  int
	wg     sync.WaitGroup
}

// New returns a gateway. It does no I/O.
func New(cfg Config) *Gateway {
	cfg = cfg.withDefaults()
	g := &Gateway{
		cfg:       cfg,
		guard:     cfg.Guard,
		proxyFor:  hostProxy(cfg.Getenv),
		serverTLS: serverConfig(),
		tickets:   tls.NewLRUClientSessionCache(256),
		closing:   make(chan struct{}),
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// ServeStream serves a captured connection and closes it.
func (g *Gateway) ServeStream(st flow.Stream) {
	open, room := g.enter()
	if !open {
		reset(st.Conn)
		return
	}
	defer g.leave()
	c := g.newStream(st.Conn)
	defer c.Close()
	c.unread(st.Ahead)
	s := g.newSession(st.Process, st.Dst)
	if !room {
		s.denial = flow.Decision{Rule: RuleLimit}
	}
	s.run(c)
}

// Close ends every flow, and returns once the last outcome has been reported.
// Flows get 200 ms to end by themselves. It waits for calls to the Guard and to
// stages, so their owner must release any that block.
func (g *Gateway) Close() error {
	g.mu.Lock()
	if !g.closed {
		g.closed = true
		close(g.closing)
	}
	g.mu.Unlock()
	grace := time.AfterFunc(closeGrace, g.cancel)
	g.wg.Wait()
	grace.Stop()
	g.origins.expire(true)
	g.cancel()
	return nil
}

// enter counts a flow in, unless the gateway is closed. One for which there is
// no room is counted too, so that Close waits for its refusal to be reported.
func (g *Gateway) enter() (open, room bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return false, false
	}
	g.flows++
	g.wg.Add(1)
	return true, g.flows <= maxFlows
}

func (g *Gateway) leave() {
	g.mu.Lock()
	g.flows--
	g.mu.Unlock()
	g.wg.Done()
}
