package landlock

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

const maxAddress = 128 // struct sockaddr_storage

// socket is the broker's copy of a socket of the process.
type socket struct {
	fd, domain, kind int
}

func (c *call) socket(arg uint64) (s socket, err error) {
	if s.fd, err = c.descriptor(arg); err != nil {
		return s, err
	}
	if s.domain, err = unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil {
		return s, err
	}
	s.kind, err = unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return s, err
}

func (s socket) isIP() bool { return s.domain == unix.AF_INET || s.domain == unix.AF_INET6 }

func (s socket) blocks() bool {
	flags, err := unix.FcntlInt(uintptr(s.fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

// call makes connect or bind with a raw address.
func (s socket) call(nr uintptr, addr []byte) error {
	if _, _, errno := unix.Syscall(nr, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(addr))), uintptr(len(addr))); errno != 0 {
		return errno
	}
	return nil
}

func (c *call) address(addr, size uint64) ([]byte, error) {
	if uint32(size) > maxAddress {
		return nil, unix.EINVAL
	}
	return c.bytes(addr, uint64(uint32(size)))
}

// socketPath returns the path in a Unix address, or "" if it names none.
func socketPath(addr []byte) string {
	if len(addr) < 3 || binary.NativeEndian.Uint16(addr) != unix.AF_UNIX {
		return ""
	}
	path, _, _ := bytes.Cut(addr[2:], []byte{0})
	return string(path)
}

func ipAddress(addr []byte) (dst netip.AddrPort) {
	if len(addr) < 8 {
		return dst
	}
	ip := netip.AddrFrom4([4]byte(addr[4:]))
	if binary.NativeEndian.Uint16(addr) == unix.AF_INET6 && len(addr) >= 24 {
		ip = netip.AddrFrom16([16]byte(addr[8:]))
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(addr[2:]))
}

// route readies s to reach addr, and returns the address for the broker to use.
func (c *call) route(s socket, addr []byte) ([]byte, error) {
	if s.isIP() && len(addr) > 0 {
		var id uint32
		if n := c.node(); n != nil {
			id = n.id
		}
		return addr, c.hooks.Tag(s.fd, id, ipAddress(addr))
	}
	// The broker's privileges would let it address rontye's own netlink sockets.
	if s.domain == unix.AF_NETLINK && len(addr) >= 12 && binary.NativeEndian.Uint64(addr[4:]) != 0 && c.nr == unix.SYS_CONNECT {
		return nil, unix.EPERM
	}
	// Abstract names belong to the network namespace.
	path := socketPath(addr)
	if s.domain != unix.AF_UNIX || path == "" {
		return addr, nil
	}
	p, err := c.placeAt(atCwd, path)
	if err != nil {
		return nil, err
	}
	fd, err := c.pin(p, true)
	if errors.Is(err, unix.ENOENT) && isHostService(path) {
		// The run has a /run of its own, but the user should hear what was wanted.
		err = cmp.Or(c.hooks.Rules.Connect(c.caller, File{Path: filepath.Clean(path)}), err)
	}
	if err != nil {
		return nil, err
	}
	o, err := c.locate(fd)
	if err != nil {
		return nil, err
	} else if o.Mode&fs.ModeSocket == 0 {
		return nil, unix.ECONNREFUSED
	}
	if !c.made.has(o.ID) {
		if err := c.hooks.Rules.Connect(c.caller, o.File); err != nil {
			return nil, err
		}
	}
	return append(addr[:2:2], selfPath(fd)...), nil
}

// isHostService reports whether the host has a socket at path. Those that the C
// library tries in passing do not count.
func isHostService(path string) bool {
	info, err := os.Stat(path)
	return filepath.IsAbs(path) && err == nil && info.Mode()&fs.ModeSocket != 0 &&
		!strings.Contains(path, "/nscd/") && !strings.HasPrefix(path, "/run/systemd/") && path != "/dev/log"
}

func (c *call) connect(fd, addrArg, size uint64) error {
	s, err := c.socket(fd)
	if err != nil {
		return err
	}
	addr, err := c.address(addrArg, size)
	if err != nil {
		return err
	}
	return c.connectSocket(s, addr)
}

func (c *call) connectSocket(s socket, addr []byte) error {
	addr, err := c.route(s, addr)
	if err != nil {
		return err
	}
	return c.awaitConnect(s, func() error { return c.within(func() error { return s.call(unix.SYS_CONNECT, addr) }) })
}

// awaitConnect makes a connection without ever blocking a worker.
func (c *call) awaitConnect(s socket, connect func() error) error {
	if s.kind == unix.SOCK_DGRAM || !s.blocks() {
		return connect()
	}
	underWay := false
	try := func() error {
		if !underWay {
			_ = unix.SetNonblock(s.fd, true) // blocks has shown that it is a descriptor
			err := connect()
			_ = unix.SetNonblock(s.fd, false)
			if underWay = errors.Is(err, unix.EINPROGRESS) || errors.Is(err, unix.EALREADY); !underWay {
				return err
			}
		}
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLOUT}}, 0); n <= 0 {
			return unix.EAGAIN
		}
		errno, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ERROR)
		if errno != 0 {
			return unix.Errno(errno)
		}
		return err
	}
	if err := try(); !errors.Is(err, unix.EAGAIN) {
		return err
	}
	c.later = func() (int, error) {
		// A Unix socket has no event for room in the listener's queue.
		ready := s.fd
		if !underWay {
			ready = -1
		}
		return 0, c.until(ready, unix.POLLOUT, s.timeout(unix.SO_SNDTIMEO), try)
	}
	return nil
}

