package gateway

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/rontye/rontye/flow"
)

// isQUIC reports whether a datagram can open a QUIC connection: a long header
// of a known version, padded as servers demand (RFC 9000, section 14.1).
func isQUIC(b []byte) bool {
	const minInitial, maxID = 1200, 20
	if len(b) < minInitial || b[0]&0x80 == 0 || b[5] > maxID || b[6+b[5]] > maxID {
		return false
	}
	const v1, v2, draft, mvfst, google = 1, 0x6b3343cf, 0xff0000, 0xfaceb0, 'Q'<<8 | '0'
	v := binary.BigEndian.Uint32(b[1:])
	return v == v1 || v == v2 || v>>8 == draft || v>>8 == mvfst || v>>16 == google
}

// versionNegotiation answers a datagram that isQUIC by offering only a reserved
// version, on which the client gives up (RFC 9000, section 6.2).
func versionNegotiation(b []byte) []byte {
	dst := b[5 : 6+b[5]]
	b = b[5+len(dst):]
	src := b[:1+b[0]]
	return slices.Concat([]byte{0xc0, 0, 0, 0, 0}, src, dst, []byte{0x1a, 0x2a, 0x3a, 0x4a})
}

// helloWait is how long a blocked flow is read for its ClientHello, which may
// span datagrams.
const helloWait = 200 * time.Millisecond

// serveQUIC serves the flow that p begins.
func (s *session) serveQUIC(p flow.Packet, queue <-chan []byte) {
	if s.g.cfg.TerminateQUIC {
		s.terminateQUIC(newDatagrams(p, queue, p.Sender))
		return
	}
	if s.g.packets.first(p) {
		if s.bare() {
			s.claim(serverName(newDatagrams(p, queue, nil)))
		}
		s.block(RuleQUIC)
	}
	select {
	case <-queue: // p itself, unless it has been read for its name
	default:
	}
	// Only a connected socket hears that a port is unreachable.
	_ = p.Sender.Reply(versionNegotiation(p.Data))
	_ = p.Sender.Refuse()
}

// serverName returns the SNI in a client's Initial packets, or "".
func serverName(c *datagrams) string {
	names := make(chan string, 1)
	transport := &quic.Transport{Conn: c}
	defer transport.Close()
	defer c.Close()
	_, err := transport.Listen(&tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		select {
		case names <- h.ServerName:
		default:
		}
		return nil, errors.ErrUnsupported
	}}, nil)
	if err != nil {
		return ""
	}
	select {
	case name := <-names:
		if name, ok := cleanHost(name); ok {
			return name
		}
	case <-time.After(helloWait):
	}
	return ""
}

// datagrams is a captured UDP flow as the socket that quic-go serves.
type datagrams struct {
	net.PacketConn // nil: quic-go sets no other deadline on a socket that it does not own

	queue    <-chan []byte
	to       flow.Sender // nil discards
	src, dst net.Addr
	active   atomic.Bool
	closed   chan struct{}
	close    func()
}

func newDatagrams(p flow.Packet, queue <-chan []byte, to flow.Sender) *datagrams {
	c := &datagrams{queue: queue, to: to, src: net.UDPAddrFromAddrPort(p.Src), dst: net.UDPAddrFromAddrPort(p.Dst), closed: make(chan struct{})}
	c.close = sync.OnceFunc(func() { close(c.closed) })
	return c
}

func (c *datagrams) ReadFrom(p []byte) (int, net.Addr, error) {
	select {
	case data := <-c.queue:
		c.active.Store(true)
		return copy(p, data), c.src, nil
	case <-c.closed:
		return 0, nil, net.ErrClosed
	}
}

func (c *datagrams) WriteTo(p []byte, _ net.Addr) (int, error) {
	if c.to != nil {
		_ = c.to.Reply(p) // QUIC copes with a loss
	}
	return len(p), nil
}

func (c *datagrams) Close() error                  { c.close(); return nil }
func (c *datagrams) LocalAddr() net.Addr           { return c.dst }
func (*datagrams) SetReadDeadline(time.Time) error { return nil }

// Without these two, quic-go prints a warning.
func (*datagrams) SetReadBuffer(int) error  { return nil }
func (*datagrams) SetWriteBuffer(int) error { return nil }
