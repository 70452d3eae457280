package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/rontye/rontye/flow"
)

// quicKeepAlive keeps a connection open while a stream is silent.
const quicKeepAlive = 10 * time.Second

// quicFlow is one QUIC connection. A socket may carry several, each with a name
// and a decision of its own.
type quicFlow struct {
	*session
	greeted sync.Mutex   // held while the ClientHello is decided
	serving sync.RWMutex // held for reading by each request, and for good at the end
	shaken  atomic.Bool
}

type quicFlowKey struct{}

func quicFlowOf(ctx context.Context) *quicFlow { return ctx.Value(quicFlowKey{}).(*quicFlow) }

// terminateQUIC serves h3 on a UDP flow, until it has been idle for udpIdle.
func (s *session) terminateQUIC(c *datagrams) {
	var flows, conns sync.WaitGroup
	defer conns.Wait()
	var admitting sync.Mutex
	admits := true
	transport := &quic.Transport{Conn: c, ConnContext: func(ctx context.Context, _ *quic.ClientInfo) (context.Context, error) {
		admitting.Lock()
		defer admitting.Unlock()
		if !admits {
			return nil, errClientGone
		}
		open, room := s.g.enter()
		if !open {
			return nil, errClientGone
		}
		f := &quicFlow{session: &session{g: s.g, at: s.at, denial: s.denial}}
		if !room {
			f.denial = flow.Decision{Rule: RuleLimit}
		}
		flows.Add(1)
		context.AfterFunc(ctx, func() {
			defer s.g.leave()
			defer flows.Done()
			f.finish(context.Cause(ctx))
		})
		return context.WithValue(ctx, quicFlowKey{}, f), nil
	}}
	defer c.Close()
	stop := sync.OnceFunc(func() { c.Close(); transport.Close() })
	defer stop()
	listener, err := transport.Listen(
		&tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) { return quicFlowOf(h.Context()).greet(h) }},
		&quic.Config{MaxIncomingStreams: maxStreams, KeepAlivePeriod: quicKeepAlive},
	)
	if err != nil {
		return
	}
	conns.Go(func() {
		for conn, err := listener.Accept(s.g.ctx); err == nil; conn, err = listener.Accept(s.g.ctx) {
			conns.Go(func() { quicFlowOf(conn.Context()).serve(conn) })
		}
	})
	for busy := true; busy; {
		select {
		case <-time.After(udpIdle):
			busy = c.active.Swap(false)
		case <-s.g.closing:
			busy = false
		}
	}
	admitting.Lock()
	admits = false
	admitting.Unlock()
	defer time.AfterFunc(closeGrace, stop).Stop()
	flows.Wait()
}

// greet decides the flow by its ClientHello. A denied flow is decrypted too, so
// that its requests get a 403.
func (f *quicFlow) greet(h *tls.ClientHelloInfo) (*tls.Config, error) {
	f.greeted.Lock()
	defer f.greeted.Unlock()
	if err := h.Context().Err(); err != nil {
		return nil, err
	}
	name, valid := cleanHost(h.ServerName)
	if !valid && h.ServerName != "" {
		name, f.denial = "", flow.Decision{Rule: RuleMalformed}
	}
	f.name(name)
	// What is not to be decrypted, or is not HTTP, has to come over TCP.
	if f.decision.Allow && f.decision.Passthrough || !slices.Contains(h.SupportedProtos, http3.NextProtoH3) || f.denial.Rule != "" {
		f.block(RuleQUIC)
		return nil, errors.ErrUnsupported
	}
	f.secure = true
	leaf, err := f.g.cfg.CA.Leaf(f.serverName, f.g.cfg.Now())
	if err != nil {
		return nil, err
	}
	return &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: []string{http3.NextProtoH3}, SessionTicketsDisabled: true}, nil
}

func (f *quicFlow) serve(conn *quic.Conn) {
	f.shaken.Store(true)
	server := &http3.Server{
		MaxHeaderBytes: maxHead,
		Logger:         slog.New(slog.DiscardHandler), // the terminal is the agent's
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !f.serving.TryRLock() {
				panic(http.ErrAbortHandler)
			}
			defer f.serving.RUnlock()
			likeH2(r)
			if f.serveStream(w, r) != nil {
				panic(http.ErrAbortHandler)
			}
		}),
	}
	_ = server.ServeQUICConn(conn) // returns when the connection ends, however that is
}

// finish reports the flow once its requests have ended.
func (f *quicFlow) finish(cause error) {
	f.greeted.Lock()
	defer f.greeted.Unlock()
	f.serving.Lock()
	f.begin()
	if e, ok := errors.AsType[*quic.TransportError](cause); ok && e.Remote && e.ErrorCode.IsCryptoError() && !f.shaken.Load() {
		f.distrusted(distrustGuess)
	}
	f.end()
}

// likeH2 gives an h3 request the length and the trailers that net/http would.
func likeH2(r *http.Request) {
	body := &trailed{Reader: r.Body, Closer: r.Body, r: r, announced: r.Trailer}
	if r.ContentLength < 0 && (safe(r.Method) || r.Method == http.MethodDelete) {
		// h3 has no flag for a request without a body: the stream just ends.
		ahead := bufio.NewReaderSize(r.Body, 16)
		if _, err := ahead.Peek(1); err == io.EOF {
			r.ContentLength = 0
		}
		body.Reader = ahead
	}
	r.Body = body
}

// trailed fills the announced map of trailers, which quic-go only replaces.
type trailed struct {
	io.Reader
	io.Closer
	r         *http.Request
	announced http.Header
}

func (b *trailed) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF && b.announced != nil {
		maps.Copy(b.announced, b.r.Trailer)
	}
	return n, err
}
