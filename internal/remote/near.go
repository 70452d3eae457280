package remote

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/seal"
)

// lastWords is how long messages may trail the end of the command's session.
const lastWords = 10 * time.Second

// Options describe a remote run.
type Options struct {
	Dest string // as ssh takes it
	Args []string
	// Home is where the copy of the record goes.
	Home   string
	Notice func(text string)
	// Recording is called with that copy.
	Recording func(record.Run)
}

// Run runs the command on o.Dest with this process's streams, and returns the
// exit code of the rontye there.
func Run(o Options, policy *Policy) (int, error) {
	conn, err := connect(o.Dest, farRontye("serve"))
	if err != nil {
		return 0, err
	}
	defer conn.close()
	var far hello
	if text, _ := conn.greeted(); json.Unmarshal([]byte(text), &far) != nil || !validID(far.ID) {
		if conn.close() == sshFailed {
			return 0, fmt.Errorf("ssh could not reach %s", o.Dest)
		}
		return 0, fmt.Errorf("%s has no rontye that takes remote runs; install one on its PATH, or in ~/.local/bin", o.Dest)
	}
	request, note, err := o.request(policy, far)
	if err != nil {
		return 0, err
	}
	if err := conn.send(message{Request: request}); err != nil {
		return 0, fmt.Errorf("send the policy to %s: %w", o.Dest, err)
	}
	return o.follow(conn.channel, conn.session(farRontye("attach "+far.ID)), note)
}

// farRontye is a remote command that means the same to every login shell.
func farRontye(args string) string {
	return `sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/go/bin"; exec rontye remote ` + args + `'`
}

// request fits the run to what the far rontye can do, or refuses it.
func (o Options) request(policy *Policy, far hello) (r *Request, note string, err error) {
	lacks, tolerable := policy.lacking(far.Options)
	if len(lacks) > 0 {
		note = "the rontye on " + o.Dest + " lacks " + strings.Join(lacks, ", ")
		if !tolerable {
			return nil, "", seal.UnavailableError{Cause: errors.New(note + "; update it")}
		}
		o.Notice(note + "; going on without")
	}
	if r, err = policy.request(lacks); err != nil {
		return nil, "", err
	}
	r.Args = convert[[]byte](o.Args)
	if policy.judged() {
		r.Env = convert[[]byte](slices.DeleteFunc(os.Environ(), func(entry string) bool { return !strings.HasPrefix(entry, "OGR_") }))
	}
	return r, note, nil
}

// follow runs the command's session, passes on signals and keeps the record.
func (o Options) follow(c *channel, session *exec.Cmd, note string) (int, error) {
	signals, stop := endingSignals()
	defer stop()
	if err := session.Start(); err != nil {
		return 0, err
	}
	sessionEnded := make(chan struct{})
	go func() {
		_ = session.Wait() // the code comes as a message: ssh's 255 is ambiguous
		close(sessionEnded)
	}()
	type result struct {
		code int
		err  error
	}
	done := make(chan result, 1)
	go func() {
		code, err := o.keepRecord(c, note)
		done <- result{code, err}
	}()
	var giveUp <-chan time.Time
	var last syscall.Signal
	for ended := sessionEnded; ; {
		select {
		case sig := <-signals:
			last = sig.(syscall.Signal)
			_ = c.send(message{Signal: int(last)}) // a lost connection shows in keepRecord
		case <-ended:
			ended, giveUp = nil, time.After(lastWords)
		case <-giveUp:
			return 0, fmt.Errorf("the session on %s ended without a result", o.Dest)
		case r := <-done:
			if r.err != nil {
				_ = session.Process.Signal(syscall.SIGTERM) // so that ssh restores the terminal
			}
			<-sessionEnded
			if len(signals) > 0 {
				last = (<-signals).(syscall.Signal)
			}
			if errors.Is(r.err, errLost) && last != 0 { // a terminal's signal also ends ssh
				return 128 + int(last), nil
			}
			return r.code, r.err
		}
	}
}

var errLost = errors.New("the connection was lost, which ends the run")

// keepRecord writes the far record's events to one of this machine, under the
// same rules of privacy, until the exit code comes.
func (o Options) keepRecord(c *channel, note string) (code int, err error) {
	var w *record.Writer
	defer func() {
		if w != nil {
			err = errors.Join(err, w.Close())
		}
	}()
	for m, ok := c.receive(); ok; m, ok = c.receive() {
		if m.Exit != nil {
			return *m.Exit, nil
		}
		e := record.Line(m.Line).Event()
		if start, ok := e.(flow.Start); ok && w == nil {
			if w, err = record.Create(o.Home, record.Options{}); err != nil {
				return 0, err
			}
			start.On, start.Note = o.Dest, note
			w.Emit(start)
			o.Recording(w.Run())
		} else if !ok && e != nil && w != nil {
			if w.Emit(e); w.Err() != nil {
				return 0, errors.New("the run was stopped, as it can no longer be recorded")
			}
		}
	}
	return 0, fmt.Errorf("%s: %w", o.Dest, errLost)
}
