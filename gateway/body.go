package gateway

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

type copyBuffer [64 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// writeError is an error of the side that a body was going to.
type writeError struct{ error }

func isWriteError(err error) bool { return errors.As(err, new(writeError)) }

// pump hands each read of body to write, the last one marked as such.
func pump(body io.Reader, write func(p []byte, last bool) error) (total int64, _ error) {
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	for {
		n, err := body.Read(buf[:])
		last := err == io.EOF
		if n > 0 || last {
			if err := write(buf[:n], last); err != nil {
				return total, writeError{err}
			}
			total += int64(n)
		}
		if last {
			return total, nil
		}
		if err != nil {
			return total, err
		}
	}
}

// checked holds a stage's body to the Stage contract: bytes that come with an
// error go nowhere, and a body of stated length gives its last bytes only when
// it has ended well, so that a peer never takes a refused body for whole.
type checked struct {
	r    io.Reader
	left int64 // negative if unknown
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	if c.left >= 0 {
		if int64(n) > c.left {
			return 0, errLength
		}
		if c.left -= int64(n); c.left == 0 && err == nil {
			if _, err = io.ReadFull(c.r, make([]byte, 1)); err == nil {
				return 0, errLength
			}
		}
		if c.left > 0 && err == io.EOF {
			return 0, errLength
		}
	}
	if err != nil && err != io.EOF {
		return 0, err
	}
	return n, err
}

func (*checked) Close() error { return nil }

// inbound is the client's request body.
type inbound struct {
	r io.Reader
	// invite, if set, is called before the first read.
	invite func()
	count  atomic.Int64
	ended  atomic.Bool
}

func (b *inbound) Read(p []byte) (int, error) {
	if b.invite != nil {
		b.invite()
	}
	n, err := b.r.Read(p)
	b.count.Add(int64(n))
	if err == io.EOF {
		b.ended.Store(true)
	} else if err != nil {
		err = errClientBody
	}
	return n, err
}

func (*inbound) Close() error { return nil }

// outbound is the request body as the upstream side reads it, perhaps on a
// goroutine that outlives the exchange.
type outbound struct {
	mu     sync.Mutex // held while reading
	r      io.Reader  // nil once the exchange is over
	failed atomic.Pointer[error]
}

func (b *outbound) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.r == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := b.r.Read(p)
	if err != nil && err != io.EOF {
		cause := stageError(err)
		b.failed.Store(&cause)
	}
	return n, err
}

func (*outbound) Close() error { return nil }

// stop waits for a read in progress, and allows no more.
func (b *outbound) stop() {
	b.mu.Lock()
	b.r = nil
	b.mu.Unlock()
}

// stageError keeps an error that says what happened, and hides any other.
func stageError(err error) error {
	if _, ok := errors.AsType[*Refusal](err); ok || errors.As(err, new(failure)) {
		return err
	}
	return errStage
}
