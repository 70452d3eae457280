// Package learn turns records into the allowlist under which their runs pass.
package learn

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/record"
)

// maxUsers is how many programs a comment names.
const maxUsers = 3

// List gathers the hosts of some runs. The zero value is ready.
type List struct {
	runs  []string
	hosts map[string]*host
	// tunnels are the domains under which lookups carried data.
	tunnels map[string]bool
}

type host struct {
	ports                          map[uint16]bool
	users                          []string
	requests, connections          int
	looked, model, unread, unknown bool
	// requestDenied with no request means that its connections carried nothing.
	requestDenied   bool
	finding, denial string
}

// Add reads a run's record.
func (l *List) Add(run record.Run) error {
	if slices.Contains(l.runs, run.ID) {
		return nil
	}
	l.runs = append(l.runs, run.ID)
	return run.Read(func(line record.Line) error {
		l.note(line.Event())
		return nil
	})
}

func (l *List) host(name string) *host {
	if l.hosts == nil {
		l.hosts, l.tunnels = map[string]*host{}, map[string]bool{}
	}
	if l.hosts[name] == nil {
		l.hosts[name] = &host{ports: map[uint16]bool{}}
	}
	return l.hosts[name]
}

func (l *List) note(e flow.Event) {
	switch e := e.(type) {
	case flow.Lookup:
		if h := l.host(e.Host); e.Allowed {
			h.looked = true
			h.usedBy(e.Who)
		} else {
			h.denial = cmp.Or(e.Rule, "denied")
		}
	case flow.Connect:
		if h := l.host(e.Host); e.Allowed {
			h.connections++
			h.ports[e.Port], h.unread = true, h.unread || e.Uninspected
			h.usedBy(e.Who)
		} else if e.Proto != flow.QUIC { // the client falls back to TCP
			h.denial = cmp.Or(e.Rule, "denied")
		}
	case flow.Request:
		if h := l.host(e.Host); e.Rule == "" {
			h.requests++
			h.ports[cmp.Or(e.Port, 443)] = true
			h.usedBy(e.Who)
		} else {
			h.denial, h.requestDenied = e.Rule, true
		}
	case flow.Model:
		l.host(e.Host).model = true
	case flow.Unverified:
		l.host(e.Host).unknown = true
	case flow.Finding:
		_, l.host(e.Host).finding = record.Describe(e)
		l.tunnels[e.Host] = l.tunnels[e.Host] || e.Kind == flow.DNS
	}
}

func (h *host) usedBy(who flow.Who) {
	if who.Exe != "" && len(h.users) < maxUsers && !slices.Contains(h.users, who.Exe) {
		h.users = append(h.users, who.Exe)
	}
}

// inTunnel reports whether the name is below a domain that has a DNS finding.
func (l *List) inTunnel(name string) bool {
	for more := true; more; {
		if _, name, more = strings.Cut(name, "."); more && l.tunnels[name] {
			return true
		}
	}
	return false
}

// patterns spells the rules for a host. A run chose the name, so anything that
// would read as a wider pattern gives none.
func (h *host) patterns(name string) (patterns []string) {
	if t, err := policy.ParseTarget(name); err != nil || t != (flow.Target{Host: name}) {
		return nil
	}
	_, notAddress := netip.ParseAddr(name)
	ports := slices.Sorted(maps.Keys(h.ports))
	local := name == "localhost" || strings.HasSuffix(name, ".localhost")
	if notAddress != nil && !local && !slices.ContainsFunc(ports, func(p uint16) bool { return p != 80 && p != 443 }) {
		patterns = []string{name}
	} else {
		for _, port := range ports {
			patterns = append(patterns, net.JoinHostPort(name, strconv.Itoa(int(port))))
		}
	}
	return slices.DeleteFunc(patterns, func(pattern string) bool {
		_, err := policy.ParseRule(policy.Allow, pattern)
		return err != nil
	})
}

func (h *host) comment() string {
	text := "looked up only"
	if h.requests > 0 {
		text = record.Count(h.requests, "request")
	} else if h.connections > 0 {
		text = record.Count(h.connections, "connection")
	}
	if len(h.users) > 0 {
		text += " by " + strings.Join(h.users, ", ")
	}
	if h.model {
		text = "model; " + text
	}
	if h.unknown {
		text += "; UNVERIFIED: not compared with tool calls"
	}
	if h.denial != "" {
		text += "; some denied (" + h.denial + ")"
	}
	return text
}

// TOML is the allowlist, with what was left out in comments.
func (l *List) TOML() string {
	var allow, passthrough [][2]string
	var findings, denied, odd []string
	for _, name := range slices.Sorted(maps.Keys(l.hosts)) {
		h := l.hosts[name]
		patterns := h.patterns(name)
		switch {
		case name == "" || l.inTunnel(name) && h.finding == "":
		case h.finding != "":
			findings = append(findings, name+"  "+h.finding)
		case len(h.ports) == 0 && h.denial != "", h.requests == 0 && h.requestDenied:
			denied = append(denied, name+"  ("+h.denial+")")
		case !h.looked && len(h.ports) == 0:
		case len(patterns) == 0:
			odd = append(odd, name)
		default:
			for _, pattern := range patterns {
				if allow = append(allow, [2]string{pattern, h.comment()}); h.unread {
					passthrough = append(passthrough, [2]string{pattern, "was not decrypted"})
				}
			}
		}
	}
	var b strings.Builder
	comments(&b, "Learned from "+record.Count(len(l.runs), "run")+". Read it first: it allows what they reached, wanted or not.", l.runs)
	b.WriteString("mode = \"enforce\"\n\n[network]\n")
	if list(&b, "allow", allow); len(passthrough) > 0 {
		list(&b, "passthrough", passthrough)
	}
	comments(&b, "Left out, as they have findings:", findings)
	comments(&b, "Left out, as they were denied:", denied)
	comments(&b, "Left out, as no rule can name them:", odd)
	return b.String()
}

func list(b *strings.Builder, key string, entries [][2]string) {
	width := 0
	for _, e := range entries {
		width = min(max(width, len(e[0])+3), 48)
	}
	fmt.Fprintf(b, "%s = [\n", key)
	for _, e := range entries {
		fmt.Fprintf(b, "  %-*s  # %s\n", width, strconv.Quote(e[0])+",", record.Escape(e[1]))
	}
	b.WriteString("]\n")
}

func comments(b *strings.Builder, title string, lines []string) {
	if len(lines) == 0 {
		return
	} else if b.Len() > 0 {
		b.WriteByte('\n')
	}
	fmt.Fprintf(b, "# %s\n", title)
	for _, line := range lines {
		fmt.Fprintf(b, "#   %s\n", record.Escape(line))
	}
}
