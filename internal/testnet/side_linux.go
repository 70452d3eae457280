package testnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

func (n *Net) build() (err error) {
	binds, err := n.layOut()
	if err != nil {
		return err
	}
	if n.World, err = n.newSide(binds); err != nil {
		return err
	}
	if n.Host, err = n.newSide(binds); err != nil {
		return err
	}
	return n.connect()
}

// onSpareThread runs f on a thread that ends with it. That is never the main
// thread, which cannot end and which /proc/self describes.
func onSpareThread(f func()) {
	started := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			onSpareThread(f)
			runtime.UnlockOSThread()
			close(started)
			return
		}
		close(started)
		f()
	}()
	<-started
}

// unshare moves the calling thread into new namespaces, from which no mount
// spreads back.
func unshare() error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make namespaces: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	unix.Umask(0o022)
	return dropInheritable()
}

func (n *Net) newSide(binds []bind) (*Side, error) {
	s := &Side{net: n, calls: make(chan func()), done: make(chan struct{})}
	entered := make(chan error)
	onSpareThread(func() {
		err := unshare()
		entered <- err
		for err == nil {
			select {
			case call := <-s.calls:
				call()
			case <-s.done:
				return
			}
		}
	})
	if err := <-entered; err != nil {
		return nil, err
	}
	n.t.Cleanup(func() {
		if err := s.Do(killLeftovers); err != nil {
			n.t.Errorf("testnet: %v", err)
		}
		close(s.done)
	})
	return s, s.Do(func() error { return mount(binds) })
}

// killLeftovers ends what commands left behind in the calling thread's
// network namespace, such as a server's workers.
func killLeftovers() error {
	ours, err := os.Readlink("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		if theirs, _ := os.Readlink(filepath.Join("/proc", entry.Name(), "ns/net")); theirs == ours {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return err
}

const linkName = "eth0"

// end is one end of the veth pair.
type end struct {
	mac    net.HardwareAddr
	v4, v6 netip.Addr
}

func (n *Net) connect() error {
	host := end{net.HardwareAddr{2, 0, 0, 0, 0, 2}, netip.MustParseAddr(HostV4), netip.MustParseAddr(HostV6)}
	world := end{net.HardwareAddr{2, 0, 0, 0, 0, 1}, netip.MustParseAddr(DNSV4), netip.MustParseAddr(DNSV6)}
	var worldNS netns.NsHandle
	if err := n.World.Do(func() (err error) {
		if worldNS, err = netns.Get(); err != nil {
			return err
		}
		// Real servers run as the user, and still take ports 80 and 443.
		return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	}); err != nil {
		return err
	}
	defer worldNS.Close()
	if err := n.Host.Do(func() error {
		// With equal indexes the kernel may put off the carrier for a second.
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.Index, attrs.HardwareAddr = linkName, 100, host.mac
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = linkName, world.mac, netlink.NsFd(worldNS)
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("add a veth pair: %w", err)
		}
		return host.raise(world)
	}); err != nil {
		return err
	}
	if err := n.World.Do(func() error { return world.raise(host) }); err != nil {
		return err
	}
	// There is no default route: any other address is unreachable at once.
	return n.Host.Do(func() error {
		return errors.Join(
			netlink.RouteAdd(&netlink.Route{Dst: ipNet(originV4(0), 24), Gw: world.v4.AsSlice()}),
			netlink.RouteAdd(&netlink.Route{Dst: ipNet(originV6(0), 64), Gw: world.v6.AsSlice()}),
		)
	})
}

// raise sets up an end so that its first packet waits for nothing: no duplicate
// address detection and no neighbour discovery.
func (e end) raise(peer end) error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(linkName)
	if err != nil {
		return err
	}
	neighbour := func(addr netip.Addr) error {
		return netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: addr.AsSlice(), HardwareAddr: peer.mac,
		})
	}
	return errors.Join(
		netlink.LinkSetUp(lo), netlink.LinkSetUp(link),
		addAddr(link, e.v4, 24), addAddr(link, e.v6, 64),
		neighbour(peer.v4), neighbour(peer.v6),
	)
}

func (s *Side) addAddrs(addrs ...netip.Addr) error {
	return s.Do(func() error {
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		for _, addr := range addrs {
			err = errors.Join(err, addAddr(lo, addr, addr.BitLen()))
		}
		return err
	})
}

func addAddr(link netlink.Link, addr netip.Addr, bits int) error {
	return netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(addr, bits), Flags: unix.IFA_F_NODAD})
}

func ipNet(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, addr.BitLen())}
}
