// Package saiddid compares where an agent's tool calls said its processes
// would go with where they went.
//
// The engine does no I/O. The gateway asks before the first byte of each
// lookup, connection and request, and reports on the [Ticket] that it gets:
//
//	t := e.Request(saiddid.Request{…})
//	if !t.Allow { /* refuse with t.Rule and t.Hint */ }
//	t.ToolCall(call)        // a model's reply, before the call goes on
//	t.Redirect(status, location)
//	t.Done(bytesUp)
//
// Tool calls, findings and unverified traffic go to a [flow.Sink]. Hosts are in
// the form of [flow.Target]. All methods are safe for concurrent use.
package saiddid

import (
	"crypto/sha256"
	"sync"
	"time"
	"weak"

	"github.com/rontye/rontye/flow"
)

// Config is what an [Engine] knows before the run. Only Sink is required. The
// engine calls the sink and these functions with its lock held.
type Config struct {
	Sink flow.Sink
	// Enforce refuses whatever would be a finding.
	Enforce bool
	// Now is the clock that [flow.Process.Started] is read from.
	Now func() time.Time
	// Project is the project's folder, in which a program's name proves nothing.
	Project string
	// Hostname is the machine's own name, which many programs look up.
	Hostname string
	// Expect reports whether a host is never a finding. port is 0 for a lookup.
	Expect func(host string, port uint16) bool
	// Recognize returns the profile of the agent whose program a process runs,
	// or nil. It returns one pointer for one agent.
	Recognize func(*flow.Process) *Profile
	// Hint returns the profile that a User-Agent claims, or nil. It is asked
	// only about a model call whose process is unknown.
	Hint func(userAgent string) *Profile
	// Start is called once, when it is first needed.
	Start func() Start
}

// Profile is what is known of one agent. Hosts here and in [Start] are patterns
// for [hostname.Match].
type Profile struct {
	Name string
	// Vendor hosts take anything from the agent's own process and helpers;
	// Updates hosts only reads.
	Vendor, Updates []string
	// Packages are the npm packages that it reads for itself. A name that ends
	// in "/" is a scope.
	Packages []string
}

// Start is how things were configured when the run began.
type Start struct {
	// Providers are the known model providers' hosts.
	Providers []string
	// Models are the hosts of configured model base URLs.
	Models []string
	// MCP are the remote MCP servers' hosts, by the name of the agent.
	MCP map[string][]string
	// Sources are the hosts of git remotes and package registries.
	Sources []string
	// NPM are those of Sources that are the default npm registry, if any is set.
	NPM []string
	// Keys are the model keys that the run starts with.
	Keys []Key
}

// Key is the fingerprint of an API key or token.
type Key [16]byte

// Fingerprint returns the Key of a secret, which is given without a scheme
// such as "Bearer".
func Fingerprint(secret string) Key {
	sum := sha256.Sum256([]byte(secret))
	return Key(sum[:16])
}

// Lookup is a DNS query.
type Lookup struct {
	Process *flow.Process
	Host    string
	// Type is the query's type, such as 1 for A; 0 if unknown.
	Type uint16
	// Listed and Denied are the policy's answer: an allow rule matched, or the
	// policy refuses.
	Listed, Denied bool
	// Enforce is [Config.Enforce] for this one question, as in a nested run.
	Enforce bool
}

// Conn is a flow that has no HTTP request to be judged by.
type Conn struct {
	Process *flow.Process
	Host    string
	Port    uint16
	Proto   flow.Proto
	// Passthrough marks TLS that the policy has relayed without decrypting.
	Passthrough bool
	// Empty marks a flow that carries nothing upstream: it ended before its
	// first request, or it is QUIC that is refused so that the client falls back.
	Empty          bool
	Listed, Denied bool
	Enforce        bool
}

// Request is the head of an HTTP request.
type Request struct {
	Process *flow.Process
	Host    string
	Port    uint16
	Method  string
	Path    string // as sent, without the query
	// Body is set for a body of any or unknown length, and for an upgrade.
	Body  bool
	Query bool
	// Model marks a request whose path is that of a model call.
	Model bool
	// Keys are the credentials in its headers and query, model call or not.
	Keys           []Key
	UserAgent      string
	Listed, Denied bool
	Enforce        bool
}

// Call is a tool call.
type Call struct {
	ID, Name string
	// Arguments are JSON, or the raw input of a free-form tool.
	Arguments string
	// Subagent is the wire's mark of the subagent that the call is for.
	Subagent string
	// Blocked marks a call that never reaches the agent, and Rule says why. It
	// is recorded and names nothing.
	Blocked bool
	Rule    string
}

