package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// stream is a connection, perhaps inside TLS, from which bytes can be read ahead.
type stream struct {
	net.Conn
	socket net.Conn    // what is underneath all TLS
	ahead  []byte      // read from Conn, not yet from the stream
	forget func() bool // takes the socket off the gateway's list
}

// newStream also sees to it that the socket is closed with the gateway.
func (g *Gateway) newStream(c net.Conn) *stream {
	return &stream{Conn: g.unspliced(c), socket: c, forget: context.AfterFunc(g.ctx, func() { c.Close() })}
}

// wrap returns the stream for a layer, such as TLS, that runs over s.
func (s *stream) wrap(c net.Conn) *stream {
	return &stream{Conn: c, socket: s.socket, forget: s.forget}
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.ahead) == 0 {
		return s.Conn.Read(p)
	}
	n := copy(p, s.ahead)
	if s.ahead = s.ahead[n:]; len(s.ahead) == 0 {
		s.ahead = nil
	}
	return n, nil
}

// unread puts bytes back. The stream keeps p.
func (s *stream) unread(p []byte) { s.ahead = append(p, s.ahead...) }

func (s *stream) Close() error {
	defer s.forget()
	return s.Conn.Close()
}

// CloseWrite ends the sending half.
func (s *stream) CloseWrite() error {
	if c, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return c.CloseWrite()
	}
	return errors.ErrUnsupported
}

// drop closes the socket with no TLS farewell, which could block.
func (s *stream) drop() {
	s.forget()
	s.socket.Close()
}

// within makes reads fail after d, or never if d is 0. An error means that the
// socket is closed, which the next read reports.
func (s *stream) within(d time.Duration) {
	var t time.Time
	if d != 0 {
		t = time.Now().Add(d)
	}
	_ = s.socket.SetReadDeadline(t)
}

// interrupt makes reads fail at once, those in progress too.
func (s *stream) interrupt() { s.within(-time.Second) }

// linger takes what the peer still sends: closing a socket with unread bytes
// resets it, and the peer may then never see our answer.
func (s *stream) linger() {
	_ = s.CloseWrite()
	s.within(5 * time.Second)
	_, _ = io.Copy(io.Discard, s.socket)
}

// reset closes c so that the peer sees an error and not an end.
func reset(c net.Conn) {
	if tcp, ok := c.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	c.Close()
}
