// Package config gathers a run's settings from its layers: the user's
// config.toml, each rontye.toml from the top folder down to the working
// folder, the --config file, and flags. Later layers add to earlier ones.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/rontye/rontye/internal/policy"
)

// ProjectFile is the name of a project's configuration.
const ProjectFile = "rontye.toml"

// Config is the sum of all layers. Its paths are absolute and clean; links in
// them are not resolved.
type Config struct {
	Places

	Enforce bool
	// Rules are the allow, deny and passthrough rules.
	Rules         []*policy.Rule
	TerminateQUIC bool
	Publish       []Publish

	DenyRead, AllowRead, AllowWrite, AllowSockets []string
	SSHAgent                                      bool

	EnforceSaid bool
	Expect      []*policy.Rule // for policy.NewHostSet
	DenyTools   []ToolRule

	Mask bool
	Bind map[string][]*policy.Rule // by variable, for policy.NewHostSet

	Judge           string // off, record or enforce; empty if no layer chose
	Listen          string
	Upstream, Codec map[string]string // by agent

	Intercept []*policy.Rule // for policy.NewHostSet
	Metrics   string

	// Files are the files that were read, in order.
	Files []string
	// LeftOut lists what untrusted files asked for in vain.
	LeftOut []LeftOut
}

// Publish shows a port of the run on the host's loopback.
type Publish struct{ Host, Inside uint16 }

// ToolRule refuses tool calls.
type ToolRule struct {
	Name   string         // a path.Match pattern for the tool's name
	Match  *regexp.Regexp // over the arguments; nil for any
	Reason string
}

// LeftOut names the keys of an untrusted file that would have loosened the run.
type LeftOut struct {
	File string
	Keys []string
}

// Flags is the last layer. Its paths are relative to the working folder.
type Flags struct {
	Dir  string // -C
	File string // --config
	// Nested is for a command inside a run, where RONTYE_HOME is out of reach
	// and its settings are already in force.
	Nested bool

	Enforce, SSHAgent                            bool
	AllowHost, DenyHost                          []string
	AllowRead, DenyRead, AllowWrite, AllowSocket []string
}

// Mode is "enforce" or "observe".
func (c *Config) Mode() string {
	if c.Enforce {
		return "enforce"
	}
	return "observe"
}

// Policy builds the network policy.
func (c *Config) Policy() *policy.Policy { return policy.New(c.Enforce, c.Rules...) }

// Load reads every layer.
func Load(flags Flags) (*Config, error) {
	places, err := Locate(flags.Dir)
	if err != nil {
		return nil, err
	}
	c := newConfig(places)
	// The user's own file serves every project, so its relative paths are the project's.
	if flags.Nested {
		c.Home = os.DevNull
	} else if err := c.addFile(filepath.Join(c.Home, "config.toml"), c.Root, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var named string
	if flags.File != "" {
		if named, err = c.Resolve(c.Dir, flags.File); err != nil {
			return nil, fmt.Errorf("--config: %w", err)
		}
	}
	// All of them count, or a clone's file would hide the stricter one above it.
	for _, path := range c.ProjectFiles() {
		if path == named {
			continue
		}
		if err := c.addFile(path, filepath.Dir(path), false); err != nil {
			return nil, err
		}
	}
	if named != "" {
		if err := c.addFile(named, filepath.Dir(named), true); err != nil {
			return nil, err
		}
	}
	if err := c.addFlags(flags); err != nil {
		return nil, err
	}
	return c, nil
}

func newConfig(p Places) *Config {
	return &Config{Places: p, Mask: true, Bind: map[string][]*policy.Rule{}, Upstream: map[string]string{}, Codec: map[string]string{}}
}

func (c *Config) addFile(path, base string, usersOwn bool) error {
	f, err := readFile(path)
	if err != nil {
		return err
	}
	c.Files = append(c.Files, path)
	return c.add(f, base, usersOwn || c.trusts(f))
}

func (c *Config) addFlags(f Flags) error {
	c.Enforce = c.Enforce || f.Enforce
	c.SSHAgent = f.SSHAgent
	l := layer{Config: c, base: c.Dir, trusted: true, where: func(flag, _ string) string { return flag }}
	l.rules("--allow-host", loosens, &c.Rules, policy.Allow, f.AllowHost)
	l.rules("--deny-host", tightens, &c.Rules, policy.Deny, f.DenyHost)
	l.paths("--allow-read", loosens, &c.AllowRead, f.AllowRead)
	l.paths("--deny-read", tightens, &c.DenyRead, f.DenyRead)
	l.paths("--allow-write", loosens, &c.AllowWrite, f.AllowWrite)
	l.paths("--allow-socket", loosens, &c.AllowSockets, f.AllowSocket)
	return l.err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
