package hook

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/pretty"
)

// Plan is what a Linux run needs for agents to call the hook, with no file in
// the project or the home folder.
//
// Two agents have no such way in. Gemini CLI skips system settings that root
// does not own, and pi reads extensions only from the project and the home
// folder. Install serves both.
type Plan struct {
	// System are files to show at their paths inside the run only, in place
	// of any that is there. Their folders may not exist.
	System []File
	// Extra are files to write in the folder that was given.
	Extra []File
	// Env are variables to set, as NAME=value.
	Env []string
	// Skipped says which agents go without, because settings that the hook
	// would have to join cannot be read.
	Skipped []error
}

// File is a file that a Plan needs.
type File struct {
	Path    string
	Content []byte
}

// Run describes the run that a Plan is for.
type Run struct {
	// Binary is the absolute path of rontye inside the run.
	Binary string
	// Dir is a folder that the run can read, at the same path inside.
	Dir string
	// Project is the project's root.
	Project string
	// Etc is the system's settings folder; empty for /etc.
	Etc string
	// Getenv reads the environment that the command would get.
	Getenv func(string) string
}

// Plan reads what an administrator or the user has set, and adds the hook to it.
// It writes nothing.
func (r Run) Plan() Plan {
	var p Plan
	etc := cmp.Or(r.Etc, "/etc")
	dropIn := filepath.Join(etc, "claude-code/managed-settings.d/rontye.json")
	// Codex runs the hooks of its system layer without asking for trust.
	codex := filepath.Join(etc, "codex/hooks.json")
	qwenSystem := cmp.Or(r.Getenv("QWEN_CODE_SYSTEM_SETTINGS_PATH"), filepath.Join(etc, "qwen-code/settings.json"))
	// A file in /etc/factory would take the place of the policy that droid
	// fetches for its organisation. The runtime settings only add.
	const droidVar, qwenVar = "FACTORY_RUNTIME_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"

	for _, a := range []struct{ agent, existing, variable string }{
		{"claude-code", dropIn, ""},
		{"codex", codex, ""},
		{"droid", r.Getenv(droidVar), droidVar},
		{"qwen-code", cmp.Or(r.Getenv(qwenVar), filepath.Join(filepath.Dir(qwenSystem), "system-defaults.json")), qwenVar},
	} {
		content, err := r.join(a.existing)
		switch {
		case err != nil:
			p.Skipped = append(p.Skipped, fmt.Errorf("no hook for %s: %s: %w", a.agent, a.existing, err))
		case a.variable == "":
			p.System = append(p.System, File{a.existing, content})
		default:
			path := filepath.Join(r.Dir, a.agent+"-hooks.json")
			p.Extra, p.Env = append(p.Extra, File{path, content}), append(p.Env, a.variable+"="+path)
		}
	}
	if err := r.addOpencode(&p); err != nil {
		p.Skipped = append(p.Skipped, fmt.Errorf("no hook for opencode: %s: %w", opencodeVar, err))
	}
	return p
}

// join adds the hook to a copy of the settings at path, which may be absent
// and may have comments.
func (r Run) join(path string) ([]byte, error) {
	old, err := readText(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	text, err := group("PreToolUse").addTo(string(pretty.Spec([]byte(old))), r.Binary)
	return []byte(text), err
}

const opencodeVar = "OPENCODE_CONFIG_CONTENT"

// opencodeReady reports whether opencode has its packages. Once any plugin is
// configured it waits for them at start, for over a minute if the run cannot
// reach the registry, and no explanation is worth that.
func (r Run) opencodeReady() bool {
	exists := func(path ...string) bool {
		_, err := os.Stat(filepath.Join(path...))
		return err == nil
	}
	const installed = "node_modules/@opencode-ai/plugin"
	home := r.Getenv("HOME")
	for _, dir := range []string{filepath.Join(home, ".opencode"), filepath.Join(r.Project, ".opencode"), r.Getenv("OPENCODE_CONFIG_DIR")} {
		if exists(dir) && !exists(dir, installed) {
			return false
		}
	}
	return exists(cmp.Or(r.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "opencode", installed)
}

func (r Run) addOpencode(p *Plan) error {
	if !r.opencodeReady() {
		return nil
	}
	config := string(pretty.Spec([]byte(cmp.Or(strings.TrimSpace(r.Getenv(opencodeVar)), "{}"))))
	if err := checkObject(config); err != nil {
		return err
	}
	path := filepath.Join(r.Dir, "opencode-hook.js")
	config, err := appendTo(config, "plugin", jsonString((&url.URL{Scheme: "file", Path: path}).String()))
	if err != nil {
		return err
	}
	p.Extra = append(p.Extra, File{path, fmt.Appendf(nil, opencodePlugin, jsonString(r.Binary))})
	p.Env = append(p.Env, opencodeVar+"="+config)
	return nil
}
