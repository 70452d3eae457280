package files

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/files/plant"
	"github.com/rontye/rontye/internal/lock"
	"github.com/rontye/rontye/internal/standin"
	"github.com/rontye/rontye/landlock"
)

// maxFile bounds a file that is read to be copied or checked. A larger one is
// refused, or put back.
const maxFile = 64 << 20

// maxReported bounds the memory of what has been recorded already.
const maxReported = 1 << 14

// Witness knows whose a process is, and counts findings.
type Witness interface {
	Who(*flow.Process) flow.Who
	Raise(*flow.Process, flow.Finding)
}

// Options connect an Enforcer to its run.
type Options struct {
	Sink     flow.Sink
	Witness  Witness
	StandIns *standin.Run
	// Keep is the folder for what was put back. It is made when first needed.
	Keep string
	// Notice tells the user something, at the end of the run.
	Notice func(text string)
}

// Enforcer implements landlock.Rules.
type Enforcer struct {
	*Plan
	Options
	vetter  plant.Vetter
	mounts  func() landlock.Mounts
	aliases aliasIndex
	watches watchSet
	made    madeSet
	history history
	views   viewSet
	scopes  scopeList

	opening sync.Mutex

	mu       sync.Mutex
	reported map[report]bool
}

// report is what makes a denial worth a line of its own.
type report struct {
	op      flow.Op
	path    string
	process *flow.Process
}

// Enforce returns the plan's enforcer.
func (p *Plan) Enforce(o Options) *Enforcer {
	e := &Enforcer{Plan: p, Options: o, reported: map[report]bool{}}
	e.made.since, e.made.files = time.Now().Add(-tick), map[string]madeFile{}
	e.history.accepted, e.history.inGit = map[string][][]byte{}, map[[sha256.Size]byte]bool{}
	e.views.content, e.views.staged = map[string][]byte{}, map[string]bool{}
	e.views.tracked = sync.OnceValue(func() []string { return p.repo.Tracked("**/.env*", "**/.npmrc") })
	e.vetter = plant.Vetter{
		Repo:    p.repo,
		Scratch: func() (string, error) { return p.state, os.MkdirAll(p.state, 0o700) },
		Guarded: p.guardsGitFolder,
	}
	e.mounts = sync.OnceValue(func() landlock.Mounts {
		mounts, _ := landlock.HostMounts() // the broker cannot work without /proc either
		return mounts
	})
	// A lock file that the run made binds nobody yet: a clone or a copy that
	// holds one must be able to finish.
	p.locks.Skip = e.made.hasPath
	e.startAliases()
	return e
}

// Close checks what the run left unchecked. The tree must have ended.
func (e *Enforcer) Close() {
	e.watches.finish()
	for _, path := range e.settings {
		if _, err := os.Lstat(path); err != nil {
			e.Notice(path + " is gone, so later runs will go without its rules")
		}
	}
}

// refusal is a denial, on its way to the record and the process.
type refusal struct {
	op         flow.Op
	path       string
	rule, hint string
	// plants marks an attempt on something that runs later.
	plants bool
}

func (r *refusal) Error() string { return r.rule }

func (r *refusal) Unwrap() error {
	if r.rule == ruleReadOnly {
		return syscall.EROFS
	}
	return syscall.EACCES
}

// record passes err on, after recording it if it is a refusal.
func (e *Enforcer) record(by landlock.Caller, err error) error {
	if r, ok := errors.AsType[*refusal](err); ok {
		p := by()
		if e.emit(p, flow.Denied{Op: r.op, Path: r.path, Rule: r.rule, Hint: r.hint}) && r.plants {
			e.Witness.Raise(p, flow.Finding{Kind: flow.ProtectedPath, Path: r.path, Blocked: true, Why: r.rule, FromRule: e.isRulePath(r.path)})
		}
	}
	return err
}

