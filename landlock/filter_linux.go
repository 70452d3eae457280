package landlock

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"
)

// lastKnownCall is the newest system call that this filter was written for.
// A later one might open files or sockets, so it does not exist in a run.
const lastKnownCall = unix.SYS_RSEQ_SLICE_YIELD

// joinOption is the prctl by which a nested run speaks to the broker.
const joinOption = 0x524f4e54 // "RONT"

// Restrict drops every capability of the calling process and puts it, with all
// that it starts, under the filter. It returns the descriptor for NewBroker;
// until a broker serves it, opening a file blocks.
func Restrict(p Plan) (listener int, err error) {
	// The kernel writes a core file by name, behind the broker's back.
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return -1, fmt.Errorf("turn off core files: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return -1, err
	}
	if p.Shared {
		if err := enterDomain(p); err != nil {
			return -1, err
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return -1, fmt.Errorf("set no_new_privs: %w", err)
	}
	code := filter(p.Shared)
	prog := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	// Without WAIT_KILLABLE_RECV a signal would make the process repeat a call
	// that the broker has already made.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV |
		unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return -1, fmt.Errorf("install the seccomp filter (needs Linux 5.19 and no other supervisor): %w", errno)
	}
	return int(fd), nil
}

// dropCapabilities does so on every thread.
func dropCapabilities() error {
	set := &struct {
		header unix.CapUserHeader
		data   [2]unix.CapUserData
	}{header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&set.header)), uintptr(unsafe.Pointer(&set.data)), 0); errno != 0 {
		return fmt.Errorf("drop capabilities: %w", errno)
	}
	return nil
}

// Join asks the run that this process is in to narrow it as request says.
// It reports false if the process is in no run.
func Join(request []byte) (bool, error) {
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, joinOption, uintptr(unsafe.Pointer(unsafe.SliceData(request))), uintptr(len(request)))
	if errno == 0 {
		return true, nil
	} else if errors.Is(errno, unix.EINVAL) {
		return false, nil
	}
	return true, errno
}

type program = []unix.SockFilter

func filter(shared bool) program {
	var (
		allow   = ret(unix.SECCOMP_RET_ALLOW)
		ask     = ret(unix.SECCOMP_RET_USER_NOTIF)
		absent  = fail(unix.ENOSYS)
		refused = fail(unix.EPERM)
		ignored = fail(0)
	)
	code := slices.Concat(
		load(4), jump(unix.BPF_JEQ, auditArch, 1, 0), absent,
		load(0), jump(unix.BPF_JGT, lastKnownCall, 0, 1), absent, // the x32 calls too
	)
	on := func(nr int, parts ...program) {
		block := slices.Concat(parts...)
		code = slices.Concat(code, jump(unix.BPF_JEQ, uint32(nr), 0, len(block)), block)
	}

	if shared {
		sharedFilter(on, ask, allow)
	}
	// An O_PATH descriptor reads nothing; to use it is another call.
	on(unix.SYS_OPENAT, ifAny(2, unix.O_PATH, allow), ask)
	on(unix.SYS_SENDTO, ifNull(4, allow), ask)
	on(unix.SYS_UTIMENSAT, ifNull(1, allow), ask)
	on(unix.SYS_FACCESSAT, ifAny(2, unix.W_OK, ask), allow)
	on(unix.SYS_FACCESSAT2, ifAny(2, unix.W_OK, ask), allow)
	on(unix.SYS_IOCTL, ifEqual(1, unix.TIOCSTI, refused), ifEqual(1, unix.TIOCLINUX, refused), allow)
	on(unix.SYS_PRCTL, ifEqual(0, joinOption, ask), allow)
	on(unix.SYS_PRLIMIT64, ifNull(2, allow), ifEqual(1, tagResource, ignored), allow)
	on(unix.SYS_SETRLIMIT, ifEqual(0, tagResource, ignored), allow)
	on(unix.SYS_UNSHARE, ifAny(0, unix.CLONE_NEWUSER, ask), allow)
	// Only a new file system needs the broker. The old magic number in the flags'
	// upper half overlaps those that change propagation, and then voids them.
	const propagation = unix.MS_SHARED | unix.MS_PRIVATE | unix.MS_SLAVE | unix.MS_UNBINDABLE
	on(unix.SYS_MOUNT, ifAny(3, unix.MS_BIND|unix.MS_REMOUNT|unix.MS_MOVE, allow), ifAny(3, 1<<31, ask), ifAny(3, propagation, allow), ask)
	// Only threads may share descriptors, so that a lone thread's stay put
	// while the broker looks at them.
	on(unix.SYS_CLONE, ifAny(0, unix.CLONE_THREAD, allow), ifAny(0, unix.CLONE_FILES, refused), ifAny(0, unix.CLONE_NEWUSER, ask), allow)
	// Other families, vsock among them, ignore network namespaces.
	for _, nr := range []int{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR} {
		on(nr, ifEqual(0, unix.AF_UNIX, allow), ifEqual(0, unix.AF_INET, allow), ifEqual(0, unix.AF_INET6, allow),
			ifEqual(0, unix.AF_NETLINK, allow), fail(unix.EAFNOSUPPORT))
	}
	for _, nr := range []int{
		unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_EXECVE, unix.SYS_EXECVEAT,
		unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT, unix.SYS_UNLINKAT, unix.SYS_LINKAT,
		unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_TRUNCATE, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHMOD,
		unix.SYS_OPENAT2, unix.SYS_UMASK, unix.SYS_LANDLOCK_RESTRICT_SELF,
	} {
		on(nr, ask)
	}
	legacyFilter(on, ask, allow)
	// These keep their arguments where a filter cannot read them, or reach
	// files and keys without a path. Programs have a fallback for each.
	for _, nr := range []int{
		unix.SYS_CLONE3, unix.SYS_FSOPEN, unix.SYS_OPEN_BY_HANDLE_AT,
		unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	} {
		on(nr, absent)
	}
	return append(code, allow...)
}

func ret(action uint32) program     { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }
func fail(errno unix.Errno) program { return ret(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// load reads a word of struct seccomp_data.
func load(offset int) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(offset)}}
}

func jump(test uint16, k uint32, yes, no int) program {
	return program{{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jt: uint8(yes), Jf: uint8(no)}}
}

// lowWord is the offset of the half of an argument that holds an int.
func lowWord(arg int) int { return 16 + 8*arg }

func ifEqual(arg int, value uint32, then program) program {
	return slices.Concat(load(lowWord(arg)), jump(unix.BPF_JEQ, value, 0, len(then)), then)
}

func ifAny(arg int, bits uint32, then program) program {
	return slices.Concat(load(lowWord(arg)), jump(unix.BPF_JSET, bits, 0, len(then)), then)
}

func ifNull(arg int, then program) program {
	return ifEqual(arg, 0, slices.Concat(load(lowWord(arg)+4), jump(unix.BPF_JEQ, 0, 0, len(then)), then))
}
