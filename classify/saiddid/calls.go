package saiddid

import (
	"path"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/rontye/rontye/classify/saiddid/argv"
	"github.com/rontye/rontye/classify/saiddid/manager"
	"github.com/rontye/rontye/classify/saiddid/said"
)

const (
	// maxCallBytes bounds the commands that are kept for each agent.
	maxCallBytes = 16 << 20
	// window is how many calls before its start a process is compared with.
	window = 256
)

// call is a tool call that runs commands.
type call struct {
	id, subagent string
	at           time.Time
	// scripts and nested are those of its plan, squashed.
	scripts, nested []string
	commands        []said.Command
	feedsShell      bool
	setsPath        bool
	computed        bool
	size            int
	// claimed is set once a process has been found for it, so that equal calls
	// made side by side each get their own.
	claimed bool
}

func newCall(c Call, plan said.Plan) *call {
	k := &call{
		id: strings.Clone(c.ID), subagent: strings.Clone(c.Subagent), commands: plan.Commands,
		feedsShell: plan.FeedsShell, setsPath: plan.SetsPath, computed: plan.Computed,
	}
	k.size = 256 + len(c.ID) + len(c.Subagent) + 2*len(c.Arguments)
	for _, s := range plan.Scripts {
		if s = squash(s); s != "" {
			k.scripts = append(k.scripts, s)
		}
	}
	for _, s := range plan.Nested {
		k.nested = append(k.nested, squash(s))
		k.size += len(s)
	}
	for _, cmd := range plan.Commands {
		for _, w := range cmd.Words {
			k.size += 16 + len(w)
		}
	}
	return k
}

// squash reduces shell text to what survives an agent's quoting: no quotes,
// backslashes or blanks, and no redirection from /dev/null, which Claude Code
// adds inside pipelines.
func squash(s string) string {
	b := make([]byte, 0, len(s))
	for i := range len(s) {
		switch c := s[i]; c {
		case '\'', '"', '\\', ' ', '\t', '\r':
		case '\n':
			b = append(b, ';')
		default:
			b = append(b, c)
		}
	}
	return strings.Trim(strings.ReplaceAll(string(b), "</dev/null", ""), ";&")
}

// How well an argument holds a call's text. Longer text adds to each.
const (
	inside = 1 << 20 // a whole command of a longer script
	intact = 2 << 20 // all of the argument, or all of an eval
)

// holds rates how the squashed arguments of a process hold the call's text; 0
// if they do not. Only a shell's script is searched.
func (c *call) holds(args []string, shell bool) int {
	best := 0
	for _, text := range c.scripts {
		for _, arg := range args {
			if arg == text {
				best = max(best, intact+len(text))
			} else if shell {
				best = max(best, within(arg, text))
			}
		}
	}
	return best
}

func within(script, text string) int {
	best := 0
	for at, tries := 0, 0; tries < 64; at, tries = at+1, tries+1 {
		i := strings.Index(script[at:], text)
		if i < 0 {
			break
		}
		at += i
		before, after := script[:at], script[at+len(text):]
		switch {
		case after != "" && !strings.ContainsAny(after[:1], ";&)}"):
		case strings.HasSuffix(before, "eval"):
			return intact + len(text)
		case before == "" || strings.ContainsAny(before[at-1:], ";&({") || strings.HasSuffix(before, "-c"):
			best = inside + len(text)
		}
	}
	return best
}

// starts returns the call's command that n's program is, if there is one. Its
// name is not enough: a script that the call sources runs in the same shell.
func (c *call) starts(n *node) (said.Command, bool) {
	name, job := n.prog.Name(), manager.Of(n.prog)
	for _, cmd := range c.commands {
		if !said.Literal(path.Base(cmd.Words[0])) {
			// The program is in a variable, so its arguments must tell.
			if n.installed && len(n.args) > 1 && slices.Equal(cmd.Words[1:], n.args[1:]) {
				return cmd, true
			}
			continue
		}
		prog := cmd.Program()
		if prog.Name() != name || manager.Of(prog) != job {
			continue
		}
		if verb := manager.Verb(prog); cmd.Open && (verb == "" || !said.Literal(verb) || verb == manager.Verb(n.prog)) {
			return cmd, true
		}
		// An alias may add flags, but an operand or an address is the call's own
		// or it is another command.
		if !slices.ContainsFunc(n.prog.Args, func(arg string) bool {
			return (!strings.HasPrefix(arg, "-") || strings.ContainsAny(arg, ":@")) && !slices.Contains(prog.Args, arg)
		}) {
			return cmd, true
		}
	}
	return said.Command{}, false
}

