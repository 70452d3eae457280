package agents

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/BurntSushi/toml"
	"github.com/goccy/go-yaml"
	"github.com/tidwall/gjson"
	"github.com/tidwall/pretty"

	"github.com/rontye/rontye/classify/saiddid/hostname"
)

// maxFile is the size past which a settings file counts as absent.
const maxFile = 32 << 20

// Snapshot is the agents' settings and the project's sources as they were when
// it was taken. Files are read at once, since the run may change them, and
// parsed on first use. A file that cannot be read or parsed names nothing.
type Snapshot struct {
	env   Env
	files map[string][]byte
	git   []string // the paths of git's configuration files
	// Configured returns what the files and variables say.
	Configured func() Configured
}

// Configured is what a [Snapshot] names. Hosts are canonical.
type Configured struct {
	// MCP are the hosts of remote MCP servers, by the name of the agent.
	MCP map[string][]string
	// Models are the hosts of model base URLs.
	Models []string
	// Keys are the model keys and logins. They are secrets.
	Keys []string
	// Remotes are the hosts of the project's git remotes.
	Remotes []string
	// Registries are the hosts of package registries. NPM are those of them
	// that are set as npm's default.
	Registries, NPM []string
}

// Take reads the files. Call it before the run's command starts.
func Take(env Env) *Snapshot {
	s := &Snapshot{env: env, files: map[string][]byte{}}
	for _, a := range All() {
		for _, setting := range a.Settings {
			s.read(setting.Path.Resolve(env))
		}
		for _, p := range a.Credentials {
			if p.Shape == File {
				s.read(p.Resolve(env))
			}
		}
	}
	for _, p := range registryFiles() {
		s.read(p.Resolve(env))
	}
	s.readGit()
	s.Configured = sync.OnceValue(s.parse)
	return s
}

// Getenv reads the environment of the start.
func (s *Snapshot) Getenv(name string) string { return s.env.Getenv(name) }

func (s *Snapshot) read(path string) []byte {
	data, seen := s.files[path]
	if !seen {
		data = ReadFile(path)
		s.files[path] = data
	}
	return data
}

// ReadFile returns a file's text, or nil. A project can hold a FIFO or a link
// to a device under any name, and neither may stall the start.
func ReadFile(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	var buf bytes.Buffer
	if info, err := f.Stat(); err == nil {
		buf.Grow(int(info.Size()) + bytes.MinRead)
	}
	if _, err := buf.ReadFrom(io.LimitReader(f, maxFile)); err != nil {
		return nil
	}
	return bytes.TrimPrefix(buf.Bytes(), []byte("\uFEFF"))
}

func (s *Snapshot) parse() Configured {
	// opencode sends "public" for its free models.
	c := Configured{MCP: map[string][]string{}, Keys: []string{"public"}}
	for _, p := range Providers() {
		c.Keys = append(c.Keys, s.variables(p.KeyVars)...)
		c.Models = append(c.Models, hostsOf(s.variables(p.BaseURLVars))...)
	}
	for _, a := range All() {
		for _, setting := range a.Settings {
			doc := document(s.files[setting.Path.Resolve(s.env)], setting.Format)
			if mcp := hostsOf(s.values(doc, setting.MCP)); len(mcp) > 0 {
				c.MCP[a.Name] = distinct(append(c.MCP[a.Name], mcp...))
			}
			c.Models = append(c.Models, hostsOf(s.values(doc, setting.Models))...)
			c.Keys = slices.Concat(c.Keys, s.values(doc, setting.Keys), s.variables(s.values(doc, setting.KeyVars)))
		}
		for _, p := range a.Credentials {
			c.Keys = append(c.Keys, s.logins(s.files[p.Resolve(s.env)])...)
		}
	}
	c.Models, c.Keys = distinct(c.Models), distinct(c.Keys)
	c.Remotes = s.remotes()
	c.Registries, c.NPM = s.registries()
	return c
}

func (s *Snapshot) variables(names []string) []string {
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = s.env.Getenv(name)
	}
	return values
}

func hostsOf(urls []string) []string {
	hosts := make([]string, len(urls))
	for i, u := range urls {
		hosts[i] = hostname.Of(strings.TrimSpace(u))
	}
	return distinct(hosts)
}

// distinct sorts a list and drops what is empty or repeated.
func distinct(list []string) []string {
	list = slices.DeleteFunc(list, func(s string) bool { return s == "" })
	slices.Sort(list)
	return slices.Compact(list)
}

func document(data []byte, format Format) gjson.Result { return gjson.ParseBytes(format.ToJSON(data)) }

// ToJSON returns a file of this format as plain JSON, or nil if it is malformed.
func (f Format) ToJSON(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	var err error
	switch f {
	case JSON:
		data = pretty.Spec(data)
	case YAML:
		data, err = yaml.YAMLToJSON(data)
	case TOML:
		var tree map[string]any
		if err = toml.Unmarshal(data, &tree); err == nil {
			data, err = json.Marshal(tree)
		}
	}
	if err != nil {
		return nil
	}
	return data
}

// values returns the strings at the dotted keys, with variables filled in.
func (s *Snapshot) values(doc gjson.Result, keys []string) []string {
	var found []string
	for _, key := range keys {
		level := []gjson.Result{doc}
		for part := range strings.SplitSeq(key, ".") {
			if part == "$project" {
				part = s.env.Project
			}
			var next []gjson.Result
			for _, v := range level {
				if !v.IsObject() && !v.IsArray() {
					continue
				}
				v.ForEach(func(k, child gjson.Result) bool {
					if part == "*" || k.Str == part {
						next = append(next, child)
					}
					return true
				})
			}
			level = next
		}
		for _, v := range level {
			if v.Type == gjson.String {
				found = append(found, s.env.Expand(v.Str))
			}
		}
	}
	return found
}

// Expand fills in ${NAME}, ${NAME:-default} and opencode's {env:NAME}.
func (e Env) Expand(value string) string {
	value = strings.ReplaceAll(strings.ReplaceAll(value, "${env:", "${"), "{env:", "${")
	if !strings.Contains(value, "${") && !strings.HasPrefix(value, "$") {
		return value
	}
	return os.Expand(value, func(ref string) string {
		name, fallback, _ := strings.Cut(ref, ":-")
		if v := e.Getenv(name); v != "" {
			return v
		}
		return fallback
	})
}

// logins returns the tokens in a credential file, which is JSON or NAME=value.
func (s *Snapshot) logins(data []byte) []string {
	if gjson.ValidBytes(data) {
		var keys []string
		for _, field := range []string{"accessToken", "access_token", "access", "key", "apiKey", "api_key", "agent_key", "OPENAI_API_KEY", "refreshToken", "refresh_token", "refresh"} {
			keys = append(keys, field, "*."+field, "*.*."+field)
		}
		return s.values(gjson.ParseBytes(data), keys)
	}
	var keys []string
	for _, e := range entries(data) {
		if strings.HasSuffix(e.key, "_key") || strings.HasSuffix(e.key, "_token") {
			keys = append(keys, e.value)
		}
	}
	return keys
}
