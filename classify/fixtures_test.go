package classify

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
)

// Every fixture is the same turn: thinking, text, and two calls, with a mask
// token split across events wherever the protocol allows.
const (
	token    = "MASK_0123"
	secret   = "line one\n\"two\" \\ é"
	prose    = "Using " + token + " now. M"
	thinking = "think " + token
	argsA    = `{"command":"rm -rf /srv"}`
	argsB    = `{"command":"echo \"}\" ` + token + `"}`
)

type fixture struct {
	name     string
	protocol Protocol
	body     string
	promise  string // the stop reason that must go with the last call
}

func pieces(s string, size int) (out []string) {
	for ; len(s) > size; s = s[size:] {
		out = append(out, s[:size])
	}
	return append(out, s)
}

// each fills the format with each piece of s.
func each(format, s string) (out []string) {
	for _, p := range pieces(s, 4) {
		out = append(out, strings.Replace(format, "%s", quote(p), 1))
	}
	return out
}

func typeOf(event string) string {
	root, _ := jsontree.Parse([]byte(event))
	return root.Get("type").Str()
}

func sse(events []string, end string) string {
	var b strings.Builder
	for _, e := range events {
		if name := typeOf(e); name != "" {
			b.WriteString("event: " + name + end)
		}
		b.WriteString("data: " + e + end + end)
	}
	return b.String()
}

func aws(name, body string) string {
	return string(awsFramer{}.wrap(nil, frame{name: []byte(name)}, payload{json: body}))
}

func anthropicEvents() []string {
	e := []string{
		`{"type":"message_start","message":{"id":"r1","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":3,"cache_read_input_tokens":8,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}`,
		`{"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"` + thinking + `"}}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}`,
	}
	e = append(e, each(`{"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":%s}}`, prose)...)
	e = append(e, `{"type":"content_block_stop","index":1}`)
	for i, args := range []string{argsA, argsB} {
		at := fmt.Sprintf(`"index":%d`, i+2)
		e = append(e, fmt.Sprintf(`{"type":"content_block_start",%s,"content_block":{"type":"tool_use","id":"c%d","name":"bash","input":{}}}`, at, i), `{"type":"ping"}`)
		e = append(e, each(`{"type":"content_block_delta",`+at+`,"delta":{"type":"input_json_delta","partial_json":%s}}`, args)...)
		e = append(e, `{"type":"content_block_stop",`+at+`}`)
	}
	return append(e, `{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":7}}`, `{"type":"message_stop"}`)
}

func chunk(delta, finish string) string {
	return `{"id":"r1","object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":` + delta + `,"finish_reason":` + finish + `}]}`
}

func chatEvents(indexed bool) []string {
	e := []string{`{"id":"","model":"","choices":[],"prompt_filter_results":[]}`, chunk(`{"role":"assistant","reasoning_content":"`+thinking+`"}`, "null")}
	e = append(e, each(chunk(`{"content":%s}`, "null"), prose)...)
	for i, args := range []string{argsA, argsB} {
		at := ""
		if indexed {
			at = fmt.Sprintf(`"index":%d,`, i)
		}
		e = append(e, chunk(fmt.Sprintf(`{"tool_calls":[{%s"id":"c%d","type":"function","function":{"name":"bash","arguments":""}}]}`, at, i), "null"))
		e = append(e, each(chunk(`{"tool_calls":[{`+at+`"function":{"arguments":%s}}]}`, `null`), args)...)
	}
	return append(e, chunk(`{}`, `"tool_calls"`), `{"id":"r1","choices":[],"usage":{"prompt_tokens":11,"completion_tokens":7}}`, "[DONE]")
}

func functionItem(i int, args string) string {
	return fmt.Sprintf(`{"type":"function_call","id":"fc%d","call_id":"c%d","name":"bash","arguments":%s}`, i, i, quote(args))
}

const reasoningItem = `{"type":"reasoning","id":"rs","summary":[{"type":"summary_text","text":"` + thinking + `"}]}`

func responseObject() string {
	return `{"id":"r1","object":"response","model":"m","status":"completed","output":[` + reasoningItem + "," +
		responsesMessage(`"msg"`, "completed", outputText(prose)) + "," + functionItem(0, argsA) + "," + functionItem(1, argsB) +
		`],"usage":{"input_tokens":11,"output_tokens":7}}`
}

