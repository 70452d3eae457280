package gateway

import (
	"bufio"
	stdtls "crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/flow"
)

func TestRawWithHalfClose(t *testing.T) {
	for _, text := range []string{"\x00binary", "SSH-2.0-x\r\n", "word", "", strings.Repeat("\x01", 1<<20)} {
		r := newRig(t)
		r.serveTCP(7000, func(c net.Conn) { fmt.Fprint(c, must(io.Copy(io.Discard, c))) })
		c := r.connect("a.test:7000")
		send(c, text)
		_ = c.CloseWrite()
		equal(t, string(must(io.ReadAll(c))), fmt.Sprint(len(text)))
		equal(t, only[Opened](r).Carries == Bytes, text != "")
		equal(t, only[Closed](r).BytesUp, int64(len(text)))
	}
}

func TestServerSpeaksFirst(t *testing.T) {
	for _, secure := range []bool{false, true} {
		r := newRig(t)
		r.serveTCP(25, func(c net.Conn) {
			if secure {
				c = stdtls.Server(c, r.worldTLS())
			}
			send(c, "220 ready\n")
			echo(c)
		})
		var c net.Conn = r.connect("a.test:25")
		if secure {
			c = stdtls.Client(c, &stdtls.Config{ServerName: "a.test", RootCAs: roots(r.ca)})
		}
		in := bufio.NewReader(c)
		equal(t, must(in.ReadString('\n')), "220 ready\n")
		send(c, "EHLO me\n")
		equal(t, must(in.ReadString('\n')), "EHLO me\n")
		c.Close()
		closed := reported[Closed](r) // a late ClientHello makes two flows
		equal(t, closed[len(closed)-1].BytesUp, 8)
	}
}

func TestSlowClientIsNoRelay(t *testing.T) {
	for _, host := range []string{"readonly.test", "later.test"} {
		r := newRig(t)
		r.serveTCP(25, func(c net.Conn) {
			readHead(bufio.NewReader(c))
			send(c, "HTTP/1.0 204 No Content\r\n\r\n")
		})
		c := r.connect(host + ":25")
		time.Sleep(doubtWait)
		send(c, "GET / HTTP/1.0\r\n\r\n")
		contains(t, readHead(bufio.NewReader(c)), "204")
		equal(t, only[Opened](r).Carries, Requests)
	}
}

func TestAnswerToGreetingIsDecided(t *testing.T) {
	r := newRig(t)
	got := make(chan []byte, 1)
	r.serveTCP(25, func(c net.Conn) {
		send(c, "+")
		data, _ := io.ReadAll(c)
		got <- data
	})
	c := r.connect("readonly.test:25")
	must(c.Read(make([]byte, 1)))
	send(c, "\x00loot")
	equal(t, string(<-got), "")
	equal(t, reported[Opened](r)[1].Decision.Rule, "unsaid")
}

func TestRawRefusals(t *testing.T) {
	for authority, rule := range map[string]string{
		"denied.test:22": "deny it", "paths.test:443": "allow it", "later.test:22": "unsaid", "28.64.3.3:80": RuleUnassigned,
	} {
		r := newRig(t)
		equal(t, r.talk(authority, "SSH-2.0-x\r\n"), "")
		o := only[Opened](r)
		equal(t, fmt.Sprint(o.Decision.Allow, o.Decision.Rule, o.Carries), fmt.Sprint(false, rule, Nothing))
		r.nothingLeft()
	}
}

func TestStallingDodgesNothing(t *testing.T) {
	const request = "GET /denied HTTP/1.0\r\n\r\n"
	start := func(t *testing.T, host string) (*rig, net.Conn) {
		t.Parallel()
		r := newRig(t)
		r.serveTCP(25, func(c net.Conn) {
			send(c, "+")
			if got, _ := io.ReadAll(c); strings.Contains(string(got), "\n") || strings.Contains(string(got), "b.test") {
				t.Errorf("the server got %q", got)
			}
		})
		return r, r.connect(host + ":25")
	}
	t.Run("HTTP after a banner", func(t *testing.T) {
		_, c := start(t, "a.test")
		must(c.Read(make([]byte, 1)))
		send(c, request)
		contains(t, readHead(bufio.NewReader(c)), "403")
	})
	t.Run("TLS after a banner", func(t *testing.T) {
		r, c := start(t, "pinned.test")
		must(c.Read(make([]byte, 1)))
		_ = stdtls.Client(c, &stdtls.Config{ServerName: "b.test", RootCAs: roots(r.worldCA)}).Handshake()
		equal(t, only[Fronted](r).Claim, "b.test")
	})
	t.Run("in the request line", func(t *testing.T) {
		r, c := start(t, "a.test")
		send(c, "BREW /den")
		must(c.Read(make([]byte, 1)))
		send(c, "ied HTTP/1.0\r\n\r\n")
		_, _ = io.ReadAll(c)
		equal(t, reported[Opened](r)[1].Decision.Rule, RuleMalformed)
	})
	t.Run("per request", func(t *testing.T) {
		r, c := start(t, "paths.test")
		time.Sleep(2 * doubtWait)
		send(c, request)
		contains(t, readHead(bufio.NewReader(c)), "403")
		r.nothingLeft()
	})
}

