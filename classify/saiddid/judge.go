package saiddid

import (
	"net/url"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/classify/saiddid/manager"
	"github.com/rontye/rontye/classify/saiddid/said"
	"github.com/rontye/rontye/flow"
)

// deed is a request, a connection or a lookup.
type deed struct {
	node  *node
	host  string
	port  uint16
	proto flow.Proto // "" unless it is a connection
	// method and path are set for a request.
	method, path string
	query        bool
	// sends means that it carries a body, or bytes that cannot be read.
	sends          bool
	listed, denied bool
	// enforce means that it is refused if it would be a finding.
	enforce bool
}

func (d deed) isLookup() bool { return d.method == "" && d.proto == "" }

// reads reports whether the deed only asks for something.
func (d deed) reads() bool {
	return !d.sends || d.node.job.Family != "" && manager.Asks(d.path)
}

func (e *Engine) expected(d deed) bool {
	return e.cfg.Expect != nil && e.cfg.Expect(d.host, d.port)
}

func (e *Engine) judge(d deed) Ticket {
	n := d.node
	use, ok := e.covered(d)
	if ok {
		return Ticket{Decision: allowed(), e: e, node: n, sent: d.sends}
	}
	kind := flow.Undeclared
	if use == said.Read {
		kind = flow.Upload
	}
	switch {
	case n.agent == nil:
		// Not judged, unless it turns out to be an agent or under one.
		return e.hold(d, kind, !d.enforce || e.openToAll(d))
	case d.denied && hostname.IsLoopback(d.host):
		// Perhaps a server of the run's own that is not up yet.
		return e.hold(d, kind, !d.enforce)
	case !d.enforce && e.mayBeAgents(d):
		return e.hold(d, kind, true)
	case d.listed && n.own && !n.agent.spoke && !d.sends:
		// The user allowed it, and it may be the model's endpoint.
		return e.hold(d, kind, true)
	}
	return e.find(d, kind, "")
}

// openToAll reports whether a process that is under no agent may go on under
// enforcement.
func (e *Engine) openToAll(d deed) bool {
	return d.listed || hostname.Match(e.atStart().Models, d.host) || !d.sends && e.configuredModel(d.host)
}

// mayBeAgents reports whether the deed could turn out to be an agent's own
// traffic, once its process has called a model.
func (e *Engine) mayBeAgents(d deed) bool {
	n := d.node
	if n.own {
		return !n.agent.spoke
	}
	if n.profile != nil && e.vendors(d, n.profile, &n.self().registry) {
		return true
	}
	return !d.sends && (n.agent.callsModelAt(d.host) || e.configuredModel(d.host))
}

// covered reports whether the deed is no finding, and what was declared of its
// host.
func (e *Engine) covered(d deed) (said.Use, bool) {
	n := d.node
	if n.agent == nil {
		return 0, e.expected(d)
	}
	use := n.agent.declared(d.host)
	if use == said.Send {
		return use, true
	}
	if n.job.Family != "" && e.managed(d, use) {
		return use, true
	}
	may := max(use, n.self().offered.get(d.host))
	return use, may == said.Send || d.reads() && (may == said.Read || d.follows()) || e.agentsOwn(d) || e.expected(d)
}

// follows reports whether the deed goes to an address just as a reply gave it.
func (d deed) follows() bool {
	links := &d.node.self().links
	if d.method == "" {
		return !d.isLookup() && links.get(said.Link{Host: d.host})
	}
	return links.get(said.NewLink(d.host, d.path, true)) || !d.query && links.get(said.NewLink(d.host, d.path, false))
}

