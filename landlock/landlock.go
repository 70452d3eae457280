// Package landlock confines the files and sockets that a process tree can use
// on Linux, and knows which process is which.
//
// Mounts make everything read-only but a few folders. They cannot protect a
// name: a mask comes off when its file is saved from outside, and a path that
// does not exist has nothing to mount on. Landlock's file rules cannot either,
// and they break sandboxes started inside. So a seccomp filter hands every call
// that opens a file, changes a name or reaches a socket to the broker. The
// broker resolves the path once, asks Rules about the file that it then holds,
// and makes the call itself. Nothing that the process can still change is read
// twice.
package landlock

import (
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/rontye/rontye/flow"
)

// Plan is how a tree is confined.
type Plan struct {
	// Shared means that the tree has no namespaces of its own.
	Shared bool
	// OpenNetwork, with Shared, lets its IP sockets reach the network.
	OpenNetwork bool
	// Private is the folder for the files that rontye supplies.
	Private string
	// Tag sets the run's processes apart from those of every other.
	Tag uint64
	// Writable folders exist, and their paths hold no symbolic link.
	Writable []string
	// Visible paths are read-only, and stay in sight although they lie in /run.
	Visible []string
}

// NewPlan starts a plan for a tree in namespaces.
func NewPlan() Plan {
	return Plan{Private: "/run/rontye", Tag: (8 + rand.Uint64N(1<<30)) << 29}
}

// Runtime is the run's own XDG runtime folder.
func (p Plan) Runtime() string {
	if p.Shared {
		return p.Private + "/user"
	}
	return "/run/user/" + strconv.Itoa(os.Getuid())
}

// View is a file that the run sees at Path, whatever the host has there.
type View struct {
	Path    string
	Content []byte
	Mode    fs.FileMode // 0644 if zero
	// Mounted means that it is no use unless stat shows it too. Without
	// namespaces such a view is left out, and any other is served at open.
	Mounted bool
}

// ID tells files apart, whatever their names.
type ID struct{ Dev, Ino uint64 }

// File is the object of a call, pinned by the broker.
type File struct {
	// Path is absolute, as the host knows it, with no symbolic link.
	Path string
	// Asked is the last name of the path that the process opened, if it did.
	Asked  string
	Exists bool
	Mode   fs.FileMode
	ID     ID
	Links  uint32
	// Changed is when its content, mode or number of links last changed.
	Changed time.Time
	// Content reads this very file, up to limit bytes, and fails if it is longer.
	Content func(limit int64) ([]byte, error)
}

// Change is what a call would do to a name.
type Change int

// The changes that Rules tells apart.
const (
	Content Change = iota // create a regular file or write to one
	Folder                // create a folder
	Special               // create a symbolic link, socket, FIFO or device
	Remove
	Attributes // mode or times
	Probe      // only ask whether writing would work
)

// Motion is how a file gets another name.
type Motion int

// The motions.
const (
	Rename Motion = iota
	Link
	Swap // asked for each half, and never to be handled
)

// Caller gives the process behind a call. It costs a system call, so Rules
// asks only when it needs to know.
type Caller func() *flow.Process

// Rules decides for the broker. An error that is a syscall.Errno goes to the
// process as it is; any other as EACCES.
type Rules interface {
	// Read is asked before a file is read or a folder listed. A standIn that is
	// not nil is read in the file's place.
	Read(by Caller, f File) (standIn []byte, err error)
	// Write is asked before a change. A done that is not nil is called once the
	// change has been tried, before the process goes on.
	Write(by Caller, f File, c Change) (done func(), err error)
	// Move is asked before from is given the name to. If it reports handled, it
	// has done the work itself.
	Move(by Caller, from, to File, how Motion) (handled bool, err error)
	// Connect is asked before a process reaches a Unix socket that the run did
	// not make.
	Connect(by Caller, f File) error
	// Exec is told of a program about to start, and returns views to add first.
	// seen gives what the run has at a path now.
	Exec(p *flow.Process, seen func(path string) []byte) []View
}

// Hooks connect the broker to the rest of a run.
type Hooks struct {
	Rules Rules
	// Tag is given each IP socket before it reaches dst, with the id that
	// Broker.Process turns into its process.
	Tag func(sock int, id uint32, dst netip.AddrPort) error
	// Without namespaces, Connect connects each IP socket and Packet takes each
	// datagram. own tells the tree's sockets by their inode.
	Connect func(sock int, p *flow.Process, dst netip.AddrPort, own func(inode uint64) bool) error
	Packet  func(flow.Packet)
	// Serving is told of each TCP port that the tree is about to listen on, and
	// of each UDP port that it binds.
	Serving func(p *flow.Process, port uint16, proto flow.Proto)
	// Join takes what a nested run passed to the function Join.
	Join func(p *flow.Process, request []byte) error
}
