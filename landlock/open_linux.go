package landlock

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (c *call) open(arg pathArg, flags int, mode uint32) error {
	if flags&unix.O_TMPFILE == unix.O_TMPFILE {
		return errProceed // the file has no name until linkat gives it one
	}
	if flags&(unix.O_CREAT|unix.O_DIRECTORY) == unix.O_CREAT|unix.O_DIRECTORY {
		return unix.EINVAL
	}
	p, err := c.place(arg)
	if err != nil {
		return err
	}
	if err := c.openPlain(p, flags); !errors.Is(err, errUnusual) {
		return err
	}
	exclusive := flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL
	for range maxSymlinks {
		if !exclusive {
			fd, err := c.pin(p, flags&unix.O_NOFOLLOW == 0)
			if err == nil {
				return c.openExisting(fd, filepath.Base(p.path), flags&^unix.O_EXCL)
			} else if flags&unix.O_CREAT == 0 || !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		e, err := c.entry(p)
		if err != nil {
			return err
		}
		if err = c.openNew(e, flags, mode); exclusive || !errors.Is(err, unix.EEXIST) {
			return err
		}
		// A dangling link, or another process was quicker.
		if target, _ := c.linkTarget(e.dir, e.name); target != "" && c.resolve != 0 {
			return unix.ELOOP
		} else if strings.HasPrefix(target, "/") {
			if p, err = c.placeAt(atCwd, target); err != nil {
				return err
			}
		} else if target != "" {
			p = place{e.dir, target}
		}
	}
	return unix.ELOOP
}

// errUnusual sends an open the long way.
var errUnusual = errors.New("unusual")

// openPlain is the short way for most opens: to read, by a path without links.
// The file is opened first and judged afterwards, which has no effect on a
// regular file or a folder, and on a FIFO only that of a brief reader.
func (c *call) openPlain(p place, flags int) error {
	const usual = unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_DIRECTORY | unix.O_NONBLOCK | unix.O_NOCTTY | largeFile
	if flags&^usual != 0 || c.resolve != 0 || c.nested.Load() || c.confined.Load() {
		return errUnusual
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC | unix.O_NOCTTY | unix.O_NONBLOCK), Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_IN_ROOT}
	path := p.path
	if path[0] != '/' {
		n, err := unix.Readlinkat(c.self, strconv.Itoa(p.base), c.page)
		if err != nil || c.page[0] != '/' || bytes.HasSuffix(c.page[:n], []byte(deleted)) {
			return errUnusual
		}
		path, how.Resolve = string(c.page[:n])+"/"+path, unix.RESOLVE_NO_SYMLINKS|unix.RESOLVE_BENEATH
	}
	if path = filepath.Clean(path); isOwn(path) {
		return errUnusual // the only place for devices
	}
	fd, err := c.hold(unix.Openat2(p.base, p.path, &how))
	if errors.Is(err, unix.ENOENT) {
		return err
	} else if err != nil {
		return errUnusual
	}
	st, err := statFD(fd)
	if err != nil {
		return err
	}
	o := &object{fd: fd, File: c.file(path, &st, fd)}
	if _, isView := c.views.served(path); isView || o.ID == c.stdio[0] || o.Mode&(fs.ModeDevice|fs.ModeIrregular) != 0 || isProc(fd, &st) {
		return errUnusual
	}
	o.Asked = filepath.Base(path)
	if standIn, err := c.hooks.Rules.Read(c.caller, o.File); err != nil {
		return err
	} else if standIn != nil {
		return c.giveContent(standIn, o.Mode, flags)
	}
	if o.Mode&fs.ModeNamedPipe != 0 && flags&unix.O_NONBLOCK == 0 {
		c.later = func() (int, error) { return 0, c.openFIFO(o, fd, flags) }
		return nil
	} else if flags&unix.O_NONBLOCK == 0 {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0); err != nil {
			return err
		}
	}
	return c.give(fd, flags)
}

func (c *call) openNew(e entry, flags int, mode uint32) error {
	var fd int
	c.executable = mode&0o111 != 0
	err := c.create(e, Content, func(dir int) (err error) {
		fd, err = c.hold(unix.Openat(dir, e.name, flags|unix.O_EXCL|unix.O_CLOEXEC, mode))
		return err
	})
	if err != nil {
		return err
	}
	return c.give(fd, flags)
}

