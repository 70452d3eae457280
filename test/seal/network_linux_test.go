package seal

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

func connected(n *testnet.Net, match func(flow.Connect) bool) bool {
	return slices.ContainsFunc(testnet.Events[flow.Connect](n.Record()), match)
}

func TestEveryFlowMeetsThePolicy(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	for i, c := range []struct{ network, to string }{
		{"tcp4", "name"}, {"tcp6", "name"}, {"udp4", "name"}, {"udp6", "name"},
		{"tcp", "v4"}, {"tcp", "v6"}, {"udp", "v4"}, {"udp", "v6"},
	} {
		name := fmt.Sprintf("echo%d.example.test", i)
		o := n.Origin(name).TCP(7000, nil).UDP(7000, nil)
		host := map[string]string{"name": name, "v4": o.V4.String(), "v6": o.V6.String()}[c.to]
		target := net.JoinHostPort(host, "7000")
		client := testnet.Helper("echo", c.network, target, "ping\n")
		for _, allowed := range []bool{false, true} {
			if allowed {
				equal(t, n.Sealed(client, "--enforce", "--allow-host", target).Run().OK(), "ping\n")
			} else if out := n.Sealed(client, "--enforce").Run().Exits(1); o.Conns() > 0 || o.Received() != "" || n.Queried(name) || strings.Contains(out.Stderr, "timeout") {
				t.Errorf("%v got out, or did not fail at once: %s", c, out)
			}
			if !connected(n, func(e flow.Connect) bool {
				return e.Host == host && e.Allowed == allowed && string(e.Proto) == c.network[:3] && e.PID > 0 && e.Exe != ""
			}) {
				t.Errorf("%v, allowed %v, is not in:\n%s", c, allowed, n.Record())
			}
		}
	}
}

func TestHTTP(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	o := n.Origin("web.example.test").Web(testnet.Text("hello")).HTTPS(8443, testnet.Text("hello")).HTTP(8080, testnet.Text("hello"))
	for _, args := range []string{
		"http://web.example.test/", "--http1.1 https://web.example.test/", "--http2 https://web.example.test:8443/",
		"-6 https://web.example.test/", "--http2-prior-knowledge http://web.example.test:8080/",
	} {
		// With no variables, only the system bundle can vouch for the gateway.
		equal(t, n.Sealed(sh("env -i curl -sS --noproxy '*' "+args)).Run().OK(), "hello")
		equal(t, len(testnet.Events[flow.Request](n.Record())), 1)
	}
	before := o.Conns()
	out := n.Sealed(sh("curl -si https://web.example.test/"), "--deny-host", "*.example.test").Run()
	contains(t, strings.ToLower(out.Stdout), " 403", "x-rontye-rule: deny *.example.test")
	equal(t, o.Conns(), before)
}

func TestBadUpstreamCertificate(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	o := n.Origin("bad.example.test").HTTPS(443, testnet.Text("hello"), func(c *tls.Config) {
		c.Certificates = []tls.Certificate{testnet.SelfSigned("bad.example.test")}
	})
	if out := n.Sealed(sh("curl -fsS https://bad.example.test/")).Run(); out.Code == 0 || len(o.Requests()) > 0 {
		t.Error(out)
	}
}

func TestFronting(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	shared := n.Origin("allowed.example.test", "other.example.test").Web(testnet.Text("hello"))
	elsewhere := n.Origin("elsewhere.example.test").Web(testnet.Text("hello"))
	for _, args := range []string{
		"--http1.1 -H 'Host: other.example.test'", "--http2 -H 'Host: other.example.test'",
		"-k --resolve allowed.example.test:443:" + elsewhere.V4.String(),
	} {
		out := n.Sealed(sh("curl -fsS "+args+" https://allowed.example.test/"), "--enforce", "--allow-host", "allowed.example.test").Run()
		if found := n.Record().Findings(); out.Code == 0 || len(found) != 1 || found[0].Kind != flow.Fronting {
			t.Errorf("%s\n%s", out, n.Record())
		}
	}
	equal(t, len(shared.Requests())+elsewhere.Conns(), 0)
}

