package guard

import (
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
)

// scope is what one `rontye run` asks of the processes below it.
type scope struct {
	policy      *policy.Policy
	enforceSaid bool
	tools       []config.ToolRule
	// also is an earlier scope of the same process.
	also *scope
}

func newScope(cfg *config.Config) *scope {
	return &scope{policy: cfg.Policy(), enforceSaid: cfg.EnforceSaid, tools: cfg.DenyTools}
}

// Narrow adds a nested run's network policy, tool rules and enforce-said for p
// and all below it. Nothing in cfg can open what the run has closed.
func (g *Guard) Narrow(p *flow.Process, cfg *config.Config) {
	s := newScope(cfg)
	g.narrowing.Lock()
	defer g.narrowing.Unlock()
	s.also, _ = g.nested.get(p)
	g.nested.set(p, s)
	g.narrowed.Store(true)
}

// inner lists the scopes of the nested runs that p is in.
func (g *Guard) inner(p *flow.Process) (scopes []*scope) {
	if !g.narrowed.Load() {
		return nil
	}
	for ; p != nil; p = p.Parent {
		for s, _ := g.nested.get(p); s != nil; s = s.also {
			scopes = append(scopes, s)
		}
	}
	return scopes
}

// nestedEnforce reports whether a nested run holds p to what was said.
func (g *Guard) nestedEnforce(p *flow.Process) bool {
	return slices.ContainsFunc(g.inner(p), func(s *scope) bool { return s.enforceSaid })
}

// decide is the policy's answer for a process.
func (g *Guard) decide(p *flow.Process, t flow.Target) flow.Decision {
	d := g.outer.policy.Decide(t)
	for _, s := range g.inner(p) {
		d = narrow(d, s.policy.Decide(t))
	}
	return d
}

// narrow joins two decisions. The first denial stands, and the second decision
// can neither list a host nor have it passed through.
func narrow(d, by flow.Decision) flow.Decision {
	switch {
	case !d.Allow:
	case !by.Allow:
		return by
	case by.PerRequest:
		d.PerRequest, d.Passthrough = true, false
	}
	return d
}

// attached keeps a value for each object for as long as the object lives.
type attached[K, V any] struct{ m sync.Map }

func (a *attached[K, V]) set(object *K, v V) {
	key := weak.Make(object)
	if _, known := a.m.Swap(key, v); !known {
		runtime.AddCleanup(object, func(key weak.Pointer[K]) { a.m.Delete(key) }, key)
	}
}

func (a *attached[K, V]) get(object *K) (V, bool) {
	stored, _ := a.m.Load(weak.Make(object))
	v, ok := stored.(V)
	return v, ok
}