func (c *call) openExisting(pinned int, asked string, flags int) error {
	writes := flags&unix.O_ACCMODE != unix.O_RDONLY || flags&unix.O_TRUNC != 0
	reads := flags&unix.O_ACCMODE != unix.O_WRONLY
	o, err := c.locate(pinned)
	switch {
	case err != nil:
		return err
	case flags&unix.O_DIRECTORY != 0 && !o.Mode.IsDir():
		return unix.ENOTDIR
	case o.Mode&fs.ModeSymlink != 0:
		return unix.ELOOP
	case o.Mode.IsDir() && (writes || flags&unix.O_CREAT != 0):
		return unix.EISDIR
	case o.inProc != "":
		return c.openProc(o, flags, writes)
	case o.isTerminalAlias():
		return c.openTerminal(flags)
	}
	if content, isView := c.views.served(o.Path); isView && !writes {
		return c.giveContent(content, o.Mode, flags)
	}
	// What the user connected to the run may be opened again, the same way.
	granted := o.free || writes && !reads && (o.ID == c.stdio[1] || o.ID == c.stdio[2]) || !writes && o.ID == c.stdio[0]
	if o.Asked = asked; reads && !granted {
		standIn, err := c.hooks.Rules.Read(c.caller, o.File)
		switch {
		case err != nil:
			return err
		case standIn != nil && !writes:
			return c.giveContent(standIn, o.Mode, flags)
		case standIn != nil && !o.holds(standIn):
			return unix.EACCES
		}
	}
	var fd int
	c.executable = o.Mode&0o111 != 0
	reopen := func(fds []int) (err error) {
		// A FIFO's open waits for its other end, and a worker must not.
		nonblock := 0
		if o.Mode&fs.ModeNamedPipe != 0 {
			nonblock = unix.O_NONBLOCK
		}
		fd, err = c.hold(c.reopen(fds[0], flags|nonblock))
		return err
	}
	if writes && !granted {
		err = c.modify(o, Content, reopen)
	} else {
		err = c.within(func() error { return reopen([]int{pinned}) })
	}
	if o.Mode&fs.ModeNamedPipe != 0 && flags&unix.O_NONBLOCK == 0 && (err == nil || errors.Is(err, unix.ENXIO)) {
		c.later = func() (int, error) { return 0, c.openFIFO(o, fd, flags) }
		return nil
	} else if err == nil && o.isTerminalMaker() {
		err = c.Adopt(fd)
	}
	if err != nil {
		return err
	}
	return c.give(fd, flags)
}

// openFIFO waits for the other end. fd is -1 for a writer that found no reader.
func (c *call) openFIFO(o *object, fd, flags int) (err error) {
	if fd < 0 {
		err = c.until(-1, 0, 0, func() (err error) {
			if fd, err = c.hold(c.reopen(o.fd, flags|unix.O_NONBLOCK)); errors.Is(err, unix.ENXIO) {
				return unix.EAGAIN
			}
			return err
		})
	} else if flags&unix.O_ACCMODE == unix.O_RDONLY && strings.HasPrefix(o.Path, "/") {
		err = c.awaitWriter(fd)
	}
	if err == nil {
		err = unix.SetNonblock(fd, false)
	}
	if err != nil {
		return err
	}
	return c.give(fd, flags)
}

