package landlock

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// atCwd is AT_FDCWD as a register holds it.
const atCwd = 1<<32 + unix.AT_FDCWD

var (
	// errProceed lets the kernel make the call. It is only for calls that can do
	// no harm whatever their arguments turn into.
	errProceed = errors.New("proceed")
	// errAnswered means that the process has had its answer.
	errAnswered = errors.New("answered")
)

// result is the success of a call that returns a number, where an error is
// expected.
type result int

func (result) Error() string { return "success" }

// errRestart is the kernel's ERESTARTSYS: restart the call or fail it with
// EINTR, as the pending signal's handler asks.
const errRestart = unix.Errno(512)

// call is one system call of a thread that waits for its answer.
type call struct {
	*Broker
	id   uint64
	tid  int
	nr   int32
	args [6]uint64

	executable bool   // the file being opened is
	resolve    uint64 // the RESOLVE_ flags of openat2

	page   []byte // scratch
	held   []int  // descriptors to close with the answer
	status string // /proc/tid/status, once read
	pidfd  int    // 0 until opened
	rootFD int    // 0 until opened
	// later, if set, gives the answer from another goroutine, as it may block.
	later func() (int, error)
}

// finish answers the call.
func (c *call) finish(value int, err error) {
	reply := struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: c.id}
	errno := unix.EACCES
	number := result(value)
	switch {
	case err == nil || errors.As(err, &number):
		reply.value = int64(number)
	case errors.Is(err, errProceed):
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	default:
		errors.As(err, &errno)
		reply.errno = -int32(errno)
	}
	// First, so that no copy of a pipe or socket outlives the process's own.
	for _, fd := range c.held {
		unix.Close(fd)
	}
	for !errors.Is(err, errAnswered) {
		// Any other error means that the process has died.
		if _, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply)); !errors.Is(err, unix.EINTR) {
			break
		}
	}
}

// hold has fd closed when the call is answered.
func (c *call) hold(fd int, err error) (int, error) {
	if err == nil {
		c.held = append(c.held, fd)
	}
	return fd, err
}

// spare reserves a descriptor for the helper to replace.
func (c *call) spare() (int, error) {
	return c.hold(unix.FcntlInt(uintptr(c.root), unix.F_DUPFD_CLOEXEC, 3))
}

// waiting fails if the thread has died, when its id may be another's.
func (c *call) waiting() error {
	for {
		if _, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id)); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// until repeats try, which must not block, while it gives EAGAIN and any limit
// has not passed. Between tries it waits for events on fd, and gives way to a signal as a blocking call would.
func (c *call) until(fd int, events int16, limit time.Duration, try func() error) error {
	start := time.Now()
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if err := try(); !errors.Is(err, unix.EAGAIN) || limit > 0 && time.Since(start) > limit {
			return err
		}
		if err := c.waiting(); err != nil {
			return err
		}
		if c.signalled() {
			return errRestart
		}
		timeout := unix.NsecToTimespec(int64(pause))
		_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: events}}, &timeout, nil) // try tells
	}
}

// signalled reports whether a signal waits for this thread.
func (c *call) signalled() bool {
	c.status = ""
	pending := c.number("SigPnd", 16)
	if c.alone() {
		pending |= c.number("ShdPnd", 16)
	} else if c.number("Tgid", 10) == uint64(c.tid) {
		// The kernel picks the first thread for these, but not for a child's end.
		pending |= c.number("ShdPnd", 16) &^ (1 << (unix.SIGCHLD - 1))
	}
	return pending&^c.number("SigBlk", 16) != 0
}

// alone reports whether the process has no other thread.
func (c *call) alone() bool {
	var st unix.Stat_t
	return unix.Fstatat(c.proc, c.procPath("task"), &st, 0) == nil && st.Nlink == 3
}

func (c *call) procPath(name string) string { return strconv.Itoa(c.tid) + "/" + name }

// procOpen pins what a link in the thread's /proc folder leads to.
func (c *call) procOpen(name string) (int, error) {
	return c.hold(unix.Openat(c.proc, c.procPath(name), unix.O_PATH|unix.O_CLOEXEC, 0))
}

// procText returns the start of a file in the thread's /proc folder.
func (c *call) procText(name string) string {
	fd, err := unix.Openat(c.proc, c.procPath(name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	n, _ := unix.Read(fd, c.page)
	return string(c.page[:max(n, 0)])
}

// field returns a line of the thread's status, or "" if it has died.
func (c *call) field(name string) string {
	if c.status == "" {
		c.status = c.procText("status")
	}
	_, rest, _ := strings.Cut(c.status, "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (c *call) number(name string, base int) uint64 {
	n, _ := strconv.ParseUint(c.field(name), base, 64)
	return n
}

// descriptor returns a copy of one of the thread's descriptors.
func (c *call) descriptor(fd uint64) (int, error) {
	// Containers forbid taking one. For a path, the place is enough.
	if c.plan.Shared {
		pinned, err := c.procOpen("fd/" + strconv.Itoa(int(int32(fd))))
		if err != nil {
			return -1, unix.EBADF
		}
		return pinned, nil
	}
	if c.pidfd == 0 {
		const pidfdThread = unix.O_EXCL // Linux 6.9
		pidfd, err := c.hold(unix.PidfdOpen(c.tid, pidfdThread))
		if errors.Is(err, unix.EINVAL) {
			pidfd, err = c.hold(unix.PidfdOpen(int(c.number("Tgid", 10)), 0))
		}
		if err != nil {
			return -1, err
		}
		c.pidfd = pidfd
	}
	return c.hold(unix.PidfdGetfd(c.pidfd, int(int32(fd)), 0))
}

// read copies from the process's memory, up to where that stops being mapped.
func (c *call) read(addr uint64, buf []byte) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	return unix.ProcessVMReadv(c.tid, []unix.Iovec{{Base: &buf[0], Len: uint64(len(buf))}}, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(buf)}}, 0)
}

// write copies into the process's memory.
func (c *call) write(addr uint64, data []byte) error {
	if err := c.waiting(); err != nil || len(data) == 0 {
		return err
	}
	_, err := unix.ProcessVMWritev(c.tid, []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(data)}}, 0)
	return err
}

// fill copies exactly len(buf) bytes.
func (c *call) fill(addr uint64, buf []byte) error {
	if n, err := c.read(addr, buf); err != nil || n == len(buf) {
		return err
	}
	return unix.EFAULT
}

// bytes copies size bytes, which the caller has bounded.
func (c *call) bytes(addr, size uint64) ([]byte, error) {
	buf := make([]byte, size)
	return buf, c.fill(addr, buf)
}

// memory is the bytes of values that hold no Go pointer.
func memory[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(values[0])))
}

// text copies a C string of fewer than limit bytes.
func (c *call) text(addr uint64, limit int) (string, error) {
	var text []byte
	// Most paths are short, and copying a whole page shows.
	for buf := c.page[:256]; len(text) < limit; buf = c.page {
		n, err := c.read(addr+uint64(len(text)), buf)
		if err != nil {
			return "", err
		}
		part, _, ended := bytes.Cut(buf[:n], []byte{0})
		if ended && text == nil {
			return string(part), nil
		}
		if text = append(text, part...); ended && len(text) < limit {
			return string(text), nil
		}
	}
	return "", unix.ENAMETOOLONG
}
