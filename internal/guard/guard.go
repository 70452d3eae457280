// Package guard is the [gateway.Guard] of a run. It joins the policy, said vs
// did, the model classifier, tool rules, secrets and the judge, and turns the
// gateway's outcomes into the events of a record.
package guard

import (
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/judge"
	"github.com/rontye/rontye/internal/policy"
)

// Options are what a Guard is made from.
type Options struct {
	// Config has its final EnforceSaid and Judge.
	Config *config.Config
	// Env is the host's environment, with real keys and not their stand-ins.
	Env agents.Env
	// Start is the agents' settings before the command started. If it is nil,
	// New takes them from Env: a later look would see what the run has written.
	Start *agents.Snapshot
	Sink  flow.Sink
	// Vault holds the run's secrets. Nil stands for an empty one, which still
	// masks what it detects.
	Vault *secrets.Vault
	// Judge is nil if judging is off. The caller closes it.
	Judge *judge.Judge
	// Shared, if set, stands for those parts of Config.
	Shared *Shared
}

// Guard implements [gateway.Guard]. It is safe for concurrent use.
type Guard struct {
	sink   *modelFirst
	engine *saiddid.Engine
	vault  *secrets.Vault
	mask   bool
	judge  *judge.Judge

	outer     *scope
	shared    *Shared
	nested    attached[flow.Process, *scope]
	narrowed  atomic.Bool
	narrowing sync.Mutex
	steer     steering

	// relays holds the ticket of each flow that is relayed unread.
	relays   attached[gateway.Flow, saiddid.Ticket]
	lookups  lookups
	refusals classify.Refusals
	// spellings counts the encoded secrets that were made known, to be masked.
	spellings atomic.Int64

	start *agents.Snapshot
	// renewed holds the fingerprints of logins that replaced those of the start.
	renewed sync.Map
}

// New returns the guard of one run. Given Start, it does no I/O.
func New(opts Options) *Guard {
	g := &Guard{sink: &modelFirst{sink: opts.Sink}, vault: opts.Vault, mask: opts.Config.Mask, judge: opts.Judge, outer: newScope(opts.Config)}
	if g.vault == nil {
		g.vault = secrets.New(nil)
	}
	g.lookups.emit = g.emitLookup
	hostname, _ := os.Hostname() // without it, one more lookup may count as data
	if opts.Start == nil {
		opts.Start = agents.Take(opts.Env)
	}
	g.start = opts.Start
	cfg := opts.Start.SaidDid()
	cfg.Sink, cfg.Hostname = g.sink, hostname // each question says whether to enforce
	cfg.Expect = policy.NewHostSet(opts.Config.Expect...).Contains
	if g.shared = opts.Shared; g.shared != nil {
		g.outer.policy, cfg.Expect = g.shared.Policy, g.shared.Expect
	}
	g.engine = saiddid.New(cfg)
	return g
}

// Who says which agent and tool call a process belongs to. p may be nil.
func (g *Guard) Who(p *flow.Process) flow.Who { return g.engine.Who(p) }

// Raise counts a finding that was made elsewhere, such as by the file rules.
func (g *Guard) Raise(p *flow.Process, f flow.Finding) { g.engine.Raise(p, f) }

// Listened notes that something in the run listens on a loopback port.
func (g *Guard) Listened(port uint16) { g.engine.Listened(port) }

// End writes what is still due: final totals, and lookups that led to no
// connection. Call it once the gateway has closed.
func (g *Guard) End() {
	g.lookups.flush()
	g.engine.End()
	g.sink.flush()
}

// Flow implements [gateway.Guard]. Said vs did waits for Request or Relay,
// since only they know whether the flow sends anything.
func (g *Guard) Flow(f *gateway.Flow) flow.Decision {
	if d := g.screenName(f.Process, f.Host); !d.Allow {
		return d
	}
	return g.provisional(f.Process, f.Target())
}

// Address implements [gateway.Guard].
func (g *Guard) Address(p *flow.Process, name string, addr netip.AddrPort) flow.Decision {
	d := g.outerAddress(name, addr)
	for _, s := range g.inner(p) {
		d = narrow(d, s.policy.Address(name, addr))
	}
	return d
}

// Relay implements [gateway.Guard].
func (g *Guard) Relay(f *gateway.Flow) flow.Decision {
	d := g.settle(f, f.Target())
	c := saiddid.Conn{
		Process: f.Process, Host: f.Host, Port: f.Port, Proto: f.Proto,
		Passthrough: d.Passthrough && f.Proto == flow.TLS, Listed: d.Listed, Denied: !d.Allow,
	}
	t := g.judgeSaid(f, f.Target(), !d.Allow, func(enforce bool) saiddid.Ticket {
		c.Enforce = enforce
		return g.engine.Connect(c)
	})
	g.relays.set(f, t)
	return narrow(d, t.Decision)
}

// Probe implements [gateway.Guard]. What a person is to be asked about waits for Relay.
func (g *Guard) Probe(f *gateway.Flow) bool {
	d := g.decide(f.Process, f.Target())
	return d.Allow && (!g.enforcesSaid(f.Process, f.Host) ||
		g.engine.Covers(saiddid.Conn{Process: f.Process, Host: f.Host, Port: f.Port, Proto: f.Proto, Listed: d.Listed}))
}

// Report implements [gateway.Guard].
func (g *Guard) Report(outcome gateway.Outcome) {
	switch o := outcome.(type) {
	case gateway.Finished:
		g.finished(o.Exchange)
	case gateway.Looked:
		g.lookups.note(g.deferLookup(o))
	case gateway.Opened:
		if !g.withholds(&o) {
			g.opened(o)
		}
	case gateway.Closed:
		if g.closed(o.Flow); o.BytesUp > 0 {
			t, _ := g.relays.get(o.Flow)
			t.Done(o.BytesUp)
		}
	case gateway.Proxied:
		g.lookups.take(o.Host)
	case gateway.Fronted:
		g.Raise(o.Flow.Process, flow.Finding{
			Kind: flow.Fronting, Host: o.Actual, Blocked: true, Why: "SNI or Host claimed " + o.Claim,
		})
	}
}

func (g *Guard) opened(o gateway.Opened) {
	f, d := o.Flow, o.Decision
	g.lookups.connected(f.Host)
	g.sink.Emit(ConnectLine(o, g.Who(f.Process)))
	if o.Carries != gateway.Nothing || d.Rule == gateway.RuleFronting {
		return
	}
	// An attempt that came to nothing is judged all the same.
	if t, judged := g.relays.get(f); judged && !d.Allow {
		t.Stopped()
	} else if !judged {
		g.engine.Connect(saiddid.Conn{
			Process: f.Process, Host: f.Host, Port: f.Port, Proto: f.Proto,
			Empty: true, Listed: g.decide(f.Process, f.Target()).Listed, Denied: !d.Allow,
			Enforce: g.enforcesSaid(f.Process, f.Host),
		})
	}
}
