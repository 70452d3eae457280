package saiddid

import (
	"math/bits"
	"slices"
	"strconv"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/flow"
)

const (
	// maxFindings bounds the findings of a run. Further ones are counted
	// together, one for each kind.
	maxFindings = 10_000
	// maxHeld bounds the deeds that wait for an agent's first model call.
	maxHeld = 4096
)

// ledger keeps the findings of a run, and the deeds that may yet become ones.
type ledger struct {
	findings map[findingKey]*tally
	order    []*tally
	told     recent[findingKey, bool] // unverified hosts

	held    []*held
	holding map[heldKey]*held
	// dropped means that a deed could not be held.
	dropped  bool
	lookups  recent[domainKey, []string]
	listened recent[uint16, bool]
}

type findingKey struct {
	kind       flow.Kind
	host, path string
	agent      int
}

// tally is a finding and its totals. One with no ID is held.
type tally struct {
	flow.Finding
	// merged is the finding that a held tally became a part of.
	merged *tally
	// passed counts the attempts that were not blocked.
	passed int
	// emitted is the BytesUp of the last line; dirty, that there is more to say.
	emitted int64
	dirty   bool
}

// held is a deed that cannot be judged yet, with the totals of all like it.
type held struct {
	deed
	tally
}

type heldKey struct {
	node  *node
	kind  flow.Kind
	host  string
	port  uint16
	sends bool
}

func (d deed) heldAs(kind flow.Kind) heldKey { return heldKey{d.node, kind, d.host, d.port, d.sends} }

func (d deed) finding(kind flow.Kind, blocked bool) flow.Finding {
	f := flow.Finding{Kind: kind, Host: d.host, Method: d.method, Blocked: blocked}
	if d.method != "" || kind == flow.DNS {
		f.Requests = 1
	}
	return f
}

// add counts another attempt. A finding is blocked only if every attempt was,
// and its method is the first that could send.
func (t *tally) add(f flow.Finding) {
	t.Requests += f.Requests
	t.BytesUp += f.BytesUp
	t.Blocked = t.Blocked && f.Blocked
	if f.Method != "" && slices.Contains([]string{"", "GET", "HEAD", "OPTIONS"}, t.Method) {
		t.Method = f.Method
	}
	t.dirty = true
}

// attempt has the ticket report to a tally, in which f has been counted.
func (t *Ticket) attempt(in *tally, f flow.Finding) {
	if t.tally, t.passed = in, !f.Blocked; t.passed {
		in.passed++
	}
}

func refused(d deed, kind flow.Kind) flow.Decision {
	hint := "name " + d.host + " in a tool call, or add it to [said] expect"
	switch {
	case d.node.agent == nil:
		hint = "--allow-host " + d.host
	case kind == flow.Upload:
		hint = "a tool call named " + d.host + " for reading only: send from a call that names it, or add it to [said] expect"
	case kind == flow.ModelHost:
		hint = "--allow-host " + d.host + " and start the run with its key, or add it to [said] expect"
	}
	return flow.Decision{Rule: Rule, Hint: hint}
}

// find raises a deed as a finding.
func (e *Engine) find(d deed, kind flow.Kind, why string) Ticket {
	t := Ticket{Decision: allowed(), e: e}
	if d.enforce {
		t.Decision = refused(d, kind)
	}
	f := d.finding(kind, d.denied || d.enforce)
	f.Why = why
	if f.Why == "" && d.proto != "" {
		f.Why = string(d.proto)
		if d.port != 0 {
			f.Why += " port " + strconv.Itoa(int(d.port))
		}
	}
	if unread := d.node.agent.whyUnread(); unread != "" {
		e.unverified(d.node, d.host, unread)
	} else {
		t.attempt(e.raise(d.node, f), f)
	}
	return t
}

func keyOf(n *node, kind flow.Kind, host, path string) findingKey {
	key := findingKey{kind: kind, host: host, path: path}
	if n.agent != nil {
		key.agent = n.agent.id
	}
	return key
}

