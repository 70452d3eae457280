package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/flow"
)

// signedRecord has checkpoints in it, and a head unless it ends in an exit.
func signedRecord(t *testing.T, exit bool) (check func(text []byte) State, lines [][]byte) {
	w, run := create(t, Options{})
	w.Emit(flow.Start{Command: "job"})
	for i := range 30 {
		w.Emit(flow.Request{Host: "a.test", Status: i})
		if i%10 == 4 {
			_ = w.locked(func() error { w.chain.checkedAt = time.Time{}; return w.write() })
		}
	}
	if exit {
		w.Emit(flow.Exit{Code: 1})
		w.Emit(flow.Request{Host: "late.test"})
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(run.Path())
	head, _ := os.ReadFile(run.headPath())
	if n := bytes.Count(text, []byte(`"checkpoint"`)); n < 3 || exit != (head == nil) {
		t.Fatalf("%d checkpoints, head %q", n, head)
	}
	k, _ := w.chain.key()
	return func(text []byte) State {
		v, _ := verify(bytes.NewReader(text), k, run.ID, bytes.TrimRight(head, " "), false)
		return v.State
	}, slices.Collect(bytes.Lines(text))
}

func TestAnyChangeShows(t *testing.T) {
	for exit, want := range map[bool]State{true: Intact, false: Crashed} {
		check, lines := signedRecord(t, exit)
		whole := bytes.Join(lines, nil)
		if got := check(whole); got != want {
			t.Fatalf("untouched: %s, want %s", got, want)
		}
		for n := range lines {
			if got := check(bytes.Join(lines[:n], nil)); got != Cut {
				t.Errorf("%d lines left: %s", n, got)
			}
		}
		rapid.Check(t, func(t *rapid.T) {
			text := slices.Clone(whole)
			at, line := rapid.IntRange(0, len(text)-1).Draw(t, "byte"), rapid.IntRange(0, len(lines)-1).Draw(t, "line")
			switch rapid.IntRange(0, 4).Draw(t, "change") {
			case 0:
				text[at] ^= rapid.ByteMin(1).Draw(t, "bits")
			case 1:
				text = text[:at]
			case 2:
				text = bytes.Join(slices.Delete(slices.Clone(lines), line, line+1), nil)
			case 3:
				text = bytes.Join(slices.Insert(slices.Clone(lines), line, lines[1]), nil)
			case 4:
				text = append(text, lines[line]...)
			}
			if got := check(text); (Verification{State: got}).Sound() {
				t.Fatalf("%s:\n%s", got, text)
			}
		})
	}
}

func TestSignaturesDoNotTravel(t *testing.T) {
	w, run := create(t, Options{})
	w.chain.checkedAt = time.Time{}
	w.Emit(flow.Finding{ID: "1"})
	w.Emit(flow.Exit{})
	w.Close()
	k, _ := w.chain.key()
	text, _ := os.ReadFile(run.Path())
	lines := slices.Collect(bytes.Lines(text))
	if v, _ := verify(bytes.NewReader(text), k, "another", nil, false); v.State != Changed {
		t.Errorf("as another run: %v", v)
	}
	if v, _ := verify(bytes.NewReader(lines[0]), k, run.ID, lines[1], false); v.State != Cut {
		t.Errorf("with a checkpoint for a head: %v", v)
	}
}

// The hand-written decoders must learn of each new field.
func TestTrafficDecodesWhole(t *testing.T) {
	w, _ := create(t, Options{})
	rapid.Check(t, func(t *rapid.T) {
		plain := rapid.MakeConfig{Types: map[reflect.Type]*rapid.Generator[any]{
			reflect.TypeFor[string]():     rapid.StringOfN(rapid.RuneFrom([]rune(`ab1é ,:[]{}`)), 0, 4, -1).AsAny(),
			reflect.TypeFor[flow.Proto](): rapid.Just(flow.TLS).AsAny(),
			reflect.TypeFor[int]():        rapid.IntMin(0).AsAny(),
			reflect.TypeFor[int64]():      rapid.Int64Min(0).AsAny(),
		}}
		for _, e := range []flow.Event{
			rapid.MakeCustom[flow.Request](plain).Draw(t, "request"), rapid.MakeCustom[flow.Connect](plain).Draw(t, "connect"),
			rapid.Make[flow.Request]().Draw(t, "any request"),
		} {
			w.buf.Reset()
			if err := w.encode(e); err != nil {
				t.Fatal(err)
			}
			got, _ := json.Marshal(Line(w.buf.Bytes()).Event())
			if want, _ := json.Marshal(e); !reflect.DeepEqual(got, want) {
				t.Fatalf("got  %s\nwant %s", got, want)
			}
		}
	})
}

func TestFolding(t *testing.T) {
	w, run := create(t, Options{})
	w.Emit(flow.Connect{Host: "git.test", Port: 22, Proto: flow.TCP, Allowed: true})
	for range 3 {
		w.Emit(flow.Connect{Host: "model.test", Port: 443, Allowed: true})
		w.Emit(flow.Model{Host: "model.test", Model: "m", Protocol: "p"})
		w.Emit(flow.Request{Method: "POST", Host: "model.test", Status: 200})
		w.Emit(flow.Denied{Op: flow.Read, Path: "/key"})
	}
	for _, status := range []int{200, 200, 404} {
		w.Emit(flow.Connect{Host: "a.test", Port: 443, Allowed: true})
		w.Emit(flow.Request{Method: "GET", Host: "a.test", Path: "/", Status: status, BytesDown: 5})
	}
	w.Emit(flow.Exit{})
	var out strings.Builder
	if err := run.Read(NewView(&out, Style{Zone: time.UTC}, nil).Print); err != nil {
		t.Fatal(err)
	}
	got := ""
	for line := range strings.Lines(out.String()) {
		got += line[len("09:41:02 "):]
	}
	want := `connect  git.test:22 tcp
model    unknown -> model.test m (p)
DENIED   read /key
model    unknown -> model.test m (p)
model    unknown -> model.test m (p)
request  GET a.test/ 200, 0B up, 5B down
DENIED   2 more times: read /key
request  a.test: 2 more requests (1 with an error status), 0B up, 10B down
exit     0
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func FuzzVerify(f *testing.F) {
	k, _ := newKey([]byte("a made-up seed for tests"), nil)
	f.Add(fmt.Appendf(nil, `{"type":"exit","lines":0,"key":%q,"sig":"30"}`+"\n", k.id))
	f.Fuzz(func(t *testing.T, text []byte) {
		if v, _ := verify(bytes.NewReader(text), k, "run", text, false); v.Sound() {
			t.Fatal(v)
		}
	})
}

// BenchmarkLog prints a million lines as `rontye log` does.
func BenchmarkLog(b *testing.B) {
	w, run := create(b, Options{})
	who := flow.Who{PID: 7, Exe: "curl", Agent: "droid", Call: "call_1", Chain: []string{"droid", "bash", "curl"}}
	for i := range 1_000_000 {
		if i%100 == 0 {
			w.Emit(flow.ToolCall{Agent: "droid", Call: fmt.Sprint(i), Name: "bash"})
		} else {
			w.Emit(flow.Request{Method: "GET", Host: fmt.Sprint(i%20, ".a.test"), Path: "/v1/items/7", Status: 200, BytesDown: 1024, Who: who})
		}
	}
	w.Close()
	for b.Loop() {
		findings, _ := run.Findings()
		if err := run.Read(NewView(io.Discard, Style{Zone: time.UTC}, findings).Print); err != nil {
			b.Fatal(err)
		}
	}
}
