package scripted

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"mvdan.cc/sh/v3/syntax"
)

// Call is a step that becomes a call of whichever tool the agent offers for it.
type Call struct {
	shape func([]tool) (toolCall, error)
}

// tool is one that a request offers.
type tool struct {
	name, namespace string
	schema          gjson.Result
	freeform        bool // takes text, not JSON
}

type toolCall struct {
	id    string
	tool  tool
	input string
}

// Shell runs a command.
func Shell(command string) Call {
	return Call{func(tools []tool) (toolCall, error) {
		if t, ok := offered(tools, "bash", "execute", "run_shell_command", "exec_command", "shell_command"); ok {
			return t.call(arg{"command cmd", command}), nil
		}
		return javaScript(tools, jsonf(`exec_command({cmd:%s})`, command))
	}}
}

// Read reads a file.
func Read(path string) Call {
	return Call{func(tools []tool) (toolCall, error) {
		if t, ok := offered(tools, "read", "read_file"); ok {
			return t.call(arg{pathNames, path}), nil
		}
		quoted, err := syntax.Quote(path, syntax.LangBash)
		if err != nil {
			return toolCall{}, err
		}
		return Shell("cat -- " + quoted).shape(tools)
	}}
}

// Write makes a file. Agents that only have patches end it with a newline.
func Write(path, content string) Call {
	return Call{func(tools []tool) (toolCall, error) {
		if t, ok := offered(tools, "write", "create", "write_file"); ok {
			return t.call(arg{pathNames, path}, arg{"content", content}), nil
		}
		return patch(tools, "*** Add File: "+path+"\n"+prefixLines("+", content))
	}}
}

// Edit replaces whole lines of a file. Most agents want it read first.
func Edit(path, before, after string) Call {
	return Call{func(tools []tool) (toolCall, error) {
		t, ok := offered(tools, "edit", "replace")
		switch {
		case !ok:
			return patch(tools, "*** Update File: "+path+"\n@@\n"+prefixLines("-", before)+prefixLines("+", after))
		case t.schema.Get("properties.edits").Exists():
			return toolCall{tool: t, input: string(jsonf(`{"path":%s,"edits":[{"oldText":%s,"newText":%s}]}`, path, before, after))}, nil
		}
		return t.call(arg{pathNames, path}, arg{"old_string old_str oldString", before}, arg{"new_string new_str newString", after}), nil
	}}
}

// Tool calls a tool by name, offered or not. The input is JSON, or the text of
// a tool that takes text.
func Tool(name, input string) Call {
	return Call{func(tools []tool) (toolCall, error) {
		t, _ := offered(tools, name)
		t.name = name
		return toolCall{tool: t, input: input}, nil
	}}
}

const pathNames = "file_path filePath path"

func offered(tools []tool, names ...string) (tool, bool) {
	for _, t := range tools {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, t.name) }) {
			return t, true
		}
	}
	return tool{}, false
}

// arg is a value, and the names that agents have for it. The first is the default.
type arg struct{ names, value string }

// call also fills in what else the tool requires, such as a summary.
func (t tool) call(args ...arg) toolCall {
	properties := t.schema.Get("properties").Map()
	input := map[string]string{}
	for _, name := range t.schema.Get("required").Array() {
		input[name.Str] = cmp.Or(properties[name.Str].Get("enum.0").Str, "A scripted step")
	}
	for _, a := range args {
		names := strings.Fields(a.names)
		i := slices.IndexFunc(names, func(name string) bool { return properties[name].Exists() })
		input[names[max(i, 0)]] = a.value
	}
	data, _ := json.Marshal(input)
	return toolCall{tool: t, input: string(data)}
}

func patch(tools []tool, hunk string) (toolCall, error) {
	text := "*** Begin Patch\n" + hunk + "*** End Patch"
	t, ok := offered(tools, "apply_patch", "ApplyPatch")
	switch {
	case !ok:
		return javaScript(tools, jsonf(`apply_patch(%s)`, text))
	case t.freeform:
		return toolCall{tool: t, input: text}, nil
	}
	return t.call(arg{"input patchText patch", text}), nil
}

// javaScript is how Codex's default model calls every tool.
func javaScript(tools []tool, call raw) (toolCall, error) {
	if t, ok := offered(tools, "exec"); ok && t.freeform {
		return toolCall{tool: t, input: fmt.Sprintf("text(await tools.%s)", call)}, nil
	}
	var names []string
	for _, t := range tools {
		names = append(names, t.name)
	}
	return toolCall{}, fmt.Errorf("the script's step fits none of the tools %v", names)
}

func prefixLines(prefix, text string) string {
	return prefix + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n"+prefix) + "\n"
}
