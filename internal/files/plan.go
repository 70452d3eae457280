// Package files holds a run's file rules: what is hidden, what is writable,
// and what must not be planted. A Plan is those rules as data, and an Enforcer
// applies them to each call that the broker sees.
package files

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/files/plant"
	"github.com/rontye/rontye/internal/gitrepo"
	"github.com/rontye/rontye/internal/lock"
	"github.com/rontye/rontye/internal/seal"
	"github.com/rontye/rontye/landlock"
)

// Plan is the file rules of one run.
type Plan struct {
	// Project is the writable project, or "" for a run that starts in the home
	// folder or above it.
	Project string

	env                 agents.Env
	state               string // RONTYE_HOME
	usualState          string // the one that other runs use
	reads, writes, code index
	logins              map[string]bool // agents' own, which they must read as they are
	sockets             []string
	settings            []string // the configuration files that were read
	locks               *lock.Set
	repo                *gitrepo.Repo
	links               resolver
}

// NewPlan works out the rules. It fails on a malformed agent.lock or pattern.
func NewPlan(cfg *config.Config, env agents.Env) (*Plan, error) {
	p := &Plan{env: env, state: cfg.Home, logins: map[string]bool{}, locks: &lock.Set{}, links: resolver{}}
	p.usualState = p.links.resolve(filepath.Join(env.Home, ".rontye")).path
	if _, err := p.locks.Files(cfg.Dir); err != nil {
		return nil, err
	}
	if !within(env.Home, cfg.Root) {
		p.Project = cfg.Root
	}
	p.repo = gitrepo.Open(cfg.Root, env.Getenv("PATH"), func(path string) bool { return p.writable(path) == readOnly })
	for _, path := range cfg.AllowWrite {
		// The run has its own of these, where the writes would vanish.
		if at := p.links.resolve(path); !at.isDir && (within(at.path, "/run") || within(at.path, "/dev")) {
			return nil, fmt.Errorf("allow-write %s: under /run and /dev it must be a folder that exists", path)
		}
	}
	p.settings = cfg.Files
	p.planWrites(cfg)
	p.planCode(cfg)
	return p, p.planReads(cfg)
}

// add enters e under its own path and under the one that links lead to.
func (p *Plan) add(x *index, e entry) {
	if x != &p.writes {
		x.add(e)
	}
	spelled := e.path
	if e.prefix && x == &p.writes {
		e.path = filepath.Join(p.links.resolve(parent(spelled)).path, filepath.Base(spelled))
	} else {
		e.path = p.links.resolve(spelled).path
	}
	if x == &p.writes || e.path != spelled {
		x.add(e)
	}
}

// addPlace enters each path of a table's row.
func (p *Plan) addPlace(x *index, at place, e entry) {
	enter := func(dir, rel string) {
		rel, e.prefix = strings.CutSuffix(rel, "*")
		// A variable such as HISTFILE=/dev/null or ENV=production names no place.
		if e.path = filepath.Join(dir, rel); filepath.IsAbs(e.path) && !within(e.path, "/dev") && !within(p.env.Home, e.path) {
			p.add(x, e)
		}
	}
	for _, text := range at.paths {
		first, rel, _ := strings.Cut(text, "/")
		base, ok := xdg(first)
		if !ok {
			enter(p.env.Home, text)
			continue
		}
		usual := filepath.Join(p.env.Home, base.Default)
		enter(usual, rel)
		if moved := base.Resolve(p.env); moved != usual {
			enter(moved, rel)
		}
	}
	for _, text := range at.variables {
		name, rel, _ := strings.Cut(text, "/")
		for _, dir := range filepath.SplitList(p.env.Getenv(name)) {
			enter(dir, rel)
		}
	}
}

func (p *Plan) addAgentPath(x *index, at agents.Path, env agents.Env, e entry) {
	e.path, e.prefix = at.Resolve(env), at.Shape == agents.Prefix
	p.add(x, e)
}

