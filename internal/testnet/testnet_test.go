package testnet_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) {
	testnet.Main(m, testnet.Helpers{"ping": func(args []string) error {
		conn, err := net.DialTimeout(args[0], args[1], 5*time.Second)
		if err != nil {
			return err
		}
		defer conn.Close()
		fmt.Fprint(conn, "ping")
		_, err = io.CopyN(os.Stdout, conn, 4)
		return err
	}})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestWeb(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	o := n.Origin("web.test", "*.cdn.test").Web(testnet.Text("hello"))
	for i, c := range []struct{ flags, url, want string }{
		{"-4 --http1.1", "https://web.test/a?b", "1.1 " + o.V4.String()},
		{"-6 --http2", "https://x.cdn.test/a?b", "2 " + o.V6.String()},
		{"-6", "http://web.test/a?b", "1.1 " + o.V6.String()},
		{"-4 --http2-prior-knowledge", "http://web.test/a?b", "2 " + o.V4.String()},
	} {
		out := n.Host.Sh("curl -sS -d up -w ' %{http_version} %{remote_ip}' " + c.flags + " " + c.url).OK()
		equal(t, c.flags, out, "hello "+c.want)
		r := o.Requests()[i]
		equal(t, "request", fmt.Sprint(r.Method, r.URI, string(r.Body)), "POST/a?bup")
	}
	equal(t, "connections", o.Conns(), 4)
	equal(t, "queried", n.Queried("cdn.test"), true)
	equal(t, "queried", n.Queried("eb.test"), false)
	n.Host.Run("curl", "https://unknown.test").Exits(6)

	o.HTTPS(8443, testnet.Text(""), func(c *tls.Config) { c.Certificates[0] = testnet.SelfSigned("web.test") })
	n.Host.Run("curl", "https://web.test:8443").Exits(60)

	response, err := n.Host.Client().Get("https://web.test")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	equal(t, "protocol", response.Proto, "HTTP/2.0")
}

func TestRawSockets(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	o := n.Origin("raw.test").TCP(7, nil).UDP(7, nil)
	for _, network := range []string{"tcp4", "tcp6", "udp4", "udp6"} {
		equal(t, network, n.Host.Run(testnet.Helper("ping", network, "raw.test:7")...).OK(), "ping")
	}
	equal(t, "received", o.Received(), strings.Repeat("ping", 4))

	n.Loopback().TCP(7, nil)
	n.Host.Run(testnet.Helper("ping", "tcp", "localhost:7")...).OK()
	n.World.Run(testnet.Helper("ping", "tcp", "localhost:7")...).Exits(1)

	l := n.Host.Listen("unix", "/tmp/echo.sock")
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	n.Host.Run(testnet.Helper("ping", "unix", "/tmp/echo.sock")...).OK()
}

func TestNoDefaultRoute(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	routes := `awk 'NR > 1 { print $2 }' /proc/net/route | wc -l`
	equal(t, "host routes", n.Host.Sh(routes).OK(), "2\n")
	equal(t, "world routes", n.World.Sh(routes).OK(), "1\n")
	for _, side := range []*testnet.Side{n.Host, n.World} {
		equal(t, "default routes", side.Sh(`awk '$2 == "00" && $10 != "lo"' /proc/net/ipv6_route`).OK(), "")
	}
}

func TestOrdinaryUser(t *testing.T) {
	t.Setenv("OUTER_SECRET", "made-up")
	testnet.Need(t, "unshare", "ip")
	n := testnet.New(t)
	n.Host.Sh(`set -ex
		test "$(id -u)" != 0; test "$(id -un)" = dev; test -z "$OUTER_SECRET"
		test "$(grep -cE '^Cap(Inh|Prm|Eff|Amb):.0+$' /proc/self/status)" = 4
		test -z "$(ls -A /tmp)"; test "$PWD" = "$HOME/project"; echo >/dev/stdout
		unshare --user --map-root-user --net --mount --pid --fork --mount-proc true`).OK()
	link := n.Host.Command("ip", "link", "set", "lo", "mtu", "9000")
	link.Run().Exits(2)
	link = n.Host.Command("ip", "link", "set", "lo", "mtu", "9000")
	link.Privileged = true
	link.Run().OK()
}

func TestFiles(t *testing.T) {
	t.Parallel()
	n, other := testnet.New(t), testnet.New(t)
	n.WriteFile("sub/a", "one")
	n.Host.Sh("printf two >>sub/a && mv sub/a ~/b").OK()
	equal(t, "content", n.ReadFile(testnet.Home+"/b"), "onetwo")
	outside, _ := os.ReadFile(n.Path(testnet.Home + "/b"))
	equal(t, "content from outside", string(outside), "onetwo")
	equal(t, "in the other network", other.Exists(testnet.Home+"/b"), false)
}

func TestProcesses(t *testing.T) {
	t.Parallel()
	var detached string
	t.Run("network", func(t *testing.T) {
		n := testnet.New(t)
		detached = strings.TrimSpace(n.World.Sh("sleep 60 >/dev/null 2>&1 & echo $!").OK())
		cmd := n.Host.Command("sh", "-c", "echo ready; exec sleep 60").Start().WaitOutput("ready")
		cmd.Signal(syscall.SIGTERM)
		cmd.Wait().Exits(143)
	})
	testnet.New(t).Eventually("the detached process to end", func() bool {
		args, _ := os.ReadFile("/proc/" + detached + "/cmdline")
		return len(args) == 0
	})
}

func TestRecord(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.WriteFile(testnet.Home+"/.rontye/runs/1.ndjson", "")
	n.WriteFile(testnet.Home+"/.rontye/runs/2.ndjson", `{"type":"finding","id":"a","requests":1}
{"type":"exit","code":3}
{"type":"finding","id":"a","requests":2}
{"type":"exi`)
	r := n.Record()
	equal(t, "id", r.ID, "2")
	equal(t, "exits", fmt.Sprint(testnet.Events[flow.Exit](r)), "[{3}]")
	if f := r.Findings(); len(f) != 1 || f[0].Requests != 2 {
		t.Errorf("findings: %+v", f)
	}
}

func TestRealBinary(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	version := n.Rontye("version").OK()
	equal(t, "names itself", strings.HasPrefix(version, "rontye"), true)
	equal(t, "from the PATH", n.Host.Sh("rontye version").OK(), version)
}
