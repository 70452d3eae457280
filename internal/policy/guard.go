package policy

import (
	"net"
	"net/netip"
	"strings"
)

// guard is a class of addresses that is refused in every mode. Its value is
// the rule's name.
type guard string

const (
	unguarded   guard = ""
	loopback    guard = "loopback"
	unspecified guard = "unspecified-address"
	linkLocal   guard = "link-local"
	metadata    guard = "metadata"
	own         guard = "own-address"
)

func localhost() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// fixedAddress gives the address of a name that needs no lookup to be judged.
func fixedAddress(name string) netip.Addr {
	switch name {
	case "localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback":
		return localhost()
	case "metadata", "metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal":
		return netip.AddrFrom4([4]byte{169, 254, 169, 254})
	case "metadata.tencentyun.com":
		return netip.AddrFrom4([4]byte{169, 254, 0, 23})
	}
	if strings.HasSuffix(name, ".localhost") {
		return localhost()
	}
	return netip.Addr{}
}

// classify gives the guard that holds on every machine.
func classify(a netip.Addr) guard {
	if a.Is4() {
		switch b := a.As4(); b {
		case [4]byte{169, 254, 169, 254}, [4]byte{169, 254, 170, 2}, [4]byte{169, 254, 170, 23}, [4]byte{169, 254, 0, 23},
			[4]byte{100, 100, 100, 200}, [4]byte{168, 63, 129, 16}, [4]byte{192, 0, 0, 192}:
			return metadata
		case [4]byte{255, 255, 255, 255}:
			return linkLocal
		default:
			if b[0] == 0 {
				return unspecified
			}
		}
	} else {
		switch b := a.As16(); [4]byte(b[:4]) {
		case [4]byte{0xfd, 0x00, 0x0e, 0xc2}, [4]byte{0xfd, 0x20, 0x00, 0xce}, [4]byte{0xfd, 0x00, 0x00, 0xc1}: // AWS, Google, Oracle
			return metadata
		}
	}
	switch {
	case a.IsLoopback():
		return loopback
	case a.IsUnspecified():
		return unspecified
	case a.IsLinkLocalUnicast(), a.IsLinkLocalMulticast(), a.IsInterfaceLocalMulticast():
		return linkLocal
	}
	return unguarded
}

// embedded gives the IPv4 address that a translator or tunnel would deliver
// an IPv6 address to.
func embedded(a netip.Addr) (netip.Addr, bool) {
	if !a.Is6() || a.IsLoopback() || a.IsUnspecified() {
		return netip.Addr{}, false
	}
	b := a.As16()
	switch {
	case [4]byte(b[:4]) == [4]byte{0, 0x64, 0xff, 0x9b}, // NAT64
		[12]byte(b[:12]) == [12]byte{},                 // IPv4-compatible
		[12]byte(b[:12]) == [12]byte{8: 0xff, 9: 0xff}: // SIIT
		return netip.AddrFrom4([4]byte(b[12:])), true
	case b[0] == 0x20 && b[1] == 0x02: // 6to4
		return netip.AddrFrom4([4]byte(b[2:6])), true
	case [4]byte(b[:4]) == [4]byte{0x20, 0x01, 0, 0}: // Teredo
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}), true
	}
	return netip.Addr{}, false
}

// opens reports whether an allow rule is specific enough to lift a guard. A
// range that only happens to contain the address, such as 0.0.0.0/0, is not.
func (r *Rule) opens(g guard) bool {
	switch {
	case g == unguarded:
		return true
	case !r.prefix.IsValid():
		return false
	case r.prefix.IsSingleIP():
		return true
	case g == own:
		return r.prefix.Bits() >= 7
	}
	return g != metadata && r.prefix.Bits() >= 8 && classify(r.prefix.Addr()) == g
}

// InterfaceAddrs lists the addresses of this machine's interfaces.
func InterfaceAddrs() ([]netip.Addr, error) {
	nets, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	var addrs []netip.Addr
	for _, n := range nets {
		if ipNet, ok := n.(*net.IPNet); ok {
			if a, ok := netip.AddrFromSlice(ipNet.IP); ok {
				addrs = append(addrs, a.Unmap())
			}
		}
	}
	return addrs, nil
}
