package landlock

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// A process carries the id of its node in a resource limit that Linux has not
// enforced since 2.4. Children inherit it, however they detach, and the filter
// keeps the tree from changing it.
const (
	tagResource = unix.RLIMIT_LOCKS
	maxID       = 1<<29 - 1

	maxArgs     = 4096
	maxArgBytes = 512 << 10
)

// node is what the broker keeps of a process.
type node struct {
	id      uint32
	process *flow.Process
	domain  *domain
	unseen  int // sweeps in a row that found no process with this id
}

type tracker struct {
	base, hard uint64
	proc       int
	mu         sync.RWMutex
	nodes      map[uint32]*node
	last       uint32
	sweepAt    int
}

func (t *tracker) start(base uint64, proc int) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(tagResource, &limit); err != nil {
		return err
	}
	if limit.Max < base+maxID {
		return errors.New("processes cannot be told apart while file locks are limited (ulimit -Hx)")
	}
	t.base, t.proc = base, proc
	t.hard, t.nodes, t.sweepAt = limit.Max, map[uint32]*node{}, 2048
	return nil
}

func (t *tracker) get(id uint32) *node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.nodes[id]
}

// tagOf returns the id that a thread carries, or 0.
func (t *tracker) tagOf(tid int) uint32 {
	var limit unix.Rlimit
	if unix.Prlimit(tid, tagResource, nil, &limit) != nil || limit.Cur-t.base > maxID {
		return 0
	}
	return uint32(limit.Cur - t.base)
}

// tag gives a thread's process a new node.
func (t *tracker) tag(tid int, p *flow.Process, d *domain) (*node, error) {
	t.mu.Lock()
	t.last = t.last%maxID + 1
	n := &node{id: t.last, process: p, domain: d}
	t.nodes[n.id] = n
	if len(t.nodes) == t.sweepAt {
		go t.sweep()
	}
	t.mu.Unlock()
	return n, unix.Prlimit(tid, tagResource, &unix.Rlimit{Cur: t.base + uint64(n.id), Max: t.hard}, nil)
}

// each visits the tree's processes, and reports whether it could list them.
func (t *tracker) each(visit func(pid int, id uint32)) bool {
	fd, err := unix.Openat(t.proc, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), "/proc")
	defer dir.Close()
	return t.eachIn(dir, visit)
}

func (t *tracker) eachIn(proc *os.File, visit func(pid int, id uint32)) bool {
	_, errSeek := proc.Seek(0, io.SeekStart)
	names, err := proc.Readdirnames(-1)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			if id := t.tagOf(pid); id != 0 {
				visit(pid, id)
			}
		}
	}
	return errSeek == nil && err == nil
}

// Kill ends the processes of a tree that has no PID namespace to end them. proc
// is /proc, opened while that was possible.
func (p Plan) Kill(proc *os.File) {
	t := &tracker{base: p.Tag}
	// What a process forks while the list is read is caught in the next round.
	killed := map[int]bool{}
	for before := -1; len(killed) > before; {
		before = len(killed)
		t.eachIn(proc, func(pid int, _ uint32) {
			killed[pid] = true
			_ = unix.Kill(pid, unix.SIGKILL) // it may have ended
		})
	}
}

// sweep forgets nodes that no process has carried for a while. One miss is not
// enough: a process can fork and exit during the scan, and its flows are
// accepted after it has gone.
func (t *tracker) sweep() {
	live := map[uint32]bool{}
	listed := t.each(func(_ int, id uint32) { live[id] = true })
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, n := range t.nodes {
		if n.unseen++; live[id] || !listed {
			n.unseen = 0
		} else if n.unseen == 3 {
			delete(t.nodes, id)
		}
	}
	t.sweepAt = len(t.nodes) + 1024
}

// node returns the calling process's node, or nil if it is not known.
func (c *call) node() *node {
	n := c.processes.get(c.processes.tagOf(c.tid))
	// Signal 0 only asks whether the thread belongs to that process.
	if n == nil || n.process.PID == c.tid || unix.Tgkill(n.process.PID, c.tid, 0) == nil {
		return n
	}
	fork := *n.process
	fork.PID, fork.Forked, fork.Parent = int(c.number("Tgid", 10)), true, image(n.process)
	if c.waiting() != nil {
		return n
	}
	n, _ = c.processes.tag(c.tid, &fork, n.domain) // fails only if it has died
	return n
}

// image returns the process whose exec started what p is running.
func image(p *flow.Process) *flow.Process {
	if p.Forked {
		return p.Parent
	}
	return p
}

func (c *call) caller() *flow.Process {
	if n := c.node(); n != nil {
		return n.process
	}
	return nil
}

// exec notes a program's start. The kernel then runs it or not; nothing but
// attribution rests on what was read here.
func (c *call) exec(arg pathArg, argv uint64, flags int) error {
	fd, err := c.pinArg(arg, flags)
	if err != nil {
		return err // mostly a search through PATH
	}
	o, err := c.locate(fd)
	if err != nil {
		return err
	}
	if !o.Mode.IsRegular() || o.Mode&0o111 == 0 {
		return unix.EACCES
	}
	if !o.free {
		// A program's memory shows its file.
		if standIn, err := c.hooks.Rules.Read(c.caller, o.File); err != nil || standIn != nil {
			return unix.EACCES
		}
	}
	p := &flow.Process{PID: int(c.number("Tgid", 10)), Exe: o.Path, Started: time.Now()}
	if n, err := unix.Readlinkat(c.proc, c.procPath("cwd"), c.page); err == nil {
		p.Dir = string(c.page[:n])
	}
	if path, _ := c.text(arg.addr, unix.PathMax); filepath.IsAbs(path) && !isOwn(path) {
		p.Exe = filepath.Clean(path)
	} else if path != "" && !filepath.IsAbs(path) && int32(arg.dirfd) == unix.AT_FDCWD {
		p.Exe = filepath.Join(p.Dir, path)
	}
	p.Args = c.arguments(argv)
	var d *domain
	if parent := c.processes.get(c.processes.tagOf(c.tid)); parent != nil {
		p.Parent, d = image(parent.process), parent.domain
	}
	if err := c.waiting(); err != nil {
		return err
	}
	if _, err := c.processes.tag(c.tid, p, d); err != nil {
		return err
	}
	if err := c.Show(c.hooks.Rules.Exec(p, c.seen)); err != nil {
		return err
	}
	return errProceed
}

// arguments copies an argument list, as far as the limits go.
func (c *call) arguments(argv uint64) (args []string) {
	pointers := make([]uint64, 64)
	for budget := maxArgBytes; len(args) < maxArgs; {
		n, _ := c.read(argv+8*uint64(len(args)), memory(pointers))
		if n < 8 {
			break
		}
		for _, addr := range pointers[:n/8] {
			if addr == 0 {
				return args
			}
			arg, err := c.text(addr, budget)
			if err != nil {
				return args
			}
			args, budget = append(args, arg), budget-len(arg)
		}
	}
	return args
}
