// Package pointed_test covers how a run starts: sealed, pointed or refused, and
// what rontye says of that.
package pointed_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

const (
	userConfig = testnet.Home + "/.rontye/config.toml"
	listen     = "127.0.0.1:4180"
	listening  = "[guardrail]\nlisten = \"" + listen + "\"\nupstream = { droid = \"https://relay.test/v1\" }\ncodec = { droid = \"openai.chat\" }\n"
)

func TestMain(m *testing.M) { testnet.Main(m, helpers()) }

func newNet(t *testing.T) *testnet.Net {
	testnet.Need(t, "curl")
	n := testnet.New(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("records:\n%v", n.Records())
		}
	})
	return n
}

func start(n *testnet.Net) flow.Start { return testnet.Events[flow.Start](n.Record())[0] }

func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func TestPointedRunSaysWhatItMisses(t *testing.T) {
	t.Parallel()
	n := newNet(t)
	n.Origin("a.test", "b.test").Web(testnet.Text("hello\n"))
	denied := n.Origin("denied.test").Web(testnet.Text(""))
	n.WriteFile(testnet.Home+"/.ssh/id_ed25519", "made-up-key")
	result := n.Rontye("run", "--pointed", "--deny-host", "denied.test", "--", "sh", "-c",
		`curl -fsS https://a.test/s http://a.test/p; curl -fsS --noproxy '*' http://b.test/; curl -fs https://denied.test/; cat ~/.ssh/id_ed25519; true`)
	if result.OK() != "hello\nhello\nhello\n" || denied.Conns() > 0 {
		t.Errorf("%v", result)
	}
	has(t, result.Stderr, "NOT sealed", "not recorded")
	has(t, n.Rontye("log").OK(), "NOT sealed (pointed", "not recorded: connections that ignore the proxy")
	if s := start(n); s.Seal.Held || s.Recorded || !slices.Contains(s.Seal.Lacks, "capture") {
		t.Errorf("start: %+v", s)
	}
	var seen []string
	for _, r := range testnet.Events[flow.Request](n.Record()) {
		seen = append(seen, r.Exe+" "+r.Method+" "+r.Host+r.Path)
	}
	if want := []string{"curl GET a.test/s", "curl GET a.test/p", "curl CONNECT denied.test"}; !slices.Equal(seen, want) {
		t.Errorf("requests: %q", seen)
	}
}

func TestPointedIsRefusedWhereMoreIsAsked(t *testing.T) {
	t.Parallel()
	n := newNet(t)
	for flags, cause := range map[string]string{
		"--seal": "--pointed cannot go with", "--enforce": "--pointed cannot go with", "--enforce-said": "--pointed cannot go with",
		"--config=enforce.toml": "--pointed cannot go with", "--judge=record": "guardrail-unavailable: a pointed run cannot be judged",
	} {
		n.WriteFile("enforce.toml", `mode = "enforce"`)
		cmd := n.Command("run", "--pointed", flags, "--", "touch", "ran")
		if flags == "--judge=record" {
			cmd.Setenv("OGR_API_KEY=made-up", "OGR_RUNTIME_URL=https://judge.test")
		}
		has(t, cmd.Run().Exits(2).Stderr, cause)
	}
	for _, flag := range []string{"--seal", "--enforce", "--enforce-said"} {
		has(t, n.Rontye("run", "--pointed", "--", "rontye", "run", flag, "--", "touch", "ran").Exits(2).Stderr, "guardrail-unavailable")
	}
	if n.Exists("ran") {
		t.Error("the command started")
	}
}

func eachRung(t *testing.T, test func(t *testing.T, n *testnet.Net, how string)) {
	for rung, how := range map[string]string{"netns": "--seal", "seccomp": "--seal", "pointed": "--pointed"} {
		t.Run(rung, func(t *testing.T) {
			t.Parallel()
			n := newNet(t)
			if n.WriteFile(userConfig, listening); rung == "seccomp" {
				n.Contain()
			}
			test(t, n, how)
		})
	}
}

