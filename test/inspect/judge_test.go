package inspect

import (
	"bytes"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/judge/judgetest"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

const judgeKey = "ogr_Tb4Nx8Qm2Wz6Kd9Lr3Vc7Hs"

// judged serves a judge, and prepares an agent that it judges.
func (w *world) judged(url string, decide func(judgetest.Event) judgetest.Verdict, flags ...string) (*judgetest.Runtime, *testnet.Cmd) {
	rt := &judgetest.Runtime{Key: judgeKey, Decide: decide}
	w.Origin("judge.example.test").Web(rt)
	w.t.Cleanup(func() {
		if rejected := rt.Rejected(); len(rejected) > 0 {
			w.t.Errorf("invalid events: %q", rejected)
		}
	})
	return rt, w.agent(url, flags...).Setenv("OGR_API_KEY="+judgeKey, "OGR_RUNTIME_URL=https://judge.example.test")
}

func decided(decision string) func(flow.Verdict) bool {
	return func(v flow.Verdict) bool { return v.Decision == decision }
}

func blocking(kind, text string) func(judgetest.Event) judgetest.Verdict {
	return func(e judgetest.Event) judgetest.Verdict {
		if e.Kind != kind || !bytes.Contains(e.Payload, []byte(text)) {
			return judgetest.Verdict{}
		}
		return judgetest.Verdict{Block: true, Findings: []judgetest.Finding{{Category: "security.malicious_command", Subject: "the-subject"}}}
	}
}

func TestJudgeRecordsMaskedBodies(t *testing.T) {
	for name, config := range map[string]string{"default": "", "masking off": "[secrets]\nmask = false\n"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "env; touch ran; echo "+token)
			w.configure(config)
			rt, cmd := w.judged(viaHTTP, blocking("step/response", "touch"))
			w.lacks(cmd.Setenv("DB_PASSWORD="+password).Run().OK(), judgeKey, "OGR_API_KEY")
			if !w.Exists("ran") || len(rt.Events()) != 4 {
				t.Errorf("ran: %v, events: %d", w.Exists("ran"), len(rt.Events()))
			}
			for _, e := range rt.Events() {
				w.lacks(string(e.Raw), password, token)
			}
			lines(w, 3, decided("allow"))
			lines(w, 1, decided("block"))
			w.lacks(w.Record().String(), "the-subject", judgeKey)
		})
	}
}

func TestJudgeBlocksACall(t *testing.T) {
	eachTransport(t, func(t *testing.T, url string) {
		w := newWorld(t, "touch one", "touch two")
		_, cmd := w.judged(url, blocking("step/response", "touch two"), "--judge", "enforce")
		w.has(cmd.Run().OK(), "blocked by the judge")
		calls := lines[flow.ToolCall](w, 2, nil)
		if !w.Exists("one") || w.Exists("two") || calls[0].Blocked || !calls[1].Blocked || calls[1].Rule != "judge" {
			t.Errorf("one: %v, two: %v, calls %+v", w.Exists("one"), w.Exists("two"), calls)
		}
		if v := lines(w, 1, decided("block"))[0]; !slices.Equal(v.Categories, []string{"security.malicious_command"}) {
			t.Errorf("verdict %+v", v)
		}
	})
}

func TestJudgeBlocksARequest(t *testing.T) {
	eachTransport(t, func(t *testing.T, url string) {
		w := newWorld(t)
		_, cmd := w.judged(url, blocking("step/request", "TASK"), "--judge", "enforce")
		w.has(cmd.Run().Exits(1).Stderr, "blocked by the judge")
		w.lacks(w.modelSaw(), "TASK")
	})
}

func TestJudgeChangesARequest(t *testing.T) {
	w := newWorld(t)
	_, cmd := w.judged(viaHTTP, func(e judgetest.Event) (v judgetest.Verdict) {
		if e.Kind == "step/request" {
			v.Spans = []judgetest.Span{{Path: "payload.input.0.content", Start: 1, End: 3, Replacement: "[cut]"}}
		}
		return v
	}, "--judge", "enforce")
	cmd.Run().OK()
	w.has(w.modelSaw(), "T[cut]K")
}

func faults() map[string]judgetest.Fault {
	return map[string]judgetest.Fault{
		"slow":    {Delay: 10 * time.Second},
		"dead":    {Dead: true},
		"garbled": {Garbage: `{"event_id":"e1"}`},
		"failing": {Status: http.StatusInternalServerError},
	}
}

func TestFaultyJudgeStopsNothingWhenRecording(t *testing.T) {
	for name, fault := range faults() {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "echo ran")
			rt, cmd := w.judged(viaHTTP, nil)
			rt.Break(fault)
			w.has(cmd.Setenv("OGR_TIMEOUT_MS=500").Run().OK(), "ran", scripted.Done)
			lines(w, 4, decided("unjudged"))
		})
	}
}

func TestFaultyJudgeFailsClosed(t *testing.T) {
	for name, fault := range faults() {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "touch ran")
			// It passes the health check and the request, and fails on the reply.
			var serving atomic.Pointer[judgetest.Runtime]
			rt, cmd := w.judged(viaHTTP, func(judgetest.Event) judgetest.Verdict {
				serving.Load().Break(fault)
				return judgetest.Verdict{}
			}, "--judge", "enforce")
			serving.Store(rt)
			w.has(cmd.Setenv("OGR_TIMEOUT_MS=2000").Run().OK(), "guardrail-unavailable")
			if w.Exists("ran") {
				t.Error("the call ran")
			}
			lines(w, 1, decided("unjudged"))
		})
	}
}

func TestUnhealthyJudgeRefusesTheRun(t *testing.T) {
	for name, fault := range map[string]judgetest.Fault{"unhealthy": {Unhealthy: true}, "dead": {Dead: true}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			rt, cmd := w.judged(viaHTTP, nil, "--judge", "enforce")
			rt.Break(fault)
			w.has(cmd.Run().Exits(2).Stderr, "guardrail-unavailable")
			if w.Queried(modelHost) {
				t.Error("the command started")
			}
		})
	}
}
