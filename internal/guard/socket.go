package guard

import (
	"errors"
	"net/http"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/gateway"
)

// socketStage follows a WebSocket.
type socketStage struct {
	stage
	// calls is set if the socket carries model calls.
	calls *classify.Socket
}

// Request implements [gateway.Stage].
func (s *socketStage) Request(r *http.Request) error {
	s.calls = classify.NewSocket(s.model.endpoint, r.Header, s.open)
	return nil
}

// Message implements [gateway.MessageStage]. A message that cannot be read
// closes the socket, since the calls after it could not be followed.
func (s *socketStage) Message(m gateway.Message, send func(gateway.Message) error) (err error) {
	if m.Up {
		if m.Data, err = s.calls.FromAgent(m.Data); err != nil {
			if why, ok := errors.AsType[classify.Unreadable](err); ok {
				s.unverified(why)
			}
			return err
		}
		return send(m)
	}
	out, err := s.calls.FromServer(m.Data)
	if why, ok := errors.AsType[classify.Unreadable](err); ok {
		s.ticket.Unreadable(string(why))
	}
	for i := 0; err == nil && i < len(out); i++ {
		m.Data = out[i]
		err = send(m)
	}
	return err
}

func (s *socketStage) finish() string {
	if s.calls != nil {
		s.calls.Close()
	}
	return s.stage.finish()
}
