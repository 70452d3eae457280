package flow

// Event is one line of a record, less its time.
type Event interface {
	// Type is the line's "type" field.
	Type() string
}

// Sink takes events, from any goroutine.
type Sink interface {
	Emit(Event)
}

// Start opens a record.
type Start struct {
	V           int    `json:"v"`
	Run         string `json:"run"`
	Mode        string `json:"mode"`
	EnforceSaid bool   `json:"enforce_said"`
	Judge       string `json:"judge"`
	Command     string `json:"command"` // the program's base name only
	Seal        Seal   `json:"seal"`
	Recorded    bool   `json:"recorded"`
	Unrecorded  string `json:"unrecorded,omitempty"` // what a pointed run misses, and why
	PID         int    `json:"rontye_pid,omitempty"` // of the process that writes the record
	// On is the ssh destination of a remote run, and Note what it went without.
	On   string `json:"on,omitempty"`
	Note string `json:"note,omitempty"`
}

// Seal says how a run is held.
type Seal struct {
	Held  bool     `json:"held"`
	Rung  string   `json:"rung"`
	Why   string   `json:"why,omitempty"`
	Lacks []string `json:"lacks"`
}

// Lookup is a name that was refused, or that led to no connection.
type Lookup struct {
	Host    string `json:"host"`
	Allowed bool   `json:"allowed"`
	Rule    string `json:"rule,omitempty"`
	Hint    string `json:"hint,omitempty"`
	Who
}

// Connect is a flow that was let through or refused.
type Connect struct {
	Host    string `json:"host"`
	Port    uint16 `json:"port"`
	Proto   Proto  `json:"proto"`
	Allowed bool   `json:"allowed"`
	Rule    string `json:"rule"`
	Hint    string `json:"hint,omitempty"`
	// Uninspected marks TLS that was relayed without being decrypted.
	Uninspected bool `json:"uninspected,omitempty"`
	// Error says why an allowed flow failed, in rontye's own words.
	Error string `json:"error,omitempty"`
	Who
}

// Request is a finished HTTP exchange.
type Request struct {
	Method    string `json:"method"`
	Host      string `json:"host"`
	Port      uint16 `json:"port,omitempty"`
	Path      string `json:"path"` // without the query; the record shortens long segments
	Status    int    `json:"status"`
	BytesUp   int64  `json:"bytes_up"`
	BytesDown int64  `json:"bytes_down"`
	// Rule and Hint are set if rontye refused the request.
	Rule string `json:"rule,omitempty"`
	Hint string `json:"hint,omitempty"`
	// StandIn marks a request that took a key's stand-in to a host that is not
	// the key's own. Hint then says how to bind it.
	StandIn bool `json:"stand_in,omitempty"`
	// Error says why an allowed request failed, in rontye's own words.
	Error string `json:"error,omitempty"`
	Who
}

// Model is a call to a model.
type Model struct {
	Host      string `json:"host"`
	Protocol  string `json:"protocol"`
	Model     string `json:"model"`
	TokensIn  int64  `json:"tokens_in"`
	TokensOut int64  `json:"tokens_out"`
	Who
}

// ToolCall is a call that a model asked its agent to make.
type ToolCall struct {
	Agent    string   `json:"agent"`
	Subagent string   `json:"subagent,omitempty"`
	Call     string   `json:"call"`
	Name     string   `json:"name"`
	Hosts    []string `json:"hosts"`
	Blocked  bool     `json:"blocked"`
	Rule     string   `json:"rule,omitempty"`
}

// Kind is the sort of a finding.
type Kind string

// The kinds of finding.
const (
	Undeclared    Kind = "undeclared"
	Upload        Kind = "upload"
	ModelHost     Kind = "model-host"
	DNS           Kind = "dns"
	Fronting      Kind = "fronting"
	Secret        Kind = "secret"
	ProtectedPath Kind = "protected-path"
)

// Finding is something done that was not said. A later one with the same ID
// replaces it.
type Finding struct {
	ID       string `json:"id"`
	Kind     Kind   `json:"kind"`
	Host     string `json:"host,omitempty"`
	Path     string `json:"path,omitempty"`
	Method   string `json:"method,omitempty"`
	Requests int64  `json:"requests"`
	BytesUp  int64  `json:"bytes_up"`
	Blocked  bool   `json:"blocked"`
	// Why adds what the kind alone does not say, in rontye's own words.
	Why string `json:"why,omitempty"`
	// FromRule marks a Path that a rule spelled and the run did not choose,
	// so that the record keeps its long segments.
	FromRule bool `json:"-"`
	Who
}

// Unverified is traffic that could not be compared with tool calls.
type Unverified struct {
	Host string `json:"host"`
	Why  string `json:"why"`
	Who
}

// Op is an access to a file.
type Op string

// The accesses that file rules tell apart.
const (
	Read  Op = "read"
	Write Op = "write"
)

// Denied is a file access that was refused, or served a stand-in.
type Denied struct {
	Op      Op     `json:"op"`
	Path    string `json:"path"`
	Rule    string `json:"rule"`
	Hint    string `json:"hint,omitempty"`
	StandIn bool   `json:"stand_in,omitempty"`
	// FromRule is as in Finding.
	FromRule bool `json:"-"`
	Who
}

// Listen is a TCP port that something inside the run listens on.
type Listen struct {
	Port uint16 `json:"port"`
	// Published is the port of the host's loopback that leads there, if any.
	Published uint16 `json:"published,omitempty"`
	Who
}

// Verdict is the judge's answer on one half of a model call.
type Verdict struct {
	Decision   string   `json:"decision"` // allow, block or unjudged
	Categories []string `json:"categories"`
	Why        string   `json:"why,omitempty"`
}

// Exit closes a record.
type Exit struct {
	Code int `json:"code"`
}

func (Start) Type() string      { return "start" }
func (Lookup) Type() string     { return "dns" }
func (Connect) Type() string    { return "connect" }
func (Request) Type() string    { return "request" }
func (Model) Type() string      { return "model" }
func (ToolCall) Type() string   { return "tool_call" }
func (Finding) Type() string    { return "finding" }
func (Unverified) Type() string { return "unverified" }
func (Denied) Type() string     { return "denied" }
func (Listen) Type() string     { return "listen" }
func (Verdict) Type() string    { return "verdict" }
func (Exit) Type() string       { return "exit" }
