package agents

import (
	"slices"
	"strings"
	"sync"
)

var table = sync.OnceValue(func() []*Agent {
	all := []*Agent{claudeCode(), codex(), droid(), opencode(), pi(), qwenCode(), geminiCLI(), hermes(), cursor()}
	for _, a := range all {
		a.guardEndpoints()
	}
	return all
})

// guardEndpoints treats the user's base URLs like code. The next run sends real
// keys to them, so this one must not choose them.
func (a *Agent) guardEndpoints() {
	for _, s := range a.Settings {
		if len(s.Models) == 0 || s.Path.Base == Project {
			continue
		}
		i := slices.IndexFunc(a.Code, func(c Code) bool { return c.Path == s.Path })
		if i < 0 {
			a.Code = append(a.Code, keyed(s.Format, s.Models, s.Path)...)
		} else if keys := a.Code[i].Keys; len(keys) > 0 && !slices.Contains(keys, strings.Split(s.Models[0], ".")[0]) {
			a.Code[i].Keys = slices.Concat(keys, s.Models)
		}
	}
}

// All returns every agent. The entries are shared: do not change them.
func All() []*Agent { return table() }

// whole lists paths of which every byte can run code.
func whole(paths ...Path) []Code {
	code := make([]Code, len(paths))
	for i, p := range paths {
		code[i].Path = p
	}
	return code
}

// keyed lists files in which only the keys run code.
func keyed(format Format, keys []string, paths ...Path) []Code {
	code := whole(paths...)
	for i := range code {
		code[i].Format, code[i].Keys = format, keys
	}
	return code
}

// in places one kind of settings file at each path.
func (s Setting) in(paths ...Path) []Setting {
	all := make([]Setting, len(paths))
	for i, p := range paths {
		all[i] = s
		all[i].Path = p
	}
	return all
}

// github lists where GitHub serves repositories and releases, and then more.
func github(more ...string) []string {
	return append([]string{
		"github.com", "api.github.com", "codeload.github.com", "raw.githubusercontent.com",
		"objects.githubusercontent.com", "release-assets.githubusercontent.com",
	}, more...)
}

func mcpServers() Setting {
	return Setting{Format: JSON, MCP: []string{"mcpServers.*.url", "mcpServers.*.httpUrl"}}
}

func claudeCode() *Agent {
	dir, local := located("CLAUDE_CONFIG_DIR", ".claude"), project().dir(".claude")
	// The variable also moves .claude.json, which otherwise sits beside the folder.
	beside := located("CLAUDE_CONFIG_DIR", "")
	settings := []Path{dir.file("settings.json"), dir.file("settings.local.json"), local.file("settings.json"), local.file("settings.local.json")}
	return &Agent{
		Name:       "claude-code",
		Programs:   []string{"claude"},
		Installs:   []string{"/@anthropic-ai/claude-code/cli.", "/claude/versions/"},
		UserAgents: []string{"claude-cli/", "claude-code/"},
		Vendor:     []string{"*.anthropic.com", "claude.ai", "*.claude.ai", "claude.com", "*.claude.com"},
		Updates:    github(),
		Packages:   []string{"@anthropic-ai/"},
		State: []Path{
			dir, beside.prefix(".claude.json"), xdgConfig().dir("anthropic"),
			xdgCache().dir("claude"), xdgCache().dir("claude-cli-nodejs"), xdgState().dir("claude"),
			temp().prefix("claude-"), temp().dir("cc-socks"),
		},
		Credentials: []Path{dir.file(".credentials.json"), dir.file(".device-keys.json"), xdgConfig().dir("anthropic")},
		Code: slices.Concat(
			keyed(JSON, []string{
				"hooks", "mcpServers", "env", "apiKeyHelper", "statusLine", "fileSuggestion", "awsAuthRefresh",
				"awsCredentialExport", "otelHeadersHelper", "enabledPlugins", "extraKnownMarketplaces",
			}, settings...),
			keyed(JSON, []string{"mcpServers", "projects.*.mcpServers", "env"}, beside.file(".claude.json")),
			keyed(JSON, []string{"mcpServers"}, project().file(".mcp.json")),
			whole(dir.dir("plugins"), dir.dir("hooks"), dir.dir("local"),
				local.dir("hooks"), etc().dir("claude-code")),
		),
		Generated: []Path{
			dir.dir("shell-snapshots"), dir.dir("session-env"), dir.dir("plugins/store"), dir.prefix("plugins/known_marketplaces.json"),
			dir.prefix("plugins/blocklist.json"), dir.prefix("plugins/marketplaces/claude-plugins-official"),
			dir.prefix("plugins/marketplaces/anthropics-claude-plugins-official"),
		},
		Settings: slices.Concat(
			Setting{
				Format: JSON,
				Models: []string{"env.ANTHROPIC_BASE_URL", "env.ANTHROPIC_BEDROCK_BASE_URL", "env.ANTHROPIC_VERTEX_BASE_URL"},
				Keys:   []string{"env.ANTHROPIC_API_KEY", "env.ANTHROPIC_AUTH_TOKEN"},
			}.in(settings...),
			Setting{
				Format: JSON,
				MCP:    []string{"mcpServers.*.url", "projects.$project.mcpServers.*.url"},
				Keys:   []string{"primaryApiKey"},
			}.in(beside.file(".claude.json")),
			mcpServers().in(project().file(".mcp.json")),
		),
	}
}

