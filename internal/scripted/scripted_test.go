package scripted_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/klauspost/compress/zstd"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/tidwall/gjson"
	"pgregory.net/rapid"
)

const schema = `{"properties":{"command":{},"risk":{"enum":["low"]}},"required":["command","risk"]}`

// A wire says how to start a conversation, and where a call's input is in the
// whole reply and in each streamed event.
type wire struct{ path, body, whole, piece string }

func wires() []wire {
	return []wire{
		{
			"/v1/messages", `"tools":[{"name":"Bash","input_schema":` + schema + `}],"messages":[{"role":"user","content":"do GO"}]`,
			"content.0.input", "delta.partial_json",
		},
		{
			"/v1/chat/completions", `"tools":[{"function":{"name":"bash","parameters":` + schema + `}}],"messages":[{"role":"user","content":[{"text":"GO"}]}]`,
			"choices.0.message.tool_calls.0.function.arguments", "choices.0.delta.tool_calls.0.function.arguments",
		},
		{
			"/x/responses", `"tools":[{"type":"function","name":"Execute","parameters":` + schema + `}],"input":"GO"`,
			"output.0.arguments", "delta",
		},
		{
			"/v1beta/models/m:generateContent", `"tools":[{"functionDeclarations":[{"name":"run_shell_command","parameters":` + schema + `}]}],"contents":[{"role":"user","parts":[{"text":"GO"}]}]`,
			"candidates.0.content.parts.0.functionCall.args", "candidates.0.content.parts.0.functionCall.args",
		},
	}
}

func newModel(command string) *scripted.Model {
	return scripted.New(scripted.Script{"GO": {scripted.Do(scripted.Shell(command)), scripted.Say("second")}})
}

func post(m http.Handler, path, body string, encoding ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	r.Header["Content-Encoding"] = encoding
	w := httptest.NewRecorder()
	m.ServeHTTP(w, r)
	return w
}

func TestAnyCommandArrivesOnEveryWire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		command := rapid.String().Draw(t, "command")
		m := newModel(command)
		for _, w := range wires() {
			whole := gjson.Get(post(m, w.path, "{"+w.body+"}").Body.String(), w.whole).String()
			var streamed strings.Builder
			events := post(m, strings.Replace(w.path, ":generate", ":streamGenerate", 1), `{"stream":true,`+w.body+"}")
			for line := range strings.Lines(events.Body.String()) {
				if data, ok := strings.CutPrefix(line, "data: "); ok && data != "[DONE]\n" {
					if !json.Valid([]byte(data)) {
						t.Fatalf("%s: event %s", w.path, data)
					}
					streamed.WriteString(gjson.Get(data, w.piece).String())
				}
			}
			var input struct{ Command, Risk string }
			if err := json.Unmarshal([]byte(whole), &input); err != nil || input.Command != command || input.Risk != "low" || streamed.String() != whole {
				t.Fatalf("%s: whole %s, streamed %s", w.path, whole, &streamed)
			}
		}
	})
}

func TestSideRequestGetsNoCall(t *testing.T) {
	got := post(newModel("ls"), "/v1/messages", `{"messages":[{"role":"user","content":"a title for: GO"}]}`).Body.String()
	if gjson.Get(got, "content.#.text").Raw != `["`+scripted.Done+`"]` {
		t.Error(got)
	}
}

func TestThreadWantsItsResults(t *testing.T) {
	m, w := newModel("ls"), wires()[0]
	first := gjson.Parse(post(m, w.path, `{"thread":{"type":"create"},`+w.body+"}").Body.String())
	id, call := first.Get("id").Str, first.Get("content.0.id").Str
	result := func(call string) string {
		return `[{"type":"tool_result","tool_use_id":"` + call + `","content":"out"}]`
	}
	for _, c := range []struct{ previous, content, want string }{
		{id, `"carry on"`, "no tool result for " + call},
		{id, result("other"), "not a pending call"},
		{"msg_other", result(call), "not found"},
		{id, result(call), `"second"`},
	} {
		body := fmt.Sprintf(`{"thread":{"type":"continue","previous_message_id":%q},"messages":[{"role":"user","content":%s}]}`, c.previous, c.content)
		if got := post(m, w.path, body).Body.String(); !strings.Contains(got, c.want) {
			t.Errorf("want %s: %s", c.want, got)
		}
	}
	if got := m.Results(); !slices.Equal(got, []scripted.Result{{Call: call, Text: "out"}}) {
		t.Errorf("results: %v", got)
	}
}

func TestWebSocket(t *testing.T) {
	server := httptest.NewServer(newModel("ls"))
	defer server.Close()
	conn, _, _, err := ws.Dial(t.Context(), "ws://"+server.Listener.Addr().String()+"/v1/responses")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var last gjson.Result
	create := func(fields string) {
		err := wsutil.WriteClientText(conn, fmt.Appendf(nil, `{"type":"response.create","previous_response_id":%q,%s}`, last.Get("id").Str, fields))
		for err == nil {
			var event []byte
			event, err = wsutil.ReadServerText(conn)
			switch gjson.GetBytes(event, "type").Str {
			case "error":
				t.Fatalf("%s", event)
			case "response.completed":
				last = gjson.GetBytes(event, "response")
				return
			}
		}
		t.Fatal(err)
	}
	create(`"generate":false,"input":[{"type":"additional_tools","tools":[{"type":"custom","name":"exec"}]}]`)
	create(`"input":[{"role":"user","content":"GO"}]`)
	if got := last.Get("output.0.input").Str; got != `text(await tools.exec_command({cmd:"ls"}))` {
		t.Fatal(last.Raw)
	}
	create(`"input":[{"type":"custom_tool_call_output","output":"out","call_id":` + last.Get("output.0.call_id").Raw + `}]`)
	if last.Get("output.0.content.0.text").Str != "second" {
		t.Error(last.Raw)
	}
}

func TestCompressedRequests(t *testing.T) {
	var buf bytes.Buffer
	zstdWriter, err := zstd.NewWriter(&buf)
	if err != nil {
		t.Fatal(err)
	}
	w := wires()[0]
	for name, encoder := range map[string]io.WriteCloser{
		"gzip": gzip.NewWriter(&buf), "deflate": zlib.NewWriter(&buf), "br": brotli.NewWriter(&buf), "zstd": zstdWriter,
	} {
		buf.Reset()
		fmt.Fprintf(encoder, "{%s}", w.body)
		encoder.Close()
		if got := post(newModel("ls"), w.path, buf.String(), name).Body.String(); gjson.Get(got, w.whole+".command").Str != "ls" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, w := range wires() {
		f.Add("{" + w.body + "}")
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, w := range wires() {
			got := post(newModel("ls"), w.path, body)
			if got.Header().Get("Content-Type") == "application/json" && !json.Valid(got.Body.Bytes()) {
				t.Errorf("%s: %s", w.path, got.Body)
			}
		}
	})
}
