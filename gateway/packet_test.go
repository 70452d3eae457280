package gateway

import (
	"context"
	stdtls "crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/rontye/rontye/flow"
)

const typeA = dns.TypeA

func query(name string, t dns.Type) []byte {
	return must((&dns.Message{
		Header:    dns.Header{ID: 9},
		Questions: []dns.Question{{Name: dns.MustNewName(name + "."), Type: t, Class: dns.ClassINET}},
	}).Pack())
}

func quicInitial() []byte {
	return append([]byte{0xc0, 0, 0, 0, 1, 2, 'd', 'd', 1, 's'}, make([]byte, 1200)...)
}

// Exchange answers every query with more text than a plain datagram holds.
func (r *rig) Exchange(_ context.Context, packed []byte) ([]byte, error) {
	var m dns.Message
	if err := m.Unpack(packed); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queries = append(r.queries, m.Questions[0].Name.String())
	text := string(make([]byte, 200))
	m.Response, m.Answers = true, records(m.Questions[0], &dns.TXTResource{TXT: []string{text, text, text}})
	return m.Pack()
}

// inbox is a Sender; a refusal arrives as nil.
type inbox chan []byte

func (b inbox) Reply(data []byte) error { b <- append([]byte{}, data...); return nil }
func (b inbox) Refuse() error           { b <- nil; return nil }

func (r *rig) sendUDP(authority string, data []byte) inbox {
	box := make(inbox, 4)
	r.g.ServePacket(flow.Packet{Proto: flow.UDP, Dst: r.addr(authority), Data: data, Process: r.process, Sender: box})
	return box
}

func (r *rig) ask(name string, t dns.Type) (m dns.Message) {
	equal(r, m.Unpack(<-r.sendUDP("192.0.2.53:53", query(name, t))), nil)
	return m
}

func TestLookups(t *testing.T) {
	for _, c := range []struct {
		name     string
		t        dns.Type
		code     dns.RCode
		answers  int
		upstream string
	}{
		{"A.Test", typeA, 0, 1, "[a.test]"},
		{"a.test", dns.TypeAAAA, 0, 1, "[a.test]"},
		{"unknown.test", typeA, dns.RCodeNameError, 0, "[unknown.test]"},
		{"denied.test", typeA, 0, 1, "[]"},
		{"denied.test", dns.TypeTXT, dns.RCodeRefused, 0, "[]"},
		{"later.test", typeA, 0, 1, "[]"},
		{"later.test", dns.TypeTXT, 0, 0, "[]"},
		{"a.test", dns.TypeHTTPS, 0, 0, "[]"},
		{"a.test.corp.test", typeA, dns.RCodeNameError, 0, "[]"},
		{"localhost", typeA, 0, 1, "[]"},
		{"a\x1b.test", typeA, dns.RCodeNameError, 0, "[]"},
	} {
		t.Run(c.name+c.t.String(), func(t *testing.T) {
			r := newRig(t)
			r.ask(c.name, c.t) // the second answer comes from the cache
			m := r.ask(c.name, c.t)
			queries, _ := r.upstream()
			equal(t, fmt.Sprint(m.ID, m.RCode, len(m.Answers), queries), fmt.Sprint(9, c.code, c.answers, " ", c.upstream))
		})
	}
}

func TestResolverClientOverTCP(t *testing.T) {
	r := newRig(t)
	equal(t, r.ask("a.test", dns.TypeTXT).Truncated, true)
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return r.connect("192.0.2.53:53"), nil
	}}
	equal(t, len(must(resolver.LookupTXT(t.Context(), "a.test."))[0]), 600)
	addrs := must(resolver.LookupNetIP(t.Context(), "ip", "a.test."))
	equal(t, len(addrs), 2)
	for _, addr := range addrs {
		equal(t, addr.IsGlobalUnicast() && !addr.IsPrivate(), true)
		equal(t, must(resolver.LookupAddr(t.Context(), addr.String()))[0], "a.test.")
	}
}

