package console

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// resumeStops continues a child each time that it stops, until it ends. Ctrl-Z
// stops rontye for a shell to take over, and here there is none.
func resumeStops(p *os.Process) {
	for {
		var info unix.Siginfo
		if err := unix.Waitid(unix.P_PID, p.Pid, &info, unix.WSTOPPED, nil); err == nil {
			_ = unix.Kill(-p.Pid, unix.SIGCONT) // it stopped its whole group
		} else if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
