package seal

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/redirect"
)

// Tree is a sealed process tree.
type Tree struct {
	Broker  *landlock.Broker
	Capture *redirect.Namespace

	pid, pidfd  int
	control     *channel
	terminal    *terminal // nil without one
	isTerminal  [3]bool
	interrupted bool // Ctrl-C ended the command
}

// Start makes the namespaces. They are set up while the caller works out the
// command to give to Prepare. The calling goroutine must outlive the tree.
func Start() (*Tree, error) {
	t := &Tree{}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, UnavailableError{err}
	}
	defer unix.Close(pair[1])
	t.control = newChannel(os.NewFile(uintptr(pair[0]), "control"))
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, UnavailableError{err}
	}
	defer null.Close()
	files := []uintptr{0, 1, 2, controlFD: uintptr(pair[1])}
	for fd := range t.isTerminal {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil, fmt.Errorf("descriptor %d is a folder, which would lead round the mounts", fd)
		}
		// The tree never holds the user's terminal.
		if t.isTerminal[fd] = isTerminal(fd); t.isTerminal[fd] {
			files[fd] = null.Fd()
		}
	}
	// Pdeathsig fires when the thread that forked ends.
	runtime.LockOSThread()
	uid, gid := os.Geteuid(), os.Getegid()
	t.pid, err = syscall.ForkExec("/proc/self/exe", []string{initName}, &syscall.ProcAttr{Files: files, Sys: &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE},
		Setsid:      true,
		Pdeathsig:   unix.SIGKILL,
		PidFD:       &t.pidfd,
	}})
	if err != nil {
		return nil, unavailable(fmt.Errorf("create user and network namespaces: %w", err))
	}
	return t, nil
}

// unavailable adds the likeliest reason why namespaces do not work here.
func unavailable(err error) error {
	for _, s := range []struct{ path, value, meaning string }{
		{"user/max_user_namespaces", "0", "user.max_user_namespaces is 0"},
		{"kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone is 0"},
		{"kernel/apparmor_restrict_unprivileged_userns", "1", "AppArmor restricts user namespaces to programs whose profile allows them"},
	} {
		if text, _ := os.ReadFile("/proc/sys/" + s.path); strings.TrimSpace(string(text)) == s.value {
			return UnavailableError{fmt.Errorf("%w (%s)", err, s.meaning)}
		}
	}
	return UnavailableError{err}
}

// Prepare completes the seal. Hooks.Tag is set here.
func (t *Tree) Prepare(cmd Command, hooks landlock.Hooks) error {
	if t.isTerminal != [3]bool{} {
		t.terminal = newTerminal(t.isTerminal)
	}
	s := setup{Command: cmd, Terminal: t.isTerminal, Background: t.terminal != nil && !t.terminal.wanted}
	if err := t.takeOver(s, hooks); err != nil {
		return unavailable(err)
	}
	return nil
}

func (t *Tree) takeOver(s setup, hooks landlock.Hooks) error {
	if err := send(t.control, s); err != nil {
		return fmt.Errorf("the run's init ended early: %w", err)
	}
	r, err := receive[ready](t.control)
	if err != nil {
		return fmt.Errorf("the run's init ended early: %w", err)
	} else if r.Err != "" {
		return errors.New(r.Err)
	}
	take := func(fd *int) (err error) {
		*fd, err = unix.PidfdGetfd(t.pidfd, *fd, 0)
		return err
	}
	err = errors.Join(r.Sockets.Each(take), take(&r.Listener))
	if err == nil && t.terminal != nil {
		if err = take(&r.Pty); err == nil {
			err = t.terminal.attach(r.Pty)
		}
	}
	if err != nil {
		return fmt.Errorf("take over the run's sockets: %w", err)
	}
	hooks.Tag = func(sock int, id uint32, dst netip.AddrPort) error { return t.Capture.Tag(sock, id, dst) }
	if t.Broker, err = landlock.NewBroker(t.pid, r.Listener, hooks); err != nil {
		return err
	}
	t.Capture, err = redirect.Open(r.Sockets, t.Broker.Process)
	return err
}

// Kill ends every process of the tree. It may be called at any time.
func (t *Tree) Kill() {
	_ = unix.PidfdSendSignal(t.pidfd, unix.SIGKILL, nil, 0) // it may have ended
}

// Run starts the command and returns its exit code once no process of the tree
// is left.
func (t *Tree) Run() (int, error) {
	signals := make(chan os.Signal, 16)
	catch(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGALRM, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT)
	if t.terminal != nil {
		t.terminal.resume()
		defer t.terminal.close()
	}
	reports := make(chan report)
	go func() {
		defer close(reports)
		for {
			r, err := receive[report](t.control)
			if err != nil {
				return
			}
			reports <- r
		}
	}()
	t.order(order{})
	for {
		select {
		case s := <-signals:
			t.forward(s.(syscall.Signal))
		case r, ok := <-reports:
			if ok && r.Status.Stopped() {
				t.stopped(r.Status.StopSignal())
				continue
			}
			t.Kill()
			switch {
			case !ok:
				// init is gone only when all the others are.
				_, _ = syscall.Wait4(t.pid, nil, 0, nil)
				return 0, fmt.Errorf("the run's init was killed, and the run with it: %w", io.ErrUnexpectedEOF)
			case r.Failed != nil:
				return r.Failed.Code, r.Failed
			case r.Status.Signaled():
				if t.interrupted = r.Status.Signal() == unix.SIGINT && t.terminal != nil; t.interrupted && t.terminal.isRaw() {
					_ = unix.Kill(0, unix.SIGINT) // the rest of the job never saw the key
				}
				return 128 + int(r.Status.Signal()), nil
			}
			return r.Status.ExitStatus(), nil
		}
	}
}

// PassInterrupt ends this process by SIGINT if Ctrl-C ended the command. Only
// that, and not an exit code, makes a calling script stop.
func (t *Tree) PassInterrupt() {
	if t.interrupted {
		signal.Reset(unix.SIGINT)
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGINT) // or the exit code will do
	}
}

func (t *Tree) order(o order) {
	_ = send(t.control, o) // Run hears of init's end
}

// forward passes a signal on. Those that a terminal sends go to a whole group.
func (t *Tree) forward(s syscall.Signal) {
	switch s {
	case unix.SIGWINCH:
		t.terminal.resize()
	case unix.SIGCONT:
		t.resume()
	default:
		t.order(order{Signal: s, Group: s == unix.SIGHUP || s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGTSTP})
	}
}

func (t *Tree) resume() {
	t.order(order{Signal: unix.SIGCONT, Group: true, Foreground: t.terminal.resume()})
}

// stopped stops rontye with the command, so that the user's shell takes over.
func (t *Tree) stopped(by syscall.Signal) {
	wasRaw := t.terminal.isRaw()
	if (by == unix.SIGTTIN || by == unix.SIGTTOU) && t.terminal != nil && !wasRaw {
		if t.terminal.wanted = true; t.terminal.inForeground() {
			t.resume()
			return
		}
	}
	switch {
	case wasRaw:
		t.terminal.suspend()
		_ = unix.Kill(0, unix.SIGSTOP) // the rest of the job never saw the key
	case by != unix.SIGSTOP: // that one is a debugger's, or the tree's own business
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
}
