// Package said reads a tool call's arguments for the hosts that they name and
// the commands that they run. Nothing is run, and nothing is looked up.
package said

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/classify/saiddid/argv"
	"github.com/rontye/rontye/classify/saiddid/hostname"
)

// Limits on one call. What lies past a limit names nothing.
const (
	MaxHosts    = 4096
	maxCommands = 1024
	maxDepth    = 16        // of JSON, and of shells within shells
	maxShell    = 128 << 10 // longer scripts are read as plain text
	maxWork     = 8 << 20   // bytes of expanded words and nested scripts
)

// Use is what a call declares of a host.
type Use uint8

// Each use includes the one before it.
const (
	Read Use = iota + 1
	Send
)

// Mention is a host that a call names.
type Mention struct {
	Host string
	Use  Use
}

// Command is a simple command in a call's shell text, less its wrappers.
type Command struct {
	// Words are the program and its arguments.
	Words []string
	// Open means that the real arguments may differ from Words, since some
	// come from a substitution, a pattern or xargs.
	Open bool
}

// Program is what the command runs.
func (c Command) Program() argv.Program { return argv.Resolve(c.Words[0], c.Words) }

// Plan is what a call says.
type Plan struct {
	// Hosts are canonical and distinct, in the order of their first mention.
	Hosts []Mention
	// Scripts are the texts that the agent will hand to a shell.
	Scripts []string
	// Nested are the texts that those give to further shells with -c.
	Nested []string
	// Commands are those of Scripts and Nested.
	Commands []Command
	// Written are the base names of the shell scripts that the call writes.
	Written []string
	// FeedsShell means that a shell reads a here-document of the call.
	FeedsShell bool
	// SetsPath means that the call changes PATH.
	SetsPath bool
	// Computed means that the call is a program that builds its commands.
	Computed bool
}

// reader gathers a Plan.
type reader struct {
	Plan
	index map[string]int
	depth int
	work  int
	// inert is set while reading a script that the call only writes down or
	// sends elsewhere: it names hosts, but starts no commands.
	inert bool
}

// Call reads a call. Its arguments are JSON, or the raw text of a free-form
// tool: JavaScript or a patch.
func Call(tool, args string) Plan {
	var r reader
	r.call(tool, args)
	return r.Plan
}

// Shell reads a shell script.
func Shell(script string) Plan {
	var r reader
	r.script(script)
	return r.Plan
}

// URLs returns the distinct hosts of the URLs in a text.
func URLs(text string) []string {
	var r reader
	r.urls(unescapeSlashes(text), func(string, string) Use { return Read })
	hosts := make([]string, len(r.Hosts))
	for i, m := range r.Hosts {
		hosts[i] = m.Host
	}
	return hosts
}

func (r *reader) name(host string, use Use) {
	if i, ok := r.index[host]; ok {
		r.Hosts[i].Use = max(r.Hosts[i].Use, use)
	} else if host != "" && len(r.Hosts) < MaxHosts {
		if r.index == nil {
			r.index = map[string]int{}
		}
		host = strings.Clone(host) // do not keep the whole call alive
		r.index[host] = len(r.Hosts)
		r.Hosts = append(r.Hosts, Mention{host, use})
	}
}

// nest runs read one level down, if the limits leave room for size more bytes.
func (r *reader) nest(size int, read func()) {
	if r.depth > 0 {
		r.work += size
	}
	if r.depth < maxDepth && (r.depth == 0 || r.work < maxWork) {
		r.depth++
		read()
		r.depth--
	}
}

func (r *reader) call(tool, args string) {
	switch trimmed := strings.TrimSpace(args); {
	case strings.HasPrefix(trimmed, "*** Begin Patch"):
		r.patch(trimmed)
	case strings.HasPrefix(trimmed, `{"`) || strings.HasPrefix(trimmed, "{") && strings.HasPrefix(strings.TrimSpace(trimmed[1:]), `"`):
		r.object(tool, gjson.Parse(trimmed))
	case strings.Contains(args, "tools.") || !isShellTool(tool):
		r.javascript(args)
	default:
		r.script(args)
	}
}

func isShellTool(tool string) bool { return hasWord(tool, "bash", "shell", "terminal") }

