package lock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// maxAge is how soon a change that the user makes to a lock file counts.
	maxAge = time.Second
	// maxFolders bounds the cache.
	maxFolders = 1 << 15
)

// Match says why a path is protected.
type Match struct {
	// File is the lock file. For a path named agent.lock it is that path,
	// whether or not it exists.
	File    string
	Pattern string // empty if Err is set
	// Err says why File could not be read; all below its folder is then protected.
	Err error
}

// Rule names the match for a record.
func (m Match) Rule() string {
	if m.Err != nil {
		return Name + " unreadable"
	}
	return Name + " " + m.Pattern
}

func (m Match) String() string {
	if m.Err != nil {
		return fmt.Sprintf("its lock file cannot be read (%v)", m.Err)
	}
	return fmt.Sprintf("pattern %q in %s", m.Pattern, m.File)
}

// Set answers for all lock files on the machine: each one in a folder above a
// path applies to it. It looks only along the paths that it is asked about,
// and is safe for concurrent use. The zero value is ready.
//
// Paths must be absolute and clean. They are taken as spelled, so resolve
// links first.
type Set struct {
	// Now is the clock; nil for time.Now.
	Now func() time.Time
	// Skip, if set, reports whether the lock file at a path is to be passed over.
	Skip func(path string) bool

	mu      sync.RWMutex
	folders map[string]*folder
}

// folder is what was known of one folder at one time. It never changes.
type folder struct {
	expires time.Time
	own     *source   // nil if it holds no lock file
	missed  bool      // own was not there at the last look
	applies []*source // its own and those above, nearest first
}

// source is a lock file, readable or not.
type source struct {
	path, root string
	target     string // where path leads, if it is a link
	info       fs.FileInfo
	file       *File
	err        error
}

// Protected reports whether the content or name of path may not change. The
// nearest lock file's first matching pattern is the one reported.
func (s *Set) Protected(path string) (Match, bool) {
	if fold(filepath.Base(path)) == Name {
		return Match{File: path, Pattern: Name}, true
	}
	for _, src := range s.folder(parent(path)).applies {
		if src.err != nil {
			return Match{File: src.path, Err: src.err}, true
		}
		if i, _ := src.file.match(src.relative(path), nil); i >= 0 {
			return Match{File: src.path, Pattern: src.file.Patterns[i]}, true
		}
		if path == src.target {
			return Match{File: src.path, Pattern: Name}, true
		}
	}
	return Match{}, false
}

// MayProtectBelow reports whether a lock file in dir or above it could protect
// something strictly below dir, present or not. If so, renaming dir, or
// putting a folder or link in its place, needs a closer look: see Walk.
func (s *Set) MayProtectBelow(dir string) bool {
	for _, src := range s.folder(dir).applies {
		if src.err != nil || src.root == dir || strings.HasPrefix(src.target, dir+string(filepath.Separator)) {
			return true
		}
		if i, deeper := src.file.match(src.relative(dir), nil); i >= 0 || deeper {
			return true
		}
	}
	return false
}

// Files gives the lock files in dir and above it, nearest first, or the error
// of the first that is malformed.
func (s *Set) Files(dir string) ([]*File, error) {
	var files []*File
	for _, src := range s.folder(dir).applies {
		if src.err != nil {
			return nil, src.err
		}
		files = append(files, src.file)
	}
	return files, nil
}

// Forget drops what is cached. Call it when a folder has been renamed or has
// had its permissions changed.
func (s *Set) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.folders = nil
}

// parent is filepath.Dir for a clean path, without the cost of cleaning it again.
func parent(path string) string {
	if i := strings.LastIndexByte(path, filepath.Separator); i > len(filepath.VolumeName(path)) {
		return path[:i]
	}
	return filepath.Dir(path)
}

func (src *source) relative(path string) string {
	return strings.TrimPrefix(path[len(src.root):], string(filepath.Separator))
}

func (s *Set) folder(dir string) *folder {
	if s.Now != nil {
		return s.folderAt(dir, s.Now())
	}
	return s.folderAt(dir, time.Now())
}

func (s *Set) folderAt(dir string, now time.Time) *folder {
	s.mu.RLock()
	old := s.folders[dir]
	s.mu.RUnlock()
	if old != nil && now.Before(old.expires) {
		return old
	}
	if old == nil {
		old = &folder{}
	}
	f := &folder{expires: now.Add(maxAge), own: look(dir, old.own)}
	if f.own != nil && s.Skip != nil && s.Skip(f.own.path) {
		f.own = nil
	} else if f.own == nil && old.own != nil && old.own.err == nil && !old.missed {
		// Some editors remove a file for a moment as they save it.
		f.own, f.missed = old.own, true
	}
	if up := parent(dir); up != dir {
		above := s.folderAt(up, now)
		if f.applies = above.applies; above.expires.Before(f.expires) {
			f.expires = above.expires
		}
	}
	if f.own != nil {
		f.applies = slices.Concat([]*source{f.own}, f.applies)
		if errors.Is(f.own.err, fs.ErrPermission) {
			f.expires = now // a chmod may mend this at any moment
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folders == nil || len(s.folders) >= maxFolders {
		s.folders = map[string]*folder{}
	}
	s.folders[strings.Clone(dir)] = f
	return f
}

// look reads dir's lock file, unless it is still the one known.
func look(dir string, known *source) *source {
	path := filepath.Join(dir, Name)
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && info.IsDir() {
		return nil
	}
	src := &source{path: path, root: filepath.Dir(path), info: info, err: err}
	switch {
	case err != nil:
		return src
	case info.Mode()&fs.ModeSymlink != 0:
		src.target, _ = filepath.EvalSymlinks(path) // Load reports a broken link
	case known != nil && known.err == nil && os.SameFile(known.info, info) &&
		known.info.ModTime().Equal(info.ModTime()) && known.info.Size() == info.Size():
		return known
	}
	src.file, src.err = Load(path)
	return src
}
