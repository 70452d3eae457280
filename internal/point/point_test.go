package point

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rontye/rontye/internal/agents"
)

func TestPointing(t *testing.T) {
	type text = map[string]string
	const own = "http://127.0.0.1:4180"
	for name, c := range map[string]struct {
		args                 string
		env, files, upstream text
		// told is part of the arguments, variables or files; path then leads to base.
		told, path, base string
		missed           string
	}{
		"claude": {args: "claude -p hi", told: "ANTHROPIC_BASE_URL=" + own + "/claude-code", path: "/claude-code/v1", base: "https://api.anthropic.com"},
		"claude with a relay": {
			args: "claude", env: text{"ANTHROPIC_BASE_URL": "https://r.test/a"}, path: "/claude-code", base: "https://r.test/a",
		},
		"upstream wins": {
			args: "claude", env: text{"ANTHROPIC_BASE_URL": own}, upstream: text{"claude-code": "https://u.test"}, path: "/claude-code?x", base: "https://u.test",
		},
		"claude at the gateway": {args: "claude", env: text{"ANTHROPIC_BASE_URL": own}, missed: "own address"},
		"claude on a cloud":     {args: "claude", env: text{"CLAUDE_CODE_USE_BEDROCK": "1"}, missed: "BEDROCK"},
		"claude's settings": {
			args: "claude", files: text{".claude/settings.json": `{"env": {"ANTHROPIC_BASE_URL": "https://r.test"}}`}, missed: "override",
		},
		"codex with a key": {
			args: "codex exec hi", env: text{"CODEX_API_KEY": "k"},
			told: `codex -c openai_base_url="` + own + `/codex" exec`, path: "/codex/responses", base: "https://api.openai.com/v1",
		},
		"codex with a login": {
			args: "codex", files: text{".codex/auth.json": `{"OPENAI_API_KEY": null, "tokens": {}}`}, path: "/codex", base: "https://chatgpt.com/backend-api/codex",
		},
		"codex with a provider": {
			args: "codex exec -c model_provider=r hi", files: text{".codex/config.toml": "[model_providers.r]\nbase_url = 'https://r.test/v1'"},
			told: `model_provider=r -c model_providers.r.base_url="` + own + `/codex" hi`, path: "/codex", base: "https://r.test/v1",
		},
		"codex with neither":   {args: "codex", missed: "auth.json"},
		"codex with a profile": {args: "codex --profile=x", missed: "--profile"},
		"qwen's .env": {
			args: "qwen", files: text{".qwen/.env": "export OPENAI_BASE_URL='https://r.test/v1'"}, path: "/qwen-code", base: "https://r.test/v1",
		},
		"qwen's providers": {
			args: "qwen", files: text{".qwen/settings.json": `{"modelProviders": {"openai": [{"baseUrl": "https://a.test"}, {"baseUrl": "https://b.test"}]}} // two`},
			told: `{"baseUrl":"` + own + `/qwen-code-3"}]`, path: "/qwen-code-3", base: "https://b.test",
		},
		"qwen's login": {args: "qwen --auth-type qwen-oauth", missed: "auth type"},
		"droid": {
			args: "droid", files: text{".factory/settings.json": `{"customModels": [{"baseUrl": "http://localhost:4180/v1"}]}`},
			upstream: text{"droid": "https://u.test/v1"}, path: "/v1/chat/completions", base: "https://u.test/v1",
		},
		"droid without upstream": {
			args: "droid", files: text{".factory/settings.json": `{"customModels": [{"baseUrl": "` + own + `"}]}`}, missed: "guardrail.upstream",
		},
		"droid as it comes": {args: "droid", missed: "customModels"},
		"another program":   {args: "make", told: "HTTPS_PROXY=" + own, missed: "no agent"},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			for name, content := range c.files {
				path := filepath.Join(home, name)
				if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(content), 0o600) != nil {
					t.Fatal("cannot write", path)
				}
			}
			project := filepath.Join(home, "project")
			p, err := Pointing(Options{
				Args: strings.Fields(c.args), Env: agents.Env{Home: home, Project: project, Getenv: func(name string) string { return c.env[name] }},
				Dir: project, Addr: netip.MustParseAddrPort("127.0.0.1:4180"), Upstream: c.upstream,
			})
			if err != nil || (p.Missed == nil) != (c.missed == "") || p.Missed != nil && !strings.Contains(p.Missed.Error(), c.missed) {
				t.Fatalf("error %v, plan %+v", err, p)
			}
			told := strings.Join(append(p.Args, p.Env...), " ")
			for _, content := range p.Files {
				told += string(content)
			}
			if !strings.Contains(told, c.told) {
				t.Errorf("told %s", told)
			}
			if c.path != "" {
				if route, err := p.Route(nil, httptest.NewRequest(http.MethodPost, c.path, nil)); err != nil || route.Base.String() != c.base {
					t.Errorf("route %+v, error %v", route, err)
				}
			}
		})
	}
}
