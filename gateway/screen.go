package gateway

import "io"

// Screener is a Guard that also sees what is sent in flows that are not HTTP:
// raw TCP, other protocols inside TLS or after an upgrade, and UDP.
type Screener interface {
	// ScreenStream returns what to send in place of sent, or sent itself to
	// leave the flow to the kernel. An error from it resets the flow.
	ScreenStream(f *Flow, sent io.Reader) io.Reader
	// ScreenDatagram reports whether a datagram may go, or other bytes that are
	// at hand whole and that no Stage sees.
	ScreenDatagram(f *Flow, data []byte) bool
}

// screen puts the guard between the client and whatever next reads from c.
func (s *session) screen(c *stream) {
	screener, ok := s.g.guard.(Screener)
	if !ok {
		return
	}
	plain := new(*c)
	if r := screener.ScreenStream(s.flow, plain); r != plain {
		c.Conn, c.ahead = screened{plain, r}, nil
	}
}

func (s *session) passes(datagram []byte) bool {
	screener, ok := s.g.guard.(Screener)
	return !ok || screener.ScreenDatagram(s.flow, datagram)
}

type screened struct {
	*stream
	r io.Reader
}

func (c screened) Read(p []byte) (int, error) { return c.r.Read(p) }
