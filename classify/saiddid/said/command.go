package said

import (
	"maps"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/argv"
	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/classify/saiddid/manager"
)

// invocation is a simple command with its words expanded.
type invocation struct {
	words  []string
	open   bool
	vars   map[string]string // the shell's
	env    map[string]string // set for this command alone
	input  string            // a here-document
	piped  string            // literal text from the command before
	output string            // the file that it writes
}

// Wrapper reports whether a program only runs the command in its arguments.
func Wrapper(name string) bool {
	_, _, ok := wrapper(name)
	return ok
}

// wrapper returns a wrapper's flags that take a value, and the number of
// operands before the command.
func wrapper(name string) (valued string, operands int, ok bool) {
	switch name {
	case "command", "builtin", "nohup", "setsid", "unbuffer", "busybox", "chronic", "caffeinate":
	case "exec":
		valued = "-a"
	case "env":
		valued = "-u -C --unset --chdir"
	case "sudo", "doas":
		valued = "-u -g -C -D -h -p --user --group"
	case "time":
		valued = "-f -o"
	case "nice", "ionice", "watch":
		valued = "-n -c"
	case "stdbuf":
		valued = "-i -o -e"
	case "xargs":
		valued = "-I -n -P -L -d -a -s -E"
	case "timeout", "gtimeout":
		valued, operands = "-s -k --signal --kill-after", 1
	case "flock", "taskset":
		valued, operands = "-w", 1
	default:
		return "", 0, false
	}
	return valued, operands, true
}

// unwrap takes the wrappers off the front of a command.
func (r *reader) unwrap(inv *invocation) {
	for len(inv.words) > 0 {
		name := argv.Name(inv.words[0])
		valued, operands, ok := wrapper(name)
		if !ok {
			return
		}
		words, flags := inv.words[1:], strings.Fields(valued)
	options:
		for ; len(words) > 0; words = words[1:] {
			key, value, assigns := strings.Cut(words[0], "=")
			switch {
			case slices.Contains(flags, words[0]) && len(words) > 1:
				words = words[1:]
			case strings.HasPrefix(words[0], "-"):
			case assigns && !strings.ContainsAny(key, "/: "):
				if inv.env == nil {
					inv.env = map[string]string{}
				}
				inv.env[key] = value
				r.SetsPath = r.SetsPath || key == "PATH"
			case operands > 0:
				operands--
			default:
				break options
			}
		}
		if name == "xargs" && len(words) > 0 {
			words = slices.Concat(words, strings.Fields(inv.input+" "+inv.piped))
			r.work += 16 * len(words)
			inv.open, inv.input, inv.piped = true, "", ""
		}
		if inv.words = words; r.work > maxWork {
			inv.words = nil
		}
	}
}

// command names the hosts of one simple command.
func (r *reader) command(inv invocation) {
	r.unwrap(&inv)
	if len(inv.words) == 0 {
		return
	}
	cmd := Command{Words: inv.words, Open: inv.open}
	if !r.inert && len(r.Commands) < maxCommands {
		r.Commands = append(r.Commands, cmd)
	}
	prog := cmd.Program()
	name, args := prog.Name(), prog.Args
	envUse := Send
	c, isClient := clientNamed(name)
	switch job := manager.Of(prog); {
	case isClient:
		r.client(c, args)
		// Both can take their addresses from their input.
		if name == "curl" && slices.ContainsFunc(args, func(arg string) bool { return arg == "-K" || arg == "-K-" || arg == "--config" }) {
			r.text(inv.input+"\n"+inv.piped, Send)
		} else if name == "wget" {
			r.text(inv.input+"\n"+inv.piped, Read)
		}
	case name == "find":
		r.find(args)
	case job.Family != "" && job.Family != manager.Forge:
		envUse = r.manager(job, name, args)
	case argv.IsShell(name) || name == "eval":
		r.subshell(name, args, inv)
	case argv.IsInterpreter(name):
		for _, arg := range args {
			r.code(arg)
		}
		r.code(inv.input + "\n" + inv.piped)
	case slices.Contains([]string{"docker", "podman", "nerdctl", "skopeo", "crane", "oras", "buildah", "helm"}, name):
		r.images(args)
	case slices.Contains([]string{"echo", "printf", "cat", "tee", "apply_patch"}, name):
		r.written(name, args, inv)
	case slices.Contains([]string{"grep", "egrep", "rg", "ag", "ls", "test", "[", "true", ":", "head", "tail"}, name):
		r.each(args, Read)
	default:
		r.each(inv.words[:1], Send)
		r.arguments(args, prog.Interpreter != "" || strings.Contains(prog.Path, "/"))
		r.text(inv.input+"\n"+inv.piped, Send)
	}
	for _, key := range slices.Sorted(maps.Keys(inv.env)) {
		r.variable(key, inv.env[key], envUse)
	}
}

// find reads the commands that find runs.
func (r *reader) find(args []string) {
	r.each(args, Read)
	for {
		start := slices.IndexFunc(args, func(arg string) bool { return arg == "-exec" || arg == "-execdir" }) + 1
		length := slices.IndexFunc(args[start:], func(arg string) bool { return arg == ";" || arg == "+" })
		if start == 0 || length < 0 {
			return
		}
		words := args[start : start+length]
		r.nest(16*length, func() {
			r.command(invocation{words: words, open: slices.ContainsFunc(words, func(w string) bool { return !Literal(w) })})
		})
		args = args[start+length:]
	}
}

func (r *reader) each(words []string, use Use) {
	for _, w := range words {
		r.text(w, use)
	}
}

