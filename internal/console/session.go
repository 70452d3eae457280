package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"mvdan.cc/sh/v3/shell"

	"github.com/rontye/rontye/internal/record"
)

const (
	maxSessions = 32
	// longPoll is how long a request waits for a change.
	longPoll = 25 * time.Second
	// endGrace is how long a run may take to end when it is told to.
	endGrace = 10 * time.Second
)

// launch is the form that starts a session.
type launch struct {
	Kind        string // shell, terminal or conversation
	Command     string
	Dir, On     string
	Seal, Ask   bool
	Enforce     bool
	EnforceSaid bool
}

// flags are those of the rontye that runs it. Each value is joined to its flag,
// so that none can be read as another flag.
func (l launch) flags() []string {
	flags := []string{"run"}
	for _, f := range []struct {
		set  bool
		flag string
	}{
		{l.Seal, "--seal"}, {l.Enforce, "--enforce"}, {l.EnforceSaid, "--enforce-said"}, {l.Ask, "--ask"},
		{l.On != "", "--on=" + l.On}, {l.Dir != "", "--directory=" + l.Dir},
	} {
		if f.set {
			flags = append(flags, f.flag)
		}
	}
	return append(flags, "--")
}

func (l launch) words() ([]string, error) {
	switch {
	case strings.HasPrefix(l.On, "-") || strings.ContainsAny(l.On, " \t\r\n"):
		return nil, fmt.Errorf("%q is not an ssh destination", l.On)
	case l.Kind == "shell" && l.On != "":
		return []string{"sh", "-c", `exec "${SHELL:-sh}"`}, nil
	case l.Kind == "shell":
		return []string{cmp.Or(os.Getenv("SHELL"), "sh")}, nil
	case l.Kind != "terminal" && l.Kind != "conversation":
		return nil, fmt.Errorf("there is no kind of session %q", l.Kind)
	}
	// The console's variables hold real keys, which a run's arguments must not.
	var variable string
	words, err := shell.Fields(l.Command, func(name string) string {
		if strings.Contains(l.Command, "$"+name) || strings.Contains(l.Command, "${"+name) {
			variable = name
		}
		return ""
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("the command: %w; for a shell's syntax, use sh -c '…'", err)
	case variable != "":
		return nil, fmt.Errorf("the command: $%s is not expanded here; use sh -c '…'", variable)
	case len(words) == 0:
		return nil, errors.New("there is no command to run")
	}
	return words, nil
}

// input is what the page sends a session.
type input struct {
	Text       string // keys, or a prompt
	Cols, Rows int
	// Stop ends what runs, and Close the session too.
	Stop, Close bool
}

// content is a session as the page shows it.
type content struct {
	Version int     `json:"version"`
	Screen  *screen `json:"screen,omitempty"`
	Turns   []turn  `json:"turns,omitempty"`
	Exit    *int    `json:"exit"`
}

// session is a terminal or a conversation. Each program in it is an ordinary
// `rontye run`, and a child of the console.
type session struct {
	id          int
	kind, title string
	binary      string
	flags       []string
	// Exactly one of these is set. Both use mu.
	terminal     *terminal
	conversation *conversation

	mu      sync.Mutex
	version int
	changed chan struct{}
	child   *child // the latest
}

type child struct {
	process *os.Process
	started time.Time
	ended   chan struct{}
	exit    *int
}

// touch wakes those who wait for a change. The caller holds mu.
func (s *session) touch() {
	s.version++
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *session) command(words []string) *exec.Cmd {
	return exec.Command(s.binary, slices.Concat(s.flags, words)...)
}

// run starts cmd, and calls ended with mu held once it is over. The caller holds mu.
func (s *session) run(cmd *exec.Cmd, start func() error, ended func(code int)) error {
	c := &child{started: time.Now().Truncate(time.Millisecond), ended: make(chan struct{})}
	if err := start(); err != nil {
		return err
	}
	c.process, s.child = cmd.Process, c
	s.touch()
	go func() {
		_ = cmd.Wait() // the state has the code
		code := cmd.ProcessState.ExitCode()
		if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			code = 128 + int(status.Signal())
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		c.exit = &code
		ended(code)
		close(c.ended)
		s.touch()
	}()
	return nil
}

// stop hangs up on the run, and kills it if that is not enough.
func (s *session) stop() {
	s.mu.Lock()
	c := s.child
	s.mu.Unlock()
	if c == nil {
		return
	}
	_ = c.process.Signal(syscall.SIGHUP) // it may have ended
	select {
	case <-c.ended:
	case <-time.After(endGrace):
		_ = c.process.Kill()
	}
}

type sessions struct {
	binary string

	mu     sync.Mutex
	list   []*session
	lastID int
	closed bool
}

func (ss *sessions) start(l launch) (int, error) {
	l.Dir, l.On = strings.TrimSpace(l.Dir), strings.TrimSpace(l.On)
	words, err := l.words()
	if err != nil {
		return 0, err
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.closed || len(ss.list) >= maxSessions {
		return 0, fmt.Errorf("%d sessions are open; close one first", len(ss.list))
	}
	ss.lastID++
	s := &session{
		id: ss.lastID, kind: l.Kind, title: filepath.Base(words[0]), binary: ss.binary, flags: l.flags(),
		version: 1, changed: make(chan struct{}),
	}
	if l.On != "" {
		s.title += " on " + l.On
	}
	if l.Kind == "conversation" {
		s.conversation = newConversation(s, words)
	} else if err := startTerminal(s, words); err != nil {
		return 0, err
	}
	ss.list = append(ss.list, s)
	return s.id, nil
}

func (ss *sessions) find(id int) (*session, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if i := slices.IndexFunc(ss.list, func(s *session) bool { return s.id == id }); i >= 0 {
		return ss.list[i], nil
	}
	return nil, errors.New("that session is closed")
}

func (ss *sessions) send(id int, in input) error {
	s, err := ss.find(id)
	switch {
	case err != nil:
		return err
	case in.Close:
		ss.mu.Lock()
		ss.list = slices.DeleteFunc(ss.list, func(other *session) bool { return other == s })
		ss.mu.Unlock()
		fallthrough
	case in.Stop:
		s.stop()
		return nil
	case s.terminal != nil:
		return s.terminal.send(in)
	}
	return s.conversation.prompt(in.Text)
}

// await gives a session's content once its version is not the one that the page has.
func (ss *sessions) await(ctx context.Context, id, have, back int) (c content, err error) {
	s, err := ss.find(id)
	if err != nil {
		return c, err
	}
	s.mu.Lock()
	changed, same := s.changed, s.version == have
	s.mu.Unlock()
	if same {
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(longPoll):
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Version = s.version; s.terminal != nil {
		c.Screen, c.Exit = s.terminal.screen(back), s.child.exit
	} else {
		c.Turns = s.conversation.shown()
	}
	return c, nil
}

// summary is a session in the page's list.
type summary struct {
	ID    int    `json:"id"`
	Kind  string `json:"kind"`
	Title string `json:"title"`
	Busy  bool   `json:"busy"`
	Run   string `json:"run"` // the latest, if it has a record here
}

func (ss *sessions) summaries(runs []record.Overview) (all []summary) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.list {
		sum := summary{ID: s.id, Kind: s.kind, Title: record.Escape(s.title)}
		s.mu.Lock()
		if c := s.child; c != nil {
			sum.Busy = c.exit == nil
			for _, o := range runs {
				if o.PID == c.process.Pid && !o.Started.Before(c.started) {
					sum.Run = o.Run
				}
			}
		}
		s.mu.Unlock()
		all = append(all, sum)
	}
	return all
}

func (ss *sessions) closeAll() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.closed = true
	var wg sync.WaitGroup
	for _, s := range ss.list {
		wg.Go(s.stop)
	}
	wg.Wait()
}
