//go:build linux

package everyday

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "<%s>", body)
}

func TestHTTPClients(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, want string }{
		"HTTP/1.0":            {"curl -sS -0 --no-alpn -d a https://site.test/ http://site.test/", "<a><a>"},
		"h2 only":             {"curl -sS --http2-prior-knowledge -d a -w %{http_version} http://site.test/", "<a>2"},
		"h2 to HTTP/1.1":      {"curl -sS --http2 -d a -w %{http_version} https://site.test:8443/", "<a>2"},
		"100-continue":        {"curl -sSi --http1.1 -H 'Expect: 100-continue' --expect100-timeout 100 -d a https://site.test/", "100 Continue"},
		"IPv6-only origin":    {"curl -sS -4 -d a https://six.test/; curl -sS -6 -d b https://six.test/", "<a><b>"},
		"WebSocket":           {helper("websocket") + " wss://site.test/ws", "ping"},
		"half-close":          {"echo sent | nc -N site.test 7000", "after the end: sent"},
		"server speaks first": {"nc -d site.test 7001", "banner"},
	} {
		t.Run(name, func(t *testing.T) {
			n := network(t, "curl", "nc")
			mux := http.NewServeMux()
			mux.HandleFunc("/", echoBody)
			mux.HandleFunc("/ws", func(w http.ResponseWriter, r *http.Request) {
				if c, _, _, err := ws.UpgradeHTTP(r, w); err == nil {
					defer c.Close()
					text, _ := wsutil.ReadClientText(c)
					_ = wsutil.WriteServerText(c, text)
				}
			})
			site := n.Origin("site.test", "six.test").Web(mux).
				HTTPS(8443, mux, func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} }).
				TCP(7000, func(c net.Conn) { got, _ := io.ReadAll(c); _, _ = fmt.Fprintf(c, "after the end: %s", got) }).
				TCP(7001, func(c net.Conn) { _, _ = io.WriteString(c, "banner\n") })
			n.Resolve("six.test", site.V6)
			contains(t, n.Sealed(sh(c.script)).Run().OK(), c.want)
		})
	}
}

func TestToolThatIgnoresProxyVariables(t *testing.T) {
	n := network(t, "nc")
	n.Origin("allowed.test").TCP(7000, nil)
	other := n.Origin("other.test").TCP(7000, nil)
	out := n.Sealed(sh("for h in other allowed; do echo to $h | env -i /bin/nc -N $h.test 7000 || :; done"), "--enforce", "--allow-host", "allowed.test").Run().OK()
	if out != "to allowed\n" || other.Conns() > 0 || n.Queried("other.test") {
		t.Errorf("got %q", out)
	}
	recorded(t, n, func(c flow.Connect) bool { return c.Host == "allowed.test" && c.Allowed })
	recorded(t, n, func(c flow.Connect) bool { return c.Host == "other.test" && !c.Allowed })
}

func TestUpstreamFailures(t *testing.T) {
	n := network(t, "curl")
	n.Origin("closed.test")
	n.Origin("forged.test").HTTPS(443, testnet.Text("forged"), func(c *tls.Config) { c.Certificates = []tls.Certificate{testnet.SelfSigned("forged.test")} })
	out := n.Sealed(sh(`for url in https://unknown.test http://closed.test https://closed.test https://forged.test; do
		curl -s -w '%{http_code}:%{exitcode} ' $url || :; done`)).Run().OK()
	// An unknown name is curl's error 6, and a reset connection 55 or 56.
	contains(t, strings.ReplaceAll(out, ":55", ":56"), "000:6 000:56 000:56 000:56")
	recorded(t, n, func(r flow.Request) bool { return r.Host == "closed.test" && r.Error == "connection refused" })
	recorded(t, n, func(r flow.Request) bool { return r.Host == "forged.test" && strings.Contains(r.Error, "certificate") })
}

const grpcPeers = `import grpc, queue, sys
from concurrent.futures import ThreadPoolExecutor

def chat(messages, call):
    for m in messages:
        yield m.upper()
    call.set_trailing_metadata([("sum", "done")])

if sys.argv[1] == "serve":
    server = grpc.server(ThreadPoolExecutor())
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t", {"Chat": grpc.stream_stream_rpc_method_handler(chat)})])
    pem = open("server.crt", "rb").read()
    server.add_secure_port("[::]:8443", grpc.ssl_server_credentials([(pem, pem)]))
    server.add_insecure_port("[::]:8080")
    server.start()
    server.wait_for_termination()

def secure(address): return grpc.secure_channel(address, grpc.ssl_channel_credentials())
for channel in secure("rpc.test:8443"), grpc.insecure_channel("rpc.test:8080"):
    out = queue.Queue()
    call = channel.stream_stream("/t/Chat")(iter(out.get, None))
    for word in b"one", b"two":
        out.put(word)
        print(next(call).decode(), end=" ")
    out.put(None)
    print(list(call), call.code().name, dict(call.trailing_metadata())["sum"])
for address in "rpc.test:8443", "rpc.test:9":
    print(secure(address).unary_unary("/t/Missing").future(b"").code().name)
`

