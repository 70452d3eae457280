package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// quicPatience is how long an origin has to answer QUIC before TCP is tried.
const quicPatience = 2 * time.Second

// dialH3 gives o an h3 connection with one stream reserved.
func (s *session) dialH3(ctx context.Context, o *origin) (err error) {
	if s.g.behindProxy(s.flow.Host) {
		return errors.ErrUnsupported // a proxy carries only TCP
	}
	if o.link, err = s.dialDirect(ctx, "udp"); err != nil {
		return err
	}
	conn, err := quic.Dial(ctx, connected{o.socket}, o.socket.RemoteAddr(),
		s.g.clientConfig(o.link, s.serverName, []string{http3.NextProtoH3}),
		&quic.Config{HandshakeIdleTimeout: quicPatience, KeepAlivePeriod: quicKeepAlive, MaxIncomingStreams: -1})
	if err != nil {
		o.drop()
		return err
	}
	transport := &http3.Transport{DisableCompression: true, MaxResponseHeaderBytes: maxHead}
	o.mux = &h3Conn{conn: transport.NewClientConn(conn)}
	return o.mux.Reserve()
}

// h3Conn is an h3 connection upstream. A reservation lasts until the context of
// its request ends.
type h3Conn struct {
	conn     *http3.ClientConn
	inFlight atomic.Int32
	leaving  atomic.Bool
}

func (c *h3Conn) RoundTrip(r *http.Request) (*http.Response, error) {
	context.AfterFunc(r.Context(), c.Release)
	resp, err := c.conn.RoundTrip(r)
	if err != nil && unprocessed(err) {
		c.leaving.Store(true)
	}
	return resp, err
}

func (c *h3Conn) Reserve() error {
	if c.leaving.Load() || c.conn.Context().Err() != nil {
		return net.ErrClosed
	}
	c.inFlight.Add(1)
	return nil
}

func (c *h3Conn) Release()      { c.inFlight.Add(-1) }
func (c *h3Conn) InFlight() int { return int(c.inFlight.Load()) }
func (c *h3Conn) Close() error {
	return c.conn.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "")
}

// connected is a dialled UDP socket as quic-go wants it. Being connected, it
// hears at once of a closed port.
type connected struct{ net.Conn }

func (c connected) ReadFrom(p []byte) (int, net.Addr, error) {
	n, err := c.Read(p)
	return n, c.RemoteAddr(), err
}

func (c connected) WriteTo(p []byte, _ net.Addr) (int, error) { return c.Write(p) }

func (c connected) SetReadBuffer(size int) error {
	if udp, ok := c.Conn.(*net.UDPConn); ok {
		_ = udp.SetReadBuffer(size) // a smaller one is only slower
	}
	return nil
}

func (connected) SetWriteBuffer(int) error { return nil }
