package files

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/files/plant"
	"github.com/rontye/rontye/internal/standin"
)

// The rules that have no entry in a table.
const (
	ruleReadOnly = "read-only"
	ruleCaches   = "caches"
	ruleDotenv   = "dotenv"
	ruleMixed    = "settings with secrets"
	ruleState    = "rontye's own folder"
	ruleOwn      = "rontye's own files"
	ruleHooks    = "git hooks"
	ruleSocket   = "host socket"
)

// secrecy is how a file reads, by its name.
type secrecy int

const (
	plain  secrecy = iota
	mixed          // its secrets, if it has any, are replaced
	dotenv         // its values are replaced
	hidden
)

// secrecy classes a path. Whether it is a folder is the caller's to mind.
func (p *Plan) secrecy(path string) (secrecy, string) {
	name := path[strings.LastIndexByte(path, '/')+1:]
	if within(path, p.state) || within(path, p.usualState) || strings.HasPrefix(name, tempPrefix) {
		return hidden, ruleState
	}
	switch e, itself := p.reads.find(path); {
	case e == nil:
	case e.effect == credential || e.effect == denied:
		return hidden, e.rule
	case e.effect == allowed && itself:
		return plain, e.rule
	}
	switch {
	case isDotenv(name):
		// What a package ships is public, and its checksum must match.
		if e, _ := p.writes.find(path); p.logins[path] || e != nil && e.rule == ruleCaches {
			break
		}
		return dotenv, ruleDotenv
	case !strings.HasPrefix(name, ".env") && standin.KindOf(path) != "":
		return mixed, ruleMixed
	}
	return plain, "readable"
}

func (p *Plan) writable(path string) effect {
	if e, _ := p.writes.find(path); e != nil {
		return e.effect
	}
	return readOnly
}

// Writable reports whether a path without links lies where the run can write.
func (p *Plan) Writable(path string) bool { return p.writable(path) != readOnly }

// runsLater returns the entry by which path could run code outside the seal.
func (p *Plan) runsLater(path string) (entry, bool) {
	if e, _ := p.code.find(path); e != nil {
		return *e, e.effect == runsLater
	}
	name := path[strings.LastIndexByte(path, '/')+1:]
	var e entry
	switch part := gitPart(path, p.repo.Common, p.repo.Dir); {
	case part == "config":
		e = entry{rule: "git config", code: plant.Code{Format: plant.GitConfig}}
	case part == "hooks":
		e = entry{rule: ruleHooks, code: plant.Code{Format: plant.Whole}}
	case part == "commondir" || name == ".git":
		e = entry{rule: "git folder", code: plant.Code{Format: plant.GitPointer}}
	case name == config.ProjectFile && !isInstalled(path):
		e = entry{rule: ruleOwn, code: plant.Code{Format: plant.Whole, Restricts: true}}
	default:
		return e, false
	}
	// Test suites make repositories with hooks in the temp folder.
	return e, p.writable(path) != scratch
}

// guardsGitFolder reports whether the run cannot plant anything in the git folder
// that a pointer in dir spells, now or by a link made later.
func (p *Plan) guardsGitFolder(dir, spelled string) bool {
	target := filepath.Join(dir, spelled)
	if filepath.IsAbs(spelled) {
		target = spelled
	}
	rest := spelled + "/"
	for strings.HasPrefix(rest, "../") {
		rest = rest[len("../"):]
	}
	// A folder with an ordinary name could be swapped for a link.
	steady := rest == "" || strings.HasPrefix(rest, ".git/") || within(target, p.repo.Common) || within(target, p.Project+"/.git")
	c, isCode := p.runsLater(target + "/config")
	return steady && spelled == filepath.Clean(spelled) && target == config.ResolveLinks(target) &&
		isCode && c.code.Format == plant.GitConfig && p.writable(target) == work
}

