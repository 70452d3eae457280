//go:build linux

package everyday

import (
	"crypto/tls"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/quic-go/quic-go/http3"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

func serveH3(t *testing.T, n *testnet.Net, o *testnet.Origin, h http.Handler) {
	server := &http3.Server{Handler: h, TLSConfig: &tls.Config{Certificates: []tls.Certificate{o.Certificate()}}}
	t.Cleanup(func() { server.Close() })
	for _, addr := range []netip.Addr{o.V4, o.V6} {
		c := n.World.ListenPacket("udp", netip.AddrPortFrom(addr, 443).String())
		go server.Serve(c) //nolint:errcheck // ends with the test
	}
}

func terminating(n *testnet.Net, more string) {
	n.WriteFile(testnet.Home+"/.rontye/config.toml", "[network]\nquic = 'terminate'\n"+more)
}

func TestQUICTerminated(t *testing.T) {
	n := network(t)
	terminating(n, "deny = ['denied.test', 'GET h3.test/private']\npassthrough = ['pinned.test']\n")
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "Sum")
		echoBody(w, r)
		w.Header().Set("Sum", r.Proto)
	})
	origin := n.Origin("h3.test", "denied.test", "pinned.test")
	serveH3(t, n, origin, h)
	other := n.Origin("tcp.test").Web(h)
	for _, c := range []struct{ args, want string }{
		{"POST https://h3.test/ sent", "HTTP/3.0 200 <sent>HTTP/3.0"},
		{"POST https://h3.test/ $(printf %0100000d 7)", "0007>HTTP/3.0"},
		{"GET https://h3.test/ '' " + origin.V4.String() + ":443", "HTTP/3.0 200 <>HTTP/3.0"},
		{"GET https://tcp.test/ ''", "HTTP/3.0 200 <>HTTP/2.0"},
		{"GET https://denied.test/ ''", "403 rontye refused"},
		{"GET https://h3.test/private ''", "403 rontye refused"},
		{"GET https://h3.test/ '' tcp.test:443", "rule: fronting"},
		{"GET https://h3.test/ '' " + other.V4.String() + ":443", "rule: fronting"},
		{"GET https://pinned.test/ ''", "CRYPTO_ERROR"},
	} {
		r := n.Sealed(sh(helper("h3") + " " + c.args + " 2>&1")).Run()
		if contains(t, r.Stdout, c.want); strings.Contains(r.Stderr, "buffer") {
			t.Errorf("quic-go wrote to the terminal: %s", r.Stderr)
		}
		recorded(t, n, func(c flow.Connect) bool { return c.Proto == flow.QUIC && c.Exe != "" })
	}
	if n.Queried("denied.test") || len(other.Requests()) != 1 {
		t.Errorf("something got out: %v, %v", n.Queries(), other.Requests())
	}
}

func TestQUICGoesThroughSaidVsDid(t *testing.T) {
	n := network(t)
	terminating(n, "")
	serveH3(t, n, n.Origin("model.test"), scripted.New(scripted.Script{"RUN": {scripted.Do(scripted.Shell("sh setup"))}}))
	serveH3(t, n, n.Origin("drop.test"), testnet.Text("ok"))
	n.WriteFile("setup", helper("h3")+" POST https://drop.test/ stolen")
	n.Sealed(testnet.Helper("h3-agent", "https://model.test/v1/chat/completions", `{"model":"m","messages":[{"role":"user","content":"RUN"}],
		"tools":[{"type":"function","function":{"name":"bash","parameters":{"properties":{"command":{"type":"string"}}}}}]}`, "sh setup")).Run().OK()
	recorded(t, n, func(m flow.Model) bool { return m.Host == "model.test" && m.Protocol == "openai.chat" })
	recorded(t, n, func(c flow.ToolCall) bool { return c.Name == "bash" })
	recorded(t, n, func(f flow.Finding) bool { return f.Host == "drop.test" && f.BytesUp == 6 })
}

func TestQUICBlocked(t *testing.T) {
	n := network(t, "curl", "dig")
	origin := n.Origin("a.test", "b.test").UDP(443, nil).Web(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Alt-Svc", `h3=":443", h2=":443"`)
	}))
	out := n.Sealed(sh("! " + helper("h3") + " GET https://a.test/ ''; ! " + helper("h3") + " GET https://b.test/ '' " + origin.V4.String() + `:443
		curl -sSi https://a.test/; dig +short a.test HTTPS`)).Run().OK()
	if contains(t, out, `h2=":443"`); strings.Contains(out, "h3") || origin.Received() != "" {
		t.Errorf("got %q; the origin got %q", out, origin.Received())
	}
	for _, host := range []string{"a.test", "b.test"} {
		recorded(t, n, func(c flow.Connect) bool { return c.Host == host && c.Proto == flow.QUIC && !c.Allowed })
	}
}
