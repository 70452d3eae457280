package gateway

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// direct returns c with reads and writes that bypass Go's scheduler. They never
// block, but on loopback a write also does the receiver's work, and takes long
// enough for the runtime to move the processor to another thread and back.
func direct(c net.Conn) io.ReadWriter {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return c
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return c
	}
	d := new(directConn)
	d.in.wait, d.out.wait = raw.Read, raw.Write
	d.in.nr, d.out.nr = syscall.SYS_READ, syscall.SYS_WRITE
	d.in.step, d.out.step = d.in.transfer, d.out.transfer
	return d
}

type directConn struct {
	in, out direction
}

// direction holds a call's arguments, so that no closure is made for each.
type direction struct {
	mu    sync.Mutex
	nr    uintptr
	wait  func(func(fd uintptr) bool) error
	step  func(fd uintptr) bool
	buf   []byte
	n     int
	errno syscall.Errno
}

func (d *direction) transfer(fd uintptr) (done bool) {
	for {
		n, _, errno := syscall.RawSyscall(d.nr, fd, uintptr(unsafe.Pointer(&d.buf[d.n])), uintptr(len(d.buf)-d.n))
		switch errno {
		case syscall.EINTR:
		case syscall.EAGAIN:
			return false
		case 0:
			if d.n += int(n); d.nr == syscall.SYS_READ || d.n == len(d.buf) {
				return true
			}
		default:
			d.errno = errno
			return true
		}
	}
}

func (d *direction) run(op string, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.buf, d.n, d.errno = p, 0, 0
	err := d.wait(d.step)
	if d.buf = nil; d.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, d.errno)}
	} else if err == nil && d.n == 0 {
		err = io.EOF
	}
	return d.n, err
}

func (d *directConn) Read(p []byte) (int, error)  { return d.in.run("read", p) }
func (d *directConn) Write(p []byte) (int, error) { return d.out.run("write", p) }
