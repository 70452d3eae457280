// Package record writes, reads and shows what a run did: one JSON object a
// line, in $RONTYE_HOME/runs/<id>.ndjson.
package record

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rontye/rontye/flow"
)

// Version is the format's version, the "v" of a start line.
const Version = 1

const (
	flushAfter = 50 * time.Millisecond
	flushAt    = 64 << 10
	linePrefix = `{"t":"`
	timeFormat = "2006-01-02T15:04:05.000Z"
)

// Options adjust a Writer.
type Options struct {
	// Scrub takes secrets out of each string that the run supplied. It is
	// called from many goroutines.
	Scrub func(string) string
	// OnError is called once, when the record can no longer be written, and
	// before the Emit that found out returns. The run should stop.
	OnError func(error)
}

// Writer is the flow.Sink that keeps a run's record. Whatever it is given, it
// writes no query, no long path segment and no field of unbounded length.
type Writer struct {
	head struct { // of the last line
		at   int64
		kind string
		text []byte
	}
	id      string
	file    *os.File
	privacy privacy
	onError func(error)

	mu     sync.Mutex
	buf    bytes.Buffer
	chain  *chain
	timer  *time.Timer
	ended  bool // the exit is written
	err    error
	closed bool
}

// Create starts a new record under home, which is RONTYE_HOME.
func Create(home string, opts Options) (*Writer, error) {
	now := time.Now().UTC()
	id := fmt.Sprintf("%s-%05x%03x", now.Format("20060102-150405"), now.Nanosecond()/1000, rand.N(1<<12))
	run := Run{ID: id, home: home}
	file, err := createPrivate(run.Path())
	if err != nil {
		return nil, fmt.Errorf("create the record: %w", err)
	}
	markRunning(file)
	w := &Writer{id: id, file: file, privacy: privacy{opts.Scrub}, onError: opts.OnError, chain: newChain(run)}
	w.timer = time.AfterFunc(time.Hour, func() { _ = w.Flush() }) // OnError hears of a failure
	return w, nil
}

func createPrivate(path string) (*os.File, error) {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// ID is the run's id. Ids sort by time.
func (w *Writer) ID() string { return w.id }

// Path is the record's file.
func (w *Writer) Path() string { return w.file.Name() }

// Emit adds a line. A start, finding, question or exit is written before Emit
// returns, and any other line within 100 ms. A start gets its version and id
// here. Nothing follows an exit.
func (w *Writer) Emit(e flow.Event) {
	e = w.privacy.event(e)
	// Outside the lock, where every flow would wait for a displaced thread.
	f, err := encodeFields(e)
	defer f.release()
	_ = w.locked(func() error { // OnError hears of a failure
		if w.ended {
			return nil
		}
		switch v := e.(type) {
		case flow.Start:
			return w.start(v)
		case flow.Exit:
			return w.exit(v)
		}
		idle := w.buf.Len() == 0
		if err != nil {
			return err
		}
		w.add(e.Type(), f)
		switch e.(type) {
		case flow.Finding, Ask, Answer:
			return w.write()
		}
		if w.buf.Len() >= flushAt {
			return w.write()
		}
		if idle {
			w.timer.Reset(flushAfter)
		}
		return nil
	})
}

// start leaves the signing to another goroutine, so that the command need not wait.
func (w *Writer) start(e flow.Start) error {
	e.V, e.Run, e.PID = Version, w.id, os.Getpid()
	e.Recorded = e.Recorded || e.Unrecorded == ""
	if err := w.encode(e); err != nil {
		return err
	}
	w.chain.add(w.buf.Bytes())
	w.timer.Reset(0)
	return w.writeBuffer()
}

// exit writes the last line, which is a checkpoint too.
func (w *Writer) exit(e flow.Exit) error {
	w.chain.add(w.buf.Bytes())
	line, err := w.chain.checkpoint(fmt.Appendf(appendHead(nil, e.Type()), `,"code":%d`, e.Code))
	if err != nil {
		return err
	}
	w.buf.Write(line)
	err = w.writeBuffer()
	w.ended = err == nil
	return err
}

// Flush writes what is buffered, and returns the first failure so far.
func (w *Writer) Flush() error { return w.locked(w.write) }

// Close flushes, and returns the first failure so far. Later events are dropped.
func (w *Writer) Close() error {
	err := w.locked(func() error {
		w.closed = true
		if err := w.write(); err != nil {
			return err
		}
		return w.file.Close()
	})
	w.timer.Stop()
	w.chain.close(w.ended)
	_ = w.file.Close() // still open only after a failure
	return err
}

// locked runs step unless the record has failed or ended: a line after a
// partial write would be damaged too. OnError runs unlocked, so it may Emit.
func (w *Writer) locked(step func() error) error {
	w.mu.Lock()
	var failure error
	if w.err == nil && !w.closed {
		if failure = step(); failure != nil {
			w.err = fmt.Errorf("write the record: %w", failure)
		}
	}
	err := w.err
	w.mu.Unlock()
	if failure != nil && w.onError != nil {
		w.onError(err)
	}
	return err
}

// write signs what is buffered, and writes it.
func (w *Writer) write() error {
	if w.ended {
		return nil
	}
	if w.chain.add(w.buf.Bytes()); w.chain.checkpointDue() {
		line, err := w.chain.checkpoint(appendHead(nil, checkpointType))
		if err != nil {
			return err
		}
		w.buf.Write(line)
	}
	return w.chain.moveHead(w.writeBuffer)
}

func (w *Writer) writeBuffer() error {
	_, err := w.buf.WriteTo(w.file)
	return err
}

// appendHead opens a line.
func appendHead(b []byte, kind string) []byte {
	b = time.Now().UTC().AppendFormat(append(b, linePrefix...), timeFormat)
	return append(append(append(b, `","type":"`...), kind...), '"')
}

func (w *Writer) encode(e flow.Event) error {
	f, err := encodeFields(e)
	defer f.release()
	if err == nil {
		w.add(e.Type(), f)
	}
	return err
}

// add buffers a line.
func (w *Writer) add(kind string, f *fields) {
	// A busy run writes dozens of lines of one type in each millisecond.
	if now := time.Now().UnixMilli(); now != w.head.at || kind != w.head.kind {
		w.head.at, w.head.kind, w.head.text = now, kind, appendHead(w.head.text[:0], kind)
	}
	w.buf.Write(w.head.text)
	w.buf.Write(f.Bytes())
}

// Tee is a flow.Sink that passes each event to several, in order.
type Tee []flow.Sink

// Emit implements flow.Sink.
func (t Tee) Emit(e flow.Event) {
	for _, sink := range t {
		sink.Emit(e)
	}
}
