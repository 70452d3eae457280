// Package doctor finds out what this machine can enforce, by making each kind of
// seal for real, and says what would mend each gap.
package doctor

import (
	"errors"
	"net"
	"os"
	"strings"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/run"
	"github.com/rontye/rontye/internal/seal"
)

// Report is what this machine can enforce.
type Report struct {
	Kernel string `json:"kernel,omitempty"`
	// Inside means that this process belongs to a run, where nothing can be tried.
	Inside bool `json:"inside,omitempty"`
	// Seal is what a run would get. Its rung is empty if runs are refused.
	Seal   flow.Seal `json:"seal"`
	Checks []Check   `json:"checks"`
}

// Check is one thing that was tried: a rung, or guardrail.listen.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Detail is what it is made of or, if it failed, the step and the error.
	Detail string `json:"detail"`
	// Mend is text to read, and Commands are for a shell.
	Mend     string   `json:"mend,omitempty"`
	Commands []string `json:"commands,omitempty"`
	Lacks    []Lack   `json:"lacks,omitempty"`
}

// Lack is a word of a record's lacks.
type Lack struct {
	Name    string `json:"name"`
	Meaning string `json:"meaning"`
}

// Examine tries each rung with the file rules of cfg, and starts nothing in it.
func Examine(cfg *config.Config, env []string) (Report, error) {
	m := thisMachine()
	report := Report{Kernel: m.read("/proc/sys/kernel/osrelease"), Inside: run.Inside(), Seal: flow.Seal{Lacks: []string{}}, Checks: []Check{}}
	if report.Inside {
		return report, nil
	}
	// A busy port or a judge that is down says nothing of a rung.
	bare := *cfg
	bare.Listen, bare.Judge, bare.Enforce, bare.EnforceSaid = "", "off", false, false
	for _, rung := range []struct {
		seal.Rung
		parts string
	}{
		{seal.Netns, "namespaces, mounts, nftables and the seccomp broker; the canary reached the gateway"},
		{seal.Seccomp, "Landlock and the seccomp broker; the canary reached the gateway"},
		{seal.Pointed, "the file rules hold, and the gateway listens on loopback"},
	} {
		held, err := run.Check(run.Options{Env: env, Rung: rung.Rung, Config: func() (*config.Config, error) { return &bare, nil }})
		c := Check{Name: string(rung.Rung), OK: err == nil, Detail: rung.parts}
		if failure, ok := errors.AsType[seal.UnavailableError](err); ok {
			c.Detail = failure.Cause.Error()
			c.Mend, c.Commands = m.mend(rung.Rung, c.Detail)
		} else if err != nil {
			return report, err
		} else if report.Seal.Rung == "" {
			report.Seal.Held, report.Seal.Rung, report.Seal.Lacks = held.Held, held.Rung, held.Lacks
		}
		if !c.OK && report.Seal.Rung == "" && !strings.Contains(report.Seal.Why, c.Detail) {
			report.Seal.Why = strings.TrimPrefix(report.Seal.Why+"; "+c.Detail, "; ")
		}
		for _, word := range held.Lacks {
			c.Lacks = append(c.Lacks, Lack{word, Meaning(word)})
		}
		report.Checks = append(report.Checks, c)
	}
	addr, err := run.ListenAddr(cfg)
	if addr.IsValid() {
		report.Checks = append(report.Checks, tryListen(addr.String()))
	}
	return report, err
}

func tryListen(addr string) Check {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return Check{Name: "listen", Detail: err.Error(), Mend: "Runs are refused while guardrail.listen is taken. End the run or server that has it, or choose another port."}
	}
	l.Close()
	return Check{Name: "listen", OK: true, Detail: addr + " is free"}
}

// Meaning explains a word of a record's lacks.
func Meaning(lack string) string {
	switch lack {
	case "capture":
		return "the network is open: only what is sent to the gateway is checked and recorded"
	case "nested-sandboxes":
		return "no namespaces or Landlock inside, so turn off an agent's own sandbox"
	case "private-loopback":
		return "servers started inside are on the host's loopback"
	case "private-ipc":
		return "/dev/shm and System V IPC are the host's"
	case "unix-datagrams":
		return "Unix datagram sockets, such as syslog's, are refused"
	case "socket-options":
		return "SO_REUSEPORT does nothing, and UDP sockets answer no interface queries"
	case "file-times":
		return "the times and group of files outside the writable folders can be changed"
	case "mounted-views":
		return "cp of a hidden .env fails, as does git add of a tracked, edited one; no system-wide agent hooks"
	case "signal-scope":
		return "before Linux 6.12, Landlock does not keep signals inside the run"
	}
	return ""
}

// machine is what a mend depends on.
type machine struct {
	binary string
	// read returns a file's trimmed text, or "".
	read   func(path string) string
	exists func(path string) bool
}

func thisMachine() machine {
	binary, _ := os.Executable() // without it, the profile's path is for the user to fill in
	return machine{
		binary: binary,
		read: func(path string) string {
			text, _ := os.ReadFile(path)
			return strings.TrimSpace(string(text))
		},
		exists: func(path string) bool {
			_, err := os.Stat(path)
			return err == nil
		},
	}
}
