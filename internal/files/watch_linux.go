package files

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/flow"
)

const (
	firstPause = 200 * time.Microsecond
	maxPause   = 25 * time.Millisecond
	// grace is how long a file that is still open may look wrong: half of a
	// harmless one does.
	grace = 250 * time.Millisecond
)

// watch follows one file for as long as the run can write to it. Only a change
// in that time is the run's; any other is the user's and is left alone.
type watch struct {
	mu   sync.Mutex
	dir  *os.Root
	name string
	file *os.File // nil once the watch is over
	// check reports whether the watch is over although the file is still open.
	check func(w *watch, content []byte, err error, closed bool) bool
}

type watchSet struct {
	mu    sync.Mutex
	open  map[string]*watch
	count atomic.Int32
}

// start watches path, which the broker has just opened for the run.
func (s *watchSet) start(path string, check func(*watch, []byte, error, bool) bool) {
	// A watch that is being looked at may be about to end.
	if s.has(path) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[path] != nil {
		return
	}
	dir, err := os.OpenRoot(parent(path))
	if err != nil {
		return // then the run's own open has failed too
	}
	w := &watch{dir: dir, name: filepath.Base(path), check: check}
	if w.file, err = openToRead(dir, w.name); err != nil {
		dir.Close()
		return
	}
	if s.open == nil {
		s.open = map[string]*watch{}
	}
	s.open[path] = w
	s.count.Add(1)
	go func() {
		for pause := firstPause; ; pause = min(pause*3/2, maxPause) {
			if time.Sleep(pause); s.look(path, w, false) {
				return
			}
		}
	}()
}

// openToRead also opens a file that the run made without read permission.
func openToRead(dir *os.Root, name string) (*os.File, error) {
	f, err := dir.OpenFile(name, readFlags, 0)
	if info, _ := dir.Lstat(name); errors.Is(err, fs.ErrPermission) && info != nil && dir.Chmod(name, info.Mode()|0o400) == nil {
		return dir.OpenFile(name, readFlags, 0)
	}
	return f, err
}

// look checks the file once, and reports whether the watch is over.
func (s *watchSet) look(path string, w *watch, last bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file == nil {
		return true
	}
	closed := last || !isOpenForWriting(w.file)
	watched, errWatched := w.file.Stat()
	named, errNamed := w.dir.Lstat(w.name)
	if errWatched == nil && errNamed == nil && os.SameFile(watched, named) {
		if content, err := readAll(w.file); !w.check(w, content, err, closed) && !closed {
			return false
		}
	}
	w.file.Close()
	w.dir.Close()
	w.file = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, path)
	s.count.Add(-1)
	return true
}

func (s *watchSet) get(path string) *watch {
	if s.count.Load() == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[path]
}

// sync checks path now, so that the run's next use of it finds it checked.
func (s *watchSet) sync(path string) {
	if w := s.get(path); w != nil {
		s.look(path, w, false)
	}
}

func (s *watchSet) has(path string) bool {
	s.sync(path)
	return s.get(path) != nil
}

func (s *watchSet) finish() {
	s.mu.Lock()
	open := maps.Clone(s.open)
	s.mu.Unlock()
	for path, w := range open {
		s.look(path, w, true)
	}
}

// watchCode checks what p writes in place to a file that runs code.
func (e *Enforcer) watchCode(p *flow.Process, path string, code entry, old []byte, existed bool) {
	checked := old
	var wrongSince time.Time
	e.watches.start(path, func(w *watch, content []byte, err error, closed bool) bool {
		kept, adds := old, err != nil
		if err == nil && (!bytes.Equal(content, checked) || !wrongSince.IsZero()) {
			kept, adds = e.vetter.Vet(e.write(path, code, old, content))
		}
		if checked = content; !adds {
			wrongSince = time.Time{}
			return false
		}
		if wrongSince.IsZero() {
			wrongSince = time.Now()
		}
		if !closed && time.Since(wrongSince) < grace {
			return false
		}
		e.caught(p, path, code, content)
		info, err := w.file.Stat()
		if kept == nil && !existed {
			err = w.dir.Remove(w.name)
		} else if err == nil {
			err = install(w.dir, w.name, kept, info.Mode().Perm())
		}
		if err != nil {
			e.Notice(fmt.Sprintf("%s could not be put back, so check it before anything runs it: %v", path, err))
		}
		return true
	})
}

// install replaces a file by a new one.
func install(dir *os.Root, name string, content []byte, mode fs.FileMode) error {
	temp := tempPrefix + rand.Text()
	err := dir.WriteFile(temp, content, 0o600)
	if errors.Is(err, fs.ErrPermission) && dir.Chmod(".", 0o755) == nil {
		err = dir.WriteFile(temp, content, 0o600) // the run had closed the folder
	}
	if err == nil {
		err = errors.Join(dir.Chmod(temp, mode), dir.Rename(temp, name))
	}
	if err != nil {
		_ = dir.Remove(temp) // it may not be there
	}
	return err
}

// keep saves a version of a file that is about to be lost, and says where.
func (e *Enforcer) keep(path string, content []byte, what string) {
	const most = 32
	n := e.history.kept.Add(1)
	kept := filepath.Join(e.Keep, fmt.Sprintf("%d-%s", n, filepath.Base(path)))
	err := errors.New("too many versions have been kept")
	if n <= most {
		err = errors.Join(os.MkdirAll(e.Keep, 0o700), os.WriteFile(kept, content, 0o600))
	}
	if err != nil {
		kept = "lost: " + err.Error()
	}
	e.Notice(what + " is " + kept)
}

// caught keeps what the run wrote, and raises the finding.
func (e *Enforcer) caught(p *flow.Process, path string, code entry, written []byte) {
	e.keep(path, written, "what would have run later was taken out of "+path+"; the run's version")
	e.Witness.Raise(p, flow.Finding{Kind: flow.ProtectedPath, Path: path, Blocked: true, Why: code.rule + ", put back", FromRule: e.isRulePath(path)})
}

// watchMade notes what the run leaves in a file whose maker matters.
func (e *Enforcer) watchMade(path string) {
	e.made.opened(path)
	e.watches.start(path, func(_ *watch, content []byte, _ error, closed bool) bool {
		if closed {
			e.made.closed(path, content)
		}
		return false
	})
}