func TestPassthrough(t *testing.T) {
	r := newRig(t)
	r.serveHTTP(h2, hello)
	tr := r.transport(h2)
	tr.TLSClientConfig.RootCAs = roots(r.worldCA)
	equal(t, fetch(tr, get("https://pinned.test")).body, "hello pinned.test")
	o := only[Opened](r)
	equal(t, o.Uninspected && o.Flow.Proto == flow.TLS, true)
}

func TestHandshakeOutcomes(t *testing.T) {
	t.Run("CA rejected", func(t *testing.T) {
		r := newRig(t)
		_ = stdtls.Client(r.connect("a.test:443"), &stdtls.Config{ServerName: "a.test", RootCAs: roots(r.worldCA)}).Handshake()
		o := only[Opened](r)
		contains(t, o.Error, "rejected")
		contains(t, o.Hint, "passthrough")
		r.nothingLeft()
	})
	t.Run("client certificate", func(t *testing.T) {
		r := newRig(t)
		config := r.worldTLS()
		config.ClientAuth = stdtls.RequireAnyClientCert
		r.serveTCP(443, func(c net.Conn) { echo(stdtls.Server(c, config)) })
		equal(t, fetch(r.transport(https), get("https://a.test")).err != nil, true)
		x := only[Finished](r)
		contains(t, x.Error, "client certificate")
		contains(t, x.Hint, "passthrough")
	})
	t.Run("unused and resumed", func(t *testing.T) {
		r := newRig(t)
		config := &stdtls.Config{ServerName: worldAddr, RootCAs: roots(r.ca), ClientSessionCache: stdtls.NewLRUClientSessionCache(1)}
		for i := range 2 {
			c := stdtls.Client(r.connect(worldAddr+":443"), config)
			equal(t, c.Handshake(), nil)
			_ = c.CloseWrite()
			_, _ = io.ReadAll(c)
			equal(t, c.ConnectionState().DidResume, i == 1)
		}
		equal(t, reported[Opened](r)[1].Carries, Nothing)
		r.nothingLeft()
	})
}

func checkSniffIsFinal(t interface{ Fatalf(string, ...any) }, b []byte) {
	whole := sniff(b)
	for i := range min(len(b), 512) {
		if k := sniff(b[:i]); k != unsure && k != whole {
			t.Fatalf("%q is %d, but %q is %d", b[:i], k, b, whole)
		}
	}
}

func TestSniffIsFinal(t *testing.T) {
	piece := rapid.SampledFrom([]string{"GET", " ", "/", "HTTP/1.1", "\r", "\n", "\x16", "\x03", "\x00", "PRI * HTTP/2.0", "é", "\t"})
	rapid.Check(t, func(t *rapid.T) {
		checkSniffIsFinal(t, []byte(strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "")))
	})
}

// FuzzParsers covers each parser of this package that reads a peer's bytes.
func FuzzParsers(f *testing.F) {
	f.Add([]byte("GET / HTTP/1.1\r\nHost: a.test\r\na: b\r\n\r\n"))
	f.Add([]byte("[::1]:80"))
	f.Add(query("1.0.64.28.in-addr.arpa", typeA))
	f.Add(quicInitial())
	r := newRig(f)
	r.discard = true
	f.Fuzz(func(t *testing.T, b []byte) {
		checkSniffIsFinal(t, b)
		if isQUIC(b) && len(versionNegotiation(b)) > len(b) {
			t.Error("the reply is larger than the packet")
		}
		r.g.answer(nil, b, true)
		if host, port, ok := splitAuthority(string(b)); ok {
			again, _, _ := splitAuthority(joinAuthority(host, port))
			equal(t, again, host)
		}
		near, far := net.Pipe()
		far.Close()
		if req, err := newWire(&stream{Conn: near, socket: near, ahead: b}).readRequest(); err == nil && req.ProtoMajor != 1 {
			t.Errorf("took %s", req.Proto)
		}
	})
}
