package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/inetaf/tcpproxy"

	"github.com/rontye/rontye/flow"
)

// admit decides whether the flow's bytes may go upstream unread.
func (s *session) admit() flow.Decision {
	switch d := s.decision; {
	case !d.Allow:
		return d
	case d.PerRequest:
		return flow.Decision{Rule: d.Rule, Hint: "--allow-host " + joinAuthority(s.flow.Host, s.flow.Port)}
	}
	if d := s.g.guard.Relay(s.flow); !d.Allow {
		return d
	}
	return s.decision
}

// grace is how long a silent client that may not be relayed is given to show
// that it speaks HTTP.
func (s *session) grace() time.Duration {
	web := webPort(s.at.Port)
	switch {
	case s.decision.Allow && web:
		return headTimeout
	case s.decision.Allow || web:
		return 2 * time.Second
	}
	return doubtWait
}

// serveRaw relays a flow whose client is opaque or has not shown itself. If it
// turns out to speak HTTP or TLS, none of that has been sent, and serveRaw
// returns which for the caller to serve. Otherwise the flow is over.
func (s *session) serveRaw(c *stream, k speech) speech {
	s.begin()
	d := s.admit()
	if !d.Allow {
		if k == unsure {
			if k, _ = c.listen(s.grace()); s.restart(k) {
				return k
			}
		}
		s.refuse(c, d)
		return opaque
	}
	up := s.openRaw(c, false)
	if up == nil {
		return opaque
	}
	down, upstream := &leg{stream: c}, &leg{stream: up.stream}
	if k == unsure && len(c.ahead) == 0 {
		greeting := greet(c, up.stream)
		k, _ = c.listen(0)
		up.interrupt()
		if s.restart(k) {
			if <-greeting == 0 && !s.secure {
				up.within(0)
				s.spare.Store(up)
			} else {
				up.drop()
			}
			return k
		}
		upstream.first = func(io.Writer) (int64, error) {
			<-greeting
			up.within(0)
			return 0, nil
		}
	}
	if s.screen(c); k == unsure {
		down.first = c.copyDoubtful
	}
	splice(down, upstream)
	if s.bytesUp = down.sent; errors.Is(down.err, errDisguised) {
		s.forget()
		s.bytesUp, s.denial = 0, flow.Decision{Rule: RuleMalformed}
		s.begin()
	}
	return opaque
}

// restart reports whether k is to be served in place of the raw flow so far.
func (s *session) restart(k speech) bool {
	if !k.readable() || s.secure && k == speaksTLS {
		return false
	}
	if s.secure && !s.opened {
		return true
	}
	s.forget()
	if s.secure {
		s.begin() // SNI has fixed the name
	}
	return true
}

// openRaw dials for a flow that has been admitted, and reports the outcome. If
// the dial fails, it resets the client and returns nil.
func (s *session) openRaw(c *stream, passthrough bool) *link {
	up, err := s.dial(s.g.ctx)
	if err == nil && s.secure {
		var protocols []string
		if s.protocol != "" {
			protocols = []string{s.protocol}
		}
		_, err = s.g.secure(s.g.ctx, up, s.serverName, protocols)
	}
	if err != nil {
		s.open(s.failedDial(err))
		reset(c.socket)
		return nil
	}
	o := Opened{Decision: s.decision, Carries: Bytes, Uninspected: passthrough}
	if up.wantsCert {
		o.Error, o.Hint = explain(errClientCert, s.flow.Host)
	}
	s.open(o)
	return up
}

// greet passes on what a server says to a silent client, until up is
// interrupted. It then yields the count of bytes.
func greet(c, up *stream) <-chan int64 {
	done := make(chan int64, 1)
	go func() {
		n, err := io.Copy(c, up)
		if err == nil {
			_ = c.CloseWrite()
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			reset(c.socket)
		}
		done <- n
	}()
	return done
}

const errDisguised failure = "HTTP or TLS followed a stall"

// copyDoubtful relays the start of a stream that could not be held any longer,
// and fails before the bytes that would make it HTTP or TLS.
func (s *stream) copyDoubtful(w io.Writer) (int64, error) {
	for sent := 0; ; {
		k := sniff(s.ahead)
		if k.readable() {
			return int64(sent), errDisguised
		}
		n, err := w.Write(s.ahead[sent:])
		sent += n
		if err == nil && k == unsure {
			if err = s.readAhead(); err == nil {
				continue
			}
		}
		s.ahead = nil
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return int64(sent), err
	}
}

// leg is one side of a relay. It adds to tcpproxy's copy a count of bytes and
// the passing on of a reset, and keeps the kernel's splice.
type leg struct {
	*stream
	first func(io.Writer) (int64, error) // runs before the plain copy
	sent  int64
	err   error
}

func (l *leg) WriteTo(w io.Writer) (int64, error) {
	to := w.(*leg)
	if l.first != nil {
		l.sent, l.err = l.first(to.Conn)
	}
	if l.err == nil && len(l.ahead) > 0 {
		var n int
		n, l.err = to.Write(l.ahead)
		l.sent += int64(n)
	}
	if l.err == nil {
		var n int64
		n, l.err = io.Copy(to.Conn, l.Conn)
		l.sent += n
	}
	// After a failed write, what the other side has already sent is still due.
	if l.err != nil && !errors.Is(l.err, syscall.EPIPE) {
		reset(l.socket)
		reset(to.socket)
	}
	return l.sent, l.err
}

// splice relays until both sides have ended, and closes them.
func splice(client, server *leg) {
	proxy := tcpproxy.DialProxy{
		DialTimeout: -1,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return server, nil },
	}
	proxy.HandleConn(client)
}
