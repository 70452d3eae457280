package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rontye/rontye/internal/policy"
)

// effect says whether an untrusted file may make a change.
type effect bool

const (
	tightens effect = true
	loosens  effect = false
)

// layer adds one source of settings to a Config. It checks every value, also
// those that it leaves out, so that trusting a file cannot break it.
type layer struct {
	*Config
	base    string // for relative paths
	trusted bool
	where   func(key, value string) string
	leftOut []string
	err     error // the first
}

func (c *Config) add(f *file, base string, trusted bool) error {
	l := layer{Config: c, base: base, trusted: trusted, where: func(key, value string) string {
		return f.position(strings.Split(key, "."), value) + ": " + key
	}}
	if v, ok := l.choice("mode", f.Mode, "observe", "enforce"); ok {
		set(&l, "mode", v == "enforce", &c.Enforce, v == "enforce")
	}
	l.network(f)
	l.paths("files.deny_read", tightens, &c.DenyRead, f.Files.DenyRead)
	l.paths("files.allow_read", loosens, &c.AllowRead, f.Files.AllowRead)
	l.paths("files.allow_write", loosens, &c.AllowWrite, f.Files.AllowWrite)
	l.paths("files.allow_sockets", loosens, &c.AllowSockets, f.Files.AllowSockets)
	if v := f.Said.Enforce; v != nil {
		set(&l, "said.enforce", effect(*v), &c.EnforceSaid, *v)
	}
	l.rules("said.expect", loosens, &c.Expect, policy.Member, f.Said.Expect)
	l.tools(f)
	l.secrets(f)
	l.guardrail(f)
	l.rules("gateway.intercept", loosens, &c.Intercept, policy.Member, f.Gateway.Intercept)
	l.address("gateway.metrics", &c.Metrics, f.Gateway.Metrics)
	if len(l.leftOut) > 0 {
		c.LeftOut = append(c.LeftOut, LeftOut{f.path, l.leftOut})
	}
	return l.err
}

func (l *layer) network(f *file) {
	n := f.Network
	l.rules("network.allow", loosens, &l.Rules, policy.Allow, n.Allow)
	l.rules("network.deny", tightens, &l.Rules, policy.Deny, n.Deny)
	l.rules("network.passthrough", loosens, &l.Rules, policy.Passthrough, n.Passthrough)
	if v, ok := l.choice("network.quic", n.QUIC, "block", "terminate"); ok {
		set(l, "network.quic", v == "block", &l.TerminateQUIC, v == "terminate")
	}
	for _, p := range n.Publish {
		if !slices.Contains(l.Publish, p) && l.may("network.publish", loosens) {
			l.Publish = append(l.Publish, p)
		}
	}
}

func (l *layer) tools(f *file) {
	for _, t := range f.Tools.Deny {
		rule := ToolRule{Name: strings.TrimSpace(t.Name), Reason: t.Reason}
		if rule.Name == "" && t.Match == "" {
			l.fail("tools.deny", "", errors.New("a rule needs a name or a match"))
		}
		if rule.Name == "" {
			rule.Name = "*"
		}
		if _, err := path.Match(rule.Name, ""); err != nil {
			l.fail("tools.deny", t.Name, fmt.Errorf("name %q: %w", t.Name, err))
		}
		if t.Match != "" {
			var err error
			if rule.Match, err = regexp.Compile(t.Match); err != nil {
				l.fail("tools.deny", t.Match, err)
			}
		}
		l.DenyTools = append(l.DenyTools, rule)
	}
}

func (l *layer) secrets(f *file) {
	if v := f.Secrets.Mask; v != nil {
		set(l, "secrets.mask", effect(*v), &l.Mask, *v)
	}
	// A binding says where a real secret may be sent.
	for _, name := range slices.Sorted(maps.Keys(f.Secrets.Bind)) {
		if name == "" || strings.ContainsAny(name, "=$ \x00") {
			l.fail("secrets.bind", "", fmt.Errorf("%q is not the name of a variable", name))
		}
		hosts := l.Bind[name]
		l.rules("secrets.bind", loosens, &hosts, policy.Member, f.Secrets.Bind[name])
		if l.may("secrets.bind", loosens) {
			l.Bind[name] = hosts
		}
	}
}

func (l *layer) guardrail(f *file) {
	g := f.Guardrail
	if v, ok := l.choice("guardrail.judge", g.Judge, "off", "record", "enforce"); ok {
		// Judging sends conversations to a third party, so a user's "off" stands.
		set(l, "guardrail.judge", v == "enforce" && l.Judge != "off", &l.Judge, v)
	}
	l.address("guardrail.listen", &l.Listen, g.Listen)
	for _, agent := range slices.Sorted(maps.Keys(g.Upstream)) {
		base := strings.TrimSpace(g.Upstream[agent])
		if u, err := url.Parse(base); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			l.fail("guardrail.upstream", base, fmt.Errorf("the value for %q is not an http or https URL", agent))
		}
		if l.may("guardrail.upstream", loosens) {
			l.Upstream[agent] = base
		}
	}
	// A wrong codec would blind the gateway to an agent's tool calls.
	for agent, codec := range g.Codec {
		codec, ok := l.choice("guardrail.codec", &codec, "anthropic.messages", "openai.chat", "openai.responses", "gemini.generate", "ollama.chat")
		if ok && l.may("guardrail.codec", loosens) {
			l.Codec[agent] = codec
		}
	}
}

func (l *layer) fail(key, value string, err error) {
	if l.err == nil {
		l.err = fmt.Errorf("%s: %w", l.where(key, value), err)
	}
}

// may reports whether this layer can make a change, and notes it if not.
func (l *layer) may(key string, e effect) bool {
	if l.trusted || e == tightens {
		return true
	}
	if !slices.Contains(l.leftOut, key) {
		l.leftOut = append(l.leftOut, key)
	}
	return false
}

func set[T comparable](l *layer, key string, e effect, field *T, v T) {
	if *field != v && l.may(key, e) {
		*field = v
	}
}

func (l *layer) choice(key string, written *string, choices ...string) (string, bool) {
	if written == nil {
		return "", false
	}
	v := strings.ToLower(strings.TrimSpace(*written))
	if !slices.Contains(choices, v) {
		l.fail(key, "", fmt.Errorf("%q is not one of %s", *written, strings.Join(choices, ", ")))
		return "", false
	}
	return v, true
}

func (l *layer) address(key string, field, written *string) {
	if written == nil {
		return
	}
	v := strings.TrimSpace(*written)
	_, port, err := net.SplitHostPort(v)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		l.fail(key, "", fmt.Errorf("%q is not HOST:PORT", v))
	}
	set(l, key, loosens, field, v)
}

func (l *layer) rules(key string, e effect, list *[]*policy.Rule, kind policy.Kind, patterns []string) {
	for _, pattern := range patterns {
		if rule, err := policy.ParseRule(kind, pattern); err != nil {
			l.fail(key, pattern, err)
		} else if l.may(key, e) {
			*list = append(*list, rule)
		}
	}
}

func (l *layer) paths(key string, e effect, list *[]string, paths []string) {
	for _, written := range paths {
		abs, err := l.Resolve(l.base, strings.TrimSpace(written))
		switch {
		case err != nil:
			l.fail(key, written, err)
		case strings.Contains(written, "*") && !strings.HasSuffix(key, "read") && !exists(abs):
			l.fail(key, written, fmt.Errorf("%q: this takes paths, not patterns; a folder covers all that is in it", written))
		case l.may(key, e):
			*list = append(*list, abs)
		}
	}
}
