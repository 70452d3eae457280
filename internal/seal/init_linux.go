package seal

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/redirect"
)

// Init must be called first in main. In the process that Start made it does not
// return.
func Init() {
	if len(os.Args) != 1 || os.Args[0] != initName || os.Getpid() != 1 {
		return
	}
	if err := serve(newChannel(os.NewFile(controlFD, "control"))); err != nil {
		os.Exit(2) // rontye has been told, or is gone
	}
	os.Exit(0)
}

func serve(c *channel) error {
	// The network needs no plan, so it is made while rontye works one out.
	sockets, failed := redirect.Prepare()
	s, err := receive[setup](c)
	if err != nil {
		return err
	}
	r := ready{Sockets: sockets}
	stdio, tty := []uintptr{0, 1, 2}, -1
	if failed == nil {
		tty, failed = confine(s, &r)
	}
	if failed != nil {
		return errors.Join(failed, send(c, ready{Err: failed.Error()}))
	}
	if err := send(c, r); err != nil {
		return err
	}
	for fd, isTerminal := range s.Terminal {
		if isTerminal {
			stdio[fd] = uintptr(tty)
		}
	}
	// Catching, unlike ignoring, is not inherited.
	catch(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	if _, err := receive[order](c); err != nil {
		return err
	}
	// rontye has its copies now.
	err = errors.Join(sockets.Each(func(fd *int) error { return unix.Close(*fd) }), unix.Close(r.Listener))
	if err != nil {
		return err
	}
	pid, notStarted := start(s, stdio, tty)
	if notStarted != nil {
		return send(c, report{Failed: notStarted})
	}
	// A pipe's other end must see it close when the command closes it.
	for _, fd := range []int{0, 1, 2, r.Pty} {
		_ = unix.Close(fd) // there may be no pty
	}
	go obey(c, pid, tty)
	return reap(c, pid, tty)
}

// catch is signal.Notify, except that a signal that was ignored at the start,
// as under nohup, stays so for the command.
func catch(to chan os.Signal, signals ...os.Signal) {
	signal.Notify(to, slices.DeleteFunc(signals, signal.Ignored)...)
}

// confine returns the run's terminal, or -1.
func confine(s setup, r *ready) (tty int, err error) {
	if err := unix.CloseRange(controlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return -1, fmt.Errorf("close inherited descriptors: %w", err)
	}
	if err := landlock.Mount(s.Mounts); err != nil {
		return -1, err
	}
	// Until now the working folder was on the host's writable mount.
	if err := os.Chdir(s.Dir); err != nil {
		return -1, err
	}
	if r.Pty, tty = -1, -1; s.Terminal != [3]bool{} {
		if r.Pty, tty, err = openPty(); err != nil {
			return -1, fmt.Errorf("open a terminal: %w", err)
		}
	}
	if r.Listener, err = landlock.Restrict(); err != nil {
		return -1, err
	}
	return tty, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

// openPty makes a new terminal the session's own.
func openPty() (master, tty int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
		return -1, -1, err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return -1, -1, err
	}
	// It is the first in a new devpts.
	if tty, err = unix.Open("/dev/pts/0", flags, 0); err != nil {
		return -1, -1, err
	}
	return master, tty, unix.IoctlSetInt(tty, unix.TIOCSCTTY, 0)
}

func start(s setup, stdio []uintptr, tty int) (int, *StartError) {
	attr := &syscall.ProcAttr{Env: s.Env, Files: stdio, Sys: &syscall.SysProcAttr{
		Setpgid: true, Foreground: tty >= 0 && !s.Background, Ctty: tty,
	}}
	var pid int
	failed := Exec(s.Args, s.Env, func(path string, args []string) (err error) {
		pid, err = syscall.ForkExec(path, args, attr)
		return err
	})
	return pid, failed
}

// Exec finds a program as a shell with that environment would, and has launch
// execute it.
func Exec(args, env []string, launch func(path string, args []string) error) *StartError {
	path := args[0]
	if !strings.Contains(path, "/") {
		var search string
		for _, entry := range env {
			if value, ok := strings.CutPrefix(entry, "PATH="); ok {
				search = value
			}
		}
		err := os.Setenv("PATH", cmp.Or(search, "/usr/local/bin:/usr/bin:/bin"))
		if err == nil {
			path, err = exec.LookPath(path)
		}
		if err != nil && !errors.Is(err, exec.ErrDot) {
			return &StartError{args[0], "command not found", 127}
		}
	}
	err := launch(path, args)
	if errors.Is(err, unix.ENOEXEC) {
		err = launch("/bin/sh", append([]string{"sh", path}, args[1:]...))
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return &StartError{args[0], err.Error(), 127}
	}
	return &StartError{args[0], err.Error(), 126}
}

// obey carries out orders. Their errors only mean that the command has ended.
func obey(c *channel, pid, tty int) {
	for {
		o, err := receive[order](c)
		if err != nil {
			os.Exit(2)
		}
		if o.Foreground {
			_ = unix.IoctlSetPointerInt(tty, unix.TIOCSPGRP, pid)
		}
		if o.Group {
			_ = unix.Kill(-pid, o.Signal)
		} else {
			_ = unix.Kill(pid, o.Signal)
		}
	}
}

// reap waits for the command, and then ends what it left running.
func reap(c *channel, command, tty int) error {
	var ended *report
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, unix.WUNTRACED|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil && ended != nil:
			_ = unix.Close(tty) // so that its output ends
			return send(c, *ended)
		case err != nil:
			return err
		case pid == command && status.Stopped():
			if err := send(c, report{Status: status}); err != nil {
				return err
			}
		case pid == command:
			ended = &report{Status: status}
			_ = unix.Kill(-1, unix.SIGKILL) // there may be none
		}
	}
}