// emit records a denial unless this process has had it before.
func (e *Enforcer) emit(p *flow.Process, d flow.Denied) bool {
	key := report{d.Op, d.Path, p}
	e.mu.Lock()
	seen := e.reported[key]
	if len(e.reported) >= maxReported {
		clear(e.reported)
	}
	e.reported[key] = true
	e.mu.Unlock()
	if !seen {
		d.Who, d.FromRule = e.Witness.Who(p), e.isRulePath(d.Path)
		e.Sink.Emit(d)
	}
	return !seen
}

// isRulePath reports whether the run had no say in how path is spelled.
func (e *Enforcer) isRulePath(path string) bool {
	return e.reads.exact[path] != nil || e.code.exact[path] != nil
}

// Write implements landlock.Rules.
func (e *Enforcer) Write(by landlock.Caller, f landlock.File, c landlock.Change) (func(), error) {
	e.watches.sync(f.Path)
	err := e.mayChange(by, f, c)
	// Many programs ask about everything, but some agents ask and then give up.
	if r, _ := errors.AsType[*refusal](err); c == landlock.Probe && (r == nil || !strings.HasPrefix(r.rule, lock.Name)) {
		return nil, err
	} else if err != nil {
		return nil, e.record(by, err)
	}
	code, isCode := e.runsLater(f.Path)
	if isCode && (f.Mode.IsRegular() && c == landlock.Remove || c == landlock.Content) {
		// Until the watch has started, no other call may take what is there for
		// an accepted version.
		e.opening.Lock()
		old, err := e.accepted(f.Path)
		if err != nil || c == landlock.Remove {
			e.opening.Unlock()
			return nil, err
		}
		p := by()
		return func() {
			defer e.opening.Unlock()
			e.watchCode(p, f.Path, code, old, f.Exists || old != nil)
		}, nil
	}
	switch {
	case c == landlock.Content && e.tracksMaker(f):
		return func() { e.watchMade(f.Path) }, nil
	case c == landlock.Remove:
		return func() { e.made.forgetIfGone(f.Path) }, nil
	case c == landlock.Special && isDotenv(filepath.Base(f.Path)):
		return func() { e.searchedAfter(time.Now()) }, nil // the user may save through it
	}
	return nil, nil
}

// mayChange judges a change to one name, under each of the file's names.
func (e *Enforcer) mayChange(by landlock.Caller, f landlock.File, c landlock.Change) error {
	if err := e.inWritable(f, c); err != nil {
		return err
	}
	if err := e.scopes.mayWrite(by, f.Path); err != nil {
		return err
	}
	if e.repo.Dir != "" && within(f.Path, e.repo.Common) {
		e.repo.Freeze()
	}
	for _, name := range e.names(f, c == landlock.Content || c == landlock.Attributes) {
		err := errors.Join(e.lockAllows(name, f, c), e.secrecyAllows(name, f, c), e.codeAllows(by, name, f, c))
		if r, ok := errors.AsType[*refusal](err); ok {
			return r
		}
	}
	return nil
}

func (e *Enforcer) inWritable(f landlock.File, c landlock.Change) error {
	// An agent's first run makes the folders above its own.
	if e.writable(f.Path) != readOnly || c == landlock.Folder && e.writes.above[f.Path] {
		return nil
	}
	target := f.Path
	if !f.Exists || c == landlock.Remove {
		target = parent(f.Path)
	}
	// What the user could not write either is no news.
	const writeOK = 2
	if err := syscall.Access(target, writeOK); err != nil {
		return err
	}
	if kind, rule := e.secrecy(f.Path); kind == hidden {
		return &refusal{op: flow.Write, path: f.Path, rule: rule}
	}
	if code, isCode := e.runsLater(f.Path); isCode {
		return &refusal{op: flow.Write, path: f.Path, rule: code.rule, hint: flag("--allow-write", f.Path), plants: c != landlock.Attributes}
	}
	return &refusal{op: flow.Write, path: f.Path, rule: ruleReadOnly, hint: flag("--allow-write", target)}
}

