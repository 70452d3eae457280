package gateway

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

const maxStreams = 250

// serveH2 hands a connection that has sent the h2 preface to net/http, which
// takes it for unencrypted, as any TLS is already off.
func (s *session) serveH2(c *stream) {
	var handlers sync.RWMutex // held for reading by each, and for good at the end
	var streams atomic.Int32
	done := make(chan struct{})
	server := &http.Server{
		Protocols:                    onlyH2(),
		MaxHeaderBytes:               maxHead,
		DisableGeneralOptionsHandler: true,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ErrorLog:                     log.New(io.Discard, "", 0), // the terminal is the agent's
		BaseContext:                  func(net.Listener) context.Context { return s.g.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(done)
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !handlers.TryRLock() {
				panic(http.ErrAbortHandler)
			}
			defer handlers.RUnlock()
			streams.Add(1)
			err := s.serveStream(w, r)
			// gRPC takes a failed connection for "unavailable" and tries again,
			// but a reset stream for a fault.
			if others := streams.Add(-1); errors.As(err, new(unreached)) && others == 0 && r.Context().Err() == nil {
				reset(c.socket)
			}
			if err != nil {
				panic(http.ErrAbortHandler) // net/http's way to reset a stream
			}
		}),
	}
	_ = server.Serve(&single{conn: c, addr: c.LocalAddr()}) // returns after the one connection is taken
	<-done
	handlers.Lock()
	s.begin()
}

func (s *session) serveStream(w http.ResponseWriter, r *http.Request) error {
	var malformed error
	for _, host := range r.Header["Host"] {
		if host != r.Host {
			malformed = errMalformed
		}
	}
	x := &exchange{Exchange: Exchange{Request: r}, s: s, client: h2Client{w, r.Body}, ctx: r.Context()}
	defer context.AfterFunc(x.ctx, func() { x.hangUp(false) })()
	return x.run(malformed)
}

// single is a listener with one connection to give.
type single struct {
	conn net.Conn
	addr net.Addr
}

func (l *single) Accept() (c net.Conn, _ error) {
	if c, l.conn = l.conn, nil; c == nil {
		return nil, net.ErrClosed
	}
	return c, nil
}

func (*single) Close() error     { return nil }
func (l *single) Addr() net.Addr { return l.addr }

// h2Client is the client's side of one stream, of h2 or h3.
type h2Client struct {
	w    http.ResponseWriter
	body io.Closer
}

func (c h2Client) interim(resp *http.Response, _ []string) {
	if resp.StatusCode == http.StatusContinue {
		return // net/http sends its own on the body's first read
	}
	c.setHeader(resp.Header)
	c.w.WriteHeader(resp.StatusCode)
	clear(c.w.Header())
}

func (c h2Client) setHeader(from http.Header) http.Header {
	h := c.w.Header()
	h["Date"], h["Content-Type"], h["Content-Length"] = nil, nil, nil // or net/http makes them up
	for key, values := range from {
		h[key] = values
	}
	stripHopByHop(h)
	return h
}

func (c h2Client) respond(x *exchange, resp *http.Response, _ []string, prompt bool) (int64, error) {
	h, body := c.setHeader(resp.Header), hasBody(x.Request, resp.StatusCode)
	if body && resp.ContentLength < 0 {
		h["Content-Length"] = nil
	} else if body && h["Content-Length"] != nil {
		setLength(h, resp.ContentLength)
	}
	announce(h, resp.Trailer)
	if x.s.denied() && x.Request.ProtoMajor == 2 {
		h["Connection"] = []string{"close"} // net/http turns this into GOAWAY
	}
	c.w.WriteHeader(resp.StatusCode)
	if !body {
		return 0, nil
	}
	flusher := http.NewResponseController(c.w)
	// gRPC needs a response without a body to be one frame that ends the stream.
	if !prompt && resp.ContentLength != 0 {
		if err := flusher.Flush(); err != nil {
			return 0, writeError{err}
		}
	}
	return pump(resp.Body, func(p []byte, last bool) error {
		if _, err := c.w.Write(p); err != nil {
			return err
		}
		if !last {
			return flusher.Flush()
		}
		for key, values := range resp.Trailer {
			h[http.TrailerPrefix+key] = values
		}
		return nil
	})
}

func (h2Client) upgrade(*exchange, *http.Response, *origin) error { return errors.ErrUnsupported }

func (c h2Client) stopBody() { c.body.Close() }
