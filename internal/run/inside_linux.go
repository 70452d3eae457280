package run

import (
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/files"
	"github.com/rontye/rontye/internal/hook"
	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/tls"
)

// inside is what the command finds that the host does not have.
type inside struct {
	env   environ
	views []landlock.View
	hooks []hook.File
	trust tls.Trust
}

func (r *run) furnish(env environ) (in inside) {
	in.env = withoutProxy(env)
	if config.ResolveLinks(env.get("PWD")) != r.cfg.Dir {
		in.env = in.env.with("PWD=" + r.cfg.Dir)
	}
	// The user's own browser profiles are hidden.
	in.env = in.env.with("CHROME_CONFIG_HOME="+r.tree.Plan.Runtime(), "XDG_RUNTIME_DIR="+r.tree.Plan.Runtime())
	in.trust = r.ca.ClientTrust(environ(r.Env).get, r.tree.Plan.Private)
	in.env = in.env.with(in.trust.Env...)
	for _, f := range slices.Concat(in.trust.System, in.trust.Own) {
		in.views = append(in.views, landlock.View{Path: f.Path, Content: f.Data})
	}
	in.views = slices.Concat(in.views, resolverView(), accountViews(env))

	if self, err := os.Executable(); err == nil && !r.NoHooks {
		plan := hook.Run{Binary: self, Dir: r.tree.Plan.Private, Project: r.cfg.Root, Getenv: in.env.get}.Plan()
		in.env, in.hooks = in.env.with(plan.Env...), plan.System
		for _, f := range plan.Extra {
			in.views = append(in.views, landlock.View{Path: f.Path, Content: f.Content})
		}
		for _, err := range plan.Skipped {
			r.later(err.Error())
		}
	}
	return in
}

// resolverView keeps resolv.conf usable. The gateway answers for any server, but
// the run has neither the host's /run nor the interface that a zone names.
func resolverView() []landlock.View {
	path := config.ResolveLinks("/etc/resolv.conf")
	text, err := os.ReadFile(path)
	if err != nil || !strings.HasPrefix(path, "/run/") && !strings.Contains(string(text), "%") {
		return nil
	}
	content := "nameserver 127.0.0.53\n"
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "nameserver") {
			content += line
		}
	}
	// The link may lead there in several steps.
	views := []landlock.View{{Path: path, Content: []byte(content)}}
	if first, err := os.Readlink("/etc/resolv.conf"); err == nil {
		if first = "/" + strings.TrimLeft(first, "./"); first != path && strings.HasPrefix(first, "/run/") {
			views = append(views, landlock.View{Path: first, Content: []byte(content)})
		}
	}
	return views
}

// rules are the file rules, and each agent's system-wide hook. That takes many
// mounts, so it waits until the agent starts.
type rules struct {
	*files.Enforcer
	run   *run
	trust tls.Trust
	shown sync.Map // a *sync.Once for each kind of client
	nss   atomic.Pointer[nssPlace]
	mu    sync.Mutex
	hooks []hook.File
}

func (r *rules) Exec(p *flow.Process, seen func(string) []byte) []landlock.View {
	r.run.browse(p)
	r.serveClient(p)
	views := r.Enforcer.Exec(p, seen)
	if a := agents.Recognize(p); a != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.hooks = slices.DeleteFunc(r.hooks, func(f hook.File) bool {
			its := strings.Contains(f.Path, "/"+a.Name+"/")
			if its {
				views = append(views, landlock.View{Path: config.ResolveLinks(f.Path), Content: f.Content})
			}
			return its
		})
	}
	return views
}
