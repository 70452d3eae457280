// Package seal starts a command where it cannot get past the gateway, and sees it
// through: its terminal, its signals and its end.
//
// rontye starts itself a second time as the first process of new namespaces.
// That init sets up the network and the mounts, gives up every privilege, and
// then only starts the command and waits for it. When init ends, the kernel
// kills the rest of the tree, and init ends when rontye does.
//
// Where namespaces are refused, init runs without them, the broker makes the
// tree's sockets, and init kills the tree itself.
package seal

import "fmt"

// Rung is a way to hold a tree, as the record names it.
type Rung string

// The rungs on Linux, strongest first.
const (
	Netns   Rung = "netns"
	Seccomp Rung = "seccomp"
	// Pointed holds the files as Seccomp does, and leaves the network open.
	Pointed Rung = "pointed"
)

// PrivatePrefix starts the name of a run's own folder in the temp folder, which
// a run without namespaces needs. No run may write to one.
const PrivatePrefix = "rontye-run-"

// Command is what to run, and where.
type Command struct {
	Args, Env []string
	Dir       string
	// Writable and Visible are as in landlock.Plan.
	Writable, Visible []string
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
