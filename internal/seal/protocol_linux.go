package seal

import (
	"encoding/gob"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/redirect"
)

// setup is the first message to init.
type setup struct {
	Command
	Plan landlock.Plan
	// Canary is an address that only the gateway can answer for.
	Canary netip.AddrPort
	// Terminal marks the standard descriptors that are to be the run's pty.
	Terminal [3]bool
	// Background starts the command outside the pty's foreground group.
	Background bool
}

// ready is init's answer. Its descriptors are init's, for rontye to copy. It comes
// again once the canary has been answered.
type ready struct {
	Err           string
	Sockets       *redirect.Sockets
	Listener, Pty int
}

// order is each later message to init. The first one asks for the canary, and
// the second starts the command.
type order struct {
	Signal     syscall.Signal
	Group      bool // for the command's whole process group
	Foreground bool // first give the command the pty
}

// report is each later message from init.
type report struct {
	Failed *StartError
	Status syscall.WaitStatus // once it says ended, no other process is left
}

// channel is one end of the connection between rontye and init. It carries gob
// because arguments and paths need not be UTF-8.
type channel struct {
	mu  sync.Mutex
	out *gob.Encoder
	in  *gob.Decoder
}

func newChannel(f *os.File) *channel { return &channel{out: gob.NewEncoder(f), in: gob.NewDecoder(f)} }

func send[M setup | ready | order | report](c *channel, m M) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Encode(m)
}

func receive[M setup | ready | order | report](c *channel) (m M, err error) {
	err = c.in.Decode(&m)
	return m, err
}

// listen receives until the other end is gone.
func listen[M order | report](c *channel) <-chan M {
	messages := make(chan M)
	go func() {
		defer close(messages)
		for {
			m, err := receive[M](c)
			if err != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}
