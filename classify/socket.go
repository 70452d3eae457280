package classify

import (
	"bytes"
	"net/http"
	"sync"

	"github.com/rontye/rontye/classify/jsontree"
)

// maxAwaited bounds the requests of one connection that await their replies.
const maxAwaited = 256

// Socket filters one WebSocket connection of the Responses API, in whole
// decompressed messages. Its two directions may run on two goroutines. After
// an error the connection must be closed.
type Socket struct {
	endpoint Endpoint
	header   http.Header
	open     func(*Request) (Hooks, error)

	mu      sync.Mutex
	awaited []awaited
	last    *awaited

	serverMu sync.Mutex // held while hooks run
	streams  map[string]*stream
	out      messages
}

// awaited is a request whose reply has not begun.
type awaited struct {
	lane    string // the stream_id by which replies share a connection
	request *Request
	hooks   Hooks
}

type messages [][]byte

func (m *messages) pass(f frame)             { *m = append(*m, f.raw) }
func (m *messages) write(_ frame, p payload) { *m = append(*m, []byte(p.json)) }

// NewSocket starts on a connection whose upgrade request had the header h.
// It calls open for each message from the agent, to edit it and to give the
// hooks for its reply. A message that starts no reply has Side set.
func NewSocket(e Endpoint, h http.Header, open func(*Request) (Hooks, error)) *Socket {
	h = h.Clone()
	h.Del("Content-Encoding")
	return &Socket{endpoint: e, header: h, open: open, streams: map[string]*stream{}}
}

// FromAgent returns the message to send on. Its error is open's or an
// [Unreadable].
func (s *Socket) FromAgent(msg []byte) ([]byte, error) {
	r, err := ReadRequest(s.endpoint, s.header, msg)
	if err != nil {
		return nil, err
	}
	r.Side = !r.root.Get("type").Is("response.create")
	hooks, err := s.open(r)
	if err != nil {
		return nil, err
	}
	if !r.Side {
		// The reply needs none of the body, which the caller may reuse.
		brief := &Request{Endpoint: r.Endpoint, conversation: r.conversation}
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.awaited) >= maxAwaited {
			return nil, ErrTooLarge
		}
		a := awaited{r.root.Get("stream_id").Str(), brief, hooks}
		s.awaited, s.last = append(s.awaited, a), &a
	}
	return r.Wire(), nil
}

// FromServer returns the messages to send on, which may share msg's memory.
// Its error is an [Unreadable].
func (s *Socket) FromServer(msg []byte) ([][]byte, error) {
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	if len(msg) > MaxBody {
		return nil, ErrTooLarge
	}
	lane := ""
	if bytes.Contains(msg, []byte(`"stream_id"`)) {
		root, _ := jsontree.Parse(msg) // the stream reports bad JSON
		lane = root.Get("stream_id").Str()
	}
	st, err := s.stream(lane, msg)
	if err != nil {
		return nil, err
	}
	s.out = nil
	if st == nil {
		return [][]byte{msg}, nil
	}
	if err := st.feed(frame{raw: msg, data: msg}); err != nil {
		_ = st.unreadable(reason(err)) // the connection ends in it either way
		return nil, err
	}
	if st.over {
		st.report()
		delete(s.streams, lane)
	}
	return s.out, nil
}

// stream finds the reply that a message belongs to, or nil for a notice
// between replies, such as of rate limits.
func (s *Socket) stream(lane string, msg []byte) (*stream, error) {
	if st := s.streams[lane]; st != nil {
		return st, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.last // a reply that nobody asked for is watched like the latest
	asked := false
	for i, a := range s.awaited {
		if a.lane == lane {
			next, asked = &a, true
			s.awaited = append(s.awaited[:i], s.awaited[i+1:]...)
			break
		}
	}
	if !asked {
		root, err := jsontree.Parse(msg)
		if err == nil && !bytes.HasPrefix(root.Get("type").Bytes(), []byte("response.")) {
			return nil, nil
		}
	}
	if next == nil || len(s.streams) >= maxAwaited {
		return nil, ErrShape
	}
	s.streams[lane] = newStream(next.request, next.hooks, &s.out)
	return s.streams[lane], nil
}

// Close ends the replies in progress. What they held back is dropped.
func (s *Socket) Close() {
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	s.mu.Lock()
	unanswered := s.awaited
	s.awaited = nil
	s.mu.Unlock()
	for _, st := range s.streams {
		st.report()
	}
	for _, a := range unanswered {
		newStream(a.request, a.hooks, &s.out).report()
	}
}
