package classify

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
)

type value = jsontree.Value

// Request is the request of a model call.
type Request struct {
	Endpoint // with Model and Stream completed from the body
	// Shaped reports whether the body has the protocol's shape.
	Shaped bool
	// Warmup marks a Responses request that asks for no output.
	Warmup bool
	// Signed marks a body under an AWS signature, which any edit breaks.
	Signed bool
	// Session and Subagent are the client's own marks, where the wire has them.
	Session, Subagent string

	conversation string // the Responses conversation that the server keeps
	root         value
	json         []byte
	wire         []byte // nil after an edit
	codings      []string
}

// ReadRequest reads a request's body as sent, and keeps it. Its error is an
// [Unreadable].
func ReadRequest(e Endpoint, h http.Header, body []byte) (*Request, error) {
	if e.Protocol == CursorConnect {
		return nil, ErrProtocol
	}
	r := &Request{Endpoint: e, wire: body}
	var err error
	if r.codings, err = codings(h); err != nil {
		return nil, err
	}
	if r.json, err = Decode(h, body); err != nil {
		return nil, err
	}
	if r.root, err = jsontree.Parse(r.json); err != nil {
		return nil, reason(err)
	}
	stream := r.root.Get("stream")
	streamsByDefault := e.Protocol == OllamaChat || e.Protocol == OllamaGenerate
	r.Stream = e.Stream || stream.Bool() || streamsByDefault && !e.Side && !stream.Exists()
	r.Model = label(cmp.Or(e.Model, r.root.Get("model").Str()))
	r.Warmup = string(r.root.Get("generate").Raw()) == "false"
	r.Signed = strings.HasPrefix(h.Get("Authorization"), "AWS4-")
	r.Shaped = r.shaped()
	conversation := r.root.Get("conversation")
	r.conversation = conversation.Get("id").Or(conversation).Str()
	r.readMarks(h)
	return r, nil
}

// Unread stands in for a request that could not be read, so that its reply
// still can be.
func Unread(e Endpoint) *Request { return &Request{Endpoint: e} }

// JSON is the decoded body with its edits.
func (r *Request) JSON() []byte { return r.json }

// Wire is the body to send: as it came, or edited and in its content encoding.
func (r *Request) Wire() []byte {
	if r.wire == nil {
		r.wire = encode(r.codings, r.json)
	}
	return r.wire
}

func reason(err error) Unreadable {
	var why Unreadable
	switch {
	case errors.As(err, &why):
		return why
	case errors.Is(err, jsontree.ErrDepth):
		return ErrTooDeep
	case errors.Is(err, jsontree.ErrSize):
		return ErrTooLarge
	}
	return ErrSyntax
}

// label bounds a name from the wire that may reach the record.
func label(s string) string {
	const limit = 200 // a Bedrock ARN fits
	return strings.ToValidUTF8(s[:min(len(s), limit)], "")
}

// turns is the conversation.
func (r *Request) turns() value {
	switch r.Protocol {
	case OpenAIResponses:
		return r.root.Get("input")
	case GeminiGenerate:
		return r.root.Get("request").Or(r.root).Get("contents")
	}
	return r.root.Get("messages")
}

func (r *Request) shaped() bool {
	turns := r.turns()
	switch r.Protocol {
	case OllamaGenerate:
		return r.Model != "" && r.root.Get("prompt").IsString()
	case GeminiGenerate:
		return turns.At(0).Or(turns).Get("parts").Exists()
	case OpenAIResponses:
		if turns.IsString() || !turns.At(0).Exists() {
			return r.Model != "" && (turns.Exists() || r.root.Get("previous_response_id").Exists())
		}
		return turns.At(0).Get("role").Or(turns.At(0).Get("type")).IsString()
	}
	return turns.At(0).Get("role").IsString()
}

func (r *Request) readMarks(h http.Header) {
	meta := r.root.Get("client_metadata").Or(r.root.Get("metadata"))
	r.Session = cmp.Or(h.Get("X-Claude-Code-Session-Id"), h.Get("Session-Id"),
		h.Get("X-Opencode-Session-Id"), h.Get("X-Session-Id"), meta.Get("sessionId").Str())
	r.Subagent = h.Get("X-Claude-Code-Agent-Id")
	codexKind := cmp.Or(h.Get("X-Openai-Subagent"), meta.Get("x-openai-subagent").Str())
	if codexKind != "" || h.Get("X-Codex-Parent-Thread-Id") != "" {
		r.Subagent = cmp.Or(h.Get("Thread-Id"), meta.Get("thread_id").Str(), codexKind)
	}
	if parent := cmp.Or(h.Get("X-Opencode-Parent-Session-Id"), h.Get("X-Parent-Session-Id")); parent != "" {
		r.Session, r.Subagent = parent, r.Session
	}
	// Qwen Code writes SESSION#SUBAGENT#TURN, and a run of '#' for the main agent.
	if parts := strings.SplitN(meta.Get("promptId").Str(), "#", 3); len(parts) == 3 && parts[1] != "" {
		r.Subagent = parts[1]
	}
	r.Session, r.Subagent = label(r.Session), label(r.Subagent)
}

// History is the tool calls in the request's conversation, oldest first.
func (r *Request) History() []Call {
	var calls []Call
	collect := func(list value, read func(value) (written, bool)) {
		for _, v := range list.Items() {
			if w, ok := read(v); ok {
				calls = append(calls, w.call())
			}
		}
	}
	if r.Protocol == OpenAIResponses {
		collect(r.turns(), responsesCall)
		return calls
	}
	for _, turn := range r.turns().Items() {
		if role := turn.Get("role"); !role.Is("assistant") && !role.Is("model") {
			continue
		}
		switch r.Protocol {
		case AnthropicMessages:
			collect(turn.Get("content"), anthropicCall)
		case BedrockConverse:
			collect(turn.Get("content"), bedrockCall)
		case GeminiGenerate:
			collect(turn.Get("parts"), geminiCall)
		default:
			for _, v := range chatCalls(turn) {
				calls = append(calls, chatCall(v).call())
			}
		}
	}
	return calls
}
