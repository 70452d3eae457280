// Package seal starts a command in namespaces of its own and sees it through:
// its terminal, its signals and its end.
//
// rontye starts itself a second time as the first process of those namespaces.
// That init sets up the network and the mounts, gives up every privilege, and
// then only starts the command and waits for it. When init ends, the kernel
// kills the rest of the tree, and init ends when rontye does.
package seal

import (
	"fmt"

	"github.com/rontye/rontye/landlock"
)

// Command is what to run, and where.
type Command struct {
	Args, Env []string
	Dir       string
	Mounts    landlock.Plan
}

// UnavailableError means that the seal could not be made. The command has not
// started.
type UnavailableError struct{ Cause error }

func (e UnavailableError) Error() string { return "guardrail-unavailable: " + e.Cause.Error() }
func (e UnavailableError) Unwrap() error { return e.Cause }

// StartError means that the command could not be executed.
type StartError struct {
	Program, Why string
	Code         int // 126 or 127, as in a shell
}

func (e *StartError) Error() string { return fmt.Sprintf("%s: %s", e.Program, e.Why) }
