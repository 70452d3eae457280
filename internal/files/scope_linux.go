package files

import (
	"slices"
	"sync"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/landlock"
)

// scopeList holds the plans of nested runs, each for one process and all below it.
type scopeList struct {
	mu    sync.RWMutex
	plans map[*flow.Process]*Plan
}

// Narrow adds a nested run's plan for p and all that it starts. What that plan
// allows beyond this one stays refused.
func (e *Enforcer) Narrow(p *flow.Process, plan *Plan) {
	e.scopes.mu.Lock()
	defer e.scopes.mu.Unlock()
	if e.scopes.plans == nil {
		e.scopes.plans = map[*flow.Process]*Plan{}
	}
	if e.scopes.plans[p] == nil {
		e.scopes.plans[p] = plan
	}
}

func (s *scopeList) of(by landlock.Caller) (plans []*Plan) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.plans) == 0 {
		return nil
	}
	for p := by(); p != nil; p = p.Parent {
		if plan := s.plans[p]; plan != nil {
			plans = append(plans, plan)
		}
	}
	return plans
}

func (s *scopeList) mayRead(by landlock.Caller, path string) error {
	for _, plan := range s.of(by) {
		if kind, rule := plan.secrecy(path); kind == hidden {
			return &refusal{op: flow.Read, path: path, rule: rule}
		}
	}
	return nil
}

func (s *scopeList) mayWrite(by landlock.Caller, path string) error {
	if slices.ContainsFunc(s.of(by), func(plan *Plan) bool { return plan.writable(path) == readOnly && !plan.writes.above[path] }) {
		return &refusal{op: flow.Write, path: path, rule: ruleReadOnly}
	}
	return s.mayRead(by, path)
}
