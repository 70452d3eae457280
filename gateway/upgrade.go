package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gobwas/ws"
)

// maxMessage limits a WebSocket message that a stage sees.
const maxMessage = 128 << 20

const (
	errFrame       failure = "a WebSocket frame is malformed"
	errMessageSize failure = "a WebSocket message is larger than 128 MiB"
	errExtension   failure = "the origin chose a WebSocket extension that was not offered"
)

func isWebSocket(h http.Header) bool {
	v := h["Upgrade"]
	return len(v) == 1 && strings.EqualFold(v[0], "websocket")
}

// vetUpgrade reports whether the request may switch protocols, and takes the
// offer out if not: h2c and TLS would carry further requests that we never see.
func (x *exchange) vetUpgrade() bool {
	h := x.Request.Header
	offers, ok := h["Upgrade"]
	if !ok {
		return false
	}
	_, inspected := x.Stage.(MessageStage)
	offer := strings.ToLower(strings.Join(offers, ","))
	nested := strings.Contains(offer, "h2") || strings.Contains(offer, "http") || strings.Contains(offer, "tls")
	if x.Request.ProtoMajor == 1 && (isWebSocket(h) || !nested && !inspected && !x.s.decision.PerRequest) {
		if inspected {
			delete(h, "Sec-Websocket-Extensions")
		}
		return true
	}
	delete(h, "Upgrade")
	delete(h, "Connection")
	delete(h, "Http2-Settings")
	return false
}

func (c *http1Client) upgrade(x *exchange, resp *http.Response, o *origin) error {
	c.unwatch()
	c.last = true
	stage, inspected := x.Stage.(MessageStage)
	if inspected && len(resp.Header["Sec-Websocket-Extensions"]) > 0 {
		x.Status = 0
		return errExtension
	}
	c.writeHead(resp, o.wire.names)
	if err := c.w.Flush(); err != nil {
		return writeError{err}
	}
	if x.sending != nil && !x.finishSending(o, false) {
		return errClientBody
	}
	if inspected {
		return relayMessages(x, stage, &peer{wire: c.wire}, &peer{wire: o.wire, server: true})
	}
	c.unbuffer()
	o.wire.unbuffer()
	x.s.screen(c.stream)
	client, server := &leg{stream: c.stream}, &leg{stream: o.stream}
	splice(client, server)
	x.BytesUp, x.BytesDown = client.sent, server.sent
	return nil
}

// peer is one side of an inspected WebSocket.
type peer struct {
	*wire
	server bool
	mu     sync.Mutex // for writing
	read   int64      // payload bytes
}

func relayMessages(x *exchange, stage MessageStage, client, server *peer) error {
	send := func(m Message) error {
		to, op := client, ws.OpText
		if m.Up {
			to = server
		}
		if m.Binary {
			op = ws.OpBinary
		}
		return to.writeFrame(op, m.Data)
	}
	var (
		once  sync.Once
		cause error
		both  sync.WaitGroup
	)
	relay := func(from, to *peer) {
		err := from.readMessages(to, x.s.passes, func(m Message) error {
			if err := stage.Message(m, send); err != nil && !isWriteError(err) {
				return stageError(err)
			}
			return nil
		})
		if errors.Is(err, io.EOF) {
			_ = to.CloseWrite()
			return
		}
		once.Do(func() {
			client.abort(err)
			server.abort(err)
			if closeStatus(err) != 0 {
				cause = err
			}
		})
	}
	both.Go(func() { relay(client, server) })
	relay(server, client)
	both.Wait()
	x.BytesUp, x.BytesDown = client.read, server.read
	return cause
}

// readMessages passes control frames to the other side and whole messages to
// deliver. passes decides what a client's control frame carries. It returns
// io.EOF if the stream ends between frames.
func (s *peer) readMessages(to *peer, passes func([]byte) bool, deliver func(Message) error) error {
	state := ws.StateServerSide // the role that we play towards s
	if s.server {
		state = ws.StateClientSide
	}
	var message []byte
	var binary bool
	for {
		h, err := ws.ReadHeader(s.r)
		switch {
		case err != nil:
			return err
		case ws.CheckHeader(h, state) != nil:
			return errFrame
		case h.Length > int64(maxMessage-len(message)):
			return errMessageSize
		}
		var buf *bytes.Buffer // grows with what arrives, not with what is announced
		if h.OpCode.IsControl() {
			buf = new(bytes.Buffer)
		} else {
			buf = bytes.NewBuffer(message)
		}
		start := buf.Len()
		if _, err := io.CopyN(buf, s.r, h.Length); err != nil {
			return io.ErrUnexpectedEOF
		}
		if h.Masked {
			ws.Cipher(buf.Bytes()[start:], h.Mask, 0)
		}
		if h.OpCode.IsControl() {
			if !s.server && buf.Len() > 0 && !passes(buf.Bytes()) {
				return &Refusal{Rule: RuleScreened}
			}
			_ = to.writeFrame(h.OpCode, buf.Bytes()) // to's own reader sees it fail
			continue
		}
		if s.read += h.Length; h.OpCode != ws.OpContinuation {
			binary = h.OpCode == ws.OpBinary
		}
		if message, state = buf.Bytes(), state.Set(ws.StateFragmented); !h.Fin {
			continue
		}
		if err := deliver(Message{Up: !s.server, Binary: binary, Data: message}); err != nil {
			return err
		}
		message, state = nil, state.Clear(ws.StateFragmented)
	}
}

func (s *peer) writeFrame(op ws.OpCode, payload []byte) error {
	f := ws.NewFrame(op, true, payload)
	if s.server {
		f = ws.MaskFrame(f)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = ws.WriteFrame(s.w, f) // Flush has the error
	if err := s.w.Flush(); err != nil {
		return writeError{err}
	}
	return nil
}

// abort closes the side, and tells it why if the cause is ours.
func (s *peer) abort(cause error) {
	if status := closeStatus(cause); status != 0 {
		_ = s.socket.SetWriteDeadline(time.Now().Add(time.Second))
		_ = s.writeFrame(ws.OpClose, ws.NewCloseFrameBody(status, "rontye: "+cause.Error()))
	}
	s.drop()
}

func closeStatus(err error) ws.StatusCode {
	switch {
	case errors.Is(err, errFrame):
		return ws.StatusProtocolError
	case errors.Is(err, errMessageSize):
		return ws.StatusMessageTooBig
	case errors.Is(err, errStage), errors.As(err, new(*Refusal)):
		return ws.StatusPolicyViolation
	}
	return 0
}
