package gateway

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"
)

// speech is what a client's first bytes are.
type speech uint8

const (
	unsure speech = iota // none yet, or too few to tell
	opaque
	speaksTLS
	speaksHTTP1
	speaksH2
)

func (k speech) readable() bool { return k > opaque }

const (
	// maxMethod is longer than any method that a server knows.
	maxMethod = 32
	// maxSniff is how long a first line may run before it is taken for HTTP.
	maxSniff = 8 << 10
	// doubtWait is how long bytes that may yet become HTTP or TLS are held.
	doubtWait = 200 * time.Millisecond
	// slowWait replaces it for bytes that begin as a usual client's do.
	slowWait = 10 * time.Second
)

// sniff is as lenient as a lenient server: whatever one could take for a
// request goes to the HTTP parser, which refuses it if it is malformed. More
// bytes never change an answer other than unsure.
func sniff(b []byte) speech {
	if len(b) > 0 && b[0] == 0x16 { // a handshake record
		switch {
		case len(b) == 1:
			return unsure
		case b[1] == 3:
			return speaksTLS
		}
		return opaque
	}
	line := bytes.TrimLeft(b[:min(len(b), maxSniff)], "\r\n \t")
	line, _, whole := bytes.Cut(line, []byte("\n"))
	for i, c := range line {
		if i > 0 && isBlank(rune(c)) {
			break
		}
		if i >= maxMethod || !httpguts.IsTokenRune(rune(c)) {
			return opaque
		}
	}
	if !whole {
		switch {
		case bytes.IndexByte(line, 0) >= 0:
			return opaque
		case len(b) >= maxSniff:
			return speaksHTTP1
		}
		return unsure
	}
	if string(line) == "PRI * HTTP/2.0\r" {
		return speaksH2
	}
	if bytes.IndexByte(line, 0) < 0 {
		for word := range bytes.FieldsFuncSeq(line, isBlank) {
			if len(word) > 5 && bytes.EqualFold(word[:5], []byte("HTTP/")) {
				return speaksHTTP1
			}
		}
	}
	return opaque
}

func isBlank(c rune) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\v' || c == '\f' }

// listen reads ahead until the client's bytes tell what it speaks. It waits for
// the first byte for wait, or for ever if that is 0. Running out of time is no
// error.
func (s *stream) listen(wait time.Duration) (speech, error) {
	defer s.within(0)
	for {
		if k := sniff(s.ahead); k != unsure {
			return k, nil
		}
		if len(s.ahead) > 0 {
			wait = doubt(s.ahead)
		}
		s.within(wait)
		if err := s.readAhead(); errors.Is(err, os.ErrDeadlineExceeded) {
			return unsure, nil
		} else if err != nil {
			return sniff(s.ahead), err
		}
	}
}

// doubt is how long to hold bytes that are unsure.
func doubt(b []byte) time.Duration {
	for _, start := range []string{"\x16", "GET /", "POST /", "PUT /", "HEAD /", "DELETE /", "PATCH /", "OPTIONS ", "CONNECT ", "PRI *"} {
		if n := min(len(b), len(start)); string(b[:n]) == start[:n] {
			return slowWait
		}
	}
	return doubtWait
}

func (s *stream) readAhead() error {
	s.ahead = slices.Grow(s.ahead, 2048)
	n, err := s.Conn.Read(s.ahead[len(s.ahead):cap(s.ahead)])
	s.ahead = s.ahead[:len(s.ahead)+n]
	if n > 0 {
		return nil // an error comes again
	}
	return err
}

// webPort reports whether a silent client is most likely a slow HTTP client.
func webPort(port uint16) bool {
	return slices.Contains([]uint16{80, 443, 8000, 8080, 8443, 11434}, port)
}

// patience is how long a silent client is given before the server is dialled in
// case it speaks first. It is a matter of speed only.
func patience(port uint16, secure bool) time.Duration {
	switch {
	case webPort(port):
		return 500 * time.Millisecond
	case slices.Contains([]uint16{21, 22, 23, 25, 110, 143, 587, 3306, 5900}, port),
		secure && slices.Contains([]uint16{465, 990, 993, 995}, port):
		return time.Millisecond
	}
	return 100 * time.Millisecond
}
