package classify

import (
	"net/http"
	"net/url"
	"path"
	"strings"
)

// Endpoint is what a method and path say of a model call.
type Endpoint struct {
	Protocol Protocol
	// Side marks an endpoint that carries the conversation but yields no tool
	// calls, such as token counting and compaction. Mask it; record no model.
	Side bool
	// Socket marks a GET, which is a model call only if it upgrades to
	// WebSocket.
	Socket bool
	// Model and Stream are set where the path holds them.
	Model  string
	Stream bool
}

// Readable reports whether the endpoint's tool calls can be read.
func (e Endpoint) Readable() bool {
	return e.Protocol != CursorConnect && e.Protocol != BedrockInvoke
}

// Identify reports whether a request is a model call, whatever its host.
// The path is as sent, still escaped; a query is ignored.
func Identify(method, rawPath string) (Endpoint, bool) {
	if method != http.MethodPost && method != http.MethodGet {
		return Endpoint{}, false
	}
	p, _, _ := strings.Cut(rawPath, "?")
	if plain, err := url.PathUnescape(p); err == nil {
		p = plain
	}
	p = path.Clean(p)
	lower := strings.ToLower(p)
	if method == http.MethodGet {
		if strings.HasSuffix(lower, "/responses") {
			return Endpoint{Protocol: OpenAIResponses, Socket: true, Stream: true}, true
		}
		return Endpoint{}, false
	}
	for _, find := range [...]func(string) Endpoint{google, bedrock, cursor} {
		if e := find(p); e.Protocol != "" {
			return e, true
		}
	}
	e := bySuffix(lower)
	if e.Protocol == "" {
		return e, false
	}
	if _, rest, ok := strings.Cut(p, "/openai/deployments/"); ok {
		e.Model, _, _ = strings.Cut(rest, "/")
	}
	return e, true
}

func bySuffix(p string) Endpoint {
	for _, s := range [...]struct {
		suffix   string
		protocol Protocol
		side     bool
	}{
		{"/v1/messages", AnthropicMessages, false},
		{"/messages/count_tokens", AnthropicMessages, true},
		{"/v1/messages/batches", AnthropicMessages, true},
		{"/chat/completions", OpenAIChat, false},
		{"/completions", OpenAIChat, true},
		{"/v1/embeddings", OpenAIChat, true},
		{"/apply-template", OpenAIChat, true},
		{"/responses", OpenAIResponses, false},
		{"/responses/compact", OpenAIResponses, true},
		{"/responses/input_tokens", OpenAIResponses, true},
		{"/memories/trace_summarize", OpenAIResponses, true},
		{"/api/chat", OllamaChat, false},
		{"/api/generate", OllamaGenerate, false},
		{"/api/embed", OllamaGenerate, true},
	} {
		if strings.HasSuffix(p, s.suffix) {
			return Endpoint{Protocol: s.protocol, Side: s.side}
		}
	}
	return Endpoint{}
}

// google reads ".../models/NAME:verb" and Code Assist's "/v1internal:verb".
func google(p string) Endpoint {
	i := strings.LastIndexByte(p, ':')
	if i < 0 {
		return Endpoint{}
	}
	verb := p[i+1:]
	e := Endpoint{Protocol: GeminiGenerate, Stream: strings.HasPrefix(verb, "stream")}
	_, e.Model, _ = strings.Cut(p[:i], "/models/")
	switch verb {
	case "generateContent", "streamGenerateContent":
	case "countTokens", "embedContent", "batchEmbedContents":
		e.Side = true
	case "rawPredict", "streamRawPredict":
		e.Protocol = OpenAIChat
		if strings.Contains(p, "/publishers/anthropic/") {
			e.Protocol, e.Side = AnthropicMessages, e.Model == "count-tokens"
		}
	default:
		return Endpoint{}
	}
	return e
}

// bedrock reads "/model/ID/verb", where an ARN as ID holds slashes.
func bedrock(p string) Endpoint {
	_, rest, _ := strings.Cut(p, "/model/")
	i := strings.LastIndexByte(rest, '/')
	if i < 0 {
		return Endpoint{}
	}
	model, verb := rest[:i], rest[i+1:]
	e := Endpoint{Protocol: BedrockConverse, Model: model, Stream: strings.HasSuffix(verb, "-stream")}
	switch verb {
	case "converse", "converse-stream":
	case "count-tokens":
		e.Side = true
	case "invoke", "invoke-with-response-stream":
		switch {
		case strings.Contains(model, "openai."):
			e.Protocol = OpenAIChat
		case strings.Contains(model, "anthropic."), strings.HasPrefix(model, "arn:"):
			// A profile's ARN hides its vendor; a wrong guess ends in ErrShape.
			e.Protocol = AnthropicMessages
		default:
			e.Protocol = BedrockInvoke
		}
	default:
		return Endpoint{}
	}
	return e
}

func cursor(p string) Endpoint {
	for _, prefix := range [...]string{
		"/agent.v1.AgentService/Run",
		"/aiserver.v1.ChatService/Stream",
		"/aiserver.v1.AiService/Stream",
		"/aiserver.v1.BidiService/",
	} {
		if strings.HasPrefix(p, prefix) {
			return Endpoint{Protocol: CursorConnect, Stream: true}
		}
	}
	return Endpoint{}
}
