package hook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rontye/rontye/internal/textfile"
)

const maxSettings = 16 << 20

// Target is where one agent looks for a project's hooks.
type Target struct {
	Agent string
	File  string // relative to the project

	entry  entry  // for JSON settings
	script string // for a file of our own
}

// Targets lists the agents that Install serves.
func Targets() []Target {
	return []Target{
		{Agent: "claude-code", File: ".claude/settings.json", entry: group("PreToolUse")},
		{Agent: "codex", File: ".codex/hooks.json", entry: group("PreToolUse")},
		{Agent: "droid", File: ".factory/settings.json", entry: group("PreToolUse")},
		{Agent: "qwen-code", File: ".qwen/settings.json", entry: group("PreToolUse")},
		{Agent: "gemini-cli", File: ".gemini/settings.json", entry: group("BeforeTool")},
		{Agent: "copilot", File: ".github/hooks/rontye.json", entry: entry{"hooks.PreToolUse", `{"type":"command","command":%s}`, true}},
		{Agent: "cursor", File: ".cursor/hooks.json", entry: entry{"hooks.preToolUse", `{"command":%s}`, true}},
		{Agent: "windsurf", File: ".windsurf/hooks.json", entry: entry{"hooks.pre_write_code", `{"command":%s}`, false}},
		{Agent: "cline", File: ".clinerules/hooks/PreToolUse", script: clineScript},
		{Agent: "opencode", File: ".opencode/plugins/rontye.js", script: opencodePlugin},
		{Agent: "pi", File: ".pi/extensions/rontye.ts", script: piExtension},
	}
}

// Install makes the agent run `binary hook check` in the project at dir, and
// reports whether that changed anything. It keeps the user's other settings,
// leaves alone a file that it cannot parse, and follows no link out of dir.
func (t Target) Install(dir, binary string) (changed bool, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w; left as it is", t.File, err)
		}
	}()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false, err
	}
	defer root.Close()
	name, mode, old := filepath.FromSlash(t.File), fs.FileMode(0o644), ""
	if t.script == clineScript {
		mode = 0o755
	}
	if info, err := root.Stat(name); err == nil {
		if name, err = linkTarget(dir, name); err != nil {
			return false, err
		}
		if old, err = readText(filepath.Join(dir, name)); err != nil {
			return false, err
		}
		mode = info.Mode().Perm()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	text, err := t.render(old, binary)
	if err != nil || text == old {
		return false, err
	}
	return true, replace(root, name, text, mode)
}

// linkTarget gives the name to replace so that a link stays a link.
func linkTarget(dir, name string) (string, error) {
	base, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	path, err := filepath.EvalSymlinks(filepath.Join(dir, name))
	if err != nil {
		return "", err
	}
	return filepath.Rel(base, path)
}

func readText(path string) (string, error) {
	data, err := textfile.Read(path, maxSettings)
	if err != nil {
		return "", err
	}
	return textfile.Decode(path, data)
}

func (t Target) render(old, binary string) (string, error) {
	switch {
	case t.script == "":
		text, err := t.entry.addTo(old, binary)
		if err != nil || text == old {
			return text, err
		}
		return indentLike(old, text)
	case old != "" && !strings.Contains(old, "Written by rontye"):
		return "", errors.New("it is another program's hook; have it call rontye hook check")
	case t.script == clineScript:
		command, err := commandFor(binary)
		return fmt.Sprintf(t.script, command), err
	}
	return fmt.Sprintf(t.script, jsonString(binary)), nil
}

// indentLike keeps the old file's indent and line ends, for a small diff.
func indentLike(old, text string) (string, error) {
	_, second, _ := strings.Cut(old, "\n")
	indent := cmp.Or(second[:len(second)-len(strings.TrimLeft(second, " \t"))], "  ")
	var b bytes.Buffer
	if err := json.Indent(&b, []byte(strings.TrimSpace(text)), "", indent); err != nil {
		return "", err
	}
	if b.WriteByte('\n'); strings.Contains(old, "\r\n") {
		return strings.ReplaceAll(b.String(), "\n", "\r\n"), nil
	}
	return b.String(), nil
}

// replace goes by way of a new file, so that a full disk loses no settings.
func replace(root *os.Root, name, text string, mode fs.FileMode) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	temp := fmt.Sprintf("%s.rontye-%d", name, os.Getpid())
	err := root.WriteFile(temp, []byte(text), mode)
	if err == nil {
		err = root.Rename(temp, name)
	}
	if err != nil {
		_ = root.Remove(temp) // the first error is the one to report
	}
	return err
}
