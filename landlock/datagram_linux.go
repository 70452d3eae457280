package landlock

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

const maxDatagram = 1<<16 - 1

// datagrams stands in for a UDP socket, which could send anywhere. The process
// holds one end of a socket pair, and the broker supplies the addresses.
type datagrams struct {
	theirs, ours *os.File
	reading      sync.WaitGroup

	mu      sync.Mutex
	process *flow.Process
	sources []source // of what waits in an unconnected socket
}

type source struct {
	from netip.AddrPort
	size int
}

// skipTaken drops the sources of datagrams that the process has read by itself.
func (d *datagrams) skipTaken(theirs int) {
	waiting, _ := unix.IoctlGetInt(theirs, unix.SIOCINQ)
	i := len(d.sources)
	for left := int(int32(waiting)); i > 0 && d.sources[i-1].size <= left; i-- {
		left -= d.sources[i-1].size
	}
	d.sources = d.sources[i:]
}

func (c *call) makeUDP(l *lent, nonblock int) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	err = unix.SetNonblock(pair[1], true)
	// Made while it blocks, their end stays out of Go's poller.
	l.udp = &datagrams{theirs: os.NewFile(uintptr(pair[0]), "udp"), ours: os.NewFile(uintptr(pair[1]), "udp"), process: c.caller()}
	l.udp.reading.Go(func() { c.readUDP(l) })
	return pair[0], errors.Join(err, unix.SetNonblock(pair[0], nonblock != 0))
}

func (d *datagrams) close() {
	d.ours.Close()
	d.theirs.Close()
}

// readUDP takes what the process sends with no address.
func (b *Broker) readUDP(l *lent) {
	conn, _ := l.udp.ours.SyscallConn() // fails only on a nil file
	_ = conn.Read(func(fd uintptr) bool {
		for {
			size, _, err := unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_TRUNC)
			if err != nil {
				return false
			} else if size == 0 {
				// Either an empty datagram, or the process has shut it down.
				if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0); n > 0 {
					return true
				}
			}
			data := make([]byte, size)
			if _, _, err := unix.Recvfrom(int(fd), data, 0); err == nil {
				if _, peer := l.addresses(); peer.IsValid() {
					b.deliver(l, peer, data)
				}
			}
		}
	})
}

// Drain waits until all that the ended tree sent has been handed over.
func (b *Broker) Drain() {
	b.lent.mu.Lock()
	var all []*datagrams
	for _, l := range b.lent.byInode {
		if l.udp != nil {
			all = append(all, l.udp)
		}
	}
	b.lent.mu.Unlock()
	for _, d := range all {
		_ = control(d.theirs, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) }) // it may be closed
		d.reading.Wait()
	}
}

func control(f *os.File, use func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// bindUDP gives l a port, its own choice or a free one, unless it has one.
func (b *Broker) bindUDP(l *lent, want netip.AddrPort) netip.AddrPort {
	t := &b.lent
	t.mu.Lock()
	defer t.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.local.Port() == 0 {
		port, addr := want.Port(), want.Addr()
		if port == 0 {
			t.lastPort = max(t.lastPort+1, 32768)
			port = t.lastPort
		}
		if !addr.IsValid() && l.domain == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		} else if !addr.IsValid() {
			addr = netip.IPv6Loopback()
		}
		l.local, t.byPort[port] = netip.AddrPortFrom(addr, port), l
	}
	return l.local
}

func (b *Broker) deliver(l *lent, dst netip.AddrPort, data []byte) {
	src := b.bindUDP(l, netip.AddrPort{})
	dst = netip.AddrPortFrom(dst.Addr().Unmap(), dst.Port())
	b.lent.mu.Lock()
	inside := b.lent.byPort[dst.Port()]
	b.lent.mu.Unlock()
	if inside != nil && dst.Addr().IsLoopback() {
		_ = replier{inside, netip.AddrPortFrom(dst.Addr(), src.Port())}.Reply(data) // datagrams may be lost
		return
	}
	l.udp.mu.Lock()
	p := l.udp.process
	l.udp.mu.Unlock()
	b.hooks.Packet(flow.Packet{Proto: flow.UDP, Src: src, Dst: dst, Data: data, Process: p, Sender: replier{l, dst}})
}

// replier is the way back to a socket, in the name of from.
type replier struct {
	to   *lent
	from netip.AddrPort
}

