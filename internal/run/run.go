// Package run wires one run together: the seal, the file rules, the gateway
// and its guard, and the record.
package run

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/seal"
)

// Options describe a run.
type Options struct {
	Args []string
	// Env is the host's environment.
	Env []string
	// Config loads the settings. It is called while the seal is being made.
	Config  func() (*config.Config, error)
	NoHooks bool
	// Seal refuses to go on pointed. Rung, if set, is the only one to try.
	Seal bool
	Rung seal.Rung
	// Ask, if set, is how long what would be denied waits for a person.
	Ask time.Duration
	// Notice tells the user something, before the command starts or after it ends.
	Notice func(text string)
	// Warn, if set, takes the notices that must be heard even in a quiet run.
	Warn func(text string)
	// Summary takes the findings and denials at the end.
	Summary io.Writer
	// Recording, if set, is called with the record before the command starts.
	Recording func(record.Run)
	// Upstream, if set, may replace the gateway's way to the outside.
	Upstream func(*gateway.Config)
}

// Result is how a run ended.
type Result struct {
	ID       string // empty for a run that joined another
	Code     int
	Findings int
}

// AgentEnv is where the run starts, as the agents table needs it.
func AgentEnv(cfg *config.Config, getenv func(string) string) agents.Env {
	temp := cmp.Or(getenv("TMPDIR"), "/tmp")
	if !filepath.IsAbs(temp) {
		temp = "/tmp"
	}
	return agents.Env{Home: cfg.UserHome, Project: cfg.Root, Temp: filepath.Clean(temp), UID: os.Getuid(), Getenv: getenv}
}
