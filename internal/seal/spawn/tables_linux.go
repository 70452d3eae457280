package spawn

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The linker puts variables that hold pointers before those that hold none.
var (
	firstTable *byte
	pastTables byte
)

// gopacket fills 5 MiB of tables as it initialises, a page fault at a time, which
// is a third of a run's start. One call gets the same memory at far less cost.
func init() {
	const page = 4096
	start, end := uintptr(unsafe.Pointer(&firstTable))&^(page-1), uintptr(unsafe.Pointer(&pastTables))&^(page-1)
	if start < end {
		_, _, _ = unix.RawSyscall(unix.SYS_MADVISE, start, end-start, unix.MADV_POPULATE_WRITE) // only advice
	}
}
