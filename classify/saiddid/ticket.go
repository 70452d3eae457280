package saiddid

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/classify/saiddid/said"
	"github.com/rontye/rontye/flow"
)

// Rule names the engine in the decisions that it refuses.
const Rule = "enforce-said"

// Ticket is the answer about one request or connection, and the way to report
// what came of it. Allow is false only under [Config.Enforce]; the policy's own
// refusal stands whatever it says. The zero Ticket ignores every report.
type Ticket struct {
	flow.Decision

	e *Engine
	// tally takes the bytes of a finding.
	tally *tally
	// passed is set if the tally has the attempt as not blocked.
	passed bool
	// node is set if the deed was no finding, so that its reply counts, and
	// sent if it was allowed to carry a body.
	node *node
	sent bool
	// agent is set for a model call that was no finding.
	agent *agent
	host  string
}

func allowed() flow.Decision { return flow.Decision{Allow: true} }

// Declared reports whether the deed was found to be no finding. One that could
// not be judged is not declared.
func (t Ticket) Declared() bool { return t.node != nil }

// Done reports how many body bytes went upstream. A long flow may report
// several times; the counts add up.
func (t Ticket) Done(bytesUp int64) {
	if t.tally == nil || !t.Allow || bytesUp == 0 {
		return
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	t.e.count(t.tally, bytesUp)
}

// Stopped reports, at most once, that something else refused the deed before
// any of it left.
func (t Ticket) Stopped() {
	if !t.passed {
		return
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	in := cmp.Or(t.tally.merged, t.tally)
	if in.passed--; in.passed == 0 {
		if in.Blocked, in.dirty = true, true; in.ID != "" {
			t.e.flush(in)
		}
	}
}

// Redirect reports a reply's status and Location header, before the reply goes
// on. The same process may then follow it.
func (t Ticket) Redirect(status int, location string) {
	if t.node == nil || !strings.Contains(location, "//") {
		return
	}
	if strings.HasPrefix(location, "//") {
		location = "https:" + location
	}
	use := said.Read
	// These two have the client send its body again, and 202 says where to.
	if t.sent && (status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect || status == http.StatusAccepted) {
		use = said.Send
	}
	t.offer(use, hostname.Of(location))
}

// WantsAddresses reports whether [Ticket.Addresses] could change anything, so
// that most replies need not be read.
func (t Ticket) WantsAddresses() bool {
	if t.node == nil || t.agent != nil {
		return false
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	return t.node.job.Family == "" || t.node.job.Writes || t.node.started != byCall
}

// Addresses reports a piece of a reply's decoded text, or a header's value,
// before it goes on. The same process may then read from the hosts of its URLs;
// an interpreter, only from those URLs.
// Pieces should overlap by 300 bytes, so that no host is missed.
func (t Ticket) Addresses(text []byte) {
	if t.node == nil || t.agent != nil {
		return
	}
	t.e.mu.Lock()
	exact := t.node.interprets()
	t.e.mu.Unlock()
	if !exact {
		t.offer(0, said.URLs(string(text))...)
		return
	}
	// Code that was fetched and run would otherwise excuse the hosts in itself.
	links := said.Links(string(text))
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	for _, link := range links {
		t.node.self().links.put(link, true, maxLinks)
		t.node.self().links.put(said.Link{Host: link.Host}, true, maxLinks)
	}
}

// offer lets the ticket's process use hosts. A use of 0 is that of a download
// address.
func (t Ticket) offer(use said.Use, hosts ...string) {
	if len(hosts) == 0 {
		return
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	if use == 0 {
		use = said.Read
		if t.sent && t.node.job.Writes { // as git-lfs is told where to put its objects
			use = said.Send
		}
	}
	offered := &t.node.self().offered
	for _, host := range hosts {
		if offered.get(host) < use {
			offered.put(host, use, maxOffered)
		}
	}
}

// ToolCall registers a call in a model's reply, and records it. Call it before
// the call's closing event goes on to the agent. The reply to a request that
// was a finding declares nothing.
func (t Ticket) ToolCall(c Call) {
	if t.agent == nil {
		return
	}
	plan := said.Call(c.Name, c.Arguments)
	event := flow.ToolCall{
		Subagent: c.Subagent, Call: c.ID, Name: c.Name, Blocked: c.Blocked, Rule: c.Rule,
		Hosts: make([]string, len(plan.Hosts)),
	}
	for i, m := range plan.Hosts {
		event.Hosts[i] = m.Host
	}
	registered := newCall(c, plan)

	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	t.agent.pastClosed = true
	if c.ID != "" {
		t.e.callIDs.put(Fingerprint(c.ID), true, maxCallIDs)
	}
	if !c.Blocked {
		t.agent.say(plan.Hosts)
		for _, name := range plan.Written {
			t.agent.wrote.put(name, true, maxScripts)
		}
		registered.at = t.e.cfg.Now()
		t.agent.calls.add(registered)
	}
	event.Agent = t.agent.name
	t.e.cfg.Sink.Emit(event)
}

// WantsHistory reports whether [Ticket.History] would count: only for an agent
// that is no worker, and only until it has shown a history or been given a call.
// Whatever turns up later is not older than the run.
func (t Ticket) WantsHistory() bool {
	if t.agent == nil {
		return false
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	return t.agent.takesHistory()
}

// History registers the calls in a model request's history.
func (t Ticket) History(calls []Call) {
	if len(calls) == 0 || !t.WantsHistory() {
		return
	}
	hosts := make([][]said.Mention, len(calls))
	for i, c := range calls {
		hosts[i] = said.Call(c.Name, c.Arguments).Hosts
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	if !t.agent.takesHistory() {
		return
	}
	t.agent.pastClosed = true
	for i, c := range calls {
		if !t.e.callIDs.get(Fingerprint(c.ID)) {
			t.agent.say(hosts[i])
		}
	}
}

// Unreadable reports that a model's reply could not be read, and why, in
// rontye's own words. From then on, what would be a finding under that agent
// is unverified.
func (t Ticket) Unreadable(why string) {
	if t.agent == nil {
		return
	}
	t.e.mu.Lock()
	defer t.e.mu.Unlock()
	t.e.unreadable(t.agent, t.node, t.host, why)
}
