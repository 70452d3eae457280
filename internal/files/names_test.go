package files

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestDotenvNames(t *testing.T) {
	for _, name := range strings.Fields(".env .ENV .env.local .env-prod .env~ .env.swp ..env.swp .#.env #.env# .env___jb_tmp___ .env.examples") {
		if !isDotenv(name) {
			t.Errorf("%s is not hidden", name)
		}
	}
	for _, name := range strings.Fields("env .envrc .environment env.js _env .en .env.example .env.local.sample .env-template .env.example~") {
		if isDotenv(name) {
			t.Errorf("%s is hidden", name)
		}
	}
}

func TestGitParts(t *testing.T) {
	for path, want := range map[string]string{
		"/p/.git/config": "config", "/p/.git/config.lock": "", "/p/.git/hooks/pre-push": "hooks", "/p/.git/hooks/pre-push.sample": "",
		"/p/.git/refs/heads/config": "", "/p/.git/refs/heads/hooks/x": "", "/p/config": "", "/bare/config": "config",
		"/p/.git/modules/a/b/config": "config", "/p/.git/modules/a/hooks/post-merge": "hooks", "/p/.git/modules/hooks/HEAD": "",
		"/p/.git/modules/a/refs/heads/config": "", "/p/.git/worktrees/w/commondir": "commondir", "/p/.git/worktrees/w/config.worktree": "config",
	} {
		if got := gitPart(path, "/bare"); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

// The index agrees with a search of every entry for the nearest and strongest.
func TestIndexFindsTheNearest(t *testing.T) {
	path := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab", "b"}), 1, 4), func(names []string) string { return "/" + strings.Join(names, "/") })
	rapid.Check(t, func(t *rapid.T) {
		var x index
		asked, depth, want := path.Draw(t, "asked"), 0, effect(-1)
		for range rapid.IntRange(1, 8).Draw(t, "entries") {
			e := entry{path: path.Draw(t, "path"), prefix: rapid.Bool().Draw(t, "prefix"), effect: effect(rapid.IntRange(0, 3).Draw(t, "effect"))}
			x.add(e)
			if d := strings.Count(e.path, "/"); within(asked, e.path) || e.prefix && strings.HasPrefix(asked, e.path) {
				if d > depth || d == depth && e.effect > want {
					depth, want = d, e.effect
				}
			}
		}
		if got, _ := x.find(asked); (got == nil) != (depth == 0) || got != nil && (got.effect != want || strings.Count(got.path, "/") != depth) {
			t.Fatalf("got %+v, want effect %d at depth %d", got, want, depth)
		}
	})
}
