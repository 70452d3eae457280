package guard

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/record"
)

const (
	// ruleAsk lets a flow come as far as its first request, where it is held.
	ruleAsk      = "ask"
	ruleConsole  = "console"
	ruleLoopback = "loopback"
)

// Steering is how a person outside the run bears on it.
type Steering struct {
	// Ask, if set, holds what would be denied, and gives a person's answer.
	Ask func(record.Ask) bool
	// Waived reports whether a person has lifted enforce-said for a host.
	Waived func(host string) bool
	// Console reports whether an address leads to a console.
	Console func(netip.AddrPort) bool
}

type steering struct {
	Steering
	// ifYes is the policy as it would be if a person said yes to everything.
	// Deny rules hold in it, and so do the guards other than loopback.
	ifYes *policy.Policy

	mu    sync.Mutex
	flows attached[gateway.Flow, *heldFlow]
	// loopbacks holds each loopback flow.Target that got a yes. It opens only the
	// address: every flow to it is still asked about.
	loopbacks sync.Map
}

// heldFlow is what a person said of one flow.
type heldFlow struct {
	allowed, waived atomic.Bool
	// untold means that its connect line waits for the answer.
	untold atomic.Bool
}

// Steer must come before the first flow.
func (g *Guard) Steer(s Steering, cfg *config.Config) {
	if g.steer.Steering = s; s.Ask != nil {
		loopback, _ := policy.ParseRule(policy.Allow, "127.0.0.0/8")
		localhost, _ := policy.ParseRule(policy.Allow, "localhost")
		g.steer.ifYes = policy.New(false, append(slices.Clone(cfg.Rules), loopback, localhost)...)
	}
}

// Policy is the run's own, to which rules may be added.
func (g *Guard) Policy() *policy.Policy { return g.outer.policy }

// provisional is decide, but allows for now what a person will be asked about.
// What a nested run denies is not the outer run's to lift.
func (g *Guard) provisional(p *flow.Process, t flow.Target) flow.Decision {
	d := g.decide(p, t)
	if d.Allow || g.steer.Ask == nil {
		return d
	}
	would := g.steer.ifYes.Decide(t)
	for _, s := range g.inner(p) {
		would = narrow(would, s.policy.Decide(t))
	}
	if !would.Allow {
		return d
	}
	would.Rule, would.Listed = ruleAsk, true
	return would
}

func isProvisional(d flow.Decision) bool { return d.Allow && d.Rule == ruleAsk }

func (g *Guard) held(f *gateway.Flow) *heldFlow {
	g.steer.mu.Lock()
	defer g.steer.mu.Unlock()
	h, ok := g.steer.flows.get(f)
	if !ok {
		h = new(heldFlow)
		g.steer.flows.set(f, h)
	}
	return h
}

// settle is the policy's last word on a flow or one of its requests.
func (g *Guard) settle(f *gateway.Flow, t flow.Target) flow.Decision {
	d := g.provisional(f.Process, t)
	if g.steer.Ask == nil {
		return d
	}
	h := g.held(f)
	if isProvisional(d) && !h.allowed.Load() {
		if denial := g.decide(f.Process, t); !denial.Allow && !g.steer.Ask(g.question(f, t, denial.Rule)) {
			d = denial
		} else if h.allowed.Store(true); denial.Rule == ruleLoopback {
			g.steer.loopbacks.Store(f.Target(), true)
		}
	}
	if h.untold.Swap(false) {
		g.opened(gateway.Opened{Flow: f, Decision: d, Carries: gateway.Requests})
	}
	return d
}

func (g *Guard) question(f *gateway.Flow, t flow.Target, rule string) record.Ask {
	a := record.Ask{Host: t.Host, Port: t.Port, Method: t.Method, Path: t.Path, Rule: rule, Pattern: t.Host, Who: g.Who(f.Process)}
	if rule == ruleLoopback {
		a.Pattern = net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
	}
	return a
}

// withholds keeps back the line of a flow that is still to be asked about, and
// turns a provisional answer that led nowhere into the denial that it stood for.
func (g *Guard) withholds(o *gateway.Opened) bool {
	switch f := o.Flow; {
	case !isProvisional(o.Decision) || g.held(f).allowed.Load():
	case o.Carries == gateway.Requests:
		g.held(f).untold.Store(true)
		return true
	default:
		o.Decision = g.decide(f.Process, f.Target())
	}
	return false
}

// closed writes the line of a flow whose requests were all refused unasked.
func (g *Guard) closed(f *gateway.Flow) {
	if g.steer.Ask != nil && g.held(f).untold.Swap(false) {
		g.opened(gateway.Opened{Flow: f, Decision: g.decide(f.Process, f.Target()), Carries: gateway.Requests})
	}
}

// deferLookup has a refused name wait for its connection, where it is asked about.
func (g *Guard) deferLookup(l gateway.Looked) gateway.Looked {
	if !l.Decision.Allow && l.Decision.Hint != "" && isProvisional(g.provisional(l.Process, flow.Target{Host: l.Host})) {
		l.Decision.Allow, l.Decision.Rule = true, ruleAsk
	}
	return l
}

// outerAddress is the run's own answer about an address. No rule opens a console.
func (g *Guard) outerAddress(name string, addr netip.AddrPort) flow.Decision {
	d := g.outer.policy.Address(name, addr)
	if d.Rule == ruleLoopback {
		if _, yes := g.steer.loopbacks.Load(flow.Target{Host: name, Port: addr.Port()}); yes {
			d = g.steer.ifYes.Address(name, addr)
		}
	}
	if d.Allow && g.steer.Console != nil && g.steer.Console(addr) {
		return flow.Decision{Rule: ruleConsole}
	}
	return d
}

// enforcesSaid reports whether a finding of p at host is blocked.
func (g *Guard) enforcesSaid(p *flow.Process, host string) bool {
	return g.outer.enforceSaid && (g.steer.Waived == nil || !g.steer.Waived(host)) || g.nestedEnforce(p)
}

// judgeSaid gets a ticket from said vs did. If that blocks and a person says
// yes, it gets another: the finding stands, and is no longer marked blocked.
func (g *Guard) judgeSaid(f *gateway.Flow, t flow.Target, denied bool, judge func(enforce bool) saiddid.Ticket) saiddid.Ticket {
	enforce := g.enforcesSaid(f.Process, t.Host)
	if !enforce || denied || g.steer.Ask == nil || g.nestedEnforce(f.Process) {
		return judge(enforce)
	}
	if h := g.held(f); !h.waived.Load() {
		if ticket := judge(true); ticket.Allow || !g.steer.Ask(g.question(f, t, saiddid.Rule)) {
			return ticket
		}
		h.waived.Store(true)
	}
	return judge(false)
}
