package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/rontye/rontye/flow"
)

// drainWait is how long a refused body of unknown length is counted.
const drainWait = 500 * time.Millisecond

// responder is the client's side of an exchange, in one version of HTTP.
type responder interface {
	// interim sends a 1xx response, where the version has a use for it.
	interim(resp *http.Response, names []string)
	// respond sends the final response, and returns the count of body bytes.
	// With prompt set, the body's first read will not wait.
	respond(x *exchange, resp *http.Response, names []string, prompt bool) (int64, error)
	// upgrade sends a 101 and relays what follows.
	upgrade(x *exchange, resp *http.Response, o *origin) error
	// stopBody makes reads of the request body fail, one in progress too.
	stopBody()
}

// exchange is the pipeline that every version of HTTP shares.
type exchange struct {
	Exchange
	s      *session
	client responder
	ctx    context.Context
	names  []string // of the request's fields, as sent over HTTP/1

	in  inbound
	out outbound
	// again is out as an h2 or h3 origin reads it.
	again  replay
	opened bool // again has been
	// whole means that the body is all in memory, so sending it cannot stall.
	whole bool
	// expecting means that the client waits for a 100 before it sends the body.
	expecting bool
	// upgrading means that a 101 is in order.
	upgrading bool
	// sent is set once the origin has the whole request.
	sent atomic.Bool
	// sending yields the outcome of a body that is sent on its own goroutine.
	sending chan error

	mu     sync.Mutex
	origin *origin
	cancel context.CancelFunc // of an h2 stream upstream
	hungUp bool
	gone   bool
}

// run serves the exchange and reports it. malformed is why the request must be
// refused, if it must. An error means that the client has no whole response, and
// must be made to see that.
func (x *exchange) run(malformed error) error {
	r := x.Request
	declared := r.ContentLength
	if x.in.r = r.Body; declared == 0 {
		r.Body = http.NoBody
		x.in.ended.Store(true)
	} else {
		r.Body = &x.in
	}
	err := x.decide(malformed)
	if err == nil {
		err = x.forward()
	}
	if err != nil {
		// A client stops sending once it has the refusal, so count first.
		if errors.As(err, new(*Refusal)) && x.Status == 0 && declared < 0 && !x.expecting && malformed == nil {
			x.drain()
		}
		err = x.fail(err)
	}
	if x.BytesUp += x.in.count.Load(); !x.Decision.Allow {
		x.BytesUp = max(x.BytesUp, declared)
	}
	x.s.g.guard.Report(Finished{&x.Exchange})
	return err
}

// drain reads what is left of the request body, for a short while.
func (x *exchange) drain() {
	stopped := make(chan struct{})
	timer := time.AfterFunc(drainWait, func() {
		x.client.stopBody()
		close(stopped)
	})
	_, _ = io.Copy(io.Discard, &x.in)
	if !timer.Stop() {
		<-stopped
	}
}

// decide checks the request's head and runs its stage.
func (x *exchange) decide(malformed error) error {
	r := x.Request
	path, _, _ := strings.Cut(r.RequestURI, "?")
	host, _, ok := splitAuthority(r.Host)
	if r.Host != "" && !ok || !validTarget(r, path) {
		host, malformed = "", cmp.Or(malformed, error(errMalformed))
	}
	x.Decision = x.s.bind(host)
	x.Flow = x.s.flow
	x.Target = flow.Target{Host: x.Flow.Host, Port: x.Flow.Port, Method: r.Method, Path: path}
	if malformed != nil {
		status := http.StatusBadRequest
		if errors.Is(malformed, errHeadSize) {
			status = http.StatusRequestHeaderFieldsTooLarge
		}
		return &Refusal{Rule: RuleMalformed, Status: status, Body: []byte("rontye: " + malformed.Error() + "\n")}
	}
	if x.Decision.Allow {
		x.Decision, x.Stage = x.s.g.guard.Request(&x.Exchange)
	}
	if !x.Decision.Allow {
		return refusal(x.Decision)
	}
	x.out.r = r.Body
	if x.Stage != nil {
		if err := x.inspectRequest(); err != nil {
			return err
		}
	}
	x.upgrading = x.vetUpgrade()
	return nil
}

// validTarget refuses what an origin could read as another request line than we do.
func validTarget(r *http.Request, path string) bool {
	if r.Method == http.MethodConnect {
		return r.ProtoMajor == 1 && path == ""
	}
	return httpguts.ValidHeaderFieldName(r.Method) && (strings.HasPrefix(path, "/") || r.RequestURI == "*") &&
		!strings.Contains(r.RequestURI, " ") && !strings.Contains(path, "#")
}

func (x *exchange) inspectRequest() error {
	r := x.Request
	*r = *r.WithContext(x.ctx) // the body's trailer is bound to this pointer
	if x.expecting {
		x.in.invite = x.invite
	}
	body := r.Body
	err := x.Stage.Request(r)
	x.in.invite = nil
	if err != nil {
		return stageError(err)
	}
	if r.Body == nil || r.Body == http.NoBody {
		r.Body, r.ContentLength = http.NoBody, 0
	}
	x.whole = x.whole && r.Body == body
	x.out.r = &checked{r.Body, r.ContentLength}
	return nil
}

// invite asks a waiting client for the body, on the origin's behalf.
func (x *exchange) invite() {
	if x.expecting {
		x.expecting = false
		x.client.interim(&http.Response{StatusCode: http.StatusContinue}, nil)
	}
}

