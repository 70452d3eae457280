// Package policy decides which destinations a run may reach.
//
// A deny rule comes first. Then come the guarded addresses (loopback, this
// machine's own, link-local and cloud metadata), which only an allow rule for
// the address opens. Then allow rules, and last the mode.
package policy

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/flow"
)

// ownAddrsTTL is how long a list of the machine's addresses is believed: a
// VPN or a container bridge can come up during a run.
const ownAddrsTTL = time.Second

// Policy is a set of network rules, safe for concurrent use.
type Policy struct {
	// OwnAddrs lists this machine's addresses. It is first called when an
	// address is judged. Replace it before the first decision.
	OwnAddrs func() ([]netip.Addr, error)

	enforce bool
	own     atomic.Pointer[ownAddrs]

	mu                       sync.RWMutex
	allow, deny, passthrough index
	decrypt                  *HostSet // see Replace
}

type ownAddrs struct {
	addrs []netip.Addr
	read  time.Time
}

// New returns a policy. With enforce, whatever no rule allows is denied.
func New(enforce bool, rules ...*Rule) *Policy {
	p := &Policy{OwnAddrs: InterfaceAddrs, enforce: enforce}
	p.Add(rules...)
	return p
}

// Add puts more rules into effect, also while decisions are being made.
func (p *Policy) Add(rules ...*Rule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range rules {
		switch r.kind {
		case Allow:
			p.allow.add(r)
		case Deny:
			p.deny.add(r)
		case Passthrough:
			p.passthrough.add(r)
		default:
			panic("policy: a host set's pattern is no rule: " + r.label)
		}
	}
}

// Decide judges a lookup (Port is 0), a flow (Method is empty) or a request.
// It makes no lookup, so a name that it allows still needs Address.
func (p *Policy) Decide(t flow.Target) flow.Decision {
	h, err := parseHost(t.Host)
	if err != nil {
		return flow.Decision{Rule: "invalid-host"}
	}
	g := p.guardOf(h.addr)
	path := requestPath{raw: t.Path}
	covers := func(r *Rule) bool {
		if !r.onPort(t.Port) {
			return false
		}
		if t.Method == "" {
			return !r.perRequest()
		}
		return (r.method == "" || r.method == t.Method || r.kind == Deny && strings.EqualFold(r.method, t.Method)) &&
			(r.path == nil || r.path.match(&path, r.kind == Deny))
	}
	// partly is true of a rule that covers some of what a lookup or flow may carry.
	partly := func(r *Rule) bool { return t.Method == "" && (t.Port == 0 || r.onPort(t.Port)) }

	p.mu.RLock()
	defer p.mu.RUnlock()
	if r := p.findDeny(h, covers); r != nil {
		return denial(r)
	}
	d := flow.Decision{Allow: true, Rule: "observe"}
	closed := p.enforce || g != unguarded
	r := p.allow.find(h, func(r *Rule) bool { return r.opens(g) && covers(r) })
	if r == nil && (closed || t.Port == 0) {
		r = p.allow.find(h, func(r *Rule) bool { return r.opens(g) && partly(r) })
		d.PerRequest = t.Port != 0
	}
	switch {
	case r != nil:
		d.Rule, d.Listed = r.label, true
	case g != unguarded:
		return refusal(g, h.addr, t.Port)
	case p.enforce:
		return flow.Decision{Rule: "enforce", Hint: "--allow-host " + h.String()}
	}
	if t.Port != 0 && t.Method == "" {
		d.PerRequest = d.PerRequest || p.findDeny(h, partly) != nil
		// Rules on requests need the decryption that passthrough would skip.
		d.Passthrough = !d.PerRequest && (p.passthrough.find(h, covers) != nil || p.decrypt != nil && !p.decrypt.Contains(t.Host, t.Port))
	}
	return d
}

// Address judges what name resolved to, before the dial. It only narrows what
// Decide said of the name: deny rules for addresses and the guards apply.
func (p *Policy) Address(name string, to netip.AddrPort) flow.Decision {
	addr, port := to.Addr().WithZone("").Unmap(), to.Port()
	if !addr.IsValid() {
		return flow.Decision{Rule: "invalid-host"}
	}
	// Decide applies an address's method and path rules only to requests that
	// name that address. Under another name, such a deny rule closes the whole
	// flow and such an allow rule opens nothing.
	h, err := parseHost(name)
	direct := err == nil && (h.addr == addr || h.addr == localhost() && addr == netip.IPv6Loopback())
	g := p.guardOf(addr)

	p.mu.RLock()
	defer p.mu.RUnlock()
	if r := p.findDeny(host{addr: addr}, func(r *Rule) bool {
		return r.prefix.IsValid() && r.onPort(port) && (!direct || !r.perRequest())
	}); r != nil {
		return denial(r)
	}
	if g == unguarded {
		return flow.Decision{Allow: true, Rule: "address"}
	}
	if r := p.allow.findAddr(addr, func(r *Rule) bool {
		return r.opens(g) && (port == 0 || r.onPort(port)) && (direct || !r.perRequest())
	}); r != nil {
		return flow.Decision{Allow: true, Rule: r.label, Listed: true}
	}
	return refusal(g, addr, port)
}

func (p *Policy) findDeny(h host, ok func(*Rule) bool) *Rule {
	if r := p.deny.find(h, ok); r != nil {
		return r
	}
	v4, _ := embedded(h.addr)
	return p.deny.findAddr(v4, ok)
}

func (p *Policy) guardOf(a netip.Addr) guard {
	if !a.IsValid() {
		return unguarded
	}
	if g := classify(a); g != unguarded {
		return g
	}
	if p.isOwn(a) {
		return own
	}
	if v4, ok := embedded(a); ok {
		return p.guardOf(v4)
	}
	return unguarded
}

// isOwn takes every address for this machine's when it cannot list them.
func (p *Policy) isOwn(a netip.Addr) bool {
	known := p.own.Load()
	if known == nil || time.Since(known.read) > ownAddrsTTL {
		addrs, err := p.OwnAddrs()
		if err != nil {
			return true
		}
		known = &ownAddrs{addrs, time.Now()}
		p.own.Store(known)
	}
	return slices.Contains(known.addrs, a)
}

// denial has no hint, since no flag lifts a deny rule.
func denial(r *Rule) flow.Decision { return flow.Decision{Rule: r.label} }

func refusal(g guard, a netip.Addr, port uint16) flow.Decision {
	if a == netip.IPv6Loopback() {
		a = localhost()
	}
	pattern := host{addr: a}.withPort(port)
	if strings.HasPrefix(pattern, "[") {
		pattern = "'" + pattern + "'" // a shell would expand the brackets
	}
	return flow.Decision{Rule: string(g), Hint: "--allow-host " + pattern}
}