func codex() *Agent {
	dir, local := located("CODEX_HOME", ".codex"), project().dir(".codex")
	settings := []Path{dir.file("config.toml"), local.file("config.toml")}
	return &Agent{
		Name: "codex",
		Programs: []string{
			"codex", "codex-x86_64-unknown-linux-musl", "codex-aarch64-unknown-linux-musl",
			"codex-x86_64-apple-darwin", "codex-aarch64-apple-darwin",
		},
		UserAgents:  []string{"codex_", "codex-"},
		Vendor:      []string{"*.openai.com", "chatgpt.com", "*.chatgpt.com"},
		Updates:     github(),
		Packages:    []string{"@openai/"},
		State:       []Path{dir, temp().dir("codex-daemon-{uid}"), temp().dir("codex-bwrap-synthetic-mount-targets-{uid}")},
		Credentials: []Path{dir.file("auth.json"), dir.file(".env")},
		Code: slices.Concat(
			keyed(TOML, []string{
				"mcp_servers", "hooks", "notify", "plugins", "marketplaces", "shell_environment_policy.set",
				"model_providers.*.auth", "profiles.*.notify",
			}, settings...),
			whole(dir.file("hooks.json"), dir.dir("rules"), dir.dir("plugins"), dir.file(".env"),
				local.file("hooks.json"), local.dir("rules"), etc().dir("codex")),
		),
		Generated: []Path{dir.dir("shell_snapshots"), dir.dir("tmp"), dir.dir(".tmp"), dir.dir("skills/.system")},
		Settings: Setting{
			Format:  TOML,
			MCP:     []string{"mcp_servers.*.url"},
			Models:  []string{"openai_base_url", "chatgpt_base_url", "model_providers.*.base_url"},
			Keys:    []string{"model_providers.*.experimental_bearer_token"},
			KeyVars: []string{"model_providers.*.env_key"},
		}.in(settings...),
	}
}

func droid() *Agent {
	dir, local := located("FACTORY_HOME_OVERRIDE", "").dir(".factory"), project().dir(".factory")
	settings := []Path{dir.file("settings.json"), dir.file("settings.local.json"), local.file("settings.json"), local.file("settings.local.json")}
	return &Agent{
		Name:        "droid",
		Programs:    []string{"droid"},
		UserAgents:  []string{"factory-cli/"},
		Vendor:      []string{"factory.ai", "*.factory.ai", "otel-collector-123358924663.us-central1.run.app"},
		Packages:    []string{"droid", "@factory/"},
		State:       []Path{dir, temp().prefix("droid-")},
		Credentials: []Path{dir.file("auth.v2.file"), dir.file("auth.v2.keyring"), dir.file("auth.v2.key"), dir.file("auth.json")},
		Code: slices.Concat(
			keyed(JSON, []string{"hooks", "mcpServers", "statusLine", "enabledPlugins", "extraKnownMarketplaces"}, settings...),
			keyed(JSON, []string{"mcpServers"}, dir.file("mcp.json"), local.file("mcp.json")),
			whole(dir.file("hooks.json"), dir.dir("hooks"), dir.dir("plugins"),
				local.file("hooks.json"), local.dir("hooks"), etc().dir("factory")),
		),
		Generated: []Path{dir.dir("bin"), dir.prefix("plugins/known_marketplaces.json"), dir.prefix("plugins/sync_stamp.json")},
		Settings: slices.Concat(
			Setting{Format: JSON, Models: []string{"customModels.*.baseUrl"}, Keys: []string{"customModels.*.apiKey"}}.in(settings...),
			Setting{Format: JSON, Models: []string{"custom_models.*.base_url"}, Keys: []string{"custom_models.*.api_key"}}.in(dir.file("config.json")),
			mcpServers().in(dir.file("mcp.json"), local.file("mcp.json")),
		),
	}
}

