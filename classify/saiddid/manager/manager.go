// Package manager knows package managers and git: which verbs read and which
// write, and which programs each starts to do its own work, as opposed to a
// package's scripts.
package manager

import (
	"path"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/argv"
)

// Job is a package manager or git at work. The zero value is none.
type Job struct {
	// Family is the same for a manager and its aliases, such as npm and npx.
	Family string
	// Writes marks a verb that sends: push, publish, upload.
	Writes bool
}

// The families that have rules of their own.
const (
	Git   = "git"   // and its remote helpers
	Forge = "forge" // gh and glab
	JVM   = "jvm"   // Maven and Gradle
	NPM   = "npm"
)

// Of returns the job that a program does.
func Of(p argv.Program) Job {
	if p.Preloaded {
		return Job{}
	}
	// Managers that also run a project's code in their own process count only
	// with the verbs in only.
	var family, writes, only string
	switch name := p.Name(); name {
	case "git", "git-lfs":
		return Job{Family: Git, Writes: slices.Contains([]string{"push", "pre-push", "send-pack"}, gitVerb(p.Args)) ||
			slices.Contains([]string{"lfs", "subtree"}, gitVerb(p.Args)) && slices.Contains(p.Args, "push")}
	case "gh", "glab":
		// Even their questions are bodies, so no verb can be held to reading.
		return Job{Family: Forge, Writes: true}
	case "npm", "npm-cli", "pnpm", "yarn", "yarnpkg", "corepack":
		family, writes = NPM, "publish unpublish deprecate dist-tag login adduser logout owner access token"
	case "npx", "npx-cli", "pnpx", "bunx":
		family = NPM
	case "bun":
		family, writes, only = NPM, "publish", "install i add a update remove outdated audit info pm x create publish"
	case "deno":
		family, writes, only = "deno", "publish", "install add cache outdated publish"
	case "pip", "__pip-runner__", "pipx", "pipenv", "pip-compile", "pip-sync", "uvx":
		family = "pip"
	case "uv", "poetry", "pdm", "hatch", "twine":
		family, writes = "pip", "publish upload"
	case "conda", "mamba", "micromamba", "pixi":
		family = "conda"
	case "cargo", "rustup":
		family, writes = "cargo", "publish yank owner"
	case "apt", "apt-get", "aptitude":
		family = "apt"
	case "gem":
		family, writes = "gem", "push yank"
	case "bundle", "bundler":
		family, only = "gem", "install update add lock outdated cache"
	case "mvn", "mvnw", "gradle", "gradlew":
		family, writes = JVM, "deploy publish"
	case "go", "apk", "dnf", "yum", "pacman", "zypper", "brew", "composer":
		family = name
	default:
		if !strings.HasPrefix(name, "yarn-") || !strings.Contains(p.Path, "/.yarn/releases/") {
			return Job{}
		}
		family = NPM
	}
	verb := Verb(p)
	if only != "" && verb != "" && !slices.Contains(strings.Fields(only), verb) {
		return Job{}
	}
	// A flag's value can come before the verb, so any operand may be it. What
	// follows a verb that installs or runs is a package's name, though.
	job := Job{Family: family}
	if !slices.Contains([]string{"install", "i", "add", "run", "exec", "view", "info"}, verb) {
		verbs := strings.Fields(writes)
		job.Writes = slices.ContainsFunc(p.Args, func(arg string) bool { return slices.Contains(verbs, arg) })
	}
	return job
}

// Verb returns a program's subcommand, or else its first operand.
func Verb(p argv.Program) string {
	if p.Name() == "git" {
		return gitVerb(p.Args)
	}
	for _, arg := range p.Args {
		if !strings.HasPrefix(arg, "-") {
			return arg
		}
	}
	return ""
}

func gitVerb(args []string) string {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-C" || arg == "-c" || arg == "--git-dir" || arg == "--work-tree" || arg == "--namespace":
			i++
		case !strings.HasPrefix(arg, "-"):
			return arg
		}
	}
	return ""
}

