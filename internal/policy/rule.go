package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/rontye/rontye/flow"
)

// Kind is what a rule does.
type Kind string

// The kinds of rule.
const (
	Allow       Kind = "allow"
	Deny        Kind = "deny"
	Passthrough Kind = "passthrough"
	// Member is a pattern of a HostSet.
	Member Kind = "host"
)

// Rule is a parsed pattern: [METHOD] HOST[:PORT][/PATH].
type Rule struct {
	kind  Kind
	label string // kind and pattern, as decisions name it

	name       string // with subdomains set and no name, every host
	subdomains bool
	prefix     netip.Prefix
	port       uint16 // 0 for any
	method     string
	path       *pathPattern
}

// String is the pattern in canonical form.
func (r *Rule) String() string { return r.label[len(r.kind)+1:] }

// Kind is what the rule does.
func (r *Rule) Kind() Kind { return r.kind }

func (r *Rule) perRequest() bool { return r.method != "" || r.path != nil }

// ParseRule reads a pattern as a person would type it. One that could never
// match is an error.
func ParseRule(kind Kind, text string) (*Rule, error) {
	r := &Rule{kind: kind}
	if err := r.parse(text); err != nil {
		return nil, fmt.Errorf("%q: %w", text, err)
	}
	return r, nil
}

func (r *Rule) parse(text string) error {
	p, err := split(text)
	if err != nil {
		return err
	}
	r.method, r.port = p.method, p.port
	shown, err := r.parseHosts(p)
	if err != nil {
		return err
	}
	if p.path != "" && p.path != "/" {
		if r.path, err = parsePath(p.path, r.kind == Deny); err != nil {
			return err
		}
		shown += r.path.text
	}
	if r.method != "" {
		shown = r.method + " " + shown
	}
	if r.perRequest() && r.kind != Allow && r.kind != Deny {
		return errors.New("only a host goes here, with no method or path")
	}
	r.label = string(r.kind) + " " + shown
	return nil
}

// parseHosts fills in which hosts the rule covers, and spells them with the port.
func (r *Rule) parseHosts(p parts) (string, error) {
	if p.host == "*" {
		r.subdomains = true
		return host{name: "*"}.withPort(r.port), nil
	}
	if strings.HasPrefix(p.host, ".") {
		return "", errors.New("a host cannot start with a dot; for subdomains, write *.example.com")
	}
	text, subdomains := strings.CutPrefix(p.host, "*.")
	h, err := parseHost(text)
	if err != nil {
		return "", err
	}
	if h.name == "" {
		if subdomains {
			return "", errors.New("an address has no subdomains; for a range, write 10.1.0.0/16")
		}
		return r.parseRange(p, h.addr)
	}
	switch {
	case p.bits != "":
		return "", errors.New("only an address takes a prefix length")
	case h.addr.IsLoopback() && (r.kind == Allow || h.name == "localhost" && !subdomains):
		r.prefix = netip.PrefixFrom(h.addr, 32)
	case h.addr.IsValid() && r.kind == Allow:
		return "", fmt.Errorf("a metadata service is allowed only by address, as in %s", h.addr)
	default:
		r.name, r.subdomains = h.name, subdomains
	}
	if subdomains {
		h.name = "*." + h.name
	}
	return h.withPort(r.port), nil
}

func (r *Rule) parseRange(p parts, addr netip.Addr) (string, error) {
	written6 := strings.Contains(p.host, ":")
	if !written6 && strings.TrimSuffix(p.host, ".") != addr.String() {
		// "8000" and "010.0.0.1" are addresses, but seldom the ones meant.
		return "", fmt.Errorf("this reads as the address %s; write an address as four decimal numbers", addr)
	}
	bits := addr.BitLen()
	if p.bits != "" {
		n, err := strconv.Atoi(p.bits)
		if written6 && addr.Is4() {
			n -= 96
		}
		if err != nil || n < 0 || n > bits {
			return "", fmt.Errorf("/%s is not a prefix length for this address", p.bits)
		}
		bits = n
	}
	r.prefix = netip.PrefixFrom(addr, bits).Masked()
	if r.prefix.IsSingleIP() {
		if addr == netip.IPv6Loopback() {
			r.prefix = netip.PrefixFrom(localhost(), 32)
		}
		return host{addr: addr}.withPort(r.port), nil
	}
	return host{name: r.prefix.String()}.withPort(r.port), nil
}

// parts is a pattern or URL, cut up but not yet checked.
type parts struct {
	method, scheme, host, bits, path string
	port                             uint16
}

func split(text string) (parts, error) {
	var p parts
	words := strings.Fields(text)
	switch {
	case len(words) == 0:
		return p, errors.New("there is no host")
	case len(words) == 2 && isMethod(strings.ToUpper(words[0])):
		p.method = strings.TrimPrefix(strings.ToUpper(words[0]), "*")
	case len(words) > 1:
		return p, errors.New("give one host at a time, after an HTTP method if you like")
	}
	s := words[len(words)-1]
	if scheme, rest, ok := strings.Cut(s, "://"); ok && !strings.ContainsAny(scheme, "/?") {
		p.scheme, s = strings.ToLower(scheme), rest
	}
	if i := strings.IndexAny(s, "/?#"); i >= 0 {
		s, p.path = s[:i], s[i:]
	}
	port, hasPort := "", false
	if strings.Count(s, ":") == 1 || strings.Contains(s, "]:") {
		i := strings.LastIndexByte(s, ':')
		s, port, hasPort = s[:i], s[i+1:], true
	}
	p.host = s
	// After a bare address, a number is a prefix length and not a path.
	if h, err := parseHost(s); err == nil && h.name == "" && p.scheme == "" && !hasPort && strings.HasPrefix(p.path, "/") {
		first, _, _ := strings.Cut(p.path[1:], "/")
		bits, after, found := strings.Cut(first, ":")
		if bits = strings.TrimSuffix(bits, "]"); isNumber(bits) {
			p.bits, port, hasPort, p.path = bits, after, found, p.path[1+len(first):]
		}
	}
	if hasPort && port != "*" {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return p, errors.New("a port is a number from 1 to 65535")
		}
		p.port = uint16(n)
	}
	return p, nil
}

func isMethod(s string) bool {
	switch s {
	case "*", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY",
		"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "PURGE":
		return true
	}
	return false
}

// ParseTarget reads HOST[:PORT] or [METHOD] URL as a person would type it.
// A path with no method is a GET, and a request with no port goes to 443.
func ParseTarget(text string) (flow.Target, error) {
	p, err := split(text)
	if err == nil && p.bits != "" {
		err = errors.New("give one address, not a range")
	}
	var h host
	if err == nil {
		h, err = parseHost(p.host)
	}
	if err != nil {
		return flow.Target{}, fmt.Errorf("%q: %w", text, err)
	}
	t := flow.Target{Host: h.String(), Port: p.port, Method: p.method}
	if p.scheme == "" && p.method == "" && p.path == "" {
		return t, nil
	}
	if t.Path = cutAny(p.path, "?#"); t.Path == "" {
		t.Path = "/"
	}
	if t.Method == "" {
		t.Method = "GET"
	}
	if t.Port == 0 {
		t.Port = 443
		if p.scheme == "http" || p.scheme == "ws" {
			t.Port = 80
		}
	}
	return t, nil
}