// relays reports whether n, started by the call's own shell, only passes the
// call's commands on: a wrapper, a sandbox's stage, or a shell that runs text
// of the call. A shell that runs a file or a pipe does not.
func (c *call) relays(n *node) bool {
	name := n.prog.Name()
	if said.Wrapper(name) || name == "find" {
		return true
	}
	shell := argv.IsShell(name)
	if shell {
		script, inline := argv.ShellScript(n.prog.Args)
		if !inline {
			return c.feedsShell
		}
		if slices.Contains(c.nested, squash(script)) {
			return true
		}
	}
	return c.holds(squashAll(n.args), shell) > 0
}

func squashAll(args []string) []string {
	squashed := make([]string, 0, len(args))
	for _, arg := range args[min(1, len(args)):] {
		squashed = append(squashed, squash(arg))
	}
	return squashed
}

// calls are an agent's calls that run commands, oldest first.
type calls struct {
	list []*call
	size int
}

func (cs *calls) add(c *call) {
	if len(c.commands) == 0 && len(c.scripts) == 0 && !c.computed {
		return
	}
	cs.list = append(cs.list, c)
	for cs.size += c.size; cs.size > maxCallBytes && len(cs.list) > 1; cs.list = cs.list[1:] {
		cs.size -= cs.list[0].size
		cs.list[0] = nil
	}
}

// before returns the calls that a process started at t can have come from.
func (cs *calls) before(t time.Time) []*call {
	end := len(cs.list)
	if !t.IsZero() {
		end = sort.Search(end, func(i int) bool { return cs.list[i].at.After(t) })
	}
	return cs.list[max(0, end-window):end]
}

// byText returns the call whose text n's arguments hold best. Among equals it
// takes the newest that has no process yet.
func (cs *calls) byText(n *node) *call {
	candidates := cs.before(n.since)
	if len(candidates) == 0 {
		return nil
	}
	args, shell := squashAll(n.args), argv.IsShell(n.prog.Name())
	var best *call
	rating := 0
	for _, c := range slices.Backward(candidates) {
		if r := c.holds(args, shell); r > rating || r > 0 && r == rating && best.claimed && !c.claimed && best.at.Sub(c.at) < time.Second {
			best, rating = c, r
		}
	}
	if best != nil {
		best.claimed = true
	}
	return best
}

// byWords returns the newest call with a command that is n's argument list, for
// agents that run a command with no shell or type it into one.
func (cs *calls) byWords(n *node) *call {
	if len(n.args) == 0 {
		return nil
	}
	name := argv.Name(n.args[0])
	for _, c := range slices.Backward(cs.before(n.since)) {
		for _, cmd := range c.commands {
			if slices.Equal(cmd.Words[1:], n.args[1:]) && argv.Name(cmd.Words[0]) == name {
				return c
			}
		}
	}
	return nil
}

// byProgram returns the call of a shell whose text a program built: the newest
// call, if it is such a program, with the commands that it came to. The hosts
// in them were not said.
func (cs *calls) byProgram(n *node) *call {
	candidates := cs.before(n.since)
	script, inline := argv.ShellScript(n.prog.Args)
	if len(candidates) == 0 || !inline || !argv.IsShell(n.prog.Name()) {
		return nil
	}
	last := candidates[len(candidates)-1]
	if !last.computed {
		return nil
	}
	return newCall(Call{ID: last.id, Subagent: last.subagent}, said.Shell(script))
}
