package landlock

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel wakes every worker that waits for a call, which doubles the cost of
// each. So one waits, and others join only while calls queue up behind it.
const (
	maxWorkers = 16
	patience   = 2 * time.Millisecond
)

type pool struct {
	waiting atomic.Int32  // workers in the kernel, waiting for a call
	calls   atomic.Uint64 // taken so far
	asleep  atomic.Bool   // the overseer is, as no calls come
	rouse   chan struct{} // for the overseer
	join    chan struct{} // for a worker on the bench
}

// Serve answers calls for as long as the tree lives. If it cannot, it calls
// failed, and the tree's calls block.
func (b *Broker) Serve(failed func(error)) {
	// A worker keeps its scheduler slot for a while as it waits in the kernel, and
	// so does a thread that the tree's own processes have displaced.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	b.pool.rouse, b.pool.join = make(chan struct{}, 1), make(chan struct{})
	hire := func() {
		go func() {
			if err := b.work(); err != nil {
				failed(fmt.Errorf("broker: %w", err))
			}
		}()
	}
	hire()
	go b.pool.oversee(hire)
}

// oversee adds a worker when a call is slow, or when there are processors to
// spare and no worker is ever idle.
func (p *pool) oversee(hire func()) {
	var seen uint64
	for hired, busy := 1, 0; ; {
		time.Sleep(patience)
		calls := p.calls.Load()
		stalled := calls == seen
		if seen = calls; p.waiting.Load() > 0 {
			if busy = 0; stalled {
				if p.asleep.Store(true); p.calls.Load() == seen {
					<-p.rouse
				}
			}
			continue
		}
		if busy++; !stalled && (busy < 2 || runtime.NumCPU() <= 2) {
			continue
		}
		select {
		case p.join <- struct{}{}:
		default:
			if hired < maxWorkers {
				hired++
				hire()
			}
		}
	}
}

// notification is struct seccomp_notif.
type notification struct {
	id    uint64
	tid   uint32
	flags uint32
	nr    int32
	arch  uint32
	ip    uint64
	args  [6]uint64
}

func (b *Broker) work() error {
	yielded := time.Now()
	p, page := &b.pool, make([]byte, unix.PathMax)
	for {
		// Left to preempt this loop, the runtime would poll for a millisecond each time.
		if now := time.Now(); now.Sub(yielded) > 5*time.Millisecond {
			runtime.Gosched()
			yielded = now
		}
		var n notification
		for p.waiting.Add(1) > 1 {
			p.waiting.Add(-1)
			if p.waiting.Load() > 0 {
				<-p.join
			}
		}
		_, err := b.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n))
		if errors.Is(err, unix.ENOENT) && b.ended() {
			return nil // still counted as waiting, so that nobody is hired
		}
		p.waiting.Add(-1)
		if p.calls.Add(1); p.asleep.Swap(false) {
			select {
			case p.rouse <- struct{}{}:
			default:
			}
		}
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return err
		}
		c := &call{Broker: b, id: n.id, tid: int(n.tid), page: page}
		c.nr, c.args = modernize(n.nr, n.args)
		if value, err := c.dispatch(); c.later != nil {
			c.page = make([]byte, unix.PathMax)
			go func() { c.finish(c.later()) }()
		} else {
			c.finish(value, err)
		}
	}
}

// ended reports whether the tree has no process left.
func (b *Broker) ended() bool {
	fds := []unix.PollFd{{Fd: int32(b.listener)}}
	_, err := unix.Poll(fds, 0)
	return err == nil && fds[0].Revents&unix.POLLHUP != 0
}
