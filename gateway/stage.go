package gateway

import (
	"net/http"

	"github.com/rontye/rontye/flow"
)

// Exchange is one HTTP request and its response, of any HTTP version.
type Exchange struct {
	Flow *Flow
	// Target has the flow's host and port, and the request's method and path.
	Target flow.Target
	// Request is the client's request. Its Body is never nil, and is
	// http.NoBody if there is none. RequestURI is the path and query as sent.
	Request *http.Request
	// Codec is that of the Route by which the request came, if any.
	Codec string
	// Stage is the one that Guard.Request returned.
	Stage Stage

	// The rest is final once the exchange is reported as Finished.

	// Decision is a denial if the guard, a stage or the gateway refused.
	Decision flow.Decision
	// Status is what the client got, or 0 if it got no response.
	Status int
	// BytesUp counts the body bytes that the client sent, or for a refused
	// request meant to send; BytesDown those that it was sent. Both include
	// what followed an upgrade.
	BytesUp, BytesDown int64
	// Error says why an allowed exchange failed, in the gateway's own words,
	// and Hint what would mend it.
	Error, Hint string
}

// Stage inspects one exchange inline. An error from one of its methods or
// bodies ends the exchange: the upstream request is aborted, and bytes that a
// Read returned along with the error go nowhere. If the response has not begun,
// the client gets the *Refusal in the error's chain, or else a 502.
//
// The gateway does not close bodies: Finished is the signal to clean up. A
// request body may be read on another goroutine while Response runs.
type Stage interface {
	// Request runs before the upstream lookup and dial. It may edit r.Header,
	// read r.Body, and wrap or replace it. A stage that changes the length must
	// set r.ContentLength, to -1 if unknown. r.Context ends when the gateway closes.
	Request(r *http.Request) error
	// Response runs on the final response's head, a 101 included. It may edit
	// the status and header, and wrap or replace r.Body, of which each Read is
	// flushed to the client. A stage that may change the length must set
	// r.ContentLength, to -1 if unknown.
	Response(r *http.Response) error
}

// MessageStage is a Stage that also sees the messages of a WebSocket. The
// gateway then declines all extensions, so payloads are never compressed.
type MessageStage interface {
	Stage
	// Message gets each whole data message, and owns m.Data. Nothing is passed
	// on but what it gives to send: m itself, other messages, or none. send is
	// the same for the whole connection, safe for concurrent use, and may be
	// kept to release held messages later. Calls come in order for each
	// direction, and the two directions run side by side. An error closes the
	// WebSocket with status 1008.
	Message(m Message, send func(Message) error) error
}

// Message is a whole WebSocket data message.
type Message struct {
	Up     bool // from the client to the server
	Binary bool
	Data   []byte
}

// Refusal is the error by which a stage answers in the origin's place.
type Refusal struct {
	// Rule and Hint are reported in the exchange's Decision, and Rule is sent
	// as X-Rontye-Rule.
	Rule, Hint string
	// Status is 403 if zero.
	Status int
	Header http.Header
	// Body is the usual short text if nil.
	Body []byte
}

func (r *Refusal) Error() string { return "refused by rule " + r.Rule }
