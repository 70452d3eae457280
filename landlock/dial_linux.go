package landlock

import (
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Dial connects to a TCP server that listens inside the run.
func (b *Broker) Dial(to netip.AddrPort) (net.Conn, error) {
	if b.plan.Shared {
		return net.Dial("tcp", to.String())
	}
	var domain int
	var addr unix.Sockaddr
	if to.Addr().Is4() {
		domain, addr = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	} else {
		domain, addr = unix.AF_INET6, &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	}
	fd, err := unix.FcntlInt(uintptr(b.root), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	err = b.enter("net", sys(unix.SYS_SOCKET, num(domain), num(unix.SOCK_STREAM|unix.SOCK_CLOEXEC)).into(fd))
	file := os.NewFile(uintptr(fd), "inside")
	defer file.Close()
	if err == nil {
		err = unix.Connect(fd, addr)
	}
	if err != nil {
		return nil, err
	}
	return net.FileConn(file)
}
