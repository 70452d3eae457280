package landlock

import "golang.org/x/sys/unix"

const (
	auditArch = unix.AUDIT_ARCH_X86_64
	largeFile = 0o100000 // O_LARGEFILE, as the kernel has it
)

// legacyFilter covers the calls that newer architectures lack.
func legacyFilter(on func(nr int, parts ...program), ask, allow program) {
	on(unix.SYS_OPEN, ifAny(1, unix.O_PATH, allow), ask)
	on(unix.SYS_ACCESS, ifAny(1, unix.W_OK, ask), allow)
	for _, nr := range []int{
		unix.SYS_CREAT, unix.SYS_MKDIR, unix.SYS_MKNOD, unix.SYS_SYMLINK, unix.SYS_UNLINK,
		unix.SYS_RMDIR, unix.SYS_LINK, unix.SYS_RENAME, unix.SYS_CHMOD,
	} {
		on(nr, ask)
	}
}

// modernize rewrites a legacy call as its *at form.
func modernize(nr int32, a [6]uint64) (int32, [6]uint64) {
	switch nr {
	case unix.SYS_OPEN:
		return unix.SYS_OPENAT, [6]uint64{atCwd, a[0], a[1], a[2]}
	case unix.SYS_CREAT:
		return unix.SYS_OPENAT, [6]uint64{atCwd, a[0], unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, a[1]}
	case unix.SYS_ACCESS:
		return unix.SYS_FACCESSAT, [6]uint64{atCwd, a[0], a[1]}
	case unix.SYS_MKDIR:
		return unix.SYS_MKDIRAT, [6]uint64{atCwd, a[0], a[1]}
	case unix.SYS_MKNOD:
		return unix.SYS_MKNODAT, [6]uint64{atCwd, a[0], a[1], a[2]}
	case unix.SYS_SYMLINK:
		return unix.SYS_SYMLINKAT, [6]uint64{a[0], atCwd, a[1]}
	case unix.SYS_UNLINK:
		return unix.SYS_UNLINKAT, [6]uint64{atCwd, a[0]}
	case unix.SYS_RMDIR:
		return unix.SYS_UNLINKAT, [6]uint64{atCwd, a[0], unix.AT_REMOVEDIR}
	case unix.SYS_LINK:
		return unix.SYS_LINKAT, [6]uint64{atCwd, a[0], atCwd, a[1]}
	case unix.SYS_RENAME:
		return unix.SYS_RENAMEAT, [6]uint64{atCwd, a[0], atCwd, a[1]}
	case unix.SYS_CHMOD:
		return unix.SYS_FCHMODAT, [6]uint64{atCwd, a[0], a[1]}
	}
	return nr, a
}