func TestGRPC(t *testing.T) {
	n, prefix := heavy(t)
	origin := n.Origin("rpc.test")
	cert, key := testnet.PEM(origin.Certificate())
	n.WriteFile("server.crt", cert+key)
	n.WriteFile("peers.py", grpcPeers)
	n.World.Command(prefix+"/bin/python3", "peers.py", "serve").Start()
	n.Host.WaitPort(origin.V4.String() + ":8080")
	out := n.Sealed([]string{prefix + "/bin/python3", "peers.py", "call"}).Run().OK()
	contains(t, out, strings.Repeat("ONE TWO [] OK done\n", 2)+"UNIMPLEMENTED\nUNAVAILABLE\n")
	decrypted(t, n, "rpc.test")
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestFiveGiBEachWay(t *testing.T) {
	testnet.Full(t)
	t.Parallel()
	const size = 5 << 30
	for _, version := range []string{"--http1.1", "--http2"} {
		t.Run(version, func(t *testing.T) {
			n := network(t, "curl")
			n.Origin("big.test").Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				got, _ := io.Copy(io.Discard, r.Body)
				_, _ = io.CopyN(w, zeros{}, got)
			}))
			in, stdin := must2(os.Pipe())
			defer in.Close()
			c := n.Sealed(sh(fmt.Sprintf(`truncate -s %d big; curl -sS %s -T big -o /dev/null -w 'got %%{size_download}\n' https://big.test/ || echo got none; cat`, size, version)))
			c.Stdin, c.Timeout = in, 20*time.Minute
			c.Start()
			for end := time.Now().Add(c.Timeout); !strings.Contains(c.Stdout(), "got") && time.Now().Before(end); {
				time.Sleep(time.Second)
			}
			_, peak, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID())))), "VmHWM:")
			var kib int
			must(fmt.Sscan(peak, &kib))
			if t.Logf("peak memory: %d MiB", kib>>10); kib > 128<<10 {
				t.Error("memory grew with the body")
			}
			stdin.Close()
			contains(t, c.Wait().OK(), fmt.Sprint("got ", size))
			recorded(t, n, func(r flow.Request) bool { return r.BytesUp == size && r.BytesDown == size })
		})
	}
}

func must2[A, B any](a A, b B, err error) (A, B) { return must(a, err), b }

func TestSMTPWithSTARTTLS(t *testing.T) {
	n := network(t, "curl")
	origin := n.Origin("mail.test")
	delivered := make(chan string, 1)
	origin.TCP(587, func(c net.Conn) {
		text := textproto.NewReader(bufio.NewReader(c))
		say := func(line string) { _, _ = io.WriteString(c, line+"\r\n") }
		say("220 mail.test")
		for line, err := text.ReadLine(); err == nil && line != "QUIT"; line, err = text.ReadLine() {
			switch verb, _, _ := strings.Cut(line, " "); verb {
			case "EHLO":
				say("250-mail.test\r\n250 STARTTLS")
			case "STARTTLS":
				say("220 go on")
				c = tls.Server(c, &tls.Config{Certificates: []tls.Certificate{origin.Certificate()}})
				text = textproto.NewReader(bufio.NewReader(c))
			case "DATA":
				say("354 go on")
				message, _ := text.ReadDotBytes()
				delivered <- string(message)
				fallthrough
			default:
				say("250 ok")
			}
		}
	})
	n.Sealed(sh("echo a letter | curl -sS --ssl-reqd --mail-from a@b.test --mail-rcpt c@d.test -T - smtp://mail.test:587"), "--enforce", "--allow-host", "mail.test:587").Run().OK()
	contains(t, <-delivered, "a letter")
}

func TestPostgreSQL(t *testing.T) {
	n, _ := heavy(t, "psql")
	origin := n.Origin("db.test")
	cert, key := testnet.PEM(origin.Certificate())
	n.WriteFile("server.crt", cert+key)
	n.World.Command(sh(`PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; initdb -N -A trust db; echo 'host all all all trust' >db/pg_hba.conf
		install -m 600 server.crt db/server.key; cp server.crt db; exec postgres -D db -h '*' -k '' -l`)...).Start().WaitOutput("ready to accept")
	out := n.Sealed(sh(`for mode in verify-full disable; do
		psql -At "host=db.test dbname=postgres sslmode=$mode sslrootcert=$SSL_CERT_FILE" -c 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'; done`),
		"--enforce", "--allow-host", "db.test:5432").Run().OK()
	contains(t, out, "t\nf\n")
	recorded(t, n, func(c flow.Connect) bool { return c.Host == "db.test" && c.Port == 5432 && c.Allowed })
}
