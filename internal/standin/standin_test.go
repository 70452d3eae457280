package standin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/policy"
)

func write(t testing.TB, path, text string) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func configured(t testing.TB) Options {
	env := agents.Env{Home: t.TempDir(), Project: t.TempDir()}
	write(t, env.Home+"/.claude/settings.json", `{"env":{"ANTHROPIC_BASE_URL":"https://claude.test/"}, /* note */}`)
	write(t, env.Home+"/.codex/config.toml", "[model_providers.m]\nbase_url = 'https://codex.test/v1'\nenv_key = 'MOCK_KEY'\n")
	write(t, env.Home+"/.npmrc", "//packages.test/:_authToken=${NPM_TOKEN}\n")
	write(t, env.Project+"/.claude/settings.json", `{"env":{"ANTHROPIC_BASE_URL":"https://other.test/"}}`)
	rule, err := policy.ParseRule(policy.Member, "deploy.test")
	if err != nil {
		t.Fatal(err)
	}
	opts := Options{Env: env, Bind: map[string][]*policy.Rule{"DEPLOY": {rule}}, Environ: []string{
		"OPENAI_BASE_URL=https://relay.test/v1", "ACME_URL=https://acme.test", "GROQ_API_KEY=dummy", "PGPASSWORD=postgres",
		"TOKEN_FILE=/run/keys/token-2027", "PWD=/home/u/project-2027", "COPY=" + made(0, 40),
	}}
	for i, name := range strings.Fields("ANTHROPIC_API_KEY OPENAI_API_KEY MOCK_KEY NPM_TOKEN GH_TOKEN DEPLOY AWS_SECRET_ACCESS_KEY ACME_API_TOKEN OGR_API_KEY") {
		opts.Environ = append(opts.Environ, name+"="+made(byte(i), 40))
	}
	return opts
}

func TestEnviron(t *testing.T) {
	r := New(secrets.New(nil), configured(t))
	inside := map[string]string{}
	for _, pair := range r.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		inside[name] = value
	}
	for name, own := range map[string]string{
		"ANTHROPIC_API_KEY": "api.anthropic.com claude.test", "OPENAI_API_KEY": "api.openai.com relay.test", "MOCK_KEY": "codex.test",
		"NPM_TOKEN": "packages.test", "GH_TOKEN": "api.github.com", "DEPLOY": "deploy.test", "COPY": "api.anthropic.com claude.test",
	} {
		for host := range strings.FieldsSeq("api.anthropic.com claude.test api.openai.com relay.test codex.test packages.test api.github.com deploy.test other.test") {
			if arrives := r.sent(host, "Bearer "+inside[name]) == "Bearer "+r.getenv(name); arrives != among(host, own) {
				t.Errorf("%s arrives at %s: %v", name, host, arrives)
			}
		}
	}
	for name, own := range map[string]string{"AWS_SECRET_ACCESS_KEY": "sts.amazonaws.com", "ACME_API_TOKEN": "acme.test"} {
		if value := r.getenv(name); inside[name] != value || r.blocks(own, value) || !r.blocks("other.test", value) {
			t.Errorf("%s is not usable and known", name)
		}
	}
	for name := range strings.FieldsSeq("GROQ_API_KEY PGPASSWORD TOKEN_FILE PWD") {
		if value := r.getenv(name); inside[name] != value || r.blocks("other.test", value) {
			t.Errorf("%s was taken for a secret", name)
		}
	}
	if _, ok := inside["OGR_API_KEY"]; ok || !r.blocks("other.test", r.getenv("OGR_API_KEY")) {
		t.Error("the judge's key is inside, or unknown")
	}
}

func TestLogins(t *testing.T) {
	opts := configured(t)
	claude, droid := opts.Env.Home+"/.claude/.credentials.json", opts.Env.Home+"/.factory/settings.json"
	write(t, claude, `{"claudeAiOauth":{"accessToken":"`+made(20, 40)+`","subscriptionType":"enterprise-plan-2027"}}`)
	write(t, droid, `{"customModels":[{"baseUrl":"https://droid.test/v1","apiKey":"`+made(21, 40)+`"}]}`)
	write(t, opts.Env.Home+"/.pi/agent/auth.json", `{"anthropic":{"type":"oauth","refresh":"`+made(22, 40)+`"}}`)
	opts.Environ = append(opts.Environ, "XAI_API_KEY="+made(21, 40))
	r := New(secrets.New(nil), opts)
	r.Environ()
	// The run repoints a key before anything is loaded, and later logs in again.
	write(t, droid, `{"customModels":[{"baseUrl":"https://other.test/v1","apiKey":"`+made(21, 40)+`"}]}`)
	r.blocks("other.test", "load")
	write(t, claude, `{"claudeAiOauth":{"accessToken":"`+made(23, 40)+`"}}`)
	r.Reload(filepath.Clean(claude))
	for seed, own := range map[byte]string{20: "claude.test", 21: "droid.test", 22: "console.anthropic.com", 23: "api.anthropic.com"} {
		if r.blocks(own, made(seed, 40)) || !r.blocks("other.test", made(seed, 40)) {
			t.Errorf("the login for %s is not bound to it", own)
		}
	}
	if r.blocks("other.test", "enterprise-plan-2027") {
		t.Error("a setting was taken for a secret")
	}
}

func BenchmarkStart(b *testing.B) {
	opts := configured(b)
	for b.Loop() {
		New(secrets.New(nil), opts).Environ()
	}
}
