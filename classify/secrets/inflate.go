package secrets

import (
	"bytes"
	"errors"
	"io"

	"github.com/rontye/rontye/classify"
)

const (
	// maxBacklog bounds compressed bytes that have yielded nothing to search.
	maxBacklog = 8 << 20
	// Past freeOutput, a body may expand maxRatio times: more than gzip can.
	freeOutput, maxRatio = 256 << 20, 2000
)

// ErrOpaque ends a compressed body that cannot be searched within the limits.
var ErrOpaque = errors.New("the compressed body cannot be searched for secrets within the limits")

// backlog keeps what a decoder has read.
type backlog struct {
	src   io.Reader
	kept  bytes.Buffer
	total int64
	err   error
}

func (b *backlog) Read(p []byte) (n int, err error) {
	if b.err == nil && b.kept.Len() > maxBacklog {
		b.err = ErrOpaque
	}
	if b.err == nil {
		n, b.err = b.src.Read(p[:min(len(p), 4<<10)])
		b.kept.Write(p[:n])
		b.total += int64(n)
	}
	return n, b.err
}

// inflater passes a compressed body on as it came, behind a decoder whose
// output is searched. A decoder asks for more input only when it has use for
// it, but holds back some output, so input is freed a good way behind.
type inflater struct {
	sieve
	in      backlog
	decoder io.Reader // nil once it has ended
	steps   []step
	out     int64 // decoded and cleared
	sent    int64
	free    int64
}

// step says that input up to in had been read when output reached out.
type step struct{ in, out int64 }

func newInflater(src io.Reader, decode func(io.Reader) io.Reader, s sieve) *inflater {
	f := &inflater{sieve: s, in: backlog{src: src}}
	f.decoder = decode(&f.in)
	return f
}

func (f *inflater) Read(p []byte) (int, error) {
	for f.sent == f.free && f.decoder != nil {
		f.advance()
	}
	if f.sent < f.free {
		n, _ := f.in.kept.Read(p[:min(int64(len(p)), f.free-f.sent)])
		f.sent += int64(n)
		return n, nil
	}
	if f.in.err != nil {
		return 0, f.in.err
	}
	return f.in.src.Read(p)
}

func (f *inflater) advance() {
	const lagIn, lagOut = 64 << 10, 256 << 10 // over a read-ahead buffer, and two zstd blocks
	n, err := f.decoder.Read(f.room(chunk))
	f.took(n)
	f.steps = append(f.steps, step{f.in.total - lagIn, f.out + int64(len(f.buf))})
	cleared, _, leak := f.sift()
	f.drop(cleared)
	f.out += int64(cleared)
	switch {
	case leak != nil:
		f.decoder, f.in.err = nil, leak
	case f.out > freeOutput+maxRatio*f.in.total || errors.Is(err, classify.ErrTooLarge):
		f.decoder, f.in.err = nil, ErrOpaque
	case err != nil:
		// What does not decode, such as one part of a larger upload, has still
		// been searched as it is.
		if f.decoder = nil; f.in.err == nil || f.in.err == io.EOF { //nolint:errorlint // a Reader's EOF is never wrapped
			f.free = f.in.total
		}
	default:
		for ; len(f.steps) > 0 && f.steps[0].out+lagOut <= f.out; f.steps = f.steps[1:] {
			f.free = max(f.free, f.steps[0].in)
		}
	}
}
