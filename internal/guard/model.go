package guard

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/judge"
	"github.com/rontye/rontye/internal/sigv4"
)

const (
	// ruleJudge refuses what an enforcing judge blocks, or gives no verdict on.
	ruleJudge = "judge"
	ruleTools = "tools.deny"
)

// modelCall is the state of an exchange that is a model call.
type modelCall struct {
	endpoint classify.Endpoint
	// request is set once the body has been read, and unread if that failed.
	request *classify.Request
	unread  classify.Unreadable
	hooks   classify.Hooks
	reply   io.Closer
}

// readModel reads a model call's body. If that shows it to be none, the
// exchange goes on as any other.
func (s *stage) readModel(r *http.Request) error {
	m := s.model
	switch {
	case m.endpoint.Socket:
		return nil
	case m.endpoint.Protocol == classify.CursorConnect: // a dialogue, with no end to wait for
		m.unread = classify.ErrProtocol
		return nil
	}
	body, err := readBody(r)
	if err == nil {
		setBody(r, body)
		m.request, err = classify.ReadRequest(m.endpoint, r.Header, body)
	}
	why, unreadable := errors.AsType[classify.Unreadable](err)
	switch {
	case why == classify.ErrTooLarge || why == classify.ErrTooDeep:
		// It does not leave, or padding would be a way round every check.
		return overLimit(why)
	case why == classify.ErrSyntax && !isJSON(r.Header, body):
		s.model = nil
	case unreadable:
		m.unread = why
	case err != nil:
		return err
	case !m.request.Shaped && m.request.Model == "" && !m.endpoint.Side:
		s.model = nil
	}
	return nil
}

// isJSON reports whether a lenient server might take a body for a JSON object.
func isJSON(h http.Header, body []byte) bool {
	return h["Content-Encoding"] != nil || bytes.HasPrefix(bytes.TrimLeft(body, "\uFEFF \t\r\n"), []byte("{"))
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

// setBody leaves out any trailer: no model reads one, and it is not searched.
func setBody(r *http.Request, body []byte) {
	r.Body, r.ContentLength, r.Trailer = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
}

func overLimit(why error) error {
	return &gateway.Refusal{
		Rule: gateway.RuleLimit, Status: http.StatusRequestEntityTooLarge, Body: []byte("rontye refused this request: " + why.Error() + "\n"),
	}
}

// refusal answers in the origin's place. For a model call it is an error that
// every provider's client shows to its user, and does not retry.
func (s *stage) refusal(rule, hint, why string) *gateway.Refusal {
	why = "rontye refused this request: " + why
	if s.model == nil {
		return &gateway.Refusal{Rule: rule, Hint: hint, Body: []byte(why + "\n")}
	}
	// Over a WebSocket the status is in the event, where Codex retries any but 400.
	body := `{"type":"error","status":400,"error":{"type":"invalid_request_error","message":` + jsontree.Quote(why) + "}}"
	if s.model.endpoint.Protocol == classify.CursorConnect {
		body = `{"code":"permission_denied","message":` + jsontree.Quote(why) + "}"
	}
	return &gateway.Refusal{
		Rule: rule, Hint: hint, Body: []byte(body),
		Header: http.Header{"Content-Type": {"application/json"}, "X-Should-Retry": {"false"}},
	}
}

func (s *stage) judgeRefusal(r *judge.Refusal) error {
	if r == nil {
		return nil
	}
	return s.refusal(ruleJudge, "", r.Reason)
}

// editModel makes a model call ready to send, and to have its reply read.
func (s *stage) editModel(r *http.Request) error {
	m := s.model
	// A reply that is cut off would only have the agent try again.
	if !m.endpoint.Readable() && !m.endpoint.Side && len(s.g.toolRules(s.x.Flow.Process)) > 0 {
		s.unverified("a request was refused", classify.ErrProtocol)
		return s.refusal(ruleTools, "", "the tool calls of "+string(m.endpoint.Protocol)+" cannot be read, so the [[tools.deny]] rules would not hold")
	}
	if m.unread == "" {
		return s.editRead(r)
	}
	// The reply is read all the same, so what the agent does next is verified.
	if m.endpoint.Readable() {
		s.unverified("a request could not be read", m.unread)
	}
	if err := s.judgeRefusal(s.step(m.endpoint).Unreadable(string(m.unread))); err != nil {
		return err
	}
	m.request = classify.Unread(m.endpoint)
	m.hooks = s.watchReply(m.request, nil, s.g.mask)
	return nil
}

func (s *stage) editRead(r *http.Request) (err error) {
	m := s.model
	var signer *sigv4.Signer
	if m.request.Signed {
		signer = sigv4.For(r, m.request.Wire(), s.g.start.Getenv("AWS_SECRET_ACCESS_KEY"))
		m.request.Signed = signer == nil
	}
	if m.hooks, err = s.open(m.request); err != nil {
		return err
	}
	if setBody(r, m.request.Wire()); signer != nil {
		signer.Sign(r, m.request.Wire())
	}
	return nil
}

func (s *stage) unverified(what string, why classify.Unreadable) {
	s.g.sink.Emit(flow.Unverified{
		Host: s.x.Target.Host, Why: what + ": " + string(why), Who: s.g.Who(s.x.Flow.Process),
	})
}

func (s *stage) step(e classify.Endpoint) *judge.Step {
	if s.g.judge == nil || e.Side {
		return nil
	}
	return s.g.judge.Step(s.g.Who(s.x.Flow.Process).Agent)
}

// open masks a model request and has it judged, and returns the hooks for its
// reply.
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
			return classify.Hooks{}, overLimit(err)
		}
	}
	step := s.step(r.Endpoint)
	masked, err := s.maskRequest(r, step != nil)
	if err != nil {
		return classify.Hooks{}, err
	}
	shown := masked.JSON()
	if err := s.judgeRefusal(step.Request(s.x.Request.Context(), masked)); err != nil {
		return classify.Hooks{}, err
	}
	// The judge's changes fit only the text that it was shown.
	restore := s.g.mask || !bytes.Equal(shown, masked.JSON())
	if restore {
		*r = *masked
	}
	return s.watchReply(r, step, restore), nil
}

func (s *stage) filterModel(r *http.Response) {
	m := s.model
	if r.Body == http.NoBody {
		return
	}
	r.Body = m.request.Filter(r.StatusCode, r.Header, r.Body, m.hooks)
	if m.reply = r.Body; r.Header["Content-Length"] == nil {
		r.ContentLength = -1
	}
}

// finish sees to it that a call that was sent is recorded, however it ended.
func (m *modelCall) finish(sent bool) {
	if m.reply != nil {
		_ = m.reply.Close() // it only ends the reading
	} else if sent && m.hooks.Done != nil {
		m.hooks.Done(classify.Reply{})
	}
}
