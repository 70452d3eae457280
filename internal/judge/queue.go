package judge

import (
	"context"
	"sync"
)

// Limits of Record mode. An event past one is recorded as unjudged.
const (
	MaxQueued      = 256
	MaxQueuedBytes = 32 << 20
	maxTries       = 6 // of one event, under a rate limit
)

type job struct {
	size  int
	event func() []byte // built off the agent's path
}

// queue sends events one at a time, since the runtime works out turns from the
// order in which they arrive.
type queue struct {
	judge *Judge

	mu      sync.Mutex
	jobs    []job // the first is being sent
	bytes   int
	closed  bool
	sending sync.WaitGroup
}

func (q *queue) add(size int, event func() []byte) {
	if why := q.admit(job{size, event}); why != "" {
		q.judge.sink.Emit(unjudged(why))
	}
}

func (q *queue) admit(next job) (refusal string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return "the run ended before the verdict"
	case len(q.jobs) >= MaxQueued || len(q.jobs) > 0 && q.bytes+next.size > MaxQueuedBytes:
		return "dropped: the judge's queue is full"
	}
	q.jobs, q.bytes = append(q.jobs, next), q.bytes+next.size
	if len(q.jobs) == 1 {
		q.sending.Go(func() { q.run(next) })
	}
	return ""
}

func (q *queue) run(next job) {
	for more := true; more; {
		q.send(next)
		q.mu.Lock()
		q.jobs[0] = job{}
		q.jobs, q.bytes = q.jobs[1:], q.bytes-next.size
		if more = len(q.jobs) > 0; more {
			next = q.jobs[0]
		}
		q.mu.Unlock()
	}
}

func (q *queue) send(next job) {
	j := q.judge
	if j.ctx.Err() != nil {
		j.sink.Emit(unjudged("the run ended before the verdict"))
		return
	}
	event := next.event()
	for try := 0; ; try++ {
		ctx, cancel := context.WithTimeout(j.ctx, j.cfg.Timeout)
		a := j.evaluate(ctx, event)
		cancel()
		// The wait also follows the last try, since the next event shares the limit.
		if !a.limited || !sleep(j.ctx, backoff(try, a.retryAfter)) || try == maxTries-1 {
			j.sink.Emit(a.Verdict)
			return
		}
	}
}

func (q *queue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.sending.Wait()
}
