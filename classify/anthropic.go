package classify

import (
	"bytes"
	"fmt"
)

// anthropic reads the Messages API. A refused call becomes a text block at the
// same index.
type anthropic struct{ blocks int64 }

func anthropicCall(v value) (written, bool) {
	kind := v.Get("type")
	if !bytes.HasSuffix(kind.Bytes(), []byte("tool_use")) {
		return written{}, false
	}
	c := Call{ID: v.Get("id").Str(), Name: v.Get("name").Str(), Namespace: v.Get("server_name").Str(), Server: !kind.Is("tool_use")}
	return written{Call: c, args: v.Get("input")}, true
}

func anthropicText(text string) string { return `{"type":"text","text":` + quote(text) + `}` }

func (d *anthropic) read(s *stream, root value) bool {
	k := key{index: root.Get("index").Int()}
	kind := root.Get("type")
	s.ambiguous(root.Get("content").IsArray() && kind.Exists() && !kind.Is("message"))
	switch string(kind.Bytes()) {
	case "content_block_delta":
		delta := root.Get("delta")
		if b := s.byKey[k]; b != nil {
			s.extend(b, delta.Get("partial_json"))
		} else {
			s.say(delta.Get("text"))
		}
	case "content_block_start":
		d.blocks = max(d.blocks, k.index+1)
		part := root.Get("content_block")
		if w, ok := anthropicCall(part); ok {
			s.open(k, w)
		} else {
			s.say(part.Get("text"))
		}
	case "content_block_stop":
		s.endBlock(k)
	case "message_start":
		d.message(s, root.Get("message"))
	case "message_delta":
		anthropicUsage(s, root.Get("usage"))
		s.stop()
	case "message_stop", "error":
		s.finish()
	case "ping":
		s.ev.idle = true
	default:
		if !root.Get("content").IsArray() {
			return false
		}
		d.message(s, root)
		s.finish()
	}
	return true
}

// endBlock ends a numbered block, of text or of a call.
func (s *stream) endBlock(k key) {
	s.flush(&s.prose)
	if b := s.byKey[k]; b != nil {
		s.touch(b)
		s.close(b)
	}
}

func (d *anthropic) message(s *stream, m value) {
	s.head(m.Get("id"), m.Get("model"))
	anthropicUsage(s, m.Get("usage"))
	for _, part := range m.Get("content").Items() {
		d.blocks++
		if w, ok := anthropicCall(part); ok {
			s.whole(w)
		} else {
			s.sayWhole(part.Get("text"))
		}
	}
}

func anthropicUsage(s *stream, u value) {
	s.usage(u.Get("input_tokens").Int()+u.Get("cache_read_input_tokens").Int()+u.Get("cache_creation_input_tokens").Int(),
		u.Get("output_tokens").Int())
}

func (d *anthropic) refuse(s *stream, ev *event, root value) []payload {
	kind := root.Get("type")
	switch {
	case kind.Is("message_delta"), kind.Is("message_stop"):
		edits := s.stopEdit(0, root.Get("delta").Get("stop_reason"), "tool_use", "end_turn")
		return append(anthropicBlock(d.blocks, s.takeNotice()), same(root, edits...)...)
	case bytes.HasPrefix(kind.Bytes(), []byte("content_block_")):
		if b := ev.struck(); b != nil {
			return anthropicBlock(b.key.index, b.show())
		}
		return same(root)
	}
	m := root
	if kind.Is("message_start") {
		m = root.Get("message")
	}
	edits := s.replaceCalls(ev, m.Get("content"), ev.tail, anthropicCall, func(_ *block, text string) string { return anthropicText(text) })
	return same(root, append(edits, s.stopEdit(0, m.Get("stop_reason"), "tool_use", "end_turn")...)...)
}

func anthropicBlock(index int64, text string) []payload {
	if text == "" {
		return nil
	}
	event := func(name, rest string) payload {
		return payload{name, fmt.Sprintf(`{"type":"%s","index":%d%s}`, name, index, rest)}
	}
	return []payload{
		event("content_block_start", `,"content_block":`+anthropicText("")),
		event("content_block_delta", `,"delta":{"type":"text_delta","text":`+quote(text)+`}`),
		event("content_block_stop", ""),
	}
}

func (*anthropic) result(b *block) string {
	return `{"type":"tool_result","tool_use_id":` + quote(b.ID) + `,"is_error":true,"content":` + quote(b.refusal) + `}`
}
