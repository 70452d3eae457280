//go:build unix

package record

import (
	"errors"
	"os"
	"syscall"
)

// markRunning takes a lock that the kernel drops however the writer ends.
// Where the file system has no locks, a live run merely looks cut short.
func markRunning(f *os.File) { _ = syscall.Flock(int(f.Fd()), syscall.LOCK_EX) }

// isRunning may leave a shared lock on f until it is closed.
func isRunning(f *os.File) bool {
	return errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
