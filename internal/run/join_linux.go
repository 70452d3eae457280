package run

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/files"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/seal"
	"github.com/rontye/rontye/landlock"
)

// narrowing is what a run inside a run asks of the outer one, which applies it
// on top of its own rules.
type narrowing struct {
	Dir, Root            string
	Enforce, EnforceSaid bool
	Seal                 bool
	Judge                string
	Rules                []narrowRule
	DenyRead, AllowWrite []string
	DenyTools            []config.ToolRule
}

type narrowRule struct {
	Kind    policy.Kind
	Pattern string
}

// Inside reports whether this process belongs to a run.
func Inside() bool {
	inside, _ := landlock.Join(nil) // an empty request cannot fail
	return inside
}

// join becomes the command, as part of the run that this process is in.
func join(o Options) (Result, error) {
	cfg, err := o.Config()
	if err != nil {
		return Result{}, err
	}
	n := narrowing{
		Dir: cfg.Dir, Root: cfg.Root, Enforce: cfg.Enforce, EnforceSaid: cfg.EnforceSaid, Judge: cfg.Judge, Seal: o.Seal,
		DenyRead: cfg.DenyRead, AllowWrite: cfg.AllowWrite, DenyTools: cfg.DenyTools,
	}
	for _, rule := range cfg.Rules {
		n.Rules = append(n.Rules, narrowRule{rule.Kind(), rule.String()})
	}
	request, err := json.Marshal(n)
	if err == nil {
		_, err = landlock.Join(request)
	}
	if err != nil {
		return Result{}, seal.UnavailableError{Cause: fmt.Errorf("join the outer run: %w", err)}
	}
	if err := os.Chdir(cfg.Dir); err != nil {
		return Result{}, err
	}
	env := environ(o.Env).with("PWD=" + cfg.Dir)
	failed := seal.Exec(o.Args, env, func(path string, args []string) error { return syscall.Exec(path, args, env) })
	return Result{Code: failed.Code}, failed
}

// joined takes a narrowing. It comes from inside, so none of it is trusted.
func (r *run) joined(p *flow.Process, request []byte) error {
	var n narrowing
	if err := json.Unmarshal(request, &n); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Concat(n.DenyRead, n.AllowWrite, []string{n.Dir, n.Root}), func(path string) bool {
		return !filepath.IsAbs(path) || filepath.Clean(path) != path || len(path) > syscall.PathMax
	}) {
		return syscall.EPERM
	}
	if rel, err := filepath.Rel(n.Root, n.Dir); err != nil || !filepath.IsLocal(rel) {
		return syscall.EPERM
	}
	if n.Judge == "enforce" && r.cfg.Judge != n.Judge { // only the outer run has a judge
		return syscall.ENOTSUP
	}
	if r.pointed() && (n.Seal || n.Enforce || n.EnforceSaid) {
		return syscall.ENOTSUP
	}
	cfg := &config.Config{
		Places: r.cfg.Places, Enforce: n.Enforce, EnforceSaid: n.EnforceSaid,
		DenyRead: n.DenyRead, AllowWrite: n.AllowWrite, DenyTools: n.DenyTools,
	}
	cfg.Dir, cfg.Root = n.Dir, n.Root
	for _, rule := range n.Rules {
		parsed, err := policy.ParseRule(rule.Kind, rule.Pattern)
		if err != nil {
			return err
		}
		cfg.Rules = append(cfg.Rules, parsed)
	}
	// What the outer run has opened is not closed again by the defaults.
	cfg.AllowRead, cfg.SSHAgent = r.cfg.AllowRead, r.cfg.SSHAgent
	plan, err := files.NewPlan(cfg, AgentEnv(cfg, environ(r.Env).get))
	if err != nil {
		return err
	}
	r.files.Narrow(p, plan)
	r.guard.Narrow(p, cfg)
	return nil
}
