package landlock

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxSend    = 8 << 20 // a stream takes the rest in a later call
	maxControl = 64 << 10
	maxVectors = 1024 // UIO_MAXIOV
)

// header is struct mmsghdr, which starts with a struct msghdr.
type header struct {
	name, nameLen       uint64
	vectors, vectorLen  uint64
	control, controlLen uint64
	_, sent             uint64 // the flags come first
}

type vector struct{ base, size uint64 }

// message is a copy of what the process wants to send.
type message struct {
	addr, data, control []byte
}

// send serves sendto, sendmsg and sendmmsg. A Unix datagram can be addressed to
// any socket of the host, and a second thread could swap such a socket in for
// the one that was checked. So only a lone thread makes its own call.
func (c *call) send() (int, error) {
	s, err := c.socket(c.args[0])
	if err != nil {
		return 0, err
	}
	headers, flags, err := c.headers()
	if err != nil || len(headers) == 0 {
		return 0, err
	}
	if (s.domain != unix.AF_UNIX || s.kind != unix.SOCK_DGRAM) && c.alone() {
		if addr, err := c.address(headers[0].name, headers[0].nameLen); err == nil && s.isIP() {
			if _, err := c.route(s, addr); err != nil {
				return 0, err
			}
		}
		return 0, errProceed
	}
	blocks := flags&unix.MSG_DONTWAIT == 0 && s.blocks()
	for i, h := range headers {
		m, err := c.message(s, h)
		var n int
		if err == nil {
			n, err = c.transmit(s, m, flags)
		}
		if i == 0 && blocks && (errors.Is(err, unix.EAGAIN) || err == nil && n < len(m.data)) {
			c.later = func() (int, error) { return c.sendRest(s, m, n, flags) }
			return 0, nil
		}
		if err != nil && i > 0 {
			return i, nil
		}
		if n, err = c.transferred(i, n, err); err != nil || i == len(headers)-1 {
			return n, err
		}
	}
	return 0, nil
}

// transferred turns the outcome of message i into the call's result.
func (c *call) transferred(i, n int, err error) (int, error) {
	if err != nil || c.nr != unix.SYS_SENDMMSG && c.nr != unix.SYS_RECVMMSG {
		return n, err
	}
	at := uintptr(i)*unsafe.Sizeof(header{}) + unsafe.Offsetof(header{}.sent)
	return i + 1, c.write(c.args[1]+uint64(at), memory([]uint32{uint32(n)}))
}

// sendRest finishes the first message on a blocking socket that took n bytes.
func (c *call) sendRest(s socket, m message, n, flags int) (int, error) {
	err := c.until(s.fd, unix.POLLOUT, s.timeout(unix.SO_SNDTIMEO), func() error {
		rest := m
		if n > 0 {
			rest = message{data: m.data[n:]}
		}
		more, err := c.transmit(s, rest, flags)
		if n += more; err == nil && n < len(m.data) {
			return unix.EAGAIN
		}
		return err
	})
	if n > 0 {
		err = nil
	}
	return c.transferred(0, n, err)
}

func (c *call) headers() (headers []header, flags int, err error) {
	a := c.args
	switch c.nr {
	case unix.SYS_SENDTO, unix.SYS_RECVFROM:
		headers, flags = []header{{name: a[4], nameLen: a[5]}}, int(int32(a[3]))
	case unix.SYS_SENDMSG, unix.SYS_RECVMSG:
		headers, flags = make([]header, 1), int(int32(a[2]))
		err = c.fill(a[1], memory(headers)[:unix.SizeofMsghdr])
	default:
		headers, flags = make([]header, min(uint32(a[2]), maxVectors)), int(int32(a[3]))
		err = c.fill(a[1], memory(headers))
	}
	for i := range headers {
		if headers[i].name == 0 {
			headers[i].nameLen = 0
		}
	}
	return headers, flags, err
}

func (c *call) vectors(h header) ([]vector, error) {
	if c.nr == unix.SYS_SENDTO || c.nr == unix.SYS_RECVFROM {
		return []vector{{c.args[1], c.args[2]}}, nil
	} else if h.vectorLen > maxVectors {
		return nil, unix.EMSGSIZE
	}
	vectors := make([]vector, h.vectorLen)
	return vectors, c.fill(h.vectors, memory(vectors))
}

// gather copies a message's data, up to limit bytes.
func (c *call) gather(h header, limit int) (data []byte, err error) {
	vectors, err := c.vectors(h)
	for i := 0; i < len(vectors) && err == nil; i++ {
		var part []byte
		part, err = c.bytes(vectors[i].base, min(vectors[i].size, uint64(limit-len(data))))
		data = append(data, part...)
	}
	return data, err
}

func (c *call) message(s socket, h header) (m message, err error) {
	if m.data, err = c.gather(h, maxSend); err != nil {
		return m, err
	} else if h.controlLen > maxControl || len(m.data) == maxSend && s.kind != unix.SOCK_STREAM {
		return m, unix.EMSGSIZE
	}
	// With an address, netlink would go by the broker's privileges alone.
	if s.domain != unix.AF_NETLINK {
		if m.addr, err = c.address(h.name, h.nameLen); err != nil {
			return m, err
		}
		if m.addr, err = c.route(s, m.addr); err != nil {
			return m, err
		}
	}
	m.control, err = c.control(h)
	return m, err
}

// control copies control messages, with the broker's copies of descriptors.
func (c *call) control(h header) ([]byte, error) {
	raw, err := c.bytes(h.control, h.controlLen)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(raw)
	if err != nil {
		return nil, unix.EINVAL
	}
	var control []byte
	for _, m := range messages {
		switch kind := m.Header.Type; {
		case m.Header.Level != unix.SOL_SOCKET:
		case kind == unix.SO_MARK:
			return nil, unix.EPERM // would pass for another process
		case kind == unix.SCM_CREDENTIALS:
			continue // its ids mean nothing to the broker; the kernel supplies others
		case kind == unix.SCM_RIGHTS:
			for rest := m.Data; len(rest) >= 4; rest = rest[4:] {
				fd, err := c.descriptor(uint64(binary.NativeEndian.Uint32(rest)))
				if err != nil {
					return nil, err
				}
				binary.NativeEndian.PutUint32(rest, uint32(fd))
			}
		}
		// Built anew, so that the kernel cannot find more in it than was seen here.
		control = append(append(control, memory([]unix.Cmsghdr{m.Header})...), m.Data...)
		control = append(control, make([]byte, unix.CmsgSpace(len(m.Data))-unix.CmsgLen(len(m.Data)))...)
	}
	return control, nil
}

// transmit sends without blocking.
func (c *call) transmit(s socket, m message, flags int) (int, error) {
	data := unix.Iovec{Base: unsafe.SliceData(m.data), Len: uint64(len(m.data))}
	msg := unix.Msghdr{Iov: &data, Iovlen: 1, Control: unsafe.SliceData(m.control), Controllen: uint64(len(m.control))}
	if len(m.addr) > 0 {
		msg.Name, msg.Namelen = &m.addr[0], uint32(len(m.addr))
	}
	if err := c.waiting(); err != nil {
		return 0, err
	}
	n, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&msg)), uintptr(flags&^unix.MSG_ZEROCOPY|unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL))
	if errno == 0 {
		return int(n), nil
	}
	if errno == unix.EPIPE && flags&unix.MSG_NOSIGNAL == 0 && s.kind == unix.SOCK_STREAM {
		_ = unix.Tgkill(int(c.number("Tgid", 10)), c.tid, unix.SIGPIPE) // as the kernel would
	}
	return 0, errno
}
