package files

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/standin"
	"github.com/rontye/rontye/landlock"
)

// Read implements landlock.Rules.
func (e *Enforcer) Read(by landlock.Caller, f landlock.File) ([]byte, error) {
	e.watches.sync(f.Path)
	if err := e.scopes.mayRead(by, f.Path); err != nil {
		return nil, e.record(by, err)
	}
	if f.Asked != filepath.Base(f.Path) && isDotenv(f.Asked) {
		e.searched()
	}
	var standIn []byte
	for _, name := range e.names(f, true) {
		kind, rule := e.secrecyOf(name, f)
		if kind == plain || kind == hidden && f.Mode.IsDir() && e.leadsToUsable(name) {
			continue
		}
		refused := &refusal{op: flow.Read, path: name, rule: rule, hint: readHint(name, rule)}
		if kind == hidden || !f.Mode.IsRegular() {
			return nil, e.record(by, refused)
		}
		r, err := e.reading(kind, name, f)
		switch {
		case err != nil:
			return nil, e.record(by, refused)
		case r.isView && isGit(by()) && e.views.isStaged(name):
			return nil, nil
		// Git would commit the copy. Other projects' keys are not this run's to use.
		case r.altered && (kind == dotenv && e.writable(name) != work && !isInstalled(name) ||
			isGit(by()) && gitPart(name, e.repo.Common) == "" && e.writable(name) == work):
			return nil, e.record(by, refused)
		case r.altered:
			e.emit(by(), flow.Denied{Op: flow.Read, Path: name, Rule: rule, Hint: refused.hint, StandIn: true})
		}
		// Even a file with nothing to hide is copied: the user may be about to
		// save a secret into it.
		if r.altered && (!r.isView || !e.views.shows(name, r.content)) || !r.altered && standIn == nil && (r.isView || !isCopier(by())) {
			standIn = append([]byte{}, r.content...)
		}
	}
	if standIn == nil && strings.HasSuffix(f.Path, "/info/exclude") && e.writable(f.Path) != readOnly && isGit(by()) {
		return e.excludes(f)
	}
	return standIn, nil
}

// leadsToUsable reports whether a folder that the user hid holds the project or
// its tools. Many programs list each folder on their way up.
func (e *Enforcer) leadsToUsable(dir string) bool {
	hiding, _ := e.reads.find(dir)
	return hiding != nil && hiding.effect == denied && e.Project != "" && within(e.Project, dir)
}

// secrecyOf is secrecy, for a file whose kind and maker are known.
func (e *Enforcer) secrecyOf(name string, f landlock.File) (secrecy, string) {
	kind, rule := e.secrecy(name)
	switch {
	case kind != hidden && f.Mode.IsDir():
		return plain, ""
	case kind == plain && f.Exists && f.Mode.IsRegular() && isBlindTemp(filepath.Base(name)) && !e.made.hasPath(name) && f.Changed.After(e.made.since):
		// Someone outside is saving a file, and its neighbours are the suspects.
		if len(dotenvsIn(parent(name))) > 0 {
			return hidden, ruleDotenv
		}
	}
	return kind, rule
}

func dotenvsIn(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if isDotenv(entry.Name()) && !entry.IsDir() {
			paths = append(paths, dir+"/"+entry.Name())
		}
	}
	return paths
}

// reading is what the run gets for a file that may hold secrets.
type reading struct {
	content []byte
	altered bool // it has stand-ins
	isView  bool // the run's mounts show a copy, so the host's file was consulted
}

func (e *Enforcer) reading(kind secrecy, name string, f landlock.File) (r reading, err error) {
	r.content, err = f.Content(maxFile)
	if r.isView = err == nil && e.views.shows(name, r.content); r.isView {
		r.content, err = readFile(name)
	}
	if err != nil || e.made.has(name, f.ID, r.content) {
		return r, err
	}
	if copied := e.copyOf(kind, name, r.content); copied != nil && !e.isCommitted(name, r.content) {
		r.content, r.altered = copied, true
	}
	return r, nil
}

// isCopier reports whether p refuses a file that is not the one that stat showed.
func isCopier(p *flow.Process) bool {
	return p != nil && slices.Contains([]string{"cp", "install", "mv"}, p.Name())
}

// copyOf returns content with stand-ins for its secrets, or nil if it has none.
func (e *Enforcer) copyOf(kind secrecy, path string, content []byte) []byte {
	if kind != dotenv {
		return e.StandIns.Copy("", path, content, nil)
	}
	// A value that the example file has too is no secret, unless the run has put
	// its guesses there.
	var example []byte
	if name := parent(path) + "/.env.example"; changedBefore(name, e.made.since) {
		example, _ = readFile(name)
	}
	lines := strings.FieldsFunc(string(example), func(r rune) bool { return r == '\n' || r == '\r' })
	return e.StandIns.Copy(standin.Dotenv, path, content, func(name, value string) bool {
		return slices.Contains(lines, name+"="+value) || slices.Contains(lines, name+`="`+value+`"`)
	})
}

