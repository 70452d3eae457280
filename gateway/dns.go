package gateway

import (
	"context"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/rontye/rontye/flow"
)

const (
	dnsPort = 53
	dnsTTL  = 5
	// ednsSize is the largest datagram that passes every network unfragmented.
	ednsSize = 1232
)

// serveDNS answers queries over TCP.
func (s *session) serveDNS(c *stream) {
	for {
		c.within(headTimeout)
		query, err := readDNS(c)
		if err != nil && query == nil {
			return
		}
		answer := s.answer(query, false)
		if answer == nil {
			s.denial = flow.Decision{Rule: RuleMalformed}
			s.begin()
			s.refuse(c, s.decision)
			return
		}
		if writeDNS(c, answer) != nil {
			return
		}
	}
}

// answer returns the reply to a query, or nil if it is not one.
func (g *Gateway) answer(p *flow.Process, query []byte, udp bool) []byte {
	if g.cfg.RealNames != nil {
		return g.realAnswer(p, netip.Addr{}, query, udp)
	}
	var q dns.Message
	if q.Unpack(query) != nil || q.Response || q.OpCode != 0 || len(q.Questions) != 1 {
		return nil
	}
	reply := dns.Message{
		Header:    dns.Header{ID: q.ID, Response: true, RecursionDesired: q.RecursionDesired, RecursionAvailable: true},
		Questions: q.Questions,
	}
	reply.RCode, reply.Answers = g.lookup(p, q.Questions[0])
	limit := 512
	for _, r := range q.Additionals {
		if r.Header.Type == dns.TypeOPT {
			limit, reply.Additionals = min(max(limit, int(r.Header.Class)), ednsSize), edns()
		}
	}
	if !udp {
		limit = math.MaxUint16
	}
	packed, err := reply.Pack()
	if err != nil || len(packed) > limit {
		if reply.Answers, reply.Truncated = nil, udp; !udp {
			reply.RCode = dns.RCodeServerFailure
		}
		packed, _ = reply.Pack()
	}
	return packed
}

func edns() []dns.Resource {
	return []dns.Resource{{
		Header: dns.ResourceHeader{Name: dns.MustNewName("."), Class: ednsSize},
		Body:   &dns.OPTResource{},
	}}
}

func (g *Gateway) lookup(p *flow.Process, q dns.Question) (dns.RCode, []dns.Resource) {
	name, ok := cleanHost(q.Name.String())
	if _, err := netip.ParseAddr(name); err == nil || q.Name.Length <= 1 {
		return dns.RCodeNameError, nil
	}
	if q.Class != dns.ClassINET {
		return dns.RCodeNotImplemented, nil
	}
	if isLocalhost(name) {
		return dns.RCodeSuccess, addressRecords(q, loopback4(), netip.IPv6Loopback())
	}
	if owner, pooled := g.names.name(reversed(name)); pooled {
		target, err := dns.NewName(owner + ".")
		if owner == "" || err != nil || q.Type != dns.TypePTR {
			return dns.RCodeNameError, nil
		}
		return dns.RCodeSuccess, records(q, &dns.PTRResource{PTR: target})
	}

	looked := Looked{Process: p, Host: name, Type: strings.TrimPrefix(q.Type.String(), "Type")}
	if !ok {
		looked.Host = strings.ToLower(url.QueryEscape(strings.TrimSuffix(q.Name.String(), ".")))
		looked.Decision.Rule = RuleMalformed
		g.guard.Report(looked)
		return dns.RCodeNameError, nil
	}
	var resolve bool
	looked.Decision, resolve = g.guard.Lookup(p, flow.Target{Host: name}, uint16(q.Type))
	if stem := g.searchStem(name); !looked.Decision.Allow && stem != "" && (strings.Contains(stem, ".") || !barred(looked.Decision)) {
		// The client is walking its search list towards a name that it may use.
		// A bare word means the long name, so a rule against that stands.
		if d, _ := g.guard.Lookup(p, flow.Target{Host: stem}, uint16(q.Type)); d.Allow && d.Listed {
			return dns.RCodeNameError, nil
		}
	}
	code, answers := g.records(q, &looked, resolve && looked.Decision.Allow)
	g.guard.Report(looked)
	return code, answers
}

// records answers a decided query, and notes in l why it could not.
func (g *Gateway) records(q dns.Question, l *Looked, resolve bool) (dns.RCode, []dns.Resource) {
	switch {
	case q.Type == dns.TypeA || q.Type == dns.TypeAAAA:
		// Behind a proxy, perhaps only the proxy can resolve the name.
		if resolve && !g.behindProxy(l.Host) {
			if _, err := g.resolveFor(l.Process, l.Host, 0); err != nil {
				if l.Error, _ = explain(err, ""); notFound(err) {
					return dns.RCodeNameError, nil
				}
				return dns.RCodeServerFailure, nil
			}
		}
		v4, v6, ok := g.names.addrs(l.Host)
		if !ok {
			l.Error = "the run has looked up too many names"
			return dns.RCodeServerFailure, nil
		}
		return dns.RCodeSuccess, addressRecords(q, v4, v6)
	case q.Type == dns.TypeHTTPS || q.Type == dns.TypeSVCB || q.Type == dns.TypeALL:
		// These would bring real addresses, h3 and Encrypted ClientHello.
		return dns.RCodeSuccess, nil
	case !l.Decision.Allow:
		return dns.RCodeRefused, nil
	case !resolve:
		return dns.RCodeSuccess, nil
	}
	answer, err := g.forward(l.Host, q.Type)
	if err != nil {
		l.Error = noAnswer
		return dns.RCodeServerFailure, nil
	}
	return answer.RCode, answer.Answers
}

// forward asks in a query of our own, so that only name and type leave.
func (g *Gateway) forward(name string, t dns.Type) (answer dns.Message, err error) {
	packed, err := g.answers.get(g, t.String()+" "+name, func(ctx context.Context) ([]byte, error) {
		rooted, err := dns.NewName(name + ".")
		if err != nil {
			return nil, err
		}
		query, err := (&dns.Message{
			Header:      dns.Header{ID: uint16(rand.Uint32()), RecursionDesired: true},
			Questions:   []dns.Question{{Name: rooted, Type: t, Class: dns.ClassINET}},
			Additionals: edns(),
		}).Pack()
		if err != nil {
			return nil, err
		}
		return g.cfg.Resolver.Exchange(ctx, query)
	})
	if err == nil {
		err = answer.Unpack(packed)
	}
	return answer, err
}

func addressRecords(q dns.Question, v4, v6 netip.Addr) []dns.Resource {
	switch q.Type {
	case dns.TypeA:
		return records(q, &dns.AResource{A: v4.As4()})
	case dns.TypeAAAA:
		return records(q, &dns.AAAAResource{AAAA: v6.As16()})
	}
	return nil
}

func records(q dns.Question, body dns.ResourceBody) []dns.Resource {
	return []dns.Resource{{Header: dns.ResourceHeader{Name: q.Name, Class: q.Class, TTL: dnsTTL}, Body: body}}
}

// reversed returns the address that a reverse-lookup name stands for, or zero.
func reversed(name string) (addr netip.Addr) {
	if !strings.HasSuffix(name, ".arpa") {
		return addr
	}
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	switch labels[1] {
	case "in-addr":
		addr, _ = netip.ParseAddr(strings.Join(labels[2:], "."))
	case "ip6":
		if b, err := hex.DecodeString(strings.Join(labels[2:], "")); err == nil && len(b) == 16 {
			addr = netip.AddrFrom16([16]byte(b))
		}
	}
	return addr
}
