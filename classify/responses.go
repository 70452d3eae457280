package classify

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
)

// refusalItem starts the id of a message that takes a refused call's place.
const refusalItem = "msg_rontye"

// responses reads the Responses API, which states a call up to four times. A
// refused call becomes a message at the same index, in the final object too.
type responses struct {
	items      int64
	textSource int // the first of the ways below in which text came
	sequence   int64
	numbering  bool
}

const (
	inDeltas = iota + 1
	inItems
	inResponse
)

func responsesCall(item value) (written, bool) {
	kind := item.Get("type").Str()
	name, isCall := strings.CutSuffix(kind, "_call")
	if !isCall && kind != "mcp_approval_request" {
		return written{}, false
	}
	w := written{kind: kind, Call: Call{
		ID:        item.Get("call_id").Or(item.Get("id")).Str(),
		Name:      item.Get("name").Str(),
		Namespace: item.Get("namespace").Or(item.Get("server_label")).Str(),
	}}
	for _, field := range [...]string{"arguments", "input", "action", "actions", "operation", "queries", "code"} {
		w.args = w.args.Or(item.Get(field))
	}
	switch kind {
	case "function_call":
		w.args = item.Get("arguments")
		return w, true
	case "custom_tool_call":
		w.args, w.Raw = item.Get("input"), true
		return w, true
	case "web_search_call", "file_search_call", "image_generation_call", "mcp_call", "code_interpreter_call":
		w.Server, w.Raw = true, kind == "code_interpreter_call"
	case "tool_search_call":
		w.Server = !item.Get("execution").Is("client")
	case "local_shell_call", "shell_call", "apply_patch_call", "computer_call", "mcp_approval_request":
	default: // a kind yet to come is the client's if it can be answered
		w.Server, w.args = !item.Get("call_id").Exists(), w.args.Or(item)
	}
	w.Name = cmp.Or(w.Name, name)
	return w, true
}

// itemKey prefers the index, since some servers change an item's id with
// every event; others give no index.
func itemKey(root value) key {
	if index := root.Get("output_index"); index.Exists() {
		return key{index: index.Int()}
	}
	return key{index: byItemID, id: root.Get("item_id").Or(root.Get("item").Get("id")).Str()}
}

func callKey(id string) key { return key{index: byCallID, id: id} }

func (d *responses) read(s *stream, root value) bool {
	kind := root.Get("type").Bytes()
	s.ambiguous(len(kind) > 0 && root.Get("output").IsArray() && holdsCall(root.Get("output")))
	s.ambiguous(root.Get("response").Exists() && root.Get("item").Or(root.Get("delta")).Or(root.Get("arguments")).Or(root.Get("input")).Exists())
	switch string(kind) {
	case "response.output_text.delta":
		d.textSource = inDeltas
		s.say(root.Get("delta"))
	case "response.output_text.done":
		s.flush(&s.prose)
		s.restoreWhole(root.Get("text"), false)
	case "response.content_part.done":
		s.flush(&s.prose)
		if part := root.Get("part"); part.Get("type").Is("output_text") {
			s.restoreWhole(part.Get("text"), false)
		}
	case "response.output_item.added", "response.output_item.done":
		k := itemKey(root)
		d.items = max(d.items, k.index+1)
		d.item(s, k, root.Get("item"), bytes.HasSuffix(kind, []byte(".done")))
	case "response.completed", "response.incomplete", "response.failed", "response.done":
		d.response(s, root.Get("response"))
		s.finish()
	case "error":
		s.finish()
	case "keepalive", "ping":
		s.ev.idle = true
	case "":
		if !root.Get("output").IsArray() {
			return false
		}
		d.response(s, root)
		s.finish()
	default:
		if response := root.Get("response"); response.Exists() {
			d.response(s, response)
		} else if b := s.byKey[itemKey(root)]; b != nil {
			d.progress(s, b, root)
		}
		return bytes.HasPrefix(kind, []byte("response."))
	}
	return true
}

// progress takes an event between a call's first and last.
func (*responses) progress(s *stream, b *block, root value) {
	switch string(root.Get("type").Bytes()) {
	case "response.function_call_arguments.delta", "response.custom_tool_call_input.delta":
		s.extend(b, root.Get("delta"))
	case "response.function_call_arguments.done", "response.custom_tool_call_input.done":
		closed := b.closed
		s.state(b, written{Call: b.Call, args: root.Get("arguments").Or(root.Get("input"))})
		if closed || !s.hooks.holding() && b.Name != "" { // a client may act on this event
			s.close(b)
		}
	default:
		s.touch(b)
	}
}

func (d *responses) item(s *stream, k key, item value, done bool) {
	s.flush(&s.prose)
	w, ok := responsesCall(item)
	if !ok {
		if done {
			d.message(s, item, inItems)
		}
		return
	}
	b := s.byKey[k]
	if b == nil || !done || b.closed && b.ID != w.ID {
		b = s.open(k, w)
	} else {
		s.state(b, w)
	}
	s.index(callKey(w.ID), b)
	if done {
		s.close(b)
	}
}

func (d *responses) message(s *stream, item value, source int) {
	if !item.Get("type").Is("message") {
		return
	}
	for _, part := range item.Get("content").Items() {
		if d.textSource = cmp.Or(d.textSource, source); d.textSource == source {
			s.sayWhole(part.Get("text"))
		} else {
			s.restoreWhole(part.Get("text"), false)
		}
	}
}

