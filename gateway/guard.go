package gateway

import (
	"net/netip"

	"github.com/rontye/rontye/flow"
)

// Guard makes every decision and hears every outcome. Its methods are called
// from many goroutines and may block: only the flow concerned waits. A process
// is nil where capture did not know it.
//
// Lookup, Flow and Address are questions: they may be asked more than once, or
// about traffic that then never happens. Probe, Relay and Request are the last word
// before anything of a flow, its upstream lookup included, leaves the machine.
type Guard interface {
	// Lookup decides a DNS query; t.Port is 0. The name goes to the host's
	// resolver only if it is allowed and resolve is set. Otherwise the client
	// gets an address all the same, and the matter is settled when it connects.
	Lookup(p *flow.Process, t flow.Target, queryType uint16) (d flow.Decision, resolve bool)
	// Flow decides a flow once its name and protocol are known. A denied flow
	// that speaks HTTP is still read, so that its requests get a 403 and are
	// reported as Finished; Request is not asked about those. It is also asked
	// about each name that the host's search list would make of an allowed one,
	// and a Rule that begins with "deny " keeps that name from being tried.
	Flow(f *Flow) flow.Decision
	// Relay is asked before an allowed flow that is not HTTP goes upstream
	// unread: raw TCP, UDP, passthrough, other protocols inside TLS. Only a
	// denial has any effect.
	Relay(f *Flow) flow.Decision
	// Probe asks whether the server of an allowed flow may be dialled while the
	// client is silent, in case it speaks first. Nothing of the client's is sent
	// before Relay or Request, and the client may yet speak HTTP or TLS, as a new
	// Flow. So Probe must neither record nor prompt.
	Probe(f *Flow) bool
	// Request decides an HTTP request on an allowed flow, from its head. A nil
	// Stage leaves the exchange uninspected.
	Request(x *Exchange) (flow.Decision, Stage)
	// Address decides an address before it is dialled or a pooled connection to
	// it is first used by a flow. For a flow without a name, name is the address.
	Address(p *flow.Process, name string, addr netip.AddrPort) flow.Decision
	// Report takes an outcome.
	Report(Outcome)
}

// Flow is a TCP connection, or the packets from one socket to one destination.
// One pointer stands for it throughout, and its fields never change.
type Flow struct {
	Process *flow.Process
	// Proto is TCP for plain HTTP too.
	Proto flow.Proto
	// Host is the name that was looked up, else the name in SNI or Host, else
	// the address. It has the form of flow.Target's Host.
	Host string
	Port uint16
	// Dst is where the process sent the flow, often an address from the pool.
	// It is zero for a name that was asked of the gateway as a proxy.
	Dst netip.AddrPort
	// Claimed means that Host is only the client's word: the flow went to a
	// bare address. Before any byte is sent the gateway resolves Host, and
	// reports Fronted unless that gives the address.
	Claimed bool
}

// Target is the flow as policy sees it.
func (f *Flow) Target() flow.Target { return flow.Target{Host: f.Host, Port: f.Port} }

// Outcome is one of Looked, Opened, Closed, Finished, Fronted and Proxied.
type Outcome interface{ outcome() }

// Looked is an answered DNS query. Clients ask for A and AAAA separately.
type Looked struct {
	Process  *flow.Process
	Host     string
	Type     string // "A", "TXT" and so on
	Decision flow.Decision
	// Error says why an allowed name got no answer.
	Error string
}

// Carries says what a flow turned out to hold.
type Carries uint8

const (
	// Nothing marks a flow that ended before a request or a dial: refused,
	// dropped, failed in the handshake, or closed unused by the client. It also
	// marks one whose server spoke first; if Relay then refuses the client's
	// answer, a second Opened says so.
	Nothing Carries = iota
	// Requests marks HTTP. Each request is reported as Finished, refused and
	// failed ones too.
	Requests
	// Bytes marks a flow that was relayed unread, or whose dial for that failed.
	Bytes
)

// Opened comes once for each flow, as soon as its fate is known and before its
// first request is decided. It has what a flow.Connect needs. Refused UDP,
// refused QUIC and dropped protocols are reported once for each process and
// destination.
type Opened struct {
	Flow     *Flow
	Decision flow.Decision
	Carries  Carries
	// Uninspected marks TLS that is relayed without being decrypted.
	Uninspected bool
	// Error says why an allowed flow failed, in the gateway's own words, and
	// Hint what would mend it.
	Error, Hint string
}

// Closed follows every Opened when the flow ends.
type Closed struct {
	Flow *Flow
	// Requests is 0 for a flow that carried no HTTP request.
	Requests int64
	// BytesUp counts what a flow that carries Bytes sent upstream.
	BytesUp int64
}

// Finished comes once for each HTTP request, when its exchange has ended.
type Finished struct{ *Exchange }

// Fronted means that a flow's SNI, Host and address disagree. The flow or the
// request is refused with RuleFronting, and reported as such too.
type Fronted struct {
	Flow *Flow
	// Claim is the name in SNI or Host, and Actual the name or the address that
	// the flow was really bound for.
	Claim, Actual string
}

// Proxied means that a flow to Host was meant for a proxy, whose part the gateway
// takes. Host is never reached, and nothing else is reported of the flow.
type Proxied struct{ Host string }

func (Proxied) outcome()  {}
func (Looked) outcome()   {}
func (Opened) outcome()   {}
func (Closed) outcome()   {}
func (Finished) outcome() {}
func (Fronted) outcome()  {}

// The rules by which the gateway itself refuses.
const (
	RuleFronting   = "fronting"           // SNI, Host and address disagree
	RuleQUIC       = "quic block"         // QUIC is refused so that clients fall back to TCP
	RuleECH        = "encrypted hello"    // passthrough goes by a name that the client may be hiding
	RuleProtocol   = "not tcp or udp"     // dropped by capture
	RuleUnassigned = "unassigned address" // in the pool, but given to no name
	RuleMalformed  = "malformed"          // a head or ClientHello that is ambiguous, invalid or too large
	RuleScreened   = "secret"             // a Screener would not let it go
	RuleLimit      = "limit"              // too many flows
)
