// Package judge has model calls judged by an OpenGuardrails AIRS runtime.
//
// A [Judge] serves a run, and a [Step] one model call. Whatever it is given
// must already be masked.
package judge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/flow"
)

// Mode is what is done with verdicts.
type Mode string

// The modes.
const (
	Off     Mode = "off"
	Record  Mode = "record"
	Enforce Mode = "enforce"
)

// KeyVar holds the runtime's key. It must not enter the run.
const KeyVar = "OGR_API_KEY"

// Config says where the runtime is and how to use it.
type Config struct {
	Mode    Mode
	URL     string // the base, which may have a path
	Key     string
	AgentID string
	Timeout time.Duration // for one verdict
	// Version is rontye's own.
	Version string
	// Transport is a clone of http.DefaultTransport if nil.
	Transport http.RoundTripper
}

// FromEnv reads the OGR_ variables. An empty mode means Record if there is a
// key, and Off if not.
func FromEnv(mode Mode, getenv func(string) string) (Config, error) {
	get := func(name string) string { return strings.TrimSpace(getenv(name)) }
	c := Config{Mode: mode, Key: get(KeyVar), AgentID: get("OGR_AGENT_ID"), Timeout: 5 * time.Second}
	switch {
	case mode == Off || mode == "" && c.Key == "":
		return Config{Mode: Off}, nil
	case mode != "" && mode != Record && mode != Enforce:
		return c, fmt.Errorf("the judge's mode is off, record or enforce, not %q", mode)
	case c.Key == "":
		return c, fmt.Errorf("judging in %s mode needs a key: set %s", mode, KeyVar)
	}
	c.Mode, c.URL = cmp.Or(mode, Record), cmp.Or(get("OGR_RUNTIME_URL"), "https://api.openguardrails.com")
	if u, err := url.Parse(c.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return c, errors.New("OGR_RUNTIME_URL must be an http or https URL, such as https://judge.example.com")
	}
	if text := get("OGR_TIMEOUT_MS"); text != "" {
		ms, err := strconv.ParseInt(text, 10, 32)
		if err != nil || ms <= 0 {
			return c, fmt.Errorf("OGR_TIMEOUT_MS must be a positive number of milliseconds, not %q", text)
		}
		c.Timeout = time.Duration(ms) * time.Millisecond
	}
	return c, nil
}

// Judge is a client of the runtime, safe for concurrent use. A nil one judges
// nothing.
type Judge struct {
	cfg    Config
	sink   flow.Sink
	client *http.Client
	queue  *queue
	ctx    context.Context // ends at Close
	stop   context.CancelFunc
}

