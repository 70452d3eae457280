package guard

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
)

// stage follows one exchange that the policy allows. Even a plain GET needs
// one: its reply may redirect, issue a token or echo a key.
type stage struct {
	g      *Guard
	x      *gateway.Exchange
	listed bool
	// asked is set once said vs did has given the ticket.
	asked   bool
	ticket  saiddid.Ticket
	swapped secrets.Swapped
	// streamed is the body, if it is searched as it leaves.
	streamed *screened
	// ready is set once the stage has let the request go on.
	ready bool
	// renewing is set if the reply's tokens replace one of the user's logins.
	renewing bool
	// model is set while the exchange is taken for a model call.
	model *modelCall
}

// Request implements [gateway.Guard]. Said vs did is asked by the stage, still
// before anything leaves: only the body tells a model call from an upload to a
// path like one's.
func (g *Guard) Request(x *gateway.Exchange) (flow.Decision, gateway.Stage) {
	d := g.settle(x.Flow, x.Target)
	if !d.Allow {
		return d, nil
	}
	s := g.newStage(x, d.Listed)
	if isWebSocket(x.Request) {
		return d, &socketStage{stage: s}
	}
	return d, s
}

func (g *Guard) newStage(x *gateway.Exchange, listed bool) *stage {
	s := &stage{g: g, x: x, listed: listed}
	if x.Target.Method != http.MethodGet || isWebSocket(x.Request) {
		if e, ok := classify.Identify(x.Target.Method, x.Target.Path); ok {
			s.model = &modelCall{endpoint: e}
		} else if x.Codec != "" && x.Target.Method == http.MethodPost {
			s.model = &modelCall{endpoint: classify.Endpoint{Protocol: classify.Protocol(x.Codec)}}
		}
	}
	return s
}

func isWebSocket(r *http.Request) bool {
	offers := r.Header["Upgrade"]
	return r.Method == http.MethodGet && len(offers) == 1 && strings.EqualFold(offers[0], "websocket")
}

// sends reports whether anything can follow the request's head. An offer of
// h2c does not count, since the gateway takes it out.
func sends(r *http.Request) bool {
	offers := r.Header["Upgrade"]
	return r.ContentLength != 0 || r.Method == http.MethodConnect || len(offers) > 1 || len(offers) == 1 && offers[0] != "h2c"
}

// ask puts the exchange to said vs did, the first time that it is called.
func (s *stage) ask(denied bool) {
	if s.asked {
		return
	}
	x, r := s.x, s.x.Request
	q := saiddid.Request{
		Process: x.Flow.Process, Host: x.Target.Host, Port: x.Target.Port, Method: x.Target.Method, Path: x.Target.Path,
		Body: sends(r), Query: len(r.RequestURI) > len(x.Target.Path)+1, Listed: s.listed, Denied: denied,
	}
	if s.model != nil && !s.model.endpoint.Side {
		q.Model, q.Keys, q.UserAgent = true, s.modelKeys(), r.UserAgent()
	}
	s.asked, s.ticket = true, s.g.judgeSaid(x.Flow, x.Target, denied, func(enforce bool) saiddid.Ticket {
		q.Enforce = enforce
		return s.g.engine.Request(q)
	})
}

// declared reports whether the exchange is no finding. Whoever asks this first
// refuses it otherwise, so that a finding counts as blocked. A model call is not
// put that way, since a denied one makes no worker.
func (s *stage) declared() bool {
	s.ask(s.model == nil)
	return s.ticket.Declared()
}

// Request implements [gateway.Stage].
func (s *stage) Request(r *http.Request) error {
	var err error
	if s.model != nil {
		err = s.readModel(r)
	}
	if err == nil {
		err = s.screen(r)
	}
	if s.ask(err != nil); err != nil {
		return err
	}
	if !s.ticket.Allow {
		return &gateway.Refusal{Rule: s.ticket.Rule, Hint: s.ticket.Hint}
	}
	if s.model != nil && !s.model.endpoint.Socket {
		if err := s.editModel(r); err != nil {
			return err
		}
	}
	google := strings.HasSuffix(s.x.Target.Host, ".googleapis.com") || s.model != nil && s.model.endpoint.Protocol == classify.GeminiGenerate
	to := s.x.Target
	if s.x.Flow.Proto == flow.TCP && to.Port == 443 {
		to.Port = 80 // a key is sent in the clear only where plain HTTP may have it
	}
	s.swapped, s.ready = s.g.vault.SwapRequest(to, r, google), true
	return nil
}

// Response implements [gateway.Stage].
func (s *stage) Response(r *http.Response) error {
	if r.StatusCode == http.StatusSwitchingProtocols {
		s.g.relays.set(s.x.Flow, s.ticket)
	}
	if location := r.Header["Location"]; len(location) > 0 {
		s.ticket.Redirect(r.StatusCode, location[0])
	}
	if s.model != nil && s.model.request != nil {
		s.swapped.Hide(r)
		s.filterModel(r)
		return nil
	}
	if r.Body != http.NoBody {
		if tokens := s.g.vault.Learn(s.x.Target, r); s.renewing {
			s.g.renew(tokens)
		}
	}
	s.swapped.Hide(r)
	if s.ticket.WantsAddresses() {
		watchAddresses(s.ticket, r)
	}
	return nil
}

// refused tells said vs did what had left of an exchange before its refusal.
func (s *stage) refused() {
	switch {
	case s.x.Status == http.StatusSwitchingProtocols:
		s.ticket.Done(s.x.BytesUp)
	case s.ready && s.streamed != nil && s.streamed.begun.Load():
		s.ticket.Done(s.streamed.cleared.Load())
	default:
		s.ticket.Stopped()
	}
}

func (g *Guard) finished(x *gateway.Exchange) {
	var s *stage
	switch kept := x.Stage.(type) {
	case *stage:
		s = kept
	case *socketStage:
		s = kept.stage
		kept.close()
	default:
		// An attempt that was denied is judged all the same. Fronting has its
		// own finding.
		if s = g.newStage(x, false); x.Decision.Rule != gateway.RuleFronting {
			s.ask(true)
		}
	}
	line := flow.Request{
		Method: x.Target.Method, Host: x.Target.Host, Port: x.Target.Port, Path: x.Target.Path,
		Status: x.Status, BytesUp: x.BytesUp, BytesDown: x.BytesDown,
		Hint: cmp.Or(x.Hint, x.Decision.Hint), Error: x.Error, Who: g.Who(x.Flow.Process),
	}
	if !x.Decision.Allow {
		line.Rule = x.Decision.Rule
		s.refused()
	} else {
		s.ticket.Done(x.BytesUp)
		if hint := s.swapped.Hint(x.Target.Host); hint != "" {
			line.StandIn, line.Hint = true, hint
		}
	}
	if m := s.model; m != nil && m.request != nil {
		m.finish(x.Decision.Allow)
		line.Subagent = cmp.Or(m.request.Subagent, line.Subagent)
	}
	g.sink.Emit(line)
}
