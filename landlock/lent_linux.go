package landlock

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// Without namespaces the broker cannot take a process's socket, so it makes each
// one and keeps a copy until that is connected or bound.

// lent is a socket that the broker made for the tree.
type lent struct {
	domain, kind, proto int
	udp                 *datagrams // set if it stands in for a UDP socket

	mu          sync.Mutex
	copy        int            // -1 once the process has the only one
	local, peer netip.AddrPort // as the process believes them
	unseen      int            // sweeps in a row that did not find it
}

type lentTable struct {
	mu       sync.Mutex
	byInode  map[uint64]*lent
	byPort   map[uint16]*lent // UDP
	abstract map[string]bool
	lastPort uint16
	sweepAt  int
}

func (c *call) dispatchShared() (int, error) {
	a := c.args
	if c.nr == unix.SYS_SOCKET {
		return 0, c.lend(int(int32(a[0])), int(int32(a[1])), int(int32(a[2])))
	}
	var st unix.Stat_t
	if unix.Fstatat(c.proc, c.procPath("fd/"+strconv.Itoa(int(int32(a[0])))), &st, 0) != nil {
		return 0, unix.EBADF
	} else if st.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return 0, unix.ENOTSOCK
	}
	l := c.lent.get(st.Ino)
	switch {
	case c.nr == unix.SYS_CONNECT:
		return 0, c.connectLent(l)
	case l == nil:
		return 0, errProceed
	case l.udp != nil:
		return c.dispatchUDP(l)
	}
	local, peer := l.addresses()
	switch {
	case c.nr == unix.SYS_BIND:
		return 0, c.bindLent(l)
	case c.nr == unix.SYS_LISTEN && local.Port() != 0:
		c.hooks.Serving(c.caller(), local.Port(), flow.TCP)
	case c.nr == unix.SYS_GETPEERNAME && peer.IsValid():
		return 0, c.writeAddress(l.domain, peer, a[1], a[2])
	}
	if c.nr == unix.SYS_LISTEN || c.nr == unix.SYS_SENDTO || c.nr == unix.SYS_SENDMSG {
		l.release() // in use, so closing it must close it
	}
	return 0, errProceed
}

func (l *lent) addresses() (local, peer netip.AddrPort) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.local, l.peer
}

// take gives the caller the broker's copy, or -1.
func (l *lent) take() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	fd := l.copy
	l.copy = -1
	return fd
}

func (l *lent) release() {
	if fd := l.take(); fd >= 0 {
		unix.Close(fd)
	}
}

func (c *call) lend(domain, kindAndFlags, proto int) error {
	l := &lent{domain: domain, kind: kindAndFlags & 0xf, proto: proto}
	isIP := domain == unix.AF_INET || domain == unix.AF_INET6
	switch {
	case domain == unix.AF_UNIX && l.kind != unix.SOCK_STREAM:
		l.kind = unix.SOCK_SEQPACKET // which, unlike a datagram socket, sends only to its peer
	case domain != unix.AF_UNIX && !isIP:
		return unix.EAFNOSUPPORT
	case isIP && !c.plan.OpenNetwork && (l.kind != unix.SOCK_STREAM || proto != 0 && proto != unix.IPPROTO_TCP) &&
		(l.kind != unix.SOCK_DGRAM || proto != 0 && proto != unix.IPPROTO_UDP):
		return unix.EPROTONOSUPPORT
	}
	fd, err := c.make(l, kindAndFlags&unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	return c.give(fd, kindAndFlags&unix.SOCK_CLOEXEC)
}

// make creates the socket that l describes, and enters it in the table.
func (c *call) make(l *lent, nonblock int) (fd int, err error) {
	if l.copy = -1; l.kind == unix.SOCK_DGRAM && !c.plan.OpenNetwork {
		fd, err = c.makeUDP(l, nonblock)
	} else if fd, err = c.hold(unix.Socket(l.domain, l.kind|nonblock|unix.SOCK_CLOEXEC, l.proto)); err == nil {
		// Nothing from the network can then reach it, wherever it is bound.
		if l.domain != unix.AF_UNIX && !c.plan.OpenNetwork {
			err = unix.BindToDevice(fd, "lo")
		}
		if err == nil {
			l.copy, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		}
	}
	var st unix.Stat_t
	if err == nil {
		err = unix.Fstat(fd, &st)
	}
	if err != nil {
		return -1, err
	}
	t := &c.lent
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byInode[st.Ino] = l; len(t.byInode) == t.sweepAt {
		go c.sweepLent()
	}
	return fd, nil
}

func (t *lentTable) get(inode uint64) *lent {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byInode[inode]
}

// sweepLent forgets the sockets that no process of the tree holds any more.
func (b *Broker) sweepLent() {
	live := map[uint64]bool{}
	b.processes.each(func(pid int, _ uint32) {
		dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			target, _ := os.Readlink(dir + e.Name())
			if inode, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(target, "socket:["), "]"), 10, 64); err == nil {
				live[inode] = true
			}
		}
	})
	t := &b.lent
	t.mu.Lock()
	defer t.mu.Unlock()
	for inode, l := range t.byInode {
		if l.unseen++; live[inode] {
			l.unseen = 0
		} else if l.unseen == 2 {
			if l.release(); l.udp != nil {
				l.udp.close()
			}
			if local, _ := l.addresses(); t.byPort[local.Port()] == l {
				delete(t.byPort, local.Port())
			}
			delete(t.byInode, inode)
		}
	}
	t.sweepAt = len(t.byInode) + 128
}

