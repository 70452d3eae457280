package redirect

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// Namespace is the Capture of a namespace that Prepare set up.
type Namespace struct {
	sockets *Sockets
	process func(id uint32) *flow.Process
	inside  diag
	host    diag
	queues  []queue
	raws    []*os.File
	loops   sync.WaitGroup
}

// queue is a socket, and the function that takes one item from it.
type queue struct {
	file *os.File
	take func(fd int) error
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
	if addr := dst.Addr().Unmap(); addr.IsLoopback() || addr.IsUnspecified() {
		proto, err := unix.GetsockoptInt(sock, unix.SOL_SOCKET, unix.SO_PROTOCOL)
		if err != nil {
			return err
		}
		if n.forHost(proto, netip.AddrPortFrom(addr, dst.Port())) {
			mark |= markHost
		}
	}
	return unix.SetsockoptInt(sock, unix.SOL_SOCKET, unix.SO_MARK, int(mark))
}

func (n *Namespace) forHost(proto int, dst netip.AddrPort) bool {
	if proto == unix.IPPROTO_MPTCP {
		proto = unix.IPPROTO_TCP
	}
	v4 := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), dst.Port())
	v6 := netip.AddrPortFrom(netip.IPv6Loopback(), dst.Port())
	if dst.Addr() == netip.IPv4Unspecified() {
		dst = v4
	} else if dst.Addr().IsUnspecified() {
		dst = v6
	}
	if n.inside.listens(proto, dst) || n.inside.listens(proto, v4) || n.inside.listens(proto, v6) {
		return false
	}
	// The gateway answers for a resolver on loopback.
	return dst.Port() == 53 || n.host.listens(proto, dst)
}

// Serve implements Capture.
func (n *Namespace) Serve(h flow.Handler) {
	for _, s := range n.sockets.Families {
		raw := os.NewFile(uintptr(s.Raw), "raw")
		n.raws = append(n.raws, raw)
		buf := sync.OnceValue(func() []byte { return make([]byte, 1<<16) })
		n.watch(s.TCP, func(fd int) error { return n.accept(fd, h) })
		n.watch(s.UDP, func(fd int) error { return n.readUDP(fd, buf(), raw, h) })
	}
	buf := make([]byte, 8<<10)
	n.watch(n.sockets.Dropped, func(fd int) error { return n.readDropped(fd, buf, h) })
}

func (n *Namespace) watch(fd int, take func(fd int) error) {
	q := queue{os.NewFile(uintptr(fd), "capture"), take}
	n.queues = append(n.queues, q)
	conn, _ := q.file.SyscallConn() // fails only on a nil file
	n.loops.Go(func() {
		for {
			var failed error
			if conn.Read(func(fd uintptr) bool {
				failed = take(int(fd))
				return !errors.Is(failed, unix.EAGAIN)
			}) != nil {
				return
			}
			if failed != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors or memory: flows wait
			}
		}
	})
}

func (n *Namespace) accept(listener int, h flow.Handler) error {
	fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "flow")
	defer file.Close()
	mark, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK)
	if err != nil {
		return err
	}
	conn, err := net.FileConn(file)
	if err != nil {
		return err
	}
	s := flow.Stream{Conn: conn.(*net.TCPConn), Process: n.process(uint32(mark) & markID)}
	s.Dst = conn.LocalAddr().(*net.TCPAddr).AddrPort()
	s.Dst = netip.AddrPortFrom(s.Dst.Addr().Unmap().WithZone(""), s.Dst.Port())
	go h.ServeStream(s)
	return nil
}

// Close implements Capture. The tree must have ended.
func (n *Namespace) Close() error {
	var err error
	for _, q := range n.queues {
		err = errors.Join(err, q.file.SetReadDeadline(time.Unix(1, 0)))
	}
	n.loops.Wait()
	for _, q := range n.queues {
		// What a process sent just before it exited is still to be seen.
		for control(q.file, q.take) == nil {
		}
		err = errors.Join(err, q.file.Close())
	}
	for _, raw := range n.raws {
		err = errors.Join(err, raw.Close())
	}
	return errors.Join(err, unix.Close(n.inside.fd), unix.Close(n.host.fd))
}

// control runs f on the descriptor of an open file.
func control(file syscall.Conn, f func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
