package gateway

import (
	"context"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/rontye/rontye/flow"
)

// maxAnswers bounds each of the two generations of remembered addresses.
const maxAnswers = 1 << 15

// RealNames has the gateway give out real addresses, which stay good after it has
// gone, in place of those from its pool. It is also the Resolver to use with it.
type RealNames struct {
	// Servers are the name servers to believe.
	Servers func() []netip.Addr
	Dial    func(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error)
	// Strict reports whether only Servers can tie a name to an address for p.
	// Otherwise a query goes to the server that it was sent to, and a flow whose
	// name does not lead to its address is reported as Fronted but goes on.
	Strict func(p *flow.Process) bool

	mu       sync.Mutex
	now, old map[answerKey]answered
}

// answerKey with no name stands for the last name that led to the address.
type answerKey struct {
	name string
	addr netip.Addr
}

type answered struct {
	name     string
	believed bool
}

// NameServers lists those of a file like resolv.conf.
func NameServers(path string) []netip.Addr {
	servers, _ := newHostResolver(path, nil).conf()
	return servers
}

// Net returns a resolver that asks only Servers.
func (r *RealNames) Net() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		servers := r.Servers()
		if len(servers) == 0 {
			return nil, &net.DNSError{Err: "no name server"}
		}
		to, err := netip.ParseAddrPort(address)
		if err != nil || !slices.Contains(servers, to.Addr()) {
			to = netip.AddrPortFrom(servers[rand.N(len(servers))], dnsPort)
		}
		return r.Dial(ctx, network, to)
	}}
}

// Addrs implements Resolver.
func (r *RealNames) Addrs(ctx context.Context, name string) ([]netip.Addr, error) {
	return r.Net().LookupNetIP(ctx, "ip", name+".")
}

// Exchange implements Resolver.
func (r *RealNames) Exchange(ctx context.Context, query []byte) ([]byte, error) {
	return r.ask(ctx, r.Servers(), query)
}

// Search implements Resolver: clients apply their own search lists.
func (*RealNames) Search() []string { return nil }

func (r *RealNames) ask(ctx context.Context, servers []netip.Addr, query []byte) ([]byte, error) {
	return hostResolver{r.Dial, func() ([]netip.Addr, []string) { return servers, nil }}.Exchange(ctx, query)
}

func (r *RealNames) note(name string, addr netip.Addr, believed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.now == nil || len(r.now) >= maxAnswers {
		r.now, r.old = map[answerKey]answered{}, r.now
	}
	r.now[answerKey{name, addr}], r.now[answerKey{"", addr}] = answered{name, believed}, answered{name, believed}
}

// named returns name if it has led to addr, or for "" the last name that did.
func (r *RealNames) named(p *flow.Process, name string, addr netip.Addr) string {
	if r == nil {
		return ""
	}
	r.mu.Lock()
	a, ok := r.now[answerKey{name, addr}]
	if !ok {
		a = r.old[answerKey{name, addr}]
	}
	r.mu.Unlock()
	if !a.believed && r.Strict(p) {
		return ""
	}
	return a.name
}

// realCandidates is candidates for a flow to a real address.
func (s *session) realCandidates() ([]netip.Addr, error) {
	f, names := s.flow, s.g.cfg.RealNames
	dst := f.Dst.Addr()
	if f.Claimed && names.named(f.Process, f.Host, dst) == "" {
		if addrs, _ := s.g.resolve(f.Host); !slices.Contains(addrs, dst) {
			if d := s.fronted(f.Host, dst.String()); names.Strict(f.Process) {
				return nil, refusal(d)
			}
		}
	}
	return []netip.Addr{dst}, nil
}

// answer is Gateway.answer, for a query to the flow's destination.
func (s *session) answer(query []byte, udp bool) []byte {
	if s.g.cfg.RealNames != nil {
		return s.g.realAnswer(s.at.Process, s.at.Dst.Addr(), query, udp)
	}
	return s.g.answer(s.at.Process, query, udp)
}

