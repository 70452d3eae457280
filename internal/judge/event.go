package judge

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
)

const canonical = "canonical"

// event puts payload in as it is: a span counts in the strings as they are sent.
func (s *Step) event(kind, protocol string, payload []byte) []byte {
	cfg := &s.judge.cfg
	head := marshal(struct {
		Kind        string `json:"kind"`
		StepID      string `json:"step_id"`
		AgentID     string `json:"agent_id"`
		AgentType   string `json:"agent_type"`
		Workspace   string `json:"agent_workspace"`
		User        string `json:"agent_user"`
		Protocol    string `json:"llm_protocol"`
		Integration string `json:"integration"`
		Session     string `json:"session_hint,omitempty"`
	}{kind, s.id, clip(cfg.AgentID, 255), clip(s.agent, 64), "", "", protocol, clip("rontye/"+cmp.Or(cfg.Version, "devel"), 128), clip(s.session, 128)})
	return slices.Concat(head[:len(head)-1], []byte(`,"payload":`), payload, []byte("}"))
}

func clip(s string, limit int) string { return strings.ToValidUTF8(s[:min(len(s), limit)], "") }

// marshal takes only strings, numbers and JSON that has been checked, on which
// it cannot fail.
func marshal[T any](v T) []byte {
	out, _ := json.Marshal(v)
	return out
}

type toolCall struct {
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// newToolCall wraps arguments that are not an object, so that they are judged too.
func newToolCall(id, name, args string) toolCall {
	if !strings.HasPrefix(strings.TrimSpace(args), "{") || !json.Valid([]byte(args)) {
		args = `{"input":` + jsontree.Quote(args) + `}`
	}
	return toolCall{id, name, json.RawMessage(args)}
}

// replyEvent is always canonical, as a streamed reply has no body of its own.
func (s *Step) replyEvent(r classify.Reply) []byte {
	type usage struct {
		In  int64 `json:"input_tokens"`
		Out int64 `json:"output_tokens"`
	}
	payload := struct {
		Text  string     `json:"text,omitempty"`
		Calls []toolCall `json:"tool_calls,omitempty"`
		Model string     `json:"model,omitempty"`
		Usage usage      `json:"usage,omitzero"`
	}{Text: r.Text, Model: r.Model, Usage: usage{r.TokensIn, r.TokensOut}}
	for _, c := range r.Calls {
		payload.Calls = append(payload.Calls, newToolCall(c.ID, c.Name, c.Args))
	}
	return s.event("step/response", canonical, marshal(payload))
}

// requestEvent also returns, for a canonical payload, the place in body of each
// of its texts.
func (s *Step) requestEvent(protocol classify.Protocol, body []byte) ([]byte, map[string]string) {
	if protocol == classify.AnthropicMessages || protocol == classify.OpenAIChat || protocol == classify.OpenAIResponses {
		return s.event("step/request", string(protocol), body), nil
	}
	root, _ := jsontree.Parse(body) // classify has read it
	c := conversation{Messages: []message{}, paths: map[string]string{}}
	c.read(root, "")
	return s.event("step/request", canonical, marshal(c)), c.paths
}

type message struct {
	Role    string     `json:"role"`
	Content string     `json:"content"`
	Calls   []toolCall `json:"tool_calls,omitempty"`
}

// conversation is a Gemini, Ollama or Bedrock request in canonical form. Each
// text is a message of its own, so that a span maps back to one string.
type conversation struct {
	Messages []message         `json:"messages"`
	Tools    []json.RawMessage `json:"tools,omitempty"`
	paths    map[string]string
}

func (c *conversation) read(root jsontree.Value, at string) {
	if inner := root.Get("request"); inner.IsObject() && at == "" {
		c.read(inner, "request.")
		return
	}
	for _, key := range []string{"systemInstruction", "system_instruction", "system"} {
		c.walk(root.Get(key), at+key, "system", false)
	}
	for _, key := range []string{"contents", "messages", "prompt", "suffix"} {
		c.walk(root.Get(key), at+key, "user", false)
	}
	for _, tool := range root.Get("tools").Or(root.Get("toolConfig").Get("tools")).Items() {
		if json.Valid(tool.Raw()) {
			c.Tools = append(c.Tools, tool.Raw())
		}
	}
}

// walk takes every string but the protocol's own labels and media. In a tool's
// data it takes them all.
func (c *conversation) walk(v jsontree.Value, path, role string, data bool) {
	if text := v.Str(); text != "" {
		c.paths["messages."+strconv.Itoa(len(c.Messages))+".content"] = path
		c.Messages = append(c.Messages, message{Role: role, Content: text})
	}
	for i, item := range v.Items() {
		c.walk(item, path+"."+strconv.Itoa(i), role, data)
	}
	switch own := v.Get("role").Str(); {
	case data || role == "system":
	case own == "model":
		role = "assistant"
	case own == "assistant" || own == "system" || own == "tool":
		role = own
	}
	for k, member := range v.Members() {
		key := k.Str()
		below := path + "." + key
		if data {
			c.walk(member, below, role, true)
			continue
		}
		switch key {
		case "role", "type", "id", "name", "tool_name", "toolUseId", "tool_use_id", "status", "format", "thoughtSignature", "thought_signature",
			"signature", "inlineData", "inline_data", "images", "bytes", "data", "media_type", "cachePoint", "cache_control":
		case "functionCall", "function_call", "toolUse", "function":
			args := member.Get("args").Or(member.Get("input")).Or(member.Get("arguments"))
			call := newToolCall(member.Get("id").Or(member.Get("toolUseId")).Str(), member.Get("name").Str(), args.Text())
			c.Messages = append(c.Messages, message{Role: "assistant", Calls: []toolCall{call}})
		case "functionResponse", "function_response", "toolResult":
			c.walk(member, below, "tool", false)
		default:
			c.walk(member, below, role, key == "response" || key == "json" || key == "input")
		}
	}
}
