package guard

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
)

// stage follows one exchange.
type stage struct {
	g      *Guard
	x      *gateway.Exchange
	listed bool
	ticket saiddid.Ticket
	// model is set if the path is a model call's.
	model *modelCall
}

// Request implements [gateway.Guard].
func (g *Guard) Request(x *gateway.Exchange) (flow.Decision, gateway.Stage) {
	d := g.decide(x.Flow.Process, x.Target)
	if !d.Allow {
		return d, nil
	}
	s := stage{g: g, x: x, listed: d.Listed}
	e, isModel := endpoint(x)
	if isModel {
		s.model = &modelCall{endpoint: e}
	}
	// Only its body tells a model call from an upload to a path like one's.
	if !isModel || e.Socket {
		s.ticket = g.engine.Request(question(x, isModel, d))
		d = narrow(d, s.ticket.Decision)
	}
	switch {
	case e.Socket:
		return d, &socketStage{stage: s}
	case d.Allow && !isModel && !sends(x.Request) && g.Who(x.Flow.Process).Agent == "":
		return d, nil // it has no bytes to count, and its reply can excuse nothing
	}
	kept := s // so that s stays on the stack in the plain case
	return d, &kept
}

// endpoint reports whether the exchange has the method and path of a model call.
func endpoint(x *gateway.Exchange) (classify.Endpoint, bool) {
	if x.Target.Method == http.MethodGet && !isWebSocket(x.Request) {
		return classify.Endpoint{}, false
	}
	return classify.Identify(x.Target.Method, x.Target.Path)
}

func isWebSocket(r *http.Request) bool {
	offers := r.Header["Upgrade"]
	return len(offers) > 0 && strings.Contains(strings.ToLower(strings.Join(offers, ",")), "websocket")
}

// sends reports whether anything can follow the request's head. An offer of
// h2c does not count, since the gateway takes it out.
func sends(r *http.Request) bool {
	offers := r.Header["Upgrade"]
	return r.ContentLength != 0 || r.Method == http.MethodConnect || len(offers) > 1 || len(offers) == 1 && offers[0] != "h2c"
}

// question is the exchange as said vs did sees it, given the policy's answer.
func question(x *gateway.Exchange, model bool, d flow.Decision) saiddid.Request {
	r := x.Request
	q := saiddid.Request{
		Process: x.Flow.Process, Host: x.Target.Host, Port: x.Target.Port, Method: x.Target.Method, Path: x.Target.Path,
		Body: sends(r), Query: len(r.RequestURI) > len(x.Target.Path)+1, Model: model, Listed: d.Listed, Denied: !d.Allow,
	}
	if model {
		q.Keys, q.UserAgent = modelKeys(r), r.UserAgent()
	}
	return q
}

// modelKeys are the fingerprints of the credentials in a model call.
func modelKeys(r *http.Request) (keys []saiddid.Key) {
	add := func(key string) {
		if key = strings.TrimSpace(key); key != "" {
			keys = append(keys, saiddid.Fingerprint(key))
		}
	}
	for _, v := range r.Header["Authorization"] {
		if _, credential, signed := strings.Cut(v, "Credential="); signed {
			v, _, _ = strings.Cut(credential, "/") // the rest changes with each request
		} else if _, token, ok := strings.Cut(v, " "); ok {
			v = token
		}
		add(v)
	}
	for _, name := range [...]string{"X-Api-Key", "Api-Key", "X-Goog-Api-Key"} {
		for _, v := range r.Header[name] {
			add(v)
		}
	}
	if r.URL != nil && r.URL.RawQuery != "" {
		for _, v := range r.URL.Query()["key"] {
			add(v)
		}
	}
	return keys
}

// Request implements [gateway.Stage].
func (s *stage) Request(r *http.Request) error {
	if s.model != nil {
		return s.modelRequest(r)
	}
	return nil
}

// Response implements [gateway.Stage].
func (s *stage) Response(r *http.Response) error {
	if location := r.Header["Location"]; len(location) > 0 {
		s.ticket.Redirect(r.StatusCode, location[0])
	}
	if s.model != nil && s.model.request != nil {
		s.modelResponse(r)
	} else if s.ticket.WantsAddresses() {
		watchAddresses(s.ticket, r)
	}
	return nil
}

// finisher is either kind of stage.
type finisher interface {
	// finish returns the wire's mark of the subagent, if it had one.
	finish() (subagent string)
}

func (s *stage) finish() string {
	if s.x.Decision.Allow {
		s.ticket.Done(s.x.BytesUp)
	}
	if s.model == nil {
		return ""
	}
	return s.finishModel()
}

func (g *Guard) finished(x *gateway.Exchange) {
	p, d := x.Flow.Process, x.Decision
	s, staged := x.Stage.(finisher)
	if !staged && !d.Allow && d.Rule != gateway.RuleFronting {
		// An attempt that was denied is judged all the same.
		e, isModel := endpoint(x)
		g.engine.Request(question(x, isModel && !e.Side, d))
	}
	line := flow.Request{
		Method: x.Target.Method, Host: x.Target.Host, Port: x.Target.Port, Path: x.Target.Path,
		Status: x.Status, BytesUp: x.BytesUp, BytesDown: x.BytesDown, Who: g.Who(p),
	}
	if !d.Allow {
		line.Rule = d.Rule
	}
	line.Hint, line.Error = cmp.Or(x.Hint, d.Hint), x.Error
	if staged {
		line.Subagent = cmp.Or(s.finish(), line.Subagent)
	}
	g.sink.Emit(line)
}
