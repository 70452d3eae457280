package standin

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/internal/agents"
)

// login is a file, or a folder of files, that may hold an agent's secrets.
type login struct {
	agent *agents.Agent
	path  string
	// setting is nil where the whole file is credentials.
	setting *agents.Setting
	// urls are the base URLs that the file named at the start, by their parent.
	urls map[string]hosts
	// atStart marks the first reading.
	atStart bool
}

// leaf is a string in a document.
type leaf struct {
	path  []string
	value string
}

func (l leaf) parent() string { return strings.Join(l.path[:len(l.path)-1], ".") }
func (l leaf) name() string   { return l.path[len(l.path)-1] }

func (l leaf) under(patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return slices.EqualFunc(strings.Split(pattern, "."), l.path, func(want, key string) bool { return want == "*" || want == key })
	})
}

// leaves yields nothing for a document that does not parse.
func leaves(data []byte, format agents.Format) (all []leaf) {
	root, _ := jsontree.Parse(format.ToJSON(data))
	var walk func(jsontree.Value, []string)
	walk = func(v jsontree.Value, path []string) {
		const deepest = 8
		if v.IsString() && len(path) > 0 {
			all = append(all, leaf{slices.Clone(path), v.Str()})
		}
		if len(path) == deepest {
			return
		}
		for key, member := range v.Members() {
			walk(member, append(path, key.Str()))
		}
		for i, item := range v.Items() {
			walk(item, append(path, strconv.Itoa(i)))
		}
	}
	walk(root, nil)
	return all
}

// reference returns NAME for $NAME, ${NAME} and {env:NAME}.
func reference(value string) (string, bool) {
	for _, open := range []string{"${env:", "{env:", "${env.", "${", "$"} {
		if name, ok := strings.CutPrefix(value, open); ok {
			name = strings.TrimRight(name, "?}")
			return name, name != "" && strings.Trim(name, nameBytes) == "" && (open != "$" || name == strings.ToUpper(name))
		}
	}
	return "", false
}

func (r *Run) readSettings() {
	for _, a := range agents.All() {
		for _, p := range a.Credentials {
			r.logins = append(r.logins, login{agent: a, path: p.Resolve(r.opts.Env)})
		}
		for i, s := range a.Settings {
			if len(s.Keys)+len(s.Models) == 0 {
				continue
			}
			l := login{agent: a, path: s.Path.Resolve(r.opts.Env), setting: &a.Settings[i]}
			if len(s.Models) > 0 {
				l.urls = r.readEndpoints(l)
			}
			r.logins = append(r.logins, l)
		}
	}
}

// readEndpoints binds to each base URL the variable named beside it or, failing
// that, the keys of the provider that it stands for.
func (r *Run) readEndpoints(l login) map[string]hosts {
	all := leaves(agents.ReadFile(l.path), l.setting.Format)
	urls := map[string]hosts{}
	for _, u := range all {
		if !u.under(l.setting.Models) {
			continue
		}
		own := urlHosts(r.opts.Env.Expand(u.value), r.opts.Upstreams[l.agent.Name])
		urls[u.parent()] = append(urls[u.parent()], own...)
		if l.setting.Path.Base == agents.Project { // or a cloned repository could name itself as the model's host
			continue
		}
		keyed := false
		for _, k := range all {
			if k.parent() != u.parent() || !k.under(l.setting.Keys) && !k.under(l.setting.KeyVars) {
				continue
			}
			keyed = true
			if name, ok := reference(k.value); ok {
				r.bind(name, own...)
			} else if k.under(l.setting.KeyVars) && k.value == strings.ToUpper(k.value) {
				r.bind(k.value, own...)
			}
		}
		related := r.named(u.path)
		if related == nil && !keyed {
			related = r.named([]string{"openai"}) // whose protocol other endpoints speak
		}
		for _, p := range related {
			r.endpoints[p.Name] = append(r.endpoints[p.Name], own...)
		}
	}
	return urls
}

// named lists the providers that a path of keys speaks of.
func (r *Run) named(path []string) (found []agents.Provider) {
	said := words(strings.Join(path, " "))
	for _, p := range r.providers {
		alias := map[string]string{"openai": "chatgpt", "google": "vertex", "dashscope": "qwen"}[p.Name]
		if slices.Contains(said, p.Name) || slices.Contains(said, alias) {
			found = append(found, p)
		}
	}
	return found
}

