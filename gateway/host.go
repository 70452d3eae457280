package gateway

import (
	"net/netip"
	"strconv"
	"strings"
)

// cleanHost brings a name or an address to the form of flow.Target's Host.
func cleanHost(host string) (string, bool) {
	if strings.Contains(host, ":") {
		addr, err := netip.ParseAddr(host)
		return addr.Unmap().WithZone("").String(), err == nil
	}
	host = strings.TrimSuffix(host, ".")
	last := byte('.')
	for _, c := range []byte(host) {
		letter := c|0x20 >= 'a' && c|0x20 <= 'z'
		if ok := letter || c >= '0' && c <= '9' || c == '-' || c == '_' || c == '.' && last != '.'; !ok {
			return "", false
		}
		last = c
	}
	return strings.ToLower(host), last != '.' && len(host) <= 253
}

// splitAuthority reads HOST[:PORT]. The port is 0 if there is none.
func splitAuthority(authority string) (host string, port uint16, ok bool) {
	host = authority
	if i := strings.LastIndexByte(host, ':'); i > strings.LastIndexByte(host, ']') {
		n, err := strconv.ParseUint(host[i+1:], 10, 16)
		if err != nil && i+1 < len(host) {
			return "", 0, false
		}
		host, port = host[:i], uint16(n)
	}
	bracketed := strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]")
	if bracketed != strings.Contains(host, ":") {
		return "", 0, false
	}
	if bracketed {
		host = host[1 : len(host)-1]
	}
	host, ok = cleanHost(host)
	return host, port, ok
}

func joinAuthority(host string, port uint16) string {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(int(port))
}

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

func loopback4() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// otherLoopback pairs the two addresses of localhost.
func otherLoopback(addr netip.Addr) (netip.Addr, bool) {
	if addr == loopback4() {
		return netip.IPv6Loopback(), true
	}
	return loopback4(), addr == netip.IPv6Loopback()
}
