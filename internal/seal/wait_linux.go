package seal

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// Run starts the command, hands its flows to h, and returns its exit code once no
// process of the tree is left.
func (t *Tree) Run(h flow.Handler) (int, error) {
	if t.terminal != nil {
		t.terminal.resume()
		defer t.terminal.close()
	}
	reports := listen[report](t.control)
	t.handler.Store(&h)
	t.Broker.Begin()
	t.order(order{})
	if t.Plan.Shared {
		go func() {
			// A stopped init could not end the tree.
			var info unix.Siginfo
			for errors.Is(unix.Waitid(unix.P_PID, t.init.PID, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			}
			const stopped = 5 // CLD_STOPPED
			if info.Code == stopped {
				t.Kill()
			}
		}()
	}
	for {
		select {
		case s := <-t.signals:
			t.forward(s.(syscall.Signal))
		case r, ok := <-reports:
			if ok && r.Status.Stopped() {
				t.stopped(r.Status.StopSignal())
				continue
			}
			t.Kill()
			t.Broker.Drain()
			switch {
			case !ok:
				// init is gone only when all the others are.
				_, _ = syscall.Wait4(t.init.PID, nil, 0, nil)
				return 0, errors.New("the run's init was killed, and the run with it")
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

// catchSignals keeps signals for the command from now on.
func (t *Tree) catchSignals() {
	t.signals = make(chan os.Signal, 16)
	catch(t.signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGALRM, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT)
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