// New returns a judge that emits each [flow.Verdict] to sink, or nil if the
// mode is Off. It does no I/O.
func New(cfg Config, sink flow.Sink) *Judge {
	if cfg.Mode != Record && cfg.Mode != Enforce {
		return nil
	}
	cfg.URL, cfg.Timeout = strings.TrimRight(cfg.URL, "/"), cmp.Or(cfg.Timeout, 5*time.Second)
	if shared, ok := http.DefaultTransport.(*http.Transport); ok && cfg.Transport == nil {
		own := shared.Clone()
		own.MaxIdleConnsPerHost = 16
		cfg.Transport = own
	}
	j := &Judge{cfg: cfg, sink: sink, client: &http.Client{
		Transport: cfg.Transport,
		// A redirect would send the conversation to a host that nobody chose.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	j.ctx, j.stop = context.WithCancel(context.Background())
	j.queue = &queue{judge: j}
	return j
}

// Enforcing reports whether verdicts are waited for. Only then should
// [Step.Reply] be a reply's Hooks.Judge; otherwise call it from Hooks.Done,
// with KeepText set.
func (j *Judge) Enforcing() bool { return j != nil && j.cfg.Mode == Enforce }

// Close waits up to drain for queued events, records the rest as unjudged, and
// releases any step that is waiting. Nothing queued is emitted after it returns.
func (j *Judge) Close(drain time.Duration) {
	if j == nil {
		return
	}
	timer := time.AfterFunc(drain, j.stop)
	defer timer.Stop()
	j.queue.close()
	j.stop()
	j.client.CloseIdleConnections()
}

// Step is one model call. A nil one allows everything.
type Step struct {
	judge          *Judge
	id             string
	agent, session string
}

// Step starts on a model call by the named agent.
func (j *Judge) Step(agent string) *Step {
	if j == nil {
		return nil
	}
	return &Step{judge: j, id: rand.Text(), agent: agent}
}

// Refusal says why a request or a reply must not go on.
type Refusal struct {
	// Unjudged means that there was no verdict, as opposed to a block.
	Unjudged bool
	// Reason is a sentence for the agent. It holds no text of the traffic.
	Reason string
}

// Request judges a masked request. In Record mode it returns nil at once. In
// Enforce mode it waits, and makes the judge's changes to r. A warm-up, and a
// side call such as token counting, is not judged.
func (s *Step) Request(ctx context.Context, r *classify.Request) *Refusal {
	if s == nil || r.Warmup || r.Side {
		return nil
	}
	s.session = r.Session
	if len(r.JSON()) == 0 {
		return s.Unreadable("the request could not be read")
	}
	if !s.judge.Enforcing() {
		// An edit of r makes a new body, so this one stays as it is.
		protocol, body := r.Protocol, r.JSON()
		s.judge.queue.add(len(body), func() []byte { event, _ := s.requestEvent(protocol, body); return event })
		return nil
	}
	event, paths := s.requestEvent(r.Protocol, r.JSON())
	return s.enforce(ctx, event, func(spans []span) flow.Verdict {
		changes := make([]classify.Span, len(spans))
		for i, sp := range spans {
			path, ok := strings.CutPrefix(sp.Path, "payload.")
			if paths != nil && ok {
				path, ok = paths[path]
			}
			if !ok || sp.Start == nil || sp.End == nil || sp.Replacement == nil {
				return unjudged(string(classify.ErrSpan))
			}
			changes[i] = classify.Span{Path: path, Start: *sp.Start, End: *sp.End, With: *sp.Replacement}
		}
		if r.Signed {
			return unjudged("the judge's changes would break the request's signature")
		}
		if r.Patch(changes) != nil {
			return unjudged(string(classify.ErrSpan))
		}
		return flow.Verdict{Decision: allow, Why: "changed by the judge"}
	})
}

// Reply judges a whole reply, and returns the reason to refuse its tool calls,
// or "". In Record mode it returns "" at once.
func (s *Step) Reply(ctx context.Context, r classify.Reply) (refusal string) {
	if s == nil || r.Text == "" && len(r.Calls) == 0 {
		return ""
	}
	if !s.judge.Enforcing() {
		size := len(r.Text)
		for _, c := range r.Calls {
			size += len(c.Args)
		}
		s.judge.queue.add(size, func() []byte { return s.replyEvent(r) })
		return ""
	}
	// The text has been shown by now, so a reply that needs changes is blocked.
	refused := s.enforce(ctx, s.replyEvent(r), func([]span) flow.Verdict {
		return flow.Verdict{Decision: block, Why: "the judge allows the reply only in a changed form"}
	})
	if refused == nil {
		return ""
	}
	return refused.Reason
}

// Unreadable records that half of the call cannot be shown to the judge, for a
// reason in rontye's own words. In Enforce mode that half must not go on.
func (s *Step) Unreadable(why string) *Refusal {
	if s == nil {
		return nil
	}
	return s.judge.settle(unjudged(why))
}

func (s *Step) enforce(ctx context.Context, event []byte, modify func([]span) flow.Verdict) *Refusal {
	j := s.judge
	ctx, cancel := context.WithTimeout(ctx, j.cfg.Timeout)
	defer cancel()
	defer context.AfterFunc(j.ctx, cancel)()
	a := j.evaluate(ctx, event)
	for try := 0; a.limited; try++ {
		wait := backoff(try, a.retryAfter)
		if deadline, _ := ctx.Deadline(); time.Until(deadline) < wait || !sleep(ctx, wait) {
			break
		}
		a = j.evaluate(ctx, event)
	}
	if a.Decision == allow && len(a.spans) > 0 {
		changed := modify(a.spans)
		a.Decision, a.Why = changed.Decision, changed.Why
	}
	return j.settle(a.Verdict)
}

// settle records a verdict and says what follows from it.
func (j *Judge) settle(v flow.Verdict) *Refusal {
	j.sink.Emit(v)
	switch {
	case v.Decision == allow || !j.Enforcing():
		return nil
	case v.Decision != block:
		return &Refusal{Unjudged: true, Reason: "guardrail-unavailable: " + v.Why}
	case len(v.Categories) == 0:
		return &Refusal{Reason: "blocked by the judge"}
	}
	return &Refusal{Reason: "blocked by the judge: " + strings.Join(v.Categories, ", ")}
}
