package files

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/internal/lock"
	"github.com/rontye/rontye/landlock"
)

// maxVersions bounds what is remembered of one file that runs code.
const maxVersions = 16

// madeSet knows the files that the run made itself, of those whose names would
// otherwise restrict them. One stays the run's until the user changes it.
type madeSet struct {
	since time.Time
	mu    sync.Mutex
	files map[string]madeFile
}

type madeFile struct {
	open os.FileInfo // set while the run can still write to it
	sum  [sha256.Size]byte
}

// tracksMaker reports whether it matters that the run is who writes f.
func (e *Enforcer) tracksMaker(f landlock.File) bool {
	kind, _ := e.secrecy(f.Path)
	name := filepath.Base(f.Path)
	return kind == dotenv || kind == mixed || name == lock.Name || isBlindTemp(name) && (!f.Exists || e.made.hasPath(f.Path)) && len(dotenvsIn(parent(f.Path))) > 0
}

func (m *madeSet) set(path string, f madeFile) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.files[path] = f
}

func (m *madeSet) opened(path string) {
	if info, err := os.Lstat(path); err == nil {
		m.set(path, madeFile{open: info})
	}
}

func (m *madeSet) closed(path string, content []byte) {
	m.set(path, madeFile{sum: sha256.Sum256(content)})
}

func (m *madeSet) forgetIfGone(path string) {
	if _, ok := m.get(path); !ok {
		return
	} else if _, err := os.Lstat(path); err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.files, path)
	}
}

func (m *madeSet) get(path string) (madeFile, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f, ok := m.files[path]
	return f, ok
}

// has reports whether the file with that identity and content is the run's.
func (m *madeSet) has(path string, id landlock.ID, content []byte) bool {
	f, ok := m.get(path)
	if ok && f.open != nil {
		was, _ := identify(f.open)
		return was == id
	}
	return ok && f.sum == sha256.Sum256(content)
}

// hasPath is has for whatever is at path now.
func (m *madeSet) hasPath(path string) bool {
	if _, ok := m.get(path); !ok {
		return false
	}
	info, errInfo := os.Lstat(path)
	content, err := readFile(path)
	if errInfo != nil || err != nil {
		return false
	}
	id, _ := identify(info)
	return m.has(path, id, content)
}

func (m *madeSet) paths() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Keys(m.files), strings.Compare)
}

// history remembers the accepted versions of files that run code, so that the
// run may go back to one, as git stash pop does.
type history struct {
	mu       sync.Mutex
	accepted map[string][][]byte
	inGit    map[[sha256.Size]byte]bool
	kept     atomic.Int32
}

// accepted returns the version that a write to path replaces: its content, or
// what it last held that was checked.
func (e *Enforcer) accepted(path string) ([]byte, error) {
	if e.watches.get(path) != nil {
		return e.history.last(path), nil
	}
	content, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return e.history.last(path), nil
	} else if err == nil {
		e.history.add(path, content)
	}
	return content, err
}

func (h *history) add(path string, content []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	list := slices.DeleteFunc(slices.Clone(h.accepted[path]), func(old []byte) bool { return bytes.Equal(old, content) })
	if len(list) == maxVersions {
		list = slices.Delete(list, 1, 2) // the first is the user's
	}
	h.accepted[path] = append(list, content)
}

func (h *history) versions(path string) [][]byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.accepted[path]
}

func (h *history) last(path string) []byte {
	if list := h.versions(path); len(list) > 0 {
		return list[len(list)-1]
	}
	return nil
}

// committed asks once for each content.
func (h *history) committed(sum [sha256.Size]byte, ask func() bool) bool {
	h.mu.Lock()
	has, known := h.inGit[sum]
	h.mu.Unlock()
	if !known {
		has = ask()
		h.mu.Lock()
		h.inGit[sum] = has
		h.mu.Unlock()
	}
	return has
}
