package classify

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
)

func read(t testing.TB, p Protocol, h http.Header, body string) *Request {
	t.Helper()
	r, err := ReadRequest(Endpoint{Protocol: p}, h, []byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func mask(text []byte) (edits []Edit) {
	for at := 0; ; at += len(secret) {
		i := bytes.Index(text[at:], []byte(secret))
		if i < 0 {
			return edits
		}
		at += i
		edits = append(edits, Edit{Start: at, End: at + len(secret), With: token})
	}
}

func TestIdentify(t *testing.T) {
	const vertex = "POST /v1/projects/p/locations/l/publishers/"
	for line, want := range map[string]Endpoint{
		"POST /v1/messages?beta=true":                    {Protocol: AnthropicMessages},
		"POST /a/..//v1/%6Dessages/":                     {Protocol: AnthropicMessages},
		"POST /v1/messages/count_tokens":                 {Protocol: AnthropicMessages, Side: true},
		vertex + "anthropic/models/c@1:streamRawPredict": {Protocol: AnthropicMessages, Model: "c@1", Stream: true},
		vertex + "google/models/g:generateContent":       {Protocol: GeminiGenerate, Model: "g"},
		"POST /v1internal:streamGenerateContent":         {Protocol: GeminiGenerate, Stream: true},
		"POST /v1beta/models/g:countTokens":              {Protocol: GeminiGenerate, Model: "g", Side: true},
		"POST /model/us.anthropic.c-v1%3A0/invoke":       {Protocol: AnthropicMessages, Model: "us.anthropic.c-v1:0"},
		"POST /model/arn%3Aaws%3Ax%2Fy/converse-stream":  {Protocol: BedrockConverse, Model: "arn:aws:x/y", Stream: true},
		"POST /model/meta.llama/invoke":                  {Protocol: BedrockInvoke, Model: "meta.llama"},
		"POST /openai/deployments/Big/chat/completions":  {Protocol: OpenAIChat, Model: "Big"},
		"POST /api/llm/o/v1/responses":                   {Protocol: OpenAIResponses},
		"POST /backend-api/codex/responses/compact":      {Protocol: OpenAIResponses, Side: true},
		"GET /v1/responses":                              {Protocol: OpenAIResponses, Socket: true, Stream: true},
		"POST /api/chat":                                 {Protocol: OllamaChat},
		"POST /agent.v1.AgentService/Run":                {Protocol: CursorConnect, Stream: true},
		"GET /v1/messages":                               {},
		"POST /api/v10/channels/1/messages":              {},
		"POST /v1/projects/p/topics/t:publish":           {},
	} {
		method, path, _ := strings.Cut(line, " ")
		got, ok := Identify(method, path)
		equal(t, line, got, want)
		equal(t, line, ok, want.Protocol != "")
	}
}

func TestShapeAndHistory(t *testing.T) {
	for p, body := range map[Protocol]string{
		AnthropicMessages: `{"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"c0","name":"bash","input":` + argsA + `}]}],"model":"m","stream":true}`,
		OpenAIChat:        `{"model":"m","stream":true,"messages":[{"role":"assistant","tool_calls":[{"id":"c0","function":{"name":"bash","arguments":` + quote(argsA) + `}}]}]}`,
		OpenAIResponses:   `{"model":"m","stream":true,"input":[` + functionItem(0, argsA) + `,{"type":"function_call_output"}]}`,
		GeminiGenerate:    `{"model":"m","stream":true,"request":{"contents":[{"role":"model","parts":[{"functionCall":{"id":"c0","name":"bash","args":` + argsA + `}}]}]}}`,
		OllamaChat:        `{"model":"m","messages":[{"role":"assistant","tool_calls":[{"id":"c0","function":{"name":"bash","arguments":` + argsA + `}}]}]}`,
		BedrockConverse:   `{"model":"m","stream":true,"messages":[{"role":"assistant","content":[{"toolUse":{"toolUseId":"c0","name":"bash","input":` + argsA + `}}]}]}`,
	} {
		r := read(t, p, nil, body)
		equal(t, string(p), r.Endpoint, Endpoint{Protocol: p, Model: "m", Stream: true})
		equal(t, "shaped", r.Shaped, true)
		equal(t, "history", r.History(), bothCalls()[:1])
		equal(t, "an upload's shape", read(t, p, nil, `{"model":"m","loot":"x"}`).Shaped, false)
	}
}

func TestSubagentMarks(t *testing.T) {
	for _, c := range []struct {
		h          http.Header
		body, want string
	}{
		{http.Header{"X-Claude-Code-Session-Id": {"s"}, "X-Claude-Code-Agent-Id": {"a"}}, `{}`, "s/a"},
		{http.Header{"Session-Id": {"s"}, "Thread-Id": {"t"}}, `{}`, "s/"},
		{http.Header{"Session-Id": {"s"}, "Thread-Id": {"t"}, "X-Openai-Subagent": {"collab_spawn"}}, `{}`, "s/t"},
		{http.Header{"X-Session-Id": {"a"}, "X-Parent-Session-Id": {"s"}}, `{}`, "s/a"},
		{nil, `{"metadata":{"sessionId":"s","promptId":"s########1"}}`, "s/"},
		{nil, `{"metadata":{"sessionId":"s","promptId":"s#a#0"}}`, "s/a"},
	} {
		r := read(t, OpenAIChat, c.h, c.body)
		equal(t, "marks", r.Session+"/"+r.Subagent, c.want)
	}
}

func TestRewrite(t *testing.T) {
	// SECRET is masked, KEPT is not, and NESTED is escaped twice.
	const body = `{ "system" : "\u00e9\ud83d\ude00\/ SECRET\tSECRET", "messages":[{"content":[
		{"thinking":"KEPT","signature":"c2ln","type":"thinking"}, {"type":"thinking","thinking":"SECRET","signature":""},
		{"type":"reasoning","encrypted_content":"KEPT"}, {"source":{"type":"base64","data":"KEPT"}},
		{"source":{"type":"text","data":"SECRET"}}, {"arguments":"{\"a\": \"x NESTED\"}"},
		{"type":"tool_use","input":{"signature":"SECRET","SECRET":1}}]}]}`
	written := `line one\u000a\"two\" \\ \u00e9`
	in := strings.NewReplacer("SECRET", written, "KEPT", written, "NESTED", strings.Trim(quote(written), `"`)).Replace(body)
	want := strings.NewReplacer("SECRET", token, "KEPT", written, "NESTED", token).Replace(body)
	for _, name := range []string{"identity", "gzip", "deflate", "br", "zstd", "gzip, br"} {
		h := http.Header{"Content-Encoding": {name}}
		names, _ := codings(h)
		wire := encode(names, []byte(in))
		r := read(t, AnthropicMessages, h, string(wire))
		equal(t, "error", r.Rewrite(func([]byte) []Edit { return nil }), nil)
		equal(t, "untouched", r.Wire(), wire)
		equal(t, "error", r.Rewrite(mask), nil)
		equal(t, name, string(read(t, AnthropicMessages, h, string(r.Wire())).JSON()), want)
	}
}

func TestPatch(t *testing.T) {
	r := read(t, OpenAIChat, nil, `{"messages":[{"content":"é\ud83d\ude00 bad\n"}]}`)
	equal(t, "past the end", r.Patch([]Span{{Path: "messages.0.content", End: 8}}), error(ErrSpan))
	equal(t, "error", r.Patch([]Span{{Path: "messages.0.content", Start: 3, End: 6, With: `"`}}), nil)
	equal(t, "body", string(r.Wire()), `{"messages":[{"content":"é\ud83d\ude00 \"\n"}]}`)
}

func TestSettle(t *testing.T) {
	var threads, responses Refusals
	run(AnthropicMessages, Hooks{Hold: true, Call: deny("rm"), Refusals: &threads}, sse(anthropicEvents(), "\n"))
	run(OpenAIResponses, Hooks{Hold: true, Call: deny("rm"), Refusals: &responses}, responseObject())
	text := quote(refusalMark + ` the call to bash, which did not run: "not" here`)
	result := `{"type":"tool_result","tool_use_id":"c0","is_error":true,"content":` + text + `}`
	const thread = `{"thread":{"previous_message_id":"r1"},"messages":[{"role":"user","content":`
	const use = `{"type":"tool_use"}`
	for in, want := range map[string]string{
		thread + `"go"}]}`:               thread + `[` + result + `,{"type":"text","text":"go"}]}]}`,
		thread + `[{"a":1}]}]}`:          thread + `[` + result + `,{"a":1}]}]}`,
		`{"messages":[{"role":"user"}]}`: `{"messages":[{"role":"user"}]}`,
		`{"messages":[{"role":"assistant","content":[` + use + `, {"text":` + text + `}]}]}`: `{"messages":[{"role":"assistant","content":[{"text":` + text + `},` + use + `]}]}`,
	} {
		r := read(t, AnthropicMessages, nil, in)
		equal(t, "error", r.Settle(&threads), nil)
		equal(t, "thread", string(r.Wire()), want)
	}
	r := read(t, OpenAIResponses, nil, `{"previous_response_id":"r1","input":"go"}`)
	equal(t, "error", r.Settle(&responses), nil)
	equal(t, "responses", string(r.Wire()), `{"previous_response_id":"r1","input":[{"type":"function_call_output","call_id":"c0","output":`+text+`},{"role":"user","content":"go"}]}`)
}

func TestUnreadableRequests(t *testing.T) {
	var bomb bytes.Buffer
	w := compressor("zstd", &bomb)
	for megabyte, n := make([]byte, 1<<20), 0; n <= MaxBody; n += len(megabyte) {
		_, _ = w.Write(megabyte)
	}
	_ = w.Close()
	for want, c := range map[Unreadable][2]string{
		ErrEncoding: {"compress", "{}"}, ErrCompression: {"gzip", "{}"}, ErrSyntax: {"", `{"a":"b`},
		ErrTooDeep: {"", strings.Repeat("[", 1<<20)}, ErrTooLarge: {"zstd", bomb.String()},
	} {
		_, err := ReadRequest(Endpoint{Protocol: OpenAIChat}, http.Header{"Content-Encoding": {c[0]}}, []byte(c[1]))
		equal(t, "reason", err, error(want))
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(`{"previous_response_id":"r","thread":{"previous_message_id":"r"},"input":[` + functionItem(0, argsB) + `],"messages":[{"role":"user","content":"\ud83d\ude00"}]}`)
	var refusals Refusals
	refusals.set("r", []string{"{}"})
	f.Fuzz(func(t *testing.T, body string) {
		for _, p := range []Protocol{AnthropicMessages, OpenAIChat, OpenAIResponses, GeminiGenerate, BedrockConverse} {
			r, err := ReadRequest(Endpoint{Protocol: p}, nil, []byte(body))
			if valid := json.Valid([]byte(body)); err != nil || !valid {
				continue
			}
			r.History()
			equal(t, "settle", r.Settle(&refusals), nil)
			equal(t, "rewrite", r.Rewrite(func(text []byte) []Edit { return []Edit{{End: len(text), With: `"`}} }), nil)
			equal(t, "still JSON", json.Valid(r.Wire()), true)
		}
	})
}
