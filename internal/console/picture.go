package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/record"
)

// A picture stays one that can be taken in. What has a finding is drawn up to
// the second limit.
const (
	maxCalls, maxAlarmCalls = 12, 40 // for each agent
	maxHosts, maxAlarmHosts = 30, 100
	maxNodes                = 400
)

// picture is a tree of agents, tool calls and processes, joined to hosts.
type picture struct {
	Nodes []node `json:"nodes"`
	Hosts []host `json:"hosts"`
	Links []link `json:"links"`
	// MoreHosts and MoreNodes count what is not drawn.
	MoreHosts int `json:"moreHosts"`
	MoreNodes int `json:"moreNodes"`
}

type node struct {
	Sort  string `json:"sort"` // agent, call, process or rest
	Depth int    `json:"depth"`
	Label string `json:"label"`
	Note  string `json:"note"`
	Gap   bool   `json:"gap"`
}

type host struct {
	Name string `json:"name"`
	Note string `json:"note"`
	Kind kind   `json:"kind"`
	Tag  string `json:"tag"`
}

type link struct {
	Node int  `json:"node"`
	Host int  `json:"host"`
	Kind kind `json:"kind"`
}

type painter struct {
	picture
	*graph
	findings map[string]flow.Finding // by host
	placed   map[string]int          // a host's index, or -1
	drawn    map[string]bool         // agents
	linked   map[[2]int]bool
	plain    int // hosts without a finding
}

func (g *graph) draw(findings *ordered[string, flow.Finding]) picture {
	p := painter{graph: g, findings: map[string]flow.Finding{}, placed: map[string]int{}, drawn: map[string]bool{}, linked: map[[2]int]bool{}}
	for _, id := range findings.keys {
		f := findings.at(id)
		p.findings[cmp.Or(f.Host, f.Path)] = *f
		g.note(f.Who, cmp.Or(f.Host, f.Path), gap)
	}
	children := map[string][]string{}
	for _, name := range g.agents.keys {
		children[g.parent(name)] = append(children[g.parent(name)], name)
	}
	// The second list has those that are each other's parents.
	for _, name := range slices.Concat(children[""], g.agents.keys) {
		p.agent(name, 0, children)
	}
	return p.picture
}

func (p *painter) agent(name string, depth int, children map[string][]string) {
	if p.drawn[name] {
		return
	}
	p.drawn[name] = true
	a := p.agents.at(name)
	groups, quiet := groupCalls(a)
	head := node{Sort: "agent", Depth: depth, Label: name}
	if name == "" {
		if head.Sort, head.Label = "rest", "outside any agent"; len(a.calls.at("").deeds.keys)+len(groups.keys)+quiet == 0 {
			return
		}
	}
	p.deeds(a.calls.at(""), p.node(head), depth+1)
	plain, alarms, rest := 0, 0, 0
	for _, id := range groups.keys {
		switch group := groups.at(id); {
		case group.gap && alarms < maxAlarmCalls:
			alarms++
			p.call(group, depth+1)
		case !group.gap && plain < maxCalls:
			plain++
			p.call(group, depth+1)
		default:
			rest += group.times
		}
	}
	if rest > 0 {
		p.node(node{Sort: "rest", Depth: depth + 1, Label: record.Count(rest, "more tool call") + " with hosts"})
	}
	if quiet > 0 {
		p.node(node{Sort: "rest", Depth: depth + 1, Label: record.Count(quiet, "tool call") + " with no host"})
	}
	if name != "" {
		for _, child := range children[name] {
			p.agent(child, depth+1, children)
		}
	}
}

// group is calls that said and did the same.
type group struct {
	*call
	times int
	gap   bool
}

