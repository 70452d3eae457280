package secrets

import (
	"io"
	"slices"
	"time"
)

const (
	chunk = 64 << 10
	// A stream of unknown length may be a dialogue, whose client waits for an
	// answer. If it pauses this long within the first few bytes of a possible
	// match, those bytes go on. They still count towards the match.
	patience = 20 * time.Millisecond
	harmless = 4
)

// sieve searches a stream piece by piece.
type sieve struct {
	upload  Upload
	matcher *matcher
	push    bool
	view    view
	buf     []byte // what is not yet cleared, then the new piece
}

// sift searches buf. It returns how many bytes at its start can be no part of
// a secret, and how many characters of a secret the rest may be.
func (s *sieve) sift() (cleared, matched int, leak *Leak) {
	m, w := s.matcher, &s.view
	w.mapped = true
	if leak = s.upload.search(m, w, s.buf, "body", s.push); leak != nil {
		return 0, 0, leak
	}
	plain, decoded := m.partial(s.buf), m.partial(w.text)
	cleared = min(len(s.buf)-plain, w.source(len(w.text)-decoded), w.used)
	// Only a run of line breaks is longer than any spelling of a secret.
	return max(cleared, len(s.buf)-8*m.longest), max(plain, decoded), nil
}

func (s *sieve) drop(n int) { s.buf = s.buf[:copy(s.buf, s.buf[n:])] }

// room is space for n more bytes after buf.
func (s *sieve) room(n int) []byte {
	s.buf = slices.Grow(s.buf, n)
	return s.buf[len(s.buf):][:n]
}

func (s *sieve) took(n int) { s.buf = s.buf[:len(s.buf)+n] }

type readResult struct {
	n   int
	err error
}

// scanner passes on what its sieve has cleared.
type scanner struct {
	sieve
	src   io.Reader
	live  bool
	atEnd func() *Leak

	// Offsets in buf: handed out, free to hand out, and of no further use.
	sent, free, cleared int
	matched             int
	reading             chan readResult // a Read of src that has not been collected
	err                 error
}

func (s *scanner) Read(p []byte) (int, error) {
	for s.sent == s.free && len(p) > 0 {
		if s.err != nil {
			return 0, s.err
		}
		s.fill(min(max(len(p), 512), chunk))
	}
	n := copy(p, s.buf[s.sent:s.free])
	s.sent += n
	return n, nil
}

func (s *scanner) fill(size int) {
	var r readResult
	if s.reading != nil {
		r, s.reading = <-s.reading, nil
	} else {
		s.drop(s.cleared)
		s.sent, s.free, s.cleared = s.sent-s.cleared, s.free-s.cleared, 0
		room := s.room(size)
		if !s.live || s.free == len(s.buf) || s.matched > harmless {
			r.n, r.err = s.src.Read(room)
		} else if r = s.readPatiently(room); s.reading != nil {
			s.free = len(s.buf)
			return
		}
	}
	s.took(r.n)
	cleared, matched, leak := s.sift()
	if leak == nil && r.err == io.EOF { //nolint:errorlint // a Reader's EOF is never wrapped
		cleared, leak = len(s.buf), s.atEnd()
	}
	if leak != nil {
		s.err = leak
		return
	}
	s.cleared, s.matched, s.free, s.err = cleared, matched, max(s.free, cleared), r.err
}

// readPatiently leaves s.reading set if src has paused.
func (s *scanner) readPatiently(room []byte) (r readResult) {
	done := make(chan readResult, 1)
	go func() {
		n, err := s.src.Read(room)
		done <- readResult{n, err}
	}()
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case r = <-done:
	case <-timer.C:
		s.reading = done
	}
	return r
}
