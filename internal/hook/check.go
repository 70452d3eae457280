// Package hook tells an agent why a write will fail, before it tries. The
// kernel does the enforcing: a call that a hook misses is still refused, only
// with a bare error number.
package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/internal/lock"
)

const maxPayload = 64 << 20

// Checker judges the tool calls that agents hand to their hooks.
type Checker struct {
	// Dir is the working folder, for a call that names none.
	Dir string
	// Home is what ~ stands for.
	Home string
	// Protected judges an absolute, clean path.
	Protected func(path string) (lock.Match, bool)
}

// Answer is what the hook's process gives back.
type Answer struct {
	Stdout, Stderr string
	Code           int
}

// Check reads one call, in any agent's shape, and answers in that agent's.
func (c Checker) Check(in io.Reader) (Answer, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxPayload+1))
	if err != nil {
		return Answer{}, err
	}
	if len(data) > maxPayload {
		return Answer{}, fmt.Errorf("the tool call is larger than %d MiB", maxPayload>>20)
	}
	data = []byte(strings.TrimPrefix(string(data), "\ufeff"))
	call := gjson.ParseBytes(data)
	if !json.Valid(data) || !call.IsObject() {
		return Answer{}, errors.New("expected a tool call as a JSON object on standard input")
	}
	for _, path := range c.written(call) {
		if m, ok := c.Protected(path); ok {
			return refuse(call, fmt.Sprintf("%s is protected by rontye: %s. You can read it, but no tool can change it. "+
				"If it needs to change, say so and leave that to the user.", path, m)), nil
		}
	}
	if isCline(call) {
		return Answer{Stdout: `{"cancel":false}` + "\n"}, nil
	}
	// Silence, since "allow" would skip the agent's own approval.
	return Answer{}, nil
}

func isCline(call gjson.Result) bool { return call.Get("preToolUse").IsObject() }

func refuse(call gjson.Result, reason string) Answer {
	a := Answer{Stderr: reason, Code: 2}
	var format string
	switch event := call.Get("hook_event_name").Str; {
	case call.Get("agent_action_name").Exists(): // Windsurf
		return a
	case isCline(call):
		format, a.Code = `{"cancel":true,"errorMessage":%[1]s}`, 0
	case event == "preToolUse" || call.Get("cursor_version").Exists():
		format = `{"permission":"deny","agent_message":%[1]s,"user_message":%[1]s}`
	case event == "BeforeTool":
		format = `{"decision":"deny","reason":%[1]s}`
	default:
		format = `{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny","permissionDecisionReason":%[1]s}}`
	}
	a.Stdout = fmt.Sprintf(format+"\n", jsonString(reason))
	return a
}

func jsonString(s string) string { return string(gjson.AppendJSONString(nil, s)) }

// field gives the first of the keys that has a value.
func field(object gjson.Result, keys ...string) gjson.Result {
	for _, key := range keys {
		if v := object.Get(key); v.Type != gjson.Null && v.Raw != `""` {
			return v
		}
	}
	return gjson.Result{}
}

// written lists the paths that a call plainly writes.
func (c Checker) written(call gjson.Result) []string {
	tool := strings.ToLower(field(call, "tool_name", "toolName", "tool", "preToolUse.toolName", "agent_action_name").Str)
	args := field(call, "tool_input", "toolArgs", "tool_info", "preToolUse.parameters", "args", "input")
	if args.Type == gjson.String && json.Valid([]byte(args.Str)) { // Copilot encodes them twice
		args = gjson.Parse(args.Str)
	}
	w := writes{dir: c.Dir, home: c.Home}
	w.enter(field(call, "cwd", "workspace_roots.0", "workspaceRoots.0").Str)
	command := field(args, "command", "cmd", "command_line")
	switch {
	case isForeign(tool):
	case hasAny(tool, "bash", "shell", "exec", "terminal", "run_command"):
		w.enter(field(args, "workdir", "directory", "dir_path", "cwd", "working_directory").Str)
		if words := command.Array(); len(words) > 0 { // a string, or [bash, -c, script]
			w.shell(words[len(words)-1].Str)
		}
	case command.Str == "view": // an editor tool that is only looking
	case hasAny(tool, "write", "edit", "create", "replace", "patch", "diff", "delete", "remove", "move", "rename", "insert", "append") &&
		!hasAny(tool, "read_", "get_", "show_", "git_diff"):
		w.named(args)
		for _, nested := range slices.Concat(args.Get("edits").Array(), args.Get("replacements").Array(), args.Get("files").Array()) {
			w.named(nested)
		}
		if hasAny(tool, "patch", "diff") {
			w.patch(args.Str + field(args, "patchText", "patch", "input", "command", "diff").Str)
		}
	}
	return w.paths
}

// isForeign is true of an MCP tool whose paths may be those of another machine.
func isForeign(tool string) bool {
	return (strings.HasPrefix(tool, "mcp") || strings.Contains(tool, "___")) &&
		!hasAny(tool, "write_file", "edit_file", "move_file", "create_directory")
}

func hasAny(s string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(s, part) })
}

// writes gathers the paths that one call writes.
type writes struct {
	dir, home string // dir is empty once it cannot be known
	paths     []string
}

func (w *writes) resolve(path string) string {
	switch {
	case path == "":
		return ""
	case path == "~", path[0] == '~' && os.IsPathSeparator(path[1]):
		return filepath.Join(w.home, path[1:])
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	case w.dir == "":
		return ""
	}
	return filepath.Join(w.dir, path)
}

func (w *writes) enter(dir string) {
	if dir != "" {
		w.dir = w.resolve(dir)
	}
}

func (w *writes) add(path string) {
	if path = w.resolve(path); path != "" {
		w.paths = append(w.paths, path)
	}
}

func (w *writes) named(args gjson.Result) {
	for _, key := range []string{
		"file_path", "filePath", "path", "notebook_path", "target_file", "target_notebook", "absolute_path", "absolutePath",
		"source", "destination", "old_path", "new_path",
	} {
		w.add(args.Get(key).Str)
	}
}

// patch reads the file names of an apply_patch envelope or a unified diff.
func (w *writes) patch(text string) {
	envelope, previous := strings.Contains(text, "*** Begin Patch"), ""
	for line := range strings.Lines(text) {
		for _, mark := range []string{"*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"} {
			if path, ok := strings.CutPrefix(line, mark); ok {
				w.add(strings.TrimSpace(path))
			}
		}
		if !envelope && strings.HasPrefix(previous, "--- ") && strings.HasPrefix(line, "+++ ") {
			w.add(diffName(previous, "a/"))
			w.add(diffName(line, "b/"))
		}
		previous = line
	}
}

func diffName(line, prefix string) string {
	name, _, _ := strings.Cut(line[len("+++ "):], "\t")
	return strings.TrimPrefix(strings.TrimSpace(name), prefix)
}