// variable names the hosts in a variable that a program will see.
func (r *reader) variable(name, value string, use Use) {
	r.work += len(value)
	upper := strings.ToUpper(name)
	if strings.Contains(upper, "REGISTRY") || strings.Contains(upper, "INDEX") || strings.Contains(upper, "MIRROR") || upper == "GOPROXY" {
		use = Read
	}
	r.text(value, use)
	if mayHoldHost(name) {
		r.bare(value, use)
	}
}

// arguments names the hosts given to a program that nothing is known about. A
// bare name counts after a flag such as --host, before a port, or as an operand
// of the project's own script.
func (r *reader) arguments(args []string, script bool) {
	for i, arg := range args {
		r.text(arg, Send)
		if key, value, ok := strings.Cut(arg, "="); ok && mayHoldHost(key) {
			r.bare(value, Send)
		}
		flagged := i > 0 && strings.HasPrefix(args[i-1], "-") && (isHostKey(args[i-1]) || strings.EqualFold(args[i-1], "-h"))
		if flagged || i+1 < len(args) && isPort(args[i+1]) || script {
			r.bare(arg, Send)
		}
	}
}

func (r *reader) subshell(name string, args []string, inv invocation) {
	script, inline := argv.ShellScript(args)
	if name == "eval" {
		script, inline = strings.Join(args, " "), true
	}
	vars := inv.vars
	if len(inv.env) > 0 {
		vars = map[string]string{}
		maps.Copy(vars, inv.vars)
		maps.Copy(vars, inv.env)
		r.work += 16 * len(vars)
	}
	if inline {
		if !r.inert && len(r.Nested) < maxCommands {
			r.Nested = append(r.Nested, script)
		}
		r.arguments(args[min(len(args), slices.Index(args, script)+1):], name != "eval")
	} else {
		script = inv.input + "\n" + inv.piped
		r.FeedsShell = r.FeedsShell || !r.inert && script != "\n"
		r.arguments(args, true)
	}
	r.shell(script, vars)
}

// written names the hosts in what a command prints. Text that goes to a file
// counts as that file's content.
func (r *reader) written(name string, args []string, inv invocation) {
	content := inv.input
	switch name {
	case "apply_patch":
		r.patch(content + strings.Join(args, "\n"))
		return
	case "echo", "printf":
		content = strings.Join(args, " ")
	case "tee":
		content += inv.piped
		if len(args) > 0 {
			inv.output = args[len(args)-1]
		}
	}
	if name == "printf" {
		content = strings.ReplaceAll(content, `\n`, "\n")
	}
	if inv.output == "" {
		r.text(content, Read)
	} else {
		r.file(inv.output, content)
	}
}

// manager names the hosts given to a package manager or git, and returns what
// its environment declares.
func (r *reader) manager(job manager.Job, name string, args []string) Use {
	runs := func(verbs ...string) bool {
		return slices.ContainsFunc(args[:min(len(args), 3)], func(arg string) bool { return slices.Contains(verbs, arg) })
	}
	if job.Family != manager.Git && (strings.HasSuffix(name, "px") || strings.HasSuffix(name, "vx") || name == "bunx" ||
		runs("run", "test", "start", "exec", "dlx", "dev", "x")) {
		// The arguments are for the program that it runs.
		if i := slices.IndexFunc(args, func(arg string) bool { _, ok := clientNamed(arg); return ok || arg == "python" }); i >= 0 {
			r.nest(16*len(args), func() {
				was := r.inert
				r.inert = true
				r.command(invocation{words: args[i:]})
				r.inert = was
			})
			args = args[:i]
		}
		for i, arg := range args {
			switch {
			case isSource(arg) || i > 0 && isSource(args[i-1]):
				r.text(arg, Read)
			case job.Family == "go" && strings.Contains(arg, "@"):
				r.module(arg)
			default:
				r.arguments(args[i:i+1], false)
			}
			if i > 0 && strings.HasPrefix(args[i-1], "-") && isHostKey(args[i-1]) {
				r.bare(arg, Send)
			}
		}
		return Send
	}
	// Reading is enough: a manager's own writes pass to any host that was said.
	for _, arg := range args {
		r.text(arg, Read)
		switch job.Family {
		case "go":
			r.module(arg)
		case manager.Git:
			// An scp-like remote without a user; a refspec's left side is no host.
			if before, _, ok := strings.Cut(arg, ":"); ok {
				r.bare(before, Read)
			}
		}
	}
	return Read
}

// isSource reports whether a flag says where packages come from.
func isSource(flag string) bool {
	return strings.HasPrefix(flag, "--registry") || strings.HasPrefix(flag, "--index") || strings.HasPrefix(flag, "--from")
}

// module names the host of a Go module path.
func (r *reader) module(arg string) {
	if i := strings.IndexAny(arg, "/@"); i > 0 && strings.Contains(arg[:i], ".") {
		if host := hostname.Canonical(arg[:i]); !hostname.IsAddress(host) {
			r.name(host, Read)
		}
	}
}

// images names the registries of container images and charts.
func (r *reader) images(args []string) {
	use := Read
	if slices.ContainsFunc(args, func(arg string) bool { return arg == "push" || arg == "login" || arg == "copy" || arg == "--push" }) {
		use = Send
	}
	for _, arg := range args {
		if first, _, ok := strings.Cut(arg, "/"); ok && !strings.Contains(arg, "://") {
			name, _, _ := strings.Cut(first, ":")
			if host := hostname.Canonical(name); strings.Contains(name, ".") && host != "" || name == "localhost" {
				r.name(host, use)
			}
			continue
		}
		r.text(arg, use)
		if slices.Contains(args[:min(len(args), 2)], "login") {
			r.bare(arg, use)
		}
	}
}
