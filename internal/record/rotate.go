package record

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/rontye/rontye/flow"
)

// Run is the record that w writes, for reading.
func (w *Writer) Run() Run { return w.chain.run }

// Err is the first failure so far.
func (w *Writer) Err() error { return w.locked(func() error { return nil }) }

// Rotation bounds a Series.
type Rotation struct {
	// A record ends at Size bytes or at Age.
	Size int64
	Age  time.Duration
	// Keep is how many ended records stay, or 0 for all.
	Keep int
}

// Series is the flow.Sink of something that runs for days. It writes one whole,
// signed record after another.
type Series struct {
	Home string
	Rotation
	Options
	// Recording is called with each new record.
	Recording func(Run)

	mu    sync.RWMutex
	w     *Writer
	start flow.Start
	began time.Time
}

// Begin ends the current record, if any, and opens one with start. Of earlier
// records with the same rung, it removes all but the newest Keep.
func (s *Series) Begin(start flow.Start) error {
	w, err := Create(s.Home, s.Options)
	if err != nil {
		return err
	}
	w.Emit(start)
	s.mu.Lock()
	old := s.w
	s.w, s.start, s.began = w, start, time.Now()
	s.mu.Unlock()
	s.Recording(w.Run())
	return errors.Join(finish(old, 0), s.prune(start.Seal.Rung))
}

func finish(w *Writer, code int) error {
	if w == nil {
		return nil
	}
	w.Emit(flow.Exit{Code: code})
	return w.Close()
}

// Emit implements flow.Sink, from the first Begin on.
func (s *Series) Emit(e flow.Event) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.w.Emit(e)
}

// Rotate begins a new record if the current one is due, or has been removed.
// Begin, Rotate and End are for one goroutine.
func (s *Series) Rotate() error {
	if info, err := os.Stat(s.w.Path()); err == nil && info.Size() < s.Size && time.Since(s.began) < s.Age {
		return nil
	}
	return s.Begin(s.start)
}

// End closes the last record.
func (s *Series) End(code int) error { return finish(s.w, code) }

func (s *Series) prune(rung string) error {
	runs, err := List(s.Home)
	kept := 0
	for i := len(runs) - 1; i >= 0; i-- {
		if start := runs[i].start(); start.Seal.Rung == rung && start.On == "" && !runs[i].Running() {
			if kept++; s.Keep > 0 && kept > s.Keep {
				_ = runs[i].Remove() // another series may have been first; the next rotation tries again
			}
		}
	}
	return err
}

// start is the record's first line, or zero.
func (r Run) start() (start flow.Start) {
	_ = r.Read(func(l Line) error {
		start, _ = l.Event().(flow.Start)
		return io.EOF // any error ends the reading
	})
	return start
}
