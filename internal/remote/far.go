package remote

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/record"
)

// hangUpGrace is how long a command may outlive its connection.
const hangUpGrace = 5 * time.Second

// meeting is the private folder in which the two sessions find each other.
func meeting(id string) string { return filepath.Join(os.TempDir(), "rontye-"+id) }

func validID(id string) bool {
	return id != "" && strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// Serve says which options this rontye has, and then joins its streams to the
// session that attaches.
func Serve(in io.Reader, out io.Writer, options []string) error {
	id := rand.Text()
	if err := os.Mkdir(meeting(id), 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(meeting(id))
	l, err := net.Listen("unix", filepath.Join(meeting(id), "s"))
	if err != nil {
		return err
	}
	defer l.Close()
	text, err := json.Marshal(hello{id, options})
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, "\n%s%s\n", greeting, text); err != nil {
		return err
	}
	// The request is read first, so that a caller who gives up leaves nothing waiting.
	c := newChannel(in, out)
	first, ok := c.receive()
	if !ok {
		return nil
	}
	messages := make(chan message, 16)
	messages <- first
	go func() {
		defer l.Close()
		defer close(messages)
		for m, ok := c.receive(); ok; m, ok = c.receive() {
			messages <- m
		}
	}()
	conn, err := l.Accept()
	if err != nil {
		return nil // the caller gave up
	}
	go func() {
		defer conn.Close()
		attached := newChannel(conn, conn)
		for m := range messages {
			_ = attached.send(m) // the run may have ended
		}
	}()
	_, _ = io.Copy(out, conn) // ends with either side
	return nil
}

// Attach carries out the request that Serve holds under id. run takes the
// arguments of `rontye run`, calls recording with its record, and returns the
// exit code.
func Attach(id string, run func(args []string, recording func(record.Run)) int) (int, error) {
	if !validID(id) {
		return 0, fmt.Errorf("%q is not the id of a remote run", id)
	}
	conn, err := net.Dial("unix", filepath.Join(meeting(id), "s"))
	if err != nil {
		return 0, fmt.Errorf("find the other ssh session: %w", err)
	}
	defer conn.Close()
	c := newChannel(conn, conn)
	m, _ := c.receive()
	r := m.Request
	if r == nil {
		return 0, errors.New("the other ssh session sent no request")
	}
	settings := filepath.Join(meeting(id), "policy.toml")
	err = os.WriteFile(settings, []byte(r.Settings), 0o600)
	for _, entry := range r.Env {
		name, value, _ := strings.Cut(string(entry), "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		return 0, err
	}
	places, err := config.Locate(string(r.Dir))
	if err != nil {
		return 0, err
	}
	flags := []string{"--config=" + settings}
	for _, flag := range r.Flags {
		flags = append(flags, strings.Replace(string(flag), inProject, places.Root+"/", 1))
	}
	ctx, ended := context.WithCancel(context.Background())
	go takeSignals(ctx, c)
	var following sync.WaitGroup
	args := slices.Concat(flags, []string{"--"}, convert[string](r.Args))
	code := run(args, func(rec record.Run) {
		following.Go(func() {
			// A failure shows on the other side, as a record with no exit.
			_ = rec.Follow(context.Background(), func() {}, func(l record.Line) error { return c.send(message{Line: []byte(l)}) })
		})
	})
	following.Wait()
	ended()
	return code, c.send(message{Exit: &code})
}

// takeSignals raises the caller's signals here, where the run passes them on.
// Once the connection is lost, nobody sees the record, so the run must end.
func takeSignals(ctx context.Context, c *channel) {
	self, _ := os.FindProcess(os.Getpid())
	for m, ok := c.receive(); ok; m, ok = c.receive() {
		if m.Signal != 0 {
			_ = self.Signal(syscall.Signal(m.Signal))
		}
	}
	if ctx.Err() == nil {
		_ = self.Signal(syscall.SIGHUP)
		time.Sleep(hangUpGrace)
		_ = self.Kill()
	}
}
