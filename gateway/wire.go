package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// wireBuffer also limits trailers, which net/http reads from one buffer.
const wireBuffer = 8 << 10

// wire is a stream that speaks HTTP/1. net/http parses each head; wire adds
// what that loses: a limit, the fields' order and spelling, and signs of
// ambiguous framing.
type wire struct {
	*stream
	r *bufio.Reader
	w *bufio.Writer

	head      []byte   // a copy of what r has taken since the head began
	recording bool     // head is being filled
	waited    bool     // the head took more than one read, so it has a deadline
	failed    error    // of a read during the head
	names     []string // of the last head's fields, as they were sent
	written   map[string]bool
}

func newWire(s *stream) *wire {
	c := &wire{stream: s, w: bufio.NewWriterSize(s, wireBuffer), written: map[string]bool{}}
	c.r = bufio.NewReaderSize(c, wireBuffer)
	return c
}

// Read feeds r.
func (c *wire) Read(p []byte) (n int, err error) {
	if !c.recording {
		return c.stream.Read(p)
	}
	if len(c.head) > maxHead {
		c.failed = errHeadSize
		return 0, c.failed
	}
	if !c.waited {
		c.waited = true
		c.within(headTimeout)
	}
	n, c.failed = c.stream.Read(p)
	c.head = append(c.head, p[:n]...)
	return n, c.failed
}

// unbuffer gives what r has read ahead back to the stream.
func (c *wire) unbuffer() {
	ahead, _ := c.r.Peek(c.r.Buffered())
	c.unread(bytes.Clone(ahead))
}

// framing is what a head says of its body, before net/http has tidied it.
type framing struct {
	lengths, encodings int
	untidy             bool // a folded line, or a name that is not a token
}

func (c *wire) beginHead() {
	ahead, _ := c.r.Peek(c.r.Buffered())
	c.head, c.recording, c.waited, c.failed = append(c.head[:0], ahead...), true, false, nil
}

// endHead takes the parser's verdict, and reads what it left out of h.
func (c *wire) endHead(h http.Header, err error) (f framing, _ error) {
	c.recording = false
	if c.waited {
		c.within(0)
	}
	switch {
	case err != nil && c.failed != nil:
		return f, c.failed
	case err != nil:
		return f, errMalformed
	}
	_, fields, _ := strings.Cut(string(c.head[:len(c.head)-c.r.Buffered()]), "\n")
	if cap(c.head) > 2*wireBuffer {
		c.head = nil
	}
	c.names = c.names[:0]
	cacheControl := false
	for line := range strings.Lines(fields) {
		if line == "\r\n" || line == "\n" {
			break
		}
		name, _, _ := strings.Cut(line, ":")
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			f.untidy = true
			continue
		case isField(name, "Content-Length"):
			f.lengths++
		case isField(name, "Transfer-Encoding"):
			f.encodings++
		case isField(name, "Cache-Control"):
			cacheControl = true
		}
		c.names = append(c.names, name)
	}
	if !cacheControl { // net/http makes one up from Pragma
		delete(h, "Cache-Control")
	}
	return f, nil
}

func isField(name, want string) bool { return len(name) == len(want) && strings.EqualFold(name, want) }

// readRequest returns io.EOF if the client left between requests. With
// errMalformed it returns the request too, if that could be parsed.
func (c *wire) readRequest() (*http.Request, error) {
	for skipped := 0; ; skipped++ {
		b, err := c.r.Peek(1)
		if err != nil {
			return nil, io.EOF
		}
		if b[0] != '\r' && b[0] != '\n' || skipped > maxSniff {
			break
		}
		_, _ = c.r.Discard(1)
	}
	c.beginHead()
	r, err := http.ReadRequest(c.r)
	var h http.Header
	if err == nil {
		h = r.Header
	}
	f, err := c.endHead(h, err)
	if err != nil {
		return nil, err
	}
	if f.untidy || f.lengths+f.encodings > 1 || r.ProtoMajor != 1 || f.encodings > 0 && r.ProtoMinor == 0 {
		return r, errMalformed
	}
	return r, nil
}

