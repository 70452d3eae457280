package control

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"time"

	"github.com/rontye/rontye/internal/keyfile"
)

const (
	callTimeout = 10 * time.Second
	maxCall     = 16 << 10
	maxReply    = 4 << 20
)

// ErrEnded means that a run takes no more orders.
var ErrEnded = errors.New("the run has ended, or cannot be steered from here")

// call is the one message of a client. With no order it only asks for questions.
type call struct {
	Proof []byte
	Order *Order
}

// Reply is a run's answer to a call.
type Reply struct {
	// Asks means that the run holds what it would deny.
	Asks      bool
	Questions []Question
	// Released counts the questions that the order ended.
	Released int
	Error    string
}

// proof shows that the caller can read RONTYE_HOME, as no run and no other user can.
func proof(home, run string) ([]byte, error) {
	key, err := keyfile.Load(filepath.Join(home, "control.key"))
	if err == nil && len(key) < 16 {
		err = errors.New("control.key is damaged; remove it to get a new one")
	}
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(run))
	return mac.Sum(nil), err
}

// Serve takes calls for the run until the listener is closed.
func (d *Desk) Serve(run string) (io.Closer, error) {
	l, err := listen(d.Home, "run-"+run)
	if err != nil {
		return nil, err
	}
	go accept(l, func(conn net.Conn) { d.serve(conn, run) })
	return l, nil
}

// accept serves few connections at a time, so that callers cannot use up the
// descriptors of a run.
func accept(l net.Listener, serve func(net.Conn)) {
	slots := make(chan struct{}, 16)
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		slots <- struct{}{}
		go func() {
			serve(conn)
			conn.Close()
			<-slots
		}()
	}
}

func (d *Desk) serve(conn net.Conn, run string) {
	_ = conn.SetDeadline(time.Now().Add(callTimeout))
	var c call
	if json.NewDecoder(io.LimitReader(conn, maxCall)).Decode(&c) != nil {
		return
	}
	var reply Reply
	want, err := proof(d.Home, run)
	if err != nil || !hmac.Equal(c.Proof, want) {
		return
	}
	if c.Order != nil {
		if reply.Released, err = d.Obey(*c.Order); err != nil {
			reply.Error = err.Error()
		}
	}
	reply.Asks, reply.Questions = d.Patience > 0, d.Questions()
	_ = json.NewEncoder(conn).Encode(reply) // the caller may have left
}

// Call gives a running run an order, or none if it is nil.
func Call(home, run string, order *Order) (reply Reply, err error) {
	c := call{Order: order}
	if c.Proof, err = proof(home, run); err != nil {
		return reply, err
	}
	conn, err := dial(home, "run-"+run)
	if err != nil {
		return reply, ErrEnded
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(callTimeout))
	if err = json.NewEncoder(conn).Encode(c); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&reply)
	}
	if err != nil {
		return reply, fmt.Errorf("run %s did not answer: %w", run, err)
	} else if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

func dial(home, name string) (net.Conn, error) {
	return net.DialTimeout("unix", address(home, name), callTimeout)
}

func consoleName(port uint16) string { return "console-" + strconv.Itoa(int(port)) }

// MarkConsole tells every gateway that a console has this port of the loopback,
// until the mark is closed or the process ends.
func MarkConsole(home string, port uint16) (io.Closer, error) {
	l, err := listen(home, consoleName(port))
	if err != nil {
		return nil, err
	}
	go accept(l, func(net.Conn) {})
	return l, nil
}

// IsConsole reports whether a connection to addr could reach a console.
func IsConsole(home string, addr netip.AddrPort) bool {
	if a := addr.Addr().Unmap(); !a.IsLoopback() && !a.IsUnspecified() {
		return false
	}
	conn, err := dial(home, consoleName(addr.Port()))
	if err != nil {
		return !absent(err)
	}
	conn.Close()
	return true
}
