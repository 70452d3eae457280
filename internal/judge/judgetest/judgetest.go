// Package judgetest is an AIRS runtime for tests. It refuses whatever the
// published schema of an event refuses.
package judgetest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// Event is an accepted event.
type Event struct {
	Kind        string          `json:"kind"`
	StepID      string          `json:"step_id"`
	AgentID     string          `json:"agent_id"`
	AgentType   string          `json:"agent_type"`
	Protocol    string          `json:"llm_protocol"`
	Integration string          `json:"integration"`
	Session     string          `json:"session_hint"`
	Payload     json.RawMessage `json:"payload"`
	// Raw is the event as it came.
	Raw []byte `json:"-"`
}

// Verdict is what to answer. The zero value allows.
type Verdict struct {
	Block    bool
	Findings []Finding
	Spans    []Span
	Unjudged []string
}

// Finding is one of a verdict's findings.
type Finding struct {
	Category string `json:"category"`
	Severity string `json:"severity,omitempty"`
	Subject  string `json:"subject,omitempty"`
}

// Span is a change to one string of the payload.
type Span struct {
	Path        string `json:"path"`
	Start       int    `json:"start"`
	End         int    `json:"end"`
	Replacement string `json:"replacement"`
}

// Fault is a way to misbehave. The zero value is none.
type Fault struct {
	Delay     time.Duration // before a verdict
	Dead      bool          // drop every connection, health checks too
	Unhealthy bool          // fail the health check
	Garbage   string        // the body of a 200, in place of a verdict
	Status    int           // an error status, in place of a verdict
	Times     int           // how many events it applies to; 0 for all
}

// Runtime is an http.Handler that answers under any path prefix. Set its fields
// before it serves.
type Runtime struct {
	Key string
	// Decide may be nil, to allow everything.
	Decide func(Event) Verdict

	mu       sync.Mutex
	fault    Fault
	events   []Event
	rejected []string
}

// Break sets the fault from now on.
func (rt *Runtime) Break(f Fault) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.fault = f
}

// Events are the valid events so far, answered or not.
func (rt *Runtime) Events() []Event {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return slices.Clone(rt.events)
}

// Rejected says what was wrong with each invalid event so far.
func (rt *Runtime) Rejected() []string {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return slices.Clone(rt.rejected)
}

func (rt *Runtime) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	rt.mu.Lock()
	fault := rt.fault
	rt.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	health := r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/v1/health")
	switch {
	case fault.Dead:
		panic(http.ErrAbortHandler)
	case health && fault.Unhealthy:
		reply(w, http.StatusServiceUnavailable, `{"status":"error"}`)
	case health:
		reply(w, http.StatusOK, `{"status":"ok"}`)
	case r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, "/v1/evaluate"):
		reply(w, http.StatusNotFound, `{"error":"not_found"}`)
	case r.Header.Get("Authorization") != "Bearer "+rt.Key:
		reply(w, http.StatusUnauthorized, `{"error":"unauthorized"}`)
	default:
		rt.evaluate(w, r)
	}
}

func reply(w http.ResponseWriter, status int, body string) {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

func (rt *Runtime) evaluate(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	event, err := Parse(body)
	if kind := r.Header.Get("Content-Type"); !strings.HasPrefix(kind, "application/json") {
		err = fmt.Errorf("content type %q", kind)
	}
	rt.mu.Lock()
	if err != nil {
		rt.rejected = append(rt.rejected, err.Error())
		rt.mu.Unlock()
		reply(w, http.StatusBadRequest, `{"error":"invalid_event"}`)
		return
	}
	rt.events = append(rt.events, event)
	fault, id := rt.fault, len(rt.events)
	if rt.fault.Times--; fault.Times == 1 {
		rt.fault = Fault{}
	}
	rt.mu.Unlock()
	select {
	case <-time.After(fault.Delay):
	case <-r.Context().Done():
		return
	}
	switch {
	case fault.Status == http.StatusTooManyRequests:
		reply(w, fault.Status, `{"error":"rate_limited","limit":600}`)
	case fault.Status != 0:
		reply(w, fault.Status, `{"error":"failed"}`)
	case fault.Garbage != "":
		reply(w, http.StatusOK, fault.Garbage)
	case rt.Decide == nil:
		Verdict{}.write(w, id)
	default:
		rt.Decide(event).write(w, id)
	}
}

func (v Verdict) write(w io.Writer, id int) {
	type modifications struct {
		Spans []Span `json:"spans"`
	}
	decision := "allow"
	if v.Block {
		decision = "block"
	}
	_ = json.NewEncoder(w).Encode(struct {
		ID       string        `json:"event_id"`
		Provider string        `json:"provider"`
		Decision string        `json:"decision"`
		Findings []Finding     `json:"findings,omitempty"`
		Changes  modifications `json:"modifications,omitzero"`
		Unjudged []string      `json:"unjudged,omitempty"`
	}{"event-" + strconv.Itoa(id), "judgetest", decision, v.Findings, modifications{v.Spans}, v.Unjudged})
}

// Parse reads an event, or says why it is invalid.
func Parse(body []byte) (Event, error) {
	event := Event{Raw: body}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(body, &fields); err != nil {
		return event, err
	}
	if !utf8.Valid(body) || !strings.HasPrefix(string(fields["payload"]), "{") {
		return event, fmt.Errorf("payload is not an object in UTF-8")
	}
	delete(fields, "payload")
	anything := func(string) bool { return true }
	short := func(s string) bool { return utf8.RuneCountInString(s) <= 128 }
	oneOf := func(values ...string) func(string) bool {
		return func(s string) bool { return slices.Contains(values, s) }
	}
	for _, rule := range []struct {
		name     string
		required bool
		valid    func(string) bool
	}{
		{"kind", true, oneOf("step/request", "step/response")},
		{"step_id", true, func(s string) bool { return s != "" }},
		{"agent_id", true, anything}, {"agent_type", true, anything},
		{"agent_workspace", true, anything}, {"agent_user", true, anything},
		{"llm_protocol", true, oneOf("openai.chat", "openai.responses", "anthropic.messages", "canonical")},
		{"integration", false, short}, {"connection", false, short}, {"session_hint", false, short},
	} {
		raw, present := fields[rule.name]
		var text *string
		if (present || rule.required) && (json.Unmarshal(raw, &text) != nil || text == nil || !rule.valid(*text)) {
			return event, fmt.Errorf("%s is missing or invalid", rule.name)
		}
		delete(fields, rule.name)
	}
	if len(fields) > 0 {
		return event, fmt.Errorf("unknown keys %q", slices.Sorted(maps.Keys(fields)))
	}
	err := json.Unmarshal(body, &event)
	return event, err
}
