package seal

import (
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal relays between the user's terminal and the run's own pty. Sharing
// the user's would let a detached process read what is typed at the outer shell.
//
// In a pipeline the keyboard may be a pager's, so the command starts in the
// pty's background and gets the keyboard only when it stops for want of it.
type terminal struct {
	user   *os.File // for modes and size
	out    *os.File // nil if only stdin is a terminal
	pty    *os.File
	modes  *unix.Termios
	wanted bool        // the command is to have the keyboard
	saved  *term.State // set while the user's terminal is raw
	typing bool        // the keyboard's relay has started
	ended  chan struct{}
}

func newTerminal(is [3]bool) *terminal {
	stdio := []*os.File{os.Stdin, os.Stdout, os.Stderr}
	t := &terminal{user: stdio[slices.Index(is[:], true)], ended: make(chan struct{})}
	if i := slices.Index(is[1:], true); i >= 0 {
		t.out = stdio[1+i]
	}
	t.wanted = is[0] && is[1] && t.inForeground()
	return t
}

func (t *terminal) inForeground() bool {
	group, err := unix.IoctlGetInt(int(t.user.Fd()), unix.TIOCGPGRP)
	// A terminal that is not this session's has no job control to respect.
	return errors.Is(err, unix.ENOTTY) || err == nil && int(int32(group)) == unix.Getpgrp()
}

func (t *terminal) attach(pty int) (err error) {
	t.pty = os.NewFile(uintptr(pty), "pty")
	if t.modes, err = unix.IoctlGetTermios(int(t.user.Fd()), unix.TCGETS); err != nil {
		return err
	}
	// Until it is raw, the user's terminal does its own output processing.
	plain := *t.modes
	plain.Oflag &^= unix.OPOST
	out := t.out
	if out == nil {
		out = t.user
	}
	go func() {
		defer close(t.ended)
		_, _ = io.Copy(out, t.pty)
		// After a hang-up the command must not block on its output.
		_, _ = io.Copy(io.Discard, t.pty)
	}()
	return unix.IoctlSetTermios(pty, unix.TCSETS, &plain)
}

func (t *terminal) isRaw() bool { return t != nil && t.saved != nil }

func (t *terminal) resize() {
	if t == nil {
		return
	}
	if size, err := unix.IoctlGetWinsize(int(t.user.Fd()), unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(int(t.pty.Fd()), unix.TIOCSWINSZ, size) // the run may have ended
	}
}

// resume gives the run the keyboard if it wants it and rontye has it. It
// reports whether this is the first time.
func (t *terminal) resume() (first bool) {
	t.resize()
	if t == nil || !t.wanted || t.isRaw() || !t.inForeground() {
		return false
	}
	var err error
	if t.saved, err = term.MakeRaw(int(t.user.Fd())); err != nil || t.typing {
		return false
	}
	t.typing = true
	_ = unix.IoctlSetTermios(int(t.pty.Fd()), unix.TCSETS, t.modes)
	go func() { _, _ = io.Copy(t.pty, t.user) }()
	return true
}

// suspend hands the user's terminal back.
func (t *terminal) suspend() {
	if t.isRaw() {
		// What the command printed as it stopped is still on its way.
		for range 50 {
			if n, err := unix.IoctlGetInt(int(t.pty.Fd()), unix.TIOCINQ); err != nil || int32(n) == 0 {
				break
			}
			time.Sleep(time.Millisecond)
		}
		_ = term.Restore(int(t.user.Fd()), t.saved) // it may have hung up
		t.saved = nil
	}
}

// close waits for the last output.
func (t *terminal) close() {
	<-t.ended
	t.suspend()
}
