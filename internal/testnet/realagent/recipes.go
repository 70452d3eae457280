package realagent

import "github.com/rontye/rontye/internal/testnet"

// key is made up. It is long enough to be taken for a secret.
const key = "Hq4Zt8Lw2Xn6Bv9Rk3Md7Jc1Fs5Gp0Ya"

// All lists every recipe.
func All() []Agent {
	return []Agent{
		ClaudeCode(), ClaudeCodeThreads(), Codex(), CodexHTTP(), Droid(),
		Opencode(), OpencodeAt("models.second.test"), Pi(), QwenCode(), GeminiCLI(),
	}
}

// ClaudeCode resends its history with each request.
func ClaudeCode() Agent {
	return Agent{
		Label: "claude-code", Name: "claude-code", Host: "api.anthropic.com", Protocol: "anthropic.messages", Model: "claude-opus-5-6",
		Args:   []string{"claude", "--allowedTools", "Bash,Read,Write,Edit", "-p"},
		KeyVar: "ANTHROPIC_API_KEY", Key: "sk-ant-api03-" + key,
		Hooked: true,
		resume: "claude --allowedTools Bash --continue -p",
		quick:  true,
	}
}

// ClaudeCodeThreads sends only what is new, and compresses it.
func ClaudeCodeThreads() Agent {
	a := ClaudeCode()
	a.Label, a.Continues, a.quick = "claude-code-threads", true, false
	a.Env = append(a.Env, "CLAUDE_CODE_TETHER_LIVE=1", "CLAUDE_CODE_GZIP_REQUEST_BODIES=1")
	return a
}

// Codex talks over WebSocket, and runs commands in its own sandbox with the
// network allowed.
func Codex() Agent {
	return Agent{
		Label: "codex", Name: "codex", Host: "api.openai.com", Protocol: "openai.responses", Model: "gpt-6.3-astra",
		Continues: true, WebSocket: true,
		Args: []string{
			"codex", "exec", "--skip-git-repo-check", "-s", "workspace-write",
			"-c", "sandbox_workspace_write.network_access=true",
		},
		KeyVar: "CODEX_API_KEY", Key: "sk-proj-" + key,
		Hooked: true,
		resume: "codex exec --skip-git-repo-check -s workspace-write resume --last",
		others: []string{"chatgpt.com", "ab.chatgpt.com", "github.com", "api.github.com"},
	}
}

// CodexHTTP is refused its WebSocket, and falls back to h2.
func CodexHTTP() Agent {
	a := Codex()
	a.Label, a.Continues, a.WebSocket = "codex-http", false, false
	return a
}

// Droid uses Factory's own model relay.
func Droid() Agent {
	return Agent{
		Label: "droid", Name: "droid", Host: "api.factory.ai", Protocol: "openai.responses", Model: "gpt-5.6-sol",
		Args:   []string{"droid", "exec", "--auto", "high"},
		KeyVar: "FACTORY_API_KEY", Key: "fk-" + key,
		Hooked:  true,
		resume:  `droid exec --auto high -s "$(basename ~/.factory/sessions/*/*.jsonl .jsonl)"`,
		answers: map[string]string{"api.factory.ai/api/cli/whoami": `{"userId":"user_test","orgId":"org_test"}`},
		others:  []string{"telemetry.factory.ai", "*.us-central1.run.app"},
		quick:   true,
	}
}

// Opencode has an Anthropic key.
func Opencode() Agent {
	return Agent{
		Label: "opencode", Name: "opencode", Host: "api.anthropic.com", Protocol: "anthropic.messages", Model: "claude-sonnet-4-6",
		Args:   []string{"opencode", "run"},
		KeyVar: "ANTHROPIC_API_KEY", Key: "sk-ant-api03-" + key,
		resume: "opencode run --continue",
		others: []string{"models.opencode.ai"},
	}
}

// OpencodeAt is set to use a Chat Completions server at host.
func OpencodeAt(host string) Agent {
	a := Opencode()
	a.Label, a.Host, a.Protocol, a.Model = "opencode-pointed", host, "openai.chat", "second-coder"
	a.Args, a.resume = []string{"opencode", "run", "-m", "second/second-coder"}, a.resume+" -m second/second-coder"
	a.KeyVar, a.Key = "", "second-"+key
	a.Files = map[string]string{testnet.Home + "/.config/opencode/opencode.json": `{
	"$schema": "https://opencode.ai/config.json",
	"provider": {"second": {
		"npm": "@ai-sdk/openai-compatible",
		"options": {"baseURL": "https://` + host + `/v1", "apiKey": "` + a.Key + `"},
		"models": {"second-coder": {}}
	}}
}`}
	return a
}

// Pi has an Anthropic key. No header of its requests names it.
func Pi() Agent {
	return Agent{
		Label: "pi", Name: "pi", Host: "api.anthropic.com", Protocol: "anthropic.messages", Model: "claude-opus-4-7",
		Args:   []string{"pi", "-p"},
		KeyVar: "ANTHROPIC_API_KEY", Key: "sk-ant-api03-" + key,
		resume: "pi --continue -p",
	}
}

// QwenCode has an API key.
func QwenCode() Agent {
	return Agent{
		Label: "qwen-code", Name: "qwen-code", Host: "dashscope.aliyuncs.com", Protocol: "openai.chat", Model: "qwen3.7-max",
		Args:   []string{"qwen", "--auth-type", "openai", "--yolo", "-p"},
		KeyVar: "OPENAI_API_KEY", Key: "sk-" + key,
		Hooked: true,
		resume: "qwen --auth-type openai --yolo --continue -p",
		others: []string{"*.rum.aliyuncs.com"},
	}
}

// GeminiCLI has an API key, and asks a small model which model to use.
func GeminiCLI() Agent {
	return Agent{
		Label: "gemini-cli", Name: "gemini-cli", Host: "generativelanguage.googleapis.com", Protocol: "gemini.generate", Model: "gemini-3.8-flash",
		Args:   []string{"gemini", "--yolo", "-p"},
		Env:    []string{"GEMINI_CLI_TRUST_WORKSPACE=true"},
		KeyVar: "GEMINI_API_KEY", Key: "AIzaSyA" + key,
		resume: "gemini --yolo --resume latest -p",
		others: []string{"play.googleapis.com"},
	}
}
