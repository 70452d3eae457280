package remote

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"
)

// sshFailed is the code that ssh gives for a failure of its own.
const sshFailed = 255

// connection is a first ssh session, whose streams are ours, and the means to
// start a second without logging in again.
type connection struct {
	*channel
	dest, dir, socket string
	first             *exec.Cmd
	toFar             io.WriteCloser
}

func connect(dest, command string) (*connection, error) {
	if dest == "" || dest[0] == '-' || strings.ContainsFunc(dest, func(r rune) bool { return r <= ' ' }) {
		return nil, fmt.Errorf("--on: %q is not an ssh destination", dest)
	}
	c := &connection{dest: dest, socket: "none"}
	if runtime.GOOS != "windows" { // whose ssh cannot share a connection
		var err error
		// The temp folder of macOS is too long for a socket's name.
		if c.dir, err = os.MkdirTemp("/tmp", "rontye-ssh"); err != nil {
			return nil, err
		}
		c.socket = filepath.Join(c.dir, "s")
	}
	c.first = c.ssh(command, "-T", "-o", "ControlMaster=yes", "-o", "ControlPersist=no")
	toFar, errIn := c.first.StdinPipe()
	fromFar, errOut := c.first.StdoutPipe()
	if err := errors.Join(errIn, errOut, c.first.Start()); err != nil {
		_ = os.RemoveAll(c.dir)
		return nil, fmt.Errorf("--on needs ssh: %w", err)
	}
	c.channel, c.toFar = newChannel(fromFar, toFar), toFar
	return c, nil
}

// close returns the exit code of the first session. It may be called again.
func (c *connection) close() int {
	c.toFar.Close()
	defer time.AfterFunc(5*time.Second, func() { _ = c.first.Process.Kill() }).Stop()
	_ = c.first.Wait()
	_ = os.RemoveAll(c.dir)
	return c.first.ProcessState.ExitCode()
}

func (c *connection) ssh(command string, flags ...string) *exec.Cmd {
	cmd := exec.Command("ssh", slices.Concat(flags, []string{"-S", c.socket, "-e", "none", "-o", "RemoteCommand=none", "--", c.dest, command})...)
	cmd.Stderr = os.Stderr
	return cmd
}

// session prepares the second session, which has this process's streams.
func (c *connection) session(command string) *exec.Cmd {
	tty := "-T"
	if term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
		tty = "-tt"
	}
	cmd := c.ssh(command, tty, "-o", "ControlMaster=no", "-o", "ClearAllForwardings=yes", "-o", "LogLevel=ERROR")
	cmd.Stdin, cmd.Stdout = os.Stdin, os.Stdout
	return cmd
}

// greeted returns what follows the next greeting.
func (c *connection) greeted() (string, bool) {
	for c.in.Scan() {
		if text, found := strings.CutPrefix(c.in.Text(), greeting); found {
			return text, true
		}
	}
	return "", false
}
