package landlock

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// deleted is what the kernel adds to the path of a file that has lost its name.
const deleted = " (deleted)"

// object is a pinned file and what the broker knows of it.
type object struct {
	File
	fd   int
	stat unix.Statx_t
	// free means that the host has no such file: it is a pipe, or lies in a file
	// system of the run's own. Rules is not asked.
	free bool
	// direct means that it was reached through the run's own mounts, not
	// through those of a sandbox inside.
	direct bool
	// inProc is its path within /proc, if it lies there.
	inProc string
}

// locate finds out the host's name for a pinned file.
func (c *call) locate(fd int) (*object, error) {
	st, err := statFD(fd)
	if err != nil {
		return nil, err
	}
	n, err := unix.Readlinkat(c.self, strconv.Itoa(fd), c.page)
	if err != nil {
		return nil, err
	}
	o := &object{fd: fd, stat: st, direct: true}
	o.File = c.file(string(c.page[:n]), &st, fd)
	// A replaced file is judged under the name that it had.
	if name, ok := strings.CutSuffix(o.Path, deleted); ok && !c.finds(o.Path, o) {
		o.Path = name
	}
	if !strings.HasPrefix(o.Path, "/") || o.Links == 0 && strings.HasPrefix(o.Path, "/memfd:") && c.isMemory(fd, o) {
		o.free = true
		return o, nil
	}
	if isProc(fd, &st) && c.isForeignProc(o) {
		return nil, unix.EACCES
	}
	if c.nested.Load() && !c.finds(o.Path, o) {
		if err := c.translate(o); err != nil || o.free {
			return o, err
		}
	}
	if within(o.Path, "/proc") {
		o.inProc = filepath.Join("/", o.Path[len("/proc"):])
	}
	if c.plan.Shared {
		return o, c.locateShared(o)
	}
	o.free = o.inProc != "" || within(o.Path, "/dev") && c.onOwn(o, "/dev") || within(o.Path, "/run") && within(o.Path, c.plan.Runtime()) && c.onOwn(o, "/run")
	return o, nil
}

func isProc(fd int, st *unix.Statx_t) bool {
	return st.Dev_major == 0 && fsType(fd) == unix.PROC_SUPER_MAGIC
}

// isForeignProc reports whether o lies in a /proc that the host has mounted in
// some other place. There the broker could open its own memory.
func (c *call) isForeignProc(o *object) bool {
	if c.onOwn(o, "/proc") && (c.nested.Load() || within(o.Path, "/proc")) {
		return false
	}
	return !c.nested.Load() || c.isMounted(o)
}

// isMounted reports whether the run's own mounts may hold o's file system.
func (c *call) isMounted(o *object) bool {
	mounts, err := readMounts(c.init)
	dev := fmt.Sprintf("%d:%d", o.stat.Dev_major, o.stat.Dev_minor)
	return err != nil || slices.ContainsFunc(mounts, func(m mount) bool { return m.dev == dev })
}

// onOwn tells the run's own file system at dir, and devices, from a folder of
// the host that was bound below it.
func (c *call) onOwn(o *object, dir string) bool {
	if o.Mode&fs.ModeCharDevice != 0 {
		return true
	}
	st, err := statAt(c.root, dir[1:])
	return err == nil && idOf(&st).Dev == o.ID.Dev
}

// isMemory tells a memfd from a file that is merely named like one.
func (c *call) isMemory(fd int, o *object) bool {
	return fsType(fd) == unix.TMPFS_MAGIC && !c.isMounted(o)
}

// finds reports whether path leads to o in the run's own mounts.
func (c *call) finds(path string, o *object) bool {
	fd, err := pinExact(c.root, path)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	st, err := statFD(fd)
	if err != nil || idOf(&st) != o.ID {
		return false
	}
	o.direct = st.Mnt_id == o.stat.Mnt_id
	return true
}