func (r replier) Reply(data []byte) error {
	d := r.to.udp
	d.mu.Lock()
	defer d.mu.Unlock()
	err := control(d.ours, func(fd int) error { return unix.Send(fd, data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
	if _, peer := r.to.addresses(); err == nil && !peer.IsValid() {
		const most = 1024 // a process that reads with no address never takes them
		d.sources = append(d.sources[max(len(d.sources)-most, 0):], source{r.from, len(data)})
	}
	return err
}

// Refuse resets a connected socket, by closing the far end with a byte unread.
func (r replier) Refuse() error {
	if _, peer := r.to.addresses(); peer.IsValid() {
		d := r.to.udp
		go func() {
			_ = d.ours.SetReadDeadline(time.Unix(1, 0))
			d.reading.Wait()
			_ = control(d.theirs, func(fd int) error { return unix.Send(fd, []byte{0}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
			d.ours.Close()
		}()
	}
	return nil
}

func (c *call) connectUDP(l *lent, addr []byte) error {
	var peer netip.AddrPort
	if len(addr) >= 2 && binary.NativeEndian.Uint16(addr) != unix.AF_UNSPEC {
		peer = ipAddress(addr)
	}
	c.noteSender(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	// The C library connects to each address to rank them, and expects a source
	// of the same family.
	if l.peer = peer; l.domain == unix.AF_INET6 && peer.Addr().Unmap().Is4() {
		l.local = netip.AddrPortFrom(netip.MustParseAddr("::ffff:127.0.0.1"), l.local.Port())
	}
	return nil
}

func (c *call) noteSender(l *lent) {
	c.bindUDP(l, netip.AddrPort{})
	p := c.caller()
	l.udp.mu.Lock()
	defer l.udp.mu.Unlock()
	l.udp.process = p
}

func (c *call) dispatchUDP(l *lent) (int, error) {
	a := c.args
	_, peer := l.addresses()
	switch c.nr {
	case unix.SYS_SETSOCKOPT:
		return 0, nil
	case unix.SYS_BIND:
		addr, err := c.address(a[1], a[2])
		if err == nil {
			c.hooks.Serving(c.caller(), c.bindUDP(l, ipAddress(addr)).Port(), flow.UDP)
		}
		return 0, err
	case unix.SYS_GETSOCKNAME:
		return 0, c.writeAddress(l.domain, c.bindUDP(l, netip.AddrPort{}), a[1], a[2])
	case unix.SYS_GETPEERNAME:
		if !peer.IsValid() {
			return 0, unix.ENOTCONN
		}
		return 0, c.writeAddress(l.domain, peer, a[1], a[2])
	case unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG:
		return c.sendUDP(l, peer)
	case unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG:
		return c.receiveUDP(l, peer)
	}
	return 0, unix.EOPNOTSUPP
}

func (c *call) sendUDP(l *lent, peer netip.AddrPort) (n int, err error) {
	headers, _, err := c.headers()
	c.noteSender(l)
	for i := 0; i < len(headers) && err == nil; i++ {
		addr, errAddr := c.address(headers[i].name, headers[i].nameLen)
		data, errData := c.gather(headers[i], maxDatagram+1)
		dst := peer
		if len(addr) > 0 {
			dst = ipAddress(addr)
		}
		if err = errors.Join(errAddr, errData); err != nil {
			break
		} else if len(data) > maxDatagram {
			return 0, unix.EMSGSIZE
		} else if !dst.IsValid() {
			return 0, unix.EDESTADDRREQ
		}
		c.deliver(l, dst, data)
		n, err = c.transferred(i, len(data), nil)
	}
	return n, err
}

// receiveUDP answers with one datagram.
func (c *call) receiveUDP(l *lent, peer netip.AddrPort) (int, error) {
	headers, flags, err := c.headers()
	if err != nil || len(headers) == 0 {
		return 0, err
	} else if flags&unix.MSG_ERRQUEUE != 0 {
		return 0, unix.EAGAIN
	}
	d, buf := l.udp, make([]byte, maxDatagram)
	var own, n int
	err = control(d.theirs, func(fd int) (err error) {
		own, err = c.hold(unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3))
		return err
	})
	if err != nil {
		return 0, err
	}
	from := peer
	try := func() (err error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.skipTaken(own)
		if n, _, err = unix.Recvfrom(own, buf, flags&unix.MSG_PEEK|unix.MSG_DONTWAIT); err == nil && len(d.sources) > 0 {
			if from = d.sources[0].from; flags&unix.MSG_PEEK == 0 {
				d.sources = d.sources[1:]
			}
		} else if errors.Is(err, unix.ECONNRESET) || err == nil && !from.IsValid() {
			return unix.ECONNREFUSED
		}
		return err
	}
	answer := func(err error) (int, error) {
		if err == nil {
			n, err = c.scatter(headers[0], l.domain, from, buf[:n])
		}
		return c.transferred(0, n, err)
	}
	if err = try(); !errors.Is(err, unix.EAGAIN) || flags&unix.MSG_DONTWAIT != 0 || !(socket{fd: own}).blocks() {
		return answer(err)
	}
	c.later = func() (int, error) {
		return answer(c.until(own, unix.POLLIN, socket{fd: own}.timeout(unix.SO_RCVTIMEO), try))
	}
	return 0, nil
}

// scatter writes a datagram and its source where the call asked for them.
func (c *call) scatter(h header, domain int, from netip.AddrPort, data []byte) (int, error) {
	vectors, err := c.vectors(h)
	rest := bytes.NewBuffer(data)
	for _, v := range vectors {
		err = errors.Join(err, c.write(v.base, rest.Next(int(min(v.size, maxDatagram)))))
	}
	sizeAddr := h.nameLen // for recvfrom, an address
	if c.nr != unix.SYS_RECVFROM {
		sizeAddr = c.args[1] + uint64(unsafe.Offsetof(h.nameLen))
		var flags uint32
		if rest.Len() > 0 {
			flags = unix.MSG_TRUNC
		}
		// No control messages, and then the flags.
		err = errors.Join(err, c.write(c.args[1]+uint64(unsafe.Offsetof(h.controlLen)), memory([]uint32{0, 0, flags})))
	}
	if h.name != 0 && err == nil {
		err = c.writeAddress(domain, from, h.name, sizeAddr)
	}
	return len(data) - rest.Len(), err
}
