package redirect

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

const (
	// routeTable holds the one route that brings captured packets to loopback.
	routeTable = 0x726f
	// rulePriority comes before the rules of VPNs.
	rulePriority = 50
)

// ErrTaken means that a system-wide gateway already runs in this namespace.
var ErrTaken = errors.New("a gateway already runs here, or another program has port 1")

// System is the Capture of all traffic that leaves the calling process's network
// namespace, or that is forwarded from some of its interfaces. Its flows have no
// Process: see Owners.
type System struct {
	interfaces []string
	sockets    []FamilySockets
	reader     Namespace
	rules      int // the netlink socket that owns the table
}

var _ Capture = (*System)(nil)

// OpenSystem opens the sockets, and captures nothing until Install.
func OpenSystem(interfaces []string) (*System, error) {
	s := &System{interfaces: interfaces, reader: Namespace{process: func(uint32) *flow.Process { return nil }}}
	for _, f := range systemFamilies() {
		fs, err := listen(f)
		if errors.Is(err, unix.EADDRINUSE) {
			return nil, ErrTaken
		} else if err == nil {
			// Accepted sockets inherit both. Each holds its destination's port, which
			// a local server must still be able to bind.
			err = errors.Join(unix.SetsockoptInt(fs.TCP, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), exempt(fs.TCP))
		}
		if err != nil {
			return nil, fmt.Errorf("open transparent sockets: %w", err)
		}
		s.sockets = append(s.sockets, fs)
	}
	var err error
	s.rules, err = openNetfilter()
	return s, err
}

func systemFamilies() []family {
	if _, err := os.Stat("/proc/sys/net/ipv6"); err != nil {
		return []family{ipv4()}
	}
	return []family{ipv4(), ipv6()}
}

// Exempt is a net.Dialer's Control for the gateway's own connections. It sets a
// mark, which takes a capability in this namespace.
func Exempt(_, _ string, c syscall.RawConn) (err error) {
	closed := c.Control(func(fd uintptr) { err = exempt(int(fd)) })
	return errors.Join(closed, err)
}

func exempt(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, markReply) }

// Install puts the rules in place of any earlier ones, in one step. If closed is
// set they outlive this process, and let nothing out once it has gone.
func (s *System) Install(closed bool) error {
	if err := s.Route(); err != nil {
		return err
	}
	// An owned table is safe from `nft flush ruleset`. Before Linux 6.9 it cannot
	// also outlive its owner.
	flags := []uint32{tableOwned}
	if closed {
		flags = []uint32{tableOwned | tablePersists, 0}
	}
	var err error
	for _, f := range flags {
		if err = replaceTable(s.rules, f, systemRules(s.interfaces, closed)); !errors.Is(err, unix.EOPNOTSUPP) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("install nftables rules (kernel modules nf_tables, nft_tproxy, nft_ct, nft_fib_inet, nft_reject_inet): %w", err)
	}
	return nil
}

// Route adds the routing rule and its route, unless they are there. Network
// managers remove those that they did not make.
func (s *System) Route() error {
	for _, f := range systemFamilies() {
		rule, route := policyRoute(f)
		for _, err := range []error{netlink.RouteAdd(route), netlink.RuleAdd(rule)} {
			if err != nil && !errors.Is(err, unix.EEXIST) && !ipv6Off(f, err) {
				return fmt.Errorf("route captured packets: %w", err)
			}
		}
	}
	return nil
}

// ipv6Off recognises the answer of a kernel with disable_ipv6 set.
func ipv6Off(f family, err error) bool {
	return f.domain == unix.AF_INET6 && errors.Is(err, unix.EACCES)
}

func policyRoute(f family) (*netlink.Rule, *netlink.Route) {
	rule, bits := netlink.NewRule(), f.own.BitLen()
	rule.Family, rule.Priority, rule.Table = f.domain, rulePriority, routeTable
	rule.Mark, rule.Mask = markCaptured, new(uint32(markCaptured))
	return rule, &netlink.Route{
		LinkIndex: loopbackIndex, Dst: &net.IPNet{IP: make(net.IP, bits/8), Mask: net.CIDRMask(0, bits)},
		Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST, Table: routeTable,
	}
}

// Serve implements Capture.
func (s *System) Serve(h flow.Handler) {
	r := &s.reader
	for _, fs := range s.sockets {
		raw := os.NewFile(uintptr(fs.Raw), "raw")
		r.raws = append(r.raws, raw)
		buf := sync.OnceValue(func() []byte { return make([]byte, 1<<16) })
		r.queues.watch(fs.TCP, func(fd int) error { return r.accept(fd, h) })
		r.queues.watch(fs.UDP, func(fd int) error { return r.readUDP(fd, buf(), raw, h) })
	}
}

// Remove takes away the rules and routes.
func (s *System) Remove() error { return remove(s.rules) }

// Close implements Capture. Without Remove, the rules are left as by a crash.
func (s *System) Close() error {
	return errors.Join(unix.Close(s.rules), s.reader.queues.close())
}

// RemoveSystem takes away what a System that has gone left behind.
func RemoveSystem() error {
	fd, err := openNetfilter()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return remove(fd)
}

func remove(netfilter int) error {
	if err := replaceTable(netfilter, 0, nil); err != nil {
		return fmt.Errorf("remove the nftables table %s: %w", systemTable, err)
	}
	for _, f := range systemFamilies() {
		rule, route := policyRoute(f)
		for _, err := range []error{netlink.RuleDel(rule), netlink.RouteDel(route)} {
			if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("remove the route of captured packets: %w", err)
			}
		}
	}
	return nil
}
