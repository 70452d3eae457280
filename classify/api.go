package classify

import (
	"io"
	"net/http"

	"github.com/rontye/rontye/classify/jsontree"
)

// Request is the request of a model call.
type Request struct {
	Endpoint // with Model and Stream completed from the body
	// Shaped reports whether the body has the protocol's shape.
	Shaped bool
	// Warmup marks a Responses request that asks for no output.
	Warmup bool
	// Signed marks a body under an AWS signature, which any edit breaks.
	Signed bool
	// Session and Subagent are the client's own marks, where the wire has them.
	Session, Subagent string
}

// Edit replaces the bytes of a text from Start up to End.
type Edit = jsontree.Edit

// ReadRequest reads a request's body as sent. Its error is an [Unreadable].
func ReadRequest(e Endpoint, h http.Header, body []byte) (*Request, error) { return nil, ErrProtocol }

// Unread stands in for a request that could not be read, so that its reply can be.
func Unread(e Endpoint) *Request { return &Request{Endpoint: e} }

// History is the tool calls in the request's conversation.
func (r *Request) History() []Call { return nil }

// Rewrite offers each decoded string to find and makes its edits.
func (r *Request) Rewrite(find func(text []byte) []Edit) error { return ErrProtocol }

// Settle adds results for refused calls that the server believes pending.
func (r *Request) Settle(refusals *Refusals) error { return ErrProtocol }

// JSON is the decoded body with its edits.
func (r *Request) JSON() []byte { return nil }

// Wire is the body to send: as it came, or edited and in its content encoding.
func (r *Request) Wire() []byte { return nil }

// Refusals remembers refused calls. The zero value is ready; keep one a run.
type Refusals struct{}

// Filter wraps the reply's body. It removes Content-Encoding and
// Content-Length from h where they no longer hold.
func (r *Request) Filter(status int, h http.Header, body io.ReadCloser, hooks Hooks) io.ReadCloser {
	return body
}

// Socket filters one WebSocket connection.
type Socket struct{}

// NewSocket calls open for each request, to edit it and give its reply's hooks.
func NewSocket(e Endpoint, h http.Header, open func(*Request) (Hooks, error)) *Socket { return nil }

// FromAgent returns the message to send on.
func (s *Socket) FromAgent(msg []byte) ([]byte, error) { return nil, ErrProtocol }

// FromServer returns the messages to send on.
func (s *Socket) FromServer(msg []byte) ([][]byte, error) { return nil, ErrProtocol }

// Close ends the replies in progress.
func (s *Socket) Close() {}
