package saiddid

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
	"weak"

	"github.com/rontye/rontye/classify/saiddid/argv"
	"github.com/rontye/rontye/classify/saiddid/manager"
	"github.com/rontye/rontye/classify/saiddid/said"
	"github.com/rontye/rontye/flow"
)

// maxChain bounds the names in a [flow.Who]'s chain.
const maxChain = 16

// node is what the engine keeps of a process. It holds no pointer to the
// [flow.Process], so both go when capture lets go.
type node struct {
	parent       *node
	pid          int
	exe          string
	args         []string
	user, source string
	prog         argv.Program
	since        time.Time
	forked       bool
	// installed means that the program lies where installed ones do; local, that
	// it lies in the project.
	installed, local bool
	// profile is the agent that its name suggests.
	profile *Profile

	// heads is the agent of which this is the first process.
	heads *agent
	// matched is the call that it was found to run, among those of matchedIn.
	matched   *call
	matchedIn *agent
	// offered are the hosts that replies have sent it to. An interpreter gets
	// links instead, for the addresses in a reply's text.
	offered recent[string, said.Use]
	links   recent[said.Link, bool]
	// registry is the agent's, while the process is only named like one.
	registry string

	epoch int
	place
}

// place is where a process stands in the run. It follows from the parent's
// place, and changes when a process above becomes an agent.
type place struct {
	// agent is the nearest one at or above the process.
	agent *agent
	// own marks the agent's own process, and helper one that the agent started
	// outside any tool call.
	own, helper bool
	// call is the tool call that it runs under.
	call *call
	// spawns marks a process whose children are compared with the agent's
	// calls; relays, one whose children are the call's own commands.
	spawns, relays bool

	// tasks marks a process whose children are the project's tasks: make or npm
	// run as the call's own command, the shells that they start, and a script
	// that the agent wrote.
	tasks bool

	// job is set for a package manager or git, and their own helpers.
	job     manager.Job
	started starter
	// carried is the job of a process above that this one may hand on: as a
	// launcher that goes on to exec it, or as the shell between git and ssh.
	carried manager.Job

	// chain is that of [flow.Who]; its first agents names are agents.
	chain  []string
	agents int
}

// starter is what started a manager.
type starter uint8

const (
	byScript starter = iota
	byTask
	byCall // its own command, or the agent itself
)

// self returns the process that n is a copy of, or n.
func (n *node) self() *node {
	for n.forked && n.parent != nil {
		n = n.parent
	}
	return n
}

// inPlace reports whether n's program replaced its parent's. An exec by a copy
// starts a child.
func (n *node) inPlace() bool { return n.parent != nil && n.pid == n.parent.pid && !n.parent.forked }

// continues reports whether n is the interpreter that took over from a script.
func (n *node) continues() bool {
	return n.inPlace() && n.prog.Interpreter != "" && n.parent.prog.Name() == n.prog.Name()
}

// interprets reports whether n may take a reply for code and run it.
func (n *node) interprets() bool {
	return !n.own && n.job.Family == "" && (n.prog.Interpreter != "" || argv.IsInterpreter(n.prog.Name()))
}

func (n *node) who() flow.Who {
	w := flow.Who{PID: n.pid, Exe: n.exe, User: n.user, Source: n.source}
	if n.agent != nil {
		w.Agent, w.Chain = n.agent.name, n.chain
	}
	if n.call != nil {
		w.Call = n.call.id
		if !n.own {
			w.Subagent = n.call.subagent
		}
	}
	return w
}

// nodeOf returns p's node, with its place up to date.
func (e *Engine) nodeOf(p *flow.Process) *node {
	n := e.stranger
	if p != nil {
		var missing []*flow.Process
		for n = nil; p != nil; p = p.Parent {
			if n = e.nodes[weak.Make(p)]; n != nil {
				break
			}
			missing = append(missing, p)
		}
		for _, p := range slices.Backward(missing) {
			n = e.newNode(p, n)
		}
	}
	e.place(n)
	return n
}

func (e *Engine) newNode(p *flow.Process, parent *node) *node {
	n := &node{
		parent: parent, pid: p.PID, exe: p.Name(), args: p.Args, since: p.Started,
		prog: argv.Resolve(p.Exe, p.Args), forked: p.Forked && parent != nil, user: p.User, source: p.Source,
	}
	file := n.prog.Path
	if n.prog.Module {
		file = p.Exe
	} else if n.prog.Interpreter != "" && !filepath.IsAbs(file) && !strings.HasPrefix(file, "/") {
		file = filepath.Join(p.Dir, file)
		n.prog.Path = filepath.ToSlash(file)
	}
	n.local = e.cfg.Project != "" && strings.HasPrefix(filepath.Clean(file), filepath.Clean(e.cfg.Project)+string(filepath.Separator))
	n.installed = manager.Installed(n.prog, p.Exe, n.local)
	if e.cfg.Recognize != nil {
		n.profile = e.cfg.Recognize(p)
	}
	key := weak.Make(p)
	e.nodes[key] = n
	runtime.AddCleanup(p, e.forget, key)
	return n
}

func (e *Engine) forget(key weak.Pointer[flow.Process]) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.nodes, key)
}

// place brings the places of n and the processes above it up to date.
func (e *Engine) place(n *node) {
	var stale []*node
	for ; n != nil && n.epoch != e.epoch; n = n.parent {
		stale = append(stale, n)
	}
	for _, n := range slices.Backward(stale) {
		var above place
		switch {
		case n.parent != nil:
			above = n.parent.place
		case n == e.stranger && e.first != n.heads:
			// It may be anything under the agent, so it gets the least.
			above = place{agent: e.first, chain: []string{e.first.name}, agents: 1}
		}
		if n.place = above; !n.forked {
			n.place = e.locate(n, above)
		}
		n.epoch = e.epoch
	}
}