func TestPoolIsExactAndBounded(t *testing.T) {
	var p namePool
	for i := range maxNames {
		v4, v6, _ := p.addrs(fmt.Sprint(i))
		for _, addr := range []netip.Addr{v4, v6} {
			if name, _ := p.name(addr); name != fmt.Sprint(i) {
				t.Fatalf("%v of name %d belongs to %q", addr, i, name)
			}
		}
	}
	_, _, ok := p.addrs("one more")
	equal(t, ok, false)
}

func (r *rig) serveUDP(port uint16, answer func([]byte) []byte) {
	c := must(net.ListenPacket("udp", "127.0.0.1:0"))
	r.Cleanup(func() { c.Close() })
	r.ports[port] = c.LocalAddr().String()
	go func() {
		buf := make([]byte, 2048)
		for n, from, err := c.ReadFrom(buf); err == nil; n, from, err = c.ReadFrom(buf) {
			_, _ = c.WriteTo(answer(buf[:n]), from)
		}
	}()
}

func TestHostResolver(t *testing.T) {
	r := newRig(t)
	r.serveUDP(53, func(q []byte) []byte { return append(q[:2], "\x82cut"...) })
	path := filepath.Join(t.TempDir(), "resolv.conf")
	equal(t, os.WriteFile(path, []byte("# x\r\nnameserver 2001:db8::1\nnameserver 192.0.2.53\r\nsearch Corp.Test. b.test\n"), 0o600), nil)
	r.serveTCP(54, func(c net.Conn) { _ = writeDNS(c, append(must(readDNS(c))[:2], "\x80whole"...)) })
	resolver := newHostResolver(path, func(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error) {
		if network == "tcp" {
			addr = netip.AddrPortFrom(addr.Addr(), 54)
		}
		return r.dialWorld(ctx, network, addr)
	})
	equal(t, fmt.Sprint(resolver.Search()), "[corp.test b.test]")
	equal(t, string(must(resolver.Exchange(t.Context(), query("a.test", dns.TypeMX)))[3:]), "whole")
}

func TestUDP(t *testing.T) {
	r := newRig(t)
	r.serveUDP(123, func(b []byte) []byte { return b })
	equal(t, string(<-r.sendUDP("a.test:123", []byte("tick"))), "tick")
	for _, host := range []string{"denied.test", "paths.test", "inward.test"} {
		equal(t, <-r.sendUDP(host+":123", []byte("tick")) == nil, true)
	}
	r.sendUDP("b.test:123", []byte("last")) // just before Close
	var sent int64
	for _, c := range reported[Closed](r) {
		sent += c.BytesUp
	}
	equal(t, sent, 8)
}

func TestBlockedProtocolsAreReportedOnce(t *testing.T) {
	r := newRig(t)
	for range 3 {
		box := r.sendUDP("a.test:8443", quicInitial())
		equal(t, string(<-box), "\xc0\x00\x00\x00\x00\x01s\x02dd\x1a\x2a\x3a\x4a")
		equal(t, <-box == nil, true)
		r.g.ServePacket(flow.Packet{Proto: flow.ICMP, Dst: r.addr("b.test:0"), Process: r.process})
	}
	opened := reported[Opened](r)
	equal(t, len(opened), 2)
	equal(t, fmt.Sprint(opened[0].Flow.Host, opened[0].Flow.Proto, opened[0].Decision.Rule), "a.testquic"+RuleQUIC)
	equal(t, opened[1].Decision.Rule, RuleProtocol)
	r.nothingLeft()
}

func TestQUICClientGivesUp(t *testing.T) {
	r := newRig(t)
	r.serveUDP(443, func(b []byte) []byte { return <-r.sendUDP("a.test:443", append([]byte{}, b...)) })
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err := quic.DialAddr(ctx, r.ports[443], &stdtls.Config{ServerName: "a.test", NextProtos: []string{"h3"}}, nil)
	if !errors.As(err, new(*quic.VersionNegotiationError)) {
		t.Errorf("got %v", err)
	}
}