// renew puts a fresh socket in the place of one that the broker has let go of.
func (c *call) renew(old *lent) (*lent, error) {
	_, info, _ := strings.Cut(c.procText("fdinfo/"+strconv.Itoa(int(int32(c.args[0])))), "flags:\t")
	info, _, _ = strings.Cut(info, "\n")
	flags, _ := strconv.ParseUint(info, 8, 32)
	l := &lent{domain: old.domain, kind: old.kind, proto: old.proto}
	fd, err := c.make(l, int(flags)&unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	add := addFD{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD, src: uint32(fd), target: uint32(c.args[0]), fdFlags: uint32(flags) & unix.O_CLOEXEC}
	_, err = c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add))
	return l, err
}

func (c *call) connectLent(l *lent) error {
	addr, err := c.address(c.args[1], c.args[2])
	switch {
	case err != nil:
		return err
	case l == nil && len(addr) >= 2 && binary.NativeEndian.Uint16(addr) == unix.AF_NETLINK:
		return nil // it speaks to the kernel anyway
	case l == nil:
		return unix.EISCONN // accepted, inherited or one of a pair
	case l.udp != nil:
		return c.connectUDP(l, addr)
	}
	if _, peer := l.addresses(); peer.IsValid() && l.kind == unix.SOCK_STREAM {
		return unix.EISCONN
	}
	fd := l.take()
	if fd < 0 {
		if l, err = c.renew(l); err != nil {
			return err
		}
		fd = l.take()
	}
	c.held = append(c.held, fd)
	s := socket{fd, l.domain, l.kind}
	if s.isIP() {
		dst, p := ipAddress(addr), c.caller()
		return c.awaitConnect(s, func() error {
			err := c.hooks.Connect(fd, p, dst, func(inode uint64) bool { return c.lent.get(inode) != nil })
			if err == nil || errors.Is(err, unix.EINPROGRESS) {
				l.mu.Lock()
				l.peer = dst
				l.mu.Unlock()
			}
			return err
		})
	}
	if len(addr) > 2 && addr[2] == 0 && !c.lent.hasAbstract(l.abstractName(addr)) {
		return unix.ECONNREFUSED // the host's
	}
	return c.connectSocket(s, addr)
}

// abstractName includes the socket's kind, as each kind has names of its own.
func (l *lent) abstractName(addr []byte) string { return strconv.Itoa(l.kind) + string(addr[2:]) }

// hasAbstract reports whether the tree has bound that name.
func (t *lentTable) hasAbstract(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.abstract[name]
}

func (c *call) bindLent(l *lent) error {
	addr, err := c.address(c.args[1], c.args[2])
	if err != nil {
		return err
	}
	fd := l.take()
	if fd < 0 {
		return errProceed // a second try; Landlock lets it make no file
	}
	c.held = append(c.held, fd)
	if err := c.bindSocket(socket{fd, l.domain, l.kind}, addr); err != nil {
		return err
	}
	l.mu.Lock()
	l.local = localAddress(fd)
	l.mu.Unlock()
	if l.domain == unix.AF_UNIX && len(addr) > 2 && addr[2] == 0 {
		c.lent.mu.Lock()
		defer c.lent.mu.Unlock()
		c.lent.abstract[l.abstractName(addr)] = true
	}
	return nil
}

// rawAddress is an address as a socket of that domain reports it.
func rawAddress(domain int, a netip.AddrPort) []byte {
	raw := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(domain)), a.Port())
	if domain == unix.AF_INET {
		return append(append(raw, a.Addr().Unmap().AsSlice()...), make([]byte, 8)...)
	}
	ip := a.Addr().As16()
	return append(append(append(raw, 0, 0, 0, 0), ip[:]...), 0, 0, 0, 0)
}

// writeAddress fills in an address and its length, as getpeername does.
func (c *call) writeAddress(domain int, a netip.AddrPort, addr, sizeAddr uint64) error {
	size, raw := make([]uint32, 1), rawAddress(domain, a)
	if err := c.fill(sizeAddr, memory(size)); err != nil {
		return err
	}
	return errors.Join(c.write(addr, raw[:min(len(raw), int(size[0]))]), c.write(sizeAddr, memory([]uint32{uint32(len(raw))})))
}