// locate returns the place of a program that was started from above.
func (e *Engine) locate(n *node, above place) place {
	at := place{agent: above.agent, call: above.call, helper: above.helper, chain: above.chain, agents: above.agents}
	inPlace := n.inPlace()
	name := n.prog.Name()
	shell := argv.IsShell(name)

	var c *call
	if above.spawns {
		c = n.match(above)
	}
	if c == nil && above.own && n.heads == nil && (inPlace || n.profile != nil && n.profile == above.agent.profile) {
		return above
	}
	commanded := above.relays
	switch {
	case c != nil:
		at.call, at.helper, commanded = c, false, true
	case above.own:
		// A shell that no call explains may be a call that was not recognised,
		// so it is no helper once the agent has run any.
		at.call, at.helper = nil, !shell || len(above.agent.calls.before(n.since)) == 0
	}

	trusted := false
	if commanded {
		at.relays = at.call.relays(n)
		if cmd, ok := at.call.starts(n); ok {
			// Found on the user's own PATH, a program may lie anywhere.
			onPath := !n.local && !at.call.setsPath && !strings.ContainsAny(cmd.Words[0], `/\`) && n.prog.Interpreter == ""
			trusted = n.installed || onPath || n.profile != nil && strings.Contains(n.prog.Path, "/node_modules/")
		}
	}
	if _, inline := argv.ShellScript(n.prog.Args); shell && !inline {
		// A shell that reads what the agent types, unless a pipe can feed it.
		at.spawns = above.spawns && c == nil || commanded && len(at.call.commands) == 1 && !at.call.feedsShell
	} else {
		at.spawns = above.spawns && c == nil && isStage(name)
	}

	if n.heads == nil && n.profile != nil && (above.agent == nil || trusted) {
		n.heads = e.newAgent(n, n.profile)
	}
	if a := n.heads; a != nil {
		a.parent = above.agent
		chain := appendName(above.chain[:above.agents], above.agents, a.name)
		return place{agent: a, own: true, spawns: true, call: at.call, chain: chain, agents: min(len(chain), maxChain/2)}
	}

	by := byScript
	task := above.tasks && n.installed && !slices.ContainsFunc(n.prog.Args, manager.Steers)
	if trusted || c == nil && above.spawns && at.helper && n.installed {
		by = byCall
	} else if task {
		by = byTask
	}
	if manager.RunsTasks(n.prog) {
		at.tasks = trusted || task
	} else if commanded && at.agent.wrote.get(name) || above.tasks && n.continues() {
		at.tasks = true
	} else if _, inline := argv.ShellScript(n.prog.Args); task {
		at.tasks = said.Wrapper(name) || shell && inline && manager.RunsTasks(n.parent.self().prog)
	}
	n.employ(&at, above, by)
	if at.agent != nil && n.exe != "" && !n.continues() && (len(at.chain) == at.agents || at.chain[len(at.chain)-1] != n.exe) {
		at.chain = appendName(at.chain, at.agents, n.exe)
	}
	return at
}

// match returns the call that n runs, where n was started by the agent.
func (n *node) match(above place) *call {
	if a := above.agent; n.matchedIn != a {
		n.matchedIn = a
		if n.matched = a.calls.byText(n); n.matched == nil {
			n.matched = a.calls.byWords(n)
		}
		if n.matched == nil {
			n.matched = a.calls.byProgram(n)
		}
	}
	return n.matched
}

// isStage reports whether agents put a program between themselves and a shell.
func isStage(name string) bool {
	return said.Wrapper(name) || name == "bwrap" || name == "sandbox-exec" || name == "codex" || strings.HasPrefix(name, "codex-")
}

// employ works out whether n is a package manager, or a part of one.
func (n *node) employ(at *place, above place, by starter) {
	job := manager.Of(n.prog)
	inPlace := n.inPlace()
	held := above.job
	if held.Family == "" {
		held = above.carried
	}
	// A version manager may end in a wrapper of its own, in any folder.
	shimmed := above.carried.Family != "" && !n.local
	helper := above.job.Helper(n.prog)
	switch {
	case job.Family != "" && by == byCall:
		at.job, at.started = job, by
	case held.Family != "" && inPlace && held.Becomes(n.prog) && (n.installed || n.prog.Path == n.parent.prog.Path || shimmed),
		held.Family == manager.Git && manager.Transport(n.prog) && n.installed:
		at.job, at.started = held, above.started
	case helper.Family != "" && n.installed:
		at.job, at.started = helper, above.started
	case job.Family != "" && n.installed:
		at.job, at.started = job, by
	case inPlace && held.Family != manager.Git && (n.prog.Interpreter != "" || isLauncher(n.prog)),
		above.job.Family == manager.Git && argv.IsShell(n.prog.Name()),
		above.job.Family == manager.JVM && n.prog.Name() == "jspawnhelper":
		at.carried, at.started = held, above.started
	}
}

// isLauncher reports whether a version manager's shim goes through p.
func isLauncher(p argv.Program) bool {
	name := p.Name()
	return said.Wrapper(name) || strings.Contains(p.Path, "/libexec/") || slices.Contains([]string{"pyenv", "rbenv", "nodenv", "asdf", "mise", "volta"}, name)
}

// appendName returns a new chain. One that is full loses the name after its
// agents.
func appendName(chain []string, agents int, name string) []string {
	if len(chain) >= maxChain {
		return slices.Concat(chain[:agents], chain[agents+1:], []string{name})
	}
	return slices.Concat(chain, []string{name})
}
