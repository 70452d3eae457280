//go:build unix

package hook

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/internal/lock"
)

func check(payload string) (Answer, error) {
	return Checker{Dir: "/p", Home: "/p", Protected: func(path string) (lock.Match, bool) {
		return lock.Match{File: "/p/agent.lock", Pattern: "lib/*"}, path == "/p/lib/a"
	}}.Check(strings.NewReader(payload))
}

func TestRefusalInEachAgentsShape(t *testing.T) {
	const claude = "hookSpecificOutput.permissionDecisionReason"
	for payload, key := range map[string]string{
		`{"tool_name":"Write","tool_input":{"file_path":"/p/lib/a"}}`:                                                    claude,
		`{"tool_name":"NotebookEdit","cwd":"/p/x","tool_input":{"notebook_path":"../lib/a"}}`:                            claude,
		`{"tool_name":"apply_patch","tool_input":{"command":"*** Begin Patch\n*** Update File: x\n*** Move to: lib/a"}}`: claude,
		`{"tool_name":"apply_patch","tool_input":{"patchText":"--- a/lib/a\n+++ /dev/null\n"}}`:                          claude,
		`{"toolName":"edit","toolArgs":"{\"path\":\"lib/a\"}"}`:                                                          claude,
		`{"hook_event_name":"BeforeTool","tool_name":"replace","tool_input":{"filePath":"lib/a"}}`:                       "reason",
		`{"hook_event_name":"preToolUse","tool_name":"Delete","tool_input":{"target_file":"lib/a"}}`:                     "agent_message",
		`{"preToolUse":{"toolName":"write_to_file","parameters":{"path":"lib/a"}}}`:                                      "errorMessage",
		`{"agent_action_name":"pre_write_code","tool_info":{"file_path":"/p/lib/a"}}`:                                    "",
	} {
		a, err := check(payload)
		if err != nil || !strings.Contains(a.Stderr, `/p/lib/a is protected by rontye: pattern "lib/*" in /p/agent.lock`) ||
			key != "" && gjson.Get(a.Stdout, key).Str != a.Stderr || (a.Code == 2) == (key == "errorMessage") {
			t.Errorf("%s: %+v, %v", payload, a, err)
		}
	}
}

func TestReadsPass(t *testing.T) {
	for _, payload := range []string{
		`{"tool_name":"Read","tool_input":{"file_path":"/p/lib/a"}}`,
		`{"tool_name":"Grep","tool_input":{"path":"lib/a"}}`,
		`{"tool_name":"str_replace_editor","tool_input":{"command":"view","path":"lib/a"}}`,
		`{"tool_name":"mcp__forge__create_review","tool_input":{"path":"lib/a"}}`,
		`{"tool_name":"Write","tool_input":{"file_path":"notes","content":"*** Update File: lib/a"}}`,
	} {
		if a, err := check(payload); err != nil || a != (Answer{}) {
			t.Errorf("%s: %+v, %v", payload, a, err)
		}
	}
}

func TestShell(t *testing.T) {
	for script, refused := range map[string]bool{
		"echo x > lib/a": true, `make 2>>"lib/a"`: true, "cd lib && echo x >a": true, "(cd /x); ls | tee -a ~/lib/a": true,
		"rm -f lib/a": true, "cp x lib/a": true, "sed -i s/a/b/ lib/a": true, "apply_patch <<'E'\n*** Delete File: lib/a\nE": true,
		"cat lib/a > b": false, "wc < lib/a": false, "echo '> lib/a'": false, "cp lib/a x": false, "cp -t x lib/a": false,
		"sed s/a/b/ lib/a": false, "cd $d; echo > lib/a": false, "echo > $d/lib/a": false, "cat <<E\nrm lib/a\nE": false,
	} {
		a, err := check(fmt.Sprintf(`{"tool_name":"Bash","tool_input":{"command":%s}}`, jsonString(script)))
		if err != nil || (a.Code == 2) != refused {
			t.Errorf("%q: %+v, %v", script, a, err)
		}
	}
}

func TestPlanJoinsWhatIsThere(t *testing.T) {
	etc := t.TempDir()
	for name, text := range map[string]string{
		"codex/hooks.json":                                       `{"hooks":{"PreToolUse":[{"matcher":"admin"}]}} // site`,
		"qwen-code/system-defaults.json":                         "{",
		"opencode/node_modules/@opencode-ai/plugin/package.json": "{}",
	} {
		path := filepath.Join(etc, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	env := map[string]string{opencodeVar: `{"plugin":["mine"]}`, "XDG_CONFIG_HOME": etc}
	p := Run{Binary: "/a b/rontye", Dir: "/x y", Etc: etc, Getenv: func(name string) string { return env[name] }}.Plan()
	want := `[{"matcher":"admin"},{"matcher":"*","hooks":[{"type":"command","command":"'/a b/rontye' hook check"}]}]`
	if got := gjson.GetBytes(p.System[1].Content, "hooks.PreToolUse").Raw; got != want {
		t.Errorf("codex: %s", got)
	}
	if !slices.Equal(p.Env, []string{
		"FACTORY_RUNTIME_SETTINGS_PATH=/x y/droid-hooks.json", opencodeVar + `={"plugin":["mine","file:///x%20y/opencode-hook.js"]}`,
	}) || len(p.Extra) != 2 {
		t.Errorf("variables: %q", p.Env)
	}
	if len(p.Skipped) != 1 || !strings.Contains(p.Skipped[0].Error(), "no hook for qwen-code") {
		t.Errorf("skipped: %v", p.Skipped)
	}
}

func TestPlanDoesNotMakeOpencodeWait(t *testing.T) {
	empty := t.TempDir()
	env := map[string]string{"HOME": empty}
	p := Run{Binary: "/rontye", Dir: "/x", Project: empty, Etc: empty, Getenv: func(name string) string { return env[name] }}.Plan()
	if len(p.Skipped) > 0 || len(p.Env) != 2 || strings.Contains(strings.Join(p.Env, " "), opencodeVar) {
		t.Errorf("%q, %v", p.Env, p.Skipped)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(`{"tool_name":"Bash","tool_input":{"command":"cd ~ && echo \"x\" > lib/a"}}`)
	f.Add(`{"tool_name":"patch","tool_input":"--- a/x\n+++ b/lib/a"}`)
	f.Fuzz(func(t *testing.T, payload string) {
		if a, _ := check(payload); a.Stdout != "" && !gjson.Valid(a.Stdout) {
			t.Fatalf("%q", a.Stdout)
		}
	})
}
