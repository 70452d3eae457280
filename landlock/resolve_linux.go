package landlock

import (
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	pinFlags    = unix.O_PATH | unix.O_CLOEXEC
	maxSymlinks = 40 // as in the kernel
	procRootIno = 1
)

// pathArg is a folder descriptor and the address of a path, as *at calls take.
type pathArg struct{ dirfd, addr uint64 }

// place is a path of the process and the folder that it starts from.
type place struct {
	base int
	path string
}

func (c *call) place(arg pathArg) (place, error) {
	path, err := c.text(arg.addr, unix.PathMax)
	if err != nil {
		return place{}, err
	}
	if path == "" {
		return place{}, unix.ENOENT
	}
	return c.placeAt(arg.dirfd, path)
}

func (c *call) placeAt(dirfd uint64, path string) (p place, err error) {
	switch p.path = path; {
	case strings.HasPrefix(path, "/") && c.resolve&scoped == 0:
		p.base, err = c.processRoot()
	case int32(dirfd) == unix.AT_FDCWD:
		p.base, err = c.procOpen("cwd")
	default:
		p.base, err = c.descriptor(dirfd)
	}
	return p, err
}

func (c *call) processRoot() (_ int, err error) {
	if !c.nested.Load() {
		return c.root, nil
	}
	if c.rootFD <= 0 {
		c.rootFD, err = c.procOpen("root")
	}
	return c.rootFD, err
}

// pinArg pins the object of a call that takes the usual AT_ flags.
func (c *call) pinArg(arg pathArg, flags int) (int, error) {
	var path string
	if arg.addr != 0 {
		var err error
		if path, err = c.text(arg.addr, unix.PathMax); err != nil {
			return -1, err
		}
	}
	if path == "" && flags&unix.AT_EMPTY_PATH == 0 {
		return -1, unix.ENOENT
	}
	p, err := c.placeAt(arg.dirfd, path)
	if err != nil || path == "" {
		return p.base, err
	}
	return c.pin(p, flags&unix.AT_SYMLINK_NOFOLLOW == 0)
}

// pin returns an O_PATH descriptor for what the process would find at p.
func (c *call) pin(p place, follow bool) (int, error) {
	how := unix.OpenHow{Flags: pinFlags, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	absolute := strings.HasPrefix(p.path, "/")
	if absolute {
		how.Resolve = unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS
	}
	if !follow {
		how.Flags |= unix.O_NOFOLLOW
	}
	how.Resolve |= c.resolve
	if c.resolve&scoped != 0 {
		how.Resolve = c.resolve
		return c.hold(unix.Openat2(p.base, p.path, &how))
	}
	fd, err := c.hold(unix.Openat2(p.base, p.path, &how))
	if !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.EAGAIN) {
		return fd, err
	}
	// The kernel can follow ordinary links too. Only its failure proves
	// nothing, nor does a result in /proc, where self is not the process.
	how.Resolve = how.Resolve&^unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_MAGICLINKS | c.resolve
	if fd, err := c.hold(unix.Openat2(p.base, p.path, &how)); err == nil && fsType(fd) != unix.PROC_SUPER_MAGIC {
		return fd, nil
	}
	return c.walk(p, follow)
}

// walk resolves p a name at a time, as the kernel would for the process.
func (c *call) walk(p place, follow bool) (int, error) {
	root, err := c.processRoot()
	if err != nil {
		return -1, err
	}
	at, err := unix.FcntlInt(uintptr(p.base), unix.F_DUPFD_CLOEXEC, 0)
	step := func(dir int, name string, flags int) {
		var next int
		next, err = unix.Openat(dir, name, pinFlags|flags, 0)
		unix.Close(at)
		at = next
	}
	rest := p.path
	for links := 0; rest != "" && err == nil; {
		name, after, more := strings.Cut(rest, "/")
		if rest = after; more && after == "" {
			rest = "." // a trailing slash asks for a folder
		}
		if name == "" || name == ".." && sameMountedFile(at, root) {
			continue
		}
		if own, after, ok := c.ownDescriptor(at, name, rest, follow); ok {
			step(c.self, strconv.Itoa(own), 0)
			rest = after
			continue
		}
		target, magic := "", false
		if more || follow {
			target, magic = c.linkTarget(at, name)
		}
		if target != "" {
			links++
		}
		switch {
		case links > maxSymlinks || links > 0 && c.resolve&unix.RESOLVE_NO_SYMLINKS != 0 || magic && c.resolve&unix.RESOLVE_NO_MAGICLINKS != 0:
			unix.Close(at)
			return -1, unix.ELOOP
		case target == "":
			step(at, name, unix.O_NOFOLLOW)
		case magic:
			// Its process may be one that the caller must not look into.
			if _, err := c.locate(at); err != nil {
				unix.Close(at)
				return -1, err
			}
			step(at, name, 0)
		default:
			if target[0] == '/' {
				step(root, ".", 0)
			}
			if more {
				target += "/" + rest
			}
			rest = target
		}
	}
	if at, err = c.hold(at, err); err == nil && c.resolve&unix.RESOLVE_NO_XDEV != 0 && mountOf(at) != mountOf(p.base) {
		return -1, unix.EXDEV
	}
	return at, err
}