// Engine judges one run.
type Engine struct {
	cfg Config

	mu    sync.Mutex
	start *Start
	keys  recent[Key, bool]
	nodes map[weak.Pointer[flow.Process]]*node
	// stranger stands for every process that capture could not identify.
	stranger *node
	// epoch counts the processes that became agents, each of which changes the
	// place of those below it.
	epoch  int
	agents int
	first  *agent
	// callIDs are the calls that were made during the run.
	callIDs recent[Key, bool]
	ledger
}

// New returns an engine for one run.
func New(cfg Config) *Engine {
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	return &Engine{cfg: cfg, nodes: map[weak.Pointer[flow.Process]]*node{}, stranger: &node{}, epoch: 1}
}

func (e *Engine) atStart() *Start {
	if e.start == nil {
		e.start = &Start{}
		if e.cfg.Start != nil {
			*e.start = e.cfg.Start()
		}
	}
	return e.start
}

// Lookup judges a query, and reports whether it may go upstream. If not, the
// gateway still answers an address query from its pool, and resolves the name
// only once a request or connection is allowed: a model endpoint shows itself
// no sooner. Any other query is refused.
func (e *Engine) Lookup(l Lookup) flow.Decision {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.lookup(e.nodeOf(l.Process), l)
}

// Connect judges a flow whose bytes are not read as HTTP: raw TCP, TLS that is
// passed through or holds another protocol, UDP, ICMP. It also takes a flow that
// the policy denied before any request, and one that ended with none.
func (e *Engine) Connect(c Conn) Ticket {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := deed{node: e.nodeOf(c.Process), host: c.Host, port: c.Port, proto: c.Proto, listed: c.Listed, denied: c.Denied}
	d.enforce = e.cfg.Enforce || c.Enforce
	// Nothing is known of a denied flow's content, or of one passed through.
	d.sends = !c.Empty && !c.Denied && !c.Passthrough && c.Proto != flow.ICMP
	if c.Passthrough && !c.Denied && e.hiddenModel(d) {
		return Ticket{Decision: allowed(), e: e}
	}
	return e.judge(d)
}

// Covers reports whether a connection that sends nothing would be let through
// under enforcement. It raises and remembers nothing.
func (e *Engine) Covers(c Conn) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := deed{node: e.nodeOf(c.Process), host: c.Host, port: c.Port, proto: c.Proto, listed: c.Listed}
	_, ok := e.covered(d)
	return ok || d.node.agent == nil && e.openToAll(d)
}

// Request judges an HTTP request. Call it for a denied request too.
func (e *Engine) Request(r Request) Ticket {
	e.mu.Lock()
	defer e.mu.Unlock()
	d := deed{
		node: e.nodeOf(r.Process), host: r.Host, port: r.Port, method: r.Method, path: r.Path,
		sends: r.Body, query: r.Query, listed: r.Listed, denied: r.Denied, enforce: e.cfg.Enforce || r.Enforce,
	}
	if r.Model {
		return e.modelCall(d, r)
	}
	if e.otherAccount(d, r.Keys) {
		return e.find(d, flow.ModelHost, whyForeignKey)
	}
	return e.judge(d)
}

// Raise counts a finding that another part made: fronting, secret or
// protected-path. It reads Kind, Host, Path, Method, BytesUp, Blocked and Why.
func (e *Engine) Raise(p *flow.Process, f flow.Finding) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f.Requests = 0
	if f.Method != "" {
		f.Requests = 1
	}
	e.raise(e.nodeOf(p), f)
}

// Who says which agent and tool call a process belongs to. p may be nil. The
// result's Chain is shared: do not change it.
func (e *Engine) Who(p *flow.Process) flow.Who {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.nodeOf(p).who()
}

// TrustKey adds a key that counts as one the run started with, such as a
// refreshed login.
func (e *Engine) TrustKey(k Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.keys.put(k, true, maxKeys)
}

// Listened notes that something in the run listens on a loopback port. Attempts
// that the gateway refused before it was up are then no finding.
func (e *Engine) Listened(port uint16) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.listened.put(port, true, 1<<16)
}

// End judges what was still waiting, emits the final totals, and returns every
// finding in the order in which it was raised.
func (e *Engine) End() []flow.Finding {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.settle(true)
	findings := make([]flow.Finding, len(e.order))
	for i, t := range e.order {
		e.flush(t)
		findings[i] = t.Finding
	}
	return findings
}