func (d *responses) response(s *stream, r value) {
	s.head(r.Get("id"), r.Get("model"))
	s.usage(r.Get("usage").Get("input_tokens").Int(), r.Get("usage").Get("output_tokens").Int())
	for i, item := range r.Get("output").Items() {
		w, ok := responsesCall(item)
		if !ok {
			d.message(s, item, inResponse)
			continue
		}
		b := s.byKey[callKey(w.ID)]
		if at := s.byKey[key{index: int64(i)}]; b == nil && at != nil && at.Name == w.Name && at.Args == w.args.Text() {
			b, w.ID = at, at.ID // vLLM makes up new ids for the final object
		}
		if b == nil {
			b = s.open(key{index: int64(i)}, w)
		} else {
			s.state(b, w)
		}
		s.close(b)
	}
}

func holdsCall(output value) bool {
	for _, item := range output.Items() {
		if _, ok := responsesCall(item); ok {
			return true
		}
	}
	return false
}

func (d *responses) refuse(s *stream, ev *event, root value) []payload {
	message := func(b *block, text string) string {
		return responsesMessage(refusalID(s, b), "completed", outputText(text))
	}
	var out []payload
	r := root.Get("response")
	switch b := ev.struck(); {
	case len(root.Get("type").Bytes()) == 0:
		return same(root, s.replaceCalls(ev, root.Get("output"), true, responsesCall, message)...)
	case r.Exists():
		if ev.tail {
			out = responsesItem(root, d.items, refusalID(s, nil), s.notice)
		}
		out = append(out, same(root, s.replaceCalls(ev, r.Get("output"), ev.tail, responsesCall, message)...)...)
	case b != nil:
		out = responsesItem(root, max(b.key.index, 0), refusalID(s, b), b.show())
	default:
		out = same(root)
	}
	return d.renumber(root.Get("sequence_number"), out)
}

// renumber keeps sequence numbers without gaps or repeats.
func (d *responses) renumber(first value, out []payload) []payload {
	if !first.Exists() {
		return out
	}
	if !d.numbering {
		d.sequence, d.numbering = first.Int(), true
	}
	for i, p := range out {
		root, _ := jsontree.Parse([]byte(p.json))
		if n := root.Get("sequence_number"); !n.Exists() || n.Int() != d.sequence {
			out[i].json = root.With("sequence_number", strconv.FormatInt(d.sequence, 10))
		}
		d.sequence++
	}
	return out
}

func refusalID(s *stream, b *block) string {
	seed := s.reply.ID
	if b != nil {
		seed = b.ID + strconv.Itoa(b.position)
	}
	sum := sha256.Sum256([]byte(seed))
	return fmt.Sprintf(`"%s%x"`, refusalItem, sum[:16])
}

func outputText(text string) string {
	return `{"type":"output_text","annotations":[],"text":` + quote(text) + `}`
}

func responsesMessage(id, status, content string) string {
	return fmt.Sprintf(`{"id":%s,"type":"message","role":"assistant","status":"%s","content":[%s]}`, id, status, content)
}

// responsesItem is the events of a whole message, in place of the event old.
func responsesItem(old value, index int64, id, text string) []payload {
	if text == "" {
		return nil
	}
	lane := ""
	if v := old.Get("stream_id"); v.Exists() {
		lane = `"stream_id":` + string(v.Raw()) + ","
	}
	event := func(name, rest string) payload {
		return payload{"response." + name, fmt.Sprintf(`{"type":"response.%s",%s"output_index":%d,%s}`, name, lane, index, rest)}
	}
	part := `"item_id":` + id + `,"content_index":0,`
	return []payload{
		event("output_item.added", `"item":`+responsesMessage(id, "in_progress", "")),
		event("content_part.added", part+`"part":`+outputText("")),
		event("output_text.delta", part+`"logprobs":[],"delta":`+quote(text)),
		event("output_text.done", part+`"logprobs":[],"text":`+quote(text)),
		event("content_part.done", part+`"part":`+outputText(text)),
		event("output_item.done", `"item":`+responsesMessage(id, "completed", outputText(text))),
	}
}

// blankScreen is one pixel, as a computer call can only be answered by an image.
const blankScreen = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="

func (*responses) result(b *block) string {
	id, text := quote(b.ID), quote(b.refusal)
	kind, rest := b.kind+"_output", `"output":`+text
	switch b.kind {
	case "mcp_approval_request":
		return `{"type":"mcp_approval_response","approval_request_id":` + id + `,"approve":false,"reason":` + text + `}`
	case "tool_search_call":
		kind, rest = "tool_search_output", `"execution":"client","status":"completed","tools":[]`
	case "shell_call":
		rest = `"output":[{"stdout":"","stderr":` + text + `,"outcome":{"type":"exit","exit_code":1}}]`
	case "local_shell_call":
		rest += `,"id":` + id
	case "apply_patch_call":
		rest += `,"status":"failed"`
	case "computer_call":
		rest = `"output":{"type":"computer_screenshot","image_url":"` + blankScreen + `"}`
	}
	return `{"type":` + quote(kind) + `,"call_id":` + id + `,` + rest + `}`
}
