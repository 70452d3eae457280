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
	silent := k == unsure && len(c.ahead) == 0
	if silent && s.decision.Allow && !s.decision.PerRequest && s.g.guard.Probe(s.flow) {
		return s.serveSilent(c)
	}
	// Asking about a relay may raise a finding, so HTTP gets its chance first.
	if silent || k == unsure && (!s.decision.Allow || s.decision.PerRequest) {
		if k, _ = c.listen(s.grace()); s.restart(k) {
			return k
		}
	}
	if d := s.admit(); !d.Allow {
		s.refuse(c, d)
	} else if up := s.openRaw(c, false); up != nil {
		s.relay(c, k, &leg{stream: up.stream})
	}
	return opaque
}

// serveSilent is serveRaw for a client that has sent nothing, whose server may
// speak first. The flow is no relay until the client sends something opaque.
func (s *session) serveSilent(c *stream) speech {
	up, o := s.dialRaw()
	o.Carries = Nothing
	if up == nil {
		s.open(o)
		reset(c.socket)
		return opaque
	}
	greeting := greet(c, up.stream, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open(o)
	})
	k, _ := c.listen(0)
	up.interrupt()
	if k.readable() && (!s.secure || k != speaksTLS) {
		if <-greeting == 0 && !s.secure {
			up.within(0)
			s.spare.Store(up)
		} else {
			up.drop()
		}
		s.restart(k)
		return k
	}
	d := s.decision
	s.mu.Lock()
	if len(c.ahead) > 0 {
		d, o.Carries = s.admit(), Bytes
	}
	if d.Allow {
		s.open(o)
	} else {
		s.opened = false // the refusal is news even after a greeting
		s.refuse(c, d)
	}
	s.mu.Unlock()
	if !d.Allow {
		up.drop()
		<-greeting
		return opaque
	}
	s.relay(c, k, &leg{stream: up.stream, first: func(io.Writer) (int64, error) {
		<-greeting
		up.within(0)
		return 0, nil
	}})
	return opaque
}

// relay carries an admitted flow to its end.
func (s *session) relay(c *stream, k speech, upstream *leg) {
	down := &leg{stream: c}
	if s.screen(c); k == unsure {
		down.first = c.copyDoubtful
	}
	splice(down, upstream)
	if s.bytesUp = down.sent; errors.Is(down.err, errDisguised) {
		s.forget()
		s.bytesUp, s.denial = 0, flow.Decision{Rule: RuleMalformed}
		s.begin()
	}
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
	up, o := s.dialRaw()
	o.Uninspected = passthrough && up != nil
	if s.open(o); up == nil {
		reset(c.socket)
	}
	return up
}

// dialRaw returns a link, or nil, and the outcome to report.
func (s *session) dialRaw() (*link, Opened) {
	up, err := s.dial(s.g.ctx)
	if err == nil && s.secure {
		var protocols []string
		if s.protocol != "" {
			protocols = []string{s.protocol}
		}
		_, err = s.g.secure(s.g.ctx, up, s.serverName, protocols)
	}
	if err != nil {
		return nil, s.failedDial(err)
	}
	o := Opened{Decision: s.decision, Carries: Bytes}
	if up.wantsCert {
		o.Error, o.Hint = explain(errClientCert, s.flow.Host)
	}
	return up, o
}

// greet passes on what a server says to a silent client, until up is
// interrupted. It calls spoke before the first byte, and yields the count.
func greet(c, up *stream, spoke func()) <-chan int64 {
	done := make(chan int64, 1)
	go func() {
		var n int64
		err := up.readAhead()
		if err == nil {
			spoke()
			n, err = io.Copy(c, up)
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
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
