package guard

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
)

// sink counts events by type.
type sink struct {
	mu     sync.Mutex
	counts map[string]int
}

func (s *sink) Emit(e flow.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[e.Type()]++
}

func newGuard(t testing.TB, cfg config.Config) (*Guard, *sink) {
	s := &sink{counts: map[string]int{}}
	dir := t.TempDir()
	env := agents.Env{Home: dir, Project: dir, Temp: dir, Getenv: func(string) string { return "" }}
	return New(Options{Config: &cfg, Env: env, Sink: s}), s
}

func rules(t *testing.T, kind policy.Kind, patterns ...string) (all []*policy.Rule) {
	for _, p := range patterns {
		r, err := policy.ParseRule(kind, p)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, r)
	}
	return all
}

// exchange takes a request through the guard as the gateway would.
func exchange(g *Guard, p *flow.Process, r *http.Request) bool {
	x := &gateway.Exchange{
		Flow: &gateway.Flow{Process: p, Host: r.Host, Port: 443}, Request: r,
		Target: flow.Target{Host: r.Host, Port: 443, Method: r.Method, Path: r.URL.Path},
	}
	if x.Decision, x.Stage = g.Request(x); x.Decision.Allow {
		x.Decision.Allow = x.Stage.Request(r) == nil && x.Stage.Response(&http.Response{StatusCode: http.StatusOK, Body: http.NoBody}) == nil
	}
	g.Report(gateway.Finished{Exchange: x})
	return x.Decision.Allow
}

func get(host string) *http.Request {
	return httptest.NewRequest(http.MethodGet, "https://"+host+"/", nil)
}

func TestNarrow(t *testing.T) {
	g, _ := newGuard(t, config.Config{Rules: rules(t, policy.Deny, "outer.test")})
	root := &flow.Process{PID: 1, Exe: "/bin/sh"}
	nested := &flow.Process{PID: 2, Exe: "/bin/rontye", Parent: root}
	below := &flow.Process{PID: 3, Exe: "/bin/curl", Parent: nested}
	g.Narrow(nested, &config.Config{Enforce: true, Rules: rules(t, policy.Allow, "outer.test", "a.test", "b.test")})
	g.Narrow(nested, &config.Config{Rules: rules(t, policy.Deny, "b.test"), DenyTools: []config.ToolRule{{}}})
	for host, want := range map[string][2]bool{"outer.test": {}, "a.test": {true, true}, "b.test": {true}, "c.test": {true}} {
		if got := [2]bool{exchange(g, root, get(host)), exchange(g, below, get(host))}; got != want {
			t.Errorf("%s: allowed outside and inside: %v, want %v", host, got, want)
		}
	}
	if len(g.toolRules(root)) != 0 || len(g.toolRules(below)) != 1 {
		t.Error("the nested tool rule is not the nested run's alone")
	}
}

func TestNarrowEnforcesSaid(t *testing.T) {
	g, events := newGuard(t, config.Config{})
	agent := &flow.Process{PID: 1, Exe: "/bin/agent"}
	nested := &flow.Process{PID: 2, Exe: "/bin/rontye", Parent: agent}
	below := &flow.Process{PID: 3, Exe: "/bin/curl", Parent: nested}
	beside := &flow.Process{PID: 4, Exe: "/bin/curl", Parent: agent}
	exchange(g, agent, httptest.NewRequest(http.MethodPost, "https://model.test/v1/responses", strings.NewReader(`{"model":"m","input":"hi"}`)))
	g.Narrow(nested, &config.Config{EnforceSaid: true})
	for p, want := range map[*flow.Process]bool{below: false, beside: true} {
		f := &gateway.Flow{Process: p, Host: "raw.test", Port: 7, Proto: flow.TCP}
		_, resolve := g.Lookup(p, flow.Target{Host: "a.test"}, 1)
		if got := [3]bool{resolve, exchange(g, p, get("a.test")), g.Relay(f).Allow}; got != [3]bool{want, want, want} {
			t.Errorf("process %d: lookup, request and relay allowed: %v", p.PID, got)
		}
	}
	if events.counts["finding"] == 0 {
		t.Error("no finding")
	}
}

func TestLookupsStayBounded(t *testing.T) {
	g, events := newGuard(t, config.Config{})
	const names = 3 * maxNames
	for i := range names {
		for _, kind := range []string{"A", "AAAA"} {
			g.Report(gateway.Looked{Host: fmt.Sprintf("n%d.test", i), Type: kind, Decision: flow.Decision{Allow: true}})
		}
	}
	if g.lookups.count > maxNames || len(g.lookups.seen) > maxNames {
		t.Errorf("%d wait, %d are known", g.lookups.count, len(g.lookups.seen))
	}
	if g.End(); events.counts["dns"] != names {
		t.Errorf("%d lines for %d names", events.counts["dns"], names)
	}
}