func responsesEvents() []string {
	const text = `"output_index":1,"item_id":"msg","content_index":0,`
	e := []string{
		`{"type":"response.created","response":{"id":"r1","model":"m","output":[]}}`,
		`{"type":"response.output_item.added","output_index":0,"item":` + reasoningItem + `}`,
		`{"type":"response.output_item.done","output_index":0,"item":` + reasoningItem + `}`,
		`{"type":"response.output_item.added","output_index":1,"item":` + responsesMessage(`"msg"`, "in_progress", "") + `}`,
		`{"type":"response.content_part.added",` + text + `"part":` + outputText("") + `}`,
	}
	e = append(e, each(`{"type":"response.output_text.delta",`+text+`"delta":%s}`, prose)...)
	e = append(e, `{"type":"response.output_text.done",`+text+`"text":`+quote(prose)+`}`,
		`{"type":"response.content_part.done",`+text+`"part":`+outputText(prose)+`}`,
		`{"type":"response.output_item.done","output_index":1,"item":`+responsesMessage(`"msg"`, "completed", outputText(prose))+`}`)
	for i, args := range []string{argsA, argsB} {
		at := fmt.Sprintf(`"output_index":%d,"item_id":"fc%d",`, i+2, i)
		e = append(e, `{"type":"response.output_item.added",`+at+`"item":`+functionItem(i, "")+`}`)
		e = append(e, each(`{"type":"response.function_call_arguments.delta",`+at+`"delta":%s}`, args)...)
		e = append(e, `{"type":"response.function_call_arguments.done",`+at+`"arguments":`+quote(args)+`}`,
			`{"type":"response.output_item.done",`+at+`"item":`+functionItem(i, args)+`}`)
	}
	e = append(e, `{"type":"response.completed","response":`+responseObject()+`}`)
	for i := range e {
		e[i] = fmt.Sprintf(`%s,"sequence_number":%d}`, e[i][:len(e[i])-1], i)
	}
	return e
}

const (
	geminiThought = `{"thought":true,"text":"` + thinking + `"}`
	geminiCalls   = `{"functionCall":{"id":"c0","name":"bash","args":` + argsA + `},"thoughtSignature":"c2ln"},{"functionCall":{"id":"c1","name":"bash","args":` + argsB + `}}`
)

func geminiChunk(parts string, last bool) string {
	if !last {
		return `{"candidates":[{"content":{"role":"model","parts":[` + parts + `]}}],"modelVersion":"m"}`
	}
	return `{"candidates":[{"content":{"role":"model","parts":[` + parts + `]},"finishReason":"STOP"}],"modelVersion":"m",` +
		`"usageMetadata":{"promptTokenCount":11,"candidatesTokenCount":5,"thoughtsTokenCount":2}}`
}

func geminiEvents(format string) []string {
	e := append([]string{geminiChunk(geminiThought, false)}, each(geminiChunk(`{"text":%s}`, false), prose)...)
	e = append(e, geminiChunk(geminiCalls, true))
	for i := range e {
		e[i] = fmt.Sprintf(format, e[i])
	}
	return e
}

func converseStream() string {
	b := aws("messageStart", `{"role":"assistant"}`) +
		aws("contentBlockDelta", `{"contentBlockIndex":0,"delta":{"reasoningContent":{"text":"`+thinking+`"}}}`) +
		aws("contentBlockStop", `{"contentBlockIndex":0}`)
	for _, e := range each(`{"contentBlockIndex":1,"delta":{"text":%s}}`, prose) {
		b += aws("contentBlockDelta", e)
	}
	b += aws("contentBlockStop", `{"contentBlockIndex":1}`)
	for i, args := range []string{argsA, argsB} {
		at := fmt.Sprintf(`{"contentBlockIndex":%d`, i+2)
		b += aws("contentBlockStart", fmt.Sprintf(`%s,"start":{"toolUse":{"toolUseId":"c%d","name":"bash"}}}`, at, i))
		for _, e := range each(at+`,"delta":{"toolUse":{"input":%s}}}`, args) {
			b += aws("contentBlockDelta", e)
		}
		b += aws("contentBlockStop", at+"}")
	}
	return b + aws("messageStop", `{"stopReason":"tool_use"}`) + aws("metadata", `{"usage":{"inputTokens":11,"outputTokens":7}}`)
}

