package system

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/guard"
)

// subject is one agent's process tree, or one source. It is its guard's sink.
type subject struct {
	*guard.Guard
	guards *guards
	// prefix keeps its findings' ids apart from those of other subjects.
	prefix string
	seen   time.Time // guarded by guards.mu
	// heard is set once a model's reply has been read. Until then what the agent
	// said is unknown, and nothing that it does can be held against it.
	heard atomic.Bool

	mu       sync.Mutex
	findings map[string]bool // by id: whether it was told as a finding
}

func (s *subject) enforced() bool { return s.guards.settings.Load().EnforceSaid && s.heard.Load() }

func (s *subject) Emit(e flow.Event) {
	switch line := e.(type) {
	case flow.Model, flow.ToolCall:
		s.heard.Store(true)
	case flow.Finding:
		e = s.finding(line)
	}
	if e != nil {
		s.guards.sink.Emit(e)
	}
}

// finding returns the line to write for f, if any.
func (s *subject) finding(f flow.Finding) flow.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	told, known := s.findings[f.ID]
	switch {
	case told:
	case s.heard.Load() || f.Kind == flow.Secret || f.Kind == flow.Fronting:
		s.findings[f.ID] = true
		s.guards.metrics.Count("findings", "kind", string(f.Kind), 1)
	case known:
		return nil
	default:
		s.findings[f.ID] = false
		return flow.Unverified{Host: f.Host, Why: "no model call of this agent has been read; add its model's host to [gateway] intercept", Who: f.Who}
	}
	f.ID = s.prefix + f.ID
	return f
}