func TestDeniedTool(t *testing.T) {
	force := regexp.MustCompile(`^git\s+push\s+.*--force$`)
	for _, c := range []struct {
		rule, name, args string
		want             bool
	}{
		{"", "Bash", `{"command":"git push --force"}`, true},
		{"bash", "Bash", `{"command":"\u0067it\tpush --force"}`, true},
		{"*", "a/b", `{"command":["git","push","--force"]}`, true},
		{"*", "Bash", `{"command":"git pu\\\nsh --force"}`, true},
		{"*", "Bash", `{"command":"git push --force"`, true},
		{"*", "Bash", `{"command":"ls","command":"git push --force"}`, true},
		{"shell", "tool_call", `{"name":"shell","arguments":"{\"cmd\":\"git\\tpush --force\"}"}`, true},
		{"exec_command", "exec", `text(await tools.exec_command({cmd:'\x67it \push \u{2d}-force'}))`, true},
		{"*", "exec", `await tools.exec_command({cmd:["git","push","--force"]})`, true},
		{"*", "Bash", `{"command":"git push"}`, false},
		{"Write", "Bash", `{"command":"git push --force"}`, false},
	} {
		rule, reason := deniedTool([]config.ToolRule{{Name: c.rule, Match: force}}, classify.Call{Name: c.name, Args: c.args})
		if (rule != "") != c.want || (reason != "") != c.want {
			t.Errorf("%+v: rule %q, reason %q", c, rule, reason)
		}
	}
}

func TestUnescapeUndoesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		quoted, _ := json.Marshal(text)
		if got := unescape(string(quoted[1 : len(quoted)-1])); got != text {
			t.Fatalf("got %q", got)
		}
	})
}

func TestEncodedSecretsAreMaskedAndRestored(t *testing.T) {
	const secret = "q7Vx2Lm9/t4Zk8+b3Nc6Hd1F"
	g, _ := newGuard(t, config.Config{})
	g.vault.Add(secrets.Secret{Name: "KEY", Value: secret})
	encoders := []func([]byte) string{
		base64.StdEncoding.EncodeToString, base64.URLEncoding.EncodeToString, hex.EncodeToString,
		func(b []byte) string { return url.QueryEscape(string(b)) },
	}
	rapid.Check(t, func(t *rapid.T) {
		var text string
		for _, around := range rapid.SliceOfN(rapid.StringN(0, 300, -1), 1, 4).Draw(t, "around") {
			text += encoders[rapid.IntRange(0, 3).Draw(t, "encoder")]([]byte(around+secret+around)) + " "
		}
		body, _ := json.Marshal(map[string]string{"input": text})
		r, err := classify.ReadRequest(classify.Endpoint{Protocol: classify.OpenAIResponses}, nil, body)
		if err == nil {
			_, err = g.maskAll(r)
		}
		if err != nil || g.vault.To(flow.Target{}, nil).Message(r.JSON()) != nil {
			t.Fatalf("%s: %v", r.JSON(), err)
		}
		if got := g.vault.Restore(string(r.JSON())); got != string(body) {
			t.Fatalf("restored %s, want %s", got, body)
		}
	})
}

func FuzzReadCall(f *testing.F) {
	f.Add(`{"a":["b",{"c":"{\"d\":1}"}]}`)
	f.Add("tools.x('\\u{1F600}\\', `\\")
	f.Fuzz(func(t *testing.T, args string) {
		size := 0
		for _, text := range readCall(classify.Call{Args: args}).texts {
			size += len(text)
		}
		if size < len(args) || size > 64*len(args) {
			t.Fatalf("%d bytes of text from %d", size, len(args))
		}
	})
}

func BenchmarkRequest(b *testing.B) {
	for _, held := range []int{0, 10} {
		b.Run(fmt.Sprint(held, " secrets"), func(b *testing.B) {
			g, _ := newGuard(b, config.Config{})
			for i := range held {
				g.vault.StandIn(secrets.Secret{Name: "KEY", Value: fmt.Sprint("q7Vx2Lm9Rt4Zk8Wb3Nc6Hd1F", i)})
			}
			p, r := &flow.Process{PID: 1, Exe: "/bin/curl"}, get("a.test")
			r.Header.Set("User-Agent", "curl/8.0")
			b.ReportAllocs()
			for b.Loop() {
				exchange(g, p, r)
			}
		})
	}
}

// A cold request has no string in common with an earlier one. A warm one adds a
// turn to the history.
func BenchmarkModelRequest400KiB(b *testing.B) {
	var source []byte
	for _, name := range []string{"model.go", "request.go", "secret.go", "guard.go", "../../docs/secrets.md"} {
		text, err := os.ReadFile(name)
		if err != nil {
			b.Fatal(err)
		}
		source = append(source, text...)
	}
	body := []byte(`{"model":"m","input":[`)
	var serials []int
	for text := range slices.Chunk(bytes.Repeat(source, 30), 4000) {
		if len(body) < 400<<10 {
			body = append(body, `{"role":"user","content":"`...)
			serials = append(serials, len(body))
			body = fmt.Appendf(body, `%016d%s"},`, len(serials), jsontree.Escape(string(text)))
		}
	}
	body = append(body[:len(body)-1], "]}"...)
	for name, changing := range map[string][]int{"cold": serials, "warm": serials[len(serials)-1:]} {
		b.Run(name, func(b *testing.B) {
			g, _ := newGuard(b, config.Config{Mask: true})
			g.vault.StandIn(secrets.Secret{Name: "KEY", Value: "q7Vx2Lm9Rt4Zk8Wb3Nc6Hd1F"})
			p, serial := &flow.Process{PID: 1, Exe: "/bin/agent"}, int64(1e15)
			b.ReportAllocs()
			for b.Loop() {
				for _, at := range changing {
					serial++
					strconv.AppendInt(body[at:at], serial, 10)
				}
				if !exchange(g, p, httptest.NewRequest(http.MethodPost, "https://model.test/v1/responses", bytes.NewReader(body))) {
					b.Fatal("refused")
				}
			}
		})
	}
}
