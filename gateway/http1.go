package gateway

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

// watchAfter is how long an exchange runs before its client is watched for
// leaving. Quicker ones cost no second goroutine and no system call.
const watchAfter = 50 * time.Millisecond

// http1Client serves an HTTP/1 connection on the flow's own goroutine.
type http1Client struct {
	*wire
	s *session
	// asked is the flow of the last request made of us as a proxy.
	asked *session
	// last means that the connection ends with this exchange.
	last bool
	// unframed means that only a clean close tells the body's end.
	unframed bool

	timer    *time.Timer
	mu       sync.Mutex
	watched  *exchange
	watching chan struct{} // closed when the watcher has stopped reading
}

func (s *session) serveHTTP1(st *stream) {
	c := &http1Client{wire: newWire(st), s: s}
	c.timer = time.AfterFunc(time.Hour, c.watch)
	defer c.timer.Stop()
	defer c.endAsked()
	for !c.last {
		r, err := c.readRequest()
		if err != nil && !errors.As(err, new(failure)) {
			s.begin()
			return
		}
		if r == nil {
			r = &http.Request{ProtoMajor: 1, ProtoMinor: 1, URL: new(url.URL), Header: http.Header{}, Body: http.NoBody}
		}
		to := s
		if err == nil && (r.URL.Host != "" || r.Method == http.MethodConnect) {
			if to, err = c.route(r); to == nil {
				return
			}
		} else if err == nil && s.endpoint {
			if to = c.rebase(r); to == nil {
				return
			}
		}
		c.serve(to, r, err)
	}
}

func (c *http1Client) serve(s *session, r *http.Request, malformed error) {
	x := &exchange{Exchange: Exchange{Request: r, Codec: s.codec}, s: s, client: c, ctx: s.g.ctx, names: c.names}
	x.whole = r.ContentLength > 0 && r.ContentLength <= int64(c.r.Buffered())
	if expect := r.Header["Expect"]; len(expect) > 0 && r.ProtoMinor > 0 && r.ContentLength != 0 {
		x.expecting = strings.EqualFold(expect[0], "100-continue")
	}
	c.last = r.Close || malformed != nil

	c.mu.Lock()
	c.watched = x
	c.mu.Unlock()
	c.timer.Reset(watchAfter)
	err := x.run(malformed)
	c.unwatch()

	switch {
	case err != nil && (x.Status == 0 || c.unframed):
		c.last = true
		reset(c.socket)
	case err != nil || malformed != nil || !x.in.ended.Load() || c.last && c.r.Buffered() > 0:
		c.last = true
		_ = c.w.Flush()
		c.linger()
	}
}

// watch tells the origin when the client leaves, so that it can stop working.
func (c *http1Client) watch() {
	c.mu.Lock()
	x := c.watched
	if x == nil || c.watching != nil {
		c.mu.Unlock()
		return
	}
	if !x.sent.Load() || !x.in.ended.Load() { // someone else is reading
		c.timer.Reset(watchAfter)
		c.mu.Unlock()
		return
	}
	done := make(chan struct{})
	c.watching = done
	c.mu.Unlock()
	defer close(done)
	if _, err := c.r.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		x.hangUp(err == io.EOF)
	}
}

func (c *http1Client) unwatch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer.Stop()
	if c.watched = nil; c.watching != nil {
		c.interrupt()
		<-c.watching
		c.within(0)
		c.watching = nil
	}
}

func (c *http1Client) writeHead(resp *http.Response, names []string) {
	var buf [8]byte
	code := strconv.AppendInt(buf[:0], int64(resp.StatusCode), 10)
	status := resp.Status
	if len(status) < 4 || status[:3] != string(code) || strings.IndexByte(status, '\r') >= 0 {
		status = string(code) + " " + http.StatusText(resp.StatusCode)
	}
	c.writeStrings("HTTP/1.1 ", status, "\r\n")
	c.writeFields(resp.Header, names)
}

func (c *http1Client) interim(resp *http.Response, names []string) {
	c.mu.Lock()
	understood := c.watched.Request.ProtoMinor > 0
	c.mu.Unlock()
	if understood {
		c.writeHead(resp, names)
		_ = c.w.Flush() // the final response meets the same error
	}
}

func (c *http1Client) respond(x *exchange, resp *http.Response, names []string, prompt bool) (int64, error) {
	h, old := resp.Header, x.Request.ProtoMinor == 0
	body, length := hasBody(x.Request, resp.StatusCode), resp.ContentLength
	if len(resp.Trailer) > 0 && !old {
		length = -1
	}
	if c.unframed = body && old && length < 0; c.unframed {
		delete(h, "Content-Length")
	} else if body {
		frame(h, length, resp.Trailer)
	}
	// A request body that is not going to be read stands before the next request.
	unread := !x.in.ended.Load() && (x.sending == nil || x.expecting)
	if c.last = c.last || c.unframed || resp.Close || unread || x.s.denied(); c.last {
		h["Connection"] = []string{"close"}
		delete(h, "Keep-Alive")
	} else if old {
		h["Connection"] = []string{"keep-alive"}
	}
	c.writeHead(resp, names)
	if empty := !body || resp.Body == http.NoBody && length == 0; empty || !prompt {
		if err := c.w.Flush(); err != nil {
			return 0, writeError{err}
		} else if empty {
			return 0, nil
		}
	}
	return c.writeBody(resp.Body, length < 0 && !old, &resp.Trailer)
}

func (c *http1Client) stopBody() { c.interrupt(); c.last = true }
