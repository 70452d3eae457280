package point

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/internal/agents"
)

// documents are layers of settings, the strongest first.
type documents [][]byte

func (docs documents) get(path string) gjson.Result {
	for _, doc := range docs {
		if v := gjson.GetBytes(doc, path); v.Exists() {
			return v
		}
	}
	return gjson.Result{}
}

func (p *Plan) claudeCode(a *agents.Agent) error {
	const variable = "ANTHROPIC_BASE_URL"
	settings := p.settings(a)
	for _, cloud := range []string{"BEDROCK", "VERTEX", "FOUNDRY"} {
		name := "CLAUDE_CODE_USE_" + cloud
		if on := cmp.Or(settings.get("env."+name).String(), p.opts.Env.Getenv(name)); on != "" && on != "0" && on != "false" {
			return fmt.Errorf("%s makes claude-code ignore %s", name, variable)
		}
	}
	if set := settings.get("env." + variable).Str; p.isGateway(set) {
		return p.needUpstream(a)
	} else if set != "" {
		return fmt.Errorf("the settings of claude-code override %s", variable)
	}
	to, err := p.lead(a.Name, cmp.Or(p.opts.Env.Getenv(variable), "https://api.anthropic.com"))
	if err == nil {
		p.Env = append(p.Env, variable+"="+to)
	}
	return err
}

func (p *Plan) needUpstream(a *agents.Agent) error {
	if p.opts.Upstream[a.Name] == "" {
		return fmt.Errorf("guardrail.upstream has no base URL for %s", a.Name)
	}
	return nil
}

func (p *Plan) codex(a *agents.Agent) error {
	if !slices.Contains(a.Programs, filepath.Base(p.Args[0])) {
		return errors.New("codex is started through another program, so it cannot be given an argument")
	}
	// Only the user's own file chooses the provider: a project's is not trusted to.
	settings := p.settings(a)
	settings = settings[len(settings)-1:]
	at := 1
	for i, arg := range p.Args {
		if arg == "--" {
			break
		}
		name, override, attached := strings.Cut(arg, "=")
		switch name {
		case "--oss", "--local-provider", "-p", "--profile":
			return fmt.Errorf("%s lets codex choose its own provider", name)
		case "-c", "--config":
			// The last word wins, and a subcommand's list may replace the top one's.
			if at = i + 1; !attached && at < len(p.Args) {
				at, override = at+1, p.Args[at]
			}
			key, value, _ := strings.Cut(override, "=")
			doc := agents.TOML.ToJSON([]byte(override))
			if doc == nil { // codex takes what is not TOML for a string
				doc = agents.TOML.ToJSON([]byte(key + "=" + strconv.Quote(strings.TrimSpace(value))))
			}
			settings = slices.Insert(settings, 0, doc)
		}
	}
	if settings.get("profile").Exists() {
		return errors.New("a profile lets codex choose its own provider")
	}
	key, chosen := "openai_base_url", "https://api.openai.com/v1"
	if provider := settings.get("model_provider").Str; provider != "" && provider != "openai" {
		key, chosen = "model_providers."+provider+".base_url", ""
	} else if auth := agents.ReadFile(p.credential(a, "auth.json")); p.opts.Env.Getenv("CODEX_API_KEY") == "" &&
		gjson.GetBytes(auth, "OPENAI_API_KEY").Str == "" {
		chosen = "https://chatgpt.com/backend-api/codex"
		if !gjson.GetBytes(auth, "tokens").IsObject() && settings.get(key).Str == "" && p.opts.Upstream[a.Name] == "" {
			return errors.New("auth.json does not say whether codex has an API key or a ChatGPT login")
		}
	}
	to, err := p.lead(a.Name, cmp.Or(settings.get(key).Str, chosen))
	if err == nil {
		p.Args = slices.Insert(slices.Clone(p.Args), at, "-c", key+"="+strconv.Quote(to))
	}
	return err
}

