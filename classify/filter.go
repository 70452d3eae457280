package classify

import (
	"errors"
	"io"
	"net/http"
	"sync"
)

// Filter wraps the body of the request's reply. Each event can be read as soon
// as it is whole, unchanged unless the hooks edit it. A compressed reply comes
// out decoded: Filter removes Content-Encoding and Content-Length from h where
// they no longer hold, and the caller must then not rely on a known length.
// Error replies and those of side endpoints pass as they are.
//
// Closing the result closes body, and may interrupt a Read.
func (r *Request) Filter(status int, h http.Header, body io.ReadCloser, hooks Hooks) io.ReadCloser {
	f := &filter{src: body, body: body}
	f.stream = newStream(r, hooks, f)
	names, err := codings(h)
	switch {
	case r.Side || status >= http.StatusMultipleChoices:
		f.blind = true
	case f.stream.dialect == nil:
		f.giveUp(ErrProtocol)
	case err != nil:
		f.giveUp(err)
	case len(names) > 0:
		f.src = decoding(names, body)
		h.Del("Content-Encoding")
		fallthrough
	case hooks.holding() || hooks.Restore != nil:
		h.Del("Content-Length")
	}
	return f
}

type filter struct {
	src  io.Reader
	body io.Closer

	mu     sync.Mutex // against Close; never held while reading src
	stream *stream
	framer sniffer
	in     []byte // the start of a frame
	out    []byte
	sent   int
	blind  bool // the rest passes unread
	err    error
}

func (f *filter) pass(fr frame) { f.out = append(f.out, fr.raw...) }

func (f *filter) write(old frame, p payload) { f.out = f.framer.wrap(f.out, old, p) }

func (f *filter) Read(p []byte) (int, error) {
	for f.sent == len(f.out) && f.err == nil && len(p) > 0 {
		n, err := f.src.Read(p)
		f.out, f.sent = f.out[:0], 0
		f.take(p[:n], err)
	}
	n := copy(p, f.out[f.sent:])
	if f.sent += n; f.sent < len(f.out) {
		return n, nil
	}
	return n, f.err
}

func (f *filter) take(chunk []byte, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stream.reported {
		f.err = io.ErrClosedPipe
		return
	}
	eof := errors.Is(err, io.EOF)
	if f.blind {
		f.out = append(f.out, chunk...)
	} else if failure := f.frames(chunk, eof); failure != nil {
		f.giveUp(failure)
	}
	if f.err == nil && err != nil {
		f.err = err
		var why Unreadable
		if errors.As(err, &why) {
			_ = f.stream.unreadable(why) // the reply ends in it either way
		}
	}
	if f.err != nil {
		f.stream.report()
	}
}

// frames hands on each whole frame, and leaves the rest in f.in.
func (f *filter) frames(chunk []byte, eof bool) error {
	buf, carried := chunk, len(f.in) > 0
	if carried {
		f.in = append(f.in, chunk...)
		buf = f.in
	}
	rest, err := f.split(buf, eof)
	if !carried || len(rest) < len(buf) {
		f.in = append(f.in[:0], rest...)
	}
	switch {
	case err != nil:
		return err
	case len(rest) > MaxBody:
		return ErrTooLarge
	case eof:
		return f.stream.end()
	}
	return nil
}

func (f *filter) split(buf []byte, eof bool) (rest []byte, err error) {
	for len(buf) > 0 {
		fr, err := f.framer.next(buf, eof)
		if err != nil || len(fr.raw) == 0 {
			return buf, err
		}
		buf = buf[len(fr.raw):]
		if err := f.stream.feed(fr); err != nil {
			return buf, err
		}
	}
	return nil, nil
}

// giveUp stops reading: the rest passes as it is, or if calls are being held,
// not at all.
func (f *filter) giveUp(err error) {
	if f.err = f.stream.unreadable(reason(err)); f.err == nil {
		f.stream.finish()
		f.stream.release()
		f.out = append(f.out, f.in...)
		f.in, f.blind = nil, true
	}
}

func (f *filter) Close() error {
	err := f.body.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stream.report()
	return err
}
