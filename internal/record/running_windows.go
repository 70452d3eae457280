package record

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// lockFar locks a byte beyond any record's end, since locks here bar readers.
func lockFar(f *os.File, flags uint32) error {
	return windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, &windows.Overlapped{OffsetHigh: 1 << 30})
}

func markRunning(f *os.File) { _ = lockFar(f, windows.LOCKFILE_EXCLUSIVE_LOCK) }

func isRunning(f *os.File) bool {
	return errors.Is(lockFar(f, windows.LOCKFILE_FAIL_IMMEDIATELY), windows.ERROR_LOCK_VIOLATION)
}