// realAnswer is answer with RealNames. server is zero if the client chose none.
func (g *Gateway) realAnswer(p *flow.Process, server netip.Addr, query []byte, udp bool) []byte {
	var q dns.Message
	if q.Unpack(query) != nil || q.Response || q.OpCode != 0 || len(q.Questions) != 1 {
		return nil
	}
	question := q.Questions[0]
	reply := dns.Message{Header: dns.Header{RCode: dns.RCodeRefused, RecursionAvailable: true}}
	looked := Looked{Process: p, Type: strings.TrimPrefix(question.Type.String(), "Type")}
	name, valid := cleanHost(question.Name.String())
	var resolve bool
	if valid {
		looked.Host = name
		looked.Decision, resolve = g.guard.Lookup(p, flow.Target{Host: name}, uint16(question.Type))
	} else { // the root's keys, or a service whose name has spaces
		resolve = question.Name.Length <= 1 || !g.cfg.RealNames.Strict(p)
	}
	limit, dnssec := 512, false
	for _, r := range q.Additionals {
		if r.Header.Type == dns.TypeOPT {
			limit, dnssec, reply.Additionals = min(max(limit, int(r.Header.Class)), ednsSize), r.Header.DNSSECAllowed(), edns()
		}
	}
	var packed []byte
	switch {
	case !resolve && looked.Decision.Allow:
		// Held back until its flow is judged, which an address from the pool leads to.
		reply.RCode, reply.Answers = g.records(question, &looked, false)
	case !resolve:
		// Unlike REFUSED, this lets the client go on down its search list.
		reply.RCode = dns.RCodeNameError
	case question.Type == dns.TypeHTTPS || question.Type == dns.TypeSVCB: // these would bring Encrypted ClientHello
		reply.RCode = dns.RCodeSuccess
	default:
		if packed = g.askReal(p, server, name, q, dnssec, &reply); packed == nil {
			looked.Error, reply = noAnswer, dns.Message{Header: dns.Header{RCode: dns.RCodeServerFailure}}
		}
	}
	if valid {
		g.guard.Report(looked)
	}
	if !udp {
		limit = math.MaxUint16
	}
	if packed != nil && len(packed) <= limit {
		packed[0], packed[1] = query[0], query[1] // the id
		return packed
	}
	if packed != nil {
		reply = dns.Message{Header: reply.Header}
		reply.Truncated = true
	}
	reply.ID, reply.Response, reply.RecursionDesired, reply.Questions = q.ID, true, q.RecursionDesired, q.Questions
	packed, _ = reply.Pack() // nil refuses the query
	return packed
}

// askReal asks in a query of our own, so that only the question leaves. It
// returns the answer as it came, and in reply.
func (g *Gateway) askReal(p *flow.Process, server netip.Addr, name string, q dns.Message, dnssec bool, reply *dns.Message) []byte {
	names := g.cfg.RealNames
	servers, believed := names.Servers(), true
	if slices.Contains(servers, server) {
		servers = []netip.Addr{server}
	} else if server.IsValid() && !names.Strict(p) && g.mayAsk(p, server) {
		servers, believed = []netip.Addr{server}, false
	}
	own := dns.Message{
		Header:    dns.Header{ID: uint16(rand.Uint32()), RecursionDesired: q.RecursionDesired, CheckingDisabled: q.CheckingDisabled},
		Questions: q.Questions, Additionals: reply.Additionals,
	}
	if dnssec {
		_ = own.Additionals[0].Header.SetEDNS0(ednsSize, dns.RCodeSuccess, true) // it cannot fail
	}
	query, err := own.Pack()
	if err != nil {
		return nil
	}
	packed, err := names.ask(g.ctx, servers, query)
	if err != nil || reply.Unpack(packed) != nil {
		return nil
	}
	for _, r := range reply.Answers {
		switch body := r.Body.(type) {
		case *dns.AResource:
			names.note(name, netip.AddrFrom4(body.A), believed)
		case *dns.AAAAResource:
			names.note(name, netip.AddrFrom16(body.AAAA).Unmap(), believed)
		}
	}
	return packed
}

// mayAsk reports whether a server of the client's choice may get its query. One on
// this machine, as for a bridge's guests, knows names that no other does.
func (g *Gateway) mayAsk(p *flow.Process, server netip.Addr) bool {
	d := g.guard.Address(p, server.String(), netip.AddrPortFrom(server, dnsPort))
	return d.Allow || d.Rule == "own-address"
}

// Flows counts the flows and queries in progress.
func (g *Gateway) Flows() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.flows
}

// unspliced hides a socket from io.Copy. Splicing holds two pipes for each open
// flow, which a whole machine's flows would run out of.
func (g *Gateway) unspliced(c net.Conn) net.Conn {
	type halfCloser interface {
		net.Conn
		CloseWrite() error
	}
	if tcp, ok := c.(*net.TCPConn); ok && g.cfg.RealNames != nil {
		return struct{ halfCloser }{tcp}
	}
	return c
}
