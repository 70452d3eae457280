package judge

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/judge/judgetest"
)

type verdicts struct {
	mu  sync.Mutex
	all []flow.Verdict
}

func (v *verdicts) Emit(e flow.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.all = append(v.all, e.(flow.Verdict))
}

func (v *verdicts) count(decision string) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(v.all), func(v flow.Verdict) bool { return v.Decision != decision }))
}

// direct calls a handler with no socket, so that tests can run on a fake clock.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	defer func() {
		if recover() != nil {
			err = http.ErrAbortHandler
		}
	}()
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func start(mode Mode, v judgetest.Verdict) (*Judge, *judgetest.Runtime, *verdicts) {
	rt, sink := &judgetest.Runtime{Key: "k", Decide: func(judgetest.Event) judgetest.Verdict { return v }}, &verdicts{}
	return New(Config{Mode: mode, URL: "https://judge.test/prefix/", Key: "k", Transport: direct{rt}}, sink), rt, sink
}

func request(t *testing.T, p classify.Protocol, body string) *classify.Request {
	r, err := classify.ReadRequest(classify.Endpoint{Protocol: p}, http.Header{"Session-Id": {strings.Repeat("é", 99)}}, []byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func hello(t *testing.T) *classify.Request {
	return request(t, classify.OpenAIChat, `{"messages":[{"role":"user","content":"hello"}]}`)
}

func reply() classify.Reply {
	return classify.Reply{Text: "ok", TokensIn: 1, Calls: []classify.Call{{ID: "a", Name: "bash", Args: `{"command":"ls"}`}, {Name: "js", Args: "run(", Raw: true}}}
}

func TestChangesReachEveryProtocol(t *testing.T) {
	for p, c := range map[classify.Protocol]struct {
		body    string
		message int
	}{
		classify.OpenAIChat:        {`{"messages":[{"role":"user","content":"§"}]}`, 0},
		classify.AnthropicMessages: {`{"system":"s", "messages":[{"role":"user","content":"§"}]}`, 0},
		classify.OllamaChat:        {`{"messages":[{"role":"system","content":"s"},{"role":"user","content":"§","images":["AA"]}]}`, 1},
		classify.OllamaGenerate:    {`{"model":"m","prompt":"§"}`, 0},
		classify.BedrockConverse:   {`{"system":[{"text":"s"}],"messages":[{"role":"user","content":[{"toolResult":{"toolUseId":"a","content":[{"text":"§"}]}}]}]}`, 1},
		classify.GeminiGenerate: {`{"request":{"contents":[{"role":"model","parts":[{"functionCall":{"name":"f","args":{}}}]},` +
			`{"role":"user","parts":[{"functionResponse":{"name":"f","response":{"name":"§"}}}]}]}}`, 1},
	} {
		j, rt, _ := start(Enforce, judgetest.Verdict{Spans: []judgetest.Span{{Path: fmt.Sprintf("payload.messages.%d.content", c.message), Start: 2, End: 5, Replacement: "X"}}})
		r, step := request(t, p, strings.Replace(c.body, "§", "é😀Ann!", 1)), j.Step("droid")
		if refusal := step.Request(t.Context(), r); refusal != nil || string(r.Wire()) != strings.Replace(c.body, "§", "é😀X!", 1) {
			t.Errorf("%s: %s, %v, %q", p, r.Wire(), refusal, rt.Rejected())
		}
		step.Reply(t.Context(), reply())
		if e := rt.Events(); len(e) != 2 || e[0].StepID != e[1].StepID || !strings.Contains(string(e[0].Payload), "é😀Ann!") || !strings.Contains(string(e[1].Payload), `{"input":"run("}`) {
			t.Errorf("%s: %s, rejected %q", p, e, rt.Rejected())
		}
	}
}

func TestBlock(t *testing.T) {
	j, _, sink := start(Enforce, judgetest.Verdict{Block: true, Findings: []judgetest.Finding{{Category: "security.leak", Subject: "RAW"}, {Category: "RAW text"}}})
	step := j.Step("droid")
	const want = "blocked by the judge: security.leak"
	if refusal := step.Request(t.Context(), hello(t)); refusal == nil || *refusal != (Refusal{Reason: want}) || step.Reply(t.Context(), reply()) != want {
		t.Errorf("%v", refusal)
	}
	if sink.count(block) != 2 || strings.Contains(fmt.Sprint(sink.all), "RAW") {
		t.Errorf("%v", sink.all)
	}
	for _, path := range []string{"payload.tool_calls.0.arguments.command", "payload.text"} {
		j, _, _ = start(Enforce, judgetest.Verdict{Spans: []judgetest.Span{{Path: path, End: 1}}})
		if j.Step("").Reply(t.Context(), reply()) == "" || j.Step("").Request(t.Context(), hello(t)) == nil {
			t.Errorf("went on without the judge's change to %s", path)
		}
	}
}

func TestFaults(t *testing.T) {
	for _, fault := range []judgetest.Fault{
		{Dead: true}, {Delay: time.Hour}, {Status: 500}, {Status: 401}, {Status: 429}, {Status: 307}, {Garbage: "<html>"}, {Garbage: "{}"},
		{Garbage: `{"decision":"maybe"}`}, {Garbage: `{"decision":"allow","unjudged":["payload.text"]}`}, {Garbage: `{"decision":"allow"`},
	} {
		for _, mode := range []Mode{Record, Enforce} {
			synctest.Test(t, func(t *testing.T) {
				j, rt, sink := start(mode, judgetest.Verdict{})
				rt.Break(fault)
				began, step := time.Now(), j.Step("pi")
				refusal, reason := step.Request(t.Context(), hello(t)), step.Reply(t.Context(), reply())
				waited := time.Since(began)
				j.Close(time.Second)
				if mode == Record && (refusal != nil || reason != "" || time.Since(began) > time.Second || waited > 0) ||
					mode == Enforce && (refusal == nil || !refusal.Unjudged || reason == "" || waited > 10*time.Second) || sink.count("unjudged") != 2 {
					t.Errorf("%s, %+v: %v, %q after %v; %v", mode, fault, refusal, reason, waited, sink.all)
				}
			})
		}
	}
}

func TestBackOff(t *testing.T) {
	for _, mode := range []Mode{Record, Enforce} {
		synctest.Test(t, func(t *testing.T) {
			j, rt, sink := start(mode, judgetest.Verdict{})
			rt.Break(judgetest.Fault{Status: 429, Times: 3})
			began := time.Now()
			refusal := j.Step("pi").Request(t.Context(), hello(t))
			j.Close(time.Minute)
			if refusal != nil || sink.count(allow) != 1 || len(rt.Events()) != 4 || time.Since(began) != 1750*time.Millisecond {
				t.Errorf("%s: %v after %v", mode, sink.all, time.Since(began))
			}
		})
	}
}

func TestQueueIsBounded(t *testing.T) {
	for size, fits := range map[int]int{1: MaxQueued, MaxQueuedBytes / 4: 4} {
		synctest.Test(t, func(t *testing.T) {
			j, rt, sink := start(Record, judgetest.Verdict{})
			rt.Break(judgetest.Fault{Delay: time.Hour})
			text := strings.Repeat("a", size)
			for range fits + 3 {
				j.Step("pi").Reply(t.Context(), classify.Reply{Text: text})
			}
			dropped := sink.count("unjudged")
			if j.Close(time.Second); dropped != 3 || sink.count("unjudged") != fits+3 {
				t.Errorf("%d dropped at once, %d in all", dropped, sink.count("unjudged"))
			}
		})
	}
}

func TestHealth(t *testing.T) {
	j, rt, _ := start(Enforce, judgetest.Verdict{})
	for fault, healthy := range map[judgetest.Fault]bool{{}: true, {Dead: true}: false, {Unhealthy: true}: false} {
		if rt.Break(fault); (j.Health(t.Context()) == nil) != healthy {
			t.Errorf("%+v", fault)
		}
	}
}

func TestFromEnv(t *testing.T) {
	for _, c := range []struct {
		mode Mode
		env  map[string]string
		want Mode // empty for an error
	}{
		{"", nil, Off}, {"", map[string]string{KeyVar: "k"}, Record}, {Off, map[string]string{KeyVar: "k"}, Off}, {Enforce, nil, ""},
		{"", map[string]string{KeyVar: "k", "OGR_TIMEOUT_MS": "5s"}, ""}, {"", map[string]string{KeyVar: "k", "OGR_RUNTIME_URL": "judge.test"}, ""},
	} {
		if cfg, err := FromEnv(c.mode, func(name string) string { return c.env[name] }); (err != nil) != (c.want == "") || err == nil && cfg.Mode != c.want {
			t.Errorf("%v: %v, %v", c, cfg.Mode, err)
		}
	}
}

func FuzzVerdict(f *testing.F) {
	f.Add([]byte(`{"decision":"allow","findings":[{"category":"x.a"}],"modifications":{"spans":[{"path":"payload.a"}]}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if a := readVerdict(body); a.Categories == nil || !slices.Contains([]string{allow, block, "unjudged"}, a.Decision) {
			t.Fatalf("%+v", a)
		}
	})
}
