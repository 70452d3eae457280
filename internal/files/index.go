package files

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/rontye/rontye/internal/files/plant"
)

// effect is what an entry does. On one path, the later in each list wins.
type effect int

// For reading.
const (
	usable effect = iota // stays readable below a hidden folder
	credential
	allowed
	denied
)

// For writing.
const (
	readOnly effect = iota
	scratch         // temp folders, caches and agents' state
	work            // the project and the user's choices
)

// For what runs later.
const (
	runsLater effect = iota
	exempt
)

// entry is a rule about a path and all below it.
type entry struct {
	path   string
	prefix bool   // every name that starts with the last segment
	glob   string // if set, only what matches this below path
	effect effect
	rule   string
	code   plant.Code
}

// index finds the nearest entry at or above a path.
type index struct {
	entries []*entry
	exact   map[string]*entry
	loose   map[string][]*entry // prefixes, by their folder
	globs   []*entry
	above   map[string]bool // the folders above entries
}

func (x *index) add(e entry) {
	if x.exact == nil {
		x.exact, x.loose, x.above = map[string]*entry{}, map[string][]*entry{}, map[string]bool{}
	}
	x.entries = append(x.entries, &e)
	switch {
	case e.glob != "":
		x.globs = append(x.globs, &e)
	case e.prefix:
		x.loose[parent(e.path)] = append(x.loose[parent(e.path)], &e)
	default:
		x.exact[e.path] = stronger(x.exact[e.path], &e)
	}
	for dir := parent(e.path); !x.above[dir]; dir = parent(dir) {
		x.above[dir] = true
	}
}

func stronger(a, b *entry) *entry {
	if a == nil || b.effect > a.effect {
		return b
	}
	return a
}

// find returns the nearest entry, and whether it names path itself.
func (x *index) find(path string) (e *entry, itself bool) {
	for at := path; ; at = parent(at) {
		e = x.exact[at]
		for _, p := range x.loose[parent(at)] {
			if strings.HasPrefix(at, p.path) {
				e = stronger(e, p)
			}
		}
		for _, g := range x.globs {
			if rel, ok := below(at, g.path); ok && doublestar.MatchUnvalidated(g.glob, rel) {
				e = stronger(e, g)
			}
		}
		if e != nil || at == "/" {
			return e, at == path
		}
	}
}

// parent is filepath.Dir for a clean path, at a fraction of the cost.
func parent(path string) string {
	return path[:max(strings.LastIndexByte(path, '/'), 1)]
}

// below returns path relative to dir, if it lies strictly inside.
func below(path, dir string) (string, bool) {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	if !ok || dir == "" || len(rest) < 2 || rest[0] != '/' {
		return "", false
	}
	return rest[1:], true
}

func within(path, dir string) bool {
	_, ok := below(path, dir)
	return ok || path == dir
}

// resolver follows symbolic links, dangling ones too. The hundreds of paths in
// a plan share few folders, and it looks at each once.
type resolver map[string]resolved

type resolved struct {
	path          string
	exists, isDir bool
}

func (r resolver) resolve(path string) resolved {
	if known, ok := r[path]; ok {
		return known
	} else if path == "/" {
		return resolved{path, true, true}
	}
	r[path] = resolved{path: path} // ends a loop of links
	dir := r.resolve(parent(path))
	out := resolved{path: filepath.Join(dir.path, filepath.Base(path))}
	if dir.exists {
		if info, err := os.Lstat(out.path); err == nil && info.Mode()&os.ModeSymlink == 0 {
			out.exists, out.isDir = true, info.IsDir()
		} else if target, err := os.Readlink(out.path); info != nil && err == nil {
			if !filepath.IsAbs(target) {
				target = filepath.Join(dir.path, target)
			}
			out = r.resolve(filepath.Clean(target))
		}
	}
	r[path] = out
	return out
}
