package redirect

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// diag asks one network namespace about its sockets.
type diag struct {
	mu sync.Mutex
	fd int
}

func openDiag() (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return -1, fmt.Errorf("open sock_diag: %w", err)
	}
	return fd, nil
}

// listens reports whether a packet to dst would find a socket.
func (d *diag) listens(proto int, dst netip.AddrPort) bool {
	_, found := d.listener(proto, dst)
	return found
}

// listener returns the inode of that socket.
func (d *diag) listener(proto int, dst netip.AddrPort) (inode uint64, found bool) {
	// struct inet_diag_req_v2. UDP's lookup swaps the two ends, so both are dst;
	// no connected socket has equal ends, which leaves the listeners.
	q := make([]byte, 56)
	q[0], q[1] = unix.AF_INET6, byte(proto)
	if dst.Addr().Is4() {
		q[0] = unix.AF_INET
	}
	binary.BigEndian.PutUint16(q[8:], dst.Port())
	binary.BigEndian.PutUint16(q[10:], dst.Port())
	copy(q[12:], dst.Addr().AsSlice())
	copy(q[28:], dst.Addr().AsSlice())
	binary.NativeEndian.PutUint32(q[44:], 1)          // on loopback
	binary.NativeEndian.PutUint64(q[48:], ^uint64(0)) // any cookie
	req := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, 0)
	req.AddRawData(q)

	d.mu.Lock()
	defer d.mu.Unlock()
	const inodeOffset = 68          // in struct inet_diag_msg
	reply, _ := exchange(d.fd, req) // the usual error is that there is none
	if len(reply) < inodeOffset+4 {
		return 0, false
	}
	return uint64(binary.NativeEndian.Uint32(reply[inodeOffset:])), true
}

// exchange sends a request that the kernel answers at once, with one message.
// It returns that message, unless it is only an acknowledgement.
func exchange(fd int, req *nl.NetlinkRequest) ([]byte, error) {
	if _, err := unix.Write(fd, req.Serialize()); err != nil {
		return nil, err
	}
	var reply [512]byte
	n, err := unix.Read(fd, reply[:])
	switch {
	case err != nil:
		return nil, err
	case n < unix.NLMSG_HDRLEN+4:
		return nil, errors.New("short netlink reply")
	case binary.NativeEndian.Uint16(reply[4:]) != unix.NLMSG_ERROR:
		return reply[unix.NLMSG_HDRLEN:n], nil
	}
	if code := int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:])); code != 0 {
		return nil, unix.Errno(-code)
	}
	return nil, nil
}
