package gateway

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/rontye/rontye/flow"
)

// searchStem returns name less one of the host's search domains, or "".
func (g *Gateway) searchStem(name string) string {
	stem := ""
	for _, domain := range g.cfg.Resolver.Search() {
		if s, ok := strings.CutSuffix(name, "."+domain); ok && (stem == "" || len(s) < len(stem)) {
			stem = s
		}
	}
	return stem
}

// barred reports whether a deny rule matched, and not merely no allow rule.
func barred(d flow.Decision) bool { return !d.Allow && strings.HasPrefix(d.Rule, "deny ") }

// resolveFor resolves an allowed name for a process. The host's resolver would
// add each search domain to it, so if that makes a name that a rule denies, the
// search is made here without that name.
func (g *Gateway) resolveFor(p *flow.Process, name string, port uint16) (addrs []netip.Addr, err error) {
	if _, err := netip.ParseAddr(name); err == nil || isLocalhost(name) {
		return g.resolve(name)
	}
	search := g.cfg.Resolver.Search()
	var rooted []string
	for _, domain := range search {
		if long := name + "." + domain; !barred(g.guard.Flow(&Flow{Process: p, Proto: flow.TCP, Host: long, Port: port})) {
			rooted = append(rooted, long+".")
		}
	}
	switch {
	case len(rooted) == len(search):
		return g.resolve(name)
	case strings.Contains(name, "."):
		rooted = slices.Insert(rooted, 0, name+".")
	default:
		rooted = append(rooted, name+".")
	}
	for _, name := range rooted {
		if addrs, err = g.resolve(name); !notFound(err) {
			break
		}
	}
	return addrs, err
}
