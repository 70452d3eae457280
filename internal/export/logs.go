package export

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/internal/record"
)

const (
	maxBatch = 512
	// A batch is tried again after 1, 2, 4 … seconds, for about a minute.
	maxTries = 7
	// closeWait is how long the end of a run waits for a collector.
	closeWait = 2 * time.Second
)

// Logs sends records to a collector. It reads them from their files, so it sees
// only what they hold, and a slow collector costs neither time nor memory.
// A nil Logs sends nothing.
type Logs struct {
	to        *collector
	ctx       context.Context
	cancel    context.CancelFunc
	following sync.WaitGroup

	sent, dropped atomic.Int64
	failure       atomic.Pointer[error]
}

// NewLogs returns nil unless the environment names a collector. dial may be nil.
func NewLogs(getenv func(string) string, dial DialFunc) (*Logs, error) {
	to, err := findCollector(getenv, dial)
	if to == nil {
		return nil, err
	}
	l := &Logs{to: to}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

// Follow sends a record as it is written.
func (l *Logs) Follow(run record.Run) {
	if l == nil {
		return
	}
	l.following.Go(func() {
		var batch []proto
		flush := func() {
			if len(batch) == 0 {
				return
			}
			// A record that has been pruned must not be held open for a dead collector.
			if _, err := os.Stat(run.Path()); err != nil {
				l.drop(batch, errors.New("their record was removed first"))
			} else {
				l.deliver(batch)
			}
			batch = batch[:0]
		}
		if err := run.Follow(l.ctx, flush, func(line record.Line) error {
			if r := logRecord(run.ID, line); r != nil {
				if batch = append(batch, r); len(batch) == maxBatch {
					flush()
				}
			}
			return nil
		}); err != nil {
			l.failure.Store(&err)
		}
		flush()
	})
}

// Close gives what is left a moment to go, and says if any event did not.
// The records must have ended.
func (l *Logs) Close() error {
	if l == nil {
		return nil
	}
	defer time.AfterFunc(closeWait, l.cancel).Stop()
	l.following.Wait()
	if err := l.failure.Load(); err != nil {
		return fmt.Errorf("%s did not reach the OTLP collector: %w", record.Count(int(l.dropped.Load()), "event"), *err)
	}
	return nil
}

func (l *Logs) deliver(batch []proto) {
	body := exportRequest(l.to.resource, batch)
	again, err := l.to.post(l.ctx, body)
	for try := 1; again && try < maxTries && l.ctx.Err() == nil; try++ {
		select {
		case <-time.After(time.Second << (try - 1)):
			again, err = l.to.post(l.ctx, body)
		case <-l.ctx.Done():
		}
	}
	if err == nil {
		l.sent.Add(int64(len(batch)))
	} else {
		l.drop(batch, err)
	}
}

func (l *Logs) drop(batch []proto, err error) {
	l.dropped.Add(int64(len(batch)))
	l.failure.CompareAndSwap(nil, &err)
}

// post sends one request, and reports whether OTLP wants a failure tried again.
func (c *collector) post(ctx context.Context, body []byte) (again bool, err error) {
	header, encoding := c.header.Clone(), "Content-Encoding"
	header.Set("Content-Type", "application/x-protobuf")
	var compressed byte
	if c.gzip {
		var buf bytes.Buffer
		w := gzip.NewWriter(&buf)
		_, _ = w.Write(body) // a buffer takes everything
		_ = w.Close()
		body, compressed = buf.Bytes(), 1
	}
	if c.grpc {
		header.Set("Content-Type", "application/grpc")
		header.Set("Te", "trailers")
		body, encoding = append(binary.BigEndian.AppendUint32([]byte{compressed}, uint32(len(body))), body...), "Grpc-Encoding"
	}
	if c.gzip {
		header.Set(encoding, "gzip")
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	r.Header = header
	resp, err := c.client.Do(r)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return true, failed.Err // the URL may hold a key
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 1<<20) // trailers follow the body
	if resp.StatusCode/100 != 2 {
		return slices.Contains([]int{429, 502, 503, 504}, resp.StatusCode), errors.New("status " + strconv.Itoa(resp.StatusCode))
	}
	if status := cmp.Or(resp.Trailer.Get("Grpc-Status"), resp.Header.Get("Grpc-Status")); c.grpc && status != "0" {
		return slices.Contains([]string{"", "1", "4", "8", "10", "11", "14", "15"}, status), fmt.Errorf("gRPC status %q", status)
	}
	return false, nil
}
