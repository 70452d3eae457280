package agents

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/classify/saiddid/said"
)

// maxGitFiles bounds the included files and submodules that are read.
const maxGitFiles = 64

// entry is a line of an INI-like file, with its section and key in lower case.
type entry struct {
	section, key, value string
}

// entries reads git's configuration, an .npmrc and their like.
func entries(data []byte) []entry {
	var all []entry
	section := ""
	for line := range strings.Lines(string(data)) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case line[0] == '[':
			section = strings.ToLower(strings.Trim(line, "[]"))
		default:
			key, value, _ := strings.Cut(line, "=")
			value, _, _ = strings.Cut(value, " #")
			all = append(all, entry{section, strings.ToLower(strings.TrimSpace(key)), strings.Trim(value, " \t\"'")})
		}
	}
	return all
}

func sshConfig() Path { return home().file(".ssh/config") }

// readGit reads the configuration of the repository that holds the project, of
// its submodules, and of the user.
func (s *Snapshot) readGit() {
	queue := []string{home().file(".gitconfig").Resolve(s.env), xdgConfig().file("git/config").Resolve(s.env)}
	if global := s.env.Getenv("GIT_CONFIG_GLOBAL"); global != "" {
		queue = []string{global}
	}
	if dir := s.gitDir(); dir != "" {
		queue = append(queue, filepath.Join(dir, "config"))
		modules, _ := os.ReadDir(filepath.Join(dir, "modules")) // most repositories have none
		for _, m := range modules {
			queue = append(queue, filepath.Join(dir, "modules", m.Name(), "config"))
		}
	}
	for ; len(queue) > 0 && len(s.git) < maxGitFiles; queue = queue[1:] {
		path := queue[0]
		if slices.Contains(s.git, path) {
			continue
		}
		s.git = append(s.git, path)
		for _, e := range entries(s.read(path)) {
			if strings.HasPrefix(e.section, "include") && e.key == "path" {
				queue = append(queue, s.beside(path, e.value))
			}
		}
	}
	s.read(sshConfig().Resolve(s.env))
}

// beside resolves a path that is written in a file.
func (s *Snapshot) beside(file, path string) string {
	path = strings.TrimSpace(path)
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(s.env.Home, rest)
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(file), path)
}

// gitDir returns the folder with the repository's configuration, or "".
func (s *Snapshot) gitDir() string {
	for dir := s.env.Project; ; dir = filepath.Dir(dir) {
		git := filepath.Join(dir, ".git")
		if _, err := os.Stat(git); err == nil {
			// In a linked worktree or a submodule, .git is a file.
			if target, ok := strings.CutPrefix(string(s.read(git)), "gitdir:"); ok {
				git = s.beside(git, target)
			}
			if common := filepath.Join(git, "commondir"); s.read(common) != nil {
				git = s.beside(common, string(s.read(common)))
			}
			return git
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
}

// remotes returns the hosts that git reaches for the configured remotes.
func (s *Snapshot) remotes() []string {
	var urls []string
	var rewrites []entry
	for _, path := range s.git {
		for _, e := range entries(s.files[path]) {
			switch kind, _, _ := strings.Cut(e.section, " "); {
			case kind == "url" && strings.HasSuffix(e.key, "insteadof"):
				rewrites = append(rewrites, e)
			case (kind == "remote" || kind == "submodule" || kind == "lfs") && strings.HasSuffix(e.key, "url"):
				urls = append(urls, e.value)
			}
		}
	}
	for _, url := range slices.Clone(urls) {
		for _, r := range rewrites {
			if rest, ok := strings.CutPrefix(url, r.value); ok {
				urls = append(urls, strings.Trim(strings.TrimPrefix(r.section, "url"), ` "`)+rest)
			}
		}
	}
	// Without a colon before any slash, a remote is a folder.
	hosts := hostsOf(slices.DeleteFunc(urls, func(url string) bool {
		before, _, ok := strings.Cut(url, ":")
		return !ok || strings.Contains(before, "/") || before == "file"
	}))
	var aliases []string
	for line := range strings.Lines(string(s.files[sshConfig().Resolve(s.env)])) {
		words := strings.Fields(strings.ToLower(strings.ReplaceAll(line, "=", " ")))
		switch {
		case len(words) < 2:
		case words[0] == "host" || words[0] == "match":
			aliases = words[1:]
		case words[0] == "hostname" && slices.ContainsFunc(hosts, func(h string) bool { return hostname.Match(aliases, h) }):
			hosts = append(hosts, hostname.Canonical(words[1]))
		}
	}
	return distinct(hosts)
}

func npmrcs() []Path {
	return []Path{project().file(".npmrc"), {Var: "NPM_CONFIG_USERCONFIG", Default: ".npmrc", Shape: File}}
}

// registryFiles are the files in which every URL is a package registry's.
func registryFiles() []Path {
	cargo := located("CARGO_HOME", ".cargo")
	return append(npmrcs(),
		project().file(".yarnrc"), project().file(".yarnrc.yml"), home().file(".yarnrc"), home().file(".yarnrc.yml"),
		project().file("bunfig.toml"), home().file(".bunfig.toml"),
		Path{Var: "PIP_CONFIG_FILE", Default: ".pip/pip.conf", Shape: File}, xdgConfig().file("pip/pip.conf"), etc().file("pip.conf"),
		home().file(".pypirc"), project().file("uv.toml"), xdgConfig().file("uv/uv.toml"), home().file(".condarc"),
		cargo.file("config.toml"), project().file(".cargo/config.toml"), xdgConfig().file("go/env"), home().file(".gemrc"),
		project().file("package.json"),
	)
}

// registries returns the hosts of every configured registry, and of npm's
// default one.
func (s *Snapshot) registries() (all, npm []string) {
	npm = s.variables([]string{"npm_config_registry", "NPM_CONFIG_REGISTRY", "BUN_CONFIG_REGISTRY"})
	for _, p := range npmrcs() {
		for _, e := range entries(s.files[p.Resolve(s.env)]) {
			if e.key == "registry" {
				npm = append(npm, s.env.Expand(e.value))
			} else if strings.HasPrefix(e.key, "//") { // a login, which names the default registry too
				all = append(all, hostname.Of(e.key[2:]))
			}
		}
	}
	npm = hostsOf(npm)
	texts := s.variables([]string{
		"YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "UV_INDEX_URL",
		"UV_DEFAULT_INDEX", "UV_PUBLISH_URL", "TWINE_REPOSITORY_URL", "GOPROXY", "GOSUMDB", "RUSTUP_DIST_SERVER",
	})
	for _, p := range registryFiles() {
		data := s.files[p.Resolve(s.env)]
		if p.Rel == "package.json" {
			texts = append(texts, s.values(document(data, JSON), []string{"publishConfig.registry"})...)
			continue
		}
		for line := range strings.Lines(string(data)) {
			if line = strings.TrimSpace(line); !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, ";") {
				texts = append(texts, line)
			}
		}
	}
	return distinct(slices.Concat(all, npm, said.URLs(strings.Join(texts, "\n")))), npm
}
