package redirect

import (
	"encoding/binary"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

const (
	maxSockets   = 1 << 16
	maxRecent    = 16
	maxAncestors = 64
	// tick is the unit of times in /proc, which the kernel's ABI fixes.
	tick = 10 * time.Millisecond
)

// Owners finds the process behind a socket of this namespace, in /proc and after
// the fact: one that has already closed its socket stays unknown.
type Owners struct {
	diag diag

	mu        sync.Mutex
	sockets   map[uint32]int // pids by inode
	recent    []descriptor   // where the last sockets were found, newest first
	processes map[int]known
	users     map[uint32]*flow.Process // each stands for a user's unknown processes
}

type descriptor struct{ pid, fd int }

type known struct {
	*flow.Process
	born string
}

// NewOwners needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH for other users' processes.
func NewOwners() (*Owners, error) {
	fd, err := openDiag()
	return &Owners{diag: diag{fd: fd}, sockets: map[uint32]int{}, processes: map[int]known{}, users: map[uint32]*flow.Process{}}, err
}

// Find returns the process that sends from src to dst, or nil.
func (o *Owners) Find(proto flow.Proto, src, dst netip.AddrPort) *flow.Process {
	uid, inode := o.socket(proto, src, dst)
	if inode == 0 {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.sockets) > maxSockets {
		clear(o.sockets)
	}
	pid, searched := o.sockets[inode]
	if !searched {
		pid = o.search(inode)
		o.sockets[inode] = pid
	}
	if p := o.process(pid, maxAncestors); p != nil {
		return p
	}
	return o.user(uid)
}

func (o *Owners) socket(proto flow.Proto, src, dst netip.AddrPort) (uid, inode uint32) {
	q := make([]byte, 56) // struct inet_diag_req_v2
	q[0], q[1] = unix.AF_INET6, unix.IPPROTO_TCP
	if src.Addr().Is4() {
		q[0] = unix.AF_INET
	}
	if proto == flow.UDP { // its lookup swaps the two ends
		q[1], src, dst = unix.IPPROTO_UDP, dst, src
	}
	binary.BigEndian.PutUint16(q[8:], src.Port())
	binary.BigEndian.PutUint16(q[10:], dst.Port())
	copy(q[12:], src.Addr().AsSlice())
	copy(q[28:], dst.Addr().AsSlice())
	binary.NativeEndian.PutUint64(q[48:], ^uint64(0)) // any cookie
	req := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, 0)
	req.AddRawData(q)

	o.diag.mu.Lock()
	defer o.diag.mu.Unlock()
	reply, _ := exchange(o.diag.fd, req) // the usual error is that it is gone
	if len(reply) < 72 {                 // struct inet_diag_msg
		return 0, 0
	}
	return binary.NativeEndian.Uint32(reply[64:]), binary.NativeEndian.Uint32(reply[68:])
}

// search tries the likely places first: next to a recent socket, then the
// processes that connected lately, then the newest.
func (o *Owners) search(inode uint32) int {
	const nearby = 4
	for _, d := range o.recent {
		for fd := d.fd; fd <= d.fd+nearby; fd++ {
			if socketAt(d.pid, strconv.Itoa(fd)) == inode {
				return o.found(descriptor{d.pid, fd})
			}
		}
	}
	var pids []int
	for _, d := range o.recent {
		pids = append(pids, d.pid)
	}
	if pid := o.scan(pids, inode); pid != 0 {
		return pid
	}
	pids = pids[:0]
	for _, name := range slices.Backward(list("/proc")) {
		if pid, err := strconv.Atoi(name); err == nil && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return o.scan(pids, inode)
}

// scan also notes the other sockets of the process that it finds, whose flows may be next.
func (o *Owners) scan(pids []int, inode uint32) int {
	for _, pid := range pids {
		var others []uint32
		last := -1
		for _, name := range list(procPath(pid, "fd")) {
			if at := socketAt(pid, name); at == inode || at != 0 && last >= 0 {
				last, _ = strconv.Atoi(name)
				others = append(others, at)
			}
		}
		if last >= 0 {
			for _, at := range others {
				o.sockets[at] = pid
			}
			return o.found(descriptor{pid, last})
		}
	}
	return 0
}

func (o *Owners) found(d descriptor) int {
	o.recent = slices.DeleteFunc(o.recent, func(old descriptor) bool { return old.pid == d.pid })
	o.recent = slices.Insert(o.recent[:min(len(o.recent), maxRecent-1)], 0, d)
	return d.pid
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// list gives a folder's names in the kernel's order, which in /proc is numeric.
func list(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0) // the process may end meanwhile
	return names
}

func socketAt(pid int, fd string) uint32 {
	target, _ := os.Readlink(procPath(pid, "fd/"+fd))
	number, _ := strings.CutPrefix(strings.TrimSuffix(target, "]"), "socket:[")
	inode, _ := strconv.ParseUint(number, 10, 32)
	return uint32(inode)
}

// stat gives a process's parent, and its start in ticks since boot.
func stat(pid int) (parent int, born string) {
	text, _ := os.ReadFile(procPath(pid, "stat"))
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) < 20 {
		return 0, ""
	}
	parent, _ = strconv.Atoi(fields[1])
	return parent, fields[19]
}

// process returns one pointer for as long as a process runs one program.
func (o *Owners) process(pid, depth int) *flow.Process {
	parent, born := stat(pid)
	exe, err := os.Readlink(procPath(pid, "exe"))
	if born == "" || err != nil || depth == 0 {
		return nil
	}
	p := &flow.Process{PID: pid, Exe: strings.TrimSuffix(exe, " (deleted)")}
	before := o.processes[pid]
	if before.born == born && before.Exe == p.Exe {
		return before.Process
	}
	args, _ := os.ReadFile(procPath(pid, "cmdline"))
	p.Args = strings.Split(strings.TrimRight(string(args), "\x00"), "\x00")
	p.Dir, _ = os.Readlink(procPath(pid, "cwd"))
	if owner := new(unix.Stat_t); unix.Stat(procPath(pid, ""), owner) == nil {
		p.User = o.user(owner.Uid).User
	}
	if before.born == born {
		p.Parent, p.Started = before.Process, time.Now()
	} else {
		p.Parent, p.Started = o.process(parent, depth-1), startTime(born)
		p.Forked = p.Parent != nil && p.Parent.Exe == p.Exe && slices.Equal(p.Parent.Args, p.Args)
	}
	o.processes[pid] = known{p, born}
	return p
}

// startTime rounds up, so that a process never seems older than its cause.
func startTime(born string) time.Time {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up)
	ticks, _ := strconv.ParseInt(born, 10, 64)
	return time.Now().Add(time.Duration(ticks+1)*tick - time.Duration(up.Nano()))
}

func (o *Owners) user(uid uint32) *flow.Process {
	if o.users[uid] == nil {
		name := strconv.FormatUint(uint64(uid), 10)
		if u, err := user.LookupId(name); err == nil {
			name = u.Username
		}
		o.users[uid] = &flow.Process{User: name}
	}
	return o.users[uid]
}

// Sweep forgets the processes that have ended.
func (o *Owners) Sweep() {
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.sockets)
	for pid, p := range o.processes {
		if _, born := stat(pid); born != p.born {
			delete(o.processes, pid)
		}
	}
}

// Lives reports whether p's process ran at the last Sweep, or has been seen since.
func (o *Owners) Lives(p *flow.Process) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.processes[p.PID].Process != nil
}