func TestListenServesThisRunAlone(t *testing.T) {
	eachRung(t, func(t *testing.T, n *testnet.Net, how string) {
		relay := n.Origin("relay.test").Web(testnet.Text("{}"))
		cmd := n.Command("run", how, "--", "sh", "-ec", `
			curl -fsS http://`+listen+`/v1/models?a=b http://localhost:4180/models http://`+listen+`/droid/models
			curl -fsS --noproxy '' -x `+listen+` https://relay.test/proxied http://`+listen+`/v1/self
			curl -fsS --json '{"model":"m","messages":[{"role":"user","content":"hi"}]}' http://`+listen+`/v1/odd
			curl -sS -A claude-cli/1 http://`+listen+`/v1/models
			echo waiting; for i in $(seq 600); do [ -e over ] && break; sleep 0.1; done`).Start().WaitOutput("waiting")
		if outsider := n.Host.Run("curl", "-sS", "http://"+listen+"/v1/outsider"); outsider.Code == 0 {
			t.Errorf("an outsider was served: %v", outsider)
		}
		has(t, n.Rontye("run", how, "--", "touch", "ran").Exits(2).Stderr, "guardrail-unavailable", listen, "in use")
		has(t, n.Rontye("doctor").OK(), "listen    FAILS")
		n.WriteFile("over", "")
		has(t, cmd.Wait().OK(), "guardrail.upstream has no base URL for claude-code")

		var got []string
		for _, r := range relay.Requests() {
			got = append(got, r.Host+r.URI)
		}
		want := strings.Fields("relay.test/v1/models?a=b relay.test/v1/models relay.test/v1/models relay.test/proxied relay.test/v1/self relay.test/v1/odd")
		if !slices.Equal(got, want) || n.Exists("ran") {
			t.Errorf("the relay got %q", got)
		}
		if m := testnet.Events[flow.Model](n.Record()); len(m) != 1 || m[0].Protocol != "openai.chat" || m[0].Host != "relay.test" {
			t.Errorf("want the codec to read one call: %+v", m)
		}
	})
}

func TestListenIsNoWayRoundThePolicy(t *testing.T) {
	t.Parallel()
	n := newNet(t)
	n.WriteFile(userConfig, listening)
	relay, other := n.Origin("relay.test").Web(testnet.Text("")), n.Origin("other.test").Web(testnet.Text(""))
	script := []string{"sh", "-c", `curl -s -H 'Host: other.test' -w '%{http_code} ' -o /dev/null http://` + listen + `/x
		curl -s -x ` + listen + ` -w '%{http_code}' -o /dev/null http://other.test/`}
	if got := n.Sealed(script, "--enforce").Run().OK(); got != "200 403" {
		t.Errorf("got %s", got)
	}
	if got := n.Sealed(script, "--enforce", "--deny-host", "relay.test").Run().OK(); got != "403 403" {
		t.Errorf("got %s", got)
	}
	if len(relay.Requests()) != 1 || other.Conns() > 0 {
		t.Errorf("relay: %+v, other: %d", relay.Requests(), other.Conns())
	}
	n.WriteFile(userConfig, "[guardrail]\nlisten = \"0.0.0.0:4180\"\n")
	has(t, n.Sealed([]string{"true"}).Run().Exits(2).Stderr, "not on IPv4 loopback")
}

func TestListenCannotBeTakenFromInside(t *testing.T) {
	testnet.Need(t, "nc")
	eachRung(t, func(t *testing.T, n *testnet.Net, how string) {
		n.Origin("relay.test").Web(testnet.Text("from the relay"))
		result := n.Rontye("run", how, "--", "sh", "-c", `timeout 30 nc -lv 127.0.0.1 4180 >/dev/null 2>said &
			for i in $(seq 200); do [ -s said ] && break; sleep 0.05; done; curl -sS -m 20 http://`+listen+`/v1/models`)
		if result.Stdout != "from the relay" {
			t.Errorf("%v", result)
		}
	})
}

func TestToolsOwnProxyIsNoDenial(t *testing.T) {
	t.Parallel()
	n := newNet(t)
	n.Origin("a.test").Web(testnet.Text("hello"))
	result := n.Sealed([]string{"sh", "-c", "curl -fsS -x proxy.test:3128 https://a.test/; getent hosts b.test >/dev/null"}, "--enforce", "--allow-host", "a.test").Run()
	if has(t, result.Stderr, "lookup of b.test"); result.Stdout != "hello" || strings.Contains(result.Stderr, "proxy.test") {
		t.Errorf("%v", result)
	}
}