// readResponse waits for as long as the origin takes to begin.
func (c *wire) readResponse(r *http.Request) (*http.Response, error) {
	if _, err := c.r.Peek(1); err != nil {
		return nil, silence{err}
	}
	c.beginHead()
	resp, err := http.ReadResponse(c.r, r)
	var h http.Header
	if err == nil {
		h = resp.Header
	}
	f, err := c.endHead(h, err)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode < 100 || f.encodings > 0 && !resp.ProtoAtLeast(1, 1) {
		return nil, errMalformed
	}
	// The client gets our own framing, but the connection is not to be trusted again.
	resp.Close = resp.Close || f.untidy || f.encodings > 0 && f.lengths > 0
	return resp, nil
}

// silence is an error that came before the first byte of a response.
type silence struct{ error }

func (s silence) Unwrap() error { return s.error }

func isSilence(err error) bool { return errors.As(err, new(silence)) }

// writeFields writes h and the blank line after it. The fields that names
// lists come first, in its order and spelling.
func (c *wire) writeFields(h http.Header, names []string) {
	clear(c.written)
	for _, name := range names {
		key := textproto.CanonicalMIMEHeaderKey(name)
		if values, ok := h[key]; ok && !c.written[key] {
			c.written[key] = true
			c.writeField(name, values...)
		}
	}
	if len(c.written) < len(h) {
		var rest []string
		for key := range h {
			if !c.written[key] && httpguts.ValidHeaderFieldName(key) {
				rest = append(rest, key)
			}
		}
		slices.Sort(rest)
		for _, key := range rest {
			c.writeField(key, h[key]...)
		}
	}
	c.writeStrings("\r\n")
}

func (c *wire) writeField(name string, values ...string) {
	for _, v := range values {
		if strings.IndexByte(v, '\n') >= 0 || strings.IndexByte(v, '\r') >= 0 { // only from a stage
			v = strings.NewReplacer("\r", " ", "\n", " ").Replace(v)
		}
		c.writeStrings(name, ": ", v, "\r\n")
	}
}

// writeStrings leaves an error to the next Flush.
func (c *wire) writeStrings(parts ...string) {
	for _, s := range parts {
		_, _ = c.w.WriteString(s)
	}
}

// frame makes h describe a body of the given length, chunked if it is negative.
func frame(h http.Header, length int64, trailer http.Header) {
	if length >= 0 {
		delete(h, "Transfer-Encoding")
		setLength(h, length)
		return
	}
	delete(h, "Content-Length")
	h["Transfer-Encoding"] = []string{"chunked"}
	announce(h, trailer)
}

// announce restores the Trailer field, which net/http takes out.
func announce(h, trailer http.Header) {
	if len(trailer) == 0 {
		return
	}
	keys := make([]string, 0, len(trailer))
	for key := range trailer {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	h["Trailer"] = []string{strings.Join(keys, ", ")}
}

func setLength(h http.Header, length int64) {
	var buf [20]byte
	text := strconv.AppendInt(buf[:0], length, 10)
	if v := h["Content-Length"]; len(v) != 1 || v[0] != string(text) {
		h["Content-Length"] = []string{string(text)}
	}
}

// writeBody sends a body, flushing what each read gave. trailer is looked at
// once the body has ended. It returns the count of body bytes.
func (c *wire) writeBody(body io.Reader, chunked bool, trailer *http.Header) (int64, error) {
	return pump(body, func(p []byte, last bool) error {
		if chunked && len(p) > 0 {
			_, _ = c.w.Write(strconv.AppendInt(c.w.AvailableBuffer(), int64(len(p)), 16))
			c.writeStrings("\r\n")
			_, _ = c.w.Write(p)
			c.writeStrings("\r\n")
		} else {
			_, _ = c.w.Write(p)
		}
		if chunked && last {
			c.writeStrings("0\r\n")
			c.writeFields(*trailer, nil)
		}
		return c.w.Flush()
	})
}