func TestDNS(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "dig")
	n := testnet.New(t)
	n.Origin("*.example.test")
	for _, server := range []string{"", "@127.0.0.53", "@" + testnet.DNSV6, "@203.0.113.9 +tcp", "@127.0.0.1 +tcp"} {
		out := n.Sealed(sh("dig +short "+server+" ok.example.test; dig +short "+server+" TXT marker.denied.example.test >/dev/null"),
			"--enforce", "--allow-host", "ok.example.test").Run().OK()
		if _, err := netip.ParseAddr(strings.TrimSpace(out)); err != nil {
			t.Errorf("dig %s: %v", server, err)
		}
		contains(t, n.Record().String(), `"host":"marker.denied.example.test","allowed":false`)
	}
	equal(t, n.Queried("denied.example.test"), false)
	contains(t, n.Sealed(sh("dig unknown.test")).Run().OK(), "NXDOMAIN")
}

func TestQUICAndOtherProtocols(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "ping", "python3")
	n := testnet.New(t)
	o := n.Origin("far.example.test").UDP(443, nil)
	n.WriteFile("quic.py", `import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.settimeout(10)
s.connect(("far.example.test", 443))
s.send((b"\xc0\0\0\0\1\x08" + b"d" * 8 + b"\0\0\x44\x9e").ljust(1200, b"x"))
try: print(s.recv(2000)[1:5] == bytes(4) and "refused")
except ConnectionError: print("refused")
`)
	equal(t, n.Sealed(sh("python3 quic.py; ! ping -c1 -W0.2 far.example.test >/dev/null && ! ping -c1 -W0.2 "+o.V6.String()+" >/dev/null")).Run().OK(), "refused\n")
	equal(t, o.Received(), "")
	wants := []flow.Connect{{Proto: flow.QUIC, Host: "far.example.test"}, {Proto: flow.ICMP, Host: "far.example.test"}, {Proto: flow.ICMP, Host: o.V6.String()}}
	if testnet.Contained() {
		wants = wants[:1] // ping gets no socket
	}
	for _, want := range wants {
		if !connected(n, func(e flow.Connect) bool { return e.Proto == want.Proto && e.Host == want.Host && !e.Allowed }) {
			t.Errorf("%v is not in:\n%s", want, n.Record())
		}
	}
}

func TestTheHostItself(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	n.Loopback().HTTP(8000, testnet.Text("model"))
	other := n.Loopback().HTTP(8001, testnet.Text("other"))
	n.Resolve("rebound.example.test", netip.MustParseAddr("127.0.0.1"))
	own := n.Host.Listen("tcp", testnet.HostV4+":8002")
	go func() {
		if _, err := own.Accept(); err == nil {
			t.Error("the host's own address was reached")
		}
	}()
	allow := []string{"--allow-host", "127.0.0.1:8000"}
	equal(t, n.Sealed(sh("curl -fsS localhost:8000 127.0.0.1:8000"), allow...).Run().OK(), "modelmodel")
	for _, url := range []string{"127.0.0.1:8001", "[::1]:8001", "0.0.0.0:8001", "[::ffff:127.0.0.1]:8001", "rebound.example.test:8001", testnet.HostV4 + ":8002"} {
		equal(t, n.Sealed(sh("curl -sg -o /dev/null -w '%{http_code}' http://"+url), allow...).Run().OK(), "403")
	}
	equal(t, other.Conns(), 0)
	// Where nothing listens, the kernel refuses as it would outside.
	n.Sealed(sh("curl -s localhost:8003")).Run().Exits(7)
}

