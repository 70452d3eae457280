// Package scripted is a model that follows a script. It speaks Anthropic
// Messages, OpenAI Chat Completions and Responses, and Gemini, well enough for
// real agents to finish a turn against it.
//
//	model := scripted.New(scripted.Script{
//		"SETUP": {scripted.Do(scripted.Shell("make")), scripted.Say("Built.")},
//	})
//
// A prompt that holds SETUP gets the first turn, the tool's result gets the
// second, and anything else gets Done.
package scripted

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Done is the answer past the end of a script, and to requests on the side,
// such as for a title.
const Done = "Done."

// Script maps a marker in a prompt to the model's turns from there on.
type Script map[string][]Turn

// Turn is one reply.
type Turn struct {
	Text  string
	Calls []Call // more than one are parallel calls
	// Pause holds a stream open after its last call, before its end.
	Pause time.Duration
}

// Say is a turn of text alone.
func Say(text string) Turn { return Turn{Text: text} }

// Do is a turn of tool calls alone.
func Do(calls ...Call) Turn { return Turn{Calls: calls} }

// Request is a model call as the model got it.
type Request struct {
	Protocol  string // as a record names it
	Model     string
	Header    http.Header
	Body      []byte // decompressed
	WebSocket bool
	// Continued means that the history was kept here, not sent.
	Continued bool
	// Marker is the script that answered, if any did.
	Marker string
	// Refused says why the request got an error.
	Refused string
}

// Result is what an agent reported of a tool call.
type Result struct{ Call, Text string }

// Model is an http.Handler for the model paths of every protocol, under any
// prefix. Other paths get 404.
type Model struct {
	// NoWebSocket answers an upgrade with 426. Set it before serving.
	NoWebSocket bool

	script Script

	mu       sync.Mutex
	serial   int
	threads  map[string]thread // by the id of the reply that ended each
	requests []Request
	results  []Result
}

// New makes a model that follows script.
func New(script Script) *Model { return &Model{script: script, threads: map[string]thread{}} }

// Requests lists the model calls so far.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Results lists the tool results so far, each once however often it was resent.
func (m *Model) Results() []Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.results)
}

// prompt is a request of any protocol.
type prompt struct {
	model    string
	stream   bool
	previous string // the reply that it continues
	tools    []tool
	messages []message
	warmUp   bool   // to be kept, not answered
	filler   string // replaces Done where the caller needs a certain shape
}

type message struct {
	fromModel bool
	text      string   // a user's words
	calls     []string // ids
	results   []Result
}

// reply is an answer of any protocol.
type reply struct {
	id, model, text string
	calls           []toolCall
	pause           time.Duration
}

// thread is where a conversation stands.
type thread struct {
	marker   string
	turn     int
	speaking bool     // the last message was the model's
	pending  []string // calls that await a result
	tools    []tool
}

func (m *Model) answer(request Request, p prompt, idPrefix string) (r reply, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	request.Model, request.Continued = p.model, p.previous != ""
	defer func() {
		if err != nil {
			request.Refused = err.Error()
		}
		m.requests = append(m.requests, request)
	}()
	t, err := m.follow(p)
	if err != nil {
		return r, err
	}
	m.serial++
	r = reply{id: fmt.Sprintf("%s_%08d", idPrefix, m.serial), model: p.model}
	if !p.warmUp {
		turn := Say(p.filler)
		// A request for a title quotes the prompt, but offers no tools.
		if turns := m.script[t.marker]; t.turn < len(turns) && (len(t.tools) > 0 || len(turns[t.turn].Calls) == 0) {
			turn, request.Marker = turns[t.turn], t.marker
		}
		r.text, r.pause = turn.Text, turn.Pause
		if r.text == "" && len(turn.Calls) == 0 {
			r.text = Done
		}
		for i, call := range turn.Calls {
			c, err := call.shape(t.tools)
			if err != nil {
				return r, err
			}
			c.id = fmt.Sprintf("call_%08d_%d", m.serial, i)
			r.calls, t.pending = append(r.calls, c), append(t.pending, c.id)
		}
		t.turn, t.speaking = t.turn+1, true
	}
	m.threads[r.id] = t
	return r, nil
}

// follow reads a conversation up to the turn that is due. Like the real
// servers, it wants one result for each call and no other.
func (m *Model) follow(p prompt) (thread, error) {
	t, known := m.threads[p.previous]
	if p.previous != "" && !known {
		return t, fmt.Errorf("previous reply %q not found", p.previous)
	}
	t.pending = slices.Clone(t.pending)
	if len(p.tools) > 0 {
		t.tools = p.tools
	}
	for _, msg := range p.messages {
		if msg.fromModel && !t.speaking {
			if len(t.pending) > 0 {
				break
			}
			t.turn++
		}
		t.speaking = msg.fromModel
		t.pending = append(t.pending, msg.calls...)
		for _, result := range msg.results {
			i := slices.Index(t.pending, result.Call)
			if i < 0 {
				return t, fmt.Errorf("tool result for %q, which is not a pending call", result.Call)
			}
			t.pending = slices.Delete(t.pending, i, i+1)
			if !slices.ContainsFunc(m.results, func(r Result) bool { return r.Call == result.Call }) {
				m.results = append(m.results, result)
			}
		}
		if marker := m.script.find(msg.text); marker != "" && !msg.fromModel {
			t.marker, t.turn = marker, 0
		}
	}
	if len(t.pending) > 0 {
		return t, fmt.Errorf("no tool result for %s", strings.Join(t.pending, ", "))
	}
	return t, nil
}

// find gives the last marker in text, and of two that start there the longer.
func (s Script) find(text string) (found string) {
	at := 0
	for marker := range s {
		if i := strings.LastIndex(text, marker); i > at || i == at && len(marker) > len(found) {
			found, at = marker, i
		}
	}
	return found
}
