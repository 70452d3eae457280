package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// host is a destination in the one spelling that rules are indexed by.
type host struct {
	name string     // empty for an address
	addr netip.Addr // also set for a name that always means one address
}

func (h host) String() string {
	if h.name != "" {
		return h.name
	}
	return h.addr.String()
}

// withPort spells the host and port as a rule would.
func (h host) withPort(port uint16) string {
	switch {
	case port == 0:
		return h.String()
	case h.name == "":
		return netip.AddrPortFrom(h.addr, port).String()
	}
	return h.name + ":" + strconv.Itoa(int(port))
}

// parseHost reads a name or an address in any spelling. It does not allocate
// for one that is already canonical.
func parseHost(s string) (host, error) {
	if !isASCII(s) {
		ascii, err := idna.New(idna.MapForLookup(), idna.StrictDomainName(false)).ToASCII(s)
		if err != nil || !utf8.ValidString(s) {
			return host{}, errors.New("the host is not a valid international name")
		}
		s = ascii
	}
	if strings.Contains(s, ":") {
		addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
		if err != nil {
			return host{}, errors.New("the host is neither a name nor an IPv6 address")
		}
		return host{addr: addr.WithZone("").Unmap()}, nil
	}
	s = strings.ToLower(strings.TrimSuffix(s, "."))
	if err := checkName(s); err != nil {
		return host{}, err
	}
	if isNumber(s[strings.LastIndexByte(s, '.')+1:]) {
		addr, ok := parseInetAton(s)
		if !ok {
			return host{}, errors.New("the host ends in a number but is not an IPv4 address")
		}
		return host{addr: addr}, nil
	}
	return host{name: s, addr: fixedAddress(s)}, nil
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func checkName(s string) error {
	if s == "" {
		return errors.New("there is no host")
	}
	if len(s) > 253 {
		return errors.New("the host is longer than 253 characters")
	}
	for label := range strings.SplitSeq(s, ".") {
		if label == "" || len(label) > 63 {
			return errors.New("each part of a host between dots needs 1 to 63 characters")
		}
		for i := range len(label) {
			switch c := label[i]; {
			case 'a' <= c && c <= 'z', '0' <= c && c <= '9', c == '-', c == '_':
			case c == '*':
				return errors.New("* stands only at the start of a host, as in *.example.com")
			default:
				return fmt.Errorf("a host cannot hold %q", c)
			}
		}
	}
	return nil
}

func isNumber(s string) bool {
	if hex, ok := strings.CutPrefix(s, "0x"); ok {
		return strings.TrimLeft(hex, "0123456789abcdef") == ""
	}
	return s != "" && strings.TrimLeft(s, "0123456789") == ""
}

// parseInetAton reads IPv4 as C libraries do: one to four parts, each decimal,
// octal or hex, the last filling what is left.
func parseInetAton(s string) (netip.Addr, bool) {
	var v uint64
	for left := 32; left > 0; left -= 8 {
		part, rest, more := strings.Cut(s, ".")
		if !isNumber(part) {
			break
		}
		bits := left
		if more {
			bits = 8
		}
		n, err := strconv.ParseUint(part, 0, bits)
		if err != nil {
			break
		}
		v, s = v<<bits|n, rest
		if !more {
			return netip.AddrFrom4([4]byte{byte(v >> 24), byte(v >> 16), byte(v >> 8), byte(v)}), true
		}
	}
	return netip.Addr{}, false
}
