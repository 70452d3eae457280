package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/landlock"
)

// searchDelay keeps the search from competing with the start of the command.
const searchDelay = 100 * time.Millisecond

// aliasIndex knows the other names of protected files. Rules go by name, so a
// search is needed only for links, and no start waits for it.
type aliasIndex struct {
	found     atomic.Pointer[survey]
	searching sync.Mutex

	mu sync.Mutex
	// clean holds, with their number of links, files that have no protected name.
	clean map[landlock.ID]uint32
}

// survey is the result of one search.
type survey struct {
	began   time.Time // zero for the quick look at the start
	hard    map[landlock.ID][]string
	soft    map[string][]string // the links that lead to a path
	dotenvs []string
	mu      sync.Mutex // for the search's goroutines
}

func newSurvey(began time.Time) *survey {
	return &survey{began: began, hard: map[landlock.ID][]string{}, soft: map[string][]string{}}
}

func (e *Enforcer) startAliases() {
	e.aliases.clean = map[landlock.ID]uint32{}
	quick := newSurvey(time.Time{})
	e.noteLockedLinks(quick, e.env.Project)
	for _, link := range linksIn(e.env.Project) {
		e.noteLink(quick, link)
	}
	e.aliases.found.Store(quick)
	time.AfterFunc(searchDelay, func() { e.searched() })
}

// searched returns the result of a whole search, and waits for it if need be.
func (e *Enforcer) searched() *survey { return e.searchedAfter(time.Time{}) }

func (e *Enforcer) searchedAfter(t time.Time) *survey {
	if f := e.aliases.found.Load(); f.began.After(t) {
		return f
	}
	e.aliases.searching.Lock()
	defer e.aliases.searching.Unlock()
	if f := e.aliases.found.Load(); f.began.After(t) {
		return f
	}
	f := e.search()
	e.aliases.found.Store(f)
	return f
}

// names lists f's path and its protected aliases. Hard links count only for a
// call that reaches the file itself, not just this name of it.
func (e *Enforcer) names(f landlock.File, hardLinks bool) []string {
	names := []string{f.Path}
	for _, alias := range e.mounts().Aliases(f.Path) {
		// The rules are written for the project and the home folder.
		elsewhere := !within(f.Path, e.env.Home) && !within(f.Path, e.env.Project)
		if kind, _ := e.secrecy(alias); kind == hidden || within(alias, e.Project) || elsewhere && within(alias, e.env.Home) {
			names = append(names, alias)
		}
	}
	if soft := e.aliases.found.Load().soft; len(soft) > 0 {
		for at := f.Path; at != "/"; at = parent(at) {
			for _, link := range soft[at] {
				names = append(names, link+f.Path[len(at):])
			}
		}
	}
	if !hardLinks || f.Links < 2 || !f.Mode.IsRegular() || e.writable(f.Path) == readOnly || e.aliases.isClean(f) {
		return names
	}
	// A link made since the last search shows in the time of change.
	others := e.searchedAfter(slices.MinFunc([]time.Time{f.Changed.Add(tick), time.Now()}, time.Time.Compare)).hard[f.ID]
	if len(others) == 0 {
		e.aliases.setClean(f.ID, f.Links)
	}
	return append(names, slices.DeleteFunc(slices.Clone(others), func(name string) bool { return name == f.Path })...)
}

func (a *aliasIndex) isClean(f landlock.File) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return f.Links <= a.clean[f.ID]
}

func (a *aliasIndex) setClean(id landlock.ID, links uint32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.clean[id] = links
}

// linked notes a link that the run is allowed to make.
func (a *aliasIndex) linked(f landlock.File) { a.setClean(f.ID, f.Links+1) }

