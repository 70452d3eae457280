package saiddid

import (
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/classify/saiddid/said"
	"github.com/rontye/rontye/flow"
)

// agent is one running agent, with its launchers.
type agent struct {
	id      int
	name    string
	profile *Profile // nil if it is not in the table
	// parent is the agent that it runs under, which makes it a worker.
	parent *agent

	said  recent[string, mention]
	calls calls
	// wrote are the base names of the shell scripts that its calls have written.
	wrote recent[string, bool]
	// models are the hosts of its model calls that were no finding.
	models recent[string, bool]
	// spoke is set at its first model call.
	spoke bool
	// pastClosed is set once no further history can be older than the run.
	pastClosed bool
	// unread says why its calls could not be read.
	unread string
	// registry is where it found its own packages, if none was configured.
	registry string
}

// mention is what an agent has said of one name.
type mention struct {
	use said.Use
	// exact marks a name that does not cover its subdomains.
	exact bool
}

// loopback is the one name under which all spellings of this machine are said.
const loopback = "localhost"

func (a *agent) say(hosts []said.Mention) {
	for _, m := range hosts {
		host := m.Host
		if hostname.IsLoopback(host) {
			host = loopback
		}
		a.said.put(host, mention{max(m.Use, a.said.get(host).use), hostname.Domain(host) == ""}, maxSaid)
	}
}

// declared returns what a, and the agents above it, have said of a host.
func (a *agent) declared(host string) said.Use {
	if hostname.IsLoopback(host) {
		host = loopback
	}
	var use said.Use
	for ; a != nil; a = a.parent {
		for name, more := host, true; more; _, name, more = strings.Cut(name, ".") {
			if m := a.said.get(name); !m.exact || name == host {
				use = max(use, m.use)
			}
		}
	}
	return use
}

func (a *agent) takesHistory() bool { return a.parent == nil && !a.pastClosed }

// whyUnread says why the calls of a, or of an agent above it, are not known.
func (a *agent) whyUnread() string {
	for ; a != nil; a = a.parent {
		if a.unread != "" {
			return a.unread
		}
	}
	return ""
}

// callsModelAt reports whether a, or an agent above it, has its model at host.
func (a *agent) callsModelAt(host string) bool {
	for ; a != nil; a = a.parent {
		if a.models.get(host) {
			return true
		}
	}
	return false
}

func (e *Engine) newAgent(n *node, profile *Profile) *agent {
	e.agents++
	a := &agent{id: e.agents, name: n.exe, profile: profile}
	if profile != nil {
		a.name = profile.Name
	} else if a.name == "" {
		a.name = "unknown"
	}
	if e.first == nil {
		e.first = a
		e.stranger.epoch = 0
	}
	return a
}

// promote makes an agent of a process that calls a model.
func (e *Engine) promote(n *node, userAgent string) *agent {
	if !n.own {
		head := n.self()
		// A launcher and the program that it starts are one agent.
		for p := head.parent; p != nil && !p.own && !p.forked && (head.continues() || head.profile != nil && p.profile == head.profile); p = p.parent {
			head = p
		}
		profile := head.profile
		if (n == e.stranger || n.source != "") && e.first == nil && e.cfg.Hint != nil {
			profile = e.cfg.Hint(userAgent)
		}
		head.heads = e.newAgent(head, profile)
		e.epoch++
		e.place(n)
	}
	return n.agent
}

// adopt notes that n's agent has its model at host, and judges what waited for
// that.
func (e *Engine) adopt(n *node, host, userAgent string) *agent {
	a := e.promote(n, userAgent)
	if !a.models.get(host) {
		a.models.put(host, true, maxKeys)
		a.spoke = true
		e.settle(false)
	}
	return a
}

// configuredModel reports whether the user or the table has host as a model's.
func (e *Engine) configuredModel(host string) bool {
	s := e.atStart()
	return hostname.Match(s.Models, host) || hostname.Match(s.Providers, host)
}

// workerEndpoint reports whether a worker may have its model at d's host
// although no call said so.
func (e *Engine) workerEndpoint(d deed) bool {
	a := d.node.agent
	return d.listed || a.callsModelAt(d.host) || e.configuredModel(d.host) ||
		d.node.own && a.profile != nil && hostname.Match(a.profile.Vendor, d.host)
}

func (e *Engine) modelCall(d deed, r Request) Ticket {
	n := d.node
	if n.agent == nil || n.own && n.agent.parent == nil {
		for _, k := range r.Keys {
			if !e.keys.get(k) {
				e.keys.put(k, true, maxKeys)
			}
		}
	} else if !e.expected(d) {
		use := n.agent.declared(d.host)
		switch known := use == said.Send || e.workerEndpoint(d); {
		case !known && use == said.Read:
			return e.find(d, flow.Upload, "")
		case !known:
			return e.find(d, flow.ModelHost, "a model host that was not said, allowed or known")
		case slices.ContainsFunc(r.Keys, e.foreignKey):
			return e.find(d, flow.ModelHost, whyForeignKey)
		}
	}
	if d.denied && n.agent != nil && !n.own {
		return Ticket{Decision: allowed(), e: e} // no model answered, so it is no worker
	}
	return Ticket{Decision: allowed(), e: e, node: n, sent: true, agent: e.adopt(n, d.host, r.UserAgent), host: d.host}
}

const whyForeignKey = "a key that the run did not start with"

// otherAccount reports whether a worker uses the rest of its model's API, such
// as a file store, with a key from elsewhere.
func (e *Engine) otherAccount(d deed, keys []Key) bool {
	a := d.node.agent
	return len(keys) > 0 && d.node.own && a.parent != nil && (a.callsModelAt(d.host) || e.configuredModel(d.host)) &&
		slices.ContainsFunc(keys, e.foreignKey) && !e.expected(d)
}

func (e *Engine) foreignKey(k Key) bool {
	return !e.keys.get(k) && !slices.Contains(e.atStart().Keys, k)
}

// hiddenModel reports whether a flow that is passed through holds an agent's
// model calls, and notes that they cannot be read. A tool call's process cannot
// make itself an agent this way.
func (e *Engine) hiddenModel(d deed) bool {
	n := d.node
	if n.agent != nil && !n.own || !e.configuredModel(d.host) {
		return false
	}
	e.unreadable(e.adopt(n, d.host, ""), n, d.host, "the model's host is passed through")
	return true
}

func (e *Engine) unreadable(a *agent, n *node, host, why string) {
	if why == "" {
		why = "a model's reply could not be read"
	}
	if a.unread == "" {
		a.unread = why
	}
	e.unverified(n, host, why)
}
