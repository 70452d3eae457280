package gateway

import (
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/quic-go/quic-go/http3"
)

// maxReplay is how much of a body is kept in case the origin turns it away unread.
const maxReplay = 8 << 20

// unprocessed reports whether an h2 or h3 origin has promised that it did
// nothing with the request. The libraries export none of these errors but one.
func unprocessed(err error) bool {
	if e, ok := errors.AsType[*http3.Error](err); ok && e.ErrorCode == http3.ErrCodeRequestRejected {
		return true
	}
	text := err.Error()
	return text == "http2: Transport received Server's graceful shutdown GOAWAY" || text == "http2: client conn not usable" ||
		strings.HasPrefix(text, "stream error:") && strings.Contains(text, "REFUSED_STREAM") ||
		strings.HasPrefix(text, "http3: conn unusable:") || text == "connection in graceful shutdown"
}

// replay lets each try read a request body from its start. Without us the
// client would hear of the GOAWAY and send the request again itself.
type replay struct {
	mu    sync.Mutex // held while reading, which an abandoned try may still be
	from  io.Reader
	kept  []byte
	total int
	err   error
	lost  atomic.Bool
}

// try is one reading of a replay.
type try struct {
	*replay
	at int
}

func (t *try) Read(p []byte) (n int, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.at < t.total && t.lost.Load():
		return 0, errLength
	case t.at < t.total:
		n = copy(p, t.kept[t.at:])
	case t.err == nil:
		n, t.err = t.from.Read(p)
		if t.total += n; t.total <= maxReplay {
			t.kept = append(t.kept, p[:n]...)
		} else {
			t.kept = nil
			t.lost.Store(true)
		}
	}
	if t.at += n; t.at < t.total {
		return n, nil
	}
	return n, t.err
}

// open returns the body for a try. The client of an open-ended one may send
// nothing more until it has a response, so Close must end a read in progress.
func (r *replay) open(openEnded bool) io.ReadCloser {
	if !openEnded {
		return io.NopCloser(&try{replay: r})
	}
	out, in := io.Pipe()
	go func() {
		_, err := io.Copy(in, &try{replay: r})
		in.CloseWithError(err)
	}()
	return out
}