func (e *Enforcer) holdsSecrets(kind secrecy, f landlock.File) bool {
	r, err := e.reading(kind, f.Path, f)
	return err != nil || r.altered || r.isView // a write to a view would be lost
}

// isCommitted reports whether the run could read content from git anyway.
func (e *Enforcer) isCommitted(path string, content []byte) bool {
	if e.repo.Dir == "" || !within(path, e.repo.Root) || strings.Contains(path, "/.git/") {
		return false
	}
	return e.history.committed(sha256.Sum256(content), func() bool {
		has := e.repo.Has(content)
		if has {
			e.Notice(path + " is in the repository as it stands, so it was left readable")
		}
		return has
	})
}

// readFile reads a regular file of the host, and follows no link at its end.
func readFile(path string) ([]byte, error) {
	f, err := os.OpenFile(path, readFlags, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readAll(f)
}

func readAll(f *os.File) ([]byte, error) {
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil, syscall.EACCES
	}
	return io.ReadAll(io.NewSectionReader(f, 0, maxFile))
}

// excludes is a repository's info/exclude with the hidden files added, so that
// git add -A and git stash -u pass them by.
func (e *Enforcer) excludes(f landlock.File) ([]byte, error) {
	content, err := f.Content(maxFile)
	if err != nil {
		return nil, err
	}
	ours := []string{".env", ".env[._~-]*", "..env*", ".#.env*", `\#.env*`, "!.env/"}
	for _, word := range []string{"example", "sample", "template"} {
		ours = append(ours, "!.env*"+word+"*")
	}
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?")
	pattern := func(sign, path string) {
		if rel, ok := below(path, e.repo.Root); ok {
			ours = append(ours, sign+"/"+escape.Replace(rel))
		}
	}
	for _, path := range e.made.paths() {
		if isDotenv(filepath.Base(path)) && e.made.hasPath(path) {
			pattern("!", path)
		}
	}
	if e.Project != "" {
		for _, path := range e.mixedWithSecrets() {
			pattern("", path)
		}
	}
	for _, hiding := range e.reads.entries {
		if rel, ok := below(hiding.path+"/", e.repo.Root); hiding.effect == denied && hiding.glob != "" && (ok || hiding.path == e.repo.Root) {
			ours = append(ours, "/"+escape.Replace(rel)+hiding.glob)
		} else if hiding.effect == denied && hiding.glob == "" {
			pattern("", hiding.path)
		}
	}
	// The user's own lines come last, and so win.
	return slices.Concat([]byte(strings.Join(ours, "\n")+"\n"), content), nil
}

// mixedWithSecrets lists the settings files at the project's top that read as
// stand-ins.
func (e *Enforcer) mixedWithSecrets() (paths []string) {
	entries, _ := os.ReadDir(e.Project)
	for _, entry := range entries {
		path := e.Project + "/" + entry.Name()
		if kind, _ := e.secrecy(path); kind == mixed {
			if content, err := readFile(path); err == nil && e.copyOf(kind, path, content) != nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// viewSet remembers the copies that are mounted over hidden files. Most programs
// are content with a copy at open. Two compare what they open with what stat
// shows, and get a mount before they start.
type viewSet struct {
	mu      sync.Mutex
	content map[string][]byte
	staged  map[string]bool
	tracked func() []string
}

func (v *viewSet) shows(path string, content []byte) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	shown, ok := v.content[path]
	return ok && bytes.Equal(shown, content)
}

func (v *viewSet) isStaged(path string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.staged[path]
}

// Exec implements landlock.Rules.
func (e *Enforcer) Exec(p *flow.Process, seen func(path string) []byte) (views []landlock.View) {
	var paths []string
	switch {
	case e.Project == "":
	case isGit(p) && e.repo.Dir != "":
		paths = e.views.tracked()
	case p.Name() == "cp":
		paths = slices.Concat(e.searched().dotenvs, e.mixedWithSecrets())
	}
	for _, path := range paths {
		kind, _ := e.secrecy(path)
		content, err := readFile(path)
		if err != nil || kind != dotenv && kind != mixed || e.made.hasPath(path) {
			continue
		}
		shown := e.copyOf(kind, path, content)
		if shown == nil || e.isCommitted(path, content) {
			continue
		}
		// Git is shown the version in its index, and so finds nothing to commit.
		if isGit(p) {
			if shown, err = e.repo.Staged(path); err != nil {
				continue
			}
		}
		e.views.mu.Lock()
		e.views.content[path], e.views.staged[path] = shown, isGit(p)
		e.views.mu.Unlock()
		if info, err := os.Lstat(path); err == nil && !bytes.Equal(seen(path), shown) {
			views = append(views, landlock.View{Path: path, Content: shown, Mode: info.Mode().Perm(), Mounted: true})
		}
	}
	return views
}
