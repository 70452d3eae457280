package guard

import (
	"errors"
	"net/http"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/gateway"
)

// socketStage follows a WebSocket.
type socketStage struct {
	*stage
	// calls is set if the socket carries model calls.
	calls *classify.Socket
	hide  func([]byte) []byte
}

// Request implements [gateway.Stage].
func (s *socketStage) Request(r *http.Request) error {
	if s.model != nil {
		s.calls = classify.NewSocket(s.model.endpoint, r.Header, s.open)
	}
	err := s.stage.Request(r)
	s.hide = s.swapped.Hider()
	return err
}

// Message implements [gateway.MessageStage].
func (s *socketStage) Message(m gateway.Message, send func(gateway.Message) error) error {
	if !m.Up {
		m.Data = s.hide(m.Data)
	}
	switch {
	case s.calls != nil && m.Up:
		return s.fromAgent(m, send)
	case s.calls != nil:
		return s.fromModel(m, send)
	case m.Up:
		if leak := s.upload().Message(m.Data); leak != nil {
			return s.leaked(leak)
		}
	default:
		if !m.Binary && s.ticket.WantsAddresses() {
			s.ticket.Addresses(m.Data[:min(len(m.Data), maxWatched)])
		}
	}
	return send(m)
}

// fromAgent closes the socket on a message that cannot be read, since the
// replies after it could not be followed.
func (s *socketStage) fromAgent(m gateway.Message, send func(gateway.Message) error) (err error) {
	if m.Data, err = s.calls.FromAgent(m.Data); err == nil {
		return send(m)
	}
	if why, ok := errors.AsType[classify.Unreadable](err); ok {
		s.unverified("a request was refused", why)
	}
	// A socket that merely closed would have the agent try again.
	if r, ok := errors.AsType[*gateway.Refusal](err); ok && r.Header != nil {
		return send(gateway.Message{Data: r.Body})
	}
	return err
}

func (s *socketStage) fromModel(m gateway.Message, send func(gateway.Message) error) error {
	out, err := s.calls.FromServer(m.Data)
	if why, ok := errors.AsType[classify.Unreadable](err); ok {
		s.unverified("a reply was cut off", why)
	}
	for i := 0; err == nil && i < len(out); i++ {
		m.Data = out[i]
		err = send(m)
	}
	return err
}

func (s *socketStage) close() {
	if s.calls != nil {
		s.calls.Close()
	}
}
