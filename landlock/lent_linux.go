package landlock

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// Without namespaces the broker cannot take a process's socket, so it makes each
// one and keeps a copy until that is connected or listens.

// lent is a socket that the broker made for the tree.
type lent struct {
	inode               uint64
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
	byPort   map[uint16]*lent  // UDP
	abstract map[string]uint64 // the inode of the socket that has each name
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
	case l == nil && c.nr == unix.SYS_BIND:
		return 0, unix.EINVAL // accepted, inherited or one of a pair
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

// borrow returns the broker's copy for the length of the call, or -1.
func (c *call) borrow(l *lent) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	fd, _ := c.hold(unix.FcntlInt(uintptr(l.copy), unix.F_DUPFD_CLOEXEC, 3)) // -1 is no descriptor
	return fd
}

func (l *lent) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.copy >= 0 {
		unix.Close(l.copy)
		l.copy = -1
	}
}

func (c *call) lend(domain, kindAndFlags, proto int) error {
	l := &lent{domain: domain, kind: kindAndFlags & 0xf, proto: proto}
	isIP := domain == unix.AF_INET || domain == unix.AF_INET6
	switch {
	case domain == unix.AF_UNIX && l.kind != unix.SOCK_STREAM:
		l.kind = unix.SOCK_SEQPACKET // which, unlike a datagram socket, sends only to its peer
	case domain == unix.AF_NETLINK && proto == unix.NETLINK_ROUTE:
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
	isIP := socket{domain: l.domain}.isIP() && !c.plan.OpenNetwork
	if l.copy = -1; isIP && l.kind == unix.SOCK_DGRAM {
		fd, err = c.makeUDP(l, nonblock)
	} else if fd, err = c.hold(unix.Socket(l.domain, l.kind|nonblock|unix.SOCK_CLOEXEC, l.proto)); err == nil {
		// Nothing from the network can then reach it, wherever it is bound.
		if isIP {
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
	l.inode = st.Ino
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
func (b *Broker) sweepLent() { b.forget(b.liveSockets()) }

// liveSockets returns the inodes of the sockets that the tree holds.
func (b *Broker) liveSockets() map[uint64]bool {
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
	return live
}

func (b *Broker) forget(live map[uint64]bool) {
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
	maps.DeleteFunc(t.abstract, func(_ string, inode uint64) bool { return t.byInode[inode] == nil })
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
	case l != nil && l.domain == unix.AF_NETLINK:
		return nil // it speaks to the kernel anyway
	case l == nil:
		return unix.EISCONN // accepted, inherited or one of a pair
	case l.udp != nil:
		return c.connectUDP(l, addr)
	}
	if _, peer := l.addresses(); peer.IsValid() && l.kind == unix.SOCK_STREAM {
		return unix.EISCONN
	}
	fd := c.borrow(l)
	if fd < 0 {
		if l, err = c.renew(l); err != nil {
			return err
		}
		fd = c.borrow(l)
	}
	s := socket{fd, l.domain, l.kind}
	connect := func() error { return s.call(unix.SYS_CONNECT, addr) }
	var dst netip.AddrPort
	if s.isIP() {
		p := c.caller()
		dst = ipAddress(addr)
		connect = func() error {
			return c.hooks.Connect(fd, p, dst, func(inode uint64) bool { return c.lent.get(inode) != nil })
		}
	} else if isAbstract(addr) && !c.holdsAbstract(l.abstractName(addr)) {
		return unix.ECONNREFUSED // the host's
	} else if addr, err = c.route(s, addr); err != nil {
		return err
	}
	return c.awaitConnect(s, func() error {
		err := connect()
		if err == nil || errors.Is(err, unix.EINPROGRESS) {
			l.mu.Lock()
			l.peer = dst
			l.mu.Unlock()
			l.release()
		}
		return err
	})
}

func isAbstract(addr []byte) bool { return len(addr) > 2 && addr[2] == 0 }

// abstractName includes the socket's kind, as each kind has names of its own.
func (l *lent) abstractName(addr []byte) string { return strconv.Itoa(l.kind) + string(addr[2:]) }

// holdsAbstract reports whether a socket of the tree still has that name.
func (b *Broker) holdsAbstract(name string) bool {
	b.lent.mu.Lock()
	inode, bound := b.lent.abstract[name]
	b.lent.mu.Unlock()
	return bound && b.liveSockets()[inode]
}

func (c *call) bindLent(l *lent) error {
	addr, err := c.address(c.args[1], c.args[2])
	s := socket{c.borrow(l), l.domain, l.kind}
	switch {
	case err != nil:
		return err
	case s.fd < 0:
		return unix.EINVAL // it is in use
	case l.domain == unix.AF_INET6 && len(addr) >= 28 && binary.NativeEndian.Uint32(addr[24:]) != 0 && !c.plan.OpenNetwork:
		return unix.EADDRNOTAVAIL // a zone would undo the binding to loopback
	case l.domain == unix.AF_UNIX && isAbstract(addr) && strings.HasPrefix(string(addr[3:]), "rontye/"):
		return unix.EACCES // the channels by which runs are steered
	}
	if err = c.bindSocket(s, addr); errors.Is(err, unix.EADDRINUSE) {
		// It may be held only by a copy, of a socket that was bound to find a free port.
		c.releaseClosed()
		err = c.bindSocket(s, addr)
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.local = localAddress(s.fd)
	l.mu.Unlock()
	time.AfterFunc(2*time.Second, l.release) // for the host's sake too
	if l.domain == unix.AF_UNIX && isAbstract(addr) {
		c.lent.mu.Lock()
		defer c.lent.mu.Unlock()
		c.lent.abstract[l.abstractName(addr)] = l.inode
	}
	return nil
}

// releaseClosed drops the copies of sockets that the tree has closed.
func (b *Broker) releaseClosed() {
	live := b.liveSockets()
	b.lent.mu.Lock()
	defer b.lent.mu.Unlock()
	for inode, l := range b.lent.byInode {
		if !live[inode] {
			l.release()
		}
	}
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
