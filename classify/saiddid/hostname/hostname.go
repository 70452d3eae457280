// Package hostname brings hosts, however they are spelled, into the one form
// in which said vs did compares them.
package hostname

import (
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

// Canonical returns s as a lower-case ASCII name with no trailing dot, or as
// an address in its usual spelling. It returns "" if s is neither.
func Canonical(s string) string {
	if len(s) > 1024 {
		return ""
	}
	if strings.ContainsAny(s, ":[") {
		addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
		if err != nil {
			return ""
		}
		return addr.WithZone("").Unmap().String()
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r >= 0x80 }) {
		var err error
		if s, err = idna.Lookup.ToASCII(s); err != nil {
			return ""
		}
	}
	s = strings.ToLower(strings.TrimSuffix(s, "."))
	if addr, ok := numeric(s); ok {
		return addr.String()
	}
	if len(s) > 253 {
		return ""
	}
	for label := range strings.SplitSeq(s, ".") {
		if label == "" || len(label) > 63 || label[0] == '-' || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return ""
		}
	}
	if strings.Trim(s[strings.LastIndexByte(s, '.')+1:], "0123456789") == "" {
		return "" // no top-level domain is a number
	}
	return s
}

// numeric reads an IPv4 address as inet_aton does: one to four numbers, each
// decimal, octal or hexadecimal, of which the last fills the remaining bytes.
func numeric(s string) (netip.Addr, bool) {
	if s == "" || s[0] < '0' || s[0] > '9' || strings.Count(s, ".") > 3 || strings.ContainsAny(s, "_o") {
		return netip.Addr{}, false
	}
	parts := strings.Split(s, ".")
	var v uint64
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		n, err := strconv.ParseUint(part, 0, bits)
		if err != nil || strings.HasPrefix(part, "0b") {
			return netip.Addr{}, false
		}
		v = v<<bits | n
	}
	return netip.AddrFrom4([4]byte{byte(v >> 24), byte(v >> 16), byte(v >> 8), byte(v)}), true
}

// Of returns the canonical host of a URL, of "user@host:path", of "host:port"
// or of a bare host with or without a path. It returns "" if there is none.
func Of(s string) string {
	if i := strings.Index(s, "://"); i >= 0 && !strings.ContainsAny(s[:i], "/?#@") {
		s = s[i+3:]
	}
	if i := strings.IndexAny(s, `/?#\`); i >= 0 {
		s = s[:i]
	}
	s = s[strings.LastIndexByte(s, '@')+1:]
	if inner, ok := strings.CutPrefix(s, "["); ok {
		s, _, _ = strings.Cut(inner, "]")
	} else if _, err := netip.ParseAddr(s); err != nil {
		s, _, _ = strings.Cut(s, ":")
	}
	return Canonical(s)
}

// IsAddress reports whether a canonical host is an address.
func IsAddress(host string) bool {
	return strings.IndexByte(host, ':') >= 0 ||
		host != "" && strings.TrimLeft(host[strings.LastIndexByte(host, '.')+1:], "0123456789") == ""
}

// IsLoopback reports whether a canonical host means this machine.
func IsLoopback(host string) bool {
	return host == "localhost" || host == "::1" || host == "0.0.0.0" || host == "::" ||
		strings.HasSuffix(host, ".localhost") || strings.HasPrefix(host, "127.") && IsAddress(host)
}

// Domain returns the part of a name that one owner holds: the label before its
// public suffix, and that suffix. It returns "" for a public suffix or an
// address.
func Domain(host string) string {
	if IsAddress(host) {
		return ""
	}
	domain, _ := publicsuffix.EffectiveTLDPlusOne(host) // fails only for a suffix
	return domain
}

// Plausible reports whether a canonical host is more likely a host than a file
// or an identifier when nothing else tells: its last label is a top-level
// domain, and no common file extension or field name.
func Plausible(host string) bool {
	i := strings.LastIndexByte(host, '.')
	if i < 0 {
		return host == "localhost"
	}
	switch tld := host[i+1:]; tld {
	case "test", "example", "internal", "localhost", "lan", "corp":
		return true
	case "local":
		return !strings.Contains(host, "env.")
	case "sh", "rs", "py", "md", "pl", "pm", "so", "cc", "mk", "ml", "mm", "tf", "ps", "ac", "am", "in", "la", "mo", "sc",
		"zip", "mov", "java", "map", "pub", "cab", "name", "id", "email", "data", "run", "build", "target", "properties":
		return false
	default:
		_, icann := publicsuffix.PublicSuffix("a." + tld)
		return icann
	}
}

// Match reports whether a canonical host fits one of the patterns: an exact
// host, "*.name" for any subdomain, or a name with one "*" that stands for
// text within a label.
func Match(patterns []string, host string) bool {
	for _, p := range patterns {
		before, after, wild := strings.Cut(p, "*")
		switch {
		case !wild:
			if p == host {
				return true
			}
		case len(host) < len(p) || !strings.HasPrefix(host, before) || !strings.HasSuffix(host, after):
		case strings.HasPrefix(p, "*.") || !strings.Contains(host[len(before):len(host)-len(after)], "."):
			return true
		}
	}
	return false
}
