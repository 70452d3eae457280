package realagent

import "github.com/rontye/rontye/internal/testnet"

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
		Args:  []string{"claude", "--allowedTools", "Bash,Read,Write,Edit", "-p"},
		Env:   []string{"ANTHROPIC_API_KEY=sk-ant-dummy"},
		quick: true,
	}
}

// ClaudeCodeThreads sends only what is new, and compresses it.
func ClaudeCodeThreads() Agent {
	a := ClaudeCode()
	a.Label, a.Continues = "claude-code-threads", true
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
		Env:    []string{"CODEX_API_KEY=sk-dummy"},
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
		Args:    []string{"droid", "exec", "--auto", "high"},
		Env:     []string{"FACTORY_API_KEY=fk-dummy"},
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
		Env:    []string{"ANTHROPIC_API_KEY=sk-ant-dummy"},
		others: []string{"models.opencode.ai"},
	}
}

// OpencodeAt is set to use a Chat Completions server at host.
func OpencodeAt(host string) Agent {
	a := Opencode()
	a.Label, a.Host, a.Protocol, a.Model = "opencode-pointed", host, "openai.chat", "second-coder"
	a.Args, a.Env = []string{"opencode", "run", "-m", "second/second-coder"}, nil
	a.Files = map[string]string{testnet.Home + "/.config/opencode/opencode.json": `{
	"$schema": "https://opencode.ai/config.json",
	"provider": {"second": {
		"npm": "@ai-sdk/openai-compatible",
		"options": {"baseURL": "https://` + host + `/v1", "apiKey": "dummy"},
		"models": {"second-coder": {}}
	}}
}`}
	return a
}

// Pi has an Anthropic key. No header of its requests names it.
func Pi() Agent {
	return Agent{
		Label: "pi", Name: "pi", Host: "api.anthropic.com", Protocol: "anthropic.messages", Model: "claude-opus-4-7",
		Args: []string{"pi", "-p"},
		Env:  []string{"ANTHROPIC_API_KEY=sk-ant-dummy"},
	}
}

// QwenCode has an API key.
func QwenCode() Agent {
	return Agent{
		Label: "qwen-code", Name: "qwen-code", Host: "dashscope.aliyuncs.com", Protocol: "openai.chat", Model: "qwen3.7-max",
		Args:   []string{"qwen", "--auth-type", "openai", "--yolo", "-p"},
		Env:    []string{"OPENAI_API_KEY=sk-dummy"},
		others: []string{"*.rum.aliyuncs.com"},
	}
}

// GeminiCLI has an API key, and asks a small model which model to use.
func GeminiCLI() Agent {
	return Agent{
		Label: "gemini-cli", Name: "gemini-cli", Host: "generativelanguage.googleapis.com", Protocol: "gemini.generate", Model: "gemini-3.8-flash",
		Args:   []string{"gemini", "--yolo", "-p"},
		Env:    []string{"GEMINI_API_KEY=dummy", "GEMINI_CLI_TRUST_WORKSPACE=true"},
		others: []string{"play.googleapis.com"},
	}
}