// search walks the project and the hidden folders, in parallel.
func (e *Enforcer) search() *survey {
	found := newSurvey(time.Now())
	var group sync.WaitGroup
	slots := make(chan struct{}, runtime.NumCPU())
	var walk func(path string, kind fs.FileMode)
	walk = func(path string, kind fs.FileMode) {
		if !kind.IsDir() {
			e.note(found, path, kind)
			return
		}
		dir, err := os.OpenFile(path, readFlags, 0)
		if err != nil {
			return
		}
		entries, _ := dir.ReadDir(-1)
		dir.Close()
		for _, entry := range entries {
			child := path + "/" + entry.Name()
			if entry.IsDir() && entry.Name() == "objects" && strings.Contains(child, "/.git/") {
				continue
			} else if !entry.IsDir() {
				walk(child, entry.Type())
				continue
			}
			select {
			case slots <- struct{}{}:
				group.Go(func() { walk(child, fs.ModeDir); <-slots })
			default:
				walk(child, fs.ModeDir)
			}
		}
	}
	for _, root := range e.searchRoots() {
		if info, err := os.Lstat(root); err == nil {
			walk(root, info.Mode().Type())
		}
	}
	group.Wait()
	e.noteLockedLinks(found, e.env.Project)
	return found
}

func (e *Enforcer) searchRoots() (roots []string) {
	add := func(path string) {
		// Not the whole home folder, which the user may have hidden or opened.
		if !within(e.env.Home, path) {
			roots = append(roots, path)
		}
	}
	for _, w := range e.writes.entries {
		if w.effect == work {
			add(w.path)
		}
	}
	for _, r := range e.reads.entries {
		if (r.effect == credential || r.effect == denied) && !strings.HasSuffix(r.rule, browsers) {
			add(r.path)
		}
	}
	for _, c := range e.code.entries {
		if c.effect == runsLater && (len(c.code.Keys) > 0 || parent(c.path) == e.env.Home) {
			add(c.path)
		}
	}
	add(e.env.Home + "/.npmrc")
	own, _ := os.ReadDir(e.state)
	for _, entry := range own {
		if !entry.IsDir() {
			add(e.state + "/" + entry.Name())
		}
	}
	slices.Sort(roots)
	return slices.DeleteFunc(slices.Compact(slices.Clone(roots)), func(root string) bool {
		return slices.ContainsFunc(roots, func(other string) bool { return other != root && within(root, other) })
	})
}

func (e *Enforcer) isProtected(path string) bool {
	kind, _ := e.secrecy(path)
	_, isCode := e.runsLater(path)
	_, locked := e.locks.Protected(path)
	return kind != plain || isCode || locked
}

func (e *Enforcer) note(found *survey, path string, kind fs.FileMode) {
	if kind&fs.ModeSymlink != 0 {
		e.noteLink(found, path)
		return
	} else if !kind.IsRegular() || !e.isProtected(path) {
		return
	}
	info, err := os.Lstat(path)
	if err != nil {
		return
	}
	found.mu.Lock()
	defer found.mu.Unlock()
	if id, links := identify(info); links > 1 {
		found.hard[id] = append(found.hard[id], path)
	}
	if isDotenv(info.Name()) && e.writable(path) == work {
		found.dotenvs = append(found.dotenvs, path)
	}
}

// noteLink extends a link's protection to its target.
func (e *Enforcer) noteLink(found *survey, link string) {
	if !e.isProtected(link) {
		return
	}
	target := resolver{}.resolve(link).path
	// A hidden folder's link to a shared one must not hide that too.
	if kind, _ := e.secrecy(link); kind != plain {
		info, err := os.Stat(target)
		if already, _ := e.secrecy(target); err == nil && !info.Mode().IsRegular() || already == dotenv ||
			!within(target, e.env.Home) && e.writable(target) == readOnly || isExample(target) {
			return
		}
	}
	found.addSoft(target, link)
}

func isExample(path string) bool {
	name := filepath.Base(path)
	return strings.HasPrefix(name, ".env") && !isDotenv(name)
}

func (f *survey) addSoft(target, link string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if target != link && !slices.Contains(f.soft[target], link) {
		f.soft[target] = append(f.soft[target], link)
	}
}

// noteLockedLinks finds the links among the folders that patterns spell out.
func (e *Enforcer) noteLockedLinks(found *survey, dir string) {
	files, _ := e.locks.Files(dir) // a malformed one protects everything
	for _, f := range files {
		for _, pattern := range f.Patterns {
			if i := strings.IndexAny(pattern, "*?[{"); i >= 0 {
				pattern = pattern[:max(strings.LastIndexByte(pattern[:i], '/'), 0)]
			}
			path := filepath.Join(f.Root(), pattern)
			found.addSoft(config.ResolveLinks(path), path)
		}
	}
}
