package agents

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/flow"
)

func TestRecognize(t *testing.T) {
	for line, want := range map[string]string{
		"/usr/local/bin/claude -p hi":                                         "claude-code",
		"/home/u/.local/share/claude/versions/2.1.0":                          "claude-code",
		"/usr/bin/node /n/node_modules/@anthropic-ai/claude-code/cli.js":      "claude-code",
		"/usr/bin/node /n/@openai/codex/bin/codex.js exec":                    "codex",
		"/n/@factory/cli-linux-x64/bin/droid exec":                            "droid",
		"/n/opencode-ai/bin/.opencode run":                                    "opencode",
		"/usr/bin/node /n/@mariozechner/pi-coding-agent/dist/cli.js":          "pi",
		"/usr/bin/node --expose-gc /n/@qwen-code/qwen-code/cli.js":            "qwen-code",
		"/usr/bin/node --max-old-space-size=4096 /usr/bin/gemini":             "gemini-cli",
		"/usr/bin/python3.12 -m hermes_cli.main":                              "hermes",
		"/u/cursor-agent/versions/1/node /u/cursor-agent/versions/1/index.js": "cursor",
		"/n/@qwen-code/qwen-code/vendor/rg foo":                               "",
		"/usr/bin/node -e claude":                                             "",
		"/usr/bin/cat /usr/bin/claude":                                        "",
		"/bin/bash -c claude":                                                 "",
	} {
		args, got := strings.Fields(line), ""
		if a := Recognize(&flow.Process{Exe: args[0], Args: args}); a != nil {
			got = a.Name
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func testEnv(t testing.TB, vars, files map[string]string) Env {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "ROOT", filepath.ToSlash(root))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Env{
		Home: filepath.Join(root, "home"), Project: filepath.Join(root, "p"), Temp: filepath.Join(root, "tmp"), UID: 7,
		Getenv: func(name string) string { return vars[name] },
	}
}

func TestLocationVariables(t *testing.T) {
	env := testEnv(t, map[string]string{"CLAUDE_CONFIG_DIR": "~/cc", "XDG_CONFIG_HOME": "relative"}, nil)
	for agent, want := range map[string]string{
		"claude-code": filepath.Join(env.Home, "cc", ".claude.json"),
		"opencode":    filepath.Join(env.Home, ".config", "opencode"),
		"codex":       filepath.Join(env.Temp, "codex-daemon-7"),
	} {
		if !slices.ContainsFunc(ByName(agent).State, func(p Path) bool { return p.Resolve(env) == want }) {
			t.Errorf("%s cannot write %s", agent, want)
		}
	}
}

func TestNoProviderCoversABucket(t *testing.T) {
	for _, p := range Providers() {
		for _, host := range []string{"bedrock-runtime.s3.amazonaws.com", "x-aiplatform.storage.googleapis.com"} {
			if hostname.Match(p.Hosts, host) {
				t.Errorf("%s covers %s", p.Name, host)
			}
		}
	}
}

func TestSnapshot(t *testing.T) {
	env := testEnv(t, map[string]string{
		"OPENAI_BASE_URL": "http://127.0.0.1:8000/v1", "OPENAI_API_KEY": "k-env", "MOCK_KEY": "k-named", "MCP": "https://var.test",
		"GOPROXY": "https://go.test,direct",
	}, map[string]string{
		"home/.claude.json":               `{"projects":{"ROOT/p":{"mcpServers":{"a":{"url":"https://mine.test/mcp"}}},"/other":{"mcpServers":{"a":{"url":"https://other.test"}}}}}`,
		"home/.claude/.credentials.json":  `{"claudeAiOauth":{"accessToken":"k-login","scopes":["user"]}}`,
		"p/.mcp.json":                     "\uFEFF{\"mcpServers\":{\"b\":{\"url\":\"${MCP}/x\"}}}\r\n",
		"home/.codex/config.toml":         "[model_providers.m]\nbase_url = \"https://Codex.test/v1\"\nenv_key = \"MOCK_KEY\"\n",
		"home/.factory/settings.json":     `{"customModels":[{"baseUrl":"https://droid.test/v1","apiKey":"k-droid"}]}`,
		"p/opencode.jsonc":                "{// note\n\"mcp\":{\"x\":{\"url\":\"https://oc.test\",},}}",
		"home/.hermes/config.yaml":        "model:\n  base_url: https://hermes.test/v1\n",
		"home/.gemini/settings.json":      "{broken",
		"p/.git":                          "gitdir: ../main/.git/worktrees/p\n",
		"main/.git/worktrees/p/commondir": "../..\n",
		"main/.git/config":                "[remote \"origin\"]\n\turl = git@work:a/b.git\n[remote \"m\"]\n\tpushurl = m:x\n\turl = ../local\n",
		"home/.gitconfig":                 "[include]\npath = ~/more\n",
		"home/more":                       "[url \"https://mirror.test/\"]\ninsteadOf = m:\n",
		"home/.ssh/config":                "Host work\n  HostName git.test\nHost prod\n  HostName prod.test\n",
		"p/.npmrc":                        "registry=https://npm.test/\r\n; https://old.test\r\n//login.test/:_authToken=x\r\n",
		"p/package.json":                  `{"homepage":"https://home.test","publishConfig":{"registry":"https://pub.test"}}`,
	})
	s := Take(env)
	// What the run writes later must not count.
	if err := os.WriteFile(filepath.Join(env.Project, ".mcp.json"), []byte(`{"mcpServers":{"b":{"url":"https://late.test"}}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	got := s.Configured()
	got.Registries = slices.DeleteFunc(got.Registries, func(h string) bool { return !strings.HasSuffix(h, ".test") }) // /etc/pip.conf
	want := Configured{
		MCP:        map[string][]string{"claude-code": {"mine.test", "var.test"}, "opencode": {"oc.test"}, "qwen-code": {"var.test"}},
		Models:     []string{"127.0.0.1", "codex.test", "droid.test", "hermes.test"},
		Keys:       []string{"k-droid", "k-env", "k-login", "k-named", "public"},
		Remotes:    []string{"git.test", "m", "mirror.test", "work"},
		Registries: []string{"go.test", "login.test", "npm.test", "pub.test"},
		NPM:        []string{"npm.test"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzSources(f *testing.F) {
	f.Add("[remote \"o\"]\nurl = git@a.test:x\n[url \"b:\"]\ninsteadOf = git@\nHost a.test\nHostName c.test")
	f.Fuzz(func(t *testing.T, text string) {
		env := Env{Home: "/h", Project: "/p", Getenv: func(string) string { return "" }}
		s := Snapshot{env: env, git: []string{"g"}, files: map[string][]byte{
			"g": []byte(text), sshConfig().Resolve(env): []byte(text), npmrcs()[0].Resolve(env): []byte(text),
		}}
		all, _ := s.registries()
		for _, host := range append(all, s.remotes()...) {
			if hostname.Canonical(host) != host {
				t.Errorf("%q is not canonical", host)
			}
		}
	})
}

func BenchmarkTake(b *testing.B) {
	env := testEnv(b, nil, map[string]string{"home/.claude.json": strings.Repeat(" ", 100<<10), "p/.git/config": "[core]\n"})
	for b.Loop() {
		Take(env)
	}
}
