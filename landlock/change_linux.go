package landlock

import (
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// permit asks Rules, and has the change run if it may.
func (c *call) permit(free bool, f File, kind Change, run func() error) error {
	if !free {
		done, err := c.hooks.Rules.Write(c.caller, f, kind)
		if err != nil {
			return err
		} else if done != nil {
			defer done()
		}
	}
	return run()
}

// create makes a new name in a folder.
func (c *call) create(e entry, kind Change, do func(dir int) error) error {
	// Threads share one umask, and containers forbid unsharing it.
	umask := c.umask()
	if kind == Special || umask != c.umasks.own {
		c.names.Lock()
		defer c.names.Unlock()
	} else {
		c.names.RLock()
		defer c.names.RUnlock()
	}
	dir, f, err := c.child(e)
	if err != nil {
		return err
	} else if f.Exists {
		return unix.EEXIST
	}
	return c.permit(dir.free, f, kind, func() error {
		if umask != c.umasks.own {
			defer unix.Umask(unix.Umask(umask))
		}
		return c.apply(func(fds []int) error { return do(fds[0]) }, dir)
	})
}

// modify changes a file that exists.
func (c *call) modify(o *object, kind Change, change func(fds []int) error) error {
	if o.inProc != "" || kind == Attributes && o.Mode&fs.ModeDevice != 0 && !within(o.Path, "/dev/pts") {
		return unix.EPERM
	}
	c.names.RLock()
	defer c.names.RUnlock()
	if !o.free {
		// Its name was read before the lock was held.
		now, err := c.locate(o.fd)
		if err != nil {
			return err
		}
		o = now
	}
	return c.permit(o.free, o.File, kind, func() error { return c.apply(change, o) })
}

func (c *call) entryArg(arg pathArg) (entry, error) {
	p, err := c.place(arg)
	if err != nil {
		return entry{}, err
	}
	return c.entry(p)
}

func (c *call) objectArg(arg pathArg, flags int) (*object, error) {
	if flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return nil, unix.EINVAL
	}
	fd, err := c.pinArg(arg, flags)
	if err != nil {
		return nil, err
	}
	return c.locate(fd)
}

func (c *call) mkdir(arg pathArg, mode uint32) error {
	p, err := c.place(arg)
	if err != nil {
		return err
	}
	// Installers make every folder on the way to each file.
	if _, err := c.pin(p, false); err == nil {
		return unix.EEXIST
	}
	e, err := c.entry(p)
	if err != nil {
		return err
	}
	return c.create(e, Folder, func(dir int) error { return unix.Mkdirat(dir, e.name, mode) })
}

func (c *call) mknod(arg pathArg, mode uint32) error {
	e, err := c.entryArg(arg)
	if err != nil {
		return err
	}
	if kind := mode & unix.S_IFMT; kind == unix.S_IFCHR || kind == unix.S_IFBLK {
		return unix.EPERM
	}
	return c.create(e, Special, func(dir int) error { return unix.Mknodat(dir, e.name, mode, 0) })
}

func (c *call) symlink(targetAddr uint64, arg pathArg) error {
	target, err := c.text(targetAddr, unix.PathMax)
	if err != nil {
		return err
	}
	e, err := c.entryArg(arg)
	if err != nil {
		return err
	}
	return c.create(e, Special, func(dir int) error { return unix.Symlinkat(target, dir, e.name) })
}

// isDots reports whether the kernel will refuse to remove or move the name.
func (e entry) isDots() bool {
	name := strings.TrimRight(e.name, "/")
	return name == "." || name == ".."
}

func (c *call) unlink(arg pathArg, flags int) error {
	e, err := c.entryArg(arg)
	if err != nil {
		return err
	}
	c.names.RLock()
	defer c.names.RUnlock()
	dir, f, err := c.child(e)
	if err != nil {
		return err
	} else if !f.Exists {
		return unix.ENOENT
	}
	return c.permit(dir.free || e.isDots(), f, Remove, func() error {
		return c.apply(func(fds []int) error { return unix.Unlinkat(fds[0], e.name, flags) }, dir)
	})
}