// object reads a tool's arguments, or an object among them.
func (r *reader) object(tool string, obj gjson.Result) {
	var keys []string
	var values []gjson.Result
	obj.ForEach(func(k, v gjson.Result) bool {
		keys = append(keys, strings.ToLower(strings.ReplaceAll(k.Str, "_", "")))
		values = append(values, v)
		return true
	})
	field := func(names ...string) gjson.Result {
		if i := slices.IndexFunc(keys, func(k string) bool { return slices.Contains(names, k) }); i >= 0 {
			return values[i]
		}
		return gjson.Result{}
	}
	// A wrapper carries another tool's name and arguments.
	if name, args := field("name", "tool", "toolname"), field("arguments", "parameters", "input"); name.Type == gjson.String && args.Exists() {
		r.nest(len(args.Raw), func() { r.call(name.Str, args.String()) })
		return
	}
	ctx := argument{tool: tool, use: toolUse(tool), file: field("filepath", "path", "file", "notebookpath").Str}
	if method := field("method").Str; !readMethod(method) || field("body", "data", "json", "form", "payload").String() != "" {
		ctx.use = Send
	} else if method != "" {
		ctx.use = Read
	}
	for i, key := range keys {
		ctx.key = key
		r.value(ctx, values[i])
	}
}

// argument is where a value stands in a call.
type argument struct {
	tool, key, file string
	use             Use
}

func (r *reader) value(a argument, v gjson.Result) {
	switch {
	case v.IsObject():
		r.nest(len(v.Raw), func() { r.object(a.tool, v) })
	case v.IsArray() && (a.key == "command" || a.key == "cmd" || a.key == "argv"):
		var words []string
		for _, w := range v.Array() {
			words = append(words, w.String())
		}
		if script, ok := argv.ShellScript(words[min(1, len(words)):]); ok && argv.IsShell(argv.Name(words[0])) {
			r.script(script)
		} else {
			r.command(invocation{words: words})
		}
	case v.IsArray():
		r.nest(len(v.Raw), func() {
			v.ForEach(func(_, item gjson.Result) bool { r.value(a, item); return true })
		})
	case v.Type == gjson.String:
		r.str(a, v.Str)
	}
}

func (r *reader) str(a argument, s string) {
	switch a.key {
	case "command", "cmd", "commands", "chars":
		r.script(s)
	case "oldstring", "oldstr", "oldtext", "filepath", "path", "workdir", "cwd", "directory", "dirpath":
		// What an edit takes out, and where a tool works, name no host.
	case "content", "contents", "newstring", "newstr", "newtext", "filetext", "newsource":
		r.file(a.file, s)
	case "patch", "patchtext", "input":
		switch {
		case strings.Contains(s, "*** Begin Patch"):
			r.patch(s)
		case strings.Contains(s, "tools."):
			r.javascript(s)
		default:
			r.text(s, a.use)
		}
	case "code", "script":
		if isShellTool(a.tool) {
			r.script(s)
		} else {
			r.code(s)
		}
	case "description", "summary", "risklevelreason", "justification", "explanation", "instruction":
		r.text(s, Read)
	case "url", "urls", "uri", "host", "hosts", "hostname", "domain", "endpoint", "baseurl":
		r.target(s, a.use)
	default:
		r.text(s, a.use)
	}
}

// toolUse is what a tool declares of the hosts in its plain arguments. A
// subagent's prompt declares reading only: its own calls say the rest.
func toolUse(tool string) Use {
	if !hasWord(tool, "post", "put", "send", "upload", "create", "update") && hasWord(tool,
		"fetch", "get", "read", "search", "download", "extract", "scrape", "crawl", "grep", "glob", "web",
		"agent", "task", "todo", "plan", "question") {
		return Read
	}
	return Send
}

// hasWord reports whether one of the words starts a part of a name in snake
// or camel case.
func hasWord(name string, words ...string) bool {
	lower := strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return min(r, 0x7f)
	}, name)
	ascii := len(lower) == len(name)
	for i := range len(lower) {
		starts := i == 0 || !isAlnum(lower[i-1]) || ascii && name[i] != lower[i]
		if starts && slices.ContainsFunc(words, func(w string) bool { return strings.HasPrefix(lower[i:], w) }) {
			return true
		}
	}
	return false
}

func readMethod(method string) bool {
	return slices.Contains([]string{"", "GET", "HEAD", "OPTIONS"}, strings.ToUpper(method))
}

// target reads a word that stands where a host or a URL must.
func (r *reader) target(word string, use Use) {
	scheme, _, isURL := strings.Cut(word, "://")
	switch {
	case isURL && isLocalScheme(scheme):
	case isURL:
		r.name(hostname.Of(word), schemeUse(scheme, use))
	default:
		r.name(hostname.Of(word), use)
	}
}
