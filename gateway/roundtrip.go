package gateway

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// maxInterim limits the 1xx responses to one request.
	maxInterim = 1024
	maxRetries = 2
)

// roundTrip sends the request, and returns the final response's head.
func (x *exchange) roundTrip() (*http.Response, *origin, error) {
	r := x.Request
	replayable := r.ContentLength == 0 && safe(r.Method)
	x.again.from = &x.out
	for tries := 0; ; tries++ {
		o, err := x.s.origin(x.ctx, r.ProtoMajor > 1, replayable, tries > 0)
		if err != nil {
			x.endBody()
			return nil, nil, unreached{err}
		}
		var resp *http.Response
		if o.mux != nil {
			resp, err = x.roundTripMux(o)
		} else {
			resp, err = x.roundTripHTTP1(o)
		}
		if err == nil {
			o.used.Store(true)
			return resp, o, nil
		}
		cause := x.out.failed.Load() // before release makes the body fail
		if o.mux != nil && cause == nil && unprocessed(err) && !x.again.lost.Load() && tries < maxRetries && !x.left() {
			x.detach()
			x.s.g.origins.touch(o)
			continue
		}
		x.release(o, nil, true)
		switch {
		case cause != nil:
			return nil, nil, *cause
		case !o.used.Load():
			return nil, nil, o.blame(err)
		case !replayable || !isSilence(err) || tries >= maxRetries || x.left():
			return nil, nil, err
		}
	}
}

func safe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
}

// unreached is an error that came before there was a connection to the origin.
type unreached struct{ error }

func (u unreached) Unwrap() error { return u.error }

func (x *exchange) roundTripHTTP1(o *origin) (*http.Response, error) {
	r, c := x.Request, o.wire
	if o.proxy != nil && r.Method == http.MethodTrace {
		return nil, failure("TRACE would show the password of the host's proxy")
	}
	if !x.attach(o, nil) {
		return nil, errClientGone
	}
	x.writeHead(o)
	var err error
	switch {
	case r.ContentLength == 0 && r.Body == http.NoBody:
		err = c.w.Flush()
		x.sent.Store(true)
	case x.whole:
		err = x.sendBody(o)
	default:
		// The origin may answer, or ask for the body, at any time.
		x.sending = make(chan error, 1)
		go func() {
			err := c.w.Flush()
			if err == nil {
				err = x.sendBody(o)
			}
			x.sending <- err
		}()
	}
	if err != nil {
		return nil, silence{err}
	}
	for range maxInterim {
		resp, err := c.readResponse(r)
		if err != nil || resp.StatusCode >= 200 || resp.StatusCode == http.StatusSwitchingProtocols {
			return resp, err
		}
		if resp.StatusCode != http.StatusContinue || x.expecting {
			x.expecting = x.expecting && resp.StatusCode != http.StatusContinue
			x.client.interim(resp, c.names)
		}
	}
	return nil, errMalformed
}

func (x *exchange) writeHead(o *origin) {
	r, c := x.Request, o.wire
	h := r.Header
	// The connection upstream is ours, and may outlive the client's.
	if httpguts.HeaderValuesContainsToken(h["Connection"], "close") && !x.upgrading {
		delete(h, "Connection")
	}
	if _, stated := h["Content-Length"]; stated || r.ContentLength != 0 {
		frame(h, r.ContentLength, r.Trailer)
	}
	delete(h, "Host")
	for _, v := range h["Authorization"] {
		// These schemes log in the connection, not the request.
		o.private = o.private || strings.HasPrefix(v, "NTLM ") || strings.HasPrefix(v, "Negotiate ")
	}
	c.writeStrings(r.Method, " ", o.prefix, r.RequestURI, " HTTP/1.1\r\n")
	c.writeField("Host", x.authority())
	if o.proxy != nil {
		c.writeProxyAuth(o.proxy)
	}
	c.writeFields(h, x.names)
}

// authority is the Host as sent, which only HTTP/1.0 may leave out.
func (x *exchange) authority() string {
	if x.Request.Host != "" {
		return x.Request.Host
	}
	return joinAuthority(x.Flow.Host, x.Flow.Port)
}

