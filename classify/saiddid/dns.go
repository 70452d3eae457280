package saiddid

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/classify/saiddid/said"
	"github.com/rontye/rontye/flow"
)

// manyNames is how many names under one unsaid domain make a message, however
// plain each is.
const manyNames = 5

// The types of query that tunnels use, and programs that want an address do not.
const (
	typeNULL = 10
	typeTXT  = 16
)

type domainKey struct {
	agent  int
	domain string
}

func (e *Engine) lookup(n *node, l Lookup) flow.Decision {
	d := deed{node: n, host: l.Host, listed: l.Listed, denied: l.Denied, enforce: e.cfg.Enforce || l.Enforce}
	addr, reverse := reversed(l.Host)
	if reverse {
		d.host = addr.String()
	}
	if _, ok := e.covered(d); ok {
		return allowed()
	}
	pass := !d.enforce || n.agent == nil && e.openToAll(d)
	// A name from a reply is no message, but only the request shows whether it
	// is the address that was given.
	given := n.self().links.get(said.Link{Host: d.host})
	if domain := hostname.Domain(d.host); domain != "" && !given && !e.configuredModel(d.host) && e.carriesData(n, l, domain) {
		d.host = domain
		if n.agent == nil {
			return e.hold(d, flow.DNS, pass).Decision
		}
		return e.find(d, flow.DNS, "").Decision
	}
	if pass {
		return allowed()
	}
	return refused(d, "")
}

// carriesData reports whether a lookup under an unsaid domain looks like a
// message to that domain's servers, alone or with those before it.
func (e *Engine) carriesData(n *node, l Lookup, domain string) bool {
	sub := e.beforeSearch(n, strings.TrimSuffix(strings.TrimSuffix(l.Host, domain), "."))
	if sub == "" {
		return false
	}
	if len(sub) >= 48 || (l.Type == typeNULL || l.Type == typeTXT) && sub[0] != '_' {
		return true
	}
	for label := range strings.SplitSeq(sub, ".") {
		if encoded(label) {
			return true
		}
	}
	key := domainKey{domain: domain}
	if n.agent != nil {
		key.agent = n.agent.id
	}
	names := e.lookups.get(key)
	if len(names) < manyNames && !slices.Contains(names, sub) {
		names = append(names, sub)
		e.lookups.put(key, names, maxDomains)
	}
	return len(names) == manyNames
}

// beforeSearch takes off the front of sub a name that was said, or the
// machine's own, to which a resolver has added its search domain.
func (e *Engine) beforeSearch(n *node, sub string) string {
	for end := len(sub); end > 0; end = strings.LastIndexByte(sub[:end], '.') {
		name := sub[:end]
		known := strings.EqualFold(name, e.cfg.Hostname)
		for a := n.agent; a != nil && !known; a = a.parent {
			known = a.said.get(name).use != 0
		}
		if known {
			return strings.TrimPrefix(sub[end:], ".")
		}
	}
	return sub
}

// encoded reports whether a label reads as data rather than as words.
func encoded(label string) bool {
	if len(label) >= 32 {
		return true
	}
	for word := range strings.SplitSeq(label, "-") {
		switches, vowels := 0, 0
		for i := range len(word) {
			if i > 0 && (word[i] <= '9') != (word[i-1] <= '9') {
				switches++
			}
			if strings.IndexByte("aeiouy", word[i]) >= 0 {
				vowels++
			}
		}
		hex := strings.Trim(word, "0123456789abcdef") == ""
		if len(word) >= 22 || len(word) >= 8 && (hex || switches >= 3) || len(word) >= 12 && vowels*4 < len(word) {
			return true
		}
	}
	return false
}

// reversed returns the address that a reverse lookup asks about.
func reversed(name string) (netip.Addr, bool) {
	name, v4 := strings.CutSuffix(name, ".in-addr.arpa")
	name, v6 := strings.CutSuffix(name, ".ip6.arpa")
	if v4 == v6 {
		return netip.Addr{}, false
	}
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	text := strings.Join(labels, ".")
	if v6 {
		var groups []string
		for nibbles := range slices.Chunk(labels, 4) {
			groups = append(groups, strings.Join(nibbles, ""))
		}
		text = strings.Join(groups, ":")
	}
	addr, err := netip.ParseAddr(text)
	return addr, err == nil && addr.Zone() == ""
}
