package redirect

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// gatewayPort is where the transparent sockets listen. Nobody else wants it.
const gatewayPort = 1

// family holds what differs between IPv4 and IPv6.
type family struct {
	domain, level        int
	transparent, origDst int
	nfproto              byte
	dstOffset            uint32 // of the destination address in the IP header
	loopback             netip.Prefix
	// own is the source of outgoing packets. Resolvers skip a family in which
	// the machine has nothing but a loopback address.
	own netip.Addr
}

func ipv4() family {
	return family{
		unix.AF_INET, unix.SOL_IP, unix.IP_TRANSPARENT, unix.IP_RECVORIGDSTADDR, unix.NFPROTO_IPV4, 16,
		netip.MustParsePrefix("127.0.0.0/8"), netip.MustParseAddr("192.0.0.2"),
	}
}

func ipv6() family {
	return family{
		unix.AF_INET6, unix.SOL_IPV6, unix.IPV6_TRANSPARENT, unix.IPV6_RECVORIGDSTADDR, unix.NFPROTO_IPV6, 24,
		netip.MustParsePrefix("::1/128"), netip.MustParseAddr("fd72:6f6e:7479::2"),
	}
}

// Sockets are the descriptors that Prepare made, for Open to take over.
type Sockets struct {
	Families []FamilySockets
	Dropped  int // reports packets of other protocols
	Diag     int // tells what listens inside
}

// FamilySockets are the descriptors of one address family.
type FamilySockets struct {
	Domain        int
	TCP, UDP, Raw int
}

// Each calls f with the place of every descriptor, so that they can be moved
// to another process.
func (s *Sockets) Each(f func(fd *int) error) error {
	err := cmp.Or(f(&s.Dropped), f(&s.Diag))
	for i := range s.Families {
		fs := &s.Families[i]
		err = cmp.Or(err, f(&fs.TCP), f(&fs.UDP), f(&fs.Raw))
	}
	return err
}

// Prepare sets up the calling process's network namespace, which must be new.
func Prepare() (*Sockets, error) {
	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	defer h.Close()
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
	if err := h.LinkSetUp(lo); err != nil {
		return nil, fmt.Errorf("bring up loopback: %w", err)
	}
	families := []family{ipv4()}
	if _, err := os.Stat("/proc/sys/net/ipv6"); err == nil {
		families = append(families, ipv6())
	}
	if err := tune(); err != nil {
		return nil, err
	}
	s := new(Sockets)
	for _, f := range families {
		if err := route(h, lo, f); err != nil {
			return nil, err
		}
		fs, err := listen(f)
		if err != nil {
			return nil, fmt.Errorf("open transparent sockets: %w", err)
		}
		s.Families = append(s.Families, fs)
	}
	if s.Dropped, err = listenDropped(); err != nil {
		return nil, fmt.Errorf("listen for dropped packets (kernel module nfnetlink_log): %w", err)
	}
	if s.Diag, err = openDiag(); err != nil {
		return nil, err
	}
	if err := installRules(families); err != nil {
		return nil, fmt.Errorf("install nftables rules (kernel modules nf_tables, nft_tproxy, nft_log): %w", err)
	}
	return s, nil
}

func tune() error {
	gid := os.Getegid()
	for _, kv := range [][2]string{
		// An accepted socket takes its client's mark, which names the process.
		{"tcp_fwmark_accept", "1"},
		// Lets ping try, so that the attempt is recorded.
		{"ping_group_range", fmt.Sprintf("%d %d", gid, gid)},
		// Loopback has no stray segments to wait for.
		{"tcp_max_tw_buckets", "0"},
	} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+kv[0], []byte(kv[1]), 0); err != nil {
			return fmt.Errorf("tune the namespace: %w", err)
		}
	}
	return nil
}

// route sends every address of the family back through loopback.
func route(h *netlink.Handle, lo netlink.Link, f family) error {
	own, bits := net.IP(f.own.AsSlice()), f.own.BitLen()
	addr := &netlink.Addr{IPNet: &net.IPNet{IP: own, Mask: net.CIDRMask(bits, bits)}, Flags: unix.IFA_F_NODAD}
	if err := h.AddrAdd(lo, addr); err != nil {
		return fmt.Errorf("add address %s: %w", f.own, err)
	}
	err := h.RouteAdd(&netlink.Route{
		LinkIndex: lo.Attrs().Index, Src: own,
		Dst:  &net.IPNet{IP: make(net.IP, len(own)), Mask: net.CIDRMask(0, bits)},
		Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, Table: unix.RT_TABLE_MAIN,
	})
	if err != nil {
		return fmt.Errorf("add default route from %s: %w", f.own, err)
	}
	return nil
}

func listen(f family) (s FamilySockets, err error) {
	type option struct{ level, name, value int }
	open := func(kind, proto int, options ...option) int {
		if err != nil {
			return -1
		}
		var fd int
		fd, err = unix.Socket(f.domain, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, proto)
		for _, o := range options {
			if err == nil {
				err = unix.SetsockoptInt(fd, o.level, o.name, o.value)
			}
		}
		return fd
	}
	transparent := []option{{f.level, f.transparent, 1}}
	var wildcard unix.Sockaddr = &unix.SockaddrInet4{Port: gatewayPort}
	if f.domain == unix.AF_INET6 {
		transparent = append(transparent, option{f.level, unix.IPV6_V6ONLY, 1})
		wildcard = &unix.SockaddrInet6{Port: gatewayPort}
	}
	s.Domain = f.domain
	s.TCP = open(unix.SOCK_STREAM, 0, transparent...)
	s.UDP = open(unix.SOCK_DGRAM, 0, append(transparent, option{f.level, f.origDst, 1},
		option{unix.SOL_SOCKET, unix.SO_RCVMARK, 1}, option{unix.SOL_SOCKET, unix.SO_RCVBUF, 4 << 20})...)
	// Replies come from any address and port, so they are written whole.
	s.Raw = open(unix.SOCK_RAW, unix.IPPROTO_RAW, option{unix.SOL_SOCKET, unix.SO_MARK, markReply})
	if err != nil {
		return s, err
	}
	return s, errors.Join(unix.Bind(s.TCP, wildcard), unix.Listen(s.TCP, 1<<16), unix.Bind(s.UDP, wildcard))
}