// ownDescriptor resolves self/fd/N in /proc, which the broker may not list once
// the process has made itself undumpable.
func (c *call) ownDescriptor(dir int, name, rest string, follow bool) (fd int, after string, ok bool) {
	rest, ok = strings.CutPrefix(rest, "fd/")
	number, after, more := strings.Cut(rest, "/")
	n, err := strconv.ParseUint(number, 10, 31)
	if !ok || name != "self" || err != nil || !more && !follow || c.resolve != 0 || fsType(dir) != unix.PROC_SUPER_MAGIC {
		return 0, "", false
	}
	fd, err = c.descriptor(n)
	return fd, after, err == nil
}

// linkTarget returns where the process would be led by name, or "" if it is no
// link. A magic link of /proc leads to an object, not to its text.
func (c *call) linkTarget(dir int, name string) (target string, magic bool) {
	n, err := unix.Readlinkat(dir, name, c.page)
	if err == nil {
		target = string(c.page[:n])
	} else if name != "self" && name != "thread-self" {
		return "", false
	}
	if fsType(dir) != unix.PROC_SUPER_MAGIC {
		return target, false
	}
	if st, err := statFD(dir); err != nil || st.Ino != procRootIno {
		return target, true
	}
	switch name {
	case "self":
		target, _ = c.idsIn(dir)
	case "thread-self":
		if pid, tid := c.idsIn(dir); pid != "" {
			target = pid + "/task/" + tid
		}
	}
	return target, false
}

// idsIn returns the caller's process and thread id in the proc mounted at dir.
func (c *call) idsIn(dir int) (pid, tid string) {
	pids, tids := strings.Fields(c.field("NStgid")), strings.Fields(c.field("NSpid"))
	var own, found unix.Stat_t
	if unix.Fstatat(c.proc, c.procPath("ns/pid"), &own, 0) != nil {
		return "", ""
	}
	for i := 0; i < min(len(pids), len(tids)); i++ {
		if unix.Fstatat(dir, pids[i]+"/ns/pid", &found, 0) == nil && found.Ino == own.Ino {
			pid, tid = pids[i], tids[i]
		}
	}
	return pid, tid
}

// entry is a name in a pinned folder.
type entry struct {
	dir  int
	name string // with any trailing slash, which the kernel gives a meaning
}

// entry pins the folder that holds the last name of p.
func (c *call) entry(p place) (e entry, err error) {
	trimmed := strings.TrimRight(p.path, "/")
	if trimmed == "" {
		return entry{p.base, "."}, nil
	}
	i := strings.LastIndexByte(trimmed, '/') + 1
	e = entry{p.base, p.path[i:]}
	if i > 0 {
		e.dir, err = c.pin(place{p.base, p.path[:i]}, true)
	}
	return e, err
}

func statAt(dir int, name string) (st unix.Statx_t, err error) {
	const mask = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_NLINK | unix.STATX_INO | unix.STATX_CTIME | unix.STATX_MNT_ID
	err = unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, mask, &st)
	return st, err
}

func statFD(fd int) (unix.Statx_t, error) { return statAt(fd, "") }

func idOf(st *unix.Statx_t) ID { return ID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino} }

func sameMountedFile(a, b int) bool {
	sa, errA := statFD(a)
	sb, errB := statFD(b)
	return errA == nil && errB == nil && idOf(&sa) == idOf(&sb) && sa.Mnt_id == sb.Mnt_id
}

func mountOf(fd int) uint64 {
	st, _ := statFD(fd) // 0 is no mount's id
	return st.Mnt_id
}

func fsType(fd int) int64 {
	var st unix.Statfs_t
	if unix.Fstatfs(fd, &st) != nil {
		return 0
	}
	return st.Type
}

// selfPath is a path that leads this process to exactly what fd holds.
func selfPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// reopen opens a pinned file.
func (b *Broker) reopen(fd, flags int) (int, error) {
	return unix.Openat(b.self, strconv.Itoa(fd), flags&^(unix.O_NOFOLLOW|unix.O_CREAT)|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
}

// pinExact pins a path that must hold no symbolic link.
func pinExact(root int, path string) (int, error) {
	return unix.Openat2(root, path, &unix.OpenHow{Flags: pinFlags | unix.O_NOFOLLOW, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
}
