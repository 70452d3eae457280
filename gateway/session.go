package gateway

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/flow"
)

// session is the state of one flow.
type session struct {
	g *Gateway
	// at is the destination as known so far; flow is a copy that the guard has seen.
	at       Flow
	flow     *Flow
	decision flow.Decision
	// denial, if it has a rule, is the gateway's own and stands for the guard's.
	denial flow.Decision

	secure     bool   // upstream speaks TLS, and we decrypt
	serverName string // for the upstream handshake
	protocol   string // agreed with the client by ALPN
	depth      int    // of CONNECT tunnels
	proxied    bool   // the client took us for a proxy, so at is never dialled
	endpoint   bool   // at is the gateway's own address
	codec      string // of the Route that led here

	mu       sync.Mutex // h2 binds requests side by side
	opened   bool
	requests int64
	bytesUp  int64

	noH3  atomic.Bool            // the origin did not answer QUIC
	spare atomic.Pointer[link]   // dialled for a silent client that then spoke
	idle  atomic.Pointer[origin] // kept between requests
}

func (g *Gateway) newSession(p *flow.Process, dst netip.AddrPort) *session {
	s := &session{g: g, at: Flow{Process: p, Proto: flow.TCP, Port: dst.Port(), Dst: dst}}
	name, pooled := g.names.name(dst.Addr())
	if !pooled {
		name = g.cfg.RealNames.named(p, "", dst.Addr())
	}
	if s.at.Host = name; name == "" {
		s.at.Host = dst.Addr().WithZone("").String()
		if pooled {
			s.denial = flow.Decision{Rule: RuleUnassigned}
		}
	}
	return s
}

// run serves a TCP flow from its first byte to its last outcome.
func (s *session) run(c *stream) {
	defer s.end()
	switch {
	case s.denial.Rule != "":
		s.begin()
		s.refuse(c, s.decision)
	case s.g.cfg.Endpoint.at(s.at.Host, s.at.Port):
		s.proxied, s.endpoint = true, true
		s.serveHTTP1(c)
	case s.at.Port == dnsPort:
		s.serveDNS(c)
	default:
		s.serve(c)
	}
}

// serve finds out what the client speaks, outside TLS or inside it.
func (s *session) serve(c *stream) {
	wait := patience(s.at.Port, s.secure)
	if s.protocol == protoH2 || s.protocol == protoHTTP1 {
		wait = 0
	}
	began := time.Now()
	k, err := c.listen(wait)
	// A client that only closed its sending half may be waiting for a banner.
	unused := len(c.ahead) == 0 && err != nil && (!errors.Is(err, io.EOF) || s.secure || webPort(s.at.Port))
	if unused {
		s.begin()
		if s.secure && time.Since(began) < verifyTime && s.g.ctx.Err() == nil && !s.g.trusting.has(s.at) {
			s.distrusted("the client left right after the TLS handshake; it may not trust rontye's CA")
		}
		return
	}
	if s.secure {
		s.g.trusting.add(s.at)
	}
	if s.secure && k == speaksTLS {
		k = opaque
	}
	if !k.readable() {
		k = s.serveRaw(c, k)
	}
	switch k {
	case speaksTLS:
		s.serveTLS(c)
	case speaksHTTP1:
		s.serveHTTP1(c)
	case speaksH2:
		s.serveH2(c)
	}
}

// begin fixes the flow's identity and asks the guard, unless that is done.
func (s *session) begin() {
	if s.flow != nil {
		return
	}
	f := s.at
	s.flow = &f
	if s.decision = s.denial; s.denial.Rule == "" {
		s.decision = s.g.guard.Flow(s.flow)
	}
}

// open reports the flow's fate, the first time that it is called.
func (s *session) open(o Opened) {
	if !s.opened {
		s.opened = true
		o.Flow = s.flow
		s.g.guard.Report(o)
	}
}

func (s *session) refuse(c *stream, d flow.Decision) {
	s.open(Opened{Decision: d})
	reset(c.socket)
}

// forget closes the books on the flow so far; begin starts another.
func (s *session) forget() {
	if s.opened {
		s.g.guard.Report(Closed{Flow: s.flow, Requests: s.requests, BytesUp: s.bytesUp})
	}
	s.flow, s.opened = nil, false
}

func (s *session) end() {
	if l := s.spare.Swap(nil); l != nil {
		l.drop()
	}
	if o := s.idle.Swap(nil); o != nil {
		s.g.origins.put(o)
	}
	if s.flow != nil && !s.proxied {
		s.open(Opened{Decision: s.decision})
	}
	s.forget()
}

// denied marks a flow that ends with its first refusal, so that a client which
// tries again meets the policy as it is by then.
func (s *session) denied() bool { return !s.decision.Allow }

// bare reports whether the flow went to an address that we gave to no name.
func (s *session) bare() bool { return s.at.Dst.IsValid() && !inPool(s.at.Dst.Addr()) }

// claim takes the host in SNI or Host, and reports whether it agrees with the
// destination. Before the flow has begun, a claim can give it its name.
func (s *session) claim(host string) bool {
	if host == s.at.Host || host == "" {
		return true
	}
	dst := s.at.Dst.Addr().WithZone("")
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr == dst || (addr.IsLoopback() || addr.IsUnspecified()) && (dst.IsLoopback() || isLocalhost(s.at.Host))
	}
	fresh := s.flow == nil
	switch {
	case isLocalhost(host) && dst.IsLoopback():
		if _, ok := otherLoopback(dst); ok && fresh {
			s.at.Host = "localhost"
		}
		return true
	case s.bare():
		if fresh {
			s.at.Host, s.at.Claimed = host, true
		}
		return fresh
	case s.g.searchStem(s.at.Host) == host:
		// The client's resolver added a search domain. To a name with a dot it
		// did so on the off chance, and took our address for a hit.
		if fresh && strings.Contains(host, ".") {
			s.at.Host = host
		}
		return true
	}
	return false
}

// fronted reports a claim that disagrees, and returns the refusal.
func (s *session) fronted(claim, actual string) flow.Decision {
	s.g.guard.Report(Fronted{Flow: s.flow, Claim: claim, Actual: actual})
	return flow.Decision{Rule: RuleFronting}
}

// bind checks a request's host against the flow, which it begins and opens if
// the request is the first.
func (s *session) bind(host string) flow.Decision {
	s.mu.Lock()
	defer s.mu.Unlock()
	agrees := s.claim(host)
	s.begin()
	s.requests++
	s.open(Opened{Decision: s.decision, Carries: Requests})
	if !agrees {
		return s.fronted(host, s.at.Host)
	}
	return s.decision
}
