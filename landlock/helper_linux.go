package landlock

import (
	"errors"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Only a process with one thread can enter a user namespace. For the few calls
// that must be made inside one, the broker forks a helper that shares its
// descriptors, makes a prepared list of system calls, and exits.

// step is one system call.
type step struct {
	nr   uintptr
	args [5]argument
	// keep, if not 0, is a descriptor for the call's result to replace.
	keep int
}

// argument is a number, or a pointer to data if that is set.
type argument struct {
	number uintptr
	data   []byte
}

func num(n int) argument    { return argument{number: uintptr(n)} }
func str(s string) argument { return argument{data: append([]byte(s), 0)} }

func sys(nr uintptr, args ...argument) step {
	s := step{nr: nr}
	copy(s.args[:], args)
	return s
}

func (s step) into(fd int) step {
	s.keep = fd
	return s
}

// blockSignals keeps signals from the calling thread until unblock is called.
func blockSignals() (unblock func()) {
	runtime.LockOSThread()
	var all, old unix.Sigset_t
	all.Val[0] = ^uint64(1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGFPE-1)) // faults must still panic
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old)                               // the arguments are valid
	return func() {
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil)
		runtime.UnlockOSThread()
	}
}

// runHelper makes the steps in a new process, up to the first that fails.
func runHelper(steps ...step) error {
	unblock := blockSignals()
	pid, errno := fork(steps)
	unblock()
	if errno != 0 {
		return errno
	}
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(int(pid), &status, unix.WALL, nil); err == nil {
			break
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	if !status.Exited() {
		return unix.EIO
	} else if code := status.ExitStatus(); code != 0 {
		return unix.Errno(code)
	}
	return nil
}

// fork's child has no Go runtime, so it must not allocate or grow its stack.
//
//go:norace
//go:nocheckptr
//go:nosplit
func fork(steps []step) (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, unix.CLONE_FILES, 0, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	for i := 0; i < len(steps) && errno == 0; i++ {
		s := &steps[i]
		var a [5]uintptr
		for j := range a {
			if a[j] = s.args[j].number; len(s.args[j].data) > 0 {
				a[j] = uintptr(unsafe.Pointer(&s.args[j].data[0]))
			}
		}
		var r uintptr
		r, _, errno = syscall.RawSyscall6(s.nr, a[0], a[1], a[2], a[3], a[4], 0)
		if errno == 0 && s.nr == unix.SYS_CLONE && r != 0 {
			// The child makes the remaining steps, and its result is the helper's.
			var status uint32
			_, _, _ = syscall.RawSyscall6(unix.SYS_WAIT4, r, uintptr(unsafe.Pointer(&status)), unix.WALL, 0, 0, 0)
			if errno = syscall.Errno(status >> 8 & 0xff); status&0x7f != 0 {
				errno = unix.EIO
			}
			break
		} else if errno == 0 && s.keep != 0 {
			_, _, errno = syscall.RawSyscall6(unix.SYS_DUP3, r, uintptr(s.keep), unix.O_CLOEXEC, 0, 0, 0)
			_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, r, 0, 0, 0, 0, 0)
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, uintptr(errno), 0, 0, 0, 0, 0)
	}
}

// capabilities sets the helper's capabilities.
func capabilities(set uint64) step {
	header := []unix.CapUserHeader{{Version: unix.LINUX_CAPABILITY_VERSION_3}}
	low, high := uint32(set), uint32(set>>32)
	data := []unix.CapUserData{{Effective: low, Permitted: low}, {Effective: high, Permitted: high}}
	return sys(unix.SYS_CAPSET, argument{data: memory(header)}, argument{data: memory(data)})
}

func openNamespace(procDir, kind string) (int, error) {
	return unix.Open(procDir+"/ns/"+kind, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// reopenAsCaller opens a pinned file with the credentials of the process.
func (c *call) reopenAsCaller(pinned, flags int) (int, error) {
	user, err := c.hold(openNamespace("/proc/"+strconv.Itoa(c.tid), "user"))
	if err != nil {
		return -1, err
	}
	result, err := c.spare()
	if err != nil {
		return -1, err
	}
	open := sys(unix.SYS_OPENAT, num(unix.AT_FDCWD), str(selfPath(pinned)), num(flags&^(unix.O_NOFOLLOW|unix.O_CREAT)|unix.O_CLOEXEC))
	return result, runHelper(sys(unix.SYS_SETNS, num(user), num(unix.CLONE_NEWUSER)), capabilities(c.number("CapEff", 16)), open.into(result))
}

// bindFrom binds a socket as a process with that root and working folder would.
func (c *call) bindFrom(root, cwd, sock int, addr []byte) error {
	return c.enter("mnt",
		sys(unix.SYS_FCHDIR, num(root)), sys(unix.SYS_CHROOT, str(".")), sys(unix.SYS_FCHDIR, num(cwd)),
		capabilities(0),
		bindSocketStep(sock, addr),
	)
}

func bindSocketStep(sock int, addr []byte) step {
	return sys(unix.SYS_BIND, num(sock), argument{data: addr}, num(len(addr)))
}

// enter makes the steps with full privilege in one of the run's namespaces.
func (b *Broker) enter(kind string, steps ...step) error {
	if len(steps) == 0 {
		return nil
	}
	var entry []step
	for _, kind := range []string{"user", kind} {
		fd, err := openNamespace(b.init, kind)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		entry = append(entry, sys(unix.SYS_SETNS, num(fd)))
	}
	return runHelper(append(entry, steps...)...)
}