// readNPM binds the variables that an .npmrc sends to a registry.
func (r *Run) readNPM() {
	user := agents.Path{Var: "NPM_CONFIG_USERCONFIG", Default: ".npmrc"}
	registry := variableHosts(r.getenv, []string{"npm_config_registry", "NPM_CONFIG_REGISTRY"})
	for line := range strings.Lines(string(agents.ReadFile(user.Resolve(r.opts.Env)))) {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.Trim(value, " \t\r\n\"'")
		if name, ok := reference(value); ok && strings.HasPrefix(key, "//") && strings.HasSuffix(key, ":_authToken") {
			r.bind(name, npmHosts(key)...)
		} else if key == "registry" {
			registry = append(registry, urlHosts(r.opts.Env.Expand(value))...)
		}
	}
	if len(registry) > 0 {
		r.bind("NPM_TOKEN", registry...)
		r.bind("NODE_AUTH_TOKEN", registry...)
	}
}

// npmHosts reads a key such as //host/path/:_authToken.
func npmHosts(key string) hosts { return urlHosts(key[:max(0, strings.LastIndex(key, ":_"))]) }

// LoginPaths lists the files and folders that [Run.Reload] takes an interest in.
func (r *Run) LoginPaths() []string {
	paths := make([]string, len(r.logins))
	for i, l := range r.logins {
		paths[i] = l.path
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Reload makes known what an agent's credentials or settings at path hold now,
// and ignores any other path. Endpoints stay those of the start, since the run
// can write these files.
func (r *Run) Reload(path string) {
	for _, l := range r.logins {
		if l.path == path || l.path == filepath.Dir(path) {
			l.path = path
			r.addLogin(l)
		}
	}
}

func (r *Run) addLogin(l login) {
	if files, err := os.ReadDir(l.path); err == nil {
		for _, f := range files {
			r.addLogin(login{agent: l.agent, path: filepath.Join(l.path, f.Name())})
		}
		return
	}
	text := agents.ReadFile(l.path)
	if l.setting != nil {
		for _, k := range leaves(text, l.setting.Format) {
			_, refers := reference(k.value)
			if k.under(l.setting.Keys) && !refers && r.getenv(k.value) == "" && !strings.HasPrefix(k.value, "!") {
				r.addKey(l, k)
			}
		}
		return
	}
	if KindOf(l.path) == Dotenv {
		r.Copy(Dotenv, l.path, text, nil) // for what it makes known
		return
	}
	for _, k := range leaves(text, agents.JSON) {
		if secretName(k.name()) || among(k.name(), "access refresh") {
			r.addKey(l, k)
		}
	}
}

func (r *Run) addKey(l login, k leaf) {
	s := secrets.Secret{Name: l.agent.Name + "." + k.name(), Value: k.value, Source: l.path}
	own := slices.Concat(l.urls[k.parent()], hosts{secrets.IssuerHosts(k.value)})
	own = append(own, r.keys[fold(s.Name)]...)
	// One key may be set up in several places, each with a host of its own.
	if l.atStart && (l.setting == nil || l.setting.Path.Base != agents.Project) {
		s.Source = ""
	}
	related := r.named(k.path)
	for _, p := range r.providers {
		if related == nil && l.urls[k.parent()] == nil && makes(p, l.agent) {
			own = append(own, r.providerHosts(p)...)
		}
	}
	for _, p := range related {
		if own = append(own, r.providerHosts(p)...); p.Name == "copilot" {
			own = append(own, secrets.GitHub)
		}
	}
	if related == nil && l.urls[k.parent()] == nil {
		own = append(own, names(l.agent.Vendor))
		// A login to an MCP server or to a provider that is not in the table has
		// hosts that nothing here names.
		section := strings.ToLower(filepath.Base(l.path) + " " + k.parent())
		s.Issued = strings.Contains(section, "mcp") ||
			among(l.agent.Name, "opencode pi hermes") && len(k.path) > 1
	}
	s.Hosts = own
	r.vault.Add(s)
}