// Installed reports whether a program lies where installed programs do. Inside
// the project, which anyone may have written, only the managers that projects
// really carry count.
func Installed(p argv.Program, exe string, inProject bool) bool {
	file := p.Path
	if p.Module {
		file = strings.ReplaceAll(exe, `\`, "/")
	}
	dir, name := path.Base(path.Dir(file)), p.Name()
	switch {
	case name == "mvnw" || name == "gradlew" || strings.Contains(file, "/.yarn/releases/"):
		return true
	case name == "__pip-runner__" || name == "pip" && dir == "site-packages":
		return strings.Contains(file, "-packages/pip")
	case inProject && Of(p).Family == "pip": // a virtual environment
		return dir == "bin" || dir == "Scripts"
	case inProject:
		return (name == "pnpm" || name == "yarn") && strings.Contains(file, "node_modules/")
	}
	return slices.Contains([]string{"bin", "sbin", ".bin", "shims", "Scripts", "cmd", "git-core", "methods", "dist", "condabin"}, dir)
}

// Helper returns the job of a program that j's own process started, if the
// program is a part of j: a remote helper, a download method, git fetching a
// dependency. A script, a hook or a build step has none.
func (j Job) Helper(p argv.Program) Job {
	name := p.Name()
	switch other := Of(p); {
	case j.Family == "":
		return Job{}
	case j.Becomes(p):
		return j
	case other.Family == Git && (!other.Writes || j.Family == Forge) && j.Family != "apt":
		return other
	case j.Family == Git && (Transport(p) || strings.HasPrefix(name, "git-") && strings.Contains(p.Path, "/git-core/")),
		j.Family == "apt" && strings.Contains(p.Path, "/apt/methods/"),
		j.Family == "brew" && (name == "curl" || name == "brew.sh" || name == "brew.rb"):
		return j
	}
	return Job{}
}

// Transport reports whether git would run p through a shell to reach a remote:
// ssh asking for one of git's services, or git-lfs as a filter.
func Transport(p argv.Program) bool {
	switch p.Name() {
	case "git-lfs":
		return true
	case "ssh":
		return slices.Contains(p.Args, "-G") || len(p.Args) > 0 && strings.HasPrefix(p.Args[len(p.Args)-1], "git-")
	}
	return false
}

// Becomes reports whether j's launcher, by exec, turns into p.
func (j Job) Becomes(p argv.Program) bool {
	return Of(p).Family == j.Family || j.Family == JVM && p.Name() == "java" && slices.ContainsFunc(p.Args, isBuildMain)
}

// isBuildMain tells the JVM of a build tool or its daemon from one that runs tests.
func isBuildMain(arg string) bool {
	return slices.ContainsFunc([]string{
		".classworlds.launcher.Launcher", ".MavenWrapperMain", ".GradleMain", ".GradleDaemon", ".GradleWrapperMain", "/gradle-wrapper.jar",
	}, func(main string) bool { return strings.HasSuffix(arg, main) }) || strings.HasPrefix(path.Base(arg), "gradle-gradle-cli-main-")
}

// Artifact reports whether a path is that of a file in a Maven repository, or
// of a build tool's own archive.
func Artifact(requestPath string) bool {
	return slices.Contains(strings.Fields(".pom .jar .aar .war .klib .module .xml .sha1 .sha256 .sha512 .md5 .asc .zip .gz .exe"), path.Ext(requestPath))
}

// ForgeOf returns the host of the repositories whose API is at host, and whether
// it is one that gh or glab uses when nothing says otherwise.
func ForgeOf(host string) (forge string, standard bool) {
	forge = strings.TrimPrefix(strings.TrimPrefix(host, "api."), "uploads.")
	return forge, forge == "github.com" || forge == "gitlab.com"
}

// RunsTasks reports whether a program runs commands that the project spells out.
func RunsTasks(p argv.Program) bool {
	if Of(p).Family == NPM {
		return slices.Contains([]string{"run", "run-script", "test", "start"}, Verb(p))
	}
	return slices.Contains([]string{"make", "gmake", "just"}, p.Name())
}

// Steers reports whether a task's word could send a manager to another source.
func Steers(word string) bool {
	word = strings.ToLower(word)
	return slices.ContainsFunc([]string{"://", "git@", "registry", "index-url", "index_", "_index", "--index", "proxy", "config", "eval"},
		func(sign string) bool { return strings.Contains(word, sign) })
}

// Asks reports whether a request with a body to this path is one of the
// questions that managers ask in order to read.
func Asks(requestPath string) bool {
	return strings.HasSuffix(requestPath, "/git-upload-pack") ||
		strings.HasSuffix(requestPath, "/objects/batch") ||
		strings.Contains(requestPath, "/-/npm/v1/security/")
}
