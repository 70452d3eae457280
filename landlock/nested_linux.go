package landlock

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

// mount makes a new file system for a sandbox inside the run. Only kinds that
// start empty are allowed: an overlay would copy the host's files by itself, past
// the broker. The kind is in memory, so the process cannot make the call.
func (c *call) mount(sourceAddr, targetAddr, kindAddr, flags, dataAddr uint64) error {
	var text [3]string
	for i, addr := range []uint64{sourceAddr, kindAddr, dataAddr} {
		if addr != 0 {
			var err error
			if text[i], err = c.text(addr, unix.PathMax); err != nil {
				return err
			}
		}
	}
	if n := c.node(); !c.nested.Load() || n != nil && n.domain != nil {
		return unix.EPERM
	}
	namespaces := []string{"user", "mnt"}
	switch text[1] {
	case "tmpfs", "devpts":
	case "proc":
		namespaces = append(namespaces, "pid")
	case "mqueue":
		namespaces = append(namespaces, "ipc")
	case "sysfs":
		namespaces = append(namespaces, "net")
	default:
		return unix.ENODEV
	}
	target, err := c.pinArg(pathArg{atCwd, targetAddr}, 0)
	var steps []step
	for _, kind := range namespaces {
		fd, failed := c.hold(openNamespace("/proc/"+strconv.Itoa(c.tid), kind))
		err, steps = errors.Join(err, failed), append(steps, sys(unix.SYS_SETNS, num(fd)))
	}
	// The helper is a copy of rontye, and is about to be in the tree's sight.
	steps = append(steps, sys(unix.SYS_PRCTL, num(unix.PR_SET_DUMPABLE), num(0)), sys(unix.SYS_FCHDIR, num(target)), capabilities(c.number("CapEff", 16)))
	if text[1] == "proc" {
		steps = append(steps, sys(unix.SYS_CLONE)) // only a child enters a PID namespace
	}
	if err := errors.Join(err, c.waiting()); err != nil {
		return err
	}
	return runHelper(append(steps, sys(unix.SYS_MOUNT, str(text[0]), str("."), str(text[1]), num(int(flags)), str(text[2])))...)
}
