package flow

import (
	"path/filepath"
	"time"
)

// Process is one program running in one process of a run. An exec makes a new
// Process whose Parent is the program that called it, so lineage survives
// detaching and reparenting. A Process never changes, and one pointer stands
// for it throughout.
type Process struct {
	PID int // as seen from outside the run
	// Exe is the absolute path that was executed, links not resolved. For a
	// script it is the script, not the interpreter.
	Exe string
	// Args is the argument list at exec. It never reaches a record.
	Args []string
	// Dir is the working folder at exec.
	Dir string
	// Started is the time of the exec.
	Started time.Time
	// Forked marks a copy of Parent that has executed nothing of its own: all
	// fields but PID and Parent are Parent's.
	Forked bool
	// Parent is nil for the run's command. Forks that only led to an exec do
	// not appear: a shell's commands are its direct children, in pipelines and
	// subshells too.
	Parent *Process
	// User and Source are set by the system-wide gateway. A Process with a Source
	// stands for all that is forwarded from that address.
	User, Source string
}

// Name is the base name of the program.
func (p *Process) Name() string {
	if p.Exe == "" {
		return ""
	}
	return filepath.Base(p.Exe)
}

// Who says which process, agent and tool call an event belongs to.
// Each field is set where it is known.
type Who struct {
	PID      int    `json:"pid,omitempty"`
	Exe      string `json:"exe,omitempty"`
	Agent    string `json:"agent,omitempty"`
	Subagent string `json:"subagent,omitempty"`
	Call     string `json:"call,omitempty"`
	User     string `json:"user,omitempty"`
	Source   string `json:"source,omitempty"`
	// Chain leads from the outermost agent to the process, such as
	// claude-code, opencode, bash, curl.
	Chain []string `json:"chain,omitempty"`
}
