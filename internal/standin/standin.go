// Package standin decides what a run holds in place of the user's secrets: in
// its environment, and in files that mix settings with secrets.
package standin

import (
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/policy"
)

// judgeKey never enters a run.
const judgeKey = "OGR_API_KEY"

// Options is where a run starts from.
type Options struct {
	// Environ is the host's environment.
	Environ []string
	// Env locates the agents' files. Its Getenv is not used.
	Env agents.Env
	// Bind is [secrets.bind].
	Bind map[string][]*policy.Rule
	// Upstreams are base URLs from rontye's own configuration, by agent. Each may
	// be sent any provider's key, and those in its agent's settings.
	Upstreams map[string]string
}

// Run holds what was configured at the start. It is safe for concurrent use.
type Run struct {
	vault *secrets.Vault
	opts  Options
	vars  map[string]string
	// keys are the hosts of each variable that holds a stand-in.
	keys map[string]hosts
	// endpoints are the base URLs configured for each provider.
	endpoints map[string]hosts
	providers []agents.Provider
	logins    []login
}

// New reads the settings that name endpoints, so call it before the command
// starts. The rest is left for the vault to load on first need.
func New(vault *secrets.Vault, opts Options) *Run {
	r := &Run{
		vault: vault, opts: opts, providers: agents.Providers(),
		vars: make(map[string]string, len(opts.Environ)), keys: map[string]hosts{}, endpoints: map[string]hosts{},
	}
	for _, pair := range opts.Environ {
		name, value, _ := strings.Cut(pair, "=")
		r.vars[fold(name)] = value
	}
	r.opts.Env.Getenv = r.getenv
	for _, p := range r.providers {
		r.endpoints[p.Name] = slices.Concat(urlHosts(slices.Collect(maps.Values(opts.Upstreams))...), variableHosts(r.getenv, p.BaseURLVars))
	}
	r.readSettings()
	r.readNPM()
	r.bindKeys()
	vault.Defer(r.addEnviron)
	vault.Defer(func() {
		for _, l := range r.logins {
			l.atStart = true
			r.addLogin(l)
		}
	})
	return r
}

func fold(name string) string {
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

func (r *Run) getenv(name string) string { return r.vars[fold(name)] }

func (r *Run) bind(name string, to ...secrets.Hosts) {
	r.keys[fold(name)] = append(r.keys[fold(name)], to...)
}

func (r *Run) bindKeys() {
	for _, p := range r.providers {
		own := r.providerHosts(p)
		for _, name := range p.KeyVars {
			r.bind(name, own...)
			// Some agents take another provider's key from OPENAI_API_KEY.
			if value := r.getenv(name); value != "" && len(r.endpoints[p.Name]) == 0 {
				r.bind(name, secrets.IssuerHosts(value))
			}
		}
	}
	for _, s := range services() {
		own := append(variableHosts(r.getenv, strings.Fields(s.hostVars)), s.hosts)
		for name := range strings.FieldsSeq(s.keyVars) {
			r.bind(name, own...)
		}
	}
	for name, rules := range r.opts.Bind {
		r.bind(name, policy.NewHostSet(rules...))
	}
}

// providerHosts are a provider's own, its agent's, and its configured endpoints.
func (r *Run) providerHosts(p agents.Provider) hosts {
	own := append(hosts{names(p.Hosts)}, r.endpoints[p.Name]...)
	for _, a := range agents.All() {
		if makes(p, a) {
			own = append(own, names(a.Vendor))
		}
	}
	return own
}

// makes reports whether the agent is the provider's own.
func makes(p agents.Provider, a *agents.Agent) bool {
	return len(p.Hosts) > 0 && slices.ContainsFunc(a.Vendor, func(v string) bool {
		return v == p.Hosts[0] || v[0] == '*' && strings.HasSuffix(p.Hosts[0], v[1:])
	})
}

// Environ is the run's environment. Keys whose hosts are known hold stand-ins.
// Other secrets stay, since nothing could swap them, and are known to the vault.
func (r *Run) Environ() []string {
	const shortest = 8 // below this, a key is a dummy for a local server
	env := make([]string, 0, len(r.opts.Environ))
	swapped := map[string]string{}
	for _, pair := range r.opts.Environ {
		name, value, _ := strings.Cut(pair, "=")
		own, bound := r.keys[fold(name)]
		switch {
		case fold(name) == judgeKey:
			continue
		case bound && (len(value) >= shortest || r.opts.Bind[name] != nil):
			s := secrets.Secret{Name: name, Value: value, Hosts: own}
			r.vault.Add(s)
			swapped[value] = r.vault.StandIn(s)
			pair = name + "=" + swapped[value]
		}
		env = append(env, pair)
	}
	// A copy under another name would give the value away.
	for i, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if standIn, ok := swapped[value]; ok && secrets.Strong(value) {
			env[i] = name + "=" + standIn
		} else if value == r.getenv(judgeKey) && secrets.Strong(value) {
			env[i] = name + "=" + r.vault.StandIn(secrets.Secret{Name: name, Value: value})
		}
	}
	return env
}

// addEnviron makes known the secrets that stay in the environment.
func (r *Run) addEnviron() {
	for _, pair := range r.opts.Environ {
		name, value, _ := strings.Cut(pair, "=")
		if _, bound := r.keys[fold(name)]; bound || name == "AWS_ACCESS_KEY_ID" {
			continue
		}
		if holdsSecret(name, value) || secrets.Detect([]byte(value)) != nil {
			r.vault.Add(secrets.Secret{Name: name, Value: value, Hosts: guessHosts(name, value, r.getenv)})
		}
	}
	// Every signed request carries the key's id, to whichever store it is for.
	r.vault.Add(secrets.Secret{Name: "AWS_ACCESS_KEY_ID", Value: r.getenv("AWS_ACCESS_KEY_ID"), Hosts: awsHosts(r.getenv), Issued: true})
}