func (c *call) awaitWriter(fd int) error {
	var scratch [2]int
	if err := unix.Pipe2(scratch[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	c.held = append(c.held, scratch[:]...)
	return c.until(fd, unix.POLLIN, 0, func() error {
		// tee takes nothing out, and gives 0 only while there is no writer.
		if n, err := unix.Tee(fd, scratch[1], 1, unix.SPLICE_F_NONBLOCK); n != 0 || err != nil {
			return nil //nolint:nilerr // EAGAIN is a writer that has yet to write
		}
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0); n > 0 {
			return nil // one has come and gone
		}
		return unix.EAGAIN
	})
}

// openProc opens a file of /proc. The kernel keeps the opener's credentials
// for some, so those are opened from the process's own user namespace.
func (c *call) openProc(o *object, flags int, writes bool) error {
	first, _, _ := strings.Cut(o.inProc[1:], "/")
	if _, err := strconv.Atoi(first); writes && err != nil {
		return unix.EACCES // the host's settings, which its root could write
	}
	// The broker may trace any process of the run, but nobody may trace init.
	if _, err := statAt(c.root, "proc/1/task/"+first); err == nil && strings.HasSuffix(o.inProc, "/mem") && c.onOwn(o, "/proc") {
		return unix.EACCES
	}
	var fd int
	err := c.within(func() (err error) {
		if strings.HasSuffix(o.inProc, "id_map") || writes && strings.HasSuffix(o.inProc, "/setgroups") {
			fd, err = c.reopenAsCaller(o.fd, flags)
		} else {
			fd, err = c.hold(c.reopen(o.fd, flags))
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.give(fd, flags)
}

// holds reports whether o's content is exactly this.
func (o *object) holds(content []byte) bool {
	actual, err := o.Content(int64(len(content)))
	return err == nil && bytes.Equal(actual, content)
}

// isTerminalAlias reports whether o is /dev/tty.
func (o *object) isTerminalAlias() bool {
	return o.Mode&fs.ModeCharDevice != 0 && o.stat.Rdev_major == 5 && o.stat.Rdev_minor == 0
}

// openTerminal opens what /dev/tty means to the process. To the broker it
// means the user's own terminal.
func (c *call) openTerminal(flags int) error {
	stat := c.procText("stat")
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 5 {
		return unix.ESRCH
	}
	tty, _ := strconv.ParseUint(fields[4], 10, 64)
	if tty == 0 {
		return unix.ENXIO
	}
	// Terminals of different devpts mounts share numbers; its own descriptors
	// are the better guess.
	for _, name := range []string{"fd/0", "fd/1", "fd/2", "root/dev/pts/" + strconv.Itoa(int(unix.Minor(tty)))} {
		pinned, err := c.procOpen(name)
		if err != nil {
			continue
		}
		st, err := statFD(pinned)
		if err != nil || unix.Mkdev(st.Rdev_major, st.Rdev_minor) != tty || !c.isRunTerminal(&st) {
			continue
		}
		fd, err := c.hold(c.reopen(pinned, flags))
		if err != nil {
			return err
		}
		return c.give(fd, flags)
	}
	return unix.ENXIO
}

// isRunTerminal guards against a link, planted by a sandbox inside, that leads
// the broker to a terminal of the host.
func (c *call) isRunTerminal(st *unix.Statx_t) bool {
	if c.plan.Shared {
		return c.made.has(idOf(st))
	}
	host, err := statAt(c.hostRoot, "dev/pts")
	return err != nil || idOf(&host).Dev != idOf(st).Dev
}

// giveContent answers with a file that holds content and cannot be changed.
func (c *call) giveContent(content []byte, mode fs.FileMode, flags int) error {
	memfd, err := c.hold(unix.MemfdCreate("stand-in", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))
	if err != nil {
		return err
	}
	if n, err := unix.Write(memfd, content); err != nil || n < len(content) {
		return unix.ENOMEM
	}
	_, err = unix.FcntlInt(uintptr(memfd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK)
	if err = errors.Join(err, unix.Fchmod(memfd, uint32(mode.Perm()))); err != nil {
		return err
	}
	fd, err := c.hold(c.reopen(memfd, unix.O_RDONLY))
	if err != nil {
		return err
	}
	return c.give(fd, flags)
}

// addFD is struct seccomp_notif_addfd.
type addFD struct {
	id                          uint64
	flags, src, target, fdFlags uint32
}

// give answers the call with a copy of fd.
func (c *call) give(fd, flags int) error {
	add := addFD{id: c.id, src: uint32(fd), fdFlags: uint32(flags & unix.O_CLOEXEC)}
	// While the broker has a program open for writing it cannot be executed, so
	// that answer waits for the close. Any other saves a round trip.
	if flags&unix.O_ACCMODE == unix.O_RDONLY || !c.executable {
		add.flags = unix.SECCOMP_ADDFD_FLAG_SEND
	}
	// A signal here would leave the call answered with 0 and no descriptor.
	defer blockSignals()()
	n, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add))
	switch {
	case errors.Is(err, unix.EBADF):
		return unix.EMFILE
	case err != nil:
		return err
	case add.flags != 0:
		return errAnswered
	}
	return result(n)
}
