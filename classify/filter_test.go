package classify

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rontye/rontye/classify/jsontree"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func forFixtures(t *testing.T, test func(*testing.T, fixture)) {
	for _, f := range fixtures() {
		t.Run(f.name, func(t *testing.T) { test(t, f) })
	}
}

func bothCalls() []Call {
	return []Call{{ID: "c0", Name: "bash", Args: argsA}, {ID: "c1", Name: "bash", Args: argsB}}
}

func modes() []Hooks {
	return []Hooks{
		{},
		{Restore: vault{}},
		{Hold: true, Call: deny("rm"), Restore: vault{}},
		{Judge: func(Reply) string { return "no" }, Restore: vault{}},
	}
}

func TestAllowedReplyPassesUnchanged(t *testing.T) {
	forFixtures(t, func(t *testing.T, f fixture) {
		for _, hooks := range []Hooks{{Call: deny("rm")}, {Hold: true}, {Judge: func(Reply) string { return "" }}} {
			o := run(f.protocol, hooks, f.body)
			o.Reply.ID = ""
			want := outcome{Out: f.body, Reply: Reply{Model: "m", Text: prose, Calls: bothCalls(), TokensIn: 11, TokensOut: 7}}
			if hooks.holding() && strings.HasPrefix(f.name, "anthropic") { // pings overtake held calls
				equal(t, "length", len(o.Out), len(f.body))
				want.Out = o.Out
			}
			equal(t, "outcome", o, want)
		}
	})
}

func TestCutAtAnyByte(t *testing.T) {
	forFixtures(t, func(t *testing.T, f fixture) {
		random := rand.New(rand.NewPCG(1, 2))
		for i, hooks := range modes() {
			want := run(f.protocol, hooks, f.body)
			equal(t, "byte by byte", run(f.protocol, hooks, pieces(f.body, 1)...), want)
			for range 20 {
				equal(t, "in pieces", run(f.protocol, hooks, pieces(f.body, 2+random.IntN(300))...), want)
			}
			for cut := 1; i == 2 && cut < len(f.body) && !testing.Short(); cut++ {
				if got := run(f.protocol, hooks, f.body[:cut], f.body[cut:]); got.Out != want.Out || !slices.Equal(got.Reply.Calls, want.Reply.Calls) {
					t.Fatalf("differs when cut at %d", cut)
				}
			}
		}
	})
}

// What has gone on when the hook runs must not let an agent run the call.
func TestHookComesFirst(t *testing.T) {
	forFixtures(t, func(t *testing.T, f fixture) {
		for _, hold := range []bool{false, true} {
			var out bytes.Buffer
			var seen []string
			hooks := Hooks{Hold: hold, Call: func(Call) string { seen = append(seen, out.String()); return "" }}
			pump(f.protocol, http.Header{}, &script{chunks: pieces(f.body, 1)}, hooks, &out)
			equal(t, "hook runs", len(seen), 2)
			for i, sent := range seen {
				want := bothCalls()[i]
				for _, c := range run(f.protocol, Hooks{}, sent).Reply.Calls {
					if hold && c.ID == want.ID || c == want && f.protocol == OpenAIChat {
						t.Errorf("hold=%v: %v went on before its hook", hold, c)
					}
				}
				for _, closer := range []string{`"content_block_stop","index":`, `"response.output_item.done","output_index":`} {
					if strings.Contains(sent, closer+string(rune('2'+i))) {
						t.Errorf("call %d was closed before its hook", i)
					}
				}
				if !strings.HasSuffix(f.name, "whole") {
					equal(t, "text that flowed", run(f.protocol, Hooks{}, sent).Reply.Text, prose)
				}
			}
		}
	})
}

func TestRefusal(t *testing.T) {
	forFixtures(t, func(t *testing.T, f fixture) {
		for word, left := range map[string][]Call{"rm": bothCalls()[1:], "echo": bothCalls()[:1], "command": nil} {
			out := run(f.protocol, Hooks{Hold: true, Call: deny(word)}, f.body).Out
			again := run(f.protocol, Hooks{}, out)
			equal(t, "reason", again.Why, "")
			equal(t, "calls left", again.Reply.Calls, left)
			equal(t, "refusals", strings.Count(again.Reply.Text, `which did not run: "not" here`), 2-len(left))
			if f.promise != "" {
				equal(t, "calls promised", strings.Contains(out, f.promise), len(left) > 0)
			}
			if f.protocol == GeminiGenerate {
				equal(t, "signature kept", strings.Contains(out, "c2ln"), len(left) > 0)
			}
			if f.name == "chat" && strings.Contains(out, `"index":1`) {
				t.Error("a gap in the calls' indexes")
			}
			if strings.HasSuffix(f.name, "whole") || f.name == "gemini-array" {
				equal(t, "valid JSON", json.Valid([]byte(out)), true)
			}
		}
	})
}

