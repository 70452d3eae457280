package guard

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
)

// modelCall is the state of an exchange whose path is a model call's.
type modelCall struct {
	endpoint classify.Endpoint
	// request is nil if the body showed that it is no model call after all.
	request *classify.Request
	hooks   classify.Hooks
	reply   io.Closer
}

func refusal(d flow.Decision) error { return &gateway.Refusal{Rule: d.Rule, Hint: d.Hint} }

// modelRequest reads a model call, has it judged, and edits it.
func (s *stage) modelRequest(r *http.Request) error {
	m := s.model
	if m.endpoint.Protocol == classify.CursorConnect { // a stream in both directions, with no end to wait for
		if err := s.ask(true); err != nil {
			return err
		}
		return s.unreadRequest(classify.ErrProtocol)
	}
	body, err := readBody(r)
	var request *classify.Request
	if err == nil {
		request, err = classify.ReadRequest(m.endpoint, r.Header, body)
	}
	why, unreadable := errors.AsType[classify.Unreadable](err)
	if err != nil && !unreadable || why == classify.ErrTooLarge {
		// Nothing leaves, or padding would be a way round every check.
		s.ticket = s.g.engine.Request(question(s.x, !m.endpoint.Side, flow.Decision{Listed: s.listed}))
		return tooLarge(err)
	}
	setBody(r, body)
	genuine := unreadable && (why != classify.ErrSyntax || bytes.Contains(body[:min(len(body), 4096)], []byte(`{"`))) ||
		!unreadable && (request.Shaped || request.Model != "" || request.Side)
	if err := s.ask(genuine && !m.endpoint.Side); err != nil || !genuine {
		return err
	}
	if unreadable {
		return s.unreadRequest(why)
	}
	if m.hooks, err = s.open(request); err != nil {
		return err
	}
	m.request = request
	setBody(r, request.Wire())
	return nil
}

// ask puts the exchange to said vs did.
func (s *stage) ask(model bool) error {
	s.ticket = s.g.engine.Request(question(s.x, model, flow.Decision{Allow: true, Listed: s.listed}))
	if !s.ticket.Allow {
		return refusal(s.ticket.Decision)
	}
	return nil
}

func readBody(r *http.Request) ([]byte, error) {
	if r.ContentLength > classify.MaxBody {
		return nil, classify.ErrTooLarge
	}
	// A stated length is believed only so far: the bytes may never come.
	buf := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), 4<<20)+bytes.MinRead))
	if _, err := buf.ReadFrom(io.LimitReader(r.Body, classify.MaxBody+1)); err != nil {
		return nil, err
	}
	if buf.Len() > classify.MaxBody {
		return nil, classify.ErrTooLarge
	}
	return buf.Bytes(), nil
}

func setBody(r *http.Request, body []byte) {
	r.Body = io.NopCloser(bytes.NewReader(body))
	if len(r.Trailer) == 0 {
		r.ContentLength = int64(len(body))
	}
}

func tooLarge(err error) error {
	if !errors.Is(err, classify.ErrTooLarge) {
		return err
	}
	return &gateway.Refusal{
		Rule: gateway.RuleLimit, Status: http.StatusRequestEntityTooLarge,
		Body: []byte("rontye: a model call may hold at most 128 MiB and 4 million JSON values\n"),
	}
}

// unreadRequest lets a request go on that could not be read, and says so. Its
// reply is read all the same, so what the agent does next is still verified.
func (s *stage) unreadRequest(why classify.Unreadable) error {
	m := s.model
	if m.endpoint.Readable() {
		s.unverified(why)
	}
	m.request = classify.Unread(m.endpoint)
	m.hooks = s.hooks(m.request)
	return nil
}

func (s *stage) unverified(why classify.Unreadable) {
	s.g.sink.Emit(flow.Unverified{
		Host: s.x.Target.Host, Why: "a request could not be read: " + string(why), Who: s.g.Who(s.x.Flow.Process),
	})
}

// open edits a model request, and returns the hooks for its reply.
func (s *stage) open(r *classify.Request) (classify.Hooks, error) {
	if s.ticket.WantsHistory() {
		var history []saiddid.Call
		for _, c := range r.History() {
			history = append(history, saidCall(c, r.Subagent))
		}
		s.ticket.History(history)
	}
	if !r.Signed {
		if err := r.Settle(&s.g.refusals); err != nil {
			return classify.Hooks{}, tooLarge(err)
		}
	}
	return s.hooks(r), nil
}

func saidCall(c classify.Call, subagent string) saiddid.Call {
	return saiddid.Call{ID: c.ID, Name: c.Name, Arguments: c.Args, Subagent: subagent}
}

func (s *stage) hooks(r *classify.Request) classify.Hooks {
	g, process := s.g, s.x.Flow.Process
	rules := g.toolRules(process)
	line := flow.Model{Host: s.x.Target.Host, Protocol: string(r.Protocol), Model: r.Model}
	subagent, recorded := r.Subagent, !r.Side && !r.Warmup
	return classify.Hooks{
		Hold:       len(rules) > 0,
		Refusals:   &g.refusals,
		Unreadable: func(why classify.Unreadable) { s.ticket.Unreadable(string(why)) },
		Call: func(c classify.Call) (reason string) {
			call := saidCall(c, subagent)
			if !c.Server {
				call.Rule, reason = deniedTool(rules, c)
				call.Blocked = reason != ""
			}
			s.ticket.ToolCall(call)
			return reason
		},
		Done: func(reply classify.Reply) {
			if !recorded {
				return
			}
			if line.Model == "" {
				line.Model = reply.Model
			}
			line.TokensIn, line.TokensOut, line.Who = reply.TokensIn, reply.TokensOut, g.Who(process)
			if subagent != "" {
				line.Subagent = subagent
			}
			g.sink.Emit(line)
		},
	}
}

func (s *stage) modelResponse(r *http.Response) {
	m := s.model
	if r.Body == http.NoBody {
		return
	}
	r.Body = m.request.Filter(r.StatusCode, r.Header, r.Body, m.hooks)
	if m.reply = r.Body; r.Header["Content-Length"] == nil {
		r.ContentLength = -1
	}
}

func (s *stage) finishModel() (subagent string) {
	m := s.model
	switch {
	case m.request == nil:
		return ""
	case m.reply != nil:
		_ = m.reply.Close() // it only ends the reading
	case s.x.Decision.Allow:
		m.hooks.Done(classify.Reply{})
	}
	return m.request.Subagent
}