// body is the request's body from its start, though an h2 origin has had some.
func (x *exchange) body() io.Reader {
	if x.opened {
		return &try{replay: &x.again}
	}
	return &x.out
}

// endBody stops what an h2 or h3 origin still reads of the request's body.
func (x *exchange) endBody() {
	if !x.opened {
		return
	}
	if !x.in.ended.Load() {
		x.client.stopBody()
	}
	x.out.stop()
}

func (x *exchange) sendBody(o *origin) error {
	_, err := o.wire.writeBody(x.body(), x.Request.ContentLength < 0, &x.Request.Trailer)
	if err == nil {
		x.sent.Store(true)
	} else if !isWriteError(err) { // after one of those, a response may still be waiting
		reset(o.socket)
	}
	return err
}

func (x *exchange) roundTripMux(o *origin) (*http.Response, error) {
	r := x.Request
	ctx, cancel := context.WithCancel(x.ctx)
	attached := x.attach(o, cancel)
	if !attached {
		cancel() // the round trip still has to take up its reservation
	}
	u := &url.URL{Scheme: "http", Host: x.authority(), Opaque: r.RequestURI}
	if x.s.secure {
		u.Scheme = "https"
	}
	if strings.HasPrefix(u.Opaque, "//") { // or the path would pass for a host
		u.Opaque = "//" + u.Host + u.Opaque
	}
	out := (&http.Request{Method: r.Method, URL: u, Header: r.Header.Clone(), Trailer: r.Trailer}).WithContext(ctx)
	stripHopByHop(out.Header)
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = nil // or net/http adds its own
	}
	if r.ContentLength != 0 {
		x.invite()
		out.Body, out.ContentLength, x.opened = x.again.open(r.ContentLength < 0), r.ContentLength, true
	}
	x.sent.Store(true)
	resp, err := o.mux.RoundTrip(out)
	if err != nil {
		return nil, silence{err}
	}
	return resp, nil
}

// attach makes o the connection that hangUp acts on, unless the client is gone.
func (x *exchange) attach(o *origin, cancel context.CancelFunc) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.origin, x.cancel, x.hungUp = o, cancel, false
	return !x.gone
}

// detach undoes attach, and ends the stream of an h2 or h3 origin.
func (x *exchange) detach() (hungUp bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.cancel != nil {
		x.cancel()
	}
	x.origin, x.cancel = nil, nil
	return x.hungUp
}

// hangUp passes on that the client has closed its sending half, or is gone.
func (x *exchange) hangUp(half bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.hungUp, x.gone = true, x.gone || !half || x.cancel != nil
	switch {
	case x.origin == nil:
	case x.cancel != nil:
		x.cancel()
	case half:
		_ = x.origin.CloseWrite()
	default:
		x.origin.drop()
	}
}

func (x *exchange) left() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.gone
}

// release ends the upstream half of the exchange, and keeps o if it can serve
// another. body is the response's, if there was one.
func (x *exchange) release(o *origin, body *ended, spent bool) {
	spent = spent || body == nil || !body.done
	if x.sending != nil {
		spent = !x.finishSending(o, spent) || spent
	}
	switch hungUp := x.detach(); {
	case o.mux != nil:
		x.endBody()
		if body != nil {
			body.ReadCloser.Close()
		}
		x.s.g.origins.touch(o)
	case spent || hungUp || o.wire.r.Buffered() > 0:
		o.close()
	default:
		x.s.keep(o)
	}
}

// finishSending waits for the goroutine that sends the body, and reports
// whether all of it went.
func (x *exchange) finishSending(o *origin, spent bool) bool {
	defer func() { x.sending = nil }()
	// An origin may answer first and read on. An HTTP/1 client can then go on
	// sending, as it could without us; an h2 client waits for the stream's end.
	if !spent && !x.expecting && x.Request.ProtoMajor == 1 || x.sent.Load() {
		return <-x.sending == nil
	}
	if !spent && x.in.ended.Load() {
		select {
		case err := <-x.sending:
			return err == nil
		case <-time.After(doubtWait):
		}
	}
	o.drop()
	x.client.stopBody()
	_ = <-x.sending //nolint:staticcheck // the error is of our own making
	return false
}
