package run

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/files"
	"github.com/rontye/rontye/internal/guard"
	"github.com/rontye/rontye/internal/judge"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/seal"
	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/tls"
)

// Init must be called first in main.
func Init() { seal.Init() }

// run is the state of one run.
type run struct {
	Options
	cfg      *config.Config
	tree     *seal.Tree
	rungs    []seal.Rung // still to try
	causes   []string    // why the stronger ones failed
	plan     *files.Plan
	ca       *tls.CA
	judge    judge.Config
	guard    *guard.Guard
	files    *files.Enforcer
	sink     flow.Sink
	ports    ports
	pointing pointing
	pages    atomic.Int32 // handed to the user's browser

	mu      sync.Mutex
	notices []string
	failure error
}

// Run runs a command to its end.
func Run(o Options) (Result, error) {
	if Inside() {
		return join(o)
	}
	r, err := prepare(o)
	if err != nil {
		return Result{}, err
	}
	result, err := r.run()
	if r.kill(); err == nil {
		r.tree.PassInterrupt()
	}
	return result, err
}

// Check makes the seal as Run would, and starts nothing in it. Inside a run it
// tries nothing, and the result is zero.
func Check(o Options) (flow.Seal, error) {
	if Inside() {
		return flow.Seal{}, nil
	}
	r, err := prepare(o)
	if err != nil {
		return flow.Seal{}, err
	}
	defer r.kill()
	if _, err = r.seal(environ(o.Env)); err != nil {
		return flow.Seal{}, err
	}
	return r.tree.Seal, nil
}

func prepare(o Options) (_ *run, err error) {
	r := &run{Options: o, rungs: []seal.Rung{seal.Netns, seal.Seccomp}}
	if o.Rung != "" {
		r.rungs = []seal.Rung{o.Rung}
	}
	if err := r.climbDown(nil); err != nil {
		return nil, err
	}
	if r.cfg, err = o.Config(); err == nil {
		err = r.allowPointed()
	}
	if err == nil {
		r.plan, err = files.NewPlan(r.cfg, AgentEnv(r.cfg, environ(o.Env).get))
	}
	if err == nil {
		r.judge, err = judgeConfig(r.cfg, o.Env)
	}
	if err == nil {
		r.ca, err = tls.NewCA()
	}
	if err != nil {
		r.kill()
		return nil, err
	}
	return r, nil
}

// climbDown starts a tree on the next rung that allows it. cause is why the last
// one failed.
func (r *run) climbDown(cause error) error {
	for {
		if cause != nil {
			failure, ok := errors.AsType[seal.UnavailableError](cause)
			if !ok {
				return cause
			}
			if r.causes = slices.Compact(append(r.causes, failure.Cause.Error())); len(r.rungs) == 0 {
				return seal.UnavailableError{Cause: errors.New(strings.Join(r.causes, "; and without namespaces: "))}
			}
		}
		r.kill()
		r.tree, cause = seal.Start(r.rungs[0])
		if r.rungs = r.rungs[1:]; cause == nil {
			r.tree.Seal.Why = strings.Join(r.causes, "; ")
			return nil
		}
	}
}

func (r *run) kill() {
	r.pointing.release()
	if r.tree != nil {
		r.tree.Kill()
	}
}

// seal completes the strongest seal that holds, and returns the rules for the
// broker to ask.
func (r *run) seal(env environ) (*rules, error) {
	for {
		in := r.furnish(env)
		r.addOpener(&in)
		args, err := r.point(&in)
		if err != nil {
			return nil, err
		}
		rules := &rules{hooks: in.hooks, trust: in.trust, run: r}
		mounts := r.plan.Mounts()
		command := seal.Command{Args: args, Env: in.env, Dir: r.cfg.Dir, Writable: mounts.Writable, Visible: mounts.Visible}
		err = r.tree.Prepare(command, in.views, landlock.Hooks{Rules: rules, Serving: r.serving, Join: r.joined}, r.fail)
		if err == nil {
			return rules, nil
		}
		if err := r.climbDown(err); err != nil {
			return nil, err
		}
	}
}

