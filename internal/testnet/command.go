package testnet

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Cmd is a command to run on a side, as the user, in Project. Its fields may be
// changed before it starts.
type Cmd struct {
	Args  []string
	Dir   string
	Env   []string // clean; a later entry wins
	Stdin io.Reader
	// Adjust may change the command just before it starts, as for a pty.
	Adjust func(*exec.Cmd)
	// Timeout kills the command and fails the test. It is a minute by default.
	Timeout time.Duration
	// Privileged gives the command control of the side's network.
	Privileged bool

	side           *Side
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
	timedOut       atomic.Bool
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int // 128+N for signal N

	t    testing.TB
	args []string
}

// Command prepares a command. A bare name is looked up on the side's PATH.
func (s *Side) Command(args ...string) *Cmd {
	return &Cmd{Args: args, Dir: Project, side: s, Env: []string{
		"PATH=" + strings.Join(commandPath(), ":"),
		"HOME=" + Home, "USER=" + userName, "LOGNAME=" + userName, "SHELL=/bin/bash", "LANG=C.UTF-8",
		"GORACE=atexit_sleep_ms=0",
	}}
}

func commandPath() []string { return append([]string{binDir}, searchPath()...) }

// Run runs a command to its end.
func (s *Side) Run(args ...string) Result {
	s.net.t.Helper()
	return s.Command(args...).Run()
}

// Sh runs a shell script to its end.
func (s *Side) Sh(script string) Result {
	s.net.t.Helper()
	return s.Run("sh", "-c", script)
}

// Command prepares rontye with these arguments on the host side.
func (n *Net) Command(args ...string) *Cmd {
	n.t.Helper()
	n.Install()
	return n.Host.Command(append([]string{Binary}, args...)...)
}

// Rontye runs rontye with these arguments on the host side.
func (n *Net) Rontye(args ...string) Result {
	n.t.Helper()
	return n.Command(args...).Run()
}

// Sealed prepares `rontye run --seal FLAGS -- COMMAND`.
func (n *Net) Sealed(command []string, flags ...string) *Cmd {
	n.t.Helper()
	return n.Command(slices.Concat([]string{"run", "--seal"}, flags, []string{"--"}, command)...)
}

// Setenv adds NAME=value entries to the environment.
func (c *Cmd) Setenv(entries ...string) *Cmd {
	c.Env = append(c.Env, entries...)
	return c
}

// Run starts the command and waits for it.
func (c *Cmd) Run() Result {
	c.side.net.t.Helper()
	return c.Start().Wait()
}

// patience is how long to wait, on a machine that may have been called slow.
func patience(usual time.Duration) time.Duration {
	least, _ := time.ParseDuration(os.Getenv("RONTYE_TEST_PATIENCE")) // usually unset
	return max(least, usual)
}

// Start starts the command. It is killed at the end of the test at the latest.
func (c *Cmd) Start() *Cmd {
	n := c.side.net
	n.t.Helper()
	c.cmd = &exec.Cmd{
		Args: c.Args, Dir: c.Dir, Env: c.Env, Stdin: c.Stdin, Stdout: &c.stdout, Stderr: &c.stderr,
		WaitDelay: 2 * time.Second, // a detached child may hold the pipes for good
	}
	if c.Adjust != nil {
		c.Adjust(c.cmd)
	}
	setIdentity(c.cmd, c.Privileged)
	// The pipes must be the user's, or /dev/stdout cannot be opened.
	n.must(c.side.AsUser(func() error {
		c.cmd.Path = findProgram(c.Args[0])
		if n.contained && c.side == n.Host && !c.Privileged {
			c.cmd.Path, c.cmd.Args = helperPath, slices.Concat([]string{helperPath, containFlag, c.cmd.Path}, c.Args[1:])
		}
		return c.cmd.Start()
	}))
	timer := time.AfterFunc(patience(cmp.Or(c.Timeout, time.Minute)), func() {
		c.timedOut.Store(true)
		_ = c.cmd.Process.Kill()
	})
	c.exited = make(chan struct{})
	go func() {
		_ = c.cmd.Wait()
		timer.Stop()
		close(c.exited)
	}()
	n.t.Cleanup(func() {
		_ = c.cmd.Process.Kill()
		if strings.Contains(c.Stderr(), "WARNING: DATA RACE") {
			n.t.Errorf("data race in %q:\n%s", c.Args, c.Stderr())
		}
	})
	return c
}

func findProgram(name string) string {
	if !strings.Contains(name, "/") {
		for _, dir := range commandPath() {
			if program, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return program
			}
		}
	}
	return name
}

// Wait waits for a started command to end.
func (c *Cmd) Wait() Result {
	t := c.side.net.t
	t.Helper()
	<-c.exited
	r := Result{c.Stdout(), c.Stderr(), exitCode(c.cmd.ProcessState), t, c.Args}
	if c.timedOut.Load() {
		t.Fatalf("timed out: %v", r)
	}
	return r
}

// WaitOutput waits until a started command has printed text on either stream.
func (c *Cmd) WaitOutput(text string) *Cmd {
	n := c.side.net
	n.t.Helper()
	printed := func() bool { return strings.Contains(c.Stdout(), text) || strings.Contains(c.Stderr(), text) }
	n.Eventually(fmt.Sprintf("%q from %q", text, c.Args), func() bool {
		select {
		case <-c.exited:
			return true
		default:
			return printed()
		}
	})
	if !printed() {
		n.t.Fatalf("ended without printing %q: %v", text, c.Wait())
	}
	return c
}

// PID is the id of a started command's process.
func (c *Cmd) PID() int { return c.cmd.Process.Pid }

// Signal signals a started command's own process.
func (c *Cmd) Signal(sig os.Signal) {
	c.side.net.t.Helper()
	c.side.net.must(c.cmd.Process.Signal(sig))
}

// Stdout is what the command has printed so far.
func (c *Cmd) Stdout() string { return c.stdout.String() }

// Stderr is what the command has printed there so far.
func (c *Cmd) Stderr() string { return c.stderr.String() }

// OK fails the test unless the command succeeded, and gives its stdout.
func (r Result) OK() string {
	r.t.Helper()
	return r.Exits(0).Stdout
}

// Exits fails the test unless the command ended with this code.
func (r Result) Exits(code int) Result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("want exit code %d: %v", code, r)
	}
	return r
}

func (r Result) String() string {
	return fmt.Sprintf("%q exited with %d\nstdout:\n%s\nstderr:\n%s", r.args, r.Code, r.Stdout, r.Stderr)
}

func exitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// output can be read while a command writes it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