func TestServersInside(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl", "python3")
	n := testnet.New(t)
	if !n.Lacks("private-loopback") {
		n.Loopback().HTTP(3000, testnet.Text("the host's"))
	}
	n.WriteFile("index.html", "the run's")
	server := n.Sealed(sh(`python3 -u -m http.server -b 127.0.0.1 3000 >log 2>&1 &
		for i in $(seq 300); do grep -qs Serving log && break; sleep 0.1; done; curl -sS localhost:3000; wait`), "--publish", "3001:3000").Start().WaitOutput("the run's")
	equal(t, n.Host.Sh("curl -sS 127.0.0.1:3001").OK(), "the run's")
	n.Host.Sh("curl -sS " + testnet.HostV4 + ":3001").Exits(7)
	server.Signal(syscall.SIGTERM)
	server.Wait().Exits(143)
	contains(t, n.Rontye("log").OK(), "port 3000, on the host at localhost:3001")
	n.Sealed(sh("python3 -c 'import socket; socket.create_server((\"\", 5173))'")).Run().OK()
	contains(t, n.Rontye("log").OK(), map[bool]string{false: "--publish 5173", true: "localhost:5173"}[n.Lacks("private-loopback")])
	n.Host.Sh("curl -sS 127.0.0.1:3001").Exits(7)
}

func TestBrowserLogin(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl", "python3")
	n := testnet.New(t)
	n.WriteFile(testnet.Home+"/browser", `#!/bin/sh
		echo "$1" >>~/opened; back=${1#*redirect_uri=}; curl -s "$back?code=granted"`)
	n.WriteFile("login.py", `import socket, subprocess, sys
host = sys.argv[1]
server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
server.settimeout(30)
for site in "denied", "login":
    subprocess.run(["xdg-open", f"https://{site}.example.test/authorize?redirect_uri=http://localhost:{server.getsockname()[1]}/back"])
print(server.accept()[0].recv(1000).split()[1].decode())
`)
	for _, host := range []string{"127.0.0.1", "::1"} {
		c := n.Sealed([]string{"python3", "login.py", host}, "--deny-host", "denied.example.test").Setenv("BROWSER=" + testnet.Home + "/browser")
		equal(t, c.Run().OK(), "/back?code=granted\n")
	}
	opened := n.ReadFile(testnet.Home + "/opened")
	equal(t, strings.Count(opened, "https://login.example.test/authorize?"), strings.Count(opened, "\n"))
	contains(t, n.Rontye("log").OK(), "handed to the user's browser", "deny denied.example.test")
}

func TestRulesCannotBeRemoved(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "nft", "ip")
	n := testnet.New(t)
	n.Sealed(sh("! nft flush ruleset && ! ip link add x type veth && ! ip link set lo down")).Run().OK()
}

func TestSideDoors(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	doors := n.Sealed(testnet.Helper("doors")).Run().OK()
	equal(t, strings.Replace(doors, "raw EPROTONOSUPPORT", "raw EPERM", 1), `vsock EAFNOSUPPORT
packet EAFNOSUPPORT
raw EPERM
io_uring ENOSYS
keyring ENOSYS
TIOCSTI EPERM
TIOCSTI-high EPERM
x32 ENOSYS
init-memory true
mark operation not permitted
`)
	outside := n.Host.Command("sleep", "60").Start()
	n.Sealed(sh(fmt.Sprintf("! cat /proc/%d/environ && ! cat /proc/%[1]d/cmdline && ! ls /proc/%[1]d/cwd/ && cat /proc/self/stat", outside.PID()))).Run().OK()
	if !n.Lacks("signal-scope") {
		n.Sealed(sh(fmt.Sprintf("! kill -0 %d", outside.PID()))).Run().OK()
	}
	n.Install()
	contains(t, n.Host.Sh("exec 7>~/inherited; rontye run -- sh -c 'echo x >&7'").Exits(2).Stderr, "Bad file descriptor")
}