func (c *call) rename(fromArg, toArg pathArg, flags uint) error {
	if flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return unix.EINVAL
	}
	from, err := c.entryArg(fromArg)
	if err != nil {
		return err
	}
	to, err := c.entryArg(toArg)
	if err != nil {
		return err
	}
	c.names.Lock()
	defer c.names.Unlock()
	fromDir, fromFile, errFrom := c.child(from)
	toDir, toFile, errTo := c.child(to)
	switch {
	case errFrom != nil || errTo != nil:
		return errors.Join(errFrom, errTo)
	case from.isDots() || to.isDots():
		return unix.EBUSY
	case !fromFile.Exists || flags&unix.RENAME_EXCHANGE != 0 && !toFile.Exists:
		return unix.ENOENT
	case flags&unix.RENAME_NOREPLACE != 0 && toFile.Exists:
		return unix.EEXIST
	case fromDir.free != toDir.free:
		return unix.EXDEV
	}
	if !fromDir.free {
		if flags&unix.RENAME_EXCHANGE != 0 {
			_, errFrom = c.hooks.Rules.Move(c.caller, fromFile, toFile, Swap)
			_, errTo = c.hooks.Rules.Move(c.caller, toFile, fromFile, Swap)
			if err := errors.Join(errFrom, errTo); err != nil {
				return err
			}
		} else if handled, err := c.hooks.Rules.Move(c.caller, fromFile, toFile, Rename); handled || err != nil {
			return err
		}
	}
	return c.apply(func(fds []int) error { return unix.Renameat2(fds[0], from.name, fds[1], to.name, flags) }, fromDir, toDir)
}

func (c *call) link(fromArg, toArg pathArg, flags int) error {
	to, err := c.entryArg(toArg)
	if err != nil {
		return err
	}
	c.names.Lock()
	defer c.names.Unlock()
	// Alone among the calls, this one follows a link only when asked to.
	if flags&unix.AT_SYMLINK_FOLLOW == 0 {
		flags |= unix.AT_SYMLINK_NOFOLLOW
	}
	from, err := c.objectArg(fromArg, flags&^unix.AT_SYMLINK_FOLLOW)
	if err != nil {
		return err
	}
	dir, toFile, err := c.child(to)
	switch {
	case err != nil:
		return err
	case toFile.Exists:
		return unix.EEXIST
	case from.free != dir.free:
		return unix.EXDEV
	case !dir.free:
		if handled, err := c.hooks.Rules.Move(c.caller, from.File, toFile, Link); handled || err != nil {
			return err
		}
	}
	return c.apply(func(fds []int) error {
		return unix.Linkat(unix.AT_FDCWD, selfPath(fds[0]), fds[1], to.name, unix.AT_SYMLINK_FOLLOW)
	}, from, dir)
}

func (c *call) truncate(arg pathArg, size int64) error {
	o, err := c.objectArg(arg, 0)
	if err != nil {
		return err
	}
	return c.modify(o, Content, func(fds []int) error { return unix.Truncate(selfPath(fds[0]), size) })
}

func (c *call) chmod(arg pathArg, mode uint32, flags int) error {
	o, err := c.objectArg(arg, flags)
	if err != nil {
		return err
	}
	if o.stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		return unix.EOPNOTSUPP
	}
	return c.modify(o, Attributes, func(fds []int) error { return unix.Chmod(selfPath(fds[0]), mode) })
}

func (c *call) utimes(arg pathArg, addr uint64, flags int) error {
	var times []unix.Timespec
	if addr != 0 {
		times = make([]unix.Timespec, 2)
		if err := c.fill(addr, memory(times)); err != nil {
			return err
		}
	}
	o, err := c.objectArg(arg, flags)
	if err != nil {
		return err
	}
	return c.modify(o, Attributes, func(fds []int) error { return unix.UtimesNanoAt(fds[0], "", times, unix.AT_EMPTY_PATH) })
}

// access makes the answer about writing match what a write would do.
func (c *call) access(arg pathArg, mode uint32, flags int) error {
	o, err := c.objectArg(arg, flags&^unix.AT_EACCESS)
	if err != nil || o.free {
		return errProceed
	}
	return c.modify(o, Probe, func(fds []int) error {
		err := unix.Access(selfPath(fds[0]), mode)
		if errors.Is(err, unix.EROFS) && o.direct && c.onOwn(o, "/run") {
			return nil // a view, of which Rules has the last word
		}
		return err
	})
}
