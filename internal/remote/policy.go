package remote

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
)

// Policy is what a run asks of the far rontye, by option: a flag of run, such
// as "--enforce", or a key of the configuration, such as "said.expect".
type Policy struct {
	flags    map[string][]string
	settings map[string]any // each has the shape of its key
}

// Keys are the settings that travel as TOML.
func Keys() []string {
	return []string{
		"network.passthrough", "network.quic", "said.expect", "tools.deny", "secrets.mask", "secrets.bind",
		"guardrail.listen", "guardrail.upstream", "guardrail.codec",
	}
}

// NewPolicy takes the settings of this machine's files.
func NewPolicy(cfg *config.Config) *Policy {
	p := &Policy{flags: map[string][]string{}, settings: map[string]any{}}
	var passthrough []*policy.Rule
	for _, r := range cfg.Rules {
		switch r.Kind() {
		case policy.Allow:
			p.Flag("--allow-host", r.String())
		case policy.Deny:
			p.Flag("--deny-host", r.String())
		default:
			passthrough = append(passthrough, r)
		}
	}
	for flag, paths := range map[string][]string{
		"--deny-read": cfg.DenyRead, "--allow-read": cfg.AllowRead, "--allow-write": cfg.AllowWrite, "--allow-socket": cfg.AllowSockets,
	} {
		for _, path := range paths {
			p.Flag(flag, portable(cfg.Places, path))
		}
	}
	for flag, on := range map[string]bool{"--enforce": cfg.Enforce, "--enforce-said": cfg.EnforceSaid} {
		if on {
			p.Flag(flag, "true")
		}
	}
	for _, port := range cfg.Publish {
		p.Flag("--publish", strconv.Itoa(int(port.Host))+":"+strconv.Itoa(int(port.Inside)))
	}
	var tools []map[string]string
	for _, t := range cfg.DenyTools {
		rule := map[string]string{"name": t.Name, "reason": t.Reason}
		if t.Match != nil {
			rule["match"] = t.Match.String()
		}
		tools = append(tools, rule)
	}
	bind := map[string][]string{}
	for name, hosts := range cfg.Bind {
		bind[name] = patterns(hosts)
	}
	set := func(key string, value any, given bool) {
		if given {
			p.settings[key] = value
		}
	}
	set("network.passthrough", patterns(passthrough), len(passthrough) > 0)
	set("network.quic", "terminate", cfg.TerminateQUIC)
	set("said.expect", patterns(cfg.Expect), len(cfg.Expect) > 0)
	set("tools.deny", tools, len(tools) > 0)
	set("secrets.mask", false, !cfg.Mask)
	set("secrets.bind", bind, len(bind) > 0)
	set("guardrail.listen", cfg.Listen, cfg.Listen != "")
	set("guardrail.upstream", cfg.Upstream, len(cfg.Upstream) > 0)
	set("guardrail.codec", cfg.Codec, len(cfg.Codec) > 0)
	return p
}

func patterns(rules []*policy.Rule) (texts []string) {
	for _, r := range rules {
		texts = append(texts, r.String())
	}
	return texts
}

// inProject starts a path from the project's top, which only the far side can find.
// No argument holds this byte.
const inProject = "\x00"

// portable spells a path from the project or the home folder, so that it means
// the same on the other machine.
func portable(at config.Places, path string) string {
	if rel, err := filepath.Rel(at.Root, path); err == nil && filepath.IsLocal(rel) && at.Root != at.UserHome && at.Root != filepath.Dir(at.Root) {
		return inProject + filepath.ToSlash(rel)
	}
	if rel, err := filepath.Rel(at.UserHome, path); err == nil && filepath.IsLocal(rel) {
		return "~/" + filepath.ToSlash(rel)
	}
	return path
}

// Flag adds values of a flag.
func (p *Policy) Flag(name string, values ...string) {
	p.flags[name] = append(p.flags[name], values...)
}

// last is the value that counts for a flag that is not repeatable.
func (p *Policy) last(name string) string {
	if values := p.flags[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (p *Policy) judged() bool { return p.last("--judge") != "" && p.last("--judge") != "off" }

// lacking lists the options that the far rontye does not have, and reports
// whether the run may go on without them.
func (p *Policy) lacking(has []string) (lacks []string, tolerable bool) {
	lacks = slices.Concat(slices.Sorted(maps.Keys(p.flags)), slices.Sorted(maps.Keys(p.settings)))
	lacks = slices.DeleteFunc(lacks, func(option string) bool { return slices.Contains(has, option) })
	strict := p.judged() || slices.ContainsFunc([]string{"--seal", "--enforce", "--enforce-said"}, func(flag string) bool { return p.last(flag) == "true" })
	// Without one of these, even a run that only records would do what the user ruled out.
	vital := slices.ContainsFunc(lacks, func(option string) bool {
		return strings.Contains(option, "deny") || option == "--dry-run" || option == "--directory"
	})
	return lacks, len(lacks) == 0 || !strict && !vital
}

// request renders the policy, less the options in without.
func (p *Policy) request(without []string) (*Request, error) {
	r := &Request{Dir: []byte(p.last("--directory"))}
	for _, name := range slices.Sorted(maps.Keys(p.flags)) {
		for _, value := range p.flags[name] {
			if !slices.Contains(without, name) {
				r.Flags = append(r.Flags, []byte(name+"="+value))
			}
		}
	}
	tables := map[string]map[string]any{}
	for key, value := range p.settings {
		if table, name, _ := strings.Cut(key, "."); !slices.Contains(without, key) {
			if tables[table] == nil {
				tables[table] = map[string]any{}
			}
			tables[table][name] = value
		}
	}
	text, err := toml.Marshal(tables)
	r.Settings = string(text)
	return r, err
}