// leadsToCode reports whether a link at path would decide what runs later.
func (p *Plan) leadsToCode(path string) bool {
	rest, _ := insideGit(path, p.repo.Common, p.repo.Dir)
	first, _, _ := strings.Cut(rest, "/")
	return p.code.above[path] || (first == "modules" || first == "worktrees") && p.writable(path) == work
}

// checkable reports whether a write to a path that runs later goes through to be
// checked. Only what has harmless content too, or what a checkout writes, does.
func (p *Plan) checkable(path string, e entry) bool {
	return e.code.Format != plant.Whole || p.Project != "" && within(path, p.Project) && !strings.Contains(path, "/.git/") && !within(path, p.repo.Common)
}

// Access is how a path would fare in a run.
type Access struct {
	Path        string // with links resolved
	Read, Write flow.Decision
	// StandIn means that it reads as a copy without its secrets, and Checked
	// that what a write adds to it is put back if that runs code.
	StandIn, Checked bool
}

// Explain judges an absolute path by its name.
func (p *Plan) Explain(path string) Access {
	at := p.links.resolve(path)
	a := Access{Path: at.path}
	kind, rule := p.secrecy(at.path)
	if at.isDir && kind != hidden {
		kind, rule = plain, "readable"
	}
	if kind == dotenv && p.writable(at.path) != work {
		kind = hidden
	}
	a.Read, a.StandIn = flow.Decision{Allow: kind != hidden, Rule: rule}, kind == mixed || kind == dotenv
	if kind != plain {
		a.Read.Hint = readHint(at.path, rule)
	}
	a.Write = flow.Decision{Rule: ruleReadOnly, Hint: flag("--allow-write", at.path)}
	area, _ := p.writes.find(at.path)
	code, isCode := p.runsLater(at.path)
	switch m, locked := p.locks.Protected(at.path); {
	case locked:
		a.Write = flow.Decision{Rule: m.Rule()}
	case kind == hidden || kind == dotenv && at.exists:
		a.Write = flow.Decision{Rule: rule, Hint: a.Read.Hint}
	case isCode && !p.checkable(at.path, code):
		a.Write.Rule = code.rule
	case area != nil && area.effect != readOnly:
		a.Write, a.Checked = flow.Decision{Allow: true, Rule: area.rule}, isCode
	}
	return a
}

func readHint(path, rule string) string {
	if rule == ruleState {
		return ""
	}
	return flag("--allow-read", path)
}

// flag spells a flag so that it can be pasted into a shell.
func flag(name, path string) string {
	unusual := func(r rune) bool {
		return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-", r)
	}
	if strings.ContainsFunc(path, unusual) {
		path = "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
	return name + " " + path
}

// Line is one rule of a plan, for a person to read.
type Line struct{ Kind, Path, Rule string }

// Lines lists the rules about paths that exist, and the lock files' patterns.
func (p *Plan) Lines() (lines []Line) {
	add := func(kind string, e *entry) {
		line := Line{kind, filepath.Join(e.path, e.glob), e.rule}
		if e.prefix {
			line.Path += "*"
		}
		if p.links.resolve(e.path).exists && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	for _, e := range p.writes.entries {
		if e.effect != readOnly {
			add("writable", e)
		}
	}
	add("hidden", &entry{path: p.state, rule: ruleState})
	for _, e := range p.reads.entries {
		if e.effect == allowed {
			add("readable", e)
		} else if e.effect != usable {
			add("hidden", e)
		}
	}
	lines = append(lines, Line{"hidden", "**/.env, **/.env.*", ruleDotenv})
	for _, e := range p.code.entries {
		if e.effect == runsLater && p.writable(e.path) != readOnly {
			add("guarded", e)
		}
	}
	for _, socket := range p.sockets {
		add("socket", &entry{path: socket, rule: "allow-socket"})
	}
	locks, _ := p.locks.Files(p.env.Project) // NewPlan has read them
	for _, f := range locks {
		for _, pattern := range f.Patterns {
			lines = append(lines, Line{"locked", filepath.Join(f.Root(), pattern), f.Path})
		}
	}
	return lines
}