func groupCalls(a *agent) (groups ordered[string, group], quiet int) {
	for _, id := range a.calls.keys {
		c := a.calls.at(id)
		if id == "" {
			continue
		} else if len(c.Hosts) == 0 && len(c.deeds.keys) == 0 && !c.Blocked {
			quiet++
			continue
		}
		key, hasGap := slices.Concat([]string{c.Name, c.Subagent, c.Rule}, c.Hosts), false
		for _, d := range c.deeds.keys {
			k := *c.deeds.at(d)
			key, hasGap = append(key, d.process, d.host, string(rune(k+1))), hasGap || k == gap
		}
		g := groups.at(strings.Join(key, "\x00"))
		g.call, g.times, g.gap = c, g.times+1, hasGap
	}
	return groups, quiet
}

func (p *painter) call(g *group, depth int) {
	var notes []string
	if g.times > 1 {
		notes = append(notes, fmt.Sprintf("×%d", g.times))
	}
	if g.Subagent != "" {
		notes = append(notes, "subagent "+g.Subagent)
	}
	if g.Blocked {
		notes = append(notes, "blocked: "+g.Rule)
	}
	at := p.node(node{Sort: "call", Depth: depth, Label: cmp.Or(g.Name, "unnamed"), Note: strings.Join(notes, " · ")})
	for _, name := range g.Hosts {
		p.link(at, name, said)
	}
	p.deeds(g.call, at, depth+1)
}

// deeds draws what a call's processes did. owner takes what has no process of
// its own. A process has a row for its gaps, and one for the rest.
func (p *painter) deeds(c *call, owner, depth int) {
	type row struct {
		process string
		gap     bool
	}
	rows := map[row]int{}
	for _, d := range c.deeds.keys {
		k := *c.deeds.at(d)
		if k == did && slices.Contains(c.Hosts, d.host) {
			k = joined
		}
		at, r := owner, row{d.process, k == gap}
		if d.process != "" && p.place(d.host) >= 0 {
			var known bool
			if at, known = rows[r]; !known {
				at = p.node(node{Sort: "process", Depth: depth, Label: d.process, Gap: r.gap})
				rows[r] = at
			}
		}
		p.link(at, d.host, k)
	}
}

// node returns the new node's index, or -1 if there is no room.
func (p *painter) node(n node) int {
	if len(p.Nodes) >= maxNodes {
		p.MoreNodes++
		return -1
	}
	n.Label, n.Note = record.Escape(n.Label), record.Escape(n.Note)
	p.Nodes = append(p.Nodes, n)
	return len(p.Nodes) - 1
}

func (p *painter) link(from int, name string, k kind) {
	to := p.place(name)
	if to < 0 {
		return
	}
	h := &p.Hosts[to]
	if h.Kind = max(h.Kind, k); from >= 0 && (k != said || !p.linked[[2]int{from, to}]) {
		p.linked[[2]int{from, to}] = true
		p.Links = append(p.Links, link{from, to, k})
	}
}

// place returns a host's index, or -1 if there is no room.
func (p *painter) place(name string) int {
	if i, known := p.placed[name]; known {
		return i
	}
	f, found := p.findings[name]
	if found && len(p.Hosts)-p.plain >= maxAlarmHosts || !found && p.plain >= maxHosts {
		p.MoreHosts++
		p.placed[name] = -1
		return -1
	}
	h := host{Name: record.Escape(name), Note: p.hosts.at(name).String()}
	if found {
		if h.Kind, h.Tag = gap, record.Escape(string(f.Kind)); f.Blocked {
			h.Tag += ", blocked"
		}
	} else {
		p.plain++
	}
	p.placed[name], p.Hosts = len(p.Hosts), append(p.Hosts, h)
	return p.placed[name]
}

func (t *traffic) String() string {
	var parts []string
	if t.requests > 0 {
		parts = append(parts, record.Count(t.requests, "request"), record.Size(t.up)+" up", record.Size(t.down)+" down")
	} else if t.connections > 0 {
		parts = append(parts, record.Count(t.connections, "connection"))
	}
	if t.denials > 0 {
		parts = append(parts, record.Count(t.denials, "denial"))
	}
	return strings.Join(parts, " · ")
}