func (r *run) run() (Result, error) {
	host := environ(r.Env)
	vault, standIns, err := newVault(r.cfg, host)
	if err != nil {
		return Result{}, err
	}
	rules, err := r.seal(standIns.Environ())
	if err == nil {
		err = r.allowUpstreams()
	}
	if err != nil {
		return Result{}, err
	}
	unpublish, err := r.publish()
	if err != nil {
		return Result{}, err
	}
	defer unpublish()
	writer, err := record.Create(r.cfg.Home, record.Options{Scrub: vault.Scrub, OnError: func(err error) {
		r.fail(fmt.Errorf("the run was stopped, as it can no longer be recorded: %w", err))
	}})
	if err != nil {
		return Result{}, err
	}
	if r.Recording != nil {
		r.Recording(writer.Run())
	}
	summary := &record.Summary{Scrub: vault.Scrub}
	sink := record.Tee{writer, summary}
	defer watchLogins(standIns)()
	verdicts := judge.New(r.judge, sink)
	r.guard = guard.New(guard.Options{Config: r.cfg, Env: AgentEnv(r.cfg, host.get), Sink: sink, Vault: vault, Judge: verdicts})
	unsteer := r.steer(writer.ID(), r.cfg, r.guard, sink, vault.Scrub)
	r.files = r.plan.Enforce(files.Options{
		Sink: sink, Witness: r.guard, StandIns: standIns, Keep: filepath.Join(r.cfg.Home, "kept", writer.ID()), Notice: r.later,
	})
	rules.Enforcer, r.sink = r.files, sink
	upstream := gateway.Config{Guard: r.guard, CA: r.ca, Getenv: host.get, TerminateQUIC: r.cfg.TerminateQUIC, Endpoint: r.endpoint()}
	if r.Upstream != nil {
		r.Upstream(&upstream)
	}
	gw := gateway.New(upstream)
	if r.plan.Project == "" {
		r.Notice(r.cfg.Dir + " is not a project, so it stays read-only; start in a project, or use --allow-write")
	}

	sink.Emit(r.admit(flow.Start{
		Mode: r.cfg.Mode(), EnforceSaid: r.cfg.EnforceSaid, Judge: r.cfg.Judge, Command: filepath.Base(r.Args[0]),
		Seal: r.tree.Seal, Recorded: true,
	}))
	// The live heap is a few MiB, and by default would be collected all the time.
	debug.SetGCPercent(200)
	code, ran := r.tree.Run(gw)

	unsteer()
	r.files.Close()
	err = errors.Join(r.tree.Capture.Close(), gw.Close())
	verdicts.Close(judgeDrain)
	r.guard.End()
	r.mu.Lock()
	failure, notices := r.failure, r.notices
	r.mu.Unlock()
	if _, notStarted := errors.AsType[*seal.StartError](ran); failure != nil || ran != nil && !notStarted {
		code = 2
	}
	sink.Emit(flow.Exit{Code: code})
	err = errors.Join(err, writer.Close())
	for _, text := range notices {
		r.Notice(text)
	}
	_ = summary.Print(r.Summary, writer.ID()) // the terminal may have hung up
	return Result{ID: writer.ID(), Code: code, Findings: summary.Findings()}, cmp.Or(failure, ran, err)
}

// fail ends the run, for a reason of rontye's own.
func (r *run) fail(err error) {
	r.mu.Lock()
	r.failure = cmp.Or(r.failure, err)
	r.mu.Unlock()
	r.tree.Kill()
}

// later keeps a notice for the end: until then the screen is the command's.
func (r *run) later(text string) {
	const most = 20
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.notices) < most {
		r.notices = append(r.notices, text)
	}
}
