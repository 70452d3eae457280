package console

import (
	"slices"
	"strings"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/record"
)

// graph is who said and did what, at which host.
type graph struct {
	agents    ordered[string, agent] // "" holds what is outside every agent
	hosts     ordered[string, traffic]
	toolCalls int
}

type agent struct {
	above []string // the chain that leads to it
	calls ordered[string, call]
}

// call is a tool call. An agent's call "" holds what none of its calls did.
type call struct {
	flow.ToolCall
	deeds ordered[deed, kind]
}

// deed is a process's traffic to a host. The process "" is the agent itself.
type deed struct{ process, host string }

// kind is the sort of a link. Where several apply, the greatest shows.
type kind int

const (
	said kind = iota
	denied
	did
	joined // said and did
	model
	unverified
	gap
)

func (k kind) MarshalText() ([]byte, error) {
	return []byte([...]string{"said", "denied", "did", "joined", "model", "unverified", "gap"}[k]), nil
}

type traffic struct {
	requests, connections, denials int
	up, down                       int64
}

func (g *graph) add(e flow.Event) {
	k := did
	switch e := e.(type) {
	case flow.ToolCall:
		g.toolCalls++
		g.agents.at(e.Agent).calls.at(e.Call).ToolCall = e
		return
	case flow.Request:
		if t := g.hosts.at(e.Host); e.Rule == "" {
			t.requests, t.up, t.down = t.requests+1, t.up+e.BytesUp, t.down+e.BytesDown
		}
	case flow.Connect:
		if e.Proto == flow.QUIC && !e.Allowed {
			return // the client falls back to TCP
		} else if e.Allowed {
			g.hosts.at(e.Host).connections++
		}
	case flow.Lookup:
		if e.Allowed {
			return
		}
	case flow.Model:
		k = model
		g.claim(e)
	case flow.Unverified:
		k = unverified
	default:
		return
	}
	who, hosts := record.Parties(e)
	if record.Refused(e) {
		k = denied
		g.hosts.at(hosts[0]).denials++
	}
	g.note(who, hosts[0], k)
}

// claim takes from the outsiders the connection on which a program first called
// a model, and so showed itself to be an agent.
func (g *graph) claim(m flow.Model) {
	outside := g.agents.values[""]
	if outside == nil || m.Agent == "" {
		return
	}
	deeds := &outside.calls.at("").deeds
	if d := (deed{m.Exe, m.Host}); deeds.values[d] != nil && *deeds.values[d] == did {
		delete(deeds.values, d)
		deeds.keys = slices.DeleteFunc(deeds.keys, func(other deed) bool { return other == d })
	}
}

func (g *graph) note(who flow.Who, host string, k kind) {
	if host == "" {
		return
	}
	a, below := g.agents.at(who.Agent), who.Chain
	if i := slices.Index(who.Chain, who.Agent); i >= 0 {
		a.above, below = who.Chain[:i], who.Chain[i+1:]
	} else if len(below) == 0 && who.Exe != "" && who.Exe != who.Agent {
		below = []string{who.Exe}
	}
	known := a.calls.at(who.Call).deeds.at(deed{strings.Join(below, " › "), host})
	*known = max(*known, k)
}

// parent is the nearest agent above one, or "".
func (g *graph) parent(name string) string {
	for _, above := range slices.Backward(g.agents.at(name).above) {
		if above != name && g.agents.values[above] != nil {
			return above
		}
	}
	return ""
}
