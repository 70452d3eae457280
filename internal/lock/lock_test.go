package lock

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"
)

func write(t testing.TB, dir, text string) {
	t.Helper()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, Name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"version: 1":                    "",
		"protect:\n":                    "",
		Starter:                         Name,
		"---\nprotect: [a, 'b c']\n...": "a|b c",
		`{"protect": ["a"]}`:            "a",
		"\ufeff# c\r\nprotect: # c\r\n  - ' ./a\\b/ ' # c\r\n\r\n  # c\r\n  - /c\r\n": "a/b|c",
		"protect:\n- 1.10\n- true\n\n- null\n- a/*.go\t\n":                            "1.10|true|null|a/*.go",
	} {
		if f, err := Parse("f", []byte(text)); err != nil || strings.Join(f.Patterns, "|") != want {
			t.Errorf("%q: got %v, %v; want %q", text, f, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "f:1: the file is blank", "# c\n": "f:1: the file is blank", "\nversion: 2": "f:2: version must be 1",
		"\nProtect: []": `f:2: unknown key "Protect"`, "protect: a": "f:1: protect must be a list", "- a": "f:1: expected the key",
		"protect: []\nprotect: []": "f:2: not valid YAML", "protect: []\n---\nprotect: [a]": "f:3: a lock file holds one",
		"protect:\n  - a\n    - b": "several lines", "protect:\n- *.go": "f:2: a pattern that starts with *", "protect:\n- !a": "f:2: a pattern cannot start with !",
		"protect:\n- ''": `f:2: pattern "": it is empty`, "protect:\n-\n- a": "f:2: the pattern is empty", "protect:\n- a\n- ~/x": "f:3: pattern", "protect:\n- ~": "f:2: pattern",
		"protect:\n- C:\\x": "colon", "protect:\n- a: b": "colon", "protect:\n- a/../b": "..", "protect:\n- a[": "not a valid glob",
		"protect: " + strings.Repeat("[", 1e4): "too many", "protect:\n- a" + strings.Repeat("{a,b}", 40): "too many alternatives",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q: got %v, want %s", text, err, want)
		}
	}
}

func TestSet(t *testing.T) {
	root := t.TempDir()
	write(t, root, `protect: [.env, "deploy/**", deploy/prod, "src/*.go", "docs/**/*.pem", "{a,b/c}/d?"]`)
	write(t, filepath.Join(root, "pkg"), "protect: [gen]")
	write(t, filepath.Join(root, "broken"), "protect: gen")
	var s Set
	var wg sync.WaitGroup
	for path, want := range map[string]string{
		".env": ".env", "x/.env": "", "deploy": "deploy/**", "deploy/prod/x": "deploy/**", "deployx": "", "src/a.go": "src/*.go",
		"src/x/a.go": "", "src": "", "docs/k.pem": "docs/**/*.pem", "docs/a/b/k.pem": "docs/**/*.pem", "b/c/d1/x": "{a,b/c}/d?",
		"agent.lock": Name, "new/agent.lock": Name, "pkg/gen/x": "gen", "gen": "", "broken/any/x": "unreadable", "broken": "", ".": "",
	} {
		wg.Go(func() {
			if m, ok := s.Protected(filepath.Join(root, path)); ok != (want != "") || ok && m.Rule() != Name+" "+want {
				t.Errorf("%s: got %v, %t; want %q", path, m, ok, want)
			}
		})
	}
	wg.Wait()
	for dir, want := range map[string]bool{
		".": true, "src": true, "src/x": false, "b": true, "b/x": false, "docs/a/b": true, "deploy/x": true, "pkg": true, "pkg/x": false, "broken/x": true, "lib": false,
	} {
		if s.MayProtectBelow(filepath.Join(root, dir)) != want {
			t.Errorf("below %s: want %t", dir, want)
		}
	}
}

func TestChangesFromOutsideCount(t *testing.T) {
	root, now := t.TempDir(), time.Now()
	s := Set{Now: func() time.Time { return now }}
	var got []bool
	ask := func() {
		_, ok := s.Protected(filepath.Join(root, "a", "b"))
		got, now = append(got, ok), now.Add(maxAge)
	}
	ask()
	write(t, root, "protect: [a]")
	ask()
	os.Remove(filepath.Join(root, Name))
	ask() // it may be an editor's save
	ask()
	if want := []bool{false, true, true, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTreeAgreesWithGlobs(t *testing.T) {
	const seg = `(a|b|\*|a\*|\?|\[ab\]|\{a,b/a\})`
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOfN(rapid.StringMatching(`((`+seg+`|\*\*)/){0,2}`+seg), 1, 4).Draw(t, "patterns")
		segs := rapid.SliceOfN(rapid.StringMatching(`[abc]{1,2}`), 1, 4).Draw(t, "path")
		f := &File{root: &node{}}
		want := -1
		for i, p := range patterns {
			if err := f.add(p); err != nil {
				t.Fatal(err)
			}
			for n := range segs {
				if want < 0 && doublestar.MatchUnvalidated(p, strings.Join(segs[:n+1], "/")) {
					want = i
				}
			}
		}
		if got, _ := f.match(filepath.Join(segs...), nil); got != want {
			t.Fatalf("got pattern %d, want %d", got, want)
		}
		for n := range segs {
			if i, deeper := f.match(filepath.Join(segs[:n]...), nil); want >= 0 && i < 0 && !deeper {
				t.Fatalf("the folder %v hides a protected path", segs[:n])
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(Starter)
	f.Add(`protect: ["{a,b/[c-d]}/**", x]`)
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := Parse("f", []byte(text)); err == nil {
			file.match("a/b", nil)
		} else if !strings.HasPrefix(err.Error(), "f:") {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}

func BenchmarkProtected(b *testing.B) {
	for _, n := range []int{10, 10_000} {
		root := b.TempDir()
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, "- lib/f%d.go\n", i)
		}
		write(b, root, "protect:\n- '**/*.pem'\n"+text.String())
		var s Set
		path := filepath.Join(root, "node_modules/a/lib/index.js")
		s.Protected(path)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				s.Protected(path)
			}
		})
	}
}
