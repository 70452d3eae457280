package landlock

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// A tree that shares the host's namespaces has no mounts beneath the broker, and
// sees the host's /proc and /dev. Landlock and the checks here take their place.

// scopeABI is the first Landlock that keeps signals in.
const scopeABI = 6

// Lacks lists what a tree that shares the host's namespaces cannot be given on
// this kernel, or says why it cannot be confined at all.
func Lacks() ([]string, error) {
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return nil, fmt.Errorf("use Landlock (needs lsm=landlock): %w", err)
	}
	lacks := []string{"nested-sandboxes", "private-loopback", "private-ipc", "unix-datagrams", "socket-options", "file-times", "mounted-views"}
	if abi < scopeABI {
		lacks = append(lacks, "signal-scope")
	}
	return lacks, nil
}

// enterDomain keeps the process from tracing or signalling any other, and from
// writing where the broker has not opened the file.
func enterDomain(p Plan) error {
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return fmt.Errorf("use Landlock: %w", err)
	}
	const changes = ll.AccessFSWriteFile | ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeChar | ll.AccessFSMakeDir |
		ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeBlock | ll.AccessFSMakeSym
	attr := ll.RulesetAttr{HandledAccessFS: changes}
	if abi >= scopeABI {
		attr.Scoped = ll.ScopeSignal
	}
	ruleset, err := ll.LandlockCreateRuleset(&attr, 0)
	if err != nil {
		return fmt.Errorf("create a Landlock ruleset: %w", err)
	}
	defer unix.Close(ruleset)
	// Files without a name are the only ones that a process opens for itself.
	for _, dir := range p.Writable {
		if fd, failed := unix.Open(dir, pinFlags, 0); failed == nil {
			err = cmp.Or(err, ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{AllowedAccess: ll.AccessFSWriteFile, ParentFd: fd}, 0), unix.Close(fd))
		}
	}
	if err = cmp.Or(err, ll.AllThreadsPrctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err == nil {
		err = ll.AllThreadsLandlockRestrictSelf(ruleset, 0)
	}
	if err != nil {
		return fmt.Errorf("enter a Landlock domain: %w", err)
	}
	return nil
}

// sharedFilter goes before the usual rules. The tree can hold no socket that
// sends to an address of its own choice: only connect reaches anything.
func sharedFilter(on func(nr int, parts ...program), ask, allow program) {
	refused, unsupported, ignored := fail(unix.EPERM), fail(unix.EOPNOTSUPP), fail(0)
	on(unix.SYS_SOCKET, ask)
	on(unix.SYS_SOCKETPAIR, ifAny(1, unix.SOCK_DGRAM, unsupported), ifEqual(0, unix.AF_UNIX, allow), unsupported) // SOCK_RAW has that bit too
	on(unix.SYS_SENDTO, ifAny(3, unix.MSG_FASTOPEN, unsupported), ifNull(4, allow), ask)
	on(unix.SYS_SENDMSG, ifAny(2, unix.MSG_FASTOPEN, unsupported), ifEqual(2, HandOverFlags, allow), ask)
	on(unix.SYS_SENDMMSG, ifAny(3, unix.MSG_FASTOPEN, unsupported), ask)
	on(unix.SYS_RECVFROM, ifNull(4, allow), ask)
	for _, nr := range []int{unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME} {
		on(nr, ask)
	}
	// Sharing a port would let the tree listen in on a server of the host.
	on(unix.SYS_SETSOCKOPT, ifEqual(1, unix.SOL_SOCKET, slices.Concat(ifEqual(2, unix.SO_REUSEPORT, ignored), allow)), ifEqual(1, unix.SOL_TCP, allow), ask)
	// The broker could no longer read the process.
	on(unix.SYS_PRCTL, ifEqual(0, unix.PR_SET_DUMPABLE, ignored), ifEqual(0, joinOption, ask), allow)
	on(unix.SYS_PRLIMIT64, ifNull(2, allow), ifEqual(1, tagResource, ignored), ifEqual(0, 0, allow), refused)
	on(unix.SYS_UNSHARE, ifAny(0, unix.CLONE_NEWUSER, refused), allow)
	on(unix.SYS_CLONE, ifAny(0, unix.CLONE_THREAD, allow), ifAny(0, unix.CLONE_FILES|unix.CLONE_NEWUSER, refused), allow)
	on(unix.SYS_SETNS, refused)
	// Init shares the tree's Landlock domain. A debugger can still start its target.
	on(unix.SYS_PTRACE, ifEqual(0, unix.PTRACE_ATTACH, refused), ifEqual(0, unix.PTRACE_SEIZE, refused), allow)
	on(unix.SYS_PROCESS_VM_WRITEV, refused)
	on(unix.SYS_PIDFD_GETFD, refused)
	for _, nr := range []int{unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_SETAFFINITY} {
		on(nr, ifEqual(0, 0, allow), ask)
	}
	const ioprioProcess = 1
	on(unix.SYS_SETPRIORITY, ifEqual(0, unix.PRIO_PROCESS, ask), refused)
	on(unix.SYS_IOPRIO_SET, ifEqual(0, ioprioProcess, ask), refused)
	// An access list is a file's mode by another name.
	for _, nr := range []int{unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT, unix.SYS_FILE_SETATTR} {
		on(nr, unsupported)
	}
	// The broker could not get at the ruleset, and would open files past it.
	on(unix.SYS_LANDLOCK_CREATE_RULESET, fail(unix.ENOSYS))
}

// HandOverFlags mark the sendmsg that gives the broker its listener, and so
// cannot wait for it.
const HandOverFlags = unix.MSG_CONFIRM | unix.MSG_DONTROUTE | unix.MSG_NOSIGNAL

// onOwnProcess lets a call go on if the process that it names is the tree's.
func (c *call) onOwnProcess(pid uint64) error {
	if int32(pid) != 0 && c.processes.tagOf(int(int32(pid))) == 0 {
		return unix.EPERM
	}
	return errProceed
}

// locateShared finishes locate for the host's /proc and /dev.
func (c *call) locateShared(o *object) error {
	switch {
	case o.inProc != "":
		first, _, _ := strings.Cut(o.inProc[1:], "/")
		if pid, err := strconv.Atoi(first); err == nil && c.processes.tagOf(pid) == 0 {
			return unix.EACCES
		}
		o.free = true
	case slices.Contains(c.stdio[:], o.ID) && o.Mode&fs.ModeDevice == 0:
	case o.Mode&(fs.ModeDevice|fs.ModeIrregular) != 0:
		isKnown := func(device string) bool { return within(o.Path, device) }
		if !o.isTerminalMaker() && !c.made.has(o.ID) && !slices.ContainsFunc(hostDevices(), isKnown) {
			return unix.EACCES
		}
		o.free = true
	default:
		o.free = within(o.Path, "/dev/shm") || within(o.Path, c.plan.Runtime())
	}
	return nil
}

// isTerminalMaker reports whether o is /dev/ptmx.
func (o *object) isTerminalMaker() bool {
	return o.Mode&fs.ModeCharDevice != 0 && o.stat.Rdev_major == 5 && o.stat.Rdev_minor == 2
}

// Adopt lets the tree open the terminal whose other end is master.
func (b *Broker) Adopt(master int) error {
	if !b.plan.Shared {
		return nil // it has terminals of its own
	}
	n, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	return b.made.add(b.root, filepath.Join("dev/pts", strconv.Itoa(int(n))))
}
