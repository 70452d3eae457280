package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// index finds the rules for a host in time that does not grow with their number.
type index struct {
	exact    map[string][]*Rule
	suffixes map[string][]*Rule
	prefixes map[netip.Prefix][]*Rule
	lengths  []int // of the prefixes
}

func (x *index) add(r *Rule) {
	if x.exact == nil {
		x.exact, x.suffixes, x.prefixes = map[string][]*Rule{}, map[string][]*Rule{}, map[netip.Prefix][]*Rule{}
	}
	switch {
	case r.prefix.IsValid():
		x.prefixes[r.prefix] = append(x.prefixes[r.prefix], r)
		if !slices.Contains(x.lengths, r.prefix.Bits()) {
			x.lengths = append(x.lengths, r.prefix.Bits())
		}
	case r.subdomains:
		x.suffixes[r.name] = append(x.suffixes[r.name], r)
	default:
		x.exact[r.name] = append(x.exact[r.name], r)
	}
}

// find returns the first rule for the host that ok accepts, or nil.
func (x *index) find(h host, ok func(*Rule) bool) *Rule {
	if r := first(x.exact[h.name], ok); r != nil {
		return r
	}
	if r := x.findAddr(h.addr, ok); r != nil {
		return r
	}
	for rest, more := h.name, len(x.suffixes) > 0; more; {
		_, rest, more = strings.Cut(rest, ".")
		if r := first(x.suffixes[rest], ok); r != nil {
			return r
		}
	}
	return nil
}

func (x *index) findAddr(a netip.Addr, ok func(*Rule) bool) *Rule {
	if !a.IsValid() {
		return nil
	}
	if a == netip.IPv6Loopback() {
		a = localhost()
	}
	for _, bits := range x.lengths {
		if bits <= a.BitLen() {
			if r := first(x.prefixes[netip.PrefixFrom(a, bits).Masked()], ok); r != nil {
				return r
			}
		}
	}
	return nil
}

func first(rules []*Rule, ok func(*Rule) bool) *Rule {
	if i := slices.IndexFunc(rules, ok); i >= 0 {
		return rules[i]
	}
	return nil
}

// HostSet is a fixed set of host patterns. A nil one is empty.
type HostSet struct{ index index }

// NewHostSet indexes rules of the kind Member.
func NewHostSet(rules ...*Rule) *HostSet {
	s := &HostSet{}
	for _, r := range rules {
		s.index.add(r)
	}
	return s
}

// Contains reports whether a pattern covers the host and port. Port 0 asks
// about any port.
func (s *HostSet) Contains(name string, port uint16) bool {
	if s == nil {
		return false
	}
	h, err := parseHost(name)
	return err == nil && s.index.find(h, func(r *Rule) bool { return port == 0 || r.onPort(port) }) != nil
}

func (r *Rule) onPort(port uint16) bool { return r.port == 0 || r.port == port }