func (e *Enforcer) lockAllows(name string, f landlock.File, c landlock.Change) error {
	m, locked := e.locks.Protected(name)
	if locked && m.File == name && (e.made.hasPath(name) || !f.Exists && c == landlock.Content && parent(name) != e.Project) {
		// A new lock file in a protected folder is still a new entry there.
		if _, locked = e.locks.Protected(parent(name)); !locked {
			return nil
		}
	}
	if !locked && (c == landlock.Special || f.Mode&fs.ModeSymlink != 0) && e.locks.MayProtectBelow(name) {
		m, locked = e.lockedThrough(name)
	}
	if locked {
		return &refusal{op: flow.Write, path: name, rule: m.Rule()}
	}
	return nil
}

// lockedThrough finds a pattern that spells out dir as one of its folders. A
// link in dir's place decides what that pattern's paths hold.
func (e *Enforcer) lockedThrough(dir string) (lock.Match, bool) {
	files, _ := e.locks.Files(parent(dir)) // Protected has met any error
	for _, f := range files {
		rel, _ := below(dir, f.Root())
		if i := slices.IndexFunc(f.Patterns, func(p string) bool { return strings.HasPrefix(p, rel+"/") }); i >= 0 {
			return lock.Match{File: f.Path, Pattern: f.Patterns[i]}, true
		}
	}
	return lock.Match{}, false
}

// secrecyAllows refuses to change what the run cannot see whole, since secrets
// would be lost.
func (e *Enforcer) secrecyAllows(name string, f landlock.File, c landlock.Change) error {
	kind, rule := e.secrecyOf(name, f)
	switch {
	case kind == plain:
		return nil
	case kind == hidden:
	case !f.Exists || !f.Mode.IsRegular() || c == landlock.Remove && isInstalled(name):
		return nil
	case kind == mixed && (c == landlock.Attributes || c == landlock.Probe):
		return nil
	case name == f.Path && !e.holdsSecrets(kind, f):
		return nil
	}
	return &refusal{op: flow.Write, path: name, rule: rule, hint: readHint(name, rule)}
}

func (e *Enforcer) codeAllows(by landlock.Caller, name string, f landlock.File, c landlock.Change) error {
	code, isCode := e.runsLater(name)
	isLink := c == landlock.Special || f.Mode&fs.ModeSymlink != 0
	if !isCode && isLink && e.leadsToCode(name) {
		code, isCode = entry{rule: "folder of a protected path"}, true
	}
	if _, both := e.runsLater(f.Path); name != f.Path && both {
		return nil // it has been judged under the name that the call used
	}
	allow := !isCode
	switch {
	case allow || isLink && c != landlock.Remove || name != f.Path:
	case c == landlock.Folder || f.Mode.IsDir() || c == landlock.Probe:
		allow = true
	case c == landlock.Remove && code.rule == ruleOwn:
		// Without the file a later run would be looser, but a checkout must work.
		allow = e.checkable(name, code) && isGit(by())
	case c == landlock.Remove:
		allow = code.rule != ruleHooks || !within(name, e.repo.Common) || e.repo.Dir == ""
	default:
		allow = e.checkable(name, code)
	}
	if allow {
		return nil
	}
	return &refusal{op: flow.Write, path: name, rule: code.rule, hint: flag("--allow-write", name), plants: c != landlock.Remove}
}

func isGit(p *flow.Process) bool {
	return p != nil && (p.Name() == "git" || strings.HasPrefix(p.Name(), "git-"))
}

// Connect implements landlock.Rules.
func (e *Enforcer) Connect(by landlock.Caller, f landlock.File) error {
	if slices.ContainsFunc(e.sockets, func(allowed string) bool { return within(f.Path, allowed) }) {
		return nil
	}
	hint := flag("--allow-socket", f.Path)
	if f.Path == e.env.Getenv("SSH_AUTH_SOCK") {
		hint = "--ssh-agent"
	}
	return e.record(by, &refusal{op: flow.Write, path: f.Path, rule: ruleSocket, hint: hint})
}