// forward takes the request upstream and the response back.
func (x *exchange) forward() (err error) {
	resp, err := x.answerDoH() //nolint:bodyclose // it is in memory
	if resp != nil {
		x.Status = resp.StatusCode
		x.BytesDown, err = x.client.respond(x, resp, nil, true)
	}
	if resp != nil || err != nil {
		return err
	}
	resp, o, err := x.roundTrip() //nolint:bodyclose // release does
	if err != nil {
		return err
	}
	body, closing := &ended{ReadCloser: resp.Body, done: resp.Body == http.NoBody}, resp.Close
	defer func() { x.release(o, body, closing || err != nil) }()

	var names []string
	prompt := false
	if o.wire != nil {
		names, prompt = o.wire.names, o.wire.r.Buffered() > 0
	}
	if o.wantsCert && resp.StatusCode/100 == 4 {
		x.Hint = passthroughHint(x.Flow.Host)
	}
	stripAltSvc(resp.Header, x.s.g.cfg.TerminateQUIC)
	switching := resp.StatusCode == http.StatusSwitchingProtocols
	if switching && !x.upgrading {
		return errMalformed
	}
	if resp.Body != http.NoBody {
		resp.Body = body
	}
	if x.Stage != nil {
		original := resp.Body
		if err := x.Stage.Response(resp); err != nil {
			return stageError(err)
		}
		if resp.Body == nil {
			resp.Body, resp.ContentLength = http.NoBody, 0
		}
		if resp.Body != original {
			prompt, resp.Body = false, &checked{resp.Body, resp.ContentLength}
		}
	}
	x.Status = resp.StatusCode
	if closing = closing || switching; switching && resp.StatusCode == http.StatusSwitchingProtocols {
		return x.client.upgrade(x, resp, o)
	}
	length := resp.ContentLength
	x.BytesDown, err = x.client.respond(x, resp, names, prompt)
	if err != nil && x.BytesDown == length && (isWriteError(err) || x.left()) {
		closing = true
		return nil // it left with the whole reply, before the body's end was read
	}
	return err
}

// ended notes whether a body has been read to its end.
type ended struct {
	io.ReadCloser
	done bool
}

func (b *ended) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.done = b.done || err == io.EOF
	return n, err
}

// Close is for stages: net/http's own would read a body to its end.
func (*ended) Close() error { return nil }

// fail notes why the exchange ended early. It returns nil if it could tell the
// client in a response. A failure upstream gets none: without us the client
// would have seen its connection fail, and a 502 would pass for the origin's word.
func (x *exchange) fail(err error) error {
	r, isRefusal := errors.AsType[*Refusal](err)
	switch {
	case isRefusal:
		if x.Decision.Allow || x.Decision.Rule != r.Rule {
			x.Decision = flow.Decision{Rule: r.Rule, Hint: r.Hint}
		}
	case isWriteError(err) || x.left():
		x.Error = string(errClientGone)
	default:
		x.Error, x.Hint = explain(err, x.Flow.Host)
		if errors.Is(err, errStage) {
			r = &Refusal{Status: http.StatusBadGateway, Body: []byte("rontye: " + x.Error + "\n")}
		}
	}
	if r == nil || x.Status != 0 {
		return err
	}
	resp := r.response(x.Target)
	defer resp.Body.Close()
	x.Status = resp.StatusCode
	x.BytesDown, err = x.client.respond(x, resp, nil, true)
	return err
}

func (r *Refusal) response(t flow.Target) *http.Response {
	h, body := r.Header.Clone(), r.Body
	if h == nil {
		h = http.Header{}
	}
	if body == nil {
		text := "rontye refused this request to " + joinAuthority(t.Host, t.Port) + "\nrule: " + r.Rule + "\n"
		if r.Hint != "" {
			text += "to allow it: " + r.Hint + "\n"
		}
		body = []byte(text)
	}
	if h.Get("Content-Type") == "" {
		h.Set("Content-Type", "text/plain; charset=utf-8")
	}
	if r.Rule != "" {
		h.Set("X-Rontye-Rule", r.Rule)
	}
	return &http.Response{
		StatusCode:    cmp.Or(r.Status, http.StatusForbidden),
		Header:        h,
		ContentLength: int64(len(body)),
		Body:          io.NopCloser(bytes.NewReader(body)),
	}
}

// hasBody reports whether a response carries a body, whatever its fields say.
func hasBody(r *http.Request, status int) bool {
	return r.Method != http.MethodHead && status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

// stripAltSvc takes out the alternatives that run over QUIC, but for h3 on the
// same host if that is served.
func stripAltSvc(h http.Header, h3 bool) {
	values, ok := h["Alt-Svc"]
	if !ok {
		return
	}
	var kept []string
	quoted := false
	for _, alt := range strings.FieldsFunc(strings.Join(values, ","), func(c rune) bool {
		quoted = quoted != (c == '"')
		return c == ',' && !quoted
	}) {
		alt = strings.TrimSpace(alt)
		if h3 && strings.HasPrefix(alt, `h3=":`) || !strings.HasPrefix(alt, "h3") && !strings.HasPrefix(alt, "quic") && !strings.HasPrefix(alt, "hq") {
			kept = append(kept, alt)
		}
	}
	if delete(h, "Alt-Svc"); kept != nil {
		h["Alt-Svc"] = []string{strings.Join(kept, ", ")}
	}
}

// stripHopByHop takes out the fields that h2 and h3 forbid.
func stripHopByHop(h http.Header) {
	for _, key := range []string{"Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Upgrade"} {
		delete(h, key)
	}
}
