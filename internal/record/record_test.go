package record

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/flow"
)

func create(t testing.TB, opts Options) (*Writer, Run) {
	t.Helper()
	home := t.TempDir()
	w, err := Create(home, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	return w, Run{w.ID(), home}
}

func events(t *testing.T, r Run) (all []flow.Event) {
	t.Helper()
	if err := r.Read(func(l Line) error { all = append(all, l.Event()); return nil }); err != nil {
		t.Fatal(err)
	}
	return all
}

func TestPrivacy(t *testing.T) {
	w, run := create(t, Options{Scrub: strings.NewReplacer("hush", "[secret]").Replace})
	const long = "MARKER-MARKER-MARK"
	w.Emit(&flow.Request{Method: long, Host: "hush.a.test", Path: "/v1/" + long + "/exactly-16-chars?MARKER"})
	w.Emit(flow.Denied{Op: flow.Read, Path: "/x/" + long, Hint: "--allow-read /x/" + long, Who: flow.Who{Exe: "/MARKER/cat"}})
	w.Emit(flow.Denied{Path: "/h/application_default_credentials.json", FromRule: true})
	w.Emit(flow.Model{Model: strings.Repeat("é", 5000)})
	w.Emit(flow.Finding{ID: "1", Host: "a.test", Path: "/" + long + "?MARKER"})
	want := []flow.Event{
		flow.Request{Method: "…", Host: "[secret].a.test", Path: "/v1/…/exactly-16-chars"},
		flow.Denied{Op: flow.Read, Path: "/x/…", Hint: "--allow-read /x/…", Who: flow.Who{Exe: "cat"}},
		flow.Denied{Path: "/h/application_default_credentials.json"},
		flow.Model{Model: strings.Repeat("é", 62) + "…"},
		flow.Finding{ID: "1", Host: "a.test", Path: "/…"},
	}
	// No flush: the finding must have put everything on disk.
	if got := events(t, run); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if info, err := os.Stat(w.Path()); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the record is not private: %v, %v", info, err)
	}
}

func TestTextStaysText(t *testing.T) {
	w, _ := create(t, Options{})
	unsafe := func(r rune) bool { return !unicode.IsPrint(r) }
	rapid.Check(t, func(t *rapid.T) {
		e := flow.Model{Model: rapid.String().Draw(t, "name") + "\x1b[2J\u202e\u009b\n\U000e0041"}
		if err := w.encode(e); err != nil {
			t.Fatal(err)
		}
		defer w.buf.Reset()
		line := Line(w.buf.Bytes())
		_, sentence := Describe(e)
		if !reflect.DeepEqual(line.Event(), flow.Event(e)) || bytes.ContainsFunc(line[:len(line)-1], unsafe) || strings.ContainsFunc(sentence, unsafe) {
			t.Fatalf("%q, %q", line, sentence)
		}
	})
}

func TestFailureIsSurfacedOnce(t *testing.T) {
	calls := 0
	var w *Writer
	w, _ = create(t, Options{OnError: func(error) { calls++; w.Emit(flow.Exit{Code: 2}) }})
	w.file.Close()
	w.Emit(flow.Finding{ID: "1"})
	if err := w.Close(); calls != 1 || !errors.Is(err, os.ErrClosed) {
		t.Errorf("%d calls, %v", calls, err)
	}
}

func TestFollow(t *testing.T) {
	w, run := create(t, Options{})
	var wg sync.WaitGroup
	defer wg.Wait()
	for range 4 {
		wg.Go(func() {
			for range 500 {
				w.Emit(flow.Request{Host: "a.test"})
			}
		})
	}
	// Only the timer can bring the last lines, and only Close can end Follow.
	defer time.AfterFunc(time.Minute, func() { t.Error("lines stayed in the buffer"); w.Close() }).Stop()
	seen := 0
	err := run.Follow(t.Context(), func() {}, func(l Line) error {
		if l.Type() == checkpointType {
			return nil
		}
		if seen++; seen == 2000 {
			return w.Close()
		}
		return nil
	})
	if err != nil || seen != 2000 || run.Running() {
		t.Errorf("%d lines, %v", seen, err)
	}
}

func TestSummary(t *testing.T) {
	var s Summary
	var out strings.Builder
	s.Emit(flow.Request{Host: "a.test", Status: 403})
	s.Emit(flow.Connect{Host: "a.test", Proto: flow.QUIC})
	if err := s.Print(&out, "R"); err != nil || out.Len() > 0 {
		t.Fatalf("not silent: %q, %v", out.String(), err)
	}
	for i := range int64(3) {
		s.Emit(flow.Finding{ID: "1", Kind: flow.Undeclared, Host: "drop.test", Method: "POST", Requests: i + 1, BytesUp: 412})
		s.Emit(flow.Lookup{Host: "b.test", Rule: "enforce", Hint: "--allow-host b.test"})
	}
	want := `rontye: 1 finding, 3 network denials
  FINDING  undeclared destination drop.test: POST x3, 412B up, no tool call named it
  DENIED   lookup of b.test (enforce); allow with --allow-host b.test x3
  see it all with: rontye log R
`
	if err := s.Print(&out, "R"); err != nil || out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
	for i := range 1000 {
		s.Emit(flow.Finding{ID: fmt.Sprint(i)})
		s.Emit(flow.Denied{Path: fmt.Sprint(i)})
	}
	out.Reset()
	if err := s.Print(&out, "R"); err != nil || s.Findings() != 1000 || strings.Count(out.String(), "\n") > 30 {
		t.Errorf("%d findings in\n%s", s.Findings(), out.String())
	}
}

func TestSummarySaysHowToBindAStandIn(t *testing.T) {
	var s Summary
	var out strings.Builder
	s.Emit(flow.Request{Method: "GET", Host: "a.test", Path: "/", Status: 401, StandIn: true, Hint: "bind KEY"})
	want := `rontye: 1 unswapped stand-in
  request  GET a.test/ 401, 0B up, 0B down, with a stand-in for its key; bind KEY
  see it all with: rontye log R
`
	if err := s.Print(&out, "R"); err != nil || out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

func FuzzView(f *testing.F) {
	f.Add(`{"t":"2027-01-02T03:04:05Z","type":"finding","id":"1","host":"\u001b","bytes_up":9223372036854775807}` + "\n{")
	f.Fuzz(func(t *testing.T, text string) {
		var out strings.Builder
		view := NewView(&out, Style{Zone: time.UTC}, nil)
		_ = new(Cursor).scan(strings.NewReader(text), func() bool { return false }, view.Print)
		_ = view.End()
		if strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Fatalf("%q", out.String())
		}
	})
}

func BenchmarkEmitRequest(b *testing.B) {
	w, _ := create(b, Options{})
	who := flow.Who{PID: 7, Exe: "curl", Agent: "droid", Call: "call_1", Chain: []string{"droid", "bash", "curl"}}
	for b.Loop() {
		w.Emit(flow.Request{Method: "GET", Host: "a.test", Path: "/v1/items/7", Status: 200, BytesDown: 1024, Who: who})
	}
}
