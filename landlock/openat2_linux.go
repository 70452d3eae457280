package landlock

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

const (
	scoped        = unix.RESOLVE_BENEATH | unix.RESOLVE_IN_ROOT
	knownResolves = scoped | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_MAGICLINKS | unix.RESOLVE_NO_XDEV
)

// openat2 keeps its flags in memory, so not even a harmless one may proceed.
func (c *call) openat2(arg pathArg, addr, size uint64) error {
	how := make([]unix.OpenHow, 1)
	if size != unix.SizeofOpenHow {
		return unix.EINVAL
	} else if err := c.fill(addr, memory(how)); err != nil {
		return err
	}
	flags := int(how[0].Flags)
	if c.resolve = how[0].Resolve; c.resolve&^knownResolves != 0 {
		return unix.EINVAL
	} else if flags&unix.O_TMPFILE == unix.O_TMPFILE {
		return unix.EOPNOTSUPP
	} else if flags&unix.O_PATH == 0 {
		return c.open(arg, flags, uint32(how[0].Mode))
	}
	p, err := c.place(arg)
	if err != nil {
		return err
	}
	pinned, err := c.pin(p, flags&unix.O_NOFOLLOW == 0)
	if err != nil {
		return err
	}
	return c.givePlace(pinned, flags)
}

// givePlace stands in for an O_PATH descriptor, which the kernel will not pass
// on, with one that marks the same place and grants nothing more. Where there is
// none, the answer is ENOSYS, so that the program falls back to openat.
func (c *call) givePlace(pinned, flags int) error {
	o, err := c.locate(pinned)
	if err != nil {
		return err
	}
	flags &= unix.O_CLOEXEC | unix.O_DIRECTORY
	var fd int
	switch {
	case o.Mode.IsDir() || flags&unix.O_DIRECTORY != 0:
		return c.openExisting(pinned, "", flags)
	case o.isTerminalAlias():
		fd, err = c.reopenWithSpareTerminal(pinned)
	case o.Mode.IsRegular() || o.Mode&fs.ModeCharDevice != 0:
		// This access mode allows neither reading nor writing.
		if fd, err = c.hold(c.reopen(pinned, unix.O_ACCMODE|unix.O_NONBLOCK)); err != nil {
			return c.openExisting(pinned, "", flags)
		}
	default:
		return unix.ENOSYS
	}
	if err != nil {
		return err
	}
	return c.give(fd, flags)
}

// reopenWithSpareTerminal opens /dev/tty from a session whose terminal is new,
// and gone again at once.
func (c *call) reopenWithSpareTerminal(pinned int) (int, error) {
	master, err := c.hold(unix.Openat(c.root, "dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0))
	if err == nil {
		err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)
	}
	terminal, errTerminal := c.spare()
	result, errResult := c.spare()
	if err := errors.Join(err, errTerminal, errResult); err != nil {
		return -1, err
	}
	return result, runHelper(
		sys(unix.SYS_SETSID),
		sys(unix.SYS_IOCTL, num(master), num(unix.TIOCGPTPEER), num(unix.O_RDWR|unix.O_CLOEXEC)).into(terminal),
		sys(unix.SYS_OPENAT, num(unix.AT_FDCWD), str(selfPath(pinned)), num(unix.O_RDONLY|unix.O_CLOEXEC)).into(result),
	)
}