// droid has no variable or argument for this, so its user has to do the pointing.
func (p *Plan) droid(a *agents.Agent) error {
	for _, doc := range p.settings(a) {
		for _, u := range slices.Concat(gjson.GetBytes(doc, "customModels.#.baseUrl").Array(), gjson.GetBytes(doc, "custom_models.#.base_url").Array()) {
			if model := p.option("-m", "--model"); !p.isGateway(p.opts.Env.Expand(u.Str)) {
				continue
			} else if model != "" && !strings.HasPrefix(model, "custom:") {
				return errors.New("droid is told to use a model that is not one of its customModels")
			}
			return p.needUpstream(a)
		}
	}
	return errors.New("no customModels[].baseUrl of droid is the address in guardrail.listen")
}

// qwenCode gets a copy of its model settings as its system's, which outrank the
// user's and the project's.
func (p *Plan) qwenCode(a *agents.Agent) error {
	const variable, systemVar = "OPENAI_BASE_URL", "QWEN_CODE_SYSTEM_SETTINGS_PATH"
	systemPath := cmp.Or(p.opts.Env.Getenv(systemVar), "/etc/qwen-code/settings.json")
	system := agents.JSON.ToJSON(agents.ReadFile(systemPath))
	settings := append(documents{system}, p.settings(a)...)
	if auth := cmp.Or(p.option("--auth-type"), settings.get("security.auth.selectedType").Str, "openai"); auth != "openai" {
		return errors.New("only the openai auth type of qwen-code takes a base URL from rontye")
	} else if p.option("--openai-base-url") != "" {
		return errors.New("--openai-base-url overrides the base URL of qwen-code")
	}
	chosen := cmp.Or(p.opts.Env.Getenv(variable), p.qwenDotEnv(a, variable), p.opts.Env.Expand(settings.get("security.auth.baseUrl").Str))
	to, err := p.lead(a.Name, cmp.Or(chosen, "https://dashscope.aliyuncs.com/compatible-mode/v1"))
	if err != nil {
		return err
	}
	env := []string{variable + "=" + to}
	if providers := settings.get("modelProviders"); providers.IsObject() {
		copied := map[string]json.RawMessage{}
		if system != nil && (json.Unmarshal(system, &copied) != nil || copied == nil) {
			return errors.New("the system settings of qwen-code are malformed")
		}
		if copied["modelProviders"], err = p.leadProviders(a, providers); err != nil {
			return err
		}
		path := filepath.Join(p.opts.Private, "qwen-code-settings.json")
		if p.Files[path], err = json.Marshal(copied); err != nil {
			return err
		}
		env = append(env, systemVar+"="+path)
	}
	p.Env = append(p.Env, env...)
	return nil
}

// leadProviders returns modelProviders with each base URL replaced by the gateway's.
func (p *Plan) leadProviders(a *agents.Agent, providers gjson.Result) ([]byte, error) {
	copied := []byte(providers.Raw)
	for _, u := range providers.Get("@dig:baseUrl").Array() {
		to, err := p.lead(a.Name, p.opts.Env.Expand(u.Str))
		if err != nil {
			return nil, err
		}
		copied = bytes.ReplaceAll(copied, []byte(u.Raw), []byte(strconv.Quote(to)))
	}
	return copied, nil
}

// qwenDotEnv returns a variable as the .env files that qwen-code loads set it.
// The run's own variable would outrank them, and must lead to the same place.
func (p *Plan) qwenDotEnv(a *agents.Agent, name string) string {
	var paths []string
	for dir := p.opts.Dir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		paths = append(paths, filepath.Join(dir, ".qwen", ".env"), filepath.Join(dir, ".env"))
	}
	for _, path := range append(paths, p.credential(a, ".env"), filepath.Join(p.opts.Env.Home, ".env")) {
		if _, err := os.Stat(path); err == nil {
			if value := agents.DotEnv(agents.ReadFile(path), name); value != "" {
				return value
			}
		}
	}
	return ""
}