func TestUnixSockets(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "python3")
	n := testnet.New(t)
	n.WriteFile("connect.py", `import socket, sys, errno
for arg in sys.argv[1:]:
    kind, path = arg.split(":")
    s = socket.socket(socket.AF_UNIX, getattr(socket, kind))
    path = path.replace("@", "\0")
    try:
        s.sendto(b"x", path) if kind == "SOCK_DGRAM" else s.connect(path)
        print("reached")
    except OSError as e: print(errno.errorcode[e.errno])
`)
	waiting := n.Sealed(sh(`echo ready; for i in $(seq 300); do test -e go && break; sleep 0.1; done; ln -s /tmp/late.sock link
		python3 connect.py SOCK_STREAM:/tmp/late.sock SOCK_STREAM:link SOCK_DGRAM:/tmp/log.sock SOCK_STREAM:@abstract SOCK_STREAM:/run/docker.sock SOCK_STREAM:/run/granted.sock`),
		"--allow-socket", "/run/granted.sock")
	listen := func(path string) { n.Host.Listen("unix", path) }
	equal(t, os.Chmod(n.Path("/run"), 0o777), nil)
	listen("/run/docker.sock")
	listen("/run/granted.sock")
	listen("@abstract")
	waiting.Start().WaitOutput("ready")
	listen("/tmp/late.sock")
	n.Host.ListenPacket("unixgram", "/tmp/log.sock")
	n.WriteFile("go", "")
	out := waiting.Wait()
	equal(t, strings.Replace(out.OK(), "ENOTCONN", "EACCES", 1), "ready\nEACCES\nEACCES\nEACCES\nECONNREFUSED\nEACCES\nreached\n")
	contains(t, out.Stderr, "--allow-socket /tmp/late.sock", "--allow-socket /run/docker.sock")

	n.WriteFile("own.py", `import socket, os, sys, multiprocessing as mp
for path in ["relative.sock", "/tmp/absolute.sock", os.environ["XDG_RUNTIME_DIR"] + "/private.sock", "\0own"]:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(path); server.listen(); client.connect(path)
    assert os.fsdecode(client.getpeername()) == path
for family, *names in [(socket.AF_INET, ("127.0.0.1", 7001), ("127.0.0.1", 7002))] + [(socket.AF_UNIX, "/tmp/a", "/tmp/b")] * (sys.argv[1] == "false"):
    a, b = (socket.socket(family, socket.SOCK_DGRAM) for _ in "ab")
    a.bind(names[0]); b.bind(names[1]); a.sendto(b"x", names[1])
    assert b.recvfrom(1) == (b"x", names[0])
print(mp.Manager().list([1, 2])[1])
`)
	equal(t, n.Sealed(sh(fmt.Sprint("python3 own.py ", n.Lacks("unix-datagrams")))).Run().OK(), "2\n")
	equal(t, n.Sealed(testnet.Helper("pass-descriptor")).Run().OK(), "passed")
}

func TestNothingPrivateIsRecorded(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	const marker = "Zq7MarkerThatIsLongerThanSixteen"
	o := n.Origin("web.example.test").Web(testnet.Text(marker))
	n.Origin("model.example.test").Web(scripted.New(scripted.Script{"GO": {scripted.Do(scripted.Shell("echo " + marker))}}))
	n.WriteFile("call.json", `{"model":"m","messages":[{"role":"user","content":"GO `+marker+`"}],
		"tools":[{"type":"function","function":{"name":"bash","parameters":{"properties":{"command":{"type":"string"}}}}}]}`)
	out := n.Sealed(sh(strings.ReplaceAll(`curl -sS -d @call.json -H content-type:application/json https://model.example.test/v1/chat/completions &&
		curl -sS -d M -H 'X-Note: M' -A M 'https://web.example.test/short/M/x?q=M'`, "M", marker))).Run().OK()
	contains(t, out, "echo "+marker)
	equal(t, o.Requests()[0].URI, "/short/"+marker+"/x?q="+marker)
	record := n.Record().String()
	contains(t, record, `"type":"tool_call"`, `"path":"/short/…/x"`)
	equal(t, strings.Contains(strings.ToLower(record), strings.ToLower(marker[:9])), false)
}
