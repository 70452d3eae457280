package testnet

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Query is a question that reached the world's DNS server.
type Query struct {
	Name string // lower case, with no trailing dot
	Type string // such as "A"
}

// Resolve sets the addresses of a name, or of all names under "*.suffix".
// Any other name gets NXDOMAIN.
func (n *Net) Resolve(name string, addrs ...netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[name] = addrs
}

// Queries lists what the DNS server was asked so far.
func (n *Net) Queries() []Query {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.queries)
}

// Queried reports whether the DNS server was asked for a name or one under it.
func (n *Net) Queried(name string) bool {
	return slices.ContainsFunc(n.Queries(), func(q Query) bool { return strings.HasSuffix("."+q.Name, "."+name) })
}

func (n *Net) lookup(name string) []netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	addrs, found := n.names[name]
	for more := true; more && !found; {
		_, name, more = strings.Cut(name, ".")
		addrs, found = n.names["*."+name]
	}
	return addrs
}

func (n *Net) serveDNS() {
	handler := dns.HandlerFunc(n.answer)
	for _, ip := range []string{DNSV4, DNSV6} {
		address := net.JoinHostPort(ip, "53")
		for _, server := range []*dns.Server{
			{Handler: handler, PacketConn: n.World.ListenPacket("udp", address)},
			{Handler: handler, Listener: n.World.Listen("tcp", address)},
		} {
			go func() { _ = server.ActivateAndServe() }() // ends when its socket is closed
		}
	}
}

func (n *Net) answer(w dns.ResponseWriter, request *dns.Msg) {
	q := request.Question[0]
	name := strings.ToLower(strings.TrimSuffix(q.Name, "."))
	n.mu.Lock()
	n.queries = append(n.queries, Query{name, dns.TypeToString[q.Qtype]})
	n.mu.Unlock()

	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	addrs := n.lookup(name)
	if len(addrs) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: 60}
	for _, addr := range addrs {
		switch {
		case q.Qtype == dns.TypeA && addr.Is4():
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case q.Qtype == dns.TypeAAAA && addr.Is6():
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	_ = w.WriteMsg(reply)
}
