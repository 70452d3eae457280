package record

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	extension = ".ndjson"
	pollEvery = 50 * time.Millisecond
)

// ErrNoRuns means that nothing has been recorded yet.
var ErrNoRuns = errors.New("there are no runs yet")

// Run is a record on disk.
type Run struct {
	ID   string
	home string
}

// Path is the record's file.
func (r Run) Path() string { return filepath.Join(r.home, "runs", r.ID+extension) }

// List gives the runs under home, oldest first.
func List(home string) ([]Run, error) {
	entries, err := os.ReadDir(filepath.Join(home, "runs"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var runs []Run
	for _, e := range entries {
		if id, ok := strings.CutSuffix(e.Name(), extension); ok && !e.IsDir() {
			runs = append(runs, Run{id, home})
		}
	}
	return runs, nil
}

// Find gives the one run whose id starts with prefix, or the newest if prefix is empty.
func Find(home, prefix string) (Run, error) {
	runs, err := List(home)
	switch {
	case err != nil:
		return Run{}, err
	case len(runs) == 0:
		return Run{}, ErrNoRuns
	case prefix == "":
		return runs[len(runs)-1], nil
	case slices.Contains(runs, Run{prefix, home}):
		return Run{prefix, home}, nil
	}
	runs = slices.DeleteFunc(runs, func(r Run) bool { return !strings.HasPrefix(r.ID, prefix) })
	switch len(runs) {
	case 0:
		return Run{}, fmt.Errorf("no run starts with %q", prefix)
	case 1:
		return runs[0], nil
	}
	return Run{}, fmt.Errorf("%d runs start with %q, the newest being %s", len(runs), prefix, runs[len(runs)-1].ID)
}

// Running reports whether a Writer still has the record open.
func (r Run) Running() bool {
	f, err := os.Open(r.Path())
	if err != nil {
		return false
	}
	defer f.Close()
	return isRunning(f)
}

// Read calls each for every line that the record holds now.
func (r Run) Read(each func(Line) error) error { return r.ReadOn(&Cursor{}, each) }

// ReadOn is Read from c, which it moves.
func (r Run) ReadOn(c *Cursor, each func(Line) error) error {
	return r.scan(c, func() bool { return false }, each)
}

// Follow is Read that goes on until the run or ctx ends. It calls idle before each wait.
func (r Run) Follow(ctx context.Context, idle func(), each func(Line) error) error {
	running := true
	return r.scan(&Cursor{}, func() bool {
		if !running {
			return false
		}
		idle()
		// One more pass after the end picks up the last lines.
		if running = r.Running(); running {
			time.Sleep(pollEvery)
		}
		return ctx.Err() == nil
	}, each)
}

func (r Run) scan(c *Cursor, more func() bool, each func(Line) error) error {
	f, err := os.Open(r.Path())
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Seek(c.Offset, io.SeekStart); err != nil {
		return err
	}
	return c.scan(f, more, each)
}

// ReadAt calls each for the line at each offset that a Cursor gave.
func (r Run) ReadAt(offsets []int64, each func(Line)) error {
	f, err := os.Open(r.Path())
	if err != nil {
		return err
	}
	defer f.Close()
	in := bufio.NewReader(f)
	for _, offset := range offsets {
		in.Reset(io.NewSectionReader(f, offset, maxLine))
		line, err := in.ReadBytes('\n')
		if err != nil {
			return err
		}
		each(line)
	}
	return nil
}

// Remove deletes the record of a run that has ended.
func (r Run) Remove() error {
	if r.Running() {
		return fmt.Errorf("run %s is still running", r.ID)
	}
	if err := os.Remove(r.headPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Remove(r.Path())
}
