package lock

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// Unmatched is a pattern that matches nothing that exists.
type Unmatched struct{ File, Pattern string }

// Walk calls visit for each protected file, link and folder that exists below
// dir, those inside protected folders too. Links are not followed, and visit
// may return fs.SkipDir or fs.SkipAll. If it skips nothing, the result lists
// the patterns, of lock files in dir and below, that matched nothing.
//
// A folder that cannot be listed could hold anything, so it is visited with
// Match.Err set. A malformed lock file ends the walk.
func (s *Set) Walk(dir string, visit func(path string, entry fs.DirEntry, m Match) error) ([]Unmatched, error) {
	var files []string
	patterns, matched := map[string][]string{}, map[Unmatched]bool{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrPermission) {
			return visit(path, entry, Match{File: filepath.Join(path, Name), Err: err})
		}
		if err != nil || path == dir {
			return err
		}
		m, ok := s.Protected(path)
		if !ok {
			return nil
		}
		for _, src := range s.folder(parent(path)).applies {
			if src.err != nil {
				return src.err
			}
			if src.path == path {
				files, patterns[path] = append(files, path), src.file.Patterns
			}
			src.file.match(src.relative(path), func(i int) { matched[Unmatched{src.path, src.file.Patterns[i]}] = true })
		}
		return visit(path, entry, m)
	})
	var unmatched []Unmatched
	for _, file := range files {
		for _, pattern := range patterns[file] {
			if u := (Unmatched{file, pattern}); !matched[u] {
				unmatched = append(unmatched, u)
			}
		}
	}
	return unmatched, err
}