// managed reports whether a package manager or git is doing what its verb does.
func (e *Engine) managed(d deed, use said.Use) bool {
	n := d.node
	reads := d.reads()
	if d.proto != "" && d.sends {
		// Of the protocols that cannot be read, only git's own are a manager's.
		if d.proto != flow.TCP || n.job.Family != manager.Git && d.port != 22 && d.port != 9418 {
			return false
		}
		reads = !n.job.Writes
	}
	// A push opens with a read, which must not reach a host that the push may not.
	pushes := n.job.Writes && (!reads || d.isLookup() || n.job.Family == manager.Git || n.job.Family == manager.NPM)
	commanded := n.started == byCall && n.call != nil
	switch {
	case pushes:
		return commanded && (use != 0 || e.source(d))
	case !reads:
		return false
	case use != 0, e.source(d):
		return true
	case n.job.Family == manager.JVM && d.proto == "" && (d.query || !manager.Artifact(d.path)):
		return false // build scripts and plugins run in the manager's own process
	case commanded:
		return true
	case n.started == byTask:
		// The host is taken for the manager's default registry. git has none, and
		// npm does not use its own once one is configured.
		return n.job.Family != manager.Git && n.job.Family != manager.Forge && (n.job.Family != manager.NPM || len(e.atStart().NPM) == 0)
	case n.helper && n.agent.profile != nil && hostname.Match(n.agent.profile.Updates, d.host):
		return true
	}
	// The agent installs a plugin or a local MCP server from wherever the
	// manager looks by default.
	return n.started == byCall && n.helper && n.job.Family != manager.Git && n.job.Family != manager.Forge &&
		!slices.ContainsFunc(n.prog.Args, func(arg string) bool { return strings.Contains(arg, "://") })
}

// source reports whether a manager was set to use d's host when the run began.
func (e *Engine) source(d deed) bool {
	sources := e.atStart().Sources
	if n := d.node; n.job.Family == manager.Forge {
		forge, standard := manager.ForgeOf(d.host)
		return n.started == byCall && (standard || hostname.Match(sources, forge))
	}
	return hostname.Match(sources, d.host)
}

// agentsOwn reports whether the deed is the agent's own business.
func (e *Engine) agentsOwn(d deed) bool {
	n, a := d.node, d.node.agent
	if !n.own && !n.helper {
		return false
	}
	if a.profile != nil && (e.vendors(d, a.profile, &a.registry) || hostname.Match(e.atStart().MCP[a.name], d.host)) {
		return true
	}
	return n.own && (a.models.get(d.host) || hostname.Match(e.atStart().Models, d.host) || !d.sends && e.configuredModel(d.host))
}

// vendors reports whether the deed talks to an agent's vendor, or reads its
// updates or packages. Where no npm registry is configured, the first host that
// is asked for one of its packages is taken for it, and kept in registry.
func (e *Engine) vendors(d deed, p *Profile, registry *string) bool {
	if hostname.Match(p.Vendor, d.host) || d.reads() && hostname.Match(p.Updates, d.host) {
		return true
	}
	audit := strings.Contains(d.path, "/-/npm/v1/security/")
	if len(p.Packages) == 0 || d.sends && !audit {
		return false
	}
	if npm := e.atStart().NPM; len(npm) > 0 {
		return hostname.Match(npm, d.host)
	}
	name, ok := packageOf(d.path)
	if *registry == "" && ok && !d.query && slices.ContainsFunc(p.Packages, func(own string) bool {
		return name == own || strings.HasSuffix(own, "/") && strings.HasPrefix(name, own)
	}) {
		*registry = d.host
	}
	return d.host == *registry && !d.query && (ok || audit || d.method == "")
}

// packageOf returns the package that a path of npm's registry protocol is
// about: /name, /name/version, /name/-/file or /-/package/name/dist-tags.
func packageOf(path string) (string, bool) {
	path, err := url.PathUnescape(strings.TrimPrefix(path, "/-/package"))
	if err != nil || len(path) < 2 || len(path) > 256 {
		return "", false
	}
	parts := strings.Split(path[1:], "/")
	n := 1
	if strings.HasPrefix(parts[0], "@") {
		n = 2
	}
	rest := len(parts) - n
	if rest < 0 || rest > 2 || rest == 2 && parts[n] != "-" {
		return "", false
	}
	return strings.Join(parts[:n], "/"), true
}
