// Package argv says which program an argument list runs, looking through
// interpreters: "node /usr/bin/npm ci" and "python3 -m pip list" run npm and
// pip.
package argv

import (
	"slices"
	"strings"
)

// Program is what an argument list runs.
type Program struct {
	// Path is the executable, the script given to an interpreter, or the name
	// of a Python module, with forward slashes.
	Path string
	// Args are the program's own arguments.
	Args []string
	// Interpreter is the Name of the interpreter that was looked through.
	Interpreter string
	// Module marks "python -m".
	Module bool
	// Preloaded means that the interpreter was told to run other code first.
	Preloaded bool
}

// Name is the Name of the program's path.
func (p Program) Name() string { return Name(p.Path) }

// Name reduces a path to the name under which tables know a program: no
// folder, no script or Windows extension, and no version after python or pip.
func Name(path string) string {
	name := path[strings.LastIndexAny(path, `/\`)+1:]
	if i := strings.LastIndexByte(name, '.'); i > 0 {
		switch name[i:] {
		case ".exe", ".cmd", ".js", ".cjs", ".mjs", ".py":
			name = name[:i]
		}
	}
	switch bare := strings.TrimRight(name, "0123456789."); bare {
	case "python", "pypy":
		return "python"
	case "pip", "ruby", "php", "perl":
		return bare
	case "nodejs":
		return "node"
	}
	return name
}

// IsShell reports whether name is a POSIX-like shell.
func IsShell(name string) bool {
	switch name {
	case "sh", "bash", "dash", "zsh", "ksh", "mksh", "ash":
		return true
	}
	return false
}

// IsInterpreter reports whether name runs code that is given to it as text.
func IsInterpreter(name string) bool {
	return slices.Contains([]string{"python", "node", "ruby", "perl", "php", "deno", "bun"}, name)
}

// Resolve returns the program that exe runs when given args, whose first
// element is the program's name. An interpreter with inline code, or with no
// script, is itself the program.
func Resolve(exe string, args []string) Program {
	self := Program{Path: strings.ReplaceAll(exe, `\`, "/")}
	if len(args) > 0 {
		self.Args = args[1:]
	}
	name := Name(exe)
	var inline, valued, preload []string
	switch {
	case name == "node":
		inline = []string{"-e", "--eval", "-p", "--print", "-pe"}
		preload = []string{"-r", "--require", "--import", "--loader", "--experimental-loader"}
	case name == "bun":
		// Its first word is more often a verb than a script.
		if len(self.Args) == 0 || !strings.ContainsAny(self.Args[0], `/\.`) {
			return self
		}
	case name == "python":
		inline, valued = []string{"-c"}, []string{"-W", "-X"}
	case name == "ruby" || name == "perl":
		inline, preload = []string{"-e", "-E"}, []string{"-r", "-I"}
	case name == "php":
		inline, valued = []string{"-r"}, []string{"-d"}
	case IsShell(name):
		if _, ok := ShellScript(self.Args); ok {
			return self
		}
		valued = []string{"-o", "-O"}
	default:
		return self
	}
	p := Program{Interpreter: name}
	for i := 0; i < len(self.Args); i++ {
		arg := self.Args[i]
		flag, _, joined := strings.Cut(arg, "=")
		switch {
		case arg == "-" || slices.Contains(inline, flag):
			return self
		case name == "python" && arg == "-m":
			p.Module = true
		case slices.Contains(preload, flag):
			p.Preloaded = true
			if !joined {
				i++
			}
		case slices.Contains(valued, arg):
			i++
		case !strings.HasPrefix(arg, "-"):
			p.Path, p.Args = strings.ReplaceAll(arg, `\`, "/"), self.Args[i+1:]
			return p
		}
	}
	return self
}

// ShellScript returns the text that a shell's arguments give it with -c.
func ShellScript(args []string) (string, bool) {
	inline := false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-o" || arg == "-O" || arg == "+o" || arg == "+O":
			i++
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-"):
			inline = inline || strings.Contains(arg, "c")
			if strings.HasSuffix(arg, "o") { // as in -euo pipefail
				i++
			}
		case inline:
			return arg, true
		default:
			return "", false
		}
	}
	return "", false
}