func TestJudge(t *testing.T) {
	forFixtures(t, func(t *testing.T, f fixture) {
		var out bytes.Buffer
		judged := 0
		pump(f.protocol, http.Header{}, &script{chunks: pieces(f.body, 1)}, Hooks{Judge: func(r Reply) string {
			judged++
			r.ID = ""
			equal(t, "judged", r, Reply{Model: "m", Text: prose, Calls: bothCalls(), TokensIn: 11, TokensOut: 7})
			equal(t, "calls sent early", run(f.protocol, Hooks{}, out.String()).Reply.Calls, nil)
			return "unsafe"
		}}, &out)
		equal(t, "verdicts", judged, 1)
		after := run(f.protocol, Hooks{}, out.String())
		equal(t, "calls", after.Reply.Calls, nil)

		// What is left has only text, so a second refusal is added to it.
		twice := run(f.protocol, Hooks{}, run(f.protocol, Hooks{Judge: func(Reply) string { return "rude" }}, after.Out).Out)
		equal(t, "reason", twice.Why, "")
		equal(t, "notices", strings.Count(twice.Reply.Text, "this reply: rude"), 1)
	})
}

func TestRestore(t *testing.T) {
	forFixtures(t, func(t *testing.T, f fixture) {
		o := run(f.protocol, Hooks{Restore: vault{}}, f.body)
		equal(t, "hooks see tokens", o.Reply.Calls, bothCalls())
		again := run(f.protocol, Hooks{}, o.Out).Reply
		equal(t, "text", again.Text, "Using "+secret+" now. M")
		equal(t, "calls", len(again.Calls), 2)
		var args struct{ Command string }
		if err := json.Unmarshal([]byte(again.Calls[1].Args), &args); err != nil {
			t.Fatal(err)
		}
		equal(t, "command", args.Command, `echo "}" `+secret)
		equal(t, "tokens left", strings.Count(o.Out, token), strings.Count(f.body, thinking))
	})
}

func TestRestoreWhereverTextIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	words := []string{token, token[:4], "M", "x", `"`, "\n", `\`}
	for range 2000 {
		text := ""
		for range random.IntN(8) {
			text += words[random.IntN(len(words))]
		}
		var events []string
		for rest := text; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 12))
			events, rest = append(events, chunk(`{"content":`+quote(rest[:n])+`}`, "null")), rest[n:]
		}
		out := run(OpenAIChat, Hooks{Restore: vault{}}, sse(events, "\n")).Out
		equal(t, text, run(OpenAIChat, Hooks{}, out).Reply.Text, vault{}.Restore(text))
	}
}

func TestCompressedEventsAreNotDelayed(t *testing.T) {
	for _, name := range []string{"gzip", "deflate", "br", "zstd"} {
		var wire, out bytes.Buffer
		var chunks []string
		due := []string{""}
		w := compressor(name, &wire)
		for _, e := range anthropicEvents() {
			event := sse([]string{e}, "\n")
			_, _ = w.Write([]byte(event))
			_ = w.Flush()
			chunks, due = append(chunks, wire.String()), append(due, due[len(due)-1]+event)
			wire.Reset()
		}
		_ = w.Close()
		src := &script{chunks: append(chunks, wire.String())}
		src.before = func() {
			if sent := len(chunks) + 1 - len(src.chunks); sent < len(due) {
				equal(t, name, out.String(), due[sent])
			}
		}
		h := http.Header{"Content-Encoding": {name}, "Content-Length": {"9"}}
		o := pump(AnthropicMessages, h, src, Hooks{}, &out)
		equal(t, name, o.Reply.Calls, bothCalls())
		equal(t, "failed", o.Fatal, false)
		equal(t, "headers", len(h), 0)
	}
}

func TestUnreadableReplies(t *testing.T) {
	for _, c := range []struct {
		protocol       Protocol
		encoding, body string
		want           Unreadable
	}{
		{CursorConnect, "", "\x00\x00", ErrProtocol},
		{OpenAIChat, "lzma", "x", ErrEncoding},
		{OpenAIChat, "", "data: {\"choices\":[\n\n", ErrSyntax},
		{OpenAIChat, "", `{"choices":[`, ErrSyntax},
		{OpenAIChat, "", "<html>\n\n", ErrFraming},
		{OpenAIChat, "", "data: " + strings.Repeat("[", 600) + "\n\n", ErrTooDeep},
		{BedrockConverse, "", strings.Replace(converseStream(), "role", "rule", 1), ErrFraming},
		{GeminiGenerate, "", `{"response":{},"candidates":[]}`, ErrShape},
		{AnthropicMessages, "", `{"type":"ping","content":[{"type":"tool_use"}]}`, ErrShape},
		{OpenAIResponses, "", `{"type":"ping","output":[{"type":"function_call"}]}`, ErrShape},
		{GeminiGenerate, "", geminiChunk(`{"functionCall":{"name":"a","willContinue":true}}`, false), ErrPartialArgs},
	} {
		for _, hold := range []bool{false, true} {
			o := pump(c.protocol, http.Header{"Content-Encoding": {c.encoding}}, strings.NewReader(c.body), Hooks{Hold: hold}, new(bytes.Buffer))
			want := outcome{Out: c.body, Why: c.want, Reply: o.Reply}
			if hold {
				want.Out, want.Fatal = "", true
			}
			equal(t, string(c.want), o, want)
		}
	}
	equal(t, "other JSON", run(OpenAIChat, Hooks{}, `{"ok":true}`).Why, ErrShape)
	equal(t, "an error", run(OpenAIChat, Hooks{}, `{"error":{"message":"busy"}}`).Why, "")
	equal(t, "not gzip", pump(OpenAIChat, http.Header{"Content-Encoding": {"gzip"}}, strings.NewReader("plain text here"), Hooks{}, new(bytes.Buffer)).Why, ErrCompression)
	flood := strings.Repeat(`{"message":{"tool_calls":[{"function":{"name":"a"}}]}}`, MaxCalls+1)
	equal(t, "too many calls", run(OllamaChat, Hooks{}, flood).Why, ErrTooLarge)
}

func TestCallsAsServersSpellThem(t *testing.T) {
	item := func(item string) []string {
		return []string{`{"type":"response.output_item.done","item":` + item + `}`, `{"type":"response.completed","response":{"output":[` + item + `]}}`}
	}
	calls := func(list ...string) (events []string) {
		for _, c := range list {
			events = append(events, chunk(`{"tool_calls":[`+c+`]}`, `""`))
		}
		return events
	}
	for name, c := range map[string]struct {
		protocol Protocol
		events   []string
		want     []Call
	}{
		"javascript":                {OpenAIResponses, item(`{"type":"custom_tool_call","call_id":"c","name":"exec","input":"f(1)"}`), []Call{{ID: "c", Name: "exec", Args: "f(1)", Raw: true}}},
		"local shell":               {OpenAIResponses, item(`{"type":"local_shell_call","call_id":"c","action":{"command":["ls"]}}`), []Call{{ID: "c", Name: "local_shell", Args: `{"command":["ls"]}`}}},
		"patch":                     {OpenAIResponses, item(`{"type":"apply_patch_call","call_id":"c","operation":{"path":"a"}}`), []Call{{ID: "c", Name: "apply_patch", Args: `{"path":"a"}`}}},
		"search":                    {OpenAIResponses, item(`{"type":"web_search_call","id":"w","action":{}}`), []Call{{ID: "w", Name: "web_search", Args: "{}", Server: true}}},
		"server tool":               {AnthropicMessages, []string{`{"type":"content_block_start","index":0,"content_block":{"type":"server_tool_use","id":"s","name":"web_fetch"}}`}, []Call{{ID: "s", Name: "web_fetch", Args: "{}", Server: true}}},
		"repeated and escaped keys": {AnthropicMessages, []string{`{"type":"ping","t\u0079pe":"content_block_start","content_block":{"type":"tool\u005fuse","name":"a"}}`}, []Call{{Name: "a", Args: "{}"}}},
		"object arguments":          {OpenAIChat, calls(`{"function":{"name":"a","arguments":{"x":1}}}`, `{"function":{"name":"a","arguments":{"x":2}}}`), []Call{{Name: "a", Args: `{"x":1}`}, {Name: "a", Args: `{"x":2}`}}},
		"interleaved": {OpenAIChat, calls(`{"index":0,"function":{"name":"a","arguments":"{"}}`, `{"index":1,"function":{"name":"b","arguments":"{}"}}`, `{"index":0,"function":{"name":"a","arguments":"}"}}`),
			[]Call{{Name: "a", Args: "{}"}, {Name: "b", Args: "{}"}}},
		"function_call": {OpenAIChat, []string{chunk(`{"function_call":{"name":"a"}}`, "null"), chunk(`{"function_call":{"arguments":"[1]"}}`, "null")}, []Call{{Name: "a", Args: "[1]"}}},
		"restated": {OpenAIResponses, []string{
			`{"type":"response.output_item.added","output_index":0,"item":` + functionItem(0, "") + `}`,
			`{"type":"response.function_call_arguments.delta","output_index":0,"delta":"[1]"}`,
			`{"type":"response.output_item.done","output_index":0,"item":` + functionItem(0, "[2]") + `}`,
		}, []Call{{ID: "c0", Name: "bash", Args: "[1]"}, {ID: "c0", Name: "bash", Args: "[2]"}}},
	} {
		o := run(c.protocol, Hooks{Hold: true, Call: deny("")}, sse(c.events, "\n"))
		equal(t, name, o.Reply.Calls, c.want)
		equal(t, name+" left", run(c.protocol, Hooks{}, o.Out).Reply.Calls, slices.Collect(func(yield func(Call) bool) {
			_ = c.want[0].Server && yield(c.want[0])
		}))
	}
}

func TestSocketRefusesAndSettles(t *testing.T) {
	var refusals Refusals
	var replies []Reply
	e, _ := Identify("GET", "/backend-api/codex/responses")
	s := NewSocket(e, http.Header{}, func(r *Request) (Hooks, error) {
		return Hooks{Hold: true, Call: deny("rm"), Refusals: &refusals, Done: func(r Reply) { replies = append(replies, r) }}, r.Settle(&refusals)
	})
	first := `{"type":"response.create","model":"m","input":[]}`
	sent, err := s.FromAgent([]byte(first))
	equal(t, "first request", string(sent), first)
	equal(t, "error", err, nil)
	var got []string
	for _, event := range append(responsesEvents(), `{"type":"codex.rate_limits"}`) {
		out, err := s.FromServer([]byte(event))
		equal(t, "error", err, nil)
		for _, msg := range out {
			root, _ := jsontree.Parse(msg)
			if n := root.Get("sequence_number"); n.Exists() {
				equal(t, "sequence", n.Int(), int64(len(got)))
			}
			got = append(got, string(msg))
		}
	}
	equal(t, "calls", run(OpenAIResponses, Hooks{}, sse(got, "\n")).Reply.Calls, bothCalls()[1:])
	equal(t, "replies", len(replies), 1)
	sent, _ = s.FromAgent([]byte(`{"type":"response.create","previous_response_id":"r1","input":[{"type":"x"}]}`))
	if !json.Valid(sent) || !bytes.Contains(sent, []byte(`"input":[{"type":"function_call_output","call_id":"c0","output":"[rontye]`)) {
		t.Errorf("next request: %s", sent)
	}
	s.Close()
	equal(t, "replies after Close", len(replies), 2)
}

func fuzzReply(f *testing.F, protocol Protocol) {
	for _, x := range fixtures() {
		if x.protocol == protocol {
			f.Add(x.body, uint8(7))
		}
	}
	f.Fuzz(func(t *testing.T, body string, size uint8) {
		if o := run(protocol, Hooks{}, body); o.Out != body {
			t.Fatal("a watched reply changed")
		}
		hooks := modes()[size%4]
		if got, want := run(protocol, hooks, pieces(body, int(size)+1)...), run(protocol, hooks, body); !reflect.DeepEqual(got, want) {
			equal(t, "in pieces", got, want)
		}
		out := run(protocol, Hooks{Hold: true, Call: deny("")}, body).Out
		for _, c := range run(protocol, Hooks{}, out).Reply.Calls {
			if !c.Server {
				t.Fatalf("%v got past a refusal", c)
			}
		}
	})
}

func FuzzAnthropic(f *testing.F) { fuzzReply(f, AnthropicMessages) }
func FuzzChat(f *testing.F)      { fuzzReply(f, OpenAIChat) }
func FuzzResponses(f *testing.F) { fuzzReply(f, OpenAIResponses) }
func FuzzGemini(f *testing.F)    { fuzzReply(f, GeminiGenerate) }
func FuzzOllama(f *testing.F)    { fuzzReply(f, OllamaChat) }
func FuzzConverse(f *testing.F)  { fuzzReply(f, BedrockConverse) }

func FuzzEventHeaders(f *testing.F) {
	f.Add([]byte("\x0b:event-type\x07\x00\x01a\x01b\x04\x00\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, headers []byte) {
		if name, _ := awsEventType(headers); !bytes.Contains(headers, name) {
			t.Fatal("a name from nowhere")
		}
	})
}
