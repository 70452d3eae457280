package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	"mvdan.cc/sh/v3/syntax"
)

// commandFor gives the shell command that runs the hook.
func commandFor(binary string) (string, error) {
	quoted, err := syntax.Quote(binary, syntax.LangPOSIX)
	if err != nil {
		return "", fmt.Errorf("quote %q for a shell: %w", binary, err)
	}
	return quoted + " hook check", nil
}

// entry is one hook in an agent's JSON settings.
type entry struct {
	list    string // the path of the list that it joins
	format  string // its JSON, given the command
	version bool   // the file needs "version": 1
}

// group is the shape that Claude Code set and most others follow.
func group(event string) entry {
	return entry{list: "hooks." + event, format: `{"matcher":"*","hooks":[{"type":"command","command":%s}]}`}
}

// addTo returns settings with the hook in them and all else as it was.
func (e entry) addTo(settings, binary string) (string, error) {
	command, err := commandFor(binary)
	if err != nil {
		return "", err
	}
	if strings.TrimSpace(settings) == "" {
		settings = "{}"
	}
	if err := checkObject(settings); err != nil {
		return "", err
	}
	present := false
	eachString(gjson.Get(settings, e.list), func(s string) {
		present = present || s == command || strings.HasSuffix(s, " hook check") && strings.Contains(s, "rontye")
	})
	if present {
		return settings, nil
	}
	if hooks := gjson.Get(settings, "hooks"); hooks.Type != gjson.Null && !hooks.IsObject() {
		return "", errors.New("hooks is not an object")
	}
	if e.version && !gjson.Get(settings, "version").Exists() {
		if settings, err = sjson.SetRaw(settings, "version", "1"); err != nil {
			return "", err
		}
	}
	return appendTo(settings, e.list, fmt.Sprintf(e.format, jsonString(command)))
}

func checkObject(text string) error {
	err := json.Unmarshal([]byte(text), new(map[string]json.RawMessage))
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: not plain JSON: %w", 1+strings.Count(text[:bad.Offset], "\n"), err)
	}
	if !gjson.Parse(text).IsObject() {
		return errors.New("it is not a JSON object")
	}
	return nil
}

func appendTo(object, list, item string) (string, error) {
	switch old := gjson.Get(object, list); {
	case old.Type == gjson.Null:
		return sjson.SetRaw(object, list, "["+item+"]")
	case !old.IsArray():
		return "", fmt.Errorf("%s is not a list", list)
	}
	return sjson.SetRaw(object, list+".-1", item)
}

func eachString(v gjson.Result, each func(string)) {
	if v.Type != gjson.JSON {
		each(v.Str)
		return
	}
	v.ForEach(func(_, child gjson.Result) bool {
		eachString(child, each)
		return true
	})
}

// The plugins ask the binary, and let the call go on if it cannot answer.
const (
	pluginHead = `// Written by rontye: tells the agent which paths agent.lock protects.
import { spawnSync } from "node:child_process"

function refusal(cwd, tool_name, tool_input) {
  const input = JSON.stringify({ cwd, tool_name, tool_input })
  const check = spawnSync(%s, ["hook", "check"], { input, encoding: "utf8" })
  return check.status === 2 ? check.stderr.trim() : ""
}

`
	opencodePlugin = pluginHead + `export const Rontye = async ({ directory }) => ({
  "tool.execute.before": async ({ tool }, { args }) => {
    const reason = refusal(directory, tool, args)
    if (reason) throw new Error(reason)
  },
})
`
	piExtension = pluginHead + `export default function (pi) {
  pi.on("tool_call", async ({ toolName, input }, { cwd }) => {
    const reason = refusal(cwd, toolName, input)
    if (reason) return { block: true, reason }
  })
}
`
	clineScript = `#!/bin/sh
# Written by rontye: tells the agent which paths agent.lock protects.
exec %s
`
)
