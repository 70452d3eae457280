package system

import (
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/export"
	"github.com/rontye/rontye/internal/guard"
	"github.com/rontye/rontye/internal/policy"
)

const (
	maxSubjects = 4096
	// An agent is forgotten when it has been silent this long, or for
	// orphanLife once its first process has ended.
	subjectLife = 24 * time.Hour
	orphanLife  = 10 * time.Minute
	maxTold     = 4096
)

// settings are what a reload replaces, besides the policy's rules.
type settings struct {
	*config.Config
	expect *policy.HostSet
}

// guards is the gateway.Guard of a machine. Each agent's process tree, and each
// source that calls a model, has a guard of its own as a run does. Everything
// else meets the policy alone.
type guards struct {
	policy   *policy.Policy
	settings atomic.Pointer[settings]
	sink     flow.Sink
	metrics  *export.Metrics
	// start is empty: no user's files speak for all of a machine's agents.
	start      *agents.Snapshot
	modelHosts []string

	mu       sync.Mutex
	subjects map[*flow.Process]*subject // by first process
	serial   int
	told     map[toldKey]bool
}

type toldKey struct {
	process *flow.Process
	host    string
}

func newGuards(cfg *config.Config, sink flow.Sink, metrics *export.Metrics) *guards {
	g := &guards{policy: policy.New(true), sink: sink, metrics: metrics, subjects: map[*flow.Process]*subject{}, told: map[toldKey]bool{}}
	g.start = agents.Unknown()
	for _, p := range agents.Providers() {
		g.modelHosts = append(g.modelHosts, p.Hosts...)
	}
	g.configure(cfg)
	return g
}

func (g *guards) configure(cfg *config.Config) {
	g.policy.Replace(cfg.Enforce, cfg.Rules, policy.NewHostSet(cfg.Intercept...))
	g.settings.Store(&settings{cfg, policy.NewHostSet(cfg.Expect...)})
}

// subject returns the agent that p belongs to, or nil. With callsModel, p becomes
// one if it belongs to none.
func (g *guards) subject(p *flow.Process, callsModel bool) *subject {
	g.mu.Lock()
	defer g.mu.Unlock()
	var first *flow.Process
	var found *subject
	for at := p; at != nil && found == nil; at = at.Parent {
		found = g.subjects[at]
	}
	if found != nil {
		found.seen = time.Now()
		return found
	}
	// What stands for a user's unknown processes is no one program.
	if callsModel && p != nil && (p.PID != 0 || p.Source != "") {
		first = p
	}
	for at := p; at != nil && at.PID != 0; at = at.Parent {
		if agents.Recognize(at) != nil {
			first = at
		}
	}
	if first == nil {
		return nil
	}
	if len(g.subjects) >= maxSubjects {
		g.evictOldest()
	}
	g.serial++
	s := &subject{prefix: strconv.Itoa(g.serial) + ".", guards: g, seen: time.Now(), findings: map[string]bool{}}
	cfg := &config.Config{Mask: g.settings.Load().Mask, EnforceSaid: true}
	s.Guard = guard.New(guard.Options{Config: cfg, Start: g.start, Sink: s, Shared: &guard.Shared{
		Policy: g.policy,
		Tools:  func() []config.ToolRule { return g.settings.Load().DenyTools },
		Expect: func(host string, port uint16) bool { return g.settings.Load().expect.Contains(host, port) },
	}})
	s.Steer(guard.Steering{Waived: func(string) bool { return !s.enforced() }}, cfg)
	g.subjects[first] = s
	return s
}

func (g *guards) evictOldest() {
	var oldest *flow.Process
	for first, s := range g.subjects {
		if oldest == nil || s.seen.Before(g.subjects[oldest].seen) {
			oldest = first
		}
	}
	g.subjects[oldest].End()
	delete(g.subjects, oldest)
}

// sweep ends the agents that are gone, or all of them if lives is nil.
func (g *guards) sweep(lives func(*flow.Process) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for first, s := range g.subjects {
		if idle := time.Since(s.seen); lives == nil || idle > subjectLife || idle > orphanLife && !lives(first) {
			s.End()
			delete(g.subjects, first)
		}
	}
}

func (g *guards) count() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.subjects)
}

// strict reports whether p is held to the names that it uses.
func (g *guards) strict(p *flow.Process) bool {
	if g.settings.Load().Enforce {
		return true
	}
	s := g.subject(p, false)
	return s != nil && s.enforced()
}

