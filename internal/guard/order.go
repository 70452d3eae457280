package guard

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/flow"
)

// callWait is how long the line of a tool call may wait for that of its reply.
const callWait = 100 * time.Millisecond

// modelFirst is a sink that puts a reply's line, which is known only at its end,
// before those of its calls. Only lines wait, and never past another event: what
// a call did must follow it.
type modelFirst struct {
	sink    flow.Sink
	waiting atomic.Bool

	mu    sync.Mutex
	calls []flow.ToolCall
}

func (m *modelFirst) Emit(e flow.Event) {
	switch e := e.(type) {
	case flow.ToolCall:
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.calls = append(m.calls, e); !m.waiting.Swap(true) {
			time.AfterFunc(callWait, m.flush)
		}
	case flow.Model:
		m.sink.Emit(e)
		m.flush()
	default:
		m.flush()
		m.sink.Emit(e)
	}
}

func (m *modelFirst) flush() {
	if !m.waiting.Load() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, call := range m.calls {
		m.sink.Emit(call)
	}
	m.calls = nil
	m.waiting.Store(false)
}
