// Package classify reads the model calls of every protocol into one neutral
// form, and edits them in place. It does no I/O of its own.
//
// [Identify] tells a model call by its method and path. [ReadRequest] reads
// its body, and [Request.Filter] wraps the reply's, calling [Hooks] as tool
// calls complete. [Socket] does both for Responses over WebSocket.
package classify

// Protocol is a model API, as the record names it.
type Protocol string

// The protocols. The last two are recognised but cannot be read.
const (
	AnthropicMessages Protocol = "anthropic.messages"
	OpenAIChat        Protocol = "openai.chat"
	OpenAIResponses   Protocol = "openai.responses"
	GeminiGenerate    Protocol = "gemini.generate"
	OllamaChat        Protocol = "ollama.chat"
	OllamaGenerate    Protocol = "ollama.generate"
	BedrockConverse   Protocol = "bedrock.converse"
	BedrockInvoke     Protocol = "bedrock.invoke"
	CursorConnect     Protocol = "cursor.connect"
)

// Limits on what is read. Past one, the result is an [Unreadable].
const (
	// MaxBody bounds a decoded request, one event of a reply, and all that is
	// kept of a reply at one time.
	MaxBody = 128 << 20
	// MaxCalls bounds the tool calls of one reply.
	MaxCalls = 4096
)

// Unreadable says why traffic could not be read. It never holds text from the
// traffic, so it is fit for the record.
type Unreadable string

func (u Unreadable) Error() string { return string(u) }

// The reasons.
const (
	ErrProtocol    Unreadable = "the model protocol cannot be read"
	ErrEncoding    Unreadable = "unknown content encoding"
	ErrCompression Unreadable = "corrupt compressed body"
	ErrTooLarge    Unreadable = "model call over the size limit"
	ErrTooDeep     Unreadable = "JSON nested over the depth limit"
	ErrSyntax      Unreadable = "malformed JSON in a model call"
	ErrFraming     Unreadable = "malformed event stream"
	ErrShape       Unreadable = "the reply does not have its protocol's shape"
	ErrPartialArgs Unreadable = "tool arguments streamed by JSON path"
	ErrSpan        Unreadable = "a change names no text of the request"
)

// Call is a tool call, as the model wrote it: mask tokens are not restored.
type Call struct {
	ID   string // empty where the protocol has none
	Name string // for a built-in Responses tool, its item type less "_call"
	// Namespace is the Responses namespace or MCP server, if any.
	Namespace string
	// Args is JSON, unless Raw is set. A model can write invalid JSON.
	Args string
	// Raw marks a custom tool's free text, such as JavaScript or a patch.
	Raw bool
	// Server marks a tool that the provider runs. It cannot be refused.
	Server bool
}

// Reply is a whole reply, as the model wrote it.
type Reply struct {
	ID    string
	Model string // the reply's own word, else the request's
	Text  string // without thinking; only kept if Hooks.KeepText or Hooks.Judge is set
	Calls []Call
	// TokensIn includes cached tokens, and TokensOut thinking.
	TokensIn, TokensOut int64
}

// Restorer puts secrets back in place of mask tokens. A token holds no
// character that JSON escapes, and is known whatever stands beside it.
type Restorer interface {
	// Restore replaces each whole token in s.
	Restore(s string) string
	// Partial is the length of the longest suffix of s that more text could
	// turn into a token.
	Partial(s string) int
}

// Hooks watch and edit one reply. Each may be nil. They run on the goroutine
// that reads the reply, which waits for them.
type Hooks struct {
	// Call gets each complete tool call before the event that closes it goes
	// on. If Hold or Judge is set, a non-empty result refuses the call with
	// that reason. A call that the server restates differently comes again.
	Call func(Call) (refusal string)
	// Hold keeps all of a call's events back until Call has answered.
	Hold bool
	// Judge gets the whole reply while its calls and its tail are held back.
	// A non-empty result refuses every call with that reason.
	Judge func(Reply) (refusal string)
	// Restore is applied to text and tool arguments, never to thinking.
	Restore Restorer
	// Refusals remembers refused calls for [Request.Settle].
	Refusals *Refusals
	// Unreadable is told, once, that part of the reply could not be read,
	// before that part goes on. If Hold or Judge is set it does not go on, and
	// the reply ends in that error.
	Unreadable func(Unreadable)
	// KeepText fills Reply.Text for Done.
	KeepText bool
	// Done runs once, when the reply ends, fails or is closed.
	Done func(Reply)
}

func (h *Hooks) holding() bool { return h.Hold || h.Judge != nil }
