// Package remote runs a command under the rontye of another machine.
//
// It takes two sessions of the user's ssh, over one connection. The first runs
// Serve and carries messages: what the far rontye can do, the request, signals
// and the record. The second runs Attach and carries the command's own streams.
// So the only thing on a remote command line is a random id.
package remote

import (
	"bufio"
	"encoding/json"
	"io"
	"sync"
)

const (
	// greeting starts the hello. A shell's start-up files may print before it.
	greeting = "rontye-remote-1 "
	// maxMessage is above what a system takes as arguments, once encoded.
	maxMessage = 64 << 20
)

// hello is what the far rontye says first.
type hello struct {
	ID      string   `json:"id"`
	Options []string `json:"options"`
}

// Request is a run. Its text travels as bytes, since JSON would change what is
// not UTF-8.
type Request struct {
	Flags [][]byte `json:"flags"`
	Args  [][]byte `json:"args"`
	Dir   []byte   `json:"dir"`
	// Settings are TOML, for what has no flag.
	Settings string   `json:"settings"`
	Env      [][]byte `json:"env"`
}

// message has one field set.
type message struct {
	Request *Request        `json:"request,omitempty"`
	Signal  int             `json:"signal,omitempty"`
	Line    json.RawMessage `json:"line,omitempty"`
	Exit    *int            `json:"exit,omitempty"`
}

// channel carries one message a line.
type channel struct {
	in *bufio.Scanner

	mu  sync.Mutex
	out *json.Encoder
}

func newChannel(r io.Reader, w io.Writer) *channel {
	in := bufio.NewScanner(r)
	in.Buffer(nil, maxMessage)
	return &channel{in: in, out: json.NewEncoder(w)}
}

func (c *channel) send(m message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Encode(m)
}

func (c *channel) receive() (m message, ok bool) {
	ok = c.in.Scan() && json.Unmarshal(c.in.Bytes(), &m) == nil
	return m, ok
}

func convert[To, From string | []byte](from []From) []To {
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = To(v)
	}
	return to
}
