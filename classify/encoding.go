package classify

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

const (
	maxCodings    = 2
	maxZstdWindow = 32 << 20 // four times what HTTP allows
)

// codings lists a message's content encodings in the order applied.
func codings(h http.Header) ([]string, error) {
	var names []string
	for _, line := range h.Values("Content-Encoding") {
		for name := range strings.SplitSeq(line, ",") {
			switch name = strings.ToLower(strings.TrimSpace(name)); name {
			case "", "identity":
			case "gzip", "x-gzip", "deflate", "br", "zstd":
				names = append(names, name)
			default:
				return nil, ErrEncoding
			}
		}
	}
	if len(names) > maxCodings {
		return nil, ErrEncoding
	}
	return names, nil
}

// Decode undoes the content encoding that h names, up to [MaxBody] bytes.
// Its error is an [Unreadable].
func Decode(h http.Header, body []byte) ([]byte, error) {
	names, err := codings(h)
	if err != nil {
		return nil, err
	}
	if len(names) > 0 {
		body, err = io.ReadAll(io.LimitReader(decoding(names, bytes.NewReader(body)), MaxBody+1))
		if err != nil {
			return nil, err
		}
	}
	if len(body) > MaxBody {
		return nil, ErrTooLarge
	}
	return body, nil
}

// Decoder returns what undoes the content encoding that h names, or nil if there
// is none or it is unknown. The reader fails with its source's error or an
// [Unreadable].
func Decoder(h http.Header) func(io.Reader) io.Reader {
	names, _ := codings(h)
	if names == nil {
		return nil
	}
	return func(r io.Reader) io.Reader { return decoding(names, r) }
}

func decoding(names []string, r io.Reader) io.Reader {
	for _, name := range slices.Backward(names) {
		r = &decoder{name: name, src: source{r: r}}
	}
	return r
}

// source remembers a failure of the transport, to tell it from bad data.
type source struct {
	r   io.Reader
	err error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

// decoder opens at its first Read, so that a reply's head does not wait for
// its body.
type decoder struct {
	name string
	src  source
	r    io.Reader
}

func (d *decoder) Read(p []byte) (n int, err error) {
	if d.r == nil {
		var r io.Reader
		if r, err = decompressor(d.name, bufio.NewReader(&d.src)); err == nil {
			d.r = r
		}
	}
	if err == nil {
		n, err = d.r.Read(p)
	}
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case d.src.err != nil:
		return n, d.src.err
	case errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return n, ErrTooLarge
	}
	return n, ErrCompression
}

func decompressor(name string, r *bufio.Reader) (io.Reader, error) {
	switch name {
	case "br":
		return brotli.NewReader(r), nil
	case "zstd":
		// With no concurrency it starts no goroutine, and so needs no Close.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	case "deflate":
		// Clients take deflate with or without its zlib wrapper.
		if b, err := r.Peek(2); err == nil && (b[0]&15 != 8 || (int(b[0])<<8|int(b[1]))%31 != 0) {
			return flate.NewReader(r), nil
		}
		return zlib.NewReader(r)
	}
	return gzip.NewReader(r)
}

type flushWriter interface {
	io.WriteCloser
	Flush() error
}

// compressor drops errors that only a bad level or option can cause.
func compressor(name string, w io.Writer) (c flushWriter) {
	switch name {
	case "br":
		c = brotli.NewWriterLevel(w, 2)
	case "zstd":
		c, _ = zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	case "deflate":
		c, _ = zlib.NewWriterLevel(w, zlib.BestSpeed)
	default:
		c, _ = gzip.NewWriterLevel(w, gzip.BestSpeed)
	}
	return c
}

func encode(names []string, body []byte) []byte {
	for _, name := range names {
		var out bytes.Buffer // whose writes cannot fail
		w := compressor(name, &out)
		_, _ = w.Write(body)
		_ = w.Close()
		body = out.Bytes()
	}
	return body
}