func opencode() *Agent {
	dir, local, data := xdgConfig().dir("opencode"), project().dir(".opencode"), xdgData().dir("opencode")
	a := &Agent{
		Name:        "opencode",
		Programs:    []string{"opencode", ".opencode"},
		UserAgents:  []string{"opencode/"},
		Vendor:      []string{"opencode.ai", "*.opencode.ai"},
		Updates:     github("models.dev"),
		Packages:    []string{"opencode-ai", "@opencode-ai/", "@ai-sdk/"},
		State:       []Path{dir, data, xdgCache().dir("opencode"), xdgState().dir("opencode"), temp().dir("opencode")},
		Credentials: []Path{data.file("auth.json"), data.file("mcp-auth.json")},
	}
	settings := []Path{dir.file("config.json"), {Var: "OPENCODE_CONFIG", Default: ".opencode/opencode.json", Shape: File}}
	for _, d := range []Path{dir, project(), local} {
		settings = append(settings, d.file("opencode.json"), d.file("opencode.jsonc"))
	}
	a.Code = keyed(JSON, []string{"mcp", "plugin", "formatter", "lsp", "provider.*.npm", "experimental.hook"}, settings...)
	for _, d := range []Path{dir, local, located("OPENCODE_CONFIG_DIR", ".opencode")} {
		a.Code = append(a.Code, whole(d.dir("plugin"), d.dir("plugins"), d.dir("tool"), d.dir("tools"))...)
		// It adds its plugin package to the dependencies at each start.
		a.Code = append(a.Code, keyed(JSON, []string{"scripts"}, d.file("package.json"))...)
		a.Generated = append(a.Generated, d.dir("node_modules"), d.file("bun.lock"), d.file("package-lock.json"), d.file(".gitignore"))
	}
	a.Settings = Setting{
		Format: JSON,
		MCP:    []string{"mcp.*.url"},
		Models: []string{"provider.*.options.baseURL"},
		Keys:   []string{"provider.*.options.apiKey"},
	}.in(settings...)
	return a
}

func pi() *Agent {
	dir, local := located("PI_CODING_AGENT_DIR", ".pi/agent"), project().dir(".pi")
	return &Agent{
		Name:        "pi",
		Programs:    []string{"pi"},
		Installs:    []string{"/pi-coding-agent/dist/"},
		Vendor:      []string{"pi.dev"},
		Updates:     github(),
		Packages:    []string{"@mariozechner/"},
		State:       []Path{dir},
		Credentials: []Path{dir.file("auth.json")},
		Code: slices.Concat(
			keyed(JSON, []string{"extensions", "packages", "shellPath", "shellCommandPrefix", "npmCommand"},
				dir.file("settings.json"), local.file("settings.json")),
			// A value that starts with "!" is a command.
			keyed(JSON, []string{"providers.*.apiKey", "providers.*.headers"}, dir.file("models.json")),
			whole(dir.dir("extensions"), local.dir("extensions")),
		),
		Generated: []Path{dir.dir("bin")},
		Settings: Setting{
			Format:  JSON,
			Models:  []string{"providers.*.baseUrl"},
			Keys:    []string{"providers.*.apiKey"},
			KeyVars: []string{"providers.*.apiKey"},
		}.in(dir.file("models.json")),
	}
}

// geminiFamily fills in what Gemini CLI and its fork Qwen Code share.
func geminiFamily(a *Agent, dir, local Path) *Agent {
	settings := []Path{dir.file("settings.json"), local.file("settings.json")}
	a.State = append(a.State, dir)
	a.Credentials = append(a.Credentials, dir.file("oauth_creds.json"), dir.file("mcp-oauth-tokens.json"), dir.file(".env"))
	a.Code = slices.Concat(a.Code,
		keyed(JSON, []string{
			"hooks", "mcpServers", "env", "mcp.serverCommand", "tools.discoveryCommand", "tools.callCommand", "ui.statusLine",
		}, settings...),
		whole(dir.dir("extensions"), local.dir("extensions"), etc().dir(a.Name)))
	a.Generated = append(a.Generated, dir.dir("tmp"), dir.prefix("extensions/extension-enablement.json"), dir.prefix("extensions/.extension-enablement.json"))
	s := mcpServers()
	s.Models = []string{"security.auth.baseUrl", "modelProviders.*.*.baseUrl"}
	s.Keys = []string{"security.auth.apiKey"}
	s.KeyVars = []string{"modelProviders.*.*.envKey"}
	a.Settings = append(a.Settings, s.in(settings...)...)
	return a
}

