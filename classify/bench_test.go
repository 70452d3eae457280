package classify

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

// conversation is a request whose tool results are this package's own source.
func conversation(b *testing.B, size int) []byte {
	source, err := os.ReadFile("anthropic.go")
	if err != nil {
		b.Fatal(err)
	}
	turn := `{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"bash","input":` + argsA + `}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":` + quote(string(source[:2000])) + `}]},`
	return []byte(`{"messages":[` + strings.Repeat(turn, size/len(turn)+1) + `{"role":"user","content":"go"}],"model":"m","stream":true}`)
}

func BenchmarkRequest(b *testing.B) {
	for _, size := range []int{4 << 10, 400 << 10, 20 << 20} {
		body := conversation(b, size)
		open := func() *Request {
			r, _ := ReadRequest(Endpoint{Protocol: AnthropicMessages}, nil, body)
			return r
		}
		for _, c := range []struct {
			name string
			work func()
		}{
			{"read", func() { open() }},
			{"read+settle+rewrite", func() { r := open(); _ = r.Settle(nil); _ = r.Rewrite(func([]byte) []Edit { return nil }) }},
			{"json.Valid", func() { json.Valid(body) }},
		} {
			b.Run(fmt.Sprintf("%dKiB/%s", size>>10, c.name), func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				for b.Loop() {
					c.work()
				}
			})
		}
	}
}

// repeater yields one event a Read.
type repeater string

func (r repeater) Read(p []byte) (int, error) { return copy(p, r), nil }

func BenchmarkEvent(b *testing.B) {
	for protocol, event := range map[Protocol]string{
		AnthropicMessages: `{"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"some words"}}`,
		OpenAIChat:        chunk(`{"content":"some words"}`, "null"),
		OpenAIResponses:   `{"type":"response.output_text.delta","output_index":1,"item_id":"msg","content_index":0,"delta":"some words"}`,
		GeminiGenerate:    geminiChunk(`{"text":"some words"}`, false),
	} {
		for name, hooks := range map[string]Hooks{"watch": {}, "hold+restore": {Hold: true, Restore: vault{}}} {
			b.Run(string(protocol)+"/"+name, func(b *testing.B) {
				src := io.NopCloser(repeater(sse([]string{event}, "\n")))
				f := Unread(Endpoint{Protocol: protocol}).Filter(http.StatusOK, http.Header{}, src, hooks)
				b.ReportAllocs()
				for buf := make([]byte, 4096); b.Loop(); {
					if _, err := f.Read(buf); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
