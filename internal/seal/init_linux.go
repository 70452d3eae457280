package seal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/internal/seal/spawn"
	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/redirect"
)

// Init must be called first in main. In the process that Start made it does not
// return.
func Init() {
	if len(os.Args) != 2 || os.Args[0] != spawn.Name {
		return
	}
	// On older kernels each thread has a Landlock domain of its own, and only the
	// one that started the command may signal it.
	runtime.LockOSThread()
	i := &initProcess{channel: newChannel(os.NewFile(spawn.ControlFD, "control")), tty: -1}
	err := i.serve(os.Args[1] == spawn.Namespaces)
	for i.proc != nil && hasChildren() {
		i.killAll()
	}
	if err != nil {
		os.Exit(2) // rontye has been told, or is gone
	}
	os.Exit(0)
}

type initProcess struct {
	*channel
	setup
	tty  int      // the run's terminal, or -1
	proc *os.File // without namespaces
}

func (i *initProcess) serve(namespaces bool) (err error) {
	var r ready
	var failed error
	if namespaces {
		// The network needs no plan, so it is made while rontye works one out.
		r.Sockets, failed = redirect.Prepare()
	}
	if i.setup, err = receive[setup](i.channel); err != nil {
		return err
	}
	if failed == nil {
		failed = i.confine(&r)
	}
	if err := i.answer(r, failed); err != nil {
		return err
	}
	// rontye has its copies now.
	failed = errors.Join(unix.Close(r.Listener), canary(i.Canary))
	if r.Sockets != nil {
		failed = errors.Join(failed, r.Sockets.Each(func(fd *int) error { return unix.Close(*fd) }))
	}
	// Catching, unlike ignoring, is not inherited.
	catch(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	if err := i.answer(ready{}, failed); err != nil {
		return err
	}
	pid, notStarted := i.start()
	if notStarted != nil {
		return send(i.channel, report{Failed: notStarted})
	}
	// A pipe's other end must see it close when the command closes it.
	for _, fd := range []int{0, 1, 2, r.Pty} {
		_ = unix.Close(fd) // there may be no pty
	}
	return i.supervise(pid)
}

// answer tells rontye how a step went, and waits for the order to go on.
func (i *initProcess) answer(r ready, failed error) error {
	if failed != nil {
		return errors.Join(failed, send(i.channel, ready{Err: failed.Error()}))
	}
	err := send(i.channel, r)
	if err == nil {
		_, err = receive[order](i.channel)
	}
	return err
}

// canary proves that a connection from inside ends at the gateway.
func canary(to netip.AddrPort) error {
	sock, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(sock)
		patience := &unix.Timeval{Sec: 20}
		err = errors.Join(unix.SetsockoptTimeval(sock, unix.SOL_SOCKET, unix.SO_RCVTIMEO, patience), unix.SetsockoptTimeval(sock, unix.SOL_SOCKET, unix.SO_SNDTIMEO, patience))
	}
	answer := make([]byte, len(canaryAnswer))
	for step := 0; step < 2 && err == nil; {
		if step == 0 {
			err = unix.Connect(sock, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
		} else {
			_, err = unix.Read(sock, answer)
		}
		if step++; errors.Is(err, unix.EINTR) {
			step, err = step-1, nil
		}
	}
	if err != nil || string(answer) != canaryAnswer {
		return fmt.Errorf("a connection from inside did not reach the gateway: %w", cmp.Or(err, io.ErrUnexpectedEOF))
	}
	return nil
}

// catch is signal.Notify, except that a signal that was ignored at the start,
// as under nohup, stays so for the command.
func catch(to chan os.Signal, signals ...os.Signal) {
	signal.Notify(to, slices.DeleteFunc(signals, signal.Ignored)...)
}

func (i *initProcess) confine(r *ready) (err error) {
	if err := unix.CloseRange(spawn.ControlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close inherited descriptors: %w", err)
	}
	if i.Plan.Shared {
		if i.proc, err = os.Open("/proc"); err == nil {
			err = os.NewSyscallError("adopt orphans", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
		}
	} else {
		err = landlock.Mount(i.Plan)
	}
	// Until now the working folder was on the host's writable mount.
	if err := cmp.Or(err, os.Chdir(i.Dir)); err != nil {
		return err
	}
	if r.Pty = -1; i.Terminal != [3]bool{} {
		if r.Pty, i.tty, err = openPty(); err != nil {
			return fmt.Errorf("open a terminal: %w", err)
		}
	}
	if r.Listener, err = landlock.Restrict(i.Plan); err != nil {
		return err
	}
	if !i.Plan.Shared {
		return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}
	fds := slices.DeleteFunc([]int{r.Listener, r.Pty}, func(fd int) bool { return fd < 0 })
	return unix.Sendmsg(spawn.HandOverFD, []byte{0}, unix.UnixRights(fds...), nil, landlock.HandOverFlags)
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
	peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return -1, -1, errno
	}
	return master, int(peer), unix.IoctlSetInt(int(peer), unix.TIOCSCTTY, 0)
}

func (i *initProcess) start() (int, *StartError) {
	stdio := []uintptr{0, 1, 2}
	for fd, isTerminal := range i.Terminal {
		if isTerminal {
			stdio[fd] = uintptr(i.tty)
		}
	}
	attr := &syscall.ProcAttr{Env: i.Env, Files: stdio, Sys: &syscall.SysProcAttr{
		Setpgid: true, Foreground: i.tty >= 0 && !i.Background, Ctty: i.tty,
	}}
	var pid int
	failed := Exec(i.Args, i.Env, func(path string, args []string) (err error) {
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

// supervise carries out orders until the command has ended, and then ends what
// it left running. A signal's error only means that its target has gone.
func (i *initProcess) supervise(command int) error {
	orders, statuses := listen[order](i.channel), make(chan syscall.WaitStatus)
	go func() {
		defer close(statuses)
		for {
			var status syscall.WaitStatus
			if pid, err := syscall.Wait4(-1, &status, unix.WUNTRACED|unix.WALL, nil); pid == command {
				statuses <- status
			} else if err != nil && !errors.Is(err, unix.EINTR) {
				return // no process is left
			}
		}
	}()
	var last syscall.WaitStatus
	var again <-chan time.Time // a process that keeps forking can dodge one round
	for {
		select {
		case o, ok := <-orders:
			if !ok {
				return io.EOF
			} else if o.Foreground {
				_ = unix.IoctlSetPointerInt(i.tty, unix.TIOCSPGRP, command)
			}
			if o.Group {
				_ = unix.Kill(-command, o.Signal)
			} else {
				_ = unix.Kill(command, o.Signal)
			}
		case <-again:
			i.killAll()
		case status, ok := <-statuses:
			if !ok {
				_ = unix.Close(i.tty) // so that its output ends
				i.proc = nil
				return send(i.channel, report{Status: last})
			} else if last = status; !status.Stopped() {
				i.killAll()
				again = time.Tick(time.Millisecond)
			} else if err := send(i.channel, report{Status: status}); err != nil {
				return err
			}
		}
	}
}

// hasChildren reaps what has ended, and reports whether anything has not.
func hasChildren() bool {
	for {
		if pid, err := syscall.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil); pid <= 0 {
			return !errors.Is(err, unix.ECHILD)
		}
	}
}

func (i *initProcess) killAll() {
	if i.proc != nil {
		i.Plan.Kill(i.proc)
	} else if !i.Plan.Shared && os.Getpid() == 1 {
		_ = unix.Kill(-1, unix.SIGKILL) // in its own PID namespace
	}
}
