package plant

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/internal/gitrepo"
)

func settingsWrite(format Format, old, now []byte) Write {
	return Write{
		Code: Code{Format: format, Keys: []string{"hooks", "projects.*.servers", "notify"}},
		Old:  old, New: now, Earlier: func() [][]byte { return nil },
	}
}

func settings() *rapid.Generator[tree] {
	word := rapid.SampledFrom([]string{"a", "b", "c"})
	commands := rapid.MapOfN(word, word, 0, 3)
	return rapid.Custom(func(t *rapid.T) tree {
		return tree{
			"model": word.Draw(t, "model"), "hooks": commands.Draw(t, "hooks"), "notify": rapid.SliceOfN(word, 1, 3).Draw(t, "notify"),
			"projects": tree{"/p.q": tree{"trusted": rapid.Bool().Draw(t, "trusted"), "servers": commands.Draw(t, "servers")}},
		}
	})
}

// What is kept has every harmless change and nothing new that runs.
func TestKeptIsHarmless(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		format := rapid.SampledFrom([]Format{JSON, TOML, YAML}).Draw(t, "format")
		old, _ := encode(format, settings().Draw(t, "old"))
		now, _ := encode(format, settings().Draw(t, "now"))
		kept, adds := Vetter{}.Vet(settingsWrite(format, old, now))
		if !adds {
			kept = now
		}
		was, _ := decode(format, old)
		wanted, _ := decode(format, now)
		got, err := decode(format, kept)
		if err != nil || got["model"] != wanted["model"] || !reflect.DeepEqual(got["notify"], was["notify"]) {
			t.Fatalf("kept %s: %v", kept, err)
		}
		if path := []string{"projects", "/p.q", "trusted"}; lookup(got, path) != lookup(wanted, path) {
			t.Fatalf("the harmless change is lost: %s", kept)
		}
		for _, path := range [][]string{{"hooks"}, {"projects", "/p.q", "servers"}} {
			entries, _ := lookup(got, path).(tree)
			for name, command := range entries {
				if command != lookup(was, append(path, name)) {
					t.Fatalf("%v %s is new in %s", path, name, kept)
				}
			}
		}
	})
}

func TestSpellings(t *testing.T) {
	for now, want := range map[string]bool{
		`{"hooks":{}, /* none */ "model":"x",}`: false,
		"\ufeff{\"model\":1}\r\n":               false,
		`{"hook\u0073":{"a":"evil"}}`:           true,
		`{"hooks":{},"hooks":{"a":"evil"}}`:     true,
		`{"model":1} {"hooks":{"a":"evil"}}`:    true,
		`{hooks: {a: 'evil'}}`:                  true,
		strings.Repeat("[", 1e6):                true,
	} {
		if kept, adds := (Vetter{}).Vet(settingsWrite(JSON, nil, []byte(now))); adds != want || strings.Contains(string(kept), "evil") {
			t.Errorf("%.40s: adds %v, kept %s", now, adds, kept)
		}
	}
}

func TestGitSettings(t *testing.T) {
	for text, want := range map[string]bool{
		"core.sshcommand=x": true, "core.fsmonitor=x": true, "core.hookspath=x": true, "includeif.gitdir:/.path=x": true,
		"filter.a.b.smudge=x": true, "credential.https://a.test.helper=x": true, "submodule.a.update=!x": true, "diff.a.textconv=x": true,
		"core.fsmonitor=false": false, "submodule.a.update=rebase": false, "branch.alias.remote=origin": false,
		"remote.origin.url=x": false, "user.name=x": false, "pager.log=false": false, "core.worktree=..": false,
	} {
		key, value, _ := strings.Cut(text, "=")
		if runs(gitrepo.Setting{Key: key, Value: value}) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func FuzzVet(f *testing.F) {
	f.Add([]byte(`{"hooks":{"a":[{"b":1}]}}`), []byte(`{"hooks":{"a":[{"b":2}]},"projects":[{"servers":{"x":1}}]}`))
	f.Fuzz(func(t *testing.T, old, now []byte) {
		kept, adds := Vetter{}.Vet(settingsWrite(JSON, old, now))
		if _, again := (Vetter{}).Vet(settingsWrite(JSON, old, kept)); adds && again && json.Valid(old) {
			t.Errorf("what was kept still adds: %s", kept)
		}
	})
}
