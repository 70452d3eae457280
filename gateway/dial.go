package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rontye/rontye/flow"
)

const (
	dialTimeout = 30 * time.Second
	// dialStagger is the head start of each address over the next (RFC 8305).
	dialStagger = 250 * time.Millisecond
)

// link is a connection upstream.
type link struct {
	*stream
	addr netip.AddrPort // zero if a proxy chose it
	// wantsCert means that the origin asked for a client certificate.
	wantsCert bool
}

func refusal(d flow.Decision) *Refusal { return &Refusal{Rule: d.Rule, Hint: d.Hint} }

// failedDial is the outcome of a flow whose dial returned err.
func (s *session) failedDial(err error) Opened {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return Opened{Decision: flow.Decision{Rule: r.Rule, Hint: r.Hint}}
	}
	o := Opened{Decision: s.decision, Carries: Bytes}
	o.Error, o.Hint = explain(err, s.flow.Host)
	return o
}

// candidates returns the addresses that stand for the flow's destination.
func (s *session) candidates() ([]netip.Addr, error) {
	f := s.flow
	if !s.bare() {
		return s.g.resolveFor(f.Process, f.Host, f.Port)
	}
	if s.g.cfg.RealNames != nil {
		return s.realCandidates()
	}
	dst := f.Dst.Addr()
	if f.Claimed {
		addrs, err := s.g.resolveFor(f.Process, f.Host, f.Port)
		if err != nil && !notFound(err) {
			return nil, err
		}
		if !slices.Contains(addrs, dst) {
			return nil, refusal(s.fronted(f.Host, dst.String()))
		}
	} else if other, ok := otherLoopback(dst); ok && f.Proto != flow.UDP {
		// We accepted the client's first try at localhost, so the second is ours to make.
		return []netip.Addr{dst, other}, nil
	}
	return []netip.Addr{dst}, nil
}

// permit returns the addresses that the guard allows, and its first denial.
func (s *session) permit(addrs []netip.Addr) (allowed []netip.AddrPort, denial error) {
	for _, a := range addrs {
		addr := netip.AddrPortFrom(a, s.flow.Port)
		if d := s.g.guard.Address(s.flow.Process, s.flow.Host, addr); d.Allow {
			allowed = append(allowed, addr)
		} else if denial == nil {
			denial = refusal(d)
		}
	}
	return allowed, denial
}

// dial opens a TCP connection to the flow's destination.
func (s *session) dial(ctx context.Context) (*link, error) {
	proxy, err := s.g.proxyFor("https", s.flow.Host, s.flow.Port)
	if err != nil {
		return nil, err
	}
	if proxy != nil {
		return s.tunnel(ctx, proxy)
	}
	return s.dialDirect(ctx, "tcp")
}

func (s *session) dialDirect(ctx context.Context, network string) (*link, error) {
	addrs, err := s.candidates()
	if err != nil {
		return nil, err
	}
	allowed, denial := s.permit(addrs)
	if len(allowed) == 0 {
		return nil, denial
	}
	if l := s.spare.Swap(nil); l != nil {
		if slices.Contains(allowed, l.addr) && quiet(l.socket) {
			return l, nil
		}
		l.drop()
	}
	return s.g.dialFirst(ctx, network, allowed)
}

// dialFirst returns the first connection that any of the addresses accepts.
func (g *Gateway) dialFirst(ctx context.Context, network string, addrs []netip.AddrPort) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type result struct {
		conn net.Conn
		addr netip.AddrPort
		err  error
	}
	results := make(chan result)
	var won *link
	var firstErr error
	addrs = interleave(addrs)
	for pending := 0; pending > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			go func(addr netip.AddrPort) {
				conn, err := g.cfg.Dial(ctx, network, addr)
				results <- result{conn, addr, err}
			}(addrs[0])
			pending, addrs, next = pending+1, addrs[1:], time.After(dialStagger)
		}
		select {
		case <-next:
		case r := <-results:
			switch pending--; {
			case r.err != nil:
				firstErr = cmp.Or(firstErr, r.err)
			case won != nil:
				r.conn.Close()
			default:
				won, addrs = &link{stream: g.newStream(r.conn), addr: r.addr}, nil
				cancel()
			}
		}
	}
	if won == nil {
		return nil, firstErr
	}
	return won, nil
}

// interleave alternates the families, so that a dead one costs one head start.
func interleave(addrs []netip.AddrPort) []netip.AddrPort {
	var families [2][]netip.AddrPort
	for _, a := range addrs {
		if a.Addr().Is4() == addrs[0].Addr().Is4() {
			families[0] = append(families[0], a)
		} else {
			families[1] = append(families[1], a)
		}
	}
	mixed := make([]netip.AddrPort, 0, len(addrs))
	for i := range addrs {
		for _, family := range families {
			if i < len(family) {
				mixed = append(mixed, family[i])
			}
		}
	}
	return mixed
}

// secure runs a verified TLS handshake over l, and returns the agreed protocol.
// It closes l if that fails.
func (g *Gateway) secure(ctx context.Context, l *link, name string, protocols []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c := tls.Client(l.stream, g.clientConfig(l, name, protocols))
	if err := c.HandshakeContext(ctx); err != nil {
		l.drop()
		return "", l.blame(fmt.Errorf("%w: %w", errHandshake, err))
	}
	l.stream = l.wrap(c)
	return c.ConnectionState().NegotiatedProtocol, nil
}

func (g *Gateway) clientConfig(l *link, name string, protocols []string) *tls.Config {
	return &tls.Config{
		ServerName:                  name,
		NextProtos:                  protocols,
		RootCAs:                     g.cfg.Roots(),
		Time:                        g.cfg.Now,
		ClientSessionCache:          g.tickets,
		DynamicRecordSizingDisabled: true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			l.wantsCert = true
			return new(tls.Certificate), nil
		},
	}
}

// blame lays an error before the origin's first word on the missing client
// certificate, if it asked for one: TLS 1.3 refuses only after the handshake.
func (l *link) blame(err error) error {
	if l.wantsCert {
		return fmt.Errorf("%w: %w", errClientCert, err)
	}
	return err
}
