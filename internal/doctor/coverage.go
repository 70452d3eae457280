package doctor

import (
	"cmp"
	"os/exec"
	"slices"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/point"
	"github.com/rontye/rontye/internal/run"
	"github.com/rontye/rontye/internal/seal"
)

// Coverage is how one agent would be covered on this machine.
type Coverage struct {
	Agent     string `json:"agent"`
	Installed bool   `json:"installed"`
	Path      string `json:"path,omitempty"`
	// Endpoints are the hosts of its model: those that are configured, or else its default.
	Endpoints []string `json:"endpoints"`
	// Covered is "sealed", "pointed" or "not covered".
	Covered string `json:"covered"`
	Rung    string `json:"rung,omitempty"`
	Why     string `json:"why"`
	// Tested means that the real agent finishes a turn on that rung in rontye's tests.
	Tested bool `json:"tested"`
}

// known is an agent's default model host, and the variable that overrides it.
func known(agent string) (host, variable string) {
	switch agent {
	case "claude-code":
		return "api.anthropic.com", "ANTHROPIC_BASE_URL"
	case "codex":
		return "api.openai.com", ""
	case "droid":
		return "api.factory.ai", "FACTORY_API_BASE_URL"
	case "opencode":
		return "opencode.ai", ""
	case "qwen-code":
		return "dashscope.aliyuncs.com", "OPENAI_BASE_URL"
	case "gemini-cli":
		return "generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL"
	}
	return "", ""
}

// Tested lists the agents that really finish a turn on a rung in the tests.
func Tested(rung seal.Rung) []string {
	switch rung {
	case seal.Netns:
		return []string{"claude-code", "codex", "droid", "opencode", "pi", "qwen-code", "gemini-cli"}
	case seal.Seccomp:
		return []string{"claude-code", "droid"}
	case seal.Pointed:
		return []string{"claude-code", "codex", "droid", "qwen-code"}
	}
	return nil
}

// Cover says how each agent would be covered under a seal. It starts none.
func Cover(cfg *config.Config, held flow.Seal, getenv func(string) string) ([]Coverage, error) {
	addr, err := run.ListenAddr(cfg)
	if err != nil {
		return nil, err
	}
	env := run.AgentEnv(cfg, getenv)
	settings := agents.Take(env)
	var all []Coverage
	for _, a := range agents.All() {
		c := Coverage{Agent: a.Name, Covered: "not covered", Endpoints: []string{}}
		for _, program := range a.Programs {
			if path, err := exec.LookPath(program); err == nil && !c.Installed {
				c.Installed, c.Path = true, path
			}
		}
		host, variable := known(a.Name)
		if upstream := cfg.Upstream[a.Name]; upstream != "" && (addr.IsValid() || !held.Held) {
			c.Endpoints = append(c.Endpoints, hostname.Of(upstream))
		} else if c.Endpoints = append(c.Endpoints, settings.ModelHosts(a)...); len(c.Endpoints) == 0 && host != "" {
			c.Endpoints = append(c.Endpoints, cmp.Or(hostname.Of(getenv(variable)), host))
		}
		switch {
		case held.Held:
			c.Covered, c.Why = "sealed", "every connection is captured"
		case held.Rung == "":
			c.Why = "runs are refused here; see rontye doctor"
		default:
			plan, err := point.Pointing(point.Options{Args: a.Programs[:1], Env: env, Dir: cfg.Dir, Addr: addr, Upstream: cfg.Upstream})
			if err != nil {
				return nil, err
			}
			if plan.Missed != nil {
				c.Why = "no seal, and " + plan.Missed.Error()
			} else {
				c.Covered, c.Why = "pointed", "no seal; pointed by "+point.By(a.Name)
			}
		}
		if c.Covered != "not covered" {
			c.Rung, c.Tested = held.Rung, slices.Contains(Tested(seal.Rung(held.Rung)), a.Name)
			if a.Name == "codex" && slices.Contains(held.Lacks, "nested-sandboxes") {
				c.Why += "; needs -s danger-full-access, as its own sandbox cannot start"
			}
		}
		all = append(all, c)
	}
	return all, nil
}
