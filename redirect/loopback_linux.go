package redirect

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// Loopback is the Capture of a tree that shares the host's network. A broker
// makes the tree's connections, and has each led to a listener on the host's
// loopback. That takes no connection from anyone else.
type Loopback struct {
	// Open leaves alone every connection but those to Addr.
	Open bool
	Addr netip.AddrPort

	listener int
	host     diag
	handler  flow.Handler
	queues   queues

	mu       sync.Mutex
	expected map[netip.AddrPort]flow.Stream // by the client's address
}

var _ Capture = (*Loopback)(nil)

// Listen makes a Loopback at addr, whose port may be 0.
func Listen(addr netip.AddrPort) (_ *Loopback, err error) {
	l := &Loopback{expected: map[netip.AddrPort]flow.Stream{}}
	if l.host.fd, err = openDiag(); err != nil {
		return nil, err
	}
	domain := unix.AF_INET6
	if addr.Addr().Is4() {
		domain = unix.AF_INET
	}
	if l.listener, err = unix.Socket(domain, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err == nil {
		err = errors.Join(unix.SetsockoptInt(l.listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(l.listener, sockaddr(domain, addr)))
	}
	if err == nil {
		err = unix.Listen(l.listener, 1<<16)
	}
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", addr, err)
	}
	bound, err := unix.Getsockname(l.listener)
	l.Addr = addrPort(bound)
	return l, err
}

func sockaddr(domain int, a netip.AddrPort) unix.Sockaddr {
	if domain == unix.AF_INET && a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}

// Connect connects a socket of p's, which asked for dst. own tells the tree's
// sockets by their inode.
func (l *Loopback) Connect(sock int, p *flow.Process, dst netip.AddrPort, own func(inode uint64) bool) error {
	domain, err := unix.GetsockoptInt(sock, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if err != nil || !dst.IsValid() {
		return unix.EINVAL
	}
	dst = meant(dst)
	if l.Open && dst != l.Addr {
		return unix.Connect(sock, sockaddr(domain, dst))
	}
	if dst.Addr().IsLoopback() && dst != l.Addr {
		if inode, listens := l.host.listener(unix.IPPROTO_TCP, dst); listens && own(inode) {
			return unix.Connect(sock, sockaddr(domain, dst))
		} else if !listens && dst.Port() != dnsPort {
			return unix.ECONNREFUSED
		}
	}
	if domain == unix.AF_INET6 {
		_ = unix.SetsockoptInt(sock, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0) // or connect fails
	}
	// The connection must be expected before it can be accepted.
	l.mu.Lock()
	defer l.mu.Unlock()
	// Otherwise the process could make this wait, for itself to send.
	_ = unix.SetsockoptInt(sock, unix.SOL_TCP, unix.TCP_FASTOPEN_CONNECT, 0)
	err = unix.Connect(sock, sockaddr(domain, l.Addr))
	if local, unknown := unix.Getsockname(sock); unknown == nil && (err == nil || errors.Is(err, unix.EINPROGRESS)) {
		l.expected[addrPort(local)] = flow.Stream{Dst: dst, Process: p}
	}
	return err
}

// Packet takes a datagram of the tree's.
func (l *Loopback) Packet(p flow.Packet) {
	if p.Dst = meant(p.Dst); p.Dst.Addr().IsLoopback() && p.Dst.Port() != dnsPort && !l.host.listens(unix.IPPROTO_UDP, p.Dst) {
		_ = p.Sender.Refuse() // as the kernel would
		return
	}
	l.handler.ServePacket(p)
}

// Serve implements Capture.
func (l *Loopback) Serve(h flow.Handler) {
	l.handler = h
	l.queues.watch(l.listener, func(listener int) error {
		fd, from, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		if err != nil {
			return err
		}
		l.mu.Lock()
		s, ok := l.expected[addrPort(from)]
		delete(l.expected, addrPort(from))
		l.mu.Unlock()
		if !ok {
			return unix.Close(fd)
		}
		if s.Conn, err = tcpConn(fd); err == nil {
			go h.ServeStream(s)
		}
		return err
	})
}

// Close implements Capture.
func (l *Loopback) Close() error { return errors.Join(l.queues.close(), unix.Close(l.host.fd)) }

// tcpConn takes over an accepted socket.
func tcpConn(fd int) (*net.TCPConn, error) {
	file := os.NewFile(uintptr(fd), "flow")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