func fixtures() []fixture {
	invoke := ""
	for _, e := range anthropicEvents() {
		invoke += aws(awsChunk, e)
	}
	both := func(format string, a, b string) string {
		return fmt.Sprintf(format, 0, a) + "," + fmt.Sprintf(format, 1, b)
	}
	ollamaCalls := `"tool_calls":[` + both(`{"id":"c%d","function":{"name":"bash","arguments":%s}}`, argsA, argsB) + `]`
	ollamaLines := append([]string{`{"model":"m","message":{"role":"assistant","content":"","thinking":"` + thinking + `"},"done":false}`},
		each(`{"model":"m","message":{"role":"assistant","content":%s},"done":false}`, prose)...)
	ollamaLines = append(ollamaLines, `{"message":{"role":"assistant","content":"",`+ollamaCalls+`},"done":false}`,
		`{"message":{"role":"assistant","content":""},"done":true,"prompt_eval_count":11,"eval_count":7}`, "")
	return []fixture{
		{"anthropic", AnthropicMessages, sse(anthropicEvents(), "\n"), `"stop_reason":"tool_use"`},
		{"anthropic-cr", AnthropicMessages, byteOrderMark + sse(anthropicEvents(), "\r"), `"stop_reason":"tool_use"`},
		{"anthropic-bedrock", AnthropicMessages, invoke, ""},
		{"anthropic-whole", AnthropicMessages, `{"id":"r1","type":"message","model":"m","content":[{"type":"thinking","thinking":"` + thinking + `"},` + anthropicText(prose) + "," +
			both(`{"type":"tool_use","id":"c%d","name":"bash","input":%s}`, argsA, argsB) + `],"stop_reason":"tool_use","usage":{"input_tokens":11,"output_tokens":7}}`, `"stop_reason":"tool_use"`},
		{"chat", OpenAIChat, ": PROCESSING\n\n" + sse(chatEvents(true), "\n"), `"finish_reason":"tool_calls"`},
		{"chat-unindexed", OpenAIChat, sse(chatEvents(false), "\r\n"), `"finish_reason":"tool_calls"`},
		{"chat-whole", OpenAIChat, "\n \n" + `{"id":"r1","model":"m","choices":[{"index":0,"message":{"role":"assistant","reasoning":"` + thinking + `","content":` + quote(prose) + `,"tool_calls":[` +
			both(`{"id":"c%d","type":"function","function":{"name":"bash","arguments":%s}}`, quote(argsA), quote(argsB)) +
			`]},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":11,"completion_tokens":7}}`, `"finish_reason":"tool_calls"`},
		{"responses", OpenAIResponses, sse(responsesEvents(), "\n"), "function_call"},
		{"responses-whole", OpenAIResponses, responseObject(), "function_call"},
		{"gemini", GeminiGenerate, sse(geminiEvents("%s"), "\r\n"), "functionCall"},
		{"gemini-assist", GeminiGenerate, sse(geminiEvents(`{"response":%s,"traceId":"t"}`), "\n"), "functionCall"},
		{"gemini-array", GeminiGenerate, "[" + strings.Join(geminiEvents("%s"), "\n,\r\n") + "\n]", "functionCall"},
		{"gemini-whole", GeminiGenerate, geminiChunk(geminiThought+`,{"text":`+quote(prose)+`},`+geminiCalls, true), "functionCall"},
		{"ollama", OllamaChat, strings.Join(ollamaLines, "\n"), "tool_calls"},
		{"converse", BedrockConverse, converseStream(), `"stopReason":"tool_use"`},
		{"converse-whole", BedrockConverse, `{"output":{"message":{"role":"assistant","content":[{"reasoningContent":{"reasoningText":{"text":"` + thinking + `"}}},{"text":` + quote(prose) + `},` +
			both(`{"toolUse":{"toolUseId":"c%d","name":"bash","input":%s}}`, argsA, argsB) + `]}},"stopReason":"tool_use","usage":{"inputTokens":11,"outputTokens":7}}`, `"stopReason":"tool_use"`},
	}
}

type vault struct{}

func (vault) Restore(s string) string { return strings.ReplaceAll(s, token, secret) }

func (vault) Partial(s string) int {
	for n := min(len(s), len(token)-1); n > 0; n-- {
		if strings.HasSuffix(s, token[:n]) {
			return n
		}
	}
	return 0
}

func deny(word string) func(Call) string {
	return func(c Call) string {
		if strings.Contains(c.Args, word) {
			return `"not" here`
		}
		return ""
	}
}

// script yields its chunks one a Read, calling before ahead of each.
type script struct {
	chunks []string
	before func()
}

func (s *script) Read(p []byte) (int, error) {
	if s.before != nil {
		s.before()
	}
	if len(s.chunks) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.chunks[0])
	if s.chunks[0] = s.chunks[0][n:]; s.chunks[0] == "" {
		s.chunks = s.chunks[1:]
	}
	return n, nil
}

type outcome struct {
	Out   string
	Reply Reply
	Why   Unreadable
	Fatal bool
}

func pump(p Protocol, h http.Header, src io.Reader, hooks Hooks, out *bytes.Buffer) (o outcome) {
	hooks.KeepText = true
	hooks.Done = func(r Reply) { o.Reply = r }
	hooks.Unreadable = func(why Unreadable) { o.Why = why }
	f := Unread(Endpoint{Protocol: p, Model: "m"}).Filter(http.StatusOK, h, io.NopCloser(src), hooks)
	defer f.Close()
	for buf := make([]byte, 4096); ; {
		n, err := f.Read(buf)
		if out.Write(buf[:n]); err != nil {
			o.Out, o.Fatal = out.String(), !errors.Is(err, io.EOF)
			return o
		}
	}
}

func run(p Protocol, hooks Hooks, chunks ...string) outcome {
	return pump(p, http.Header{}, &script{chunks: chunks}, hooks, new(bytes.Buffer))
}
