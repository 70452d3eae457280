// Package point tells an agent where the gateway is, for a run that is not
// sealed. It writes nothing into an agent's settings.
package point

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/agents"
)

// Options are what a run knows before its command starts.
type Options struct {
	Args []string
	// Env is the host's, and Dir the command's working folder.
	Env agents.Env
	Dir string
	// Addr is the gateway's.
	Addr netip.AddrPort
	// Private is a folder of the run's own.
	Private string
	// Upstream and Codec are those of [guardrail], by agent.
	Upstream, Codec map[string]string
}

// Plan is how a command is pointed.
type Plan struct {
	Args []string
	// Env adds to the command's environment.
	Env []string
	// Files are to be shown to it, by path.
	Files map[string][]byte
	// Missed says why its model calls may pass the gateway by. It is nil if
	// they are led there.
	Missed error

	opts Options
	// bases holds the base URL behind each first segment of a path.
	bases map[string]base
}

type base struct {
	*url.URL
	agent string
}

// way is how one agent is pointed.
type way struct {
	by    string
	point func(p *Plan, a *agents.Agent) error
}

func wayOf(agent string) way {
	switch agent {
	case "claude-code":
		return way{"ANTHROPIC_BASE_URL", (*Plan).claudeCode}
	case "codex":
		return way{"a -c argument", (*Plan).codex}
	case "qwen-code":
		return way{"a copy of its model settings", (*Plan).qwenCode}
	case "droid":
		return way{"its own customModels and guardrail.listen", (*Plan).droid}
	}
	return way{}
}

// By names what points an agent, or is empty if nothing does.
func By(agent string) string { return wayOf(agent).by }

// Listening is the plan of a sealed run, which only answers at guardrail.listen.
func Listening(o Options) (*Plan, error) {
	p := &Plan{Args: o.Args, Files: map[string][]byte{}, opts: o, bases: map[string]base{}}
	for agent, upstream := range o.Upstream {
		u, err := p.parse(upstream)
		if err != nil {
			return nil, fmt.Errorf("guardrail.upstream of %s: %w", agent, err)
		}
		p.bases[agent] = base{u, agent}
	}
	return p, nil
}

// Pointing is the plan of a run that is not sealed.
func Pointing(o Options) (*Plan, error) {
	p, err := Listening(o)
	if err != nil {
		return nil, err
	}
	// The gateway refuses loopback, and minds the host's NO_PROXY itself.
	proxy, direct := "http://"+o.Addr.String(), "localhost,127.0.0.1,::1"
	p.Env = []string{
		"HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "NO_PROXY=" + direct,
		"http_proxy=" + proxy, "https_proxy=" + proxy, "no_proxy=" + direct,
	}
	p.Missed = errors.New("the command is no agent that rontye can point")
	if len(o.Args) > 0 {
		if a := agents.Recognize(&flow.Process{Exe: o.Args[0], Args: o.Args}); a != nil && By(a.Name) != "" {
			p.Missed = wayOf(a.Name).point(p, a)
		}
	}
	return p, nil
}

// Bases lists the URLs that the gateway stands in for.
func (p *Plan) Bases() (all []*url.URL) {
	for _, b := range p.bases {
		all = append(all, b.URL)
	}
	return all
}

// Route implements [gateway.Endpoint]'s. A path's first segment names the base,
// or else the agent that asks does.
func (p *Plan) Route(by *flow.Process, r *http.Request) (gateway.Route, error) {
	rest := r.RequestURI
	if !strings.HasPrefix(rest, "/") {
		return gateway.Route{}, errors.New("this address takes only paths and proxy requests")
	}
	end := 1 + strings.IndexAny(rest[1:]+"/", "/?")
	b, ok := p.bases[rest[1:end]]
	if ok {
		rest = rest[end:]
	} else if agent := p.asker(by, r); p.opts.Upstream[agent] != "" {
		b = p.bases[agent]
	} else {
		return gateway.Route{}, fmt.Errorf("guardrail.upstream has no base URL for %s", cmp.Or(agent, "this program"))
	}
	return gateway.Route{Base: b.URL, Rest: rest, Codec: p.opts.Codec[b.agent]}, nil
}

// asker names the agent behind a request. A program that is none gets the only
// upstream, but a known agent's key never goes to that of another.
func (p *Plan) asker(by *flow.Process, r *http.Request) string {
	var a *agents.Agent
	if by != nil {
		if a = agents.Recognize(by); a == nil && p.opts.Upstream[by.Name()] != "" {
			return by.Name()
		}
	}
	if a = cmp.Or(a, agents.ByUserAgent(r.UserAgent())); a != nil {
		return a.Name
	}
	for name := range p.opts.Upstream {
		if len(p.opts.Upstream) == 1 {
			return name
		}
	}
	return ""
}

func (p *Plan) parse(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("it is not an http or https URL")
	case u.User != nil:
		return nil, errors.New("it holds a password")
	case p.isGateway(text):
		return nil, errors.New("it is the gateway's own address")
	}
	return u, nil
}

func (p *Plan) isGateway(text string) bool {
	u, err := url.Parse(strings.TrimSpace(text))
	return err == nil && u.Port() == strconv.Itoa(int(p.opts.Addr.Port())) &&
		(u.Hostname() == p.opts.Addr.Addr().String() || strings.EqualFold(u.Hostname(), "localhost"))
}

// lead returns the gateway's URL that stands for an agent's base URL.
// guardrail.upstream takes the place of whatever the agent would choose.
func (p *Plan) lead(agent, chosen string) (string, error) {
	name := agent
	if p.opts.Upstream[agent] == "" {
		u, err := p.parse(chosen)
		if err != nil {
			return "", fmt.Errorf("the base URL of %s cannot be pointed: %w", agent, err)
		}
		for n := 2; p.bases[name].URL != nil && *p.bases[name].URL != *u; n++ {
			name = agent + "-" + strconv.Itoa(n)
		}
		p.bases[name] = base{u, agent}
	}
	return "http://" + p.opts.Addr.String() + "/" + name, nil
}

// option returns the value of the last of these flags in the command line.
func (p *Plan) option(names ...string) (value string) {
	for i, arg := range p.Args {
		if name, attached, ok := strings.Cut(arg, "="); ok && slices.Contains(names, name) {
			value = attached
		} else if slices.Contains(names, arg) && i+1 < len(p.Args) {
			value = p.Args[i+1]
		}
	}
	return value
}

// settings returns an agent's files that can name a model's base URL, as JSON,
// the strongest first.
func (p *Plan) settings(a *agents.Agent) (docs documents) {
	for _, s := range slices.Backward(a.Settings) {
		if len(s.Models) > 0 {
			docs = append(docs, s.Format.ToJSON(agents.ReadFile(s.Path.Resolve(p.opts.Env))))
		}
	}
	return docs
}

// credential returns the path of one of an agent's credential files.
func (p *Plan) credential(a *agents.Agent, name string) string {
	for _, c := range a.Credentials {
		if path := c.Resolve(p.opts.Env); filepath.Base(path) == name {
			return path
		}
	}
	return os.DevNull
}