// timeout is how long the process lets a call on s block, or 0.
func (s socket) timeout(option int) time.Duration {
	if t, err := unix.GetsockoptTimeval(s.fd, unix.SOL_SOCKET, option); err == nil {
		return time.Duration(t.Nano())
	}
	return 0
}

func (c *call) bind(fd, addrArg, size uint64) error {
	s, err := c.socket(fd)
	if err != nil {
		return err
	}
	addr, err := c.address(addrArg, size)
	if err != nil {
		return err
	}
	return c.bindSocket(s, addr)
}

func (c *call) bindSocket(s socket, addr []byte) (err error) {
	if path := socketPath(addr); s.domain == unix.AF_UNIX && path != "" {
		return c.bindPath(s, addr, path)
	}
	if s.domain == unix.AF_NETLINK && c.alone() {
		return errProceed // so that its address is the process's id, as some expect
	}
	if err = c.within(func() error { return s.call(unix.SYS_BIND, addr) }); err == nil && s.kind == unix.SOCK_DGRAM {
		c.serving(s, flow.UDP)
	}
	return err
}

// listen only takes note: it cannot make a socket reachable from outside.
func (c *call) listen(fd uint64) error {
	if s, err := c.socket(fd); err == nil && s.kind == unix.SOCK_STREAM {
		c.serving(s, flow.TCP)
	}
	return errProceed
}

func (c *call) serving(s socket, proto flow.Proto) {
	if port := localAddress(s.fd).Port(); port != 0 {
		c.hooks.Serving(c.caller(), port, proto)
	}
}

func localAddress(sock int) netip.AddrPort {
	switch sa, _ := unix.Getsockname(sock); sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

// bindPath creates a socket file. Programs read the address back, so it must be
// bound as they spelled it, from their root and working folder.
func (c *call) bindPath(s socket, addr []byte, path string) error {
	p, err := c.placeAt(atCwd, path)
	if err != nil {
		return err
	}
	e, err := c.entry(p)
	if err != nil {
		return err
	}
	root, err := c.processRoot()
	if err != nil {
		return err
	}
	err = c.create(e, Special, func(dir int) error {
		// No link can change now, so the path still leads to e unless it did before.
		if again, err := c.entry(p); err != nil || !sameMountedFile(again.dir, e.dir) {
			return unix.EAGAIN
		}
		switch {
		case dir == e.dir && !c.plan.Shared:
			err = c.bindFrom(root, p.base, s.fd, addr)
		case path[0] == '/':
			err = s.call(unix.SYS_BIND, addr)
		case dir == e.dir:
			err = runHelper(sys(unix.SYS_FCHDIR, num(p.base)), bindSocketStep(s.fd, addr))
		default:
			err = runHelper(sys(unix.SYS_FCHDIR, num(dir)), bindSocketStep(s.fd, append(addr[:2:2], e.name...)))
		}
		if err != nil {
			return err
		}
		return c.made.add(dir, e.name)
	})
	if errors.Is(err, unix.EEXIST) {
		return unix.EADDRINUSE
	}
	return err
}
