package console

import (
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
)

const (
	startCols, startRows = 100, 28
	maxCols, maxLines    = 500, 200
	scrollback           = 2000
	// maxRepeat is above any count that a real screen can use.
	maxRepeat = 1000
	// maxQueued is how many writes may wait for a program that is not reading.
	maxQueued = 1024
)

// terminal is a run on a pty. Its screen lives here, so it outlasts the page,
// and no escape sequence of the run reaches the browser.
type terminal struct {
	*session
	pty      *os.File
	emulator *vt.Emulator
	keys     chan []byte
	modes    map[ansi.Mode]bool
	// Where the output stands, for asciiStrings.
	afterEscape, inString bool
}

func newTerminal(s *session) *terminal {
	t := &terminal{session: s, emulator: vt.NewEmulator(startCols, startRows), keys: make(chan []byte, maxQueued), modes: map[ansi.Mode]bool{}}
	t.emulator.SetScrollbackSize(scrollback)
	t.emulator.SetCallbacks(vt.Callbacks{
		EnableMode:  func(m ansi.Mode) { t.modes[m] = true },
		DisableMode: func(m ansi.Mode) { delete(t.modes, m) },
	})
	// The emulator would repeat these for as long as it is told to.
	for _, final := range "@bILMPSTXZ" {
		t.emulator.RegisterCsiHandler(int(final), func(params ansi.Params) bool {
			n, _, _ := params.Param(0, 1)
			return n > maxRepeat
		})
	}
	// Its replies to queries go through a pipe, which must never block a write.
	go func() {
		for buf := make([]byte, 256); ; {
			n, err := t.emulator.Read(buf)
			if err != nil {
				return
			}
			t.queue(append([]byte(nil), buf[:n]...))
		}
	}()
	return t
}

func startTerminal(s *session, words []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, cmd := newTerminal(s), s.command(words)
	s.terminal, cmd.Env = t, append(os.Environ(), "TERM=xterm-256color", "COLORTERM=truecolor")
	err := s.run(cmd, func() (err error) {
		t.pty, err = pty.StartWithSize(cmd, &pty.Winsize{Cols: startCols, Rows: startRows})
		return err
	}, func(int) {})
	if err != nil {
		t.endReplies()
		return err
	}
	go t.relay(s.child)
	go resumeStops(cmd.Process)
	return nil
}

// endReplies closes the pipe alone: the emulator's Close races with its Read.
func (t *terminal) endReplies() {
	if pipe, ok := t.emulator.InputPipe().(io.Closer); ok {
		_ = pipe.Close()
	}
}

func (t *terminal) relay(c *child) {
	go func() {
		for {
			select {
			case keys := <-t.keys:
				_, _ = t.pty.Write(keys) // the run may have ended
			case <-c.ended:
				return
			}
		}
	}()
	_, _ = io.Copy(t, t.pty) // a pty ends in an error
	t.endReplies()
	<-c.ended
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pty.Close()
}

// Write draws a run's output.
func (t *terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.safely(func() { _, _ = t.emulator.Write(t.asciiStrings(p)) })
	t.touch()
	return len(p), nil
}

// asciiStrings drops what is not ASCII from control strings, such as a title.
// The emulator takes a 0x9c inside a character for their end, and prints the rest.
func (t *terminal) asciiStrings(p []byte) []byte {
	kept := make([]byte, 0, len(p))
	for _, b := range p {
		switch {
		case b == ansi.ESC, b == ansi.BEL, b == ansi.CAN, b == ansi.SUB:
			t.inString = false
		case t.afterEscape:
			t.inString = strings.IndexByte("]PX^_", b) >= 0
		case t.inString && b >= utf8.RuneSelf:
			continue
		}
		t.afterEscape, kept = b == ansi.ESC, append(kept, b)
	}
	return kept
}

// safely keeps a sequence that trips the emulator from ending every session.
func (t *terminal) safely(step func()) {
	defer func() {
		if recover() != nil {
			_, _ = t.emulator.WriteString("\x18" + ansi.ResetInitialState)
		}
	}()
	step()
}

func (t *terminal) queue(keys []byte) bool {
	select {
	case t.keys <- keys:
		return true
	default:
		return false
	}
}

func (t *terminal) send(in input) error {
	if in.Text != "" && !t.queue([]byte(in.Text)) {
		return errors.New("the terminal is not reading its input")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if in.Cols <= 0 || in.Rows <= 0 || t.child.exit != nil {
		return nil
	}
	cols, rows := min(max(in.Cols, 20), maxCols), min(max(in.Rows, 4), maxLines)
	t.safely(func() { t.emulator.Resize(cols, rows) })
	t.touch()
	return pty.Setsize(t.pty, &pty.Winsize{Cols: uint16(cols), Rows: uint16(rows)})
}