func qwenCode() *Agent {
	return geminiFamily(&Agent{
		Name:       "qwen-code",
		Programs:   []string{"qwen"},
		Installs:   []string{"/@qwen-code/qwen-code/"},
		UserAgents: []string{"QwenCode/"},
		Vendor:     []string{"*.qwen.ai", "dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "gb4w8c3ygj-default-sea.rum.aliyuncs.com"},
		Updates:    github(),
		Packages:   []string{"@qwen-code/"},
		State:      []Path{temp().prefix("qwen-")},
		Code:       keyed(JSON, []string{"mcpServers"}, project().file(".mcp.json")),
		Settings:   mcpServers().in(project().file(".mcp.json")),
	}, located("QWEN_HOME", ".qwen"), project().dir(".qwen"))
}

func geminiCLI() *Agent {
	dir := located("GEMINI_CLI_HOME", "").dir(".gemini")
	return geminiFamily(&Agent{
		Name:       "gemini-cli",
		Programs:   []string{"gemini"},
		Installs:   []string{"/@google/gemini-cli/"},
		UserAgents: []string{"GeminiCLI"},
		// No wildcard: anyone can have a bucket under googleapis.com.
		Vendor: []string{
			"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "play.googleapis.com",
			"oauth2.googleapis.com", "accounts.google.com",
		},
		Updates:     github("www.googleapis.com"),
		Packages:    []string{"@google/gemini-cli"},
		State:       []Path{temp().prefix("gemini-")},
		Credentials: []Path{dir.file("gemini-credentials.json")},
		Code:        whole(dir.file("trusted_hooks.json")),
	}, dir, project().dir(".gemini"))
}

func hermes() *Agent {
	dir := located("HERMES_HOME", ".hermes")
	return &Agent{
		Name:        "hermes",
		Programs:    []string{"hermes", "hermes-agent", "hermes_cli.main"},
		Installs:    []string{"/hermes_cli/main.py", "/hermes-agent/run_agent.py", "/hermes-agent/cli.py"},
		UserAgents:  []string{"hermes-cli/", "HermesAgent/"},
		Vendor:      []string{"*.nousresearch.com"},
		Updates:     github("models.dev", "openrouter.ai"),
		State:       []Path{dir, temp().prefix("hermes")},
		Credentials: []Path{dir.file("auth.json"), dir.file(".env")},
		Code: slices.Concat(
			keyed(YAML, []string{"hooks", "mcp_servers", "plugins", "quick_commands"}, dir.file("config.yaml")),
			// hermes-agent is the checkout that it runs from.
			whole(dir.dir("hooks"), dir.dir("plugins"), dir.file("cron/jobs.json"), dir.dir("hermes-agent"), project().dir(".hermes/plugins")),
		),
		Settings: Setting{
			Format: YAML,
			MCP:    []string{"mcp_servers.*.url"},
			Models: []string{"model.base_url", "custom_providers.*.base_url", "providers.*.base_url", "auxiliary.*.base_url"},
			Keys:   []string{"model.api_key", "custom_providers.*.api_key", "providers.*.api_key"},
		}.in(dir.file("config.yaml")),
	}
}

func cursor() *Agent {
	dir, local := home().dir(".cursor"), project().dir(".cursor")
	return &Agent{
		Name:        "cursor",
		Programs:    []string{"cursor-agent", "cursor"},
		Installs:    []string{"/cursor-agent/versions/"},
		Vendor:      []string{"*.cursor.sh", "cursor.com", "*.cursor.com", "*.cursorapi.com"},
		State:       []Path{dir, located("CURSOR_CONFIG_DIR", ".cursor"), xdgConfig().dir("cursor"), xdgCache().dir("cursor-compile-cache")},
		Credentials: []Path{xdgConfig().file("cursor/auth.json")},
		Code: slices.Concat(
			keyed(JSON, []string{"mcpServers"}, dir.file("mcp.json"), local.file("mcp.json")),
			whole(dir.file("hooks.json"), dir.dir("hooks"), dir.dir("extensions"), local.file("hooks.json"), local.dir("hooks")),
		),
		Settings: mcpServers().in(dir.file("mcp.json"), local.file("mcp.json")),
	}
}
