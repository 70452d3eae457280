package seal

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/internal/testnet"
)

// screen is an interactive shell on a terminal, as the user has it.
type screen struct {
	t   *testing.T
	n   *testnet.Net
	pty *os.File

	mu   sync.Mutex
	text []byte
	read int // how much of it expect has passed
}

func openScreen(t *testing.T) *screen {
	s := &screen{t: t, n: testnet.New(t)}
	s.n.Install()
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer tty.Close()
	defer master.Close()
	// Only a non-blocking file can be closed while it is being read.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	equal(t, errors.Join(err, unix.SetNonblock(fd, true)), nil)
	s.pty = os.NewFile(uintptr(fd), "pty")
	t.Cleanup(func() {
		if s.pty.Close(); t.Failed() {
			s.mu.Lock()
			defer s.mu.Unlock()
			t.Logf("the screen:\n%s", s.text)
		}
	})
	equal(t, pty.Setsize(s.pty, &pty.Winsize{Rows: 24, Cols: 200}), nil)
	shell := s.n.Host.Command("bash", "--norc", "--noediting", "-i").Setenv("PS1=outer> ", "HISTFILE=/dev/null")
	shell.Adjust = func(c *exec.Cmd) {
		c.Stdin, c.Stdout, c.Stderr = tty, tty, tty
		c.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
	shell.Start()
	go func() { _, _ = io.Copy(s, s.pty) }()
	s.expect("outer> ")
	return s
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = append(s.text, p...)
	return len(p), nil
}

func (s *screen) keys(text string) *screen {
	s.t.Helper()
	_, err := s.pty.WriteString(text)
	equal(s.t, err, nil)
	return s
}

// expect waits for each text to appear, in order.
func (s *screen) expect(texts ...string) *screen {
	s.t.Helper()
	for _, text := range texts {
		s.n.Eventually("the screen shows "+text, func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			i := strings.Index(string(s.text[s.read:]), text)
			if i >= 0 {
				s.read += i + len(text)
			}
			return i >= 0
		})
	}
	return s
}

// reporter tells of each signal and line that it gets.
const reporter = `import os, signal, sys
count = 0
def interrupted(*_):
    global count; count += 1; print("interrupts:", count)
signal.signal(signal.SIGINT, interrupted)
signal.signal(signal.SIGWINCH, lambda *_: print("columns:", os.get_terminal_size().columns))
signal.signal(signal.SIGCONT, lambda *_: print("continued"))
print("started with", os.get_terminal_size().columns)
for line in sys.stdin: print("got", line.strip().upper(), count)
`

func TestTerminalKeysAndResize(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "python3")
	s := openScreen(t)
	s.n.WriteFile("reporter.py", reporter)
	s.keys("before=$(stty -g); rontye run -- python3 reporter.py\n").expect("started with 200")
	s.keys("one\n").expect("got ONE 0")
	equal(t, pty.Setsize(s.pty, &pty.Winsize{Rows: 24, Cols: 150}), nil)
	s.expect("columns: 150").keys("\x03").expect("interrupts: 1").keys("two\n").expect("got TWO 1")
	s.keys("\x1a").expect("Stopped", "outer> ")
	s.keys("test $before = $(stty -g) && echo modes $((1+1))\n").expect("modes 2")
	s.keys("fg\n").expect("continued").keys("three\n").expect("got THREE 1")
	s.keys("\x04").expect("outer> ").keys("test $before = $(stty -g) && echo modes $((1+2))\n").expect("modes 3")
}

func TestShellInsideHasJobControl(t *testing.T) {
	t.Parallel()
	s := openScreen(t)
	s.keys("PS1='in''ner> ' rontye run -- bash --norc --noediting\n").expect("inner> ")
	s.keys("sh -c 'echo sl''eeping; exec sleep 60'\n").expect("sleeping").keys("\x1a").expect("Stopped", "inner> ")
	s.keys("echo via $((2*2)) >/dev/tty; kill -9 %1; wait\n").expect("via 4", "inner> ")
	s.keys("exit 6\n").expect("outer> ").keys("echo code $?\n").expect("code 6")
}

func TestDetachedProcessCannotReadTheOuterShell(t *testing.T) {
	t.Parallel()
	s := openScreen(t)
	s.n.WriteFile("spy", ": >stolen; exec 3<&0; setsid cat <&3 >stolen & echo spying; exec sleep 60")
	s.keys("rontye run -- ./spy\n").expect("spying").keys("\x1a").expect("Stopped", "outer> ")
	s.keys("echo pass$((6*7))\n").expect("pass42")
	equal(t, s.n.ReadFile("stolen"), "")
}

func TestHangUpLeavesNoProcess(t *testing.T) {
	t.Parallel()
	s := openScreen(t)
	s.n.WriteFile("job", "setsid sleep 60.4103 & echo working; wait")
	s.keys("rontye run -- ./job\n").expect("working")
	equal(t, s.pty.Close(), nil)
	s.n.Eventually("the tree has died", func() bool { return !running("60.4103") })
	s.n.Eventually("the record has ended", func() bool { return strings.Contains(s.n.Record().String(), `"code":129`) })
}

func TestInterruptStopsACallingScript(t *testing.T) {
	t.Parallel()
	s := openScreen(t)
	s.n.WriteFile("loop", "for i in 1 2; do rontye run -- sh -c \"echo round $i; exec sleep 60\"; done")
	s.keys("bash loop\n").expect("round 1").keys("\x03").expect("outer> ")
	equal(t, len(s.n.Records()), 1)
}

func TestPipelinesShareTheKeyboard(t *testing.T) {
	t.Parallel()
	s := openScreen(t)
	// A pager after the run keeps the keyboard.
	s.n.WriteFile("pager", `read first; echo "page: $first"; read key </dev/tty; echo "pager got $key"; touch done`)
	s.n.WriteFile("writer", `echo text; for i in $(seq 300); do test -e done && break; sleep 0.1; done`)
	s.keys("rontye run -- ./writer | ./pager\n").expect("page: text").keys("q\n").expect("pager got q", "outer> ")
	// A command with piped input can still ask a question.
	s.n.WriteFile("asker", `read piped; echo "sure about $piped?"; read answer </dev/tty; echo "answer: $answer"`)
	s.keys("echo this | rontye run -- ./asker\n").expect("sure about this?").keys("yes\n").expect("answer: yes", "outer> ")
}
