package redirect

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// Namespace is the Capture of a namespace that Prepare set up.
type Namespace struct {
	// HostPort, if set, is a loopback port that the tree cannot take for itself.
	HostPort uint16

	sockets *Sockets
	process func(id uint32) *flow.Process
	inside  diag
	host    diag
	queues  queues
	raws    []*os.File
}

var _ Capture = (*Namespace)(nil)

// Open takes over s. Process turns an id given to Tag back into its process.
func Open(s *Sockets, process func(id uint32) *flow.Process) (*Namespace, error) {
	host, err := openDiag()
	if err != nil {
		return nil, err
	}
	return &Namespace{sockets: s, process: process, inside: diag{fd: s.Diag}, host: diag{fd: host}}, nil
}

// Tag marks a socket of the tree that is about to reach dst with the id of its
// process. It also settles whose loopback is meant: the run's own, unless only
// the host listens there. Where neither does, the client is refused by the
// kernel, as programs that wait for a port or try ::1 first expect.
func (n *Namespace) Tag(sock int, id uint32, dst netip.AddrPort) error {
	mark := id & markID
	if dst = meant(dst); dst.Addr().IsLoopback() {
		proto, err := unix.GetsockoptInt(sock, unix.SOL_SOCKET, unix.SO_PROTOCOL)
		if err != nil {
			return err
		}
		if n.forHost(proto, dst) {
			mark |= markHost
		}
	}
	return unix.SetsockoptInt(sock, unix.SOL_SOCKET, unix.SO_MARK, int(mark))
}

const dnsPort = 53

// meant is the address that the kernel would send to.
func meant(dst netip.AddrPort) netip.AddrPort {
	addr := dst.Addr().Unmap()
	if addr == netip.IPv4Unspecified() {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	} else if addr.IsUnspecified() {
		addr = netip.IPv6Loopback()
	}
	return netip.AddrPortFrom(addr, dst.Port())
}

func (n *Namespace) forHost(proto int, dst netip.AddrPort) bool {
	if proto == unix.IPPROTO_MPTCP {
		proto = unix.IPPROTO_TCP
	}
	v4 := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), dst.Port())
	v6 := netip.AddrPortFrom(netip.IPv6Loopback(), dst.Port())
	if dst.Port() == n.HostPort && n.HostPort != 0 {
		return true
	} else if n.inside.listens(proto, dst) || n.inside.listens(proto, v4) || n.inside.listens(proto, v6) {
		return false
	}
	// The gateway answers for a resolver on loopback.
	return dst.Port() == dnsPort || n.host.listens(proto, dst)
}

// Serve implements Capture.
func (n *Namespace) Serve(h flow.Handler) {
	for _, s := range n.sockets.Families {
		raw := os.NewFile(uintptr(s.Raw), "raw")
		n.raws = append(n.raws, raw)
		buf := sync.OnceValue(func() []byte { return make([]byte, 1<<16) })
		n.queues.watch(s.TCP, func(fd int) error { return n.accept(fd, h) })
		n.queues.watch(s.UDP, func(fd int) error { return n.readUDP(fd, buf(), raw, h) })
	}
	buf := make([]byte, 8<<10)
	n.queues.watch(n.sockets.Dropped, func(fd int) error { return n.readDropped(fd, buf, h) })
}

func (n *Namespace) accept(listener int, h flow.Handler) error {
	fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	mark, errMark := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK)
	conn, err := tcpConn(fd)
	if err != nil {
		return err
	} else if errMark != nil {
		return errors.Join(errMark, conn.Close())
	}
	s := flow.Stream{Conn: conn, Process: n.process(uint32(mark) & markID)}
	s.Dst = conn.LocalAddr().(*net.TCPAddr).AddrPort()
	s.Dst = netip.AddrPortFrom(s.Dst.Addr().Unmap().WithZone(""), s.Dst.Port())
	go h.ServeStream(s)
	return nil
}

// Close implements Capture. The tree must have ended.
func (n *Namespace) Close() error {
	err := n.queues.close()
	for _, raw := range n.raws {
		err = errors.Join(err, raw.Close())
	}
	return errors.Join(err, unix.Close(n.inside.fd), unix.Close(n.host.fd))
}