func (p *Plan) planWrites(cfg *config.Config) {
	p.add(&p.writes, entry{path: p.env.Home, effect: readOnly, rule: ruleReadOnly})
	for _, dir := range []string{"/tmp", "/var/tmp", p.env.Temp} {
		if dir == "/tmp" || dir == "/var/tmp" || !within(p.env.Home, dir) {
			p.add(&p.writes, entry{path: dir, effect: scratch, rule: "temp folder"})
		}
	}
	p.add(&p.writes, entry{path: "/tmp/" + seal.PrivatePrefix, prefix: true, effect: readOnly, rule: ruleReadOnly})
	p.addPlace(&p.writes, caches(), entry{effect: scratch, rule: ruleCaches})
	for _, a := range agents.All() {
		for _, at := range a.State {
			if at.Base != agents.Temp {
				p.addAgentPath(&p.writes, at, p.env, entry{effect: scratch, rule: a.Name + " state"})
			}
		}
		for _, at := range a.Credentials {
			p.logins[p.links.resolve(at.Resolve(p.env)).path] = true
		}
	}
	if p.Project != "" {
		p.add(&p.writes, entry{path: p.Project, effect: work, rule: "project"})
		// A linked worktree or a submodule commits to a folder outside itself.
		if p.repo.Root == p.Project && p.repo.Dir != "" {
			p.add(&p.writes, entry{path: p.repo.Dir, effect: work, rule: "git folder"})
			p.add(&p.writes, entry{path: p.repo.Common, effect: work, rule: "git folder"})
		}
	}
	for _, path := range cfg.AllowWrite {
		p.add(&p.writes, entry{path: path, effect: work, rule: "allow-write"})
		if within(p.env.Home, path) {
			p.add(&p.writes, entry{path: p.env.Home, effect: work, rule: "allow-write"})
		}
	}
	p.sockets = slices.Clone(cfg.AllowSockets)
	if socket := p.env.Getenv("SSH_AUTH_SOCK"); cfg.SSHAgent && filepath.IsAbs(socket) {
		p.sockets = append(p.sockets, filepath.Clean(socket))
	}
	for _, socket := range p.sockets {
		if target := p.links.resolve(socket).path; target != socket {
			p.sockets = append(p.sockets, target)
		}
	}
}

func (p *Plan) planCode(cfg *config.Config) {
	whole := plant.Code{Format: plant.Whole}
	p.addPlace(&p.code, startup(), entry{rule: startup().name, code: whole})
	p.addPlace(&p.code, gitConfigs(), entry{rule: gitConfigs().name, code: plant.Code{Format: plant.GitConfig}})
	for _, a := range agents.All() {
		for _, c := range a.Code {
			e := entry{rule: a.Name + " configuration", code: whole}
			if len(c.Keys) > 0 {
				e.code = plant.Code{Format: plant.Format(c.Format), Keys: c.Keys}
			}
			p.addAgentPath(&p.code, c.Path, p.env, e)
			// An agent takes the folder that it starts in for the project.
			env := p.env
			for env.Project = cfg.Dir; c.Path.Base == agents.Project && env.Project != cfg.Root; env.Project = parent(env.Project) {
				p.addAgentPath(&p.code, c.Path, env, e)
			}
		}
		for _, at := range a.Generated {
			p.addAgentPath(&p.code, at, p.env, entry{effect: exempt})
		}
	}
	own := slices.Clone(cfg.Files)
	if self, err := os.Executable(); err == nil {
		own = append(own, self)
	}
	for _, path := range own {
		p.add(&p.code, entry{path: path, rule: ruleOwn, code: plant.Code{Format: plant.Whole, Restricts: true}})
	}
	if p.repo.Dir != "" {
		user, _ := xdg("$CONFIG")
		for _, path := range []string{p.repo.Common + "/config", p.repo.Dir + "/config.worktree", p.env.Home + "/.gitconfig", user.Resolve(p.env) + "/git/config"} {
			p.planGitConfig(path, 0)
		}
		for _, link := range p.linkedHooks() {
			p.add(&p.code, entry{path: link, rule: ruleHooks, code: whole})
		}
	}
	// Naming such a path is the way to let the run change it.
	for _, path := range cfg.AllowWrite {
		if _, isCode := p.runsLater(p.links.resolve(path).path); isCode {
			p.add(&p.code, entry{path: path, effect: exempt})
		}
	}
}