// translate names a file that a sandbox inside has mounted somewhere else. One
// that cannot be named is refused.
func (c *call) translate(o *object) error {
	own, err := readMounts(c.init)
	if err != nil {
		return err
	}
	if _, ok := own.byID(o.stat.Mnt_id); ok || slices.Contains(c.stdio[:], o.ID) {
		return nil
	}
	o.direct = false
	theirs, err := readMounts("/proc/" + strconv.Itoa(c.tid))
	if err != nil {
		return err
	}
	m, mounted := theirs.byID(o.stat.Mnt_id)
	kind := fsType(o.fd)
	if mounted && kind == unix.PROC_SUPER_MAGIC {
		o.free, o.inProc = true, m.inside(o.Path)
		return nil
	}
	if kind == unix.DEVPTS_SUPER_MAGIC || c.isMemory(o.fd, o) {
		o.free = true
		return nil
	}
	// An overlay is never found here. It would show the host's files under new
	// identities, and write to them by itself.
	for _, name := range own.names(m.dev, m.inside(o.Path)) {
		if c.finds(name, o) {
			o.Path = name
			return nil
		}
	}
	return unix.EACCES
}

// child describes the name of e, which need not exist, and its folder.
func (c *call) child(e entry) (dir *object, f File, err error) {
	if dir, err = c.locate(e.dir); err != nil {
		return nil, f, err
	}
	name := strings.TrimRight(e.name, "/")
	path := filepath.Join(dir.Path, name)
	fd, err := c.hold(unix.Openat(e.dir, name, pinFlags|unix.O_NOFOLLOW, 0))
	if errors.Is(err, unix.ENOENT) {
		return dir, File{Path: path}, nil
	} else if err != nil {
		return nil, f, err
	}
	st, err := statFD(fd)
	return dir, c.file(path, &st, fd), err
}

func (b *Broker) file(path string, st *unix.Statx_t, fd int) File {
	mode := fs.FileMode(st.Mode) & fs.ModePerm
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFIFO:
		mode |= fs.ModeNamedPipe
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	case unix.S_IFCHR:
		mode |= fs.ModeDevice | fs.ModeCharDevice
	default:
		mode |= fs.ModeIrregular
	}
	changed := time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))
	return File{Path: path, Exists: true, Mode: mode, ID: idOf(st), Links: st.Nlink, Changed: changed, Content: func(limit int64) ([]byte, error) {
		if !mode.IsRegular() {
			return nil, unix.EACCES
		}
		open, err := b.reopen(fd, unix.O_RDONLY)
		if err != nil {
			return nil, err
		}
		f := os.NewFile(uintptr(open), path)
		defer f.Close()
		content, err := io.ReadAll(io.LimitReader(f, limit+1))
		if int64(len(content)) > limit {
			return nil, unix.EFBIG
		}
		return content, err
	}}
}

// onHost pins the host's view of o, which is writable where the run's is not.
func (c *call) onHost(o *object) (int, error) {
	if o.free || !o.direct {
		return -1, unix.EROFS
	}
	fd, err := c.hold(pinExact(c.hostRoot, o.Path))
	if err != nil {
		return -1, unix.EROFS
	}
	if st, err := statFD(fd); err != nil || idOf(&st) != o.ID {
		return -1, unix.EROFS
	}
	return fd, nil
}

// apply runs a change that Rules has allowed on o, as the process would. The
// mounts know only the folders that were writable at the start, and split one
// file system into many, so where they object it runs in the host's view.
func (c *call) apply(change func(fds []int) error, objects ...*object) error {
	if err := c.waiting(); err != nil {
		return err
	}
	fds := make([]int, len(objects))
	for i, o := range objects {
		fds[i] = o.fd
	}
	err := c.within(func() error { return change(fds) })
	if !errors.Is(err, unix.EROFS) && !errors.Is(err, unix.EXDEV) {
		return err
	}
	for i, o := range objects {
		var failed error
		if fds[i], failed = c.onHost(o); failed != nil {
			return err
		}
	}
	return c.within(func() error { return change(fds) })
}
