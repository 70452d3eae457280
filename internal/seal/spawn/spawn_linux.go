package spawn

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// What init is started with.
const (
	Name       = "rontye-init" // its argv[0]
	Namespaces = "netns"       // its argument, if it has namespaces of its own
	ControlFD  = 3
	// HandOverFD carries descriptors where rontye may not copy them.
	HandOverFD = 4
)

// Init is a started init.
type Init struct {
	PID, PIDFD        int
	Control, HandOver int
	// Terminal marks the standard descriptors that are terminals. Init does not
	// get those: the tree never holds the user's terminal.
	Terminal [3]bool
}

// early holds the init that was started ahead, until it is asked for.
var early = startEarly()

func startEarly() chan *Init {
	ahead := make(chan *Init, 1)
	if len(os.Args) < 3 || os.Args[1] != "run" {
		return ahead
	}
	for _, arg := range os.Args[2:] {
		if arg == "--" {
			break
		} else if strings.HasPrefix(arg, "--on") || strings.HasPrefix(arg, "--pointed") {
			return ahead
		}
	}
	// Under a filter, as inside another run, it would probably be in vain.
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode == 0 {
		if i, err := start(true); err == nil {
			ahead <- i
		}
	}
	return ahead
}

// Start starts init, with or without namespaces. The calling goroutine must
// outlive it.
func Start(namespaces bool) (*Init, error) {
	if namespaces && len(early) > 0 {
		return <-early, nil
	}
	// Pdeathsig fires when the thread that forked ends, which the first never does.
	runtime.LockOSThread()
	return start(namespaces)
}

func start(namespaces bool) (*Init, error) {
	control, errControl := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	handOver, errHandOver := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err := errors.Join(errControl, errHandOver, err); err != nil {
		return nil, err
	}
	defer unix.Close(control[1])
	defer unix.Close(handOver[1])
	defer unix.Close(null)
	i := &Init{Control: control[0], HandOver: handOver[0]}
	files := []uintptr{0, 1, 2, ControlFD: uintptr(control[1]), HandOverFD: uintptr(handOver[1])}
	for fd := range i.Terminal {
		_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if i.Terminal[fd] = err == nil; i.Terminal[fd] {
			files[fd] = uintptr(null)
		}
	}
	// Without namespaces init must outlive rontye, to end the tree, even if that
	// has stopped it.
	args, attr := []string{Name, "shared"}, &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGCONT, PidFD: &i.PIDFD}
	if namespaces {
		uid, gid := os.Geteuid(), os.Getegid()
		args[1], attr.Pdeathsig = Namespaces, unix.SIGKILL
		attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE}
	}
	// It does one thing at a time, and each thread costs memory.
	if i.PID, err = syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{Env: []string{"GOMAXPROCS=1"}, Files: files, Sys: attr}); err != nil {
		return nil, errors.Join(err, unix.Close(i.Control), unix.Close(i.HandOver))
	}
	return i, nil
}