// planGitConfig guards what a git configuration file already points to: the
// files that it includes, and its folder of hooks.
func (p *Plan) planGitConfig(path string, depth int) {
	const deepest = 10 // as in git
	text, _ := os.ReadFile(path)
	including := false
	for line := range strings.Lines(string(text)) {
		if section, rest, ok := strings.Cut(strings.TrimSpace(line), "]"); ok && strings.HasPrefix(section, "[") {
			including, line = strings.HasPrefix(strings.ToLower(section), "[include"), rest
		}
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.ToLower(strings.TrimSpace(key)), strings.Trim(value, " \t\r\n\"")
		resolve := func(base string) string {
			if rest, ok := strings.CutPrefix(value, "~/"); ok {
				return filepath.Join(p.env.Home, rest)
			} else if filepath.IsAbs(value) {
				return filepath.Clean(value)
			}
			return filepath.Join(base, value)
		}
		if including && key == "path" && depth < deepest {
			p.add(&p.code, entry{path: resolve(parent(path)), rule: gitConfigs().name, code: plant.Code{Format: plant.GitConfig}})
			p.planGitConfig(resolve(parent(path)), depth+1)
		} else if key == "hookspath" {
			// Husky's stubs in .husky/_ run the scripts one folder up.
			if dir := strings.TrimSuffix(resolve(p.env.Project), "/_"); !within(p.env.Project, dir) && !within(dir, "/dev") {
				p.add(&p.code, entry{path: dir, rule: ruleHooks, code: plant.Code{Format: plant.Whole}})
			}
		}
	}
}

// linkedHooks lists the links among the repository's hooks, or to their folder.
func (p *Plan) linkedHooks() []string {
	hooks := p.repo.Common + "/hooks"
	if p.links.resolve(hooks).path != hooks {
		return append(linksIn(hooks), hooks)
	}
	return linksIn(hooks)
}

// linksIn lists the symbolic links in a folder.
func linksIn(dir string) (links []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if e.Type()&os.ModeSymlink != 0 {
			links = append(links, dir+"/"+e.Name())
		}
	}
	return links
}

func (p *Plan) planReads(cfg *config.Config) error {
	for _, c := range credentials() {
		p.addPlace(&p.reads, c, entry{effect: credential, rule: "credentials: " + c.name})
	}
	// Dotfile managers link single keys into place.
	for _, e := range slices.Clone(p.reads.entries) {
		if p.links[e.path].isDir && !strings.HasSuffix(e.rule, browsers) {
			for _, link := range linksIn(e.path) {
				if target := p.links.resolve(link); !target.isDir {
					p.add(&p.reads, entry{path: link, effect: credential, rule: e.rule})
				}
			}
		}
	}
	if cfg.SSHAgent {
		for _, glob := range []string{"config.d", "known_hosts*", "*.pub"} {
			p.add(&p.reads, entry{path: p.env.Home + "/.ssh", glob: glob, effect: allowed, rule: "ssh-agent"})
		}
		p.add(&p.reads, entry{path: p.env.Home + "/.ssh/config", effect: allowed, rule: "ssh-agent"})
	}
	if len(cfg.DenyRead) > 0 {
		p.keepUsable()
	}
	for _, list := range []struct {
		paths []string
		entry
	}{{cfg.AllowRead, entry{effect: allowed, rule: "allow-read"}}, {cfg.DenyRead, entry{effect: denied, rule: "deny-read"}}} {
		for _, path := range list.paths {
			list.path, list.glob = p.splitGlob(path)
			if !doublestar.ValidatePattern(list.glob) {
				return fmt.Errorf("%s %s: the pattern is malformed", list.rule, path)
			}
			p.add(&p.reads, list.entry)
		}
	}
	return nil
}

// keepUsable leaves the run its project and programs below a hidden folder.
func (p *Plan) keepUsable() {
	for _, e := range p.writes.entries {
		if e.effect != readOnly {
			p.reads.add(entry{path: e.path, prefix: e.prefix, effect: usable, rule: e.rule})
		}
	}
	programs := tools()
	programs.variables = []string{"PATH"}
	p.addPlace(&p.reads, programs, entry{effect: usable, rule: programs.name})
	if self, err := os.Executable(); err == nil {
		p.add(&p.reads, entry{path: self, effect: usable, rule: programs.name})
	}
}

// splitGlob takes what exists literally, whatever characters its names hold.
func (p *Plan) splitGlob(path string) (dir, glob string) {
	for dir = path; !p.links.resolve(dir).exists; {
		dir = parent(dir)
	}
	if glob, _ = below(path, dir); !strings.ContainsAny(glob, "*?[{") {
		return path, ""
	}
	return dir, glob
}

// Mounts is the part of the plan that mounts carry.
func (p *Plan) Mounts() (m landlock.Plan) {
	for _, e := range p.writes.entries {
		if e.effect != readOnly && !e.prefix && p.links.resolve(e.path).isDir && p.writable(parent(e.path)) == readOnly {
			m.Writable = append(m.Writable, e.path)
		}
	}
	for _, socket := range p.sockets {
		if within(socket, "/run") {
			m.Visible = append(m.Visible, socket)
		}
	}
	return m
}
