package landlock

import "golang.org/x/sys/unix"

const (
	auditArch = unix.AUDIT_ARCH_AARCH64
	largeFile = 0o400000 // O_LARGEFILE, as the kernel has it
)

// This architecture has only the *at forms.
func legacyFilter(func(int, ...program), program, program) {}

func modernize(nr int32, a [6]uint64) (int32, [6]uint64) { return nr, a }
