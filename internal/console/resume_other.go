//go:build !linux

package console

import "os"

// Only the Linux seal stops rontye along with its command.
func resumeStops(*os.Process) {}
