package files

import (
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/landlock"
)

// readFlags open what the run may have swapped for a link or a FIFO.
const readFlags = os.O_RDONLY | syscall.O_NOFOLLOW | syscall.O_NONBLOCK

// tick is how far the clock behind files' times can lag.
const tick = 10 * time.Millisecond

func changedBefore(path string, t time.Time) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && time.Unix(st.Ctim.Unix()).Before(t)
}

func identify(info fs.FileInfo) (id landlock.ID, links uint64) {
	st := info.Sys().(*syscall.Stat_t)
	return landlock.ID{Dev: st.Dev, Ino: st.Ino}, uint64(st.Nlink) //nolint:unconvert // narrower on arm64
}

// isOpenForWriting asks for a read lease, which the kernel grants only if nobody
// has the file open or mapped for writing. Without leases the answer is yes.
func isOpenForWriting(f *os.File) bool {
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		return true
	}
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing ends it too
	return false
}

// mayChangeUnseen reports whether f can be written without being opened by name.
func mayChangeUnseen(f *os.File) bool {
	info, err := f.Stat()
	if err != nil {
		return true
	}
	_, links := identify(info)
	return links > 1 || isOpenForWriting(f)
}
