package record

import (
	"slices"

	"github.com/rontye/rontye/flow"
)

// Types lists the types of line that a person can be shown.
func Types() []string {
	return []string{"start", "dns", "connect", "request", "model", "tool_call", "finding", "unverified", "denied", "listen", "verdict", "ask", "answer", "exit"}
}

// Filter picks events. Each part that is set must match.
type Filter struct {
	// Agents match an event's agent, and those above it.
	Agents []string
	Host   func(string) bool
	// Types are of Types. "denied" takes refusals of every type.
	Types []string
}

// Empty reports whether every event matches.
func (f Filter) Empty() bool { return len(f.Agents) == 0 && f.Host == nil && len(f.Types) == 0 }

// Match reports whether e passes.
func (f Filter) Match(e flow.Event) bool {
	if f.Empty() {
		return true
	} else if e == nil {
		return false
	}
	who, hosts := Parties(e)
	return (len(f.Types) == 0 || slices.Contains(f.Types, e.Type()) || Refused(e) && slices.Contains(f.Types, "denied")) &&
		(f.Host == nil || slices.ContainsFunc(hosts, f.Host)) &&
		(len(f.Agents) == 0 || slices.ContainsFunc(f.Agents, func(name string) bool {
			return name == who.Agent || slices.Contains(who.Chain, name)
		}))
}

// Parties gives whose an event is, and the hosts that it is about.
func Parties(e flow.Event) (flow.Who, []string) {
	switch e := e.(type) {
	case flow.Lookup:
		return e.Who, []string{e.Host}
	case flow.Connect:
		return e.Who, []string{e.Host}
	case flow.Request:
		return e.Who, []string{e.Host}
	case flow.Model:
		return e.Who, []string{e.Host}
	case flow.ToolCall:
		return flow.Who{Agent: e.Agent, Subagent: e.Subagent, Call: e.Call}, e.Hosts
	case flow.Finding:
		return e.Who, []string{e.Host}
	case flow.Unverified:
		return e.Who, []string{e.Host}
	case flow.Denied:
		return e.Who, nil
	case flow.Listen:
		return e.Who, nil
	case Ask:
		return e.Who, []string{e.Host}
	case Answer:
		return flow.Who{}, []string{e.Host}
	}
	return flow.Who{}, nil
}

// Refused reports whether the event is something that rontye did not let happen.
func Refused(e flow.Event) bool {
	switch e := e.(type) {
	case flow.Lookup:
		return !e.Allowed
	case flow.Connect:
		return !e.Allowed
	case flow.Request:
		return e.Rule != ""
	case flow.ToolCall:
		return e.Blocked
	case flow.Finding:
		return e.Blocked
	case flow.Denied:
		return !e.StandIn
	case flow.Verdict:
		return e.Decision == "block"
	}
	return false
}

// Routine reports whether the event is traffic or a verdict that simply passed.
func Routine(e flow.Event) bool {
	switch e := e.(type) {
	case flow.Lookup:
		return e.Allowed
	case flow.Connect:
		return e.Allowed && e.Error == ""
	case flow.Request:
		return e.Rule == "" && e.Error == "" && !e.StandIn
	case flow.Verdict:
		return e.Decision == "allow"
	}
	return false
}