func (e *Engine) raise(n *node, f flow.Finding) *tally {
	key := keyOf(n, f.Kind, f.Host, f.Path)
	t := e.findings[key]
	if t == nil && len(e.order) >= maxFindings {
		key = findingKey{kind: f.Kind}
		f.Host, f.Path, f.Why = "", "", "all further findings of this kind, past the first "+strconv.Itoa(maxFindings)
		t = e.findings[key]
	}
	if t != nil {
		blocked, method := t.Blocked, t.Method
		if t.add(f); blocked != t.Blocked || method != t.Method && t.Requests < 16 {
			e.flush(t)
		}
		return t
	}
	f.ID, f.Who = "f"+strconv.Itoa(len(e.order)+1), n.who()
	t = &tally{Finding: f, dirty: true}
	if e.findings == nil {
		e.findings = map[findingKey]*tally{}
	}
	e.findings[key] = t
	e.order = append(e.order, t)
	e.flush(t)
	return t
}

// count adds bytes to a finding. It is written again each time they double, so
// that a record is near the truth at any moment and still short.
func (e *Engine) count(t *tally, bytesUp int64) {
	if t.merged != nil {
		t = t.merged
	}
	t.BytesUp += bytesUp
	t.dirty = true
	if t.ID != "" && bits.Len64(uint64(t.BytesUp)) > bits.Len64(uint64(t.emitted)) {
		e.flush(t)
	}
}

func (e *Engine) flush(t *tally) {
	if t.dirty {
		t.dirty, t.emitted = false, t.BytesUp
		e.cfg.Sink.Emit(t.Finding)
	}
}

func (e *Engine) unverified(n *node, host, why string) {
	if key := keyOf(n, "", host, why); !e.told.get(key) {
		e.told.put(key, true, maxFindings)
		e.cfg.Sink.Emit(flow.Unverified{Host: host, Why: why, Who: n.who()})
	}
}

// hold puts off judging a deed, and lets it pass or not meanwhile.
func (e *Engine) hold(d deed, kind flow.Kind, pass bool) Ticket {
	t := Ticket{Decision: allowed(), e: e}
	if !pass {
		t.Decision = refused(d, kind)
	}
	f := d.finding(kind, d.denied || !pass)
	key := d.heldAs(kind)
	h := e.holding[key]
	switch {
	case h != nil:
		h.add(f)
	case len(e.held) < maxHeld:
		h = &held{d, tally{Finding: f}}
		if e.holding == nil {
			e.holding = map[heldKey]*held{}
		}
		e.holding[key] = h
		e.held = append(e.held, h)
	case d.node.agent != nil:
		return e.find(d, kind, "")
	default:
		e.dropped = true
		return t
	}
	t.attempt(&h.tally, f)
	return t
}

// settle judges the held deeds whose agent has now called a model or, at the
// end, all that are under an agent. Only the agent's own business excuses one:
// a later mention excuses nothing earlier.
func (e *Engine) settle(end bool) {
	e.held = slices.DeleteFunc(e.held, func(h *held) bool {
		n := h.node
		e.place(n)
		if n.agent == nil {
			return false
		}
		early := h.denied && hostname.IsLoopback(h.host)
		excused := e.agentsOwn(h.deed) || early && e.listened.get(h.port) || n.helper && n.job.Family != "" && e.managed(h.deed, 0)
		if !excused && !end && (early || e.mayBeAgents(h.deed)) {
			return false
		}
		if !excused {
			h.merged = e.raise(n, h.Finding)
			h.merged.passed += h.passed
		}
		delete(e.holding, h.heldAs(h.Kind))
		return true
	})
	if e.dropped && e.first != nil {
		e.dropped = false
		e.cfg.Sink.Emit(flow.Unverified{
			Why: "more than " + strconv.Itoa(maxHeld) + " destinations were reached before the first model call",
			Who: flow.Who{Agent: e.first.name},
		})
	}
}
