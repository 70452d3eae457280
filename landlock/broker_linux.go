package landlock

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// Broker makes the filtered calls of one process tree.
type Broker struct {
	plan     Plan
	hooks    Hooks
	listener int
	init     string // the /proc folder of the tree's first process
	proc     int    // the host's /proc
	self     int    // the host's /proc/self/fd
	root     int    // the tree's root
	hostRoot int
	stdio    [3]ID

	begun atomic.Bool
	// nested is set once the tree has made a user namespace. Until then every
	// process has the same root and sees every file under its real name.
	nested atomic.Bool
	// confined is set once a process has put itself under Landlock.
	confined atomic.Bool
	// names is held alone to move a name or to create a link, which changes
	// what other paths mean, and shared by any other change.
	names sync.RWMutex

	pool      pool
	umasks    umasks
	processes tracker
	made      madeSet
	lent      lentTable
	views     viewSet
}

// NewBroker takes over the listener that Restrict gave the process init.
func NewBroker(init, listener int, plan Plan, hooks Hooks) (*Broker, error) {
	b := &Broker{plan: plan, hooks: hooks, listener: listener, init: "/proc/" + strconv.Itoa(init)}
	// Root would otherwise lend the tree powers that it was stripped of.
	if os.Geteuid() == 0 {
		if err := dropCapabilities(); err != nil {
			return nil, err
		}
	}
	for path, fd := range map[string]*int{"/proc": &b.proc, "/proc/self/fd": &b.self, b.init + "/root/": &b.root, "/": &b.hostRoot} {
		var err error
		if *fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
	}
	for fd := range b.stdio {
		if st, err := statFD(fd); err == nil {
			b.stdio[fd] = idOf(&st)
		}
	}
	// Keeps the process and the broker on one processor. Before Linux 6.6
	// calls are merely slower.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	b.umasks.own = unix.Umask(0o077)
	unix.Umask(b.umasks.own)
	b.lent = lentTable{byInode: map[uint64]*lent{}, byPort: map[uint16]*lent{}, abstract: map[string]uint64{}, sweepAt: 128}
	return b, b.processes.start(plan.Tag, b.proc)
}

// Begin says that the hooks are ready. Until then the tree can only connect.
func (b *Broker) Begin() { b.begun.Store(true) }

// Process returns the process that Hooks.Tag was given id for, or nil.
func (b *Broker) Process(id uint32) *flow.Process {
	if n := b.processes.get(id); n != nil {
		return n.process
	}
	return nil
}

func (b *Broker) ioctl(request uintptr, arg unsafe.Pointer) (int, error) {
	r, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(b.listener), request, uintptr(arg))
	if errno != 0 {
		return 0, errno
	}
	return int(r), nil
}

func (c *call) dispatch() (int, error) {
	a := c.args
	if !c.begun.Load() && c.nr != unix.SYS_SOCKET && c.nr != unix.SYS_CONNECT {
		return 0, unix.EACCES
	}
	switch c.nr {
	case unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_SETSOCKOPT,
		unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG:
		if c.plan.Shared {
			return c.dispatchShared()
		}
	}
	switch c.nr {
	case unix.SYS_OPENAT:
		return 0, c.open(pathArg{a[0], a[1]}, int(int32(a[2])), uint32(a[3]))
	case unix.SYS_OPENAT2:
		return 0, c.openat2(pathArg{a[0], a[1]}, a[2], a[3])
	case unix.SYS_MKDIRAT:
		return 0, c.mkdir(pathArg{a[0], a[1]}, uint32(a[2]))
	case unix.SYS_MKNODAT:
		return 0, c.mknod(pathArg{a[0], a[1]}, uint32(a[2]))
	case unix.SYS_SYMLINKAT:
		return 0, c.symlink(a[0], pathArg{a[1], a[2]})
	case unix.SYS_UNLINKAT:
		return 0, c.unlink(pathArg{a[0], a[1]}, int(int32(a[2])))
	case unix.SYS_LINKAT:
		return 0, c.link(pathArg{a[0], a[1]}, pathArg{a[2], a[3]}, int(int32(a[4])))
	case unix.SYS_RENAMEAT:
		return 0, c.rename(pathArg{a[0], a[1]}, pathArg{a[2], a[3]}, 0)
	case unix.SYS_RENAMEAT2:
		return 0, c.rename(pathArg{a[0], a[1]}, pathArg{a[2], a[3]}, uint(uint32(a[4])))
	case unix.SYS_TRUNCATE:
		return 0, c.truncate(pathArg{atCwd, a[0]}, int64(a[1]))
	case unix.SYS_FCHMODAT:
		return 0, c.chmod(pathArg{a[0], a[1]}, uint32(a[2]), 0)
	case unix.SYS_FCHMODAT2:
		return 0, c.chmod(pathArg{a[0], a[1]}, uint32(a[2]), int(int32(a[3])))
	case unix.SYS_FCHMOD:
		return 0, c.chmod(pathArg{a[0], 0}, uint32(a[1]), unix.AT_EMPTY_PATH)
	case unix.SYS_UTIMENSAT:
		return 0, c.utimes(pathArg{a[0], a[1]}, a[2], int(int32(a[3])))
	case unix.SYS_FACCESSAT:
		return 0, c.access(pathArg{a[0], a[1]}, uint32(a[2]), 0)
	case unix.SYS_FACCESSAT2:
		return 0, c.access(pathArg{a[0], a[1]}, uint32(a[2]), int(int32(a[3])))
	case unix.SYS_CONNECT:
		return 0, c.connect(a[0], a[1], a[2])
	case unix.SYS_LISTEN:
		return 0, c.listen(a[0])
	case unix.SYS_BIND:
		return 0, c.bind(a[0], a[1], a[2])
	case unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG:
		return c.send()
	case unix.SYS_EXECVE:
		return 0, c.exec(pathArg{atCwd, a[0]}, a[1], 0)
	case unix.SYS_EXECVEAT:
		return 0, c.exec(pathArg{a[0], a[1]}, a[2], int(int32(a[4])))
	case unix.SYS_CLONE, unix.SYS_UNSHARE:
		c.nested.Store(true)
		return 0, errProceed
	case unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_SETAFFINITY:
		return 0, c.onOwnProcess(a[0])
	case unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET:
		return 0, c.onOwnProcess(a[1])
	case unix.SYS_MOUNT:
		return 0, c.mount(a[0], a[1], a[2], a[3], a[4])
	case unix.SYS_UMASK:
		c.umasks.changing()
		return 0, errProceed
	case unix.SYS_LANDLOCK_RESTRICT_SELF:
		return 0, c.confine(a[0])
	case unix.SYS_PRCTL:
		return 0, c.join(a[1], a[2])
	}
	return 0, unix.ENOSYS
}

func (c *call) join(addr, size uint64) error {
	const maxRequest = 8 << 20
	if size == 0 {
		return nil // only asking whether there is a run
	} else if size > maxRequest {
		return unix.E2BIG
	}
	request, err := c.bytes(addr, size)
	if err != nil {
		return err
	}
	p := c.caller()
	if p == nil {
		return unix.ESRCH
	}
	return c.hooks.Join(p, request)
}