func (g *guards) Lookup(p *flow.Process, t flow.Target, queryType uint16) (flow.Decision, bool) {
	if s := g.subject(p, false); s != nil {
		return s.Lookup(p, t, queryType)
	}
	d := g.policy.Decide(t)
	return d, d.Allow
}

func (g *guards) Flow(f *gateway.Flow) flow.Decision {
	if s := g.subject(f.Process, false); s != nil {
		return s.Flow(f)
	}
	return g.policy.Decide(f.Target())
}

func (g *guards) Relay(f *gateway.Flow) flow.Decision {
	if s := g.subject(f.Process, false); s != nil {
		return s.Relay(f)
	}
	return g.policy.Decide(f.Target())
}

func (g *guards) Probe(f *gateway.Flow) bool {
	if s := g.subject(f.Process, false); s != nil {
		return s.Probe(f)
	}
	return g.policy.Decide(f.Target()).Allow
}

func (g *guards) Request(x *gateway.Exchange) (flow.Decision, gateway.Stage) {
	e, model := classify.Identify(x.Target.Method, x.Target.Path)
	model = model && !e.Side && (x.Target.Method != http.MethodGet || x.Request.Header["Upgrade"] != nil)
	if s := g.subject(x.Flow.Process, model); s != nil {
		return s.Request(x)
	}
	return g.policy.Decide(x.Target), nil
}

func (g *guards) Address(_ *flow.Process, name string, addr netip.AddrPort) flow.Decision {
	return g.policy.Address(name, addr)
}

func (g *guards) ScreenStream(f *gateway.Flow, sent io.Reader) io.Reader {
	if s := g.subject(f.Process, false); s != nil {
		return s.ScreenStream(f, sent)
	}
	return sent
}

func (g *guards) ScreenDatagram(f *gateway.Flow, data []byte) bool {
	s := g.subject(f.Process, false)
	return s == nil || s.ScreenDatagram(f, data)
}

func (g *guards) Report(outcome gateway.Outcome) {
	var p *flow.Process
	switch o := outcome.(type) {
	case gateway.Looked:
		p = o.Process
	case gateway.Opened:
		if p = o.Flow.Process; o.Uninspected && hostname.Match(g.modelHosts, o.Flow.Host) {
			g.unverified(p, o.Flow.Host, `model calls are not decrypted; add "`+o.Flow.Host+`" to [gateway] intercept`)
		}
	case gateway.Closed:
		p = o.Flow.Process
	case gateway.Finished:
		// One that began before its process became an agent is not that guard's.
		if p = o.Flow.Process; o.Stage == nil && o.Decision.Allow {
			g.record(o)
			return
		}
	case gateway.Fronted:
		if p = o.Flow.Process; !g.strict(p) && o.Actual == o.Flow.Dst.Addr().String() && o.Flow.Claimed {
			g.unverified(p, o.Claim, "the name does not resolve here to "+o.Actual+", where the flow went")
			return
		}
	}
	if s := g.subject(p, false); s != nil {
		s.Report(outcome)
	} else {
		g.record(outcome)
	}
}

// record writes the lines of a program that is no agent.
func (g *guards) record(outcome gateway.Outcome) {
	switch o := outcome.(type) {
	case gateway.Looked:
		if d := o.Decision; !d.Allow && g.first(o.Process, "lookup "+o.Host) {
			g.sink.Emit(flow.Lookup{Host: o.Host, Rule: d.Rule, Hint: d.Hint, Who: who(o.Process)})
		}
	case gateway.Opened:
		g.sink.Emit(guard.ConnectLine(o, who(o.Flow.Process)))
	case gateway.Finished:
		g.sink.Emit(guard.RequestLine(o.Exchange, who(o.Flow.Process)))
	}
}

func (g *guards) unverified(p *flow.Process, host, why string) {
	if g.first(p, host) {
		g.sink.Emit(flow.Unverified{Host: host, Why: why, Who: who(p)})
	}
}

// first reports whether this is the first time, of late, that p meets host.
func (g *guards) first(p *flow.Process, host string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.told[toldKey{p, host}] {
		return false
	}
	if len(g.told) >= maxTold {
		clear(g.told)
	}
	g.told[toldKey{p, host}] = true
	return true
}

func who(p *flow.Process) flow.Who {
	if p == nil {
		return flow.Who{}
	}
	return flow.Who{PID: p.PID, Exe: p.Name(), User: p.User, Source: p.Source}
}
